"""Visual predictive checks, against pandas and closed forms."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from diagnostic_cases import at_truth, curve, design, drawn, fitted, simulated
from mixed_cases import sd
from scipy import linalg, stats

import pmnl as nl


def mean_of(fit):
    return fit.params["a"] * (1 - np.exp(-fit.params["k"] * np.arange(1, 7)))


def rows_of(check, statistic):
    return check.table[check.table["statistic"] == statistic]


def assert_binomial(rows, chances):
    """A median of counts is within 1 of their mean, and 500 simulations add their own error."""
    error = 1.25 * np.sqrt(chances * (1 - chances) / 120 / 500)
    assert (np.abs(rows["simulated"] - chances) <= 1 / 120 + 4 * error).all()


def test_quantiles_and_their_bands_have_new_effects():
    fit = fitted("effects")
    check = nl.vpc(fit, random_seed=1)
    observed = fit.dm.frame.groupby("t")["y"].quantile([0.05, 0.5, 0.95])
    np.testing.assert_allclose(check.table["observed"], observed)
    median = rows_of(check, "50%")
    se = np.hypot(fit.params["s"], 4 * fit.params["omega"]) * np.sqrt(np.pi / 2 / 120)
    for column, z in [("lower", -1.96), ("simulated", 0), ("upper", 1.96)]:
        error = se * np.sqrt(stats.norm.cdf(z) * stats.norm.sf(z) / 500) / stats.norm.pdf(z)
        np.testing.assert_allclose(median[column], mean_of(fit) + z * se, atol=4 * error)
    pd.testing.assert_frame_equal(check.table, nl.vpc(fit, random_seed=1).table)
    ax = nl.plot_vpc(check).axes[0]
    np.testing.assert_allclose(drawn(ax, "observed 50%"), median[["x", "observed"]].T)


def test_bins_and_strata():
    fit = fitted("normal")
    table = nl.vpc(fit, bins=[0, 2, 4.5, 9, 20], quantiles=[0.5], simulations=5).table
    assert table["n"].tolist() == [120, 360, 240] and table["x"].tolist() == [1, 3, 5.5]
    assert nl.vpc(fit, bins=3, simulations=5).table["n"].tolist() == [240] * 9
    frame = fit.dm.frame.assign(arm=lambda f: np.where(f["id"] % 3, "b", "a"))
    fit = nl.fit_model(fit.dm.with_data(frame), nl.MLE())
    check = nl.vpc(fit, stratify=["arm", "occasion"], quantiles=[0.5], simulations=5)
    expected = frame.groupby(["arm", "occasion", "t"])["y"].median()
    np.testing.assert_allclose(check.table["observed"], expected)
    assert nl.plot_vpc(check).axes[1].get_title() == "arm a, occasion 1"


@pytest.mark.parametrize("how", [True, "additive"])
def test_prediction_correction_removes_the_spread_of_doses(how):
    def formulas(dose, s):
        return {"y": pm.Normal.dist(dose, s * (dose if how is True else 1))}

    model = nl.Model(formulas, dose=nl.Covariate(), s=sd(0.1))
    frame = simulated(model, design().assign(dose=lambda f: 10.0 ** (f["id"] % 3)))
    fit = at_truth(model, frame, primary_id="id", time_col="t")
    check = nl.vpc(fit, prediction_corrected=how, random_seed=0)
    moved = frame["y"] * 10 / frame["dose"] if how is True else frame["y"] + 10 - frame["dose"]
    expected = moved.groupby(frame["t"]).quantile([0.05, 0.5, 0.95])
    np.testing.assert_allclose(check.table["observed"], expected)
    top = rows_of(check, "95%")
    true = stats.norm.ppf(0.95, 10, 1 if how is True else 0.1)
    assert ((top["lower"] < true) & (true < top["upper"])).all()


@pytest.mark.parametrize(
    "kind, side, limit",
    [("cens_col", "left", 5), ("Censored", "left", 4), ("Censored", "right", 9)],
)
def test_censored_fractions(kind, side, limit):
    fit = fitted(kind)
    rows, frame = rows_of(nl.vpc(fit, random_seed=0), f"{side}-censored"), fit.dm.frame
    np.testing.assert_allclose(rows["observed"], (frame["y"] == limit).groupby(frame["t"]).mean())
    below = stats.norm.cdf(limit, mean_of(fit), fit.params["s"])
    assert_binomial(rows, below if side == "left" else 1 - below)


def test_states_are_compared_by_their_proportions():
    fit = fitted("chain")
    rows, frame = rows_of(nl.vpc(fit, random_seed=0), "ill"), fit.dm.frame
    np.testing.assert_allclose(rows["observed"], (frame["y"] == "ill").groupby(frame["t"]).mean())
    assert_binomial(rows, np.array([linalg.expm(fit.params["Q"] * t)[0, 1] for t in range(6)]))


def test_a_category_that_was_never_seen_still_counts():
    model = curve(lambda m, s: pm.OrderedLogistic.dist(eta=m / 10, cutpoints=[0, s]))
    fit = at_truth(model, design().assign(y=lambda f: f["id"] % 2), primary_id="id", time_col="t")
    rows = rows_of(nl.vpc(fit, random_seed=0), "2")
    assert (rows["observed"] == 0).all()
    assert_binomial(rows, stats.logistic.cdf(mean_of(fit) / 10 - 1))


def test_an_outcome_that_is_a_covariate_is_simulated_first():
    def formulas(y, s):
        return {"y": pm.Normal.dist(0, s), "z": pm.Normal.dist(y, s / 100)}

    model = nl.Model(formulas, y=nl.Covariate(), s=sd())
    fit = at_truth(model, design(20).assign(y=50.0, z=50.0), primary_id="id", time_col="t")
    check = nl.vpc(fit, "z", simulations=20, random_seed=0)
    assert check.outside.all() and check.table["upper"].max() < 5


def test_a_right_model_stays_inside_as_often_as_stated():
    outside = []
    model = curve(lambda m, s: pm.Gamma.dist(mu=m, sigma=s))
    for seed in range(20):
        fit = at_truth(model, simulated(model, design(30), seed), time_col="t")
        outside += nl.vpc(fit, quantiles=[0.5], probability=0.8, random_seed=seed).outside.tolist()
    assert abs(np.mean(outside) - 0.2) < 3 * np.sqrt(0.2 * 0.8 / len(outside))


@pytest.mark.parametrize(
    "kind, options, message",
    [
        ("normal", {"bins": [2, 9]}, "leave out the observation at 1 for id 0"),
        ("normal", {"bins": [3, 1]}, "increasing edges"),
        ("normal", {"bins": 0}, "at least 1"),
        ("normal", {"stratify": "sight"}, "Did you mean 'site'"),
        ("normal", {"stratify": "y"}, "720 strata"),
        ("normal", {"quantiles": [5, 95]}, "between 0 and 1"),
        ("normal", {"simulations": 10**9}, "exceed the limit"),
        ("multivariate", {"prediction_corrected": True}, "additive"),
        ("chain", {"prediction_corrected": True}, "cannot be prediction-corrected"),
        ("chain", {"log_y": True}, "only proportions"),
        ("no cdf", {}, "cannot be simulated"),
    ],
)
def test_bad_options_are_refused(kind, options, message):
    with pytest.raises(nl.InputError, match=message):
        nl.plot_vpc(fitted(kind), **options)


def test_a_finished_check_takes_no_more_options():
    with pytest.raises(nl.InputError, match="already computed"):
        nl.plot_vpc(nl.vpc(fitted("normal"), simulations=5), bins=3)
