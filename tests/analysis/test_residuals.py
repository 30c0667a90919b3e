"""Quantile residuals, against SciPy's distribution functions and against uniformity."""

from itertools import product

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from cases import orange
from diagnostic_cases import MODELS, NASTY, at_truth, curve, design, fitted, paired, simulated
from families import CONTINUOUS, DISCRETE
from mixed_cases import normal, sd
from scipy import integrate, special, stats

import pmnl as nl
from pmnl.analysis.diagnostics.forecasts import forecast
from pmnl.analysis.prediction import resolve

X = nl.Covariate()


def one(noise, frame, key="y", **layout):
    """The residuals of `noise(x, 2)`."""
    model = nl.Model(lambda x, b: {key: noise(x, b)}, x=X, b=sd(2.0))
    return at_truth(model, frame, **layout).residuals()


def mean_of(fit, frame):
    return fit.params["a"] * (1 - np.exp(-fit.params["k"] * frame["t"].to_numpy()))


@pytest.mark.parametrize("kind", MODELS)
def test_a_right_model_gives_uniform_independent_residuals(kind):
    fit = fitted(kind)
    found = fit.residuals()
    assert stats.kstest(found["pit"].dropna(), "uniform").pvalue > 0.01
    scores = found["residual"].to_numpy().reshape(-1, 120, 6)
    count = np.isfinite(scores).sum()
    assert abs(np.nanvar(scores) - 1) < 3.5 * np.sqrt(2 / count)
    pairs = [scores[..., 1:] * scores[..., :-1], *(scores[1:] * scores[:-1])]
    for products in pairs:
        assert abs(np.nanmean(products)) < 3.5 / np.sqrt(np.isfinite(products).sum())


@pytest.mark.parametrize("name", [*CONTINUOUS, *DISCRETE])
def test_every_family_matches_scipy(name):
    noise, law = (CONTINUOUS | DISCRETE)[name]
    x = np.linspace(1, 4, 400)
    y = law(x, 2.0).rvs(len(x), random_state=np.random.default_rng(0))
    pit = one(noise, {"x": x, "y": y})["pit"].to_numpy()
    high, low = (
        law(x, 2.0).cdf(y),
        law(x, 2.0).cdf(y - (1 if name in DISCRETE else 1e-12 * (y % 1 == 0))),
    )
    assert ((pit > low - 1e-7) & (pit < high + 1e-7)).all()
    if (atoms := high - low > 1e-5).any():
        assert stats.kstest((pit - low)[atoms] / (high - low)[atoms], "uniform").pvalue > 0.001


@pytest.mark.parametrize(
    "name, far",
    [
        ("Normal", [-200, -17, 23, 200]),
        ("StudentT", [-1e9, 1e9]),
        ("Gamma", [1e-12, 200, 2000]),
        ("Beta", [1e-9, 1 - 1e-9]),
        ("TruncatedNormal", [23, 60]),
        ("CustomDist logp", [-300, -40, 40, 300]),
        ("ExGaussian", [-8, 150]),
    ],
)
def test_far_tails_are_accurate(name, far):
    noise, law = CONTINUOUS[name]
    below, above = law(3.0, 2.0).logcdf(far), law(3.0, 2.0).logsf(far)
    expected = np.where(below < above, special.ndtri_exp(below), -special.ndtri_exp(above))
    found = one(noise, {"x": 3.0, "y": far})["residual"]
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_far_counts_lie_within_their_own_probability():
    found = one(lambda x, b: pm.Poisson.dist(x * b), {"x": [2, 2, 1e3], "y": [60, 400, 0]})
    for score, y in zip(found["residual"], [60, 400], strict=False):
        ends = [special.logsumexp(stats.poisson.logpmf(k + np.arange(99), 4)) for k in (y, y + 1)]
        assert -special.ndtri_exp(ends[0]) < score < -special.ndtri_exp(ends[1])
    assert special.ndtri_exp(-2010) < found["residual"][2] < special.ndtri_exp(-2000)


