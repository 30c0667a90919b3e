"""Integrals over effects that are not normal: long tails, and levels that nothing observes."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import optimize, special, stats

import pmnl as nl
from pmnl.mixed.clusters import ClusterLikelihood, Clusters, rule_for_draws
from pmnl.mixed.marginal import Marginal
from pmnl.mixed.nodes import standard_grid


def positive(value):
    return nl.RealNumber(value, scale="log")


def frailty(column="id"):
    return nl.RandomEffect(lambda shape: pm.Gamma.dist(shape, shape), column)


COUNTS = nl.Model(
    lambda rate, g: {"y": pm.Poisson.dist(rate * g)},
    rate=positive(1.0),
    shape=positive(1.0),
    g=frailty(),
)


def counts(shape, levels=150):
    generator = np.random.default_rng(3)
    y = generator.poisson(3 * generator.gamma(shape, 1 / shape, levels))
    return nl.DataModel(COUNTS, {"id": np.arange(levels), "y": y})


def negative_binomial(y, rate, shape):
    return stats.nbinom.logpmf(y, shape, shape / (shape + rate)).sum()


@pytest.mark.parametrize("shape", [0.05, 0.3])
def test_default_quadrature_of_a_gamma_effect_gives_the_negative_binomial(shape, tmp_path):
    dm = counts(shape)
    fit, y = nl.fit_model(dm, nl.GHQuadrature()), dm.frame.y
    best = optimize.minimize_scalar(lambda s: -negative_binomial(y, y.mean(), np.exp(s)))
    assert fit.converged
    assert fit.loglik == approx(-best.fun, abs=0.02)
    assert fit.params == approx({"rate": y.mean(), "shape": np.exp(best.x)}, rel=5e-3)
    sampled = fit.marginal_likelihood(random_seed=1)
    assert sampled.loglik == approx(-best.fun, abs=4 * sampled.se)
    assert sampled.se < 0.5
    fit.save(tmp_path / "fit.nc")
    assert nl.load_fit(tmp_path / "fit.nc", COUNTS).loglik == approx(fit.loglik, abs=1e-9)


def test_two_gamma_effects_give_two_negative_binomials():
    model = nl.Model(
        lambda rate, g, h: {"y": pm.Poisson.dist(rate * g), "z": pm.Poisson.dist(rate * h)},
        **COUNTS.declarations,
        h=frailty(),
    )
    y = counts(0.2, 24).frame.y.to_numpy()
    dm = nl.DataModel(model, {"id": np.arange(12), "y": y[:12], "z": y[12:]})
    fit = nl.fit_model(dm, nl.GHQuadrature(), constants={"rate": 3.0})
    best = optimize.minimize_scalar(lambda s: -negative_binomial(y, 3.0, np.exp(s)))
    assert fit.converged and fit.loglik == approx(-best.fun, abs=0.02)


def test_scores_of_held_out_levels_reach_the_tail_too():
    dm = counts(0.2)
    each = ClusterLikelihood(dm, Clusters(dm), rule_for_draws(dm))(np.array([[3.0, 0.2]]))
    assert each.sum() == approx(negative_binomial(dm.frame.y, 3.0, 0.2), abs=0.01)


def test_the_default_takes_more_nodes_for_a_wide_normal_effect_on_binary_data():
    generator, model = (
        np.random.default_rng(0),
        nl.Model(
            lambda a, eta: {"y": pm.Binomial.dist(6, logit_p=a + eta)},
            a=nl.RealNumber(0.0),
            omega=positive(3.0),
            eta=nl.RandomEffect(lambda omega: pm.Normal.dist(0, omega), "id"),
        ),
    )
    y = generator.binomial(6, special.expit(generator.normal(0, 12, 200)))
    fit = nl.fit_model(nl.DataModel(model, {"id": np.arange(200), "y": y}), nl.GHQuadrature())
    z, step = np.linspace(-9, 9, 4001, retstep=True)
    p = special.expit(fit.params["a"] + fit.params["omega"] * z)
    exact = np.log(stats.binom.pmf(y[:, None], 6, p) @ stats.norm.pdf(z) * step).sum()
    assert fit.converged and fit.loglik == approx(exact, abs=0.03)


@given(st.floats(0.1, 50), st.integers(101, 400))
def test_stretched_nodes_integrate_the_logarithm_of_a_gamma_variable(shape, nodes):
    points, log_weights = standard_grid(nodes, 1, stretched=True)
    u = np.minimum(points[:, 0] / np.sqrt(shape), 600)
    found = special.logsumexp(log_weights + shape * (u - np.exp(u))) + np.log(2 * np.pi / shape) / 2
    assert found == approx(special.gammaln(shape) - shape * np.log(shape), abs=1e-4)


def laplace(model, frame, **layout):
    objective = Marginal(nl.DataModel(model, frame, **layout), nl.Laplace().integral(None), False)
    return objective(objective.starting_point(None), 1)


def shared_and_own(formulas):
    return nl.Model(
        formulas,
        treated=nl.Covariate(),
        rate=positive(2.0),
        shape=positive(0.7),
        omega=positive(0.5),
        eta=nl.RandomEffect(lambda omega: pm.LogNormal.dist(0, omega), "id"),
        g=frailty(),
    )


TRIAL = pd.DataFrame({"id": np.arange(8), "treated": [1, 0] * 4, "y": [3, 1, 0, 2, 5, 4, 1, 0]})
ONLY_IF_TREATED = {
    "branch": lambda treated, rate, eta, g: {
        "y": pm.Poisson.dist(rate * eta * pm.math.where(treated == 1, g, 1))
    },
    "product": lambda treated, rate, eta, g: {
        "y": pm.Poisson.dist(rate * eta * (1 + treated * (g - 1)))
    },
}


@pytest.mark.parametrize("formulas", ONLY_IF_TREATED.values(), ids=ONLY_IF_TREATED)
def test_an_effect_that_a_covariate_turns_off_adds_nothing_under_laplace(formulas):
    model, controls = shared_and_own(formulas), TRIAL[TRIAL.treated == 0]
    plain = nl.Model(
        lambda rate, eta: {"y": pm.Poisson.dist(rate * eta)},
        **{name: model.declarations[name] for name in ("rate", "omega", "eta")},
    )
    whole, treated = laplace(model, TRIAL), laplace(model, TRIAL[TRIAL.treated == 1])
    value, (by_rate, by_omega) = laplace(plain, controls)
    assert whole[0] == approx(treated[0] + value, abs=1e-8)
    assert whole[1] == approx(treated[1] + [by_rate, 0, by_omega], abs=1e-6)


def test_an_effect_on_an_outcome_that_an_individual_lacks_adds_nothing_under_laplace():
    model = shared_and_own(
        lambda treated, rate, eta, g: {"y": pm.Poisson.dist(eta), "z": pm.Poisson.dist(rate * g)}
    )
    frame = TRIAL.assign(z=np.where(TRIAL.treated, 4.0, np.nan))
    alone = nl.Model(
        lambda eta: {"y": pm.Poisson.dist(eta)},
        **{name: model.declarations[name] for name in ("omega", "eta")},
    )
    # Laplace's approximation to each negative binomial is the same with Stirling's formula for Γ.
    total = 4 + 0.7
    stirling = (total - 0.5) * np.log(total) - total + np.log(2 * np.pi) / 2
    each = negative_binomial(4, 2.0, 0.7) + stirling - special.gammaln(total)
    assert laplace(model, frame)[0] == approx(laplace(alone, frame)[0] - 4 * each, abs=1e-8)


def test_an_occasion_that_an_individual_never_reaches_adds_nothing_under_laplace():
    def decay(k, g):
        x = nl.ode(lambda t, x: {"x": -k * g * x}, initial={"x": 10.0}, start=0.0).x
        return {"y": pm.Normal.dist(x, 0.5)}

    model = nl.Model(decay, k=positive(0.2), shape=positive(2.0), g=frailty(["id", "occ"]))
    frame = pd.DataFrame(
        {"id": [1] * 4 + [2] * 4, "occ": [1, 1, 2, 2] * 2, "t": [1.0, 2, 3, 4] * 2}
    ).assign(y=[8.0, 6.5, 5, 4, 8.5, 7, np.nan, np.nan])
    layout = {"primary_id": "id", "time_col": "t"}
    apart = [laplace(model, rows, **layout) for _, rows in frame.dropna().groupby("id")]
    for rows in (frame, frame.dropna()):
        value, gradient = laplace(model, rows, **layout)
        assert value == approx(apart[0][0] + apart[1][0], abs=1e-7)
        assert gradient == approx(apart[0][1] + apart[1][1], abs=1e-5)
