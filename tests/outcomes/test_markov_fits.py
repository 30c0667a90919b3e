"""Markov outcomes from end to end: other programs' answers, closed forms and recovery."""

import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from cases import load
from hmmlearn.hmm import GaussianHMM
from oracles import assert_moments, crossing, slopes
from pytest import approx
from scipy import linalg, special, stats

import pmnl as nl


@nl.model
def geyser(
    P=nl.DiscreteTransitionMatrix(
        [[0.5, 0.5], [0.5, 0.5]], prior=pm.Dirichlet.dist([1.0, 1.0]), calculate_se=True
    ),
    initial=nl.ProbabilityVector([0.5, 0.5], prior=pm.Dirichlet.dist([1.0, 1.0])),
    mu=nl.RealVector([55.0, 80.0], prior=pm.Normal.dist([55, 80], 20)),
    sigma=nl.RealVector([10.0, 10.0], scale="log", prior=pm.LogNormal.dist(2, 1)),
):
    emissions = pm.Normal.dist(mu, sigma)
    return {"waiting": nl.DiscreteTimeDiscreteStatesHMM(P, emissions, initial, states=[1, 2])}


EVEN = {"initial": [0.5, 0.5]}


@pytest.fixture(scope="module")
def faithful():
    dm = nl.DataModel(geyser, load("faithful_hmm")[0], time_col="t")
    return nl.fit_model(dm, nl.MLE(), constants=EVEN)


def peer(params):
    hmm = GaussianHMM(2, init_params="")
    hmm.startprob_, hmm.transmat_ = params["initial"], params["P"]
    hmm.means_, hmm.covars_ = params["mu"][:, None], params["sigma"][:, None] ** 2
    return hmm


def element(values, name):
    """What the references call, say, q12 or mu1."""
    key, digits = name.rstrip("1234"), name.lstrip("abcdefghijklmnopqrstuvwxyz")
    return values[key.upper() if len(key) == 1 else key][tuple(int(k) - 1 for k in digits)]


def assert_matches(fit, reference):
    assert fit.converged
    assert fit.loglik == approx(reference["loglik"], abs=1e-4)
    for name, se in reference["se"].items():
        assert element(fit.params, name) == approx(reference["estimates"][name], abs=1e-3 * se)
        assert element(fit.se, name) == approx(se, rel=0.01)


@pytest.mark.parametrize("name", ["fixed_initial", "free_initial"])
def test_faithful_matches_hmmlearn(name, faithful):
    reference = load("faithful_hmm")[1]["fits"][name]
    fit = faithful if name == "fixed_initial" else nl.fit_model(faithful.dm, nl.MLE())
    assert_matches(fit, reference)
    assert fit.params["initial"] == approx(reference["initial"], abs=1e-8)
    assert fit.most_likely_states().tolist() == reference["viterbi"]
    smoothed = reference["smoothed_prob_state1"]
    assert fit.state_probabilities()[1].tolist() == approx(smoothed, abs=1e-5)
    assert fit.predict(outcome="waiting[1]")["estimate"].tolist() == approx(smoothed, abs=1e-5)


def started(case, letter):
    matrix = np.zeros((4, 4))
    for name, value in case["start"].items():
        matrix[int(name[1]) - 1, int(name[2]) - 1] += value * (name[0] == letter)
    return matrix


def test_cav_matches_msm():
    frame, case = load("cav_msm")
    model = nl.Model(
        lambda Q: {"state": nl.ContinuousTimeMarkovChain(Q, states=[1, 2, 3, 4])},
        Q=nl.ContinuousTransitionMatrix(started(case, "q"), calculate_se=True),
    )
    for unit in (1, 1e6, 1e-6):
        dm = nl.DataModel(model, frame.assign(years=frame["years"] * unit), "subject", "years")
        fit = nl.fit_model(dm, nl.MLE(), {"Q": model.fixed_effects.initial["Q"] / unit})
        reference = dict(case["fits"]["msm_tight"])
        for part in ("estimates", "se"):
            reference[part] = {name: value / unit for name, value in reference[part].items()}
        assert_matches(fit, reference)


