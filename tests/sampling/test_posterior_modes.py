"""Posteriors with several modes, against quadrature."""

import re

import numpy as np
import pymc as pm
import pytest
from cases import fit, line
from mixed_cases import grouped, one_way
from pytest import approx
from scipy import stats

import pmnl as nl

MCMC, VI = nl.MCMC(random_seed=1), nl.VI(random_seed=1)
both = pytest.mark.parametrize("method", [MCMC, VI], ids=["MCMC", "VI"])
normal = pm.Normal.dist
GRID = np.linspace(-5, 5, 100_001)


def square(centre, sd, start=1.0, spread=2.0):
    """The square of m is measured, so only the prior can tell its sign."""
    m = nl.RealNumber(start, prior=normal(centre, spread))
    return nl.Model(lambda m: {"y": normal(m**2, sd)}, m=m)


def masses(centre, sd, y):
    density = stats.norm.pdf(GRID, centre, 2) * stats.norm.pdf(y, GRID**2, sd)
    return density / density.sum()


def named(text, name):
    """The value and the mass of each mode that a text names."""
    found = re.findall(rf"{name} = (\S+) \(about (\d+)% of the mass", text)
    return np.array(found, float) / [1, 100]


def draws(found, name="m"):
    return found.idata["posterior"][name].to_numpy()


def test_chains_that_do_not_mix_name_the_modes_at_once():
    with pytest.warns(nl.ConvergenceWarning, match="do not mix"):
        found = fit(square(0.5, 0.1), {"y": [4.0]}, MCMC)
    share = masses(0.5, 0.1, 4)[GRID > 0].sum()
    expected = np.array([[2, share], [-2, 1 - share]])
    assert named(found.summary().verdict[0], "m") == approx(expected, abs=0.03)
    assert draws(found).shape == (4, 1000)
    assert sorted(np.sign(draws(found)).mean(axis=1)) == [-1, -1, 1, 1]


def test_chains_that_cross_too_rarely_stop_short_of_the_budget():
    with pytest.warns(nl.ConvergenceWarning, match="do not mix"):
        found = fit(square(0.5, 1.0), {"y": [3.8]}, MCMC)
    assert draws(found).shape[1] < MCMC.max_draws / 4


@pytest.mark.parametrize(("method", "sd", "y"), [(MCMC, 1, 1.5), (VI, 1, 3), (VI, 0.1, 4)])
def test_each_mode_gets_its_share(method, sd, y):
    found, share = fit(square(0.5, sd), {"y": [y]}, method), masses(0.5, sd, y)[GRID > 0].sum()
    assert (draws(found) > 0).mean() == approx(share, abs=4 * 0.5 / np.sqrt(400))
    assert named(found.summary().facts["modes"], "m")[:, 1] == approx([share, 1 - share], abs=0.04)


@both
def test_a_start_in_a_mode_with_no_mass_is_left(method):
    found = fit(square(3, 0.1, start=-2.0, spread=1.0), {"y": [4.0]}, method)
    assert found.params["m"] == approx(2, abs=0.01)
    assert "modes" not in found.summary().facts


@both
def test_mass_counts_and_not_height(method):
    """A spike at -3 is six times as high as the mode at 3, and holds 0.2% of the posterior."""
    prior = pm.NormalMixture.dist([0.002, 0.998], [-3, 3], sigma=[1e-4, 0.3])
    model = nl.Model(lambda m: {"y": normal(m, 1e3)}, m=nl.RealNumber(-3.0, prior=prior))
    assert fit(model, {"y": [0.0]}, method).params["m"] == approx(3, abs=0.06)


@pytest.mark.parametrize("kind", [nl.MCMC, nl.VI])
def test_a_local_search_keeps_to_the_start(kind):
    found = fit(square(0.5, 0.1, start=-1.0), {"y": [4.0]}, kind(search="local", random_seed=1))
    assert found.params["m"] == approx(-2, abs=0.01)
    with pytest.raises(nl.InputError, match="search"):
        kind(search="near")


@both
@pytest.mark.parametrize(("sign", "sd"), [(1, 0.1), (-1, 0.1), (-1, 1.0)])
def test_a_sign_that_nothing_can_tell_follows_the_start(method, sign, sd):
    found = fit(square(0, sd, start=float(sign)), {"y": [3.0]}, method)
    weights = masses(0, sd, 3)
    mean = weights @ np.abs(GRID)
    error = np.sqrt((weights @ GRID**2 - mean**2) / 400)
    assert (sign * draws(found) > 0).all()
    assert found.params["m"] == approx(sign * mean, abs=4 * error)
    other = found.summary().facts["same fit, left out"]
    assert float(other.removeprefix("m = ")) == approx(-sign * np.sqrt(3 - sd**2 / 8), abs=0.006)


