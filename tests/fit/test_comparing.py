"""Sandwich standard errors, likelihood ratios and LOO, against closed forms."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from cases import fit, line, straight_line
from mixed_cases import exact_loglik, grouped, one_way, two_way
from oracles import curvature, least_squares, slopes
from pytest import approx
from scipy import special, stats

import pmnl as nl

FRAME = grouped(20)


def design(frame):
    return np.column_stack([np.ones(len(frame)), frame["x"]])


def clustered(frame, keys):
    """The textbook sandwich for least squares."""
    x, y = design(frame), frame["y"].to_numpy()
    scores = pd.DataFrame(x * (y - x @ least_squares(x, y)[0])[:, None]).groupby(keys).sum()
    bread, count = np.linalg.inv(x.T @ x), len(scores)
    return bread @ (scores.T @ scores).to_numpy() @ bread * count / (count - 1)


@pytest.mark.parametrize("primary_id", ["id", None])
def test_the_sandwich_is_the_textbook_one(primary_id):
    frame = FRAME.sample(frac=1, random_state=0).reset_index(drop=True)
    found = fit(line, frame, primary_id=primary_id)
    keys = frame["id"] if primary_id else frame.index
    covariance = clustered(frame, keys)
    se = np.sqrt(covariance.diagonal())
    assert [found.sandwich_se[name] for name in "ab"] == approx(se, rel=1e-5)
    ends = found.conf_int(["a", "b"], 0.9, "sandwich")
    margin = stats.t.ppf(0.95, keys.nunique() - 1) * se
    assert list(ends["upper"] - ends["estimate"]) == approx(margin, rel=1e-5)
    total = found.derive(lambda a, b: a + b, method="sandwich")
    assert total["se"].item() == approx(np.sqrt(covariance.sum()), rel=1e-5)


@pytest.mark.parametrize("method", [nl.Laplace(), nl.FOCEI(), nl.GHQuadrature()], ids=str)
def test_a_mixed_model_s_sandwich_uses_each_individual_s_marginal_score(method):
    found, names = fit(one_way(), FRAME, method), ["a", "b", "sigma", "omega"]

    def each(p):
        parts = (part for _, part in FRAME.groupby("id"))
        return np.array([exact_loglik(r, *p[:3], ("id", np.full(6, p[3]))) for r in parts])

    at = [found.params[name] for name in names]
    scores, bread = slopes(each, at), np.linalg.inv(curvature(lambda p: each(p).sum(), at))
    expected = np.sqrt(np.diag(bread @ scores @ scores.T @ bread) * 20 / 19)
    assert [found.sandwich_se[name] for name in names] == approx(expected, rel=1e-3)


def test_the_sandwich_keeps_a_flat_direction_infinite_and_refuses_what_it_cannot_do(orange_fits):
    product = nl.Model(
        lambda x, a, b, c, sigma: {"y": pm.Normal.dist(a + b * c * x, sigma)},
        **line.declarations,
        c=nl.RealNumber(1.0),
    )
    errors = fit(product, FRAME, primary_id="id").sandwich_se
    assert (errors["b"], errors["c"]) == (np.inf, np.inf)
    assert errors["a"] == approx(np.sqrt(clustered(FRAME, FRAME["id"])[0, 0]), rel=1e-4)
    with pytest.raises(nl.InputError, match="crossed"):
        fit(two_way("id", "rater"), FRAME, nl.Laplace()).conf_int(method="sandwich")
    with pytest.raises(nl.InputError, match="Draws have no sandwich"):
        _ = orange_fits["MCMC"].sandwich_se


def test_likelihood_ratios():
    frame = straight_line()
    fits = {"line": fit(line, frame), "through 0.5": fit(line, frame, constants={"a": 0.5})}
    x, y = design(frame), frame["y"].to_numpy()
    ratio = 60 * np.log(least_squares(x[:, 1:], y - 0.5)[2] / least_squares(x, y)[2])
    comparison = nl.compare(fits)
    expected = ["through 0.5", approx(ratio), 1, approx(stats.chi2.sf(ratio, 1))]
    assert list(comparison.tests.loc["line"]) == expected
    assert comparison.fits.loc["through 0.5", "ΔBIC"] == approx(ratio - np.log(30))


def test_one_more_variance_is_tested_on_its_boundary():
    fits = {"one": fit(one_way(), FRAME, nl.Laplace()), "none": fit(line, FRAME)}
    test = nl.compare(fits).tests.loc["one"]
    assert test["p"] == approx(stats.chi2.sf(test["LR"], 1) / 2, abs=0)


def test_a_larger_model_that_fits_worse_gets_no_p_value():
    flat = nl.Model(
        lambda x, a, b, sigma: {"y": pm.Normal.dist(a + b * pm.math.sin(40 * x), sigma)},
        **line.declarations,
    )
    frame = straight_line()
    found = nl.compare({"wave": fit(flat, frame), "line": fit(line, frame, constants={"a": 1})})
    assert np.isnan(found.tests.loc["wave", "p"])
    assert "line is no special case of wave" in found.summary()


def test_loo_by_row_is_arviz_s():
    found = fit(line, straight_line(), nl.MCMC(draws=1000, random_seed=1))
    ours, theirs = found.loo(), az.loo(found.idata, pointwise=True, reff=1.0)
    assert ours.pointwise["elpd"].to_numpy() == approx(theirs.elpd_i.to_numpy(), abs=1e-8)
    assert (ours.unit, ours.p) == ("row", approx(theirs.p))


def held_out(frame, omega):
    """Each individual's exact density given the others, with sigma 0.7 and N(0, 10²) priors."""
    x, codes = design(frame), frame["id"].to_numpy()
    covariance = 100 * x @ x.T + 0.49 * np.eye(len(x)) + omega**2 * (codes == codes[:, None])

    def density(rows):
        return stats.multivariate_normal(cov=covariance[rows][:, rows]).logpdf(frame["y"][rows])

    return np.array([density(codes >= 0) - density(codes != k) for k in np.unique(codes)])


