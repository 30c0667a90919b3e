"""Expectations over an outcome's distribution, by sums or quadrature of its density.

Only the log-density is needed, so any distribution serves. Quantiles or draws merely say where to
put the nodes, and the total probability checks that they were enough.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from pmnl.errors import ModelError
from pmnl.outcomes.quantiles import TINY, first_true
from pmnl.outcomes.rows.predictive import RowPredictive

# The error in the total probability that ends the refinement, and the most that is accepted.
_MASS_ERROR, _WORST_MASS_ERROR = 1e-8, 1e-4
_REFINEMENTS = 5  # each doubles the nodes, or quadruples their reach over whole numbers
_ROWS_AT_ONCE, _MOST_NODES = 256, 20_000  # their product bounds the memory
_LEVELS = np.array([0.005, 0.05, 0.25, 0.5, 0.75, 0.95, 0.995])[:, None]
# With no distribution function, landmarks come from so many draws, or else observations.
_DRAWS, _OBSERVATIONS = 400, 4000
# In spans of the landmarks: a support that reaches this far has no end, and a cut past this
# has too little probability beside it to need a panel.
_UNBOUNDED, _FARTHEST_CUT = 1e3, 9
_REACH = 3.75  # of a double-exponential rule's variable, where its weights fall below 1e-27
# An atom is sought by a step aside that is just past rounding, relative or at 0, and is found if
# the log-density jumps by more than any slope could over that step.
_NUDGE, _LEAST_NUDGE, _JUMP = 1e-13, 1e-200, 1e-6
_NO_MASS = 1e-18  # a node's probability that is lost in the sum


def _landmarks(predictive: RowPredictive, natural: np.ndarray) -> np.ndarray:
    """Increasing values, shape (7, rows), that span each row's distribution."""
    if predictive.has_cdf:
        return predictive.quantile(natural, _LEVELS)
    if predictive.can_draw:
        repeated = np.broadcast_to(natural[:, None], (len(natural), _DRAWS, natural.shape[-1]))
        sample = predictive.draw(repeated, np.random.default_rng(0))[0]
    else:
        values = predictive.data.observations[predictive.outcome.name].values[0]
        sample = values[:: 1 + len(values) // _OBSERVATIONS, None]
    marks = np.quantile(sample, _LEVELS[:, 0], axis=0, method="inverted_cdf")
    return np.broadcast_to(marks, (len(marks), len(predictive.rows)))


def _whole_numbers(marks: np.ndarray, refinement: int) -> tuple[np.ndarray, np.ndarray]:
    margin = np.ceil((2 + marks[-1] - marks[0]) * 2 * 4**refinement)
    width = marks[-1] - marks[0] + 2 * margin
    # Where counts are huge their probabilities are smooth, and every so many will do.
    stride = np.ceil(width / _MOST_NODES)
    nodes = marks[0] - margin + stride * np.arange(int((width / stride).max()) + 1)[:, None]
    return nodes, np.broadcast_to(stride, nodes.shape)


def _support(
    predictive: RowPredictive, natural: np.ndarray, marks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The least and greatest values of positive density, or infinities."""
    ends = []
    for sign, inner in ((1, marks[0]), (-1, marks[-1])):
        far = sign * inner - _UNBOUNDED * (marks[-1] - marks[0]) - np.abs(inner)

        def possible(x: np.ndarray, sign: int = sign) -> np.ndarray:
            return predictive.log_density(natural, sign * x) > -np.inf

        ends.append(
            sign * np.where(possible(far), -np.inf, first_true(possible, far, sign * inner))
        )
    return ends[0], ends[1]


def _panels(edges: np.ndarray, refinement: int) -> tuple[np.ndarray, np.ndarray]:
    """Double-exponential rules (Takahasi and Mori 1974) between `edges`, the outer two of which
    may be infinite. They tolerate a kink or a pole at an edge."""
    step = 2.0 ** -(3 + refinement)
    t = np.arange(-_REACH, _REACH + step / 2, step)[:, None, None]
    growth, rate = np.exp(np.pi * np.sinh(t)), step * np.pi * np.cosh(t)
    left, right = edges[:-1], edges[1:]
    width = right - left
    nodes = np.where(t < 0, left + width / (1 + 1 / growth), right - width / (1 + growth))
    weights = width * rate / (2 + growth + 1 / growth)
    reach = (edges[-2] - edges[1]) / 4 * np.sqrt(growth)
    nodes = np.where(left == -np.inf, right - reach, np.where(right == np.inf, left + reach, nodes))
    weights = np.where(np.isinf(width), reach * rate / 2, weights)
    # A node that rounds onto an edge could count an atom there as density.
    weights = np.where((nodes > left) & (nodes < right), weights, 0.0)
    return nodes.reshape(-1, edges.shape[1]), weights.reshape(-1, edges.shape[1])


def _atoms(predictive: RowPredictive, natural: np.ndarray, ends: tuple, marks: np.ndarray) -> tuple:
    """Censoring and hurdles put probability on single points: where the log-density jumps."""
    points = np.array([*ends, np.zeros(len(predictive.rows))])
    points = np.where(np.isfinite(points) & (np.abs(points) > TINY), points, 0.0)
    nudge = np.maximum(np.abs(points) * _NUDGE, _LEAST_NUDGE)
    here, *around = (predictive.log_density(natural, points + k * nudge) for k in (0, -1, 1))
    jumps = np.isfinite(here) & (here <= 0) & ~(np.abs(here - np.fmax(*around)) < _JUMP)
    jumps[1] &= points[1] != points[0]
    jumps[2] &= (points[2] != points[0]) & (points[2] != points[1])
    return points, jumps.astype(float)


@np.errstate(all="ignore")
def _rule(
    predictive: RowPredictive, natural: np.ndarray, cuts: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    marks = _landmarks(predictive, natural)
    if not predictive.outcome.discrete:
        ends = _support(predictive, natural, marks)
        atoms = _atoms(predictive, natural, ends, marks)
        cuts = [atoms[0][2], *cuts]
        cuts = [
            np.where(np.abs(c - marks[3]) < _FARTHEST_CUT * np.ptp(marks, axis=0), c, marks[3])
            for c in cuts
        ]
        edges = np.sort([ends[0], *marks, *(np.clip(c, *ends) for c in cuts), ends[1]], axis=0)
    for refinement in range(_REFINEMENTS):
        if predictive.outcome.discrete:
            nodes, weights = _whole_numbers(marks, refinement)
        else:
            nodes, weights = map(
                np.concatenate, zip(_panels(edges, refinement), atoms, strict=True)
            )
        masses = weights * np.exp(predictive.log_density(natural, nodes))
        masses = np.where(np.isfinite(masses), masses, 0.0)
        error = np.abs(masses.sum(axis=0) - 1).max()
        if error < _MASS_ERROR or (
            predictive.outcome.discrete and weights.max() > 1 and error < _WORST_MASS_ERROR
        ):
            break
    if not error < _WORST_MASS_ERROR:
        raise ModelError(
            f"The density of {predictive.outcome.name!r} does not integrate to 1 (it is off by "
            f"{error:.2g}), so expectations over it cannot be taken."
        )
    needed = (masses > _NO_MASS).any(axis=1)
    return np.where(masses > 0, nodes, marks[3])[needed], masses[needed]


def rules(
    predictive: RowPredictive, natural: np.ndarray, cuts: Sequence[np.ndarray] = ()
) -> Iterator[tuple[slice, RowPredictive, np.ndarray, np.ndarray]]:
    """For some rows at a time: their span and predictive, then values and the probability of each.

    `natural` has shape (elements, 1 or rows), and the last two (nodes, rows). No node straddles a
    row's `cuts`.
    """
    if predictive.outcome.value.ndim:
        raise ModelError(f"PyMC gives no formula for the mean of {predictive.outcome.name!r}.")
    for start in range(0, len(predictive.rows), _ROWS_AT_ONCE):
        span = slice(start, start + _ROWS_AT_ONCE)
        part = predictive.part(span)
        own = natural if natural.shape[-1] == 1 else natural[:, span]
        yield span, part, *_rule(part, own, [cut[span] for cut in cuts])
