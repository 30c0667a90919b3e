"""What a mixed-effects fit offers: predictions, draws, simulation and comparison."""

import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from cases import fit
from mixed_cases import exact_loglik, grouped, mixed, normal, one_way, sd, two_way
from pytest import approx
from scipy import stats

import pmnl as nl

Z = stats.norm.ppf(0.975)
KNOWN = {"sigma": 0.7, "omega": 1.2}


@pytest.fixture(scope="module")
def fitted():
    return fit(one_way(), grouped(), nl.Laplace(), constants=KNOWN)


def test_predictions_follow_hendersons_equations(fitted):
    frame = grouped()
    design = np.c_[np.ones(72), frame["x"], pd.get_dummies(frame["id"])]
    covariance = np.linalg.inv(design.T @ design / 0.7**2 + np.diag([0, 0, *[1.2**-2] * 12]))
    rows = np.c_[np.ones(2), [0.5, 2], np.eye(12)[3] * [[1], [0]]]
    mean = rows @ covariance @ design.T @ frame["y"] / 0.7**2
    variance = (rows @ covariance @ rows.T).diagonal()
    new = pd.DataFrame({"id": [3, 99], "x": [0.5, 2]})
    for interval, extra in [("curve", 0), ("observation", 0.7**2 + np.array([0, 1.2**2]))]:
        found, margin = fitted.predict(new, interval), Z * np.sqrt(variance + extra)
        np.testing.assert_allclose(found.iloc[:, :3].T, [mean, mean - margin, mean + margin], 1e-5)
        assert list(found["level"]) == ["individual", "population"]
    for found in (fitted.predict(new, level="population"), fitted.predict(new[["x"]])):
        assert list(found["estimate"]) == approx(fitted.params["a"] + fitted.params["b"] * new["x"])
        assert set(found["level"]) == {"population"}


def test_a_new_level_of_one_grouping_is_a_partial_prediction():
    found = fit(two_way("id", "rater"), grouped(), nl.Laplace())
    row = found.predict(pd.DataFrame({"id": [3], "rater": [9], "x": [0]})).iloc[0]
    assert row["level"] == "partial"
    assert row["estimate"] == approx(found.params["a"] + found.random_effects["u"]["estimate"][3])


def test_simulate_refit_recover():
    truth = {"a": -1.0, "b": 3.0, "sigma": 0.5, "omega": 2.0, "tau": 0.8}
    design = nl.DataModel(two_way("id", ["id", "visit"]), grouped(300))
    found = nl.fit_model(design.with_data(design.simulate(truth, random_seed=0)), nl.Laplace())
    assert all(abs(found.params[k] - truth[k]) < 3.5 * found.se[k] for k in truth)
    pd.testing.assert_frame_equal(found.simulate(1), found.simulate(1))
    means = [rows.groupby("id")["y"].mean() for rows in (found.simulate(1), found.dm.frame)]
    assert abs(np.corrcoef(means)[0, 1]) < 4 / 300**0.5


def test_profiles_of_spreads_match_lme4():
    """From ``confint(lmer(Reaction ~ Days + (Days | Subject), sleepstudy))``."""
    ends = nl.fit_model(mixed("sleepstudy")[0], nl.Laplace()).conf_int(["u_sd", "u_corr"])
    expected = [[14.3815, 37.7160], [3.8012, 8.7534], [-0.4815, 0.6850]]
    np.testing.assert_allclose(ends[["lower", "upper"]], expected, atol=1e-3)


def test_the_pymc_model_has_the_joint_density():
    frame = grouped()
    model = nl.DataModel(two_way("id", "rater"), frame).to_pymc(priors=False)
    u, v = np.random.default_rng(0).normal(size=12), np.linspace(-1, 1, 5)
    point = model.initial_point() | {"u_standard": u, "v_standard": v}
    mean = 1 + frame["x"] + u[frame["id"]] + 0.5 * v[frame["rater"]]
    expected = stats.norm.logpdf([*(frame["y"] - mean), *u, *v]).sum()
    assert model.compile_logp(jacobian=False, mode="FAST_COMPILE")(point) == approx(expected)


