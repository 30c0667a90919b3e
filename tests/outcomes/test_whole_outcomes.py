"""Outcomes and counts that are whole numbers because of how the formulas make them."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from cases import fit
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

import pmnl as nl

Normal = pm.Normal.dist
# Each is a formula, and the same on numbers.
ROUNDINGS = {
    "floor": (lambda m, s: pt.floor(Normal(m, s)), np.floor),
    "ceil": (lambda m, s: np.ceil(m + s * Normal()), np.ceil),
    "round": (lambda m, s: np.round(Normal(m, s)), np.round),
    "trunc": (lambda m, s: Normal(m, s).astype("int64"), np.trunc),
    "bins": (lambda m, s: Normal(m, s) // 2, lambda x: x // 2),
    "shifted": (lambda m, s: pt.round(Normal(m, s)) - 3, lambda x: np.round(x) - 3),
    "fives": (lambda m, s: 5 * pt.round(Normal(m, s) / 5), lambda x: 5 * np.round(x / 5)),
    "reversed": (lambda m, s: 4 - pt.floor(Normal(m, s)), lambda x: 4 - np.floor(x)),
    "branch": (lambda m, s: pt.where(m > 0, pt.ceil(Normal(m, s)), 0), np.ceil),
    "scale": (
        lambda m, s: pt.clip(pt.round(Normal(m, s)), 0, 2),
        lambda x: np.clip(np.round(x), 0, 2),
    ),
    "condition": (lambda m, s: Normal(m, s) > 0, lambda x: 1.0 * (x > 0)),
    "custom": (
        lambda m, s: pm.CustomDist.dist(m, s, dist=lambda m, s, n: pt.floor(Normal(m, s, size=n))),
        np.floor,
    ),
}


def model_of(formula):
    return nl.Model(
        lambda m, s: {"y": formula(m, s)}, m=nl.RealNumber(0.0), s=nl.RealNumber(1.0, scale="log")
    )


def masses(rounding, m, s):
    """From cells a quarter wide, within which no rounding changes."""
    edges = np.arange(-30, 30.1, 0.25)
    cells = pd.Series(np.diff(stats.norm.cdf(edges, m, s)))
    return cells.groupby(rounding(edges[1:] - 0.125)).sum()


@pytest.mark.parametrize(("formula", "rounding"), ROUNDINGS.values(), ids=ROUNDINGS)
def test_a_rounded_outcome_is_discrete_everywhere(formula, rounding):
    y, exact = rounding(np.random.default_rng(0).normal(0.7, 1.3, 300)), masses(rounding, 0.7, 1.3)
    found = fit(model_of(formula), {"y": y}, constants={"m": 0.7, "s": 1.3})
    assert found.loglik == approx(np.log(exact[y]).sum())
    predicted = found.predict(pd.DataFrame(index=[0]), "observation").iloc[0]
    assert predicted.estimate == approx(exact @ exact.index)
    ends = exact.index[np.searchsorted(exact.cumsum(), [0.025, 0.975])]
    assert [predicted.lower, predicted.upper] == ends.tolist()
    pit, upper = found.residuals().pit.to_numpy(), exact.cumsum()[y].to_numpy()
    assert ((upper - exact[y].to_numpy() - 1e-9 <= pit) & (pit <= upper + 1e-9)).all()
    assert stats.kstest(pit, "uniform").pvalue > 0.01
    drawn = found.simulate(random_seed=1).y
    assert stats.ks_2samp(drawn, y).pvalue > 0.01 and drawn.isin(exact.index).all()


def test_it_can_be_censored_plotted_and_given_to_pymc():
    frame = pd.DataFrame({"t": range(5), "y": [0, 1, 2, 3, 3], "cens": [1, 0, 0, 0, -1]})
    found = fit(model_of(ROUNDINGS["floor"][0]), frame, time_col="t", cens_col="cens")
    cdf = stats.norm(found.params["m"], found.params["s"]).cdf([1, 2, 3, 4])
    assert found.loglik == approx(np.log([cdf[0], *np.diff(cdf), 1 - cdf[2]]).sum())
    assert nl.plot_fits(found).axes[0].lines
    model = found.dm.to_pymc(priors=False)
    start = stats.norm.cdf([1, 2, 3, 4])
    logp = model.compile_fn(model.datalogp, mode="FAST_COMPILE")(model.initial_point())
    assert logp == approx(np.log([start[0], *np.diff(start), 1 - start[2]]).sum())


FLOORED = model_of(ROUNDINGS["floor"][0])


@given(st.integers(-300, 300), st.floats(0.2, 5))
def test_its_probability_is_accurate_in_both_far_tails(k, s):
    near, far = sorted(stats.norm.logsf(np.abs([k, k + 1]) / s), reverse=True)
    found = fit(FLOORED, {"y": [k]}, constants={"m": 0.0, "s": s})
    assert found.loglik == approx(near + np.log(-np.expm1(far - near)), rel=1e-9)


def test_what_rounding_cannot_give_is_refused():
    with pytest.raises(nl.DataError, match=r"holds 1\.5.*whole numbers"):
        nl.DataModel(FLOORED, {"y": [1, 1.5]})
    with pytest.raises(nl.ModelError, match="units of its step"):
        model_of(lambda m, s: np.round(Normal(m, s), 1))
    with pytest.raises(nl.ModelError, match="not continuous"):
        model_of(lambda m, s: pt.floor(pm.Censored.dist(Normal(m, s), 0, None)))


def test_a_point_mass_may_be_shifted_but_not_stretched():
    def censored(m, s):
        return pm.Censored.dist(Normal(m, s), 0, None)

    for formula in (lambda m, s: s * censored(m, 1), lambda m, s: 1 + pt.exp(censored(m, s))):
        with pytest.raises(nl.ModelError, match="after it is censored"):
            model_of(formula)
    found = fit(model_of(lambda m, s: 2 + censored(m, s)), {"y": [2]}, constants={"m": 1, "s": 1})
    assert found.loglik == approx(stats.norm.logcdf(-1))


def binomial(outcome=pm.Binomial.dist):
    return nl.Model(
        lambda share, size, p: {"y": outcome(share * size, p)},
        share=nl.Covariate(),
        size=nl.Covariate(),
        p=nl.RealNumber(0.5, scale="logit"),
    )


def custom(n, p):
    return pm.CustomDist.dist(n, p, dist=lambda n, p, size: pm.Binomial.dist(n, p, size=size))


@pytest.mark.parametrize("outcome", [pm.Binomial.dist, custom])
def test_a_count_that_is_a_product_must_be_whole(outcome):
    frame = pd.DataFrame({"size": [10, 7], "share": 0.5, "y": [2, 3]})
    with pytest.raises(nl.DataError, match=r"'share' holds 0\.5 in row 1.* is 3\.5 there"):
        nl.DataModel(binomial(outcome), frame)
    with pytest.raises(nl.DataError, match=r"is 3\.5 there"):
        fit(binomial(outcome), frame.assign(size=10)).predict(frame)


def test_a_count_that_is_whole_but_for_floating_point_is_that_number():
    dm = nl.DataModel(binomial(), {"size": 100, "share": [0.29, 0.07], "y": [29, 3]})
    assert nl.fit_model(dm, nl.MLE()).params["p"] == approx(32 / 36)
    assert dm.simulate({"p": 1 - 1e-9}, random_seed=0).y.tolist() == [29, 7]
