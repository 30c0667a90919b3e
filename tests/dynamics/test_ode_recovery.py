"""Two compartments, two outcomes, a limit of quantification and effects by occasion."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from ode_cases import normal, positive
from scipy.linalg import expm

import pmnl as nl

TRUTH = {"cl": 2, "v": 10, "q": 3, "vt": 25, "s1": 0.3, "s2": 0.25, "plasma": 0.1, "tissue": 0.2}
HOURS, LIMIT = np.array([0.25, 1.5, 4, 11.5]), 1.2


def formulas(cl, v, q, vt, s1, s2, plasma, tissue, between, within):
    k = cl / v * pm.math.exp(between) * pm.math.exp(within)

    def rates(t, central, outer):
        exchange = q / v * central - q / vt * outer
        return {"central": -k * central - exchange, "outer": exchange}

    x = nl.ode(rates, {"central": 0.0, "outer": 0.0})
    return {
        "blood": pm.LogNormal.dist(pm.math.log(x.central / v), plasma),
        "biopsy": pm.LogNormal.dist(pm.math.log(x.outer / vt), tissue),
    }


def levels(clearances, v, q, vt):
    """By occasion, hour and compartment. Each dose adds to what the last one left."""
    amounts, found = np.zeros(2), []
    for cl in clearances:
        matrix = np.array([[-(cl + q) / v, q / vt], [q / v, -q / vt]])
        amounts = amounts + np.array([100.0, 0.0])
        found.append([expm(matrix * hour) @ amounts / [v, vt] for hour in HOURS])
        amounts = expm(matrix * 12) @ amounts
    return np.array(found)


@pytest.fixture(scope="module")
def fit():
    generator, rows = np.random.default_rng(0), []
    for who in range(30):
        effects = generator.normal(0, TRUTH["s1"]) + generator.normal(0, TRUTH["s2"], 2)
        true = levels(TRUTH["cl"] * np.exp(effects), TRUTH["v"], TRUTH["q"], TRUTH["vt"])
        seen = true * generator.lognormal(0, [TRUTH["plasma"], TRUTH["tissue"]], true.shape)
        rows += [{"ID": who, "OCC": k + 1, "TIME": 12.0 * k, "AMT": 100.0} for k in range(2)]
        rows += [
            {"ID": who, "OCC": k + 1, "TIME": 12 * k + HOURS[n], "DVID": which + 1}
            | {"DV": max(value, LIMIT), "BLQ": int(value < LIMIT)}
            for (k, n, which), value in np.ndenumerate(seen)
        ]
    model = nl.Model(
        formulas,
        between=normal("s1"),
        within=normal("s2", column=["ID", "OCC"]),
        **{name: positive(1.3 * value) for name, value in TRUTH.items()},
    )
    layout = {"outcome_col": "DVID", "value_col": "DV", "outcomes": {1: "blood", 2: "biopsy"}}
    dm = nl.DataModel(model, pd.DataFrame(rows), "ID", "TIME", cens_col="BLQ", **layout)
    return nl.fit_model(dm, nl.Laplace())


def test_parameters_are_recovered(fit):
    assert fit.converged
    assert 0.1 < fit.dm.frame["BLQ"].mean() < 0.3
    for name, value in TRUTH.items():
        assert abs(fit.params[name] - value) < 3 * fit.se[name], name
        assert fit.se[name] < value / 4, name


def test_a_row_depends_on_the_effects_of_earlier_occasions(fit):
    own = pd.Series({name: found["estimate"][7] for name, found in fit.random_effects.items()})
    clearances = fit.params["cl"] * np.exp(own["between"] + own.filter(like="within"))
    expected = levels(clearances, *(fit.params[name] for name in ("v", "q", "vt")))[..., 0].ravel()
    expected *= np.exp(fit.params["plasma"] ** 2 / 2)
    rows = fit.dm.frame.query("ID == 7 and DVID == 1")
    for columns in (["ID", "TIME"], ["ID", "TIME", "OCC"]):
        assert_allclose(fit.predict(rows[columns], outcome="blood")["estimate"], expected, 1e-8)
