"""Faults reported against other tools, each tried on every estimator that it applies to."""

import warnings

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from cases import fit, line, orange, straight_line
from oracles import assert_moments, gaussian_maximum, least_squares, maximise
from pytest import approx
from scipy import stats

import pmnl as nl

METHODS = {"MLE": nl.MLE(), "MAP": nl.MAP(), "MCMC": nl.MCMC(random_seed=1)}
every = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
optimisers = pytest.mark.parametrize("method", [nl.MLE(), nl.MAP()], ids=["MLE", "MAP"])
with_priors = pytest.mark.parametrize("method", [nl.MAP(), METHODS["MCMC"]], ids=["MAP", "MCMC"])
FLAT = pm.Flat.dist()


@every
def test_a_start_with_no_likelihood_names_the_row(method):
    model = nl.Model(
        lambda x, c: {"y": pm.Normal.dist(pt.log(x - c), 1)},
        x=nl.Covariate(),
        c=nl.RealNumber(1.5, prior=pm.Normal.dist(0, 1)),
    )
    frame = pd.DataFrame({"x": [3, 1, 4], "y": [0.1, 0.2, 0.3]}, index=["p", "q", "r"])
    with pytest.raises(nl.InputError, match=r"row q.*c = 1\.5"):
        fit(model, frame, method)


@every
def test_a_start_with_no_gradient_names_the_parameter(method):
    model = nl.Model(
        lambda a, c: {"y": pm.Normal.dist(a + pt.sqrt(c), 1)},
        a=nl.RealNumber(1.0, prior=pm.Normal.dist(0, 1)),
        c=nl.RealNumber(0.0, prior=pm.Normal.dist(0, 1)),
    )
    with pytest.raises(nl.InputError, match="by 'c' is not finite"):
        fit(model, {"y": [2.0, 3.0]}, method)


@with_priors
def test_a_start_outside_the_prior_names_the_parameter(method):
    model = line.replace(b=nl.RealNumber(1.0, prior=pm.Uniform.dist(1.5, 3)))
    with pytest.raises(nl.InputError, match=r"'b'.*outside its prior"):
        fit(model, straight_line(), method)


def test_mle_drops_priors_with_their_supports():
    frame = straight_line()
    found = fit(line.replace(b=nl.RealNumber(0.5, prior=pm.Uniform.dist(0, 1))), frame)
    assert found.params["b"] == approx(np.polyfit(frame.x, frame.y, 1)[0])


@pytest.mark.parametrize(
    "method", [nl.MLE(), nl.MAP(), nl.MCMC(draws=50, tune=50, random_seed=1)], ids=METHODS
)
def test_a_huge_outlier_never_converges_at_the_start(method):
    frame = nl.datasets.orange().astype({"circumference": float})
    frame.loc[3, "circumference"] = 1e150
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = nl.fit_model(orange(frame=frame), method)
        summary = found.summary()
    assert not [w for w in caught if w.category is RuntimeWarning]
    if found.converged:
        assert found.params["sigma"] > 1e140
    else:
        assert nl.ConvergenceWarning in [w.category for w in caught]
        assert summary.verdict[0].startswith("NOT CONVERGED")


@optimisers
@pytest.mark.parametrize("start", [(1.0, 1.0), (0.0, 0.0), (-3.0, 1e-3)], ids=str)
def test_a_product_is_not_identified(method, start):
    frame = straight_line()
    model = nl.Model(
        lambda x, a, b, sigma: {"slope": a * b, "y": pm.Normal.dist(a * b * x, sigma)},
        x=nl.Covariate(),
        a=nl.RealNumber(start[0]),
        b=nl.RealNumber(start[1]),
        sigma=nl.RealNumber(1.0, scale="log", prior=FLAT),
    )
    found = fit(model, frame, method)
    (slope,), covariance, sigma = least_squares(frame[["x"]].to_numpy(), frame.y)
    assert found.converged
    assert "Not identified: a, b" in found.summary()
    assert found.se == approx({"a": np.inf, "b": np.inf, "sigma": sigma / 60**0.5}, rel=1e-6)
    assert (found.params["slope"], found.se["slope"]) == approx((slope, covariance.item() ** 0.5))
    assert found.loglik == approx(gaussian_maximum(sigma, 30))
    assert np.isfinite(found.predict()[["estimate", "lower", "upper"]]).all(axis=None)
    assert found.conf_int("slope").iloc[0, 3:].tolist() == ["closed", "closed"]
    assert "closed" not in found.conf_int("a").iloc[0, 3:].tolist()


@optimisers
@pytest.mark.parametrize("scale", ["identity", "log"])
def test_an_estimate_on_a_bound_says_so(method, scale):
    frame = straight_line()
    model = line.replace(
        a=nl.RealNumber(0.5, prior=FLAT),
        b=nl.RealNumber(1.0, scale=scale, upper=1.7),
        sigma=nl.RealNumber(1.0, scale="log"),
    )
    found, rest = fit(model, frame, method), (frame.y - 1.7 * frame.x).to_numpy()
    assert found.converged
    assert found.params["b"] == 1.7
    assert np.isnan(found.se["b"])
    assert (found.params["a"], found.se["a"]) == approx((rest.mean(), rest.std() / 30**0.5))
    assert "b is on its upper bound" in found.summary()
    assert "conditional" in found.summary()
    assert found.conf_int("b").iloc[0, 2:].tolist() == [1.7, "closed", "bound"]


