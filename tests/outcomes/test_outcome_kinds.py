"""A new kind of outcome, added from outside the package, whose rows depend on each other.

It is an autoregression, so least squares on the lagged values gives every answer.
"""

import pickle
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pmnl as nl
from pmnl.models.outcome import OutcomeDeclaration
from pmnl.models.row_distribution import RowDistribution
from pmnl.outcomes.rows.predictive import RowPredictive
from pmnl.outcomes.sequences import SequenceOutcome, SequenceRows, in_time_order


@dataclass
class Carryover(OutcomeDeclaration):
    """Normal about `mu` plus `phi` times the individual's last value, or 0 if there is none."""

    mu: Any
    phi: Any
    sigma: Any

    def trace(self, key, graph):
        last = pt.dscalar("last")
        step = pm.Normal.dist(self.mu + self.phi * last, self.sigma)
        parts = [RowDistribution(key, step, graph, given=[last])]
        return SequenceOutcome("Carryover", parts, CarryoverRows)


class CarryoverRows(SequenceRows):
    def after(self, last, rows, table=None):
        return RowPredictive(self.data, self.outcome.distributions[0], rows, table, [last])

    def at(self, rows, table=None):
        data = self.data.with_history(table)[0]
        found = data.observations[self.outcome.name]
        order, who, _ = in_time_order(data, found.planned)
        values = pd.Series(found.values[0], found.rows).reindex(order)
        last = values.groupby(who).ffill().groupby(who).shift()
        return self.after(last.reindex(rows).fillna(0).to_numpy(), rows, table)

    def draw(self, natural, generator):
        order, who, _ = in_time_order(self.data, self.drawn_rows)
        values, last = np.zeros(self.data.table.rows), np.zeros(who.max() + 1)
        visit = np.arange(len(who)) - who.searchsorted(who)
        for now in (visit == k for k in range(visit.max() + 1)):
            drawn = self.after(last[who[now]], order[now]).draw(natural[:, None], generator)
            values[order[now]] = last[who[now]] = drawn[0]
        return self.drawn_rows, values[None, self.drawn_rows]


@nl.model
def carried(
    x=nl.Covariate(),
    a=nl.RealNumber(0.5),
    b=nl.RealNumber(0.5),
    phi=nl.RealNumber(0.1),
    sigma=nl.RealNumber(1.0, scale="log"),
):
    return {"y": Carryover(a + b * x, phi, sigma)}


PEOPLE, VISITS = 12, 10
TRUTH = {"a": 1.0, "b": 2.0, "phi": 0.6, "sigma": 0.5}
LAYOUT = {"primary_id": "id", "time_col": "t"}


def regressors(frame):
    """For the rows with a value."""
    seen = frame.dropna(subset="y")
    last = seen.sort_values("t").groupby("id")["y"].shift().fillna(0)
    return np.column_stack([np.ones(len(seen)), seen["x"], last[seen.index]]), seen["y"].to_numpy()


@pytest.fixture(scope="module")
def frame():
    """Shuffled, and with a few values missing."""
    generator = np.random.default_rng(4)
    x, y = generator.normal(size=(VISITS, PEOPLE)), np.zeros((VISITS + 1, PEOPLE))
    for k in range(VISITS):
        y[k + 1] = generator.normal(1 + 2 * x[k] + 0.6 * y[k], 0.5)
    t, who = np.indices(x.shape).reshape(2, -1)
    rows = pd.DataFrame({"id": who, "t": t, "x": x.ravel(), "y": y[1:].ravel()})
    rows.loc[[30, 55], "y"] = np.nan
    return rows.sample(frac=1, random_state=0)


@pytest.fixture(scope="module")
def fit(frame):
    return nl.fit_model(nl.DataModel(carried, frame, **LAYOUT), nl.MLE())


@pytest.fixture(scope="module")
def solved(frame):
    """The coefficients and the SD, by least squares."""
    design, y = regressors(frame)
    beta = np.linalg.lstsq(design, y)[0]
    return beta, np.sqrt(np.mean((y - design @ beta) ** 2))


def test_it_fits(fit, frame, solved):
    (design, y), (beta, sigma) = regressors(frame), solved
    assert fit.converged
    assert [fit.params[name] for name in TRUTH] == pytest.approx([*beta, sigma], rel=1e-6)
    assert fit.loglik == pytest.approx(stats.norm.logpdf(y, design @ beta, sigma).sum())
    assert "Carryover" in str(fit.dm.model)


def test_it_profiles(fit, frame, solved):
    (design, y), (beta, sigma) = regressors(frame), solved
    n, ends = len(y), fit.conf_int().loc["phi"]
    assert (ends["lower_status"], ends["upper_status"]) == ("closed", "closed")
    assert ends["lower"] < beta[2] < ends["upper"]
    widest = n * np.log1p(stats.f.ppf(0.95, 1, n - 4) / (n - 4))
    for phi in ends[["lower", "upper"]]:
        squares = np.linalg.lstsq(design[:, :2], y - phi * design[:, 2])[1][0]
        assert stats.chi2.ppf(0.95, 1) - 1e-3 < n * np.log(squares / n / sigma**2) < widest + 1e-3


