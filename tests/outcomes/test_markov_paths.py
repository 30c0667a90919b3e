"""Markov likelihoods, their derivatives and their decoding, against a sum over every path."""

from itertools import product

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from oracles import slopes
from pytest import approx
from scipy import linalg, special, stats

import pmnl as nl
from pmnl.likelihood.objective import Objective
from pmnl.outcomes.markov import forward

LABELS = ["well", "ill", "dead"]
PATTERNS = {
    "full": np.ones((3, 3)),
    "absorbing": np.array([[1, 1, 0], [1, 1, 1], [0, 0, 1.0]]),
}
ONWARD = np.triu(np.ones((3, 3)), 1)
KINDS = [
    pytest.param(continuous, emission, pattern, id=f"{time}-{emission}-{pattern}")
    for continuous, time in enumerate(["discrete", "continuous"])
    for emission, pattern in [
        ("normal", "full"),
        ("normal", "absorbing"),
        ("labels", "absorbing"),
        ("observed", "full"),
        ("observed", "absorbing"),
    ]
]


def random_model(continuous, emission, pattern, generator):
    """Three states, whose moves depend on a number and a factor."""

    def formulas(x, arm, M, beta, shift, **p):
        matrix = M * pt.exp(ONWARD * (beta * x + shift[arm]))
        matrix = matrix if continuous else matrix / matrix.sum(axis=1, keepdims=True)
        if emission == "observed":
            chain = nl.ContinuousTimeMarkovChain if continuous else nl.DiscreteTimeMarkovChain
            return {"y": chain(matrix, states=LABELS)}
        if emission == "labels":
            emissions = [pm.Categorical.dist(p["E"][k]) for k in range(3)]
        else:
            emissions = pm.Normal.dist(p["mu"] + beta * x - shift[arm], p["sigma"])
        hmm = nl.ContinuousTimeDiscreteStatesHMM if continuous else nl.DiscreteTimeDiscreteStatesHMM
        return {"y": hmm(matrix, emissions, p["initial"], states=LABELS)}

    def stochastic(allowed):
        weights = generator.uniform(0.2, 1, (3, 3)) * allowed
        return weights / weights.sum(axis=1, keepdims=True)

    matrix = nl.ContinuousTransitionMatrix if continuous else nl.DiscreteTransitionMatrix
    declared = {
        "M": matrix(stochastic(PATTERNS[pattern])),
        "beta": nl.RealNumber(generator.normal(0, 0.5)),
        "shift": nl.RealVector(generator.normal(0, 0.5, 2)),
    }
    if emission != "observed":
        declared["initial"] = nl.ProbabilityVector(stochastic(1)[0])
    if emission == "labels":
        declared["E"] = nl.DiscreteTransitionMatrix(stochastic([[1, 1, 0], [1, 1, 0], [0, 0, 1]]))
    if emission == "normal":
        declared["mu"] = nl.RealVector(generator.normal(size=3))
        declared["sigma"] = nl.RealVector(generator.uniform(0.5, 2, 3), scale="log")
    return nl.Model(formulas, x=nl.Covariate(), arm=nl.Covariate(levels=["a", "b"]), **declared)