def test_a_censored_row_is_spread_beyond_its_limit():
    frame = {"x": 0.0, "y": [-20, 20, 1], "c": [1, -1, 0]}
    low, high, plain = one(pm.Normal.dist, frame, cens_col="c")["residual"]
    assert -11 < low < -10 and 10 < high < 11 and plain == pytest.approx(0.5)
    frame = {"x": 2.0, "y": [3] * 600, "c": [1, -1] * 300}
    pit = one(lambda x, b: pm.Poisson.dist(x * b), frame, cens_col="c")["pit"].to_numpy()
    assert stats.kstest(pit[::2] / stats.poisson.cdf(3, 4), "uniform").pvalue > 0.01
    assert stats.kstest((1 - pit[1::2]) / stats.poisson.sf(2, 4), "uniform").pvalue > 0.01


def test_rows_keep_their_index_and_order():
    frame = nl.datasets.orange().astype({"circumference": float})
    frame.loc[3, "circumference"] = np.nan
    frame = frame.sample(frac=1, random_state=0).set_axis(list("abcde") * 7)
    fit = nl.fit_model(orange(frame=frame), nl.MLE())
    found, mean = fit.residuals(), fit.predict()["estimate"].to_numpy()
    assert list(found) == ["outcome", "observed", "predicted", "raw", "pit", "residual"]
    assert found.index.equals(frame.index) and set(found["outcome"]) == {"circumference"}
    raw = frame["circumference"].to_numpy() - mean
    np.testing.assert_allclose(found["raw"], raw)
    np.testing.assert_allclose(found["residual"], raw / fit.params["sigma"])
    assert found.iloc[:, 1:].isna().sum().tolist() == [1] * 5


@pytest.mark.parametrize("kind", ["mixture", "HMM", "nonlinear effects", "nested", "crossed"])
def test_continuous_residuals_ignore_row_order(kind):
    fit = fitted(kind)
    dm = fit.dm.with_data(fit.dm.frame.sample(frac=1, random_state=1))
    other = nl.fit_model(dm, fit.method, constants=dict(fit.params))
    found = other.residuals()["residual"].sort_index()
    np.testing.assert_allclose(found, fit.residuals()["residual"], atol=1e-5)


def test_several_outcomes_stack_when_wide_and_stay_in_place_when_long():
    fit = fitted("wide")
    both = fit.residuals(random_seed=3)
    pd.testing.assert_frame_equal(both, pd.concat(fit.residuals(k, random_seed=3) for k in "yz"))
    assert not both.equals(fit.residuals(random_seed=4))
    frame = fit.dm.frame.melt(["id", "t"], ["y", "z"]).sample(frac=1, random_state=0)
    dm = paired(fit.dm.model, frame, outcome_col="variable", value_col="value")
    long = nl.fit_model(dm, nl.MLE())
    found = long.residuals()
    assert found["outcome"].equals(frame["variable"].rename("outcome"))
    np.testing.assert_allclose(found["pit"].sort_index()[:720], both["pit"][:720], atol=1e-6)
    assert long.residuals("z")["pit"].isna().equals(frame["variable"] == "y")


def test_a_multivariate_normal_is_taken_column_by_column():
    fit = fitted("multivariate")
    frame, s = fit.dm.frame, fit.params["s"]
    m = mean_of(fit, frame)
    expected = stats.norm.cdf(frame["z"], -m + 1.6 * (frame["y"] - m), 1.2 * s)
    np.testing.assert_allclose(fit.residuals("z")["pit"], expected, atol=1e-12)


VECTORS = {
    "Multinomial": lambda x, b: pm.Multinomial.dist(20, [b / 10, 0.3, 0.7 - b / 10]),
    "Dirichlet": lambda x, b: pm.Dirichlet.dist([b, 3, 5]),
    "simulated": lambda x, b: pm.DirichletMultinomial.dist(20, [b, 3, 5]),
}