def test_misclassified_cav_matches_msm():
    def formulas(Q, E):
        emissions = pm.Categorical.dist(E)
        labels = [1, 2, 3, 4]
        return {
            "state": nl.ContinuousTimeDiscreteStatesHMM(Q, emissions, [1, 0, 0, 0], states=labels)
        }

    frame, case = load("cav_hmm")
    errors = started(case, "e")
    model = nl.Model(
        formulas,
        Q=nl.ContinuousTransitionMatrix(started(case, "q"), calculate_se=True),
        E=nl.DiscreteTransitionMatrix(errors + np.diag(1 - errors.sum(axis=1)), calculate_se=True),
    )
    fit = nl.fit_model(nl.DataModel(model, frame, "subject", "years"), nl.MLE())
    assert_matches(fit, case["fits"]["msm_tight"])
    path = fit.most_likely_states()
    assert (path.groupby(frame["subject"]).diff().dropna() >= 0).all()
    assert ((path == 4) == (frame["state"] == 4)).all()


def test_a_million_rows_and_a_far_outlier(faithful):
    design = pd.DataFrame({"t": np.arange(1_000_000), "waiting": np.nan})
    frame = faithful.dm.with_data(design).simulate(faithful.params, 1)
    fit = nl.fit_model(faithful.dm.with_data(frame), nl.MLE(), constants=EVEN)
    assert fit.converged
    assert fit.loglik == approx(peer(fit.params).score(frame[["waiting"]]), rel=1e-10)
    for name in ("P", "mu", "sigma"):
        assert (np.abs(fit.params[name] - faithful.params[name]) < 4 * fit.se[name]).all()
    frame.loc[500_000, "waiting"] = 1e4
    held = nl.fit_model(fit.dm.with_data(frame), nl.MLE(), constants=fit.params)
    loglik, chances = peer(fit.params).score_samples(frame[["waiting"]])
    assert held.loglik == approx(loglik, rel=1e-10)
    assert np.abs(held.state_probabilities().to_numpy() - chances).max() < 1e-6
    assert (held.most_likely_states() - 1 == peer(fit.params).predict(frame[["waiting"]])).all()


def test_forecasts_step_on_from_the_last_observation(faithful):
    p, frame = faithful.params, faithful.dm.frame
    longer = pd.concat([frame, pd.DataFrame({"t": [273, 274, 275]}, index=list("abc"))])
    last = peer(p).predict_proba(frame[["waiting"]])[-1]
    ahead = np.array([last @ np.linalg.matrix_power(p["P"], k) for k in (1, 2, 3)])
    assert faithful.state_probabilities(longer).loc[list("abc")].to_numpy() == approx(ahead)
    band = faithful.predict(longer, "observation").loc[list("abc")]
    assert band["estimate"].tolist() == approx(ahead @ p["mu"])
    for end, level in {"lower": 0.025, "upper": 0.975}.items():
        below = (ahead * stats.norm.cdf(band[[end]], p["mu"], p["sigma"])).sum(axis=1)
        assert below == approx(level, abs=0.003)  # the parameters' uncertainty adds a little
    fresh = faithful.predict(pd.DataFrame({"t": [2, 1]}))["estimate"]
    assert fresh.tolist() == approx([p["initial"] @ p["P"] @ p["mu"], p["initial"] @ p["mu"]])
    copy = cloudpickle.loads(cloudpickle.dumps(faithful))
    assert copy.predict().to_numpy() == approx(faithful.predict().to_numpy())


def test_pymc_model_has_the_same_density(faithful):
    model = faithful.dm.to_pymc()
    point, p = model.initial_point(), geyser.fixed_effects.initial
    prior = stats.norm.logpdf(p["mu"], [55, 80], 20).sum()
    prior += stats.lognorm.logpdf(p["sigma"], 1, scale=np.exp(2)).sum()
    logp = model.compile_logp(jacobian=False, mode="FAST_COMPILE")
    assert logp(point) == approx(peer(p).score(faithful.dm.frame[["waiting"]]) + prior)
    mu = model.rvs_to_values[model["mu"]].name
    slope = model.compile_dlogp([model["mu"]], jacobian=False, mode="FAST_COMPILE")(point)
    assert slope == approx(slopes(lambda at: logp(point | {mu: at}), point[mu]), rel=1e-5)


