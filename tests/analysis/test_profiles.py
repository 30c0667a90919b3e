"""Profile intervals against closed forms and brute force."""

import numpy as np
import pymc as pm
import pytest
from cases import fit, line, straight_line
from oracles import Z, conjugate, crossing, deviance, gaussian_maximum, least_squares, maximise
from pytest import approx
from scipy import stats

import pmnl as nl

FRAME = straight_line()
X, Y = FRAME.x.to_numpy(), FRAME.y.to_numpy()
DESIGN = np.vander(X, 2, True)
BETA, COVARIANCE, SIGMA = least_squares(DESIGN, Y)
MAXIMUM, THRESHOLD = gaussian_maximum(SIGMA, 30), deviance(30, 2)


def ends(found, name, **options):
    return found.conf_int(name, **options).iloc[0, 1:].tolist()


def linear_interval(weights, level=0.95):
    """Student's interval for a linear function of the coefficients."""
    radius = stats.t.ppf((1 + level) / 2, 28) * np.sqrt(30 / 28 * weights @ COVARIANCE @ weights)
    return [weights @ BETA - radius, weights @ BETA + radius]


def through(root, y=Y):
    return gaussian_maximum(least_squares((X - root)[:, None], y)[2], 30)


@pytest.mark.parametrize("level", [0.01, 0.5, 0.95, 0.999999])
def test_a_slope_at_any_level(level):
    expected = linear_interval(np.array([0, 1]), level)
    assert ends(fit(line, FRAME), "b", level=level)[:2] == approx(expected, rel=1e-6)


def test_the_curve_is_the_profile_deviance():
    profile = fit(line, FRAME).profile("b")
    curve = profile.curve
    exact = [2 * (MAXIMUM - gaussian_maximum(np.std(Y - b * X), 30)) for b in curve.value]
    assert curve.deviance.to_numpy() == approx(exact, abs=1e-6)
    assert curve.a.to_numpy() == approx(Y.mean() - curve.value.to_numpy() * X.mean(), abs=1e-5)
    assert curve.value.min() < profile.lower < profile.upper < curve.value.max()


def test_parameters_without_standard_errors_are_still_optimised():
    found = fit(line.replace(a=nl.RealNumber(0.5, calculate_se=False)), FRAME)
    assert list(found.conf_int().index) == ["b", "sigma", "root"]
    assert np.isnan(found.se["a"])
    assert found.se["b"] == approx(COVARIANCE[1, 1] ** 0.5)
    assert ends(found, "b")[:2] == approx(linear_interval(np.array([0, 1])), rel=1e-6)


def test_a_named_ratio():
    found, root = fit(line, FRAME), -BETA[0] / BETA[1]
    expected = [crossing(through, MAXIMUM, root, root + side, THRESHOLD) for side in (-2, 2)]
    assert ends(found, "root")[:2] == approx(expected, rel=1e-5)
    curve = found.profile("root").curve
    assert list(curve.deviance) == approx(
        [2 * (MAXIMUM - through(r)) for r in curve.value], abs=1e-4
    )


def test_a_ratio_whose_denominator_may_vanish_is_open_on_both_sides():
    y = Y - (BETA[1] - COVARIANCE[1, 1] ** 0.5) * X
    found = fit(line, {"x": X, "y": y})
    assert 2 * (found.loglik - through(1e6, y)) < THRESHOLD  # beyond a gap, as in Fieller's rule
    assert ends(found, "root") == [-np.inf, np.inf, "open", "open"]
    curve = found.profile("root").curve
    assert curve.deviance.max() > THRESHOLD
    curve = curve[curve.deviance < 1.5 * THRESHOLD]
    exact = [2 * (found.loglik - through(root, y)) for root in curve.value]
    assert list(curve.deviance) == approx(exact, abs=1e-3)


def test_derived_functions():
    found, weights = fit(line, FRAME), np.array([1, 4])
    table = found.derive(lambda a, b: {"at 4": a + 4 * b, "grown": np.exp(a + 4 * b)})
    expected = linear_interval(weights)
    assert table.loc["at 4", "se"] == approx(np.sqrt(weights @ COVARIANCE @ weights))
    assert list(table.loc["at 4", ["lower", "upper"]]) == approx(expected, rel=1e-6)
    assert list(table.loc["grown", ["lower", "upper"]]) == approx(np.exp(expected), rel=1e-5)


@pytest.mark.parametrize(
    "function",
    [lambda b: stats.norm.cdf(b - 2), lambda p: stats.norm.cdf(p["b"] - 2)],
    ids=["by name", "as a dict"],
)
def test_a_derived_function_that_needs_numbers(function):
    row = fit(line, FRAME).derive(function).iloc[0]
    expected = stats.norm.cdf(np.array(linear_interval(np.array([0, 1]))) - 2)
    assert row.se == approx(stats.norm.pdf(BETA[1] - 2) * COVARIANCE[1, 1] ** 0.5, rel=1e-5)
    assert [row.lower, row.upper] == approx(expected, rel=1e-4)


