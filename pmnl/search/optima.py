"""Sort the ends of many searches into distinct optima."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pmnl.search.newton import Descent
from pmnl.search.problem import TINY, Problem
from pmnl.search.steps import without

SAME = 2e-3  # in the objective: twice what the verdict on one search allows
TIED = 1e-4  # so that the one nearer the start wins
_ISOLATED, _SHORT = 1e-9, 0.02  # the least curvature at unit diagonal; a last step, in sizes
_ALIKE = 0.02  # in each term of the objective, for two optima that are roughly converged
_WITHIN_REACH = 10.0  # an unsettled search this near the best is on its way to an optimum
AGREEING = 5 * SAME  # for searches that have only roughly converged
_FIRM = 1e3  # in sizes: a longer standard error means that the coordinate has no effect
_LAST_DIGIT, _NUDGES = 4e-16, 6  # a relative change of two units in the last place; how many


class Ends(NamedTuple):
    """Where searches ended. One is `isolated` if it settled where the function curves every way,
    and `degenerate` if it only follows a few rows into a spike."""

    points: np.ndarray
    values: np.ndarray
    hessians: np.ndarray
    iterations: np.ndarray
    settled: np.ndarray
    isolated: np.ndarray
    degenerate: np.ndarray

    @property
    def eligible(self) -> np.ndarray:
        """The values, or infinity for those that cannot win."""
        barred = self.degenerate & (~self.degenerate & np.isfinite(self.values)).any()
        return np.where(barred, np.inf, self.values)

    @property
    def best(self) -> float:
        return float(self.eligible.min())

    def leaders(self, count: int) -> np.ndarray:
        """A point for each of the best few values."""
        values = self.eligible
        order = np.argsort(values, kind="stable")
        return self.points[order[np.diff(values[order], prepend=-np.inf) > AGREEING][:count]]


def gathered(parts: Sequence[Ends]) -> Ends:
    return Ends(*map(np.concatenate, zip(*parts, strict=True)))


@np.errstate(all="ignore")
def ends_of(problem: Problem, found: Descent) -> Ends:
    points, values, gradients, hessians = found.states
    finite, held = found.states.finite, problem.pressed(points, gradients)
    isolated = found.settled & found.convex & finite
    isolated &= (np.abs(found.steps) < _SHORT * problem.sizes(points)).all(1)
    if isolated.any() and problem.size:
        own = without(hessians[isolated], held[isolated])
        units = np.maximum(np.abs(own.diagonal(0, 1, 2)), TINY) ** -0.5
        scaled = own * units[:, None] * units[:, :, None]
        firm = (units < _FIRM * problem.sizes(points[isolated])) | held[isolated]
        isolated[isolated] = (np.linalg.eigvalsh(scaled)[:, 0] > _ISOLATED) & firm.all(1)
    values = np.where(finite, values, np.inf)
    degenerate = problem.degenerate(points, found.settled) & finite
    return Ends(points, values, hessians, found.iterations, found.settled, isolated, degenerate)


class Optima(NamedTuple):
    """Distinct optima, best first, with the number of starts that reached each.

    One of the `twins` has the same fitted distributions as an optimum before it.
    """

    points: np.ndarray
    values: np.ndarray
    counts: np.ndarray
    twins: np.ndarray

    @classmethod
    def only(cls, point: np.ndarray, value: float) -> "Optima":
        return cls(point[None], np.array([value]), np.ones(1, int), np.zeros(1, bool))

    def take(self, rows: np.ndarray | slice) -> "Optima":
        return Optima(*(part[rows] for part in self))


def levels(values: np.ndarray, blur: float = 0.0) -> np.ndarray:
    """Number the values from 0 upward, with one number for those that count as equal."""
    numbers, number, level = np.zeros(len(values), int), -1, -np.inf
    for k in np.argsort(values, kind="stable").tolist():
        if values[k] > level + SAME + blur:
            number, level = number + 1, values[k]
        numbers[k] = number
    return numbers


def blur_at(problem: Problem, point: np.ndarray) -> float:
    """How far a point's last digits move its value, which matters on data with little noise."""
    nudges = 1 + _LAST_DIGIT * np.sin(np.outer(np.arange(_NUDGES), 1 + np.arange(len(point)) ** 2))
    return float(np.nan_to_num(3 * np.ptp(problem(problem.clip(point * nudges), 0)[0]), posinf=0.0))


def distances(problem: Problem, points: np.ndarray, start: np.ndarray) -> np.ndarray:
    return ((problem.warped(points) - problem.warped(start)) ** 2).sum(-1)


@np.errstate(all="ignore")
def classify(problem: Problem, ends: Ends, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each end, the end that stands for its optimum, or -1; and whether that is a twin.

    Among ends of equal value, the one nearest the `start` comes first. On a plateau or a ridge it
    stands for them all.
    """
    values = ends.eligible
    usable = np.flatnonzero(
        np.isfinite(values) & (ends.settled | (values < values.min() + _WITHIN_REACH))
    )
    leaders, twins = np.full(len(values), -1), np.zeros(len(values), bool)
    numbers, away = levels(values[usable], problem.blur), distances(problem, ends.points, start)
    for number in range(numbers.max(initial=-1) + 1):
        group = usable[numbers == number]
        if len(group) > 1:
            # One that is still on its way to a limit will get there.
            margins = np.where(ends.isolated[group], TIED, SAME / 2) + problem.blur
            group = group[np.lexsort([away[group], values[group] > values[group].min() + margins])]
        leaders[group] = first = group[0]
        apart = group[ends.isolated[group] & ends.isolated[first]]
        while len(apart) > 1:
            steps = ends.points[apart] - ends.points[apart[0]]
            apart = apart[((steps @ ends.hessians[apart[0]]) * steps).sum(1) > 1]
            leaders[apart] = apart[:1]
        if len(others := np.unique(leaders[group[leaders[group] != first]])):
            terms = problem.terms(ends.points[[first, *others]])
            twins[others] = np.abs(terms[1:] - terms[0]).max(1, initial=0.0) < _ALIKE + problem.blur
    return leaders, twins[leaders] & (leaders >= 0)


def distinct(problem: Problem, ends: Ends, start: np.ndarray) -> tuple[Optima, np.ndarray]:
    """The optima, and which of the ends each is."""
    leaders, twins = classify(problem, ends, start)
    chosen, counts = np.unique(leaders[leaders >= 0], return_counts=True)
    values = ends.values[chosen]
    order = np.lexsort(
        [
            distances(problem, ends.points[chosen], start),
            twins[chosen],
            levels(values, problem.blur),
        ]
    )
    chosen = chosen[order]
    return Optima(ends.points[chosen], values[order], counts[order], twins[chosen]), chosen