def test_a_hidden_chains_mode_and_posterior_match_a_grid(faithful):
    """One mean is free, on 25 rows, so that its prior matters and its posterior is skewed."""
    dm = faithful.dm.with_data(faithful.dm.frame.head(25))
    p = faithful.params | {"sigma": np.array([12.0, 5.0])}
    held = {name: p[name] for name in ("P", "initial", "sigma")} | {"mu[1]": p["mu"][1]}
    grid = np.linspace(35, 85, 1001)
    each = [peer(p | {"mu": np.array([mu, p["mu"][1]])}) for mu in grid]
    logs, chances = zip(*(hmm.score_samples(dm.frame[["waiting"]]) for hmm in each), strict=True)
    weights = special.softmax(logs + stats.norm.logpdf(grid, 55, 20))
    mode = nl.fit_model(dm, nl.MAP(), constants=held).params["mu"][0]
    assert mode == approx(grid[weights.argmax()], abs=grid[1] - grid[0])
    fit = nl.fit_model(dm, nl.MCMC(random_seed=1), constants=held)
    mean = weights @ grid
    assert_moments(fit.idata.posterior["mu"][..., 0], mean, np.sqrt(weights @ (grid - mean) ** 2))
    chances = np.array(chances)[..., 0]
    expected = weights @ chances
    error = np.sqrt(weights @ (chances - expected) ** 2 / 200)  # decoding takes 200 of the draws
    assert (np.abs(fit.state_probabilities()[1] - expected) <= 4.5 * error).all()


def test_transition_counts_give_every_method_in_closed_form():
    prior, truth = np.array([2.0, 3.0]), np.array([[0.7, 0.3], [0.4, 0.6]])
    model = nl.Model(
        lambda P: {"y": nl.DiscreteTimeMarkovChain(P, states=["dry", "wet"])},
        P=nl.DiscreteTransitionMatrix(truth, prior=pm.Dirichlet.dist(prior), calculate_se=True),
    )
    design = pd.DataFrame({"id": np.repeat(range(40), 3), "y": ["dry", None, None] * 40})
    design = nl.DataModel(model, design, "id")
    dm = design.with_data(design.simulate(random_seed=0))
    y = (dm.frame["y"] == "wet").to_numpy(int).reshape(40, 3)
    counts = pd.crosstab(y[:, :-1].ravel(), y[:, 1:].ravel()).to_numpy()
    totals, shape = counts.sum(axis=1, keepdims=True), counts + prior
    mle = nl.fit_model(dm, nl.MLE())
    assert mle.params["P"] == approx(counts / totals)
    assert mle.se["P"] == approx(np.sqrt(counts * (totals - counts) / totals**3))
    assert nl.fit_model(dm, nl.MAP()).params["P"] == approx((shape - 1) / (totals + 3))
    draws = nl.fit_model(dm, nl.MCMC(random_seed=1)).idata.posterior["P"].to_numpy()
    for k, beta in enumerate(stats.beta(*row) for row in shape):
        assert_moments(draws[:, :, k, 0], beta.mean(), beta.std())
    visits = 40 * (np.array([1, 0]) + truth[0])
    bound = nl.cramer_rao(design, {"P": truth}).se["P"][:, 0]
    assert bound == approx(np.sqrt(truth.prod(axis=1) / visits), rel=0.03)  # it is simulated


def test_a_forecast_of_an_observed_state_has_the_binomial_band():
    model = nl.Model(
        lambda Q: {"y": nl.ContinuousTimeMarkovChain(Q, states=["alive", "dead"])},
        Q=nl.ContinuousTransitionMatrix([[0, 1.0], [0, 0]]),
    )
    ends = ["alive"] * 30 + ["dead"] * 20
    frame = pd.DataFrame({"id": [*range(50)] * 2, "t": np.repeat([0, 2.0], 50)})
    fit = nl.fit_model(
        nl.DataModel(model, frame.assign(y=["alive"] * 50 + ends), "id", "t"), nl.MLE()
    )
    new = pd.DataFrame({"t": [0, 2.0], "y": ["alive", None]})
    band = fit.predict(new, outcome="y[dead]", method="wald").iloc[:, :3].to_numpy()
    logits = np.log(20 / 30) + stats.norm.ppf([0.5, 0.025, 0.975]) * np.sqrt(1 / 20 + 1 / 30)
    assert band == approx(np.array([[0, 0, 0], 1 / (1 + np.exp(-logits))]), rel=1e-5)
    ends = [
        crossing(lambda p: 20 * np.log(p) + 30 * np.log1p(-p), fit.loglik, 0.4, p)
        for p in (0.1, 0.9)
    ]
    assert list(fit.predict(new, outcome="y[dead]").iloc[1, 1:3]) == approx(ends, rel=1e-3)


