"""A chain goes on from an individual's fitted rows, and its states may have point masses."""

import itertools

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from cases import fit
from pytest import approx
from scipy import stats

import pmnl as nl

P, INITIAL = np.array([[0.9, 0.1], [0.2, 0.8]]), np.array([0.7, 0.3])


def hmm(emissions, frame):
    model = nl.Model(
        lambda m: {"y": nl.DiscreteTimeDiscreteStatesHMM(P, emissions(m), INITIAL)},
        m=nl.RealNumber(1.0),
    )
    layout = {"primary_id": "id"} if "id" in frame else {}
    return fit(model, frame, constants={"m": 1.0}, time_col="t", **layout)


def by_paths(weights):
    """The total weight of the paths that end in each state."""
    ends = np.zeros(2)
    for path in itertools.product(range(2), repeat=len(weights)):
        moves = np.prod([P[move] for move in itertools.pairwise(path)])
        ends[path[-1]] += INITIAL[path[0]] * moves * weights[range(len(path)), path].prod()
    return ends


@pytest.mark.parametrize("labels", [{"id": "a"}, {}], ids=["named", "one series"])
def test_later_rows_of_a_known_individual_continue_its_chain(labels):
    y = np.array([0.1, 2.9, 3.2])
    found = hmm(lambda m: pm.Normal.dist([0, 3] * m, 1), {"t": [1, 2, 3], "y": y} | labels)
    last = by_paths(stats.norm.pdf(y[:, None], [0, 3]))
    expected = np.array([last @ P, last @ P @ P]) / last.sum()
    future = pd.DataFrame({"t": [4, 5]} | labels, index=["x", "z"])
    assert found.state_probabilities(future).to_numpy() == approx(expected)
    assert found.predict(future).estimate.to_numpy() == approx(expected @ [0, 3])
    assert found.most_likely_states(future).to_dict() == {"x": 1, "z": 1}
    afresh = future.assign(id="b") if labels else future.assign(t=[1, 2])
    assert found.state_probabilities(afresh).to_numpy() == approx(np.array([INITIAL, INITIAL @ P]))
    with pytest.raises(nl.InputError, match="takes one name"):
        found.state_probabilities(outcome=["y"])


Y = np.array([1.2, 0.0, 0.0, 0.4])
DENSITY = np.where(Y == 0, 0.0, stats.norm.pdf(Y, 1))
MASSES = {
    "beside a density": (
        lambda m: [pm.Normal.dist(m, 1), pm.DiracDelta.dist(0)],
        [DENSITY, Y == 0],
    ),
    "beside censoring": (
        lambda m: [pm.Censored.dist(pm.Normal.dist(m, 1), 0, None), pm.DiracDelta.dist(0)],
        [np.where(Y == 0, stats.norm.cdf(-1), DENSITY), Y == 0],
    ),
    "in a branch": (
        lambda m: [
            pm.Normal.dist(m, 1),
            pm.math.where(m > 0, pm.Censored.dist(pm.Normal.dist(), 0, None), pm.Normal.dist()),
        ],
        [DENSITY, np.where(Y == 0, 0.5, stats.norm.pdf(Y))],
    ),
    "a hurdle": (
        lambda m: [pm.Normal.dist(m, 1), pm.HurdleGamma.dist(0.6, 2, 1)],
        [DENSITY, np.where(Y == 0, 0.4, 0.6 * stats.gamma.pdf(Y, 2))],
    ),
}


@pytest.mark.parametrize(("emissions", "weights"), MASSES.values(), ids=MASSES)
def test_a_density_is_not_added_to_another_states_probability(emissions, weights):
    found = hmm(emissions, {"t": range(4), "y": Y})
    assert found.loglik == approx(np.log(by_paths(np.transpose(weights)).sum()))