def test_compare_ranks_only_one_approximation():
    dm = mixed("cbpp")[0]
    laplace, fewer = (nl.fit_model(dm, nl.Laplace(), constants=c) for c in ({}, {"b_period2": 0}))
    ranked = nl.compare([laplace, fewer]).fits["ΔAIC"]
    assert list(ranked) == approx([0, 2 * (laplace.loglik - fewer.loglik) - 2])
    both = [laplace, nl.fit_model(dm, nl.GHQuadrature())]
    with pytest.raises(nl.InputError, match="different approximations"):
        nl.compare(both)
    assert "ΔAIC" not in nl.compare(both, rank=False).fits


def test_pickling(fitted):
    restored = pickle.loads(pickle.dumps(fitted))
    pd.testing.assert_frame_equal(restored.predict(), fitted.predict())
    pd.testing.assert_frame_equal(restored.conf_int("b"), fitted.conf_int("b"))
    assert nl.fit_model(restored.dm, nl.FOCEI(), constants=KNOWN).loglik == approx(fitted.loglik)


@pytest.mark.parametrize("noise", [0.02, 3.0], ids=["strong", "weak"])
def test_mcmc_against_quadrature(noise):
    """Levels have 1 to 8 rows. The mean's prior is normal, so only omega needs a grid."""
    generator, counts = np.random.default_rng(0), np.arange(1, 9)
    ids = np.repeat(np.arange(8), counts)
    frame = pd.DataFrame({"id": ids, "y": generator.normal(generator.normal(2, 1, 8)[ids], noise)})
    model = nl.Model(
        lambda u, **_: {"y": pm.Normal.dist(u, noise)},
        a=nl.RealNumber(0.0, prior=pm.Normal.dist(0, 5)),
        omega=nl.RealNumber(1.0, scale="log", prior=pm.HalfNormal.dist(2)),
        u=nl.RandomEffect(lambda a, omega: pm.Normal.dist(a, omega), "id"),
    )
    found = fit(model, frame, nl.MCMC(random_seed=0, progressbar=False))
    means, grid = frame.groupby("id")["y"].mean().to_numpy(), np.arange(0.005, 10, 0.01)
    prior = 25 + grid[:, None, None] ** 2 * np.eye(8)
    total = prior + np.diag(noise**2 / counts)
    solved = np.linalg.solve(total, means)
    weights = np.exp(-(solved @ means + np.linalg.slogdet(total)[1] + (grid / 2) ** 2) / 2)
    weights /= weights.sum()
    error = 4 / found.method.ess**0.5
    assert found.params["omega"] == approx(weights @ grid, abs=error * found.se["omega"])
    spread = np.sqrt(weights @ (grid - weights @ grid) ** 2)
    assert found.se["omega"] == approx(spread, rel=error)
    effects, expected = found.random_effects["u"], np.einsum("g,gij,gj->i", weights, prior, solved)
    assert (abs(effects["estimate"] - expected) < error * effects["sd"]).all()
    misses = abs(found.predict()["estimate"].to_numpy() - expected[ids])
    assert (misses < error * effects["sd"].to_numpy()[ids]).all()


def test_mcmc_serves_an_effect_whose_density_has_a_corner():
    model = nl.Model(
        lambda u, **_: {"y": pm.Normal.dist(u, 1.0)},
        a=nl.RealNumber(0.0, prior=pm.Normal.dist(0, 1e-3)),
        u=nl.RandomEffect(lambda a: pm.Laplace.dist(a, 1), "id"),
    )
    y, grid = np.array([3.0, 0.2]), np.linspace(-10, 10, 2001)
    found = fit(model, {"id": [1, 2], "y": y}, nl.MCMC(random_seed=0)).random_effects["u"]
    weights = stats.laplace.pdf(grid) * stats.norm.pdf(y[:, None], grid)
    assert list(found["estimate"]) == approx(weights @ grid / weights.sum(axis=1), abs=4 / 400**0.5)


