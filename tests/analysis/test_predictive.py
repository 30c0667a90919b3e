"""Prior and posterior predictive draws, and their use in ArviZ."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from cases import line, orange
from diagnostic_cases import fitted
from matplotlib import pyplot
from scipy import stats

import pmnl as nl


def prior_of(parameter, draws=2000):
    model = nl.Model(lambda p: {"y": pm.Normal.dist(p.sum(), 1)}, p=parameter)
    dm = nl.DataModel(model, pd.DataFrame({"y": [0.0]}))
    return nl.prior_predictive(dm, draws, random_seed=0).prior["p"].to_numpy()[0]


NORMAL = pm.Normal.dist(0, 1)


@pytest.mark.parametrize(
    "options, law",
    [
        ({"prior": NORMAL}, stats.norm()),
        ({"prior": NORMAL, "scale": "log"}, stats.halfnorm()),
        ({"prior": NORMAL, "lower": 9}, stats.truncnorm(9, np.inf)),
        ({"prior": pm.Normal.dist(0, 1e7), "lower": 9, "upper": 10}, stats.uniform(9)),
        ({"prior": pm.TruncatedNormal.dist(9, 1, lower=8), "upper": 10}, stats.truncnorm(-1, 1, 9)),
        ({"prior": pm.Truncated.dist(pm.Weibull.dist(1, 2), 9)}, stats.expon(9, 2)),
        ({"prior": pm.SkewNormal.dist(0, 9, 1), "lower": 9}, stats.halfnorm(9)),
        ({"prior": pm.Flat.dist(), "lower": 9, "upper": 10}, stats.uniform(9)),
        ({"lower": 9, "upper": 10}, stats.uniform(9)),
    ],
)
def test_priors_keep_to_their_bounds(options, law):
    assert stats.kstest(prior_of(nl.RealNumber(9.5, **options)), law.cdf).pvalue > 0.01


def test_priors_of_vectors_and_matrices():
    joint = pm.MvNormal.dist([0, 0], [[1, 0.8], [0.8, 1]])
    moves = [[0.5, 0.5], [0, 1]]
    cases = [
        (nl.RealVector([1, 1], prior=pm.Normal.dist([0, 5]), lower=[None, 0]), 1, stats.norm(5)),
        (nl.RealVector([1, 1], prior=joint, lower=[0, None]), 1, stats.skewnorm(0.8 / 0.6)),
        (nl.ProbabilityVector([0.5, 0.5], prior=pm.Dirichlet.dist([2, 5])), 0, stats.beta(2, 5)),
        (nl.DiscreteTransitionMatrix(moves, prior=pm.Dirichlet.dist([2, 5])), 0, stats.beta(2, 5)),
        (nl.ContinuousTransitionMatrix([[0, 1], [0, 0]], prior=NORMAL), 1, stats.halfnorm()),
        (nl.RealPSDMatrix(np.eye(2), prior=pm.Wishart.dist(5, np.eye(2))), 0, stats.chi2(5)),
    ]
    lkj = pm.LKJCholeskyCov.dist(n=2, eta=2, sd_dist=pm.HalfNormal.dist(1))
    cases.append((nl.RealPSDMatrix(np.eye(2), prior=lkj), 3, stats.chi2(1)))
    for parameter, element, law in cases:
        drawn = prior_of(parameter, 1000).reshape(1000, -1)[:, element]
        assert stats.kstest(drawn, law.cdf).pvalue > 0.01, parameter


@pytest.mark.parametrize("prior", [None, pm.Flat.dist(), pm.HalfFlat.dist()])
def test_an_improper_prior_is_refused_by_name(prior):
    with pytest.raises(nl.InputError, match="proper prior for 'p'"):
        prior_of(nl.RealNumber(1.0, prior=prior))


def test_each_prior_replicate_follows_its_own_parameters():
    dm = nl.DataModel(line, pd.DataFrame({"x": [1.0, 5.0], "y": np.nan}))
    tree = nl.prior_predictive(dm, draws=500, random_seed=1)
    mean = tree.prior["a"] + 5 * tree.prior["b"]
    scores = (tree.prior_predictive["y"].sel(y_row=1) - mean) / tree.prior["sigma"]
    assert stats.kstest(scores[0], "norm").pvalue > 0.01
    assert tree.identical(nl.prior_predictive(dm, draws=500, random_seed=1))
    assert nl.plot_predictive_check(dm, draws=5).axes[0].lines


def test_each_posterior_replicate_follows_its_own_draw(orange_fits):
    tree = orange_fits["MCMC"].posterior_predictive(200, random_seed=0)
    new = tree.posterior_predictive["circumference"].rename(circumference_row="row")
    scores = (new - tree.posterior["mu"]) / tree.posterior["sigma"]
    assert scores.shape == (4, 50, 35) and stats.kstest(scores, "norm", axis=None).pvalue > 0.01
    assert "posterior_predictive" not in orange_fits["MCMC"].idata
    odd = orange_fits["MCMC"].posterior_predictive(7).posterior_predictive
    assert (odd.sizes["chain"], odd.sizes["draw"]) == (1, 7)


def test_an_optimum_replicates_the_same_individuals_at_its_estimates():
    fit = fitted("effects")
    new = fit.posterior_predictive(100, random_seed=0).posterior_predictive["y"].to_numpy()[0]
    s, omega = fit.params["s"], 4 * fit.params["omega"]
    spread = np.sqrt(s**2 + 1 / (6 / s**2 + 1 / omega**2))
    scores = (new - fit.predict()["estimate"].to_numpy())[:, ::6] / spread
    assert stats.kstest(scores, "norm", axis=None).pvalue > 0.01


@pytest.mark.parametrize("kind", ["wide", "multivariate", "chain", "cens_col"])
def test_replicates_are_laid_out_as_the_observations_are(kind):
    tree = fitted(kind).posterior_predictive(4)
    for name, observed in tree.observed_data.data_vars.items():
        new = tree.posterior_predictive[name].isel(chain=0, draw=0, drop=True)
        assert new.dims == observed.dims and new.dtype == observed.dtype
        assert new.coords.equals(observed.coords)
    assert kind != "cens_col" or tree.posterior_predictive["y"].min() == 5


def test_arviz_plots_take_the_trees(orange_fits):
    try:
        az.plot_ppc_dist(orange_fits["MLE"].posterior_predictive(50))
        az.plot_ppc_pit(orange_fits["MCMC"].posterior_predictive(200))
        az.plot_ppc_dist(nl.prior_predictive(orange(), 50), group="prior_predictive")
        az.plot_ppc_rootogram(fitted("counts").posterior_predictive(50))
        assert len(pyplot.get_fignums()) == 4
    finally:
        pyplot.close("all")


def test_the_plot_draws_each_replicate_and_the_data():
    fit = fitted("normal")
    lines = nl.plot_predictive_check(fit, draws=7, kind="ecdf").axes[0].lines
    assert [mark.get_gid() for mark in lines] == ["replicated"] * 7 + ["observed"]
    x, share = lines[-1].get_xydata().T
    np.testing.assert_allclose(share, stats.ecdf(fit.dm.frame["y"]).cdf.evaluate(x))
    with pytest.raises(nl.InputError, match="exceed the limit"):
        fit.posterior_predictive(10**8)
