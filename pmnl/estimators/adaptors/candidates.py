"""Points where an optimum could be, from the data's own scales, the bounds and the start."""

import numpy as np

from pmnl.estimators.adaptors.magnitudes import Magnitudes
from pmnl.estimators.adaptors.separable import Separable
from pmnl.likelihood.objective import Objective
from pmnl.search.problem import Problem

_WIDTHS = np.array([0.7, 1.5, 1.5, 3.0, 5.0])  # of a size's logarithm; each candidate takes one
# The shares of candidates that stay near the start; that spread between bounds, where there are
# two; that keep the start's sign; and that put a location among the data.
_NEAR_START, _IN_BOUNDS, _SAME_SIGN, _LOCATED = 0.2, 0.3, 0.7, 0.8


def around(
    start: np.ndarray, sizes: np.ndarray, has_units: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    """A step of 1 goes about one of the `sizes` away, and longer ones go many times it."""
    return start + np.where(has_units, sizes * np.sinh(steps), 1.5 * steps)


def within(
    points: np.ndarray, start: np.ndarray, box: tuple[np.ndarray, np.ndarray], steps: np.ndarray
) -> np.ndarray:
    """Past a bound, come as much nearer to it as the step was long."""
    for bound, beyond in ((box[0], points <= box[0]), (box[1], points >= box[1])):
        if beyond.any():
            points = np.where(beyond, bound + (start - bound) * np.exp(-np.abs(steps)), points)
    return points


class Spread:
    """Draws candidates. Linear coordinates are solved for later, and dispersions left alone."""

    def __init__(
        self, objective: Objective, problem: Problem, start: np.ndarray, sizes: Magnitudes
    ):
        self.problem, self.start, self.sizes = problem, start, sizes
        self._dispersions, inner = objective.dispersions, problem.inner
        self.searched = ~(self._dispersions | problem.fixed)
        if isinstance(inner, Separable):
            self.searched &= ~inner.linear
        self._signs = np.where(start < 0, -1.0, 1.0)
        self.likely = np.where(sizes.logged, sizes.logs, self._signs * np.exp(sizes.logs))
        self.likely = np.where(sizes.known & ~problem.fixed, self.likely, start)

    @np.errstate(all="ignore")
    def __call__(self, count: int, generator: np.random.Generator) -> np.ndarray:
        problem, start, sizes, shape = (
            self.problem,
            self.start,
            self.sizes,
            (count, len(self.start)),
        )
        noise, chances = generator.standard_normal(shape), generator.random((3, *shape))
        kinds, widths = generator.random((count, 1)), generator.choice(_WIDTHS, (count, 1))
        logs = sizes.logs + widths * noise
        points = np.where(chances[0] < _SAME_SIGN, self._signs, -self._signs) * np.exp(logs)
        points = np.where(
            problem.has_units, points, start * (chances[0] < 0.5) + np.minimum(widths, 2.0) * noise
        )
        points = np.where(sizes.logged, logs, points)
        for k, places in sizes.locations.items():
            among = np.interp(chances[1, :, k] * (len(places) - 1), np.arange(len(places)), places)
            # Now and then far outside them, as for a curve that has not yet turned.
            among += 0.03 * places.std() * np.sinh(3 * noise[:, k])
            points[:, k] = np.where(chances[2, :, k] < _LOCATED, among, points[:, k])
        steps = np.minimum(widths / 2, 1.5) * noise
        near = around(
            start,
            np.where(start == 0, 3 * problem.typical, np.abs(start)),
            problem.has_units,
            steps,
        )
        points = np.where(kinds < _NEAR_START, near, points)
        across = problem.lower + (problem.upper - problem.lower) * chances[1]
        points = np.where(
            (kinds > 1 - _IN_BOUNDS) & np.isfinite(across) & (problem.has_units | sizes.logged),
            across,
            points,
        )
        points = within(points, start, (problem.lower, problem.upper), steps)
        rest = np.where(np.arange(count)[:, None] % 4 < 2, self.likely, start)
        return np.where(self._dispersions | problem.fixed, rest, points)
