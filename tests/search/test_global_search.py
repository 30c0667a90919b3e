"""The default search reaches the best optimum from starts that know nothing of the data."""

import numpy as np
import pymc as pm
import pytest
from cases import fit, load
from curve_cases import fit_curve, positive
from epidemic_cases import fit_first_days, gompertz, richards
from oracles import gaussian_maximum
from pytest import approx
from scipy import optimize, stats

import pmnl as nl

TREES, ORANGE = load("orange_nls")


def logistic(x, a, k, t0):
    return a / (1 + np.exp(-k * (x - t0)))


def two_decays(x, a, b, fast, slow):
    return a * np.exp(-fast * x) + b * np.exp(-slow * x)


def maximum_from(truth, curve, x, y):
    left = y - curve(x, *optimize.curve_fit(curve, x, y, truth)[0])
    return gaussian_maximum(np.sqrt(np.mean(left**2)), len(y))


@pytest.mark.parametrize("start", [(1, 1, 1), (100, 0.1, 500), (-5, -3, 1e6)])
def test_a_start_on_a_plateau_reaches_the_maximum(start):
    starts = dict(zip(["a", "k", "t0"], start, strict=True))
    found = fit_curve(logistic, TREES.age, TREES.circumference, **starts)
    assert found.loglik == approx(ORANGE["fits"]["tight_ml"]["loglik"], abs=1e-5)
    assert "starts;" in found.summary() and "Not identified" not in found.summary()


def test_a_local_search_stays_in_its_own_basin():
    x = np.linspace(0, 10, 60)
    y = np.sin(4 * x) + np.random.default_rng(0).normal(0, 0.1, len(x))
    local, default = (
        fit_curve(lambda x, w: np.sin(w * x), x, y, nl.MLE(search=search), w=1)
        for search in ("local", "auto")
    )
    assert abs(local.params["w"] - 1) < 0.5 and "starts" not in local.summary()
    assert default.params["w"] == approx(4, abs=0.01)


def test_map_is_global_too():
    x = np.linspace(0, 10, 60)
    y = np.sin(4 * x) + np.random.default_rng(0).normal(0, 0.1, len(x))
    w = nl.RealNumber(1.0, prior=pm.Normal.dist(0, 10))
    found = fit_curve(lambda x, w: np.sin(w * x), x, y, nl.MAP(), w=w)
    assert found.params["w"] == approx(4, abs=0.01)


@pytest.mark.parametrize("across, up", [(1e-3, 1e6), (1e6, 1e-3)])
@pytest.mark.parametrize(
    "curve, truth",
    [
        (lambda x, a, b, c: a * np.exp(-np.exp(b * (c - x))), [8, 0.7, 4]),
        (lambda x, a, b, c: a * np.exp(-(((x - b) / c) ** 2)), [5, 7, 0.6]),
        (lambda x, a, b, c: a * np.exp(-b * x) * np.sin(c * x), [5, 0.2, 4]),
    ],
    ids=["Gompertz", "peak", "wave"],
)
def test_ones_will_do_in_any_units(curve, truth, across, up):
    x = np.linspace(0, 10, 50)
    y = np.random.default_rng(1).normal(curve(x, *truth), 0.2)
    found = fit_curve(curve, across * x, up * y, a=1, b=1, c=1)
    assert found.converged
    assert found.loglik + len(x) * np.log(up) == approx(maximum_from(truth, curve, x, y), abs=1e-4)


def test_a_rate_crosses_zero():
    x = np.arange(36.0, 73)
    y = np.random.default_rng(2).normal(1.6 * np.exp(0.1 * x) - 150, 120)

    def decay(x, a, b, c):
        return a * np.exp(-b * x) + c

    found = fit_curve(decay, x, y, a=1, b=1, c=1)
    assert found.loglik == approx(maximum_from([1.6, -0.1, -150], decay, x, y), abs=1e-5)


@pytest.mark.parametrize("fast, slow, first", [(3, 0.1, 2.0), (0.1, 3, 0.2)])
def test_of_two_equal_optima_the_nearer_wins_and_sets_the_intervals(fast, slow, first):
    x = np.linspace(0, 12, 80)
    y = np.random.default_rng(3).normal(two_decays(x, 6, 4, 2, 0.2), 0.05)
    found = fit_curve(two_decays, x, y, a=5, b=5, fast=fast, slow=slow)
    assert list(found.conf_int("fast").iloc[0][:3]) == approx([first] * 3, rel=0.1)


def test_rounding_error_is_no_gain():
    """Near a shape of 1e-15 the Richards curve is a staircase, with steps that fit by chance."""
    limit = fit_first_days(gompertz, 14).loglik
    assert limit == approx(-85.558, abs=1e-3)
    for method in (nl.MLE(), nl.Multistart(nl.MLE(), 20, random_seed=1, n_jobs=1)):
        assert fit_first_days(richards, 14, method).loglik == approx(limit, abs=1e-3)