@pytest.mark.parametrize("family", VECTORS)
def test_other_vectors_are_uniform(family):
    generator = np.random.default_rng(0)
    values = shares = generator.dirichlet([2, 3, 5], 300)
    if family != "Dirichlet":
        values = generator.multinomial(
            20, shares if family == "simulated" else [0.2, 0.3, 0.5], 300
        )
    frame = pd.DataFrame(values, columns=list("uvw")).assign(x=1)
    pit = one(VECTORS[family], frame, tuple("uvw"))["pit"].to_numpy().reshape(3, -1)
    assert all(stats.kstest(column, "uniform").pvalue > 0.01 for column in pit)
    assert family == "simulated" or np.abs(np.triu(np.corrcoef(pit), 1)).max() < 3 / np.sqrt(300)


def test_a_vector_that_cannot_be_simulated_is_refused():
    def noise(x, b):
        density = lambda value, m: -((value - m) ** 2).sum(-1)  # noqa: E731
        return pm.CustomDist.dist(pm.math.stack([x, b]), logp=density, signature="(n)->(n)")

    with pytest.raises(nl.ModelError, match=r"no residuals.*random="):
        one(noise, {"x": [1.0, 2], "u": [1.0, 2], "v": [0.0, 1]}, ("u", "v"))


def forecast_by_paths(y, P, mu, s):
    """The joint density of all but the last of y, and that times the last one's cdf."""
    sums = np.zeros(2)
    for path in map(np.array, product(range(2), repeat=len(y))):
        each = stats.norm.pdf(y[:-1], mu[path[:-1]], s)
        weight = 0.5 * P[path[:-1], path[1:]].prod() * np.nanprod(each)
        sums += weight, weight * stats.norm.cdf(y[-1], mu[path[-1]], s)
    return sums


def test_an_hmm_is_forecast_one_step_ahead():
    y, P, mu = (
        np.array([0.3, 2.0, np.nan, 3.5, -1]),
        np.array([[9, 1], [2, 8]]) / 10,
        np.array([0, 3]),
    )
    fit = at_truth(MODELS["HMM"](), {"y": y})
    sums = np.array([forecast_by_paths(y[:k], P, mu, 1) for k in range(1, 6)])
    np.testing.assert_allclose(fit.residuals()["pit"], sums[:, 1] / sums[:, 0])
    np.testing.assert_allclose(
        fit.residuals()["predicted"].dropna(), fit.predict()["estimate"].drop(2)
    )
    # With a random effect integrated out, the earlier rows also speak of the effect.
    fit = at_truth(MODELS["HMM with effects"](), {"y": y, "id": 1}, primary_id="id")
    nodes, weights = np.polynomial.hermite_e.hermegauss(20)
    sums = weights @ [forecast_by_paths(y, P, mu + 0.5 * node, 1) for node in nodes]
    found = fit.residuals(level="population")["pit"][4]
    assert found == pytest.approx(sums[1] / sums[0], rel=1e-3)


def test_an_observed_chain_has_no_residual_at_its_first_state():
    fit = fitted("chain")
    found, frame = fit.residuals(), fit.dm.frame
    assert found["pit"].isna().equals(frame["t"] == 1) and found["predicted"].isna().all()
    assert found["observed"].tolist() == frame["y"].tolist() and NASTY in set(found["observed"])


def test_population_residuals_integrate_the_effects_out():
    fit = fitted("nested")
    frame, p = fit.dm.frame, fit.params
    spread = np.sqrt(p["s"] ** 2 + p["omega"] ** 2 + p["omega2"] ** 2)
    expected = (frame["y"] - mean_of(fit, frame)) / spread
    np.testing.assert_allclose(fit.residuals(level="population")["residual"], expected)
    for law, effect in [
        (stats.lognorm(0.5), nl.RandomEffect(lambda omega: pm.LogNormal.dist(0, omega))),
        (stats.gamma(4, scale=0.25), nl.RandomEffect(lambda omega: pm.Gamma.dist(8 * omega, 4))),
    ]:
        model = curve(lambda m, s, eta: pm.Normal.dist(m * eta, s), omega=sd(0.5), eta=effect)
        frame = {"id": [1, 2, 3], "t": 99.0, "y": [3.0, 12.0, 60.0]}
        found = at_truth(model, frame, primary_id="id").residuals(level="population")
        tail = lambda z, y, law=law: stats.norm.pdf(z) * law.sf((y - z) / 10)  # noqa: E731
        expected = [integrate.quad(tail, -9, 9, (y,))[0] for y in frame["y"]]
        np.testing.assert_allclose(found["residual"], stats.norm.isf(expected), atol=0.01)