def test_simulate_refit_recover_with_covariates():
    @nl.model
    def model(
        x=nl.Covariate(),
        Q=nl.ContinuousTransitionMatrix([[0, 1.0], [1.0, 0]], calculate_se=True),
        beta=nl.RealNumber(0.0),
        mu=nl.RealVector([1.0, 3.0], scale="log"),
        initial=nl.ProbabilityVector([0.5, 0.5], calculate_se=True),
    ):
        counts = pm.Poisson.dist(mu * pt.exp(0.2 * x))
        return {"y": nl.ContinuousTimeDiscreteStatesHMM(Q * pt.exp(beta * x), counts, initial)}

    generator = np.random.default_rng(3)
    design = pd.DataFrame({"id": np.repeat(range(800), 8), "t": generator.uniform(0, 9, 6400)})
    design = nl.DataModel(model, design.assign(x=generator.normal(size=6400), y=np.nan), "id", "t")
    truth = {"Q": [[-0.2, 0.2], [0.5, -0.5]], "beta": 0.8, "mu": [0.5, 6.0], "initial": [0.2, 0.8]}
    fit = nl.fit_model(design.with_data(design.simulate(truth, 1)), nl.MLE())
    for name, value in truth.items():
        assert np.all(np.abs(fit.params[name] - np.array(value)) < 3.5 * fit.se[name])
    assert fit.simulate(5).equals(fit.simulate(5))


SHARED = {
    "mu1": nl.RealNumber(0.0),
    "mu2": nl.RealNumber(2.0),
    "sigma": nl.RealNumber(0.5, scale="log"),
    "t": nl.Covariate(),
}


def discrete(pi0, P, mu1, mu2, sigma, t):
    emissions = (pm.Normal.dist(mu1, sigma), pm.Normal.dist(mu2, sigma))
    return {"y": nl.DiscreteTimeDiscreteStatesHMM(P, emissions, pm.Categorical.dist(pi0))}


def continuous(Q, mu1, mu2, sigma, t, delta_t):
    emissions = (pm.Normal.dist(mu1, sigma), pm.Normal.dist(mu2, sigma))
    initial = pm.Categorical.dist([0.5, 0.5])
    return {"y": nl.ContinuousTimeDiscreteStatesHMM(Q, emissions, initial, delta_t)}


@pytest.mark.parametrize("formulas", [discrete, continuous])
def test_models_spelled_as_in_nolimits(formulas):
    P, Q = np.array([[0.9, 0.1], [0.2, 0.8]]), np.array([[-0.2, 0.2], [0.3, -0.3]])
    declared = {"pi0": nl.ProbabilityVector([0.6, 0.4]), "P": nl.DiscreteTransitionMatrix(P)}
    if formulas is continuous:
        declared = {"Q": nl.ContinuousTransitionMatrix(Q), "delta_t": nl.Covariate()}
    design = pd.DataFrame(
        {"id": np.repeat(range(30), 20), "t": [*range(20)] * 30, "delta_t": 0.5, "y": np.nan}
    )
    design = nl.DataModel(nl.Model(formulas, **SHARED, **declared), design, "id", "t")
    frame = design.simulate(random_seed=2)
    fit = nl.fit_model(design.with_data(frame), nl.MLE())
    p = fit.params
    same = {
        "initial": p.get("pi0", np.array([0.5, 0.5])),
        "P": p["P"] if "P" in p else linalg.expm(0.5 * p["Q"]),
        "mu": np.array([p["mu1"], p["mu2"]]),
        "sigma": np.full(2, p["sigma"]),
    }
    assert fit.loglik == approx(peer(same).score(frame[["y"]], [20] * 30), rel=1e-12)
    assert abs(p["mu2"] - 2) < 4 * fit.se["mu2"]


def test_observation_intervals_with_a_random_effect_do_not_depend_on_the_batch(monkeypatch):
    def shifted(
        omega=nl.RealNumber(0.5, scale="log"),
        eta=nl.RandomEffect(lambda omega: pm.Normal.dist(0, omega)),
    ):
        emissions, even = pm.Normal.dist(eta + np.array([-3.0, 3.0]), 1), [0.5, 0.5]
        return {"y": nl.DiscreteTimeDiscreteStatesHMM([even, even], emissions, even)}

    frame = pd.DataFrame({"id": np.arange(60) // 10, "t": np.arange(60), "y": np.nan})
    dm = nl.DataModel(nl.model(shifted), frame, "id", "t")
    found = nl.fit_model(dm.with_data(dm.simulate(None, 0)), nl.Laplace(), constants={"omega": 0.5})
    whole = found.predict(interval="observation")
    monkeypatch.setattr("pmnl.analysis.observations._NUMBERS_AT_ONCE", 25_000)
    pd.testing.assert_frame_equal(found.predict(interval="observation"), whole, atol=1e-5)