def test_loo_leaves_out_whole_individuals_from_every_model_if_one_is_mixed():
    priors = {k: line.declarations[k] for k in "ab"}
    method = nl.MCMC(random_seed=1, ess=1500)
    shuffled = FRAME.sample(frac=1, random_state=0).reset_index(drop=True)
    fits = {
        "mixed": fit(one_way(**priors), FRAME, method, constants={"sigma": 0.7, "omega": 1.0}),
        "narrow": fit(one_way(**priors), shuffled, method, constants={"sigma": 0.7, "omega": 0.5}),
        "pooled": fit(line, FRAME, method, constants={"sigma": 0.7}),
    }
    exact, narrow = held_out(FRAME, 1.0), held_out(FRAME, 0.5)
    loo = fits["mixed"].loo()
    # Each error is about √(p / draws): 0.01 for p = 0.1 and 1,000 draws.
    assert (loo.unit, list(loo.pointwise["elpd"])) == ("id", approx(exact, abs=0.07))
    comparison = nl.compare(fits)
    assert "leaves out each id" in comparison.summary()
    assert comparison.loo.loc["narrow", "Δelpd"] == approx((narrow - exact).sum(), abs=0.6)
    paired = np.sqrt(20) * (narrow - exact).std(ddof=1)
    assert comparison.loo.loc["narrow", "Δelpd se"] == approx(paired, rel=0.05)
    assert comparison.loo["elpd"].idxmin() == "pooled"


def test_loo_leaves_out_whole_chains():
    generator = np.random.default_rng(0)
    states = np.cumsum(generator.uniform(size=(30, 8)) < 0.3, axis=1) % 2
    frame = pd.DataFrame(
        {"id": np.repeat(range(30), 8), "t": [*range(8)] * 30, "s": states.ravel()}
    )

    def switching(p=nl.RealNumber(0.5, scale="logit", prior=pm.Beta.dist(1, 1))):
        return {"s": nl.DiscreteTimeMarkovChain([[1 - p, p], [p, 1 - p]])}

    method = nl.MCMC(random_seed=1, ess=2000)
    loo = fit(nl.model(switching), frame, method, primary_id="id", time_col="t").loo()
    moves = np.abs(np.diff(states)).sum(axis=1)
    a, b = 1 + moves.sum(), 1 + 210 - moves.sum()
    exact = special.betaln(a, b) - special.betaln(a - moves, b - 7 + moves)
    assert list(loo.pointwise["elpd"]) == approx(exact, abs=0.04)


def test_an_influential_row_is_named(orange_fits):
    frame = straight_line()
    frame.loc[29, ["x", "y"]] = 30.0, 0.0
    assert fit(line, frame, nl.MCMC(random_seed=1)).loo().unreliable == [29]
    with pytest.raises(nl.InputError, match="LOO needs draws"):
        orange_fits["MLE"].loo()


def test_the_sandwich_has_no_error_for_what_one_individual_alone_informs():
    each = nl.Model(
        lambda id, x, mu, b: {"y": pm.Normal.dist(mu[id] + b * x, 1)},
        id=nl.Covariate(levels=range(20)),
        x=nl.Covariate(),
        mu=nl.RealVector(np.zeros(20)),
        b=nl.RealNumber(1.0),
    )
    se = fit(each, FRAME, primary_id="id").sandwich_se
    within = FRAME[["x", "y"]] - FRAME.groupby("id")[["x", "y"]].transform("mean")
    assert se["b"] == approx(np.sqrt(clustered(within, FRAME["id"])[1, 1]), rel=1e-5)
    assert np.isinf(se["mu"]).all()


def test_a_variance_between_occasions_in_an_ode_is_one_variance():
    def decay(k, sigma, eta):
        rate = k * pm.math.exp(eta)
        return {"y": pm.Normal.dist(nl.ode(lambda t, c: {"c": -rate * c}, {"c": 0.0}).c, sigma)}

    eta = nl.RandomEffect(lambda omega: pm.Normal.dist(0, omega), ["id", "visit"])
    own = {name: nl.RealNumber(0.3, scale="log") for name in ("k", "sigma")}
    varied = nl.Model(decay, **own, omega=nl.RealNumber(0.1, scale="log"), eta=eta)
    t = np.tile(np.arange(8), 6)
    frame = {"id": np.arange(48) // 8, "t": t, "visit": t // 4, "AMT": 10.0 * (t % 4 == 0)}
    frame = nl.DataModel(varied, frame | {"y": t * np.nan}, "id", "t").simulate(random_seed=0)
    models = {"varied": varied, "same": nl.Model(lambda k, sigma: decay(k, sigma, 0), **own)}
    fits = {
        k: fit(m, frame, nl.Laplace(), primary_id="id", time_col="t") for k, m in models.items()
    }
    test = nl.compare(fits).tests.loc["varied"]
    assert test["p"] == approx(stats.chi2.sf(test["LR"], 1) / 2, abs=0)
