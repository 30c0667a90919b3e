"""Learned distributions of effects, and effects with two modes."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from cases import fit
from mixed_cases import sd
from pytest import approx
from scipy import optimize, special, stats

import pmnl as nl


@pytest.mark.parametrize("size", [1, 3])
def test_a_flow_is_invertible_whatever_its_weights(size):
    """A layer is z + u h(w·z), which is one to one if its Jacobian's determinant stays positive."""
    flow, z, weights = nl.NPFParameter(size, 1), pt.vector(shape=(size,)), pt.vector()
    mapped = flow(z, weights)
    rows = [pytensor.grad(mapped[k], z) for k in range(size)]
    jacobian = pytensor.function([z, weights], rows, mode="FAST_COMPILE")
    generator = np.random.default_rng(0)
    for scale in np.repeat([0, 0.3, 3, 100], 25):
        w, u = scale * generator.normal(size=(2, size))
        for point in (np.zeros(size), generator.normal(size=size)):  # a layer is steepest at 0
            layer = np.concatenate([w, u, np.zeros(1 + 2 * size)])
            assert np.linalg.det(jacobian(point, layer)) > 0.099


def flow_model(mean):
    return nl.Model(
        lambda eta, sigma, **_: {"y": pm.Normal.dist(mean(eta), sigma)},
        psi=nl.NPFParameter(1, 3, seed=1),
        sigma=sd(0.3),
        eta=nl.RandomEffect(lambda psi: nl.NormalizingPlanarFlow(psi), "id"),
    )


def repeated(means):
    ids = np.repeat(np.arange(len(means)), 6)
    return pd.DataFrame({"id": ids, "y": np.random.default_rng(1).normal(means[ids], 0.3)})


def test_a_flow_recovers_a_skewed_distribution():
    truth = stats.gamma(2)
    frame = repeated(truth.ppf((np.arange(300) + 0.5) / 300))
    found = fit(flow_model(lambda eta: eta), frame, nl.Laplace())
    design = found.dm.with_data(pd.DataFrame({"id": range(20_000), "y": np.nan}))
    drawn = design.simulate(found.params | {"sigma": 1e-9}, random_seed=0)["y"]
    assert stats.kstest(drawn, truth.cdf).statistic < 0.04  # the best normal is 0.10 away
    assert drawn.skew() == approx(truth.stats("s"), abs=0.4)
    assert found.params["sigma"] == approx(0.3, abs=3 * found.se["sigma"])


@pytest.fixture(scope="module")
def folded():
    """Each individual's effect could as well have the other sign."""
    model = nl.Model(
        lambda eta, **_: {"y": pm.Normal.dist(pm.math.log1p(eta**2), 0.3)},
        omega=nl.RealNumber(1.0, scale="log", prior=pm.HalfNormal.dist(3)),
        eta=nl.RandomEffect(lambda omega: pm.Normal.dist(0, omega), "id"),
    )
    frame = repeated(np.log1p(np.random.default_rng(0).normal(0, 1.5, 25) ** 2))
    eta = np.linspace(-15, 15, 3001)
    rows = stats.norm.logpdf(frame["y"].to_numpy().reshape(-1, 6, 1), np.log1p(eta**2), 0.3)

    def loglik(omega):
        joint = rows.sum(axis=1) + stats.norm.logpdf(eta, 0, omega)
        return special.logsumexp(joint, axis=1, b=0.01).sum()

    return nl.DataModel(model, frame), loglik


def test_the_summary_says_that_one_mode_of_two_is_poor(folded):
    dm, loglik = folded
    found = nl.fit_model(dm, nl.Laplace())
    sampled = found.marginal_likelihood()
    assert sampled.loglik == approx(loglik(found.params["omega"]), abs=4 * sampled.se)
    assert any("approximation is poor" in line for line in found.summary().verdict)


def test_a_grid_covers_both_modes(folded):
    dm, loglik = folded
    found = nl.fit_model(dm, nl.GridQuadrature())
    best = optimize.minimize_scalar(lambda omega: -loglik(omega), bounds=(0.5, 4))
    assert (found.loglik, found.params["omega"]) == approx((-best.fun, best.x), abs=1e-3)
    assert found.converged and "approximation" not in found.summary()


def test_mcmc_finds_the_spread_but_says_that_chains_keep_to_one_mode(folded):
    dm, loglik = folded
    with pytest.warns(nl.ConvergenceWarning, match="R-hat.* of id"):
        found, grid = nl.fit_model(dm, nl.MCMC(draws=1000, random_seed=0)), np.arange(0.5, 4, 0.05)
    weights = special.softmax([loglik(omega) - (omega / 3) ** 2 / 2 for omega in grid])
    assert found.params["omega"] == approx(weights @ grid, abs=4 * found.se["omega"] / 400**0.5)