def test_drawn_effects_follow_their_conditional_distribution_where_it_is_skewed():
    model = nl.Model(
        lambda s, eta, **_: {"y": pm.Normal.dist(pm.math.exp(eta), s)},
        s=sd(),
        omega=sd(1.5),
        eta=normal("omega", "id"),
    )
    frame = {"id": np.arange(2000), "y": 2.0}
    eta = np.log(2 - at_truth(model, frame, primary_id="id").residuals()["residual"])
    grid = np.linspace(-9, 3, 4000)
    cdf = np.cumsum(stats.norm.pdf(grid, 0, 1.5) * stats.norm.pdf(2, np.exp(grid)))
    assert stats.kstest(np.interp(eta, grid, cdf / cdf[-1]), "uniform").pvalue > 0.01


@pytest.mark.parametrize("level", ["individual", "population"])
def test_predicted_is_what_predict_gives(level):
    fit = fitted("ODE")
    expected = fit.predict(level=level)["estimate"]
    np.testing.assert_allclose(fit.residuals(level=level)["predicted"], expected)


def test_draws_average_the_distribution_function(orange_fits):
    fit = orange_fits["MCMC"]
    draws, found = fit.idata.posterior, fit.residuals()
    y = found["observed"].to_numpy()
    each = stats.norm.cdf(y, draws["mu"], draws["sigma"].to_numpy()[..., None]).reshape(-1, 35)
    assert (np.abs(found["pit"] - each.mean(axis=0)) < 4 * each.std(axis=0) / np.sqrt(200)).all()
    np.testing.assert_allclose(found["predicted"], fit.predict()["estimate"])


def test_an_integrated_mean_reads_the_right_rows_when_they_repeat():
    # Two points at 128 observed rows make a batch as long as the table.
    model = nl.Model(lambda x, b: {"y": pm.TruncatedNormal.dist(x, b, lower=0)}, x=X, b=sd())
    x = np.linspace(0, 9, 256)
    dm = nl.DataModel(model, pd.DataFrame({"x": x, "y": np.where(np.arange(256) % 2, np.nan, 1)}))
    means = forecast(dm, resolve(dm, "y"))(np.ones((2, 1)))
    np.testing.assert_allclose(means[1], stats.truncnorm.mean(-x, np.inf, x)[::2])


def test_draws_with_effects_are_uniform():
    vague = {"scale": "log", "prior": pm.LogNormal.dist(0, 2)}
    model = MODELS["effects"]()
    start = model.fixed_effects.initial
    model = model.replace(**{k: nl.RealNumber(v, **vague) for k, v in start.items()})
    dm = paired(model, simulated(model, design(40, 4)))
    fit = nl.fit_model(dm, nl.MCMC(random_seed=1, ess=100, progressbar=False))
    assert stats.kstest(fit.residuals()["pit"], "uniform").pvalue > 0.01
    firsts = fit.residuals(level="population")["pit"][::4]
    assert stats.kstest(firsts, "uniform").pvalue > 0.01


def test_bad_options_are_refused(orange_fits):
    for options, message in [
        ({"outcome": "mu"}, "'mu' is not observed"),
        ({"outcome": "circumferense"}, "Did you mean"),
        ({"level": "tree"}, "no level 'tree'"),
    ]:
        with pytest.raises(nl.InputError, match=message):
            orange_fits["MLE"].residuals(**options)