def test_it_predicts_from_the_individuals_last_value(fit, frame, solved):
    (design, _), (beta, sigma) = regressors(frame), solved
    fitted = fit.predict()["estimate"][frame["y"].notna()]
    assert fitted.to_numpy() == pytest.approx(design @ beta, abs=1e-5)
    last = frame.query(f"id == 3 and t == {VISITS - 1}")["y"].item()
    ahead = pd.DataFrame({"id": [3, 99], "t": VISITS, "x": 1.0})
    band = fit.predict(ahead, interval="observation")
    expected = np.array([[1, 1, last], [1, 1, 0]]) @ beta
    assert band["estimate"].to_numpy() == pytest.approx(expected, abs=1e-5)
    assert (band["upper"] - band["lower"]).between(2 * 1.96 * sigma, 2 * 2.2 * sigma).all()


def test_its_residuals_are_the_innovations(fit, frame, solved):
    (design, y), (beta, sigma) = regressors(frame), solved
    scores = fit.residuals()["residual"].dropna().to_numpy()
    assert scores == pytest.approx((y - design @ beta) / sigma, abs=1e-4)


def test_it_simulates_each_value_from_the_last():
    t, who = np.indices((VISITS, 300)).reshape(2, -1)
    rows = pd.DataFrame({"id": who, "t": t, "x": np.cos(who + t), "y": np.nan})
    rows = rows.sample(frac=1, random_state=0)
    design, y = regressors(nl.DataModel(carried, rows, **LAYOUT).simulate(TRUTH, random_seed=1))
    errors = 0.5 * np.sqrt(np.linalg.inv(design.T @ design).diagonal())
    assert (abs(np.linalg.lstsq(design, y)[0] - [1.0, 2.0, 0.6]) < 4 * errors).all()


def test_only_its_individuals_are_independent(fit):
    pointwise = fit.idata["log_likelihood"]["y"]
    assert pointwise.sizes["y_individual"] == PEOPLE
    assert float(pointwise.sum()) == pytest.approx(fit.loglik)


def test_it_plots(fit, frame, solved):
    (ax,) = (ax for ax in nl.plot_fits(fit, individuals=[0]).axes if ax.lines)
    own = frame[frame["id"] == 0].sort_values("t")
    expected = regressors(own)[0] @ solved[0]
    drawn = [line.get_ydata() for line in ax.lines if len(line.get_ydata()) == VISITS]
    assert any(np.allclose(values, expected, atol=1e-4) for values in drawn)
    assert any("one-step-ahead" in ax.get_xlabel() for ax in nl.plot_residuals(fit).axes)
    check = nl.vpc(fit, simulations=100, random_seed=0)
    assert check.outside.mean() < 0.25
    assert nl.plot_vpc(check).axes


def test_it_is_saved_reloaded_and_pickled(fit, tmp_path):
    fit.save(path := tmp_path / "carried.pmnl")
    for again in nl.load_fit(path, carried), pickle.loads(pickle.dumps(fit)):
        assert again.loglik == pytest.approx(fit.loglik, rel=1e-12)
        pd.testing.assert_frame_equal(again.predict(method="wald"), fit.predict(method="wald"))

    def halved(x, a, b, phi, sigma):
        return {"y": Carryover(a + b * x, phi / 2, sigma)}

    with pytest.raises(nl.InputError, match="log-likelihood of 'y'"):
        nl.load_fit(path, nl.Model(halved, **carried.declarations))


def test_it_takes_random_effects(frame):
    def formulas(x, a, b, phi, sigma, u):
        return {"y": Carryover(a + u + b * x, phi, sigma)}

    effect = nl.RandomEffect(pm.Normal.dist(0, 0.3))
    dm = nl.DataModel(nl.Model(formulas, **carried.declarations, u=effect), frame, **LAYOUT)
    best = (mixed := nl.fit_model(dm, nl.Laplace())).params
    (design, y), who = regressors(frame), frame.dropna()["id"].to_numpy()
    covariance = best["sigma"] ** 2 * np.eye(len(y)) + 0.3**2 * (who[:, None] == who)
    mean = design @ [best["a"], best["b"], best["phi"]]
    assert mixed.loglik == pytest.approx(stats.multivariate_normal.logpdf(y, mean, covariance))
    # With the effects integrated out, residuals are whitened in time order.
    order = np.argsort(frame.dropna()["t"].to_numpy(), stable=True)
    root = np.linalg.cholesky(covariance[np.ix_(order, order)])
    scores = mixed.residuals(level="population")["residual"].dropna().to_numpy()[order]
    assert scores == pytest.approx(np.linalg.solve(root, (y - mean)[order]), abs=5e-3)


def test_it_refuses_what_it_does_not_offer(fit, frame):
    with pytest.raises(nl.DataError, match="`cens_col` cannot apply to Carryover"):
        nl.DataModel(carried, frame.assign(flag=0), cens_col="flag", **LAYOUT)
    with pytest.raises(nl.InputError, match="no Markov outcome"):
        fit.state_probabilities()


def test_no_source_asks_an_outcomes_kind_or_reads_its_display_name():
    kinds = r"isinstance\([^)]*(Outcome|Term|RowDistribution|Predictive|Rows)\b"
    asking = re.compile(
        rf"{kinds}|outcome\.family(\.| ==| !=| in | not in )| in \S*outcome\.family"
    )
    sources = Path(nl.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if asking.search(path.read_text("utf-8"))] == []
