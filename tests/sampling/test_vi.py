"""Variational inference, against conjugate posteriors."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from cases import fit, line, straight_line
from mixed_cases import grouped, one_way
from oracles import conjugate
from pytest import approx
from scipy import stats

import pmnl as nl
from pmnl.sampling import advi


def assert_close(found, names, mean, sd):
    """Within four Monte Carlo errors. Resampling adds at most the error of the draws themselves."""
    error = np.sqrt(1 / found.estimate.settings["effective draws"] + 1 / 4000)
    for name, centre, spread in zip(names, mean, sd, strict=True):
        assert found.params[name] == approx(centre, abs=4 * error * spread)
        assert found.se[name] == approx(spread, rel=4 * error)


def test_advi_finds_a_normal_from_far_away_whatever_its_scales():
    centre, root = np.array([300.0, 0.02]), np.array([[50.0, 0], [0.0009, 0.0004]])
    precision = np.linalg.inv(root @ root.T)
    start = advi.Normal(np.array([100.0, 0.01]), np.diag([5.0, 0.0005]))
    found, _, settled = advi.fit_normal(lambda x: precision @ (centre - x), start, 20_000, 0, id)
    assert settled
    # Averaging 300 noisy steps leaves an error of about 1 / √300 = 0.06 SDs.
    assert np.linalg.solve(root, found.centre - centre) == approx([0, 0], abs=0.24)
    assert np.linalg.svd(np.linalg.solve(root, found.root))[1] == approx([1, 1], abs=0.24)


def test_a_correlated_normal_posterior():
    frame = straight_line()
    found = fit(line, frame, nl.VI(random_seed=1), constants={"sigma": 0.5})
    x = np.column_stack([np.ones(30), frame["x"]])
    mean, covariance = conjugate(x, frame["y"], 0.5, np.zeros(2), 100 * np.eye(2))
    assert_close(found, "ab", mean, np.sqrt(covariance.diagonal()))
    assert "Pareto k" in found.summary()
    assert fit(line, frame, found.method, constants={"sigma": 0.5}).params == found.params


def test_the_weights_correct_a_skewed_posterior():
    def counts(rate=nl.RealNumber(1.0, scale="log", prior=pm.Gamma.dist(1, 1))):
        return {"y": pm.Poisson.dist(rate)}

    found = fit(nl.model(counts), {"y": [1, 0, 0]}, nl.VI(random_seed=1))
    exact = stats.gamma(2, scale=1 / 4)
    assert_close(found, ["rate"], [exact.mean()], [exact.std()])
    assert exact.cdf(found.conf_int()["upper"].item()) == approx(0.975, abs=0.012)


def test_random_effects():
    frame, model = grouped(), one_way(**{k: line.declarations[k] for k in "ab"})
    found = fit(model, frame, nl.VI(random_seed=1), constants={"sigma": 0.7, "omega": 1.0})
    x = np.column_stack([np.ones(72), frame["x"], pd.get_dummies(frame["id"])]).astype(float)
    mean, covariance = conjugate(x, frame["y"], 0.7, np.zeros(14), np.diag([100, 100] + [1] * 12))
    sd = np.sqrt(covariance.diagonal())
    assert_close(found, "ab", mean[:2], sd[:2])
    assert list(found.random_effects["u"]["estimate"]) == approx(mean[2:], abs=0.1 * sd[2])
    assert list(found.random_effects["u"]["sd"]) == approx(sd[2:], rel=0.1)


def test_a_curved_ridge_fails_the_check():
    wide = nl.RealNumber(1.0, prior=pm.Normal.dist(0, 10))

    def ridge(x=nl.Covariate(), a=wide, b=wide):
        return {"y": pm.Normal.dist(1 + a * b * x, 0.5)}

    with pytest.warns(nl.ConvergenceWarning, match="approximation is poor"):
        found = fit(nl.model(ridge), straight_line(), nl.VI(random_seed=1, max_iterations=4000))
    assert not found.converged


def test_it_needs_priors():
    with pytest.raises(nl.InputError, match="prior for 'a'"):
        fit(line.replace(a=nl.RealNumber(0.0)), straight_line(), nl.VI())


def test_it_serves_a_cutoff_study():
    frame, options = straight_line(), {"constants": {"sigma": 0.5}, "random_seed": 0}
    dm, x = nl.DataModel(line, frame, time_col="x"), np.vander(frame["x"], 2, increasing=True)
    table = nl.cutoff_study(dm, 99, names=["a", "b"], posterior=nl.VI(), **options).table
    mean, covariance = conjugate(x, frame["y"], 0.5, [0, 0], 100 * np.eye(2))
    misses = (table["posterior_mean"] - mean) / np.sqrt(covariance.diagonal())
    assert list(misses) == approx([0, 0], abs=4 / np.sqrt(1000))
    assert table["posterior_r_hat"].isna().all()