def test_swapped_labels_count_as_one_mode_though_chains_cross_between_them(tmp_path):
    y = np.random.default_rng(0).normal([-1.0] * 5 + [1.0] * 7)
    model = nl.Model(
        lambda mu, w: {"y": pm.NormalMixture.dist(pm.math.stack([w, 1 - w]), mu, sigma=0.8)},
        mu=nl.RealVector([-1.0, 1.0], prior=normal(0, 2)),
        w=nl.RealNumber(0.5, scale="logit", prior=pm.Beta.dist(3, 3)),
    )
    found = fit(model, {"y": y}, MCMC)
    axis = np.linspace(-6, 6, 81)
    low, high, w = np.meshgrid(axis, axis, np.linspace(0.02, 0.98, 25), sparse=True)
    density = stats.norm.pdf(low, 0, 2) * stats.norm.pdf(high, 0, 2) * (w * (1 - w)) ** 2
    for value in y:
        density *= w * stats.norm.pdf(value, low, 0.8) + (1 - w) * stats.norm.pdf(value, high, 0.8)
    density *= (1 + np.sign(high - low)) / density.sum()
    exact = [(density * x).sum() for x in (low, high, w)]
    ours, spreads = (np.append(x["mu"], x["w"]) for x in (found.params, found.se))
    assert (np.abs(ours - exact) < 4 * spreads / np.sqrt(400)).all()
    found.save(tmp_path / "fit.nc")
    assert "same fit, left out" in nl.load_fit(tmp_path / "fit.nc", model).summary().facts


def test_modes_of_a_mixed_model():
    def formulas(x, a, b, sigma, u, omega):
        return {"y": normal(a + b**2 * x + u, sigma)}

    model = one_way(formulas, a=line.declarations["a"], b=nl.RealNumber(1.0, prior=normal(1, 2)))
    with pytest.warns(nl.ConvergenceWarning, match="do not mix"):
        found = fit(model, grouped(), MCMC, constants={"sigma": 0.7, "omega": 1.0})
    (b, share), (other, _) = named(found.summary().verdict[0], "b")
    assert other == approx(-b, abs=0.02)
    # The likelihood is the same at both, so the prior's ratio decides.
    assert share == approx(1 / (1 + np.exp(-b / 2)), abs=0.04)


def test_a_seed_fixes_the_draws_of_several_modes_on_any_number_of_threads(monkeypatch):
    first = fit(square(0.5, 1.0), {"y": [1.5]}, MCMC)
    monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", 1)
    np.testing.assert_array_equal(draws(fit(square(0.5, 1.0), {"y": [1.5]}, MCMC)), draws(first))


@pytest.mark.parametrize("sign", [1, -1])
def test_lopsided_bounds_do_not_favour_a_sign(sign):
    m = nl.RealNumber(float(sign), lower=-3, upper=10)
    found = fit(nl.Model(lambda m: {"y": normal(m**2, 0.1)}, m=m), {"y": [4.0]}, MCMC)
    assert found.params["m"] == approx(2 * sign, abs=0.01)
    assert found.summary().facts["same fit, left out"] == f"m = {-2 * sign}"


def test_a_twin_is_known_on_data_that_are_searched_by_a_sample():
    y = np.random.default_rng(0).normal(4, 1, 4000)
    found = fit(square(0, 1.0, start=-1.0), {"y": y}, MCMC)
    assert found.params["m"] == approx(-np.sqrt(y.mean()), abs=0.002)


def test_modes_of_one_height_that_fit_different_rows_are_no_twins():
    m = nl.RealNumber(1.0, prior=normal(0, 2))
    model = nl.Model(lambda m: {"y": pm.Cauchy.dist(m**3, 0.01)}, m=m)
    found = fit(model, {"y": [-8, -8, 8, 8]}, VI)
    assert (draws(found) > 0).mean() == approx(0.5, abs=0.05)


@pytest.mark.parametrize("method", [nl.MAP(), nl.MCMC(random_seed=1)], ids=["MAP", "MCMC"])
def test_a_weak_prior_on_the_labels_leaves_one_labelling(method):
    generator = np.random.default_rng(0)
    groups = generator.normal([[0], [10]], 1, (2, 50))
    model = nl.Model(
        lambda mu: {"y": pm.NormalMixture.dist([0.5, 0.5], mu, sigma=1)},
        mu=nl.RealVector([9.0, 1.0], prior=pm.Normal.dist([0, 10], 10)),
    )
    found = nl.fit_model(nl.DataModel(model, {"y": groups.ravel()}), method)
    ends = found.conf_int()[["lower", "upper"]].to_numpy()
    exact = groups.mean(1)[:, None] + np.array([-1.96, 1.96]) / np.sqrt(50)
    assert found.converged
    assert ends == pytest.approx(exact, abs=0.04)
