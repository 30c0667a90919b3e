"""Outcomes that are censored by a flag, multivariate, several, or not smooth."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from cases import fit, line, straight_line
from families import FAMILIES, log_density
from oracles import Z, assert_moments, deviance, least_squares, maximise, standard_errors
from pytest import approx
from scipy import optimize, stats

import pmnl as nl

CENSORED = ["Normal", "LogNormal", "StudentT", "Gamma", "Weibull", "Beta"]


@pytest.mark.parametrize("name", [*CENSORED, "Poisson", "NegativeBinomial", "Binomial"])
def test_rows_censored_on_either_side(name):
    ours, theirs = FAMILIES[name]
    x, generator = np.linspace(0.5, 2, 120), np.random.default_rng(0)
    latent = theirs(2 * x, 2).rvs(120, generator)
    low, high = np.quantile(latent, [0.2, 0.8], method="lower")
    flag, y = 1 * (latent <= low) - (latent >= high), np.clip(latent, low, high)
    model = nl.Model(
        lambda x, a, b: {"y": ours(a * x, b)},
        x=nl.Covariate(),
        a=nl.RealNumber(1.5, scale="log"),
        b=nl.RealNumber(2.5, scale="log"),
    )
    found = fit(model, {"x": x, "y": y, "flag": flag}, cens_col="flag")

    def log_likelihood(point):
        law = theirs(point[0] * x, point[1])
        tails = [law.logcdf(y), law.logsf(y - 1 if hasattr(law, "pmf") else y)]
        return np.select([flag == 1, flag == -1], tails, log_density(law, y)).sum()

    best, maximum = maximise(log_likelihood, [2.0, 2.0])
    assert found.loglik == approx(maximum, abs=1e-6)
    assert list(found.se.values()) == approx(standard_errors(log_likelihood, best), rel=1e-3)
    again = found.simulate(0)
    assert again.flag.tolist() == (1 * (again.y == low) - (again.y == high)).tolist()
    assert (again.y.min(), again.y.max()) == (low, high)
    wrapped = nl.Model(
        lambda x, a, b: {"y": pm.Censored.dist(ours(a * x, b), low, high)}, **model.declarations
    )
    dm = nl.DataModel(wrapped, found.dm.frame)
    assert nl.fit_model(dm, nl.MLE()).loglik == approx(maximum, abs=1e-6)
    at = {"a": 2.0, "b": 2.0}
    assert nl.cramer_rao(found.dm, at).se == approx(nl.cramer_rao(dm, at).se, rel=1e-5)


def test_information_in_censored_lifetimes():
    model = nl.Model(lambda rate: {"y": pm.Exponential.dist(rate)}, rate=nl.RealNumber(1.0))
    dm = nl.DataModel(model, pd.DataFrame({"y": [1, 2, 3, 3], "c": [0, 0, -1, -1]}), cens_col="c")
    assert nl.cramer_rao(dm, {"rate": 0.4})["rate"] == approx(0.4 / np.sqrt(-4 * np.expm1(-1.2)))


FAR_TAILS = {
    "Normal": (pm.Normal.dist, stats.norm, 60),
    "LogNormal": (pm.LogNormal.dist, lambda m, s: stats.lognorm(s, 0, np.exp(m)), 1e25),
    "Logistic": (pm.Logistic.dist, stats.logistic, 100),
    "Weibull": (pm.Weibull.dist, lambda k, s: stats.weibull_min(k, 0, s), 100),
    "Gamma": (pm.Gamma.dist, lambda k, rate: stats.gamma(k, 0, 1 / rate), 100),
    "Poisson": (lambda a, b: pm.Poisson.dist(a * b), lambda a, b: stats.poisson(a * b, 1), 40),
}


@pytest.mark.parametrize(("ours", "theirs", "y"), FAR_TAILS.values(), ids=FAR_TAILS)
def test_a_far_right_tail_is_finite(ours, theirs, y):
    model = nl.Model(lambda a, b: {"y": ours(a, b)}, a=nl.RealNumber(2.0), b=nl.RealNumber(1.0))
    found = fit(model, {"y": [y], "c": -1}, constants={"a": 2, "b": 1}, cens_col="c")
    assert found.loglik == approx(theirs(2, 1).logsf(y))


@pytest.mark.parametrize("count", [21, 20, 201])
def test_laplace_location_is_the_median(count):
    y = np.random.default_rng(0).laplace(3, 2, count)
    model = nl.Model(
        lambda m, b: {"y": pm.Laplace.dist(m, b)},
        m=nl.RealNumber(1.0),
        b=nl.RealNumber(1.0, scale="log"),
    )
    found = fit(model, {"y": y})
    spread = np.abs(y - np.median(y)).mean()
    assert found.loglik == approx(-count * (np.log(2 * spread) + 1), abs=1e-6)
    ends = found.conf_int("m").iloc[0]
    for end in (ends.lower, ends.upper):
        assert 2 * count * np.log(np.abs(y - end).mean() / spread) == approx(
            deviance(count, 1), abs=1e-3
        )
    assert nl.cramer_rao(found.dm, {"m": 3, "b": 2}).se == approx(
        {"m": 2 / count**0.5, "b": 2 / count**0.5}, rel=1e-5
    )


def test_least_absolute_deviations():
    frame = straight_line(41)
    model = nl.Model(
        lambda x, a, b, sigma: {"y": pm.Laplace.dist(a + b * x, sigma)}, **line.declarations
    )
    equalities = np.c_[np.vander(frame.x, 2), np.eye(41), -np.eye(41)]
    bounds = [(None, None)] * 2 + [(0, None)] * 82
    least = optimize.linprog([0, 0] + [1] * 82, A_eq=equalities, b_eq=frame.y, bounds=bounds).fun
    assert fit(model, frame).loglik == approx(-41 * (np.log(2 * least / 41) + 1), abs=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_a_broken_stick(seed):
    x = np.arange(12.0)
    y = np.random.default_rng(seed).normal(1 + 2 * np.maximum(x - 5, 0), 0.5)
    model = nl.Model(
        lambda x, a, b, c: {"y": pm.Normal.dist(a + b * pt.maximum(x - c, 0), 0.5)},
        x=nl.Covariate(),
        a=nl.RealNumber(0.5),
        b=nl.RealNumber(1.0),
        c=nl.RealNumber(4.0),
    )
    maximum = maximise(
        lambda p: stats.norm.logpdf(y, p[0] + p[1] * np.maximum(x - p[2], 0), 0.5).sum(), [1, 2, 5]
    )[1]
    assert fit(model, {"x": x, "y": y}).loglik == approx(maximum, abs=1e-5)


def test_a_maximum_at_the_edge_of_the_support_is_never_given_a_false_error():
    model = nl.Model(lambda top: {"y": pm.Uniform.dist(0, top)}, top=nl.RealNumber(9.0))
    with pytest.warns(nl.ConvergenceWarning, match="'top'"):
        found = fit(model, {"y": [1.0, 2.0, 4.0]})
    assert found.params["top"] == approx(4, rel=1e-3)
    assert not np.isfinite(found.se["top"])


def test_a_curve_with_no_mean_is_the_centre():
    model = nl.Model(lambda m: {"y": pm.Cauchy.dist(m, 2)}, m=nl.RealNumber(1.0))
    found = fit(model, {"y": [2.0, 3.0, 4.0]})
    assert found.predict().estimate.to_numpy() == approx(3)
    assert nl.cramer_rao(found.dm, {"m": 3})["m"] == approx(np.sqrt(8 / 3), rel=1e-6)


@nl.model
def pair(
    m=nl.RealVector([0.0, 0.0]),
    s=nl.RealVector([1.0, 1.0], scale="log"),
    r=nl.RealNumber(0.0, lower=-0.99, upper=0.99),
):
    covariance = pt.outer(s, s) * pt.stack([[1.0, r], [r, 1.0]])
    return {("u", "v"): pm.MvNormal.dist(m, cov=covariance)}


def test_a_bivariate_normal():
    y = np.random.default_rng(0).multivariate_normal([1, -2], [[1, 1.2], [1.2, 4]], 200)
    found = fit(pair, pd.DataFrame(y, columns=["u", "v"]))
    mean, sd, r = y.mean(axis=0), y.std(axis=0), np.corrcoef(y.T)[0, 1]
    errors = np.r_[sd, sd / 2**0.5, 1 - r**2] / 200**0.5
    assert np.hstack(list(found.params.values())) == approx(np.r_[mean, sd, r])
    assert np.hstack(list(found.se.values())) == approx(errors)
    assert np.hstack(list(nl.cramer_rao(found.dm, found.params).se.values())) == approx(errors)
    law = stats.multivariate_normal(mean, np.cov(y.T, ddof=0))
    assert found.loglik == approx(law.logpdf(y).sum())
    upper = found.predict(interval="observation", outcome="v", method="wald").upper.to_numpy()
    assert upper == approx(mean[1] + Z * sd[1] * np.sqrt(1 + 1 / 200))
    assert abs(found.simulate(1).corr().iloc[0, 1] - r) < 4 * errors[-1]
    with pytest.raises(nl.DataError, match="'v' is empty in row 1"):
        fit(pair, {"u": [1.0, 2.0], "v": [1.0, np.nan]})


def test_a_multinomial():
    counts = np.random.default_rng(0).multinomial(10, [0.2, 0.3, 0.5], 40)
    model = nl.Model(
        lambda w: {("i", "j", "k"): pm.Multinomial.dist(10, pm.math.softmax(pt.stack([0, *w])))},
        w=nl.RealVector([0.0, 0.0]),
    )
    found, totals = fit(model, pd.DataFrame(counts, columns=list("ijk"))), counts.sum(axis=0)
    assert found.loglik == approx(stats.multinomial.logpmf(counts, 10, totals / 400).sum())
    assert found.se["w"] == approx(np.sqrt(1 / totals[1:] + 1 / totals[0]))
    assert found.predict(outcome="j").estimate.to_numpy() == approx(totals[1] / 40)
    assert (found.simulate(0).sum(axis=1) == 10).all()


@nl.model
def two(
    x=nl.Covariate(),
    b=nl.RealNumber(1.0, prior=pm.Flat.dist()),
    sigma=nl.RealNumber(1.0, scale="log"),
    rate=nl.RealNumber(1.0, scale="log", prior=pm.Gamma.dist(1, 1)),
):
    return {"y": pm.Normal.dist(b * x, sigma), "n": pm.Poisson.dist(rate)}


@pytest.mark.parametrize("form", ["wide", "long", "coded"])
def test_several_outcomes(form):
    wide = straight_line().assign(n=np.random.default_rng(1).poisson(3, 30))
    wide.loc[:4, "n"], wide.loc[28:, "y"] = np.nan, np.nan
    frame, layout = wide, {}
    if form != "wide":
        frame = wide.melt("x").sample(frac=1, random_state=0)
        frame.loc[frame.variable == "n", "x"] = np.nan  # only y needs it
        layout = {"outcome_col": "variable", "value_col": "value"}
    if form == "coded":
        frame["variable"] = frame.variable.map({"y": 2, "n": 1})
        layout["outcomes"] = {1: "n", 2: "y"}
    found, x, y, n = fit(two, frame, **layout), wide.x[:28], wide.y[:28], wide.n[5:]
    (b,), _, sigma = least_squares(np.c_[x], y)
    assert found.nobs == 53
    assert found.params == approx({"b": b, "sigma": sigma, "rate": n.mean()})
    parts = stats.norm.logpdf(y, b * x, sigma).sum(), stats.poisson.logpmf(n, n.mean()).sum()
    assert found.loglik == approx(sum(parts))
    assert found.simulate(0).isna().equals(frame.isna())
    if form == "wide":
        with pytest.raises(nl.InputError, match="outcome="):
            found.predict()
    else:
        assert list(found.predict().estimate) == approx(list((b * frame.x).fillna(n.mean())))
    sampled = nl.fit_model(found.dm, nl.MCMC(random_seed=1), constants={"sigma": 1.0}).idata
    assert_moments(sampled["posterior"]["rate"], (1 + n.sum()) / 26, np.sqrt(1 + n.sum()) / 26)
    assert set(sampled["log_likelihood"]) == set(sampled["observed_data"]) == {"y", "n"}