def test_a_square_whose_interval_reaches_zero():
    shift = BETA[1] - COVARIANCE[1, 1] ** 0.5
    row = fit(line, FRAME).derive(lambda b: (b - shift) ** 2).iloc[0]
    assert row.upper == approx((linear_interval(np.array([0, 1]))[1] - shift) ** 2, rel=1e-5)
    assert (row.lower, row.lower_status) == (approx(0, abs=1e-6), "bound")


@pytest.mark.parametrize("scale", ["identity", "log"])
def test_a_bound_inside_the_interval(scale):
    low, high = linear_interval(np.array([0, 1]))
    bound = (BETA[1] + high) / 2
    found = fit(line.replace(b=nl.RealNumber(1.0, scale=scale, upper=bound)), FRAME)
    assert ends(found, "b") == [approx(low), bound, "closed", "bound"]
    assert ends(found, "b", method="wald")[1:] == [bound, "closed", "bound"]
    assert found.profile("b").curve.value.max() == approx(bound)

    def profile(a):
        b = min(bound, X @ (Y - a) / (X @ X))
        return gaussian_maximum(np.sqrt(np.mean((Y - a - b * X) ** 2)), 30)

    expected = [crossing(profile, MAXIMUM, BETA[0], BETA[0] + side, THRESHOLD) for side in (-2, 2)]
    assert ends(found, "a")[:2] == approx(expected, rel=1e-5)
    doubled = found.derive(lambda b: 2 * b).iloc[0]
    assert (doubled.upper, doubled.upper_status) == (approx(2 * bound), "bound")


def test_a_profile_frees_a_parameter_that_sits_on_a_bound():
    bound = BETA[1] - 0.02
    found = fit(line.replace(b=nl.RealNumber(1.0, upper=bound)), FRAME)

    def profile(a):
        b = min(bound, X @ (Y - a) / (X @ X))
        return gaussian_maximum(np.sqrt(np.mean((Y - a - b * X) ** 2)), 30)

    a = found.params["a"]
    expected = [crossing(profile, found.loglik, a, a + side, THRESHOLD) for side in (-2, 2)]
    assert ends(found, "a")[:2] == approx(expected, rel=1e-5)


@pytest.mark.parametrize("scale", ["identity", "log"])
def test_a_finite_estimate_with_an_open_end(scale):
    x = np.linspace(0.5, 8, 20)
    y = np.random.default_rng(1).normal(200 * x / (100 + x), 0.5)
    model = nl.Model(
        lambda x, vmax, km: {"y": pm.Normal.dist(vmax * x / (km + x), 1.5)},
        x=nl.Covariate(),
        vmax=nl.RealNumber(20.0, scale=scale),
        km=nl.RealNumber(5.0, scale=scale, lower=0),
    )
    found = fit(model, {"x": x, "y": y})

    def profile(km):
        shape = x / (km + x)
        return stats.norm.logpdf(y, shape * (shape @ y) / (shape @ shape), 1.5).sum()

    (km,), maximum = maximise(profile, [50.0])
    assert found.params["km"] == approx(km, rel=1e-4)
    lower = crossing(profile, maximum, km, 1)
    assert ends(found, "km") == [approx(lower, rel=1e-5), np.inf, "closed", "open"]
    assert "upper open" in found.summary()


def test_map_profiles_the_posterior():
    found = fit(line, FRAME, nl.MAP(), constants={"sigma": 5.0})
    mean, covariance = conjugate(DESIGN, Y, 5.0, np.zeros(2), 100 * np.eye(2))
    expected = mean[1] + np.array([-Z, Z]) * covariance[1, 1] ** 0.5
    assert ends(found, "b")[:2] == approx(expected, rel=1e-6)


def test_a_better_optimum_on_the_way_is_reported():
    y = np.array([-2.0, 2.0, 2.2])
    model = nl.Model(lambda m: {"y": pm.Cauchy.dist(m, 0.5)}, m=nl.RealNumber(-2.0))
    found = fit(model, {"y": y}, nl.MLE(search="local"))
    assert found.params["m"] < 0 < fit(model, {"y": y}).params["m"]
    with pytest.warns(nl.ConvergenceWarning, match="better optimum"):
        profile = found.profile("m")
    assert stats.cauchy.logpdf(y, profile.better["m"], 0.5).sum() > found.loglik
    assert profile.lower_status == profile.upper_status == "failed"


def test_refusals(orange_fits):
    found = fit(line, FRAME, constants={"a": 1.0})
    for call, message in [
        (lambda: found.profile("a"), "constant"),
        (lambda: found.profile("mu"), "varies with the data"),
        (lambda: found.conf_int("rot"), "Did you mean 'root'"),
        (lambda: found.conf_int(level=95), "between 0 and 1"),
        (lambda: found.conf_int(method="quantile"), "choices are"),
        (lambda: found.derive(lambda a, bb: a), "Did you mean 'b'"),
        (lambda: orange_fits["MCMC"].profile("a"), "no profile"),
    ]:
        with pytest.raises(nl.InputError, match=message):
            call()