def random_data(model, emission, generator):
    """Shuffled rows at irregular times, with gaps at the start, middle and end of individuals."""
    lengths = {"u": 6, "v": 1, "w": 5, "none": 2, "z": 4}
    who = np.repeat(list(lengths), list(lengths.values()))
    frame = pd.DataFrame({"id": who, "t": generator.exponential(size=len(who)).cumsum()})
    frame = frame.assign(x=generator.normal(size=len(who)), y=None)
    frame["arm"] = generator.choice(["a", "b"], len(who))
    if emission == "observed":
        frame.loc[~frame["id"].duplicated(), "y"] = "well"
    frame = nl.DataModel(model, frame, "id", "t").simulate(random_seed=generator)
    frame.loc[[2, 7, 12, 13, 17], "y"] = None
    return frame.sample(frac=1, random_state=generator).set_axis(np.arange(len(who)) // 2)


def paths(rows, p, continuous, emission):
    """Every path through one individual's rows, and its joint log-probability with the data."""
    every = np.array(list(product(range(3), repeat=len(rows))))
    weights = np.ones(len(every)) if emission == "observed" else p["initial"][every[:, 0]]
    for k, row in enumerate(rows):
        effect = p["shift"]["ab".index(row.arm)]
        if pd.notna(row.y) and emission == "normal":
            weights *= stats.norm.pdf(row.y, p["mu"] + p["beta"] * row.x - effect, p["sigma"])[
                every[:, k]
            ]
        elif pd.notna(row.y):
            weights *= p.get("E", np.eye(3))[every[:, k], LABELS.index(row.y)]
        if k + 1 < len(rows):
            move = p["M"] * np.exp(ONWARD * (p["beta"] * row.x + effect))
            if continuous:
                move = linalg.expm((move - np.diag(move.sum(axis=1))) * (rows[k + 1].t - row.t))
            weights *= (move / move.sum(axis=1, keepdims=True))[every[:, k], every[:, k + 1]]
    return every, weights


def individuals(frame, emission):
    """Each individual's rows in time order; observed states begin at the first that is seen."""
    for _, rows in frame.reset_index(drop=True).sort_values("t").groupby("id"):
        rows = rows[rows["y"].notna().cummax()] if emission == "observed" else rows
        if len(rows):
            yield list(rows.itertuples())


def case(continuous, emission, pattern, seed):
    generator = np.random.default_rng(seed)
    model = random_model(continuous, emission, pattern, generator)
    return nl.DataModel(model, random_data(model, emission, generator), "id", "t")


def held(dm):
    """A fit with every parameter held at its declared value."""
    constants = dm.model.fixed_effects.initial
    return nl.fit_model(dm, nl.MLE(), constants=constants)


def assert_derivatives(dm, oracle):
    """The value and gradient match the oracle's, and the Hessian matches that gradient's slopes."""
    objective = Objective(dm, priors=False)
    point = objective.starting_point(None)

    def expected(at):
        return -oracle(dm.model.fixed_effects.unflatten(objective.coordinates.backward(at)))

    value, gradient, hessian = objective(point, 2)
    assert [value, objective(point, 0)[0]] == approx([expected(point)] * 2, rel=1e-10)
    assert gradient == approx(slopes(expected, point, 1e-4), rel=1e-5, abs=1e-6)
    assert objective(point, 1)[1] == approx(gradient, rel=1e-10, abs=1e-12)
    assert hessian == approx(slopes(lambda at: objective(at, 1)[1], point), rel=1e-5, abs=1e-6)


@pytest.mark.parametrize(("continuous", "emission", "pattern"), KINDS)
def test_likelihood_and_derivatives(continuous, emission, pattern):
    dm = case(continuous, emission, pattern, seed=1)
    groups = list(individuals(dm.frame, emission))
    assert_derivatives(
        dm, lambda p: sum(np.log(paths(rows, p, continuous, emission)[1].sum()) for rows in groups)
    )


@pytest.mark.parametrize(("continuous", "emission", "pattern"), KINDS)
def test_one_series_taken_from_both_ends(continuous, emission, pattern, monkeypatch):
    monkeypatch.setattr(forward, "_SHARED_ROWS", 1)
    whole = case(continuous, emission, pattern, seed=1)
    longest = whole.frame["id"].value_counts().idxmax()
    dm = whole.with_data(whole.frame[whole.frame["id"] == longest])
    (rows,) = individuals(dm.frame, emission)
    assert_derivatives(dm, lambda p: np.log(paths(rows, p, continuous, emission)[1].sum()))


@pytest.mark.parametrize(("continuous", "emission", "pattern"), KINDS)
def test_decoding(continuous, emission, pattern):
    dm = case(continuous, emission, pattern, seed=1)
    fit, frame = held(dm), dm.frame
    chances, best = np.full((len(frame), 3), np.nan), np.full(len(frame), "", object)
    for rows in individuals(frame, emission):
        every, weights = paths(rows, fit.params, continuous, emission)
        for k, row in enumerate(rows):
            chances[row.Index] = np.bincount(every[:, k], weights) / weights.sum()
            best[row.Index] = LABELS[every[weights.argmax(), k]]
    found, path = fit.state_probabilities(), fit.most_likely_states()
    assert list(found.columns) == LABELS
    assert found.index.equals(frame.index) and path.index.equals(frame.index)
    assert found.to_numpy() == approx(chances, abs=1e-10, nan_ok=True)
    assert path.fillna("").tolist() == best.tolist()
    predicted = fit.predict(outcome="y[ill]")["estimate"].to_numpy()
    assert predicted == approx(chances[:, 1], abs=1e-10, nan_ok=True)


def observed(Q, times, states):
    model = nl.Model(
        lambda Q: {"y": nl.ContinuousTimeMarkovChain(Q)}, Q=nl.ContinuousTransitionMatrix(Q)
    )
    return nl.DataModel(model, pd.DataFrame({"t": times, "y": states}), time_col="t")


def test_equal_rates():
    """Q cannot be diagonalised. Two steps at one rate make an Erlang waiting time."""
    dm = observed([[0, 0.7, 0], [0, 0, 0.7], [0, 0, 0]], [0, 2.0], [0, 2])
    assert held(dm).loglik == approx(stats.gamma.logcdf(2.0, 2, scale=1 / 0.7), rel=1e-12)
    assert_derivatives(dm, lambda p: np.log(linalg.expm(2 * p["Q"])[0, 2]))


@pytest.mark.parametrize("gap", [1e-100, 1e-12, 1e-3, 3.9, 50, 1e4, 1e9, 1e15, 1e25])
def test_any_rate_times_time(gap):
    def oracle(p):
        up, down = p["Q"][0, 1], p["Q"][1, 0]
        moved = -np.expm1(-(up + down) * gap) / (up + down)
        return np.log(up * moved) + np.log1p(-down * moved)

    dm = observed([[0, 0.3], [1.1, 0]], [0, gap, 2 * gap], [0, 1, 1])
    assert_derivatives(dm, oracle)
    assert held(dm).state_probabilities().to_numpy() == approx(np.eye(2)[[0, 1, 1]])


@pytest.mark.parametrize("gap", [1e-30, 1e-5, 300.0])
def test_unlikely_moves_keep_their_digits(gap):
    """Along a line of equal rates, the number of steps is Poisson."""
    dm = observed(np.eye(6, k=1), [0, gap / 2, gap], [0, None, 4])
    fit = held(dm)
    assert fit.loglik == approx(stats.poisson.logpmf(4, gap), rel=1e-11)
    assert fit.state_probabilities().iloc[1, :5].tolist() == approx(
        stats.binom.pmf(range(5), 4, 0.5)
    )


def test_rates_far_apart():
    """A fast exchange between two states, and a slow leak from both."""
    Q = [[0, 1e9, 0.01], [3e9, 0, 0.01], [0, 0, 0]]
    assert held(observed(Q, [0, 50.0], [0, 1])).loglik == approx(np.log(0.25) - 0.5, rel=1e-10)


@pytest.mark.parametrize("pace", [None, 1.7])
def test_delta_t_is_the_time_since_the_row_before(pace):
    def formulas(Q, mu, dt, pace=1.0):
        emissions = [pm.Poisson.dist(mu[0]), pm.NegativeBinomial.dist(mu[1], 3.0)]
        return {"y": nl.ContinuousTimeDiscreteStatesHMM(Q, emissions, [0.3, 0.7], dt * pace)}

    def oracle(p):
        nb = stats.nbinom(3, 3 / (3 + p["mu"][1]))
        vector = np.array([0.3, 0.7])
        for dt, y in zip(np.nan_to_num(frame["dt"]) * p.get("pace", 1), frame["y"], strict=True):
            vector = vector @ linalg.expm(p["Q"] * dt)
            vector = vector * [stats.poisson.pmf(y, p["mu"][0]), nb.pmf(y)]
        return np.log(vector.sum())

    frame = pd.DataFrame({"dt": [np.nan, 0.5, 0.0, 3.0, 0.1], "y": [0, 4, 7, 1, 0]})
    model = nl.Model(
        formulas if pace else lambda Q, mu, dt: formulas(Q, mu, dt),
        Q=nl.ContinuousTransitionMatrix([[0, 0.4], [0.9, 0]]),
        mu=nl.RealVector([0.8, 5.0], scale="log"),
        dt=nl.Covariate(),
        **({"pace": nl.RealNumber(pace, scale="log")} if pace else {}),
    )
    assert_derivatives(nl.DataModel(model, frame), oracle)


@pytest.mark.parametrize("shared", [1, 100], ids=["from both ends", "forwards"])
def test_a_state_that_falls_far_behind_can_return(shared, monkeypatch):
    """Rescaling all states together would lose the first for good at the outlier."""
    monkeypatch.setattr(forward, "_SHARED_ROWS", shared)

    def formulas(P, mu):
        return {"y": nl.DiscreteTimeDiscreteStatesHMM(P, pm.Normal.dist(mu, 1.0), [1.0, 0.0])}

    def by_change(p):
        stay, move = np.log(p["P"][0])
        return [
            stats.norm.logpdf(y, p["mu"][(np.arange(4) >= k) * 1]).sum()
            + (k - 1) * stay
            + move * (k < 4)
            for k in range(1, 5)
        ]

    y = np.array([0.0, 300, -400, 0.5])
    P = nl.DiscreteTransitionMatrix([[0.8, 0.2], [0, 1]])
    dm = nl.DataModel(nl.Model(formulas, P=P, mu=nl.RealVector([0, 10.0])), pd.DataFrame({"y": y}))
    assert_derivatives(dm, lambda p: special.logsumexp(by_change(p)))
    assert held(dm).most_likely_states().tolist() == [0, 0, 0, 0]
    assert held(dm).state_probabilities()[0].tolist() == approx([1, 1, 1, 1])


def test_two_columns_in_one_emission_beside_an_independent_outcome():
    def formulas(P, mu):
        emissions = [pm.MvNormal.dist(mu * sign, cov=cov) for sign in (-1, 1)]
        hmm = nl.DiscreteTimeDiscreteStatesHMM(P, emissions, [0.5, 0.5])
        return {("u", "v"): hmm, "w": pm.Normal.dist(mu[0], 1)}

    def oracle(p):
        each = [stats.multivariate_normal(p["mu"] * s, cov).pdf(frame[["u", "v"]]) for s in (-1, 1)]
        a, b, c = np.transpose(each)
        chain = np.einsum("i,ij,j,jk,k", a / 2, p["P"], b, p["P"], c)
        return np.log(chain) + stats.norm.logpdf(frame["w"], p["mu"][0]).sum()

    cov = np.array([[1, 0.4], [0.4, 2]])
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(3, 3)), columns=list("uvw"))
    P = nl.DiscreteTransitionMatrix([[0.8, 0.2], [0.4, 0.6]])
    model = nl.Model(formulas, P=P, mu=nl.RealVector([0.5, 1.0]))
    assert_derivatives(nl.DataModel(model, frame), oracle)