def test_bounds_bind_the_sampler():
    y = np.array([0.3, -0.4, 0.9, 0.2])
    model = nl.Model(
        lambda m: {"y": pm.Normal.dist(m, 1)},
        m=nl.RealNumber(1.0, lower=0.5, prior=pm.Normal.dist(0, 1)),
    )
    draws = fit(model, {"y": y}, METHODS["MCMC"]).idata["posterior"]["m"].to_numpy()
    centre, sd = y.sum() / 5, 5**-0.5
    exact = stats.truncnorm((0.5 - centre) / sd, np.inf, centre, sd)
    assert draws.min() > 0.5
    assert_moments(draws, exact.mean(), exact.std())


@every
def test_simulate_refit_recover(method):
    truth = {"a": 150.0, "k": 0.004, "t0": 600.0, "sigma": 4.0}
    design = pd.DataFrame({"Tree": 1, "age": np.linspace(0, 1600, 300), "circumference": np.nan})
    found = nl.fit_model(orange(frame=orange(frame=design).simulate(truth, random_seed=3)), method)
    for name, value in truth.items():
        assert abs(found.params[name] - value) < 4 * found.se[name] < 0.2 * value


X = np.array([0.0, 0.0, 0.5, 1.0, 2.0, 3.0, 4.0, 6.0])
Y = np.array([0.0, 0.0, 1.0, 1.0, 4.0, 5.0, 9.0, 12.0])
AWKWARD = {
    "power of zero": (
        lambda x, a, b: pm.Normal.dist(a * x**b, 1),
        lambda a, b: stats.norm.logpdf(Y, a * X**b),
    ),
    "Hill at dose zero": (
        lambda x, a, b: pm.Normal.dist(15 * (x / a) ** b / (1 + (x / a) ** b), 1),
        lambda a, b: stats.norm.logpdf(Y, 15 * X**b / (a**b + X**b)),
    ),
    "zero count at rate zero": (
        lambda x, a, b: pm.Poisson.dist(a * x**b),
        lambda a, b: stats.poisson.logpmf(Y, a * X**b),
    ),
    "untaken branch": (
        lambda x, a, b: pm.Normal.dist(pt.switch(x > 0, a + b * pt.log(a * x), 0), 1),
        lambda a, b: stats.norm.logpdf(Y, np.where(X > 0, a + b * np.log(a * X), 0)),
    ),
    "root of zero": (
        lambda x, a, b: pm.Normal.dist(pt.sqrt(a * x) + b * x**2, 1),
        lambda a, b: stats.norm.logpdf(Y, np.sqrt(a * X) + b * X**2),
    ),
    "far censored tail": (
        lambda x, a, b: pm.Censored.dist(pm.Normal.dist(b * x - a, 0.02), 0, 12),
        lambda a, b: np.select(
            [Y == 0, Y == 12],
            [f(Y, b * X - a, 0.02) for f in (stats.norm.logcdf, stats.norm.logsf)],
            stats.norm.logpdf(Y, b * X - a, 0.02),
        ),
    ),
}


@every
@pytest.mark.parametrize(("outcome", "terms"), AWKWARD.values(), ids=AWKWARD)
def test_no_nan_gradient_at_a_valid_point(method, outcome, terms):
    model = nl.Model(
        lambda x, a, b: {"y": outcome(x, a, b)},
        x=nl.Covariate(),
        a=nl.RealNumber(1.5, prior=pm.Uniform.dist(0, 20)),
        b=nl.RealNumber(1.2, prior=pm.Uniform.dist(0, 20)),
    )
    found = fit(model, {"x": X, "y": Y}, method)
    best, maximum = maximise(lambda p: terms(*p).sum(), [1.5, 1.2])
    assert found.converged
    if isinstance(method, nl.MCMC):
        assert (abs(best - list(found.params.values())) < 2 * np.array([*found.se.values()])).all()
    else:
        assert found.loglik == approx(maximum, abs=1e-6)


@every
@pytest.mark.parametrize("option", ["start", "constants"])
def test_a_typo_raises_with_the_nearest_match(method, option):
    with pytest.raises(nl.InputError, match=rf"'sigam'.*{option}.*Did you mean 'sigma'"):
        nl.fit_model(orange(), method, **{option: {"sigam": 2.0}})


@every
def test_an_unused_parameter_is_reported(method):
    with pytest.warns(UserWarning, match="No outcome uses 'spare'"):
        model = nl.Model(
            lambda m, spare: {"y": pm.Normal.dist(m, 1)},
            m=nl.RealNumber(1.0, prior=pm.Normal.dist(0, 1)),
            spare=nl.RealNumber(1.0, prior=pm.Normal.dist(3, 2)),
        )
    found = fit(model, {"y": [0.3, 0.5]}, method)
    assert "No outcome uses spare" in found.summary()
    if isinstance(method, nl.MCMC):
        assert_moments(found.idata["posterior"]["spare"], 3, 2)
    else:
        assert found.se["spare"] == approx(np.inf if isinstance(method, nl.MLE) else 2)