def test_a_distribution_that_depends_on_covariates():
    frame = grouped(30).assign(weight=lambda f: f["id"] % 3 - 1.0)
    frame["y"] += frame["weight"]
    model = nl.Model(
        lambda x, b, sigma, u, **_: {"y": pm.Normal.dist(b * x + u, sigma)},
        **{name: nl.Covariate() for name in ("x", "weight")},
        **{name: nl.RealNumber(0.0) for name in ("a", "b", "c", "d")},
        sigma=sd(),
        u=nl.RandomEffect(
            lambda a, c, d, weight: pm.Normal.dist(a + c * weight, pm.math.exp(d * weight)), "id"
        ),
    )
    found, weight = fit(model, frame, nl.Laplace()), frame["weight"]
    a, b, c, d, sigma = (found.params[name] for name in (*"abcd", "sigma"))
    expected = exact_loglik(frame, a + c * weight, b, sigma, ("id", np.exp(d * weight)))
    assert found.loglik == approx(expected)
    new = pd.DataFrame({"id": [99], "x": [0], "weight": [2]})
    assert found.predict(new)["estimate"][0] == approx(a + 2 * c)


def test_a_distribution_that_depends_on_a_learned_function():
    frame = grouped(40).assign(age=lambda f: f["id"] / 39)
    frame["y"] += 3 * np.sin(6 * frame["age"])
    model = nl.Model(
        lambda x, b, sigma, u, **_: {"y": pm.Normal.dist(b * x + u, sigma)},
        **{name: nl.Covariate() for name in ("x", "age")},
        b=nl.RealNumber(0.0),
        sigma=sd(),
        omega=sd(),
        trend=nl.SplineParameters.from_breaks([0, 0.5, 1]),
        u=nl.RandomEffect(lambda trend, age, omega: pm.Normal.dist(trend(age), omega), "id"),
    )
    found = fit(model, frame, nl.Laplace())
    p, mean = found.params, found.predict(level="population")["estimate"]
    assert found.loglik == approx(exact_loglik(frame, mean, 0, p["sigma"], ("id", p["omega"])))
    # The design is balanced, so least squares on the spline's basis gives the same means.
    age = frame["age"]
    design = np.c_[np.vander(age, 4), np.maximum(age - 0.5, 0) ** 3, frame["x"]]
    assert mean.to_numpy() == approx(design @ np.linalg.lstsq(design, frame["y"])[0], abs=1e-5)


def test_effects_that_perturb_weights():
    """A straight spline's two weights are its values at the ends."""
    frame = grouped(20)
    model = nl.Model(
        lambda x, curve, u, sigma, **_: {
            "y": pm.Normal.dist(curve(x, weights=curve.weights + u), sigma)
        },
        x=nl.Covariate(),
        curve=nl.SplineParameters([0, 0, 1, 1], degree=1),
        sigma=sd(),
        omega=sd(),
        u=nl.RandomEffect(lambda omega: pm.Normal.dist(0, omega, shape=2), "id"),
    )
    found, x = fit(model, frame, nl.Laplace()), frame["x"]
    (left, right), sigma, omega = (found.params[name] for name in ("curve", "sigma", "omega"))
    ends = ("id", omega * x), ("id", omega * (1 - x))
    assert found.loglik == approx(exact_loglik(frame, left, right - left, sigma, *ends))


def test_a_markov_outcomes_level_cannot_change_within_an_individual():
    def formulas(u, **_):
        emissions = pm.Normal.dist(np.array([0, 2]) + u, 1.0)
        return {"y": nl.DiscreteTimeDiscreteStatesHMM(np.full((2, 2), 0.5), emissions, [0.5, 0.5])}

    with pytest.raises(nl.DataError, match="must not change within an individual"):
        nl.DataModel(nl.Model(formulas, w=sd(), u=normal("w", "visit")), grouped(), "id")