def test_an_exact_fit_is_called_exact():
    x = np.linspace(0.01, 1, 100)
    with pytest.warns(nl.ConvergenceWarning, match="exactly"):
        found = fit_curve(lambda x, a, b, c: a + x * (b + c * x), x, x * (2 + x / 2), a=0, b=1, c=1)
    assert dict(found.params) == approx({"a": 0, "b": 2, "c": 0.5, "sigma": 0}, abs=1e-9)


def test_a_collapsed_component_never_wins():
    """An SD of 0 on the three tied values has an infinite likelihood."""
    generator = np.random.default_rng(4)
    y = np.r_[generator.normal(0, 1, 60), generator.normal(5, 1, 40), [2.0] * 3]

    def mixture(share, mu, sd):
        return {"y": pm.NormalMixture.dist(pm.math.stack([share, 1 - share]), mu, sigma=sd)}

    model = nl.Model(
        mixture,
        share=nl.RealNumber(0.5, scale="logit"),
        mu=nl.RealVector([2.0, 3.0]),
        sd=nl.RealVector([0.01, 3.0], scale="log"),
    )
    found = fit(model, {"y": y})
    assert found.converged
    assert np.sort(found.params["mu"]) == approx([0, 5], abs=0.4)
    assert found.params["sd"] == approx([1, 1], abs=0.3)


def test_random_effects_from_ones():
    def growth(age, a, middle, scale, sigma, omega, eta):
        return {"circumference": pm.Normal.dist(logistic(age, a + eta, 1 / scale, middle), sigma)}

    model = nl.Model(
        growth,
        age=nl.Covariate(),
        eta=nl.RandomEffect(lambda omega: pm.Normal.dist(0, omega), column="Tree"),
        **{name: nl.RealNumber(1.0) for name in ("a", "middle", "scale")},
        **{name: positive(1) for name in ("sigma", "omega")},
    )
    assert fit(model, TREES, nl.Laplace()).loglik == approx(-131.572, abs=1e-3)  # lme4's nlmer


def test_a_lag_is_found_across_the_times_of_rows():
    """The likelihood has a basin between each two sampling times."""

    def oral(wt, lag, ka, cl, v, omega, added, share, eta):
        ka, v = ka * np.exp(eta[0]), v * np.exp(eta[2]) * wt / 70
        ke = cl * np.exp(eta[1]) * (wt / 70) ** 0.75 / v
        amounts = nl.ode(
            lambda t, gut, body: {"gut": -ka * gut, "body": ka * gut - ke * body},
            initial={"gut": 0.0, "body": 0.0},
            lag={"gut": lag},
        )
        level = amounts.body / v
        return {"dv": pm.Normal.dist(level, np.sqrt(added**2 + (share * level) ** 2))}

    starts = {"lag": 1.7, "ka": 1, "cl": 0.13, "v": 8, "added": 0.3, "share": 0.1}
    model = nl.Model(
        oral,
        wt=nl.Covariate(),
        omega=nl.RealVector([0.6, 0.3, 0.2], scale="log"),
        eta=nl.RandomEffect(lambda omega: pm.Normal.dist(0, omega)),
        **{name: positive(value) for name, value in starts.items()},
    )
    frame = load("warfarin")[0].query("dvid == 'cp'").drop(columns="dvid")
    found = fit(model, frame, nl.FOCEI(), primary_id="id", time_col="time")
    assert -2 * found.loglik == approx(717.39, abs=0.1)  # as from lags of 0.2 to 0.8


def test_heavy_tails_give_a_linear_parameter_several_optima():
    y, grid = np.array([-5, -5.1, 5, 5.15]), np.linspace(-6, 6, 120_001)
    model = nl.Model(lambda m: {"y": pm.Cauchy.dist(m, 0.1)}, m=nl.RealNumber(5.0))
    best = grid[stats.cauchy.logpdf(y, grid[:, None], 0.1).sum(1).argmax()]
    assert fit(model, {"y": y}).params["m"] == approx(best, abs=1e-3)


@pytest.mark.parametrize("rows", [50, 5000])
def test_an_interval_leaves_out_a_mirror_image(rows):
    x = np.linspace(0, 1, rows)
    y = np.random.default_rng(7).normal(4 * x)
    found = fit_curve(lambda x, root: root**2 * x, x, y, root=-1)
    assert list(found.conf_int("root").iloc[0][:3]) == approx([-2] * 3, abs=0.3)
    assert [x.names for x in found.findings if x.code == "twin_optimum"] == [("root",)]
