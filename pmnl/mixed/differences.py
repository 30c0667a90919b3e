"""A Hessian from an exact gradient, for objectives whose second derivatives have no short form."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

_STEP = 3e-4  # conditional standard errors
# A firm Hessian is kept within this squared distance in standard errors, and this share of each
# coordinate's size: along a weak coordinate the curvature changes within a standard error.
_SAME, _SAME_SHARE = 1e-4, 5e-4
_NEAR = 1e-2  # the squared Newton decrement within which the result may be reported
# Least eigenvalues at unit diagonal: for a Hessian to be kept, and for one-sided steps to suffice.
_FIRM, _VERY_FIRM = 1e-3, 0.05
_SHARE_OF_FIRMNESS = 1 / 50  # of the least eigenvalue: a relative step that leaves most of it
# Steps as shares of a coordinate's size. The first is a guess; past the longest, with units and
# without, truncation shows; and below the shortest, rounding does.
_FIRST, _LONGEST, _LONGEST_UNITLESS, _SHORTEST = 1e-5, 1e-3, 1e-4, 1e-11
_UNKNOWN_SIZE = 1e3  # for a coordinate at 0: so large that the curvature alone sets the step
_SIZE_OF_TYPICAL = 10.0  # the search's `typical` is about a tenth of a coordinate's size
_TRIES, _OFF = 4, 30.0  # a step is taken again while it is off the ideal by this factor
_TIGHT = 10.0  # longest steps, within which the ideal one must lie for a Hessian to be firm
_TINY = 1e-300  # keeps a scale from being 0

# From a point to the gradient's change since the centre.
Change = Callable[[np.ndarray], np.ndarray]


class Differences(NamedTuple):
    """The arguments of a `DifferencedHessian`."""

    box: tuple[np.ndarray, np.ndarray]
    has_units: np.ndarray
    ample: bool


def _least_eigenvalue(hessian: np.ndarray) -> float:
    """At unit diagonal."""
    scale = np.sqrt(np.abs(hessian.diagonal())) + _TINY
    return float(np.linalg.eigvalsh(hessian / scale / scale[:, None])[0])


class DifferencedHessian:
    """Differences whose steps adapt to the curvature, and are central close to an optimum.

    With `ample` data the objective is so nearly quadratic that one side usually serves.
    """

    def __init__(self, box: tuple[np.ndarray, np.ndarray], has_units: np.ndarray, ample: bool):
        self.box, self.has_units, self.ample = box, has_units, ample
        self.settled: tuple[np.ndarray, np.ndarray] | None = None
        self._steps = self._sizes = np.empty(0)

    def _longest(self, sizes: np.ndarray) -> np.ndarray:
        return np.where(self.has_units, _LONGEST, _LONGEST_UNITLESS) * sizes

    @np.errstate(all="ignore")
    def around(
        self, point: np.ndarray, root: np.ndarray, typical: np.ndarray, prior: np.ndarray
    ) -> Self:
        """Learn from an optimum's covariance, ``root @ root.T``, what a search would have."""
        sizes = np.maximum(np.abs(point), _SIZE_OF_TYPICAL * typical)
        self._sizes = np.where(self.has_units, sizes, 1.0)
        self._steps, se = self._longest(self._sizes), np.hypot.reduce(root, axis=1, initial=0.0)
        if not (free := se > 0).any() or not np.isfinite(root).all():
            return self
        inverse = np.linalg.pinv(root[free] / se[free, None]) / se[free]
        whole = inverse.T @ inverse
        own = whole - prior[free][:, free]
        ideal = np.fmin(_STEP / np.sqrt(np.abs(own.diagonal())), self._steps[free])
        self._steps[free] = np.maximum(ideal, _SHORTEST * np.abs(point[free]))
        if free.all() and np.isfinite(own).all() and _least_eigenvalue(whole) > _FIRM:
            self.settled = (point, own)
        return self

    def _column(self, change: Change, centre: np.ndarray, i: int, step: float) -> np.ndarray:
        point = centre.copy()
        point[i] += step
        if not self.box[0][i] <= point[i] <= self.box[1][i]:
            return np.full(len(point), np.nan)
        return change(point) / (point[i] - centre[i])

    def _one_sided(
        self, change: Change, point: np.ndarray, longest: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows, the signed steps that gave them, and the best steps for next time."""
        rows, used, steps = np.empty((len(point),) * 2), np.empty(len(point)), self._steps.copy()
        for i in range(len(point)):
            for _ in range(_TRIES):
                for step in (steps[i], -steps[i]):
                    rows[i], used[i] = self._column(change, point, i, step), step
                    if not (undefined := np.isnan(rows[i]).any()):
                        break
                ideal = np.fmin(_STEP / np.sqrt(np.abs(rows[i, i])), longest[i])
                steps[i] = max(ideal, _SHORTEST * abs(point[i]))
                if undefined or 1 / _OFF < abs(used[i]) / steps[i] < _OFF:
                    break
        return rows, used, steps

    def __call__(
        self,
        change: Change,
        point: np.ndarray,
        gradient: np.ndarray,
        prior: np.ndarray,
        learn: bool,
    ) -> np.ndarray:
        """The Hessian, with the known part `prior` added. Unless the call may `learn`, the result
        only steers a search, as along a profile, and later calls are unaffected."""
        if not len(self._sizes):
            self._sizes = np.where(self.has_units & (point != 0), np.abs(point), 1.0)
            self._steps = _FIRST * self._sizes
            self._sizes[self.has_units & (point == 0)] = _UNKNOWN_SIZE
        sizes = np.where(self.has_units, np.maximum(np.abs(point), self._sizes), 1.0)
        if self.settled is not None:
            step, known = point - self.settled[0], self.settled[1] + prior
            # Beside a curved ridge, a step can remove all the curvature that there seemed to be.
            share = min(_SAME_SHARE, _least_eigenvalue(known) * _SHARE_OF_FIRMNESS)
            if step @ known @ step < _SAME and (np.abs(step) <= share * sizes).all():
                return known
        longest = self._longest(sizes)
        rows, used, steps = self._one_sided(change, point, longest)
        if not learn:
            return (rows + rows.T) / 2 + prior
        self._steps = steps
        scale = np.sqrt(np.abs((rows + prior).diagonal())) + _TINY

        def firmness() -> float:
            whole = (rows + rows.T) / 2 + prior
            tight = np.isfinite(whole).all() and (_STEP / scale < _TIGHT * longest).all()
            return _least_eigenvalue(whole) if tight else 0.0

        inside = (point > self.box[0]) & (point < self.box[1])
        if ((gradient / scale)[inside] ** 2).sum() < _NEAR:
            if not (self.ample and firmness() > _VERY_FIRM):
                back = np.array([self._column(change, point, i, -h) for i, h in enumerate(used)])
                rows = np.where(np.isnan(back), rows, (rows + back) / 2)
            if firmness() > _FIRM:
                self.settled = (point, (rows + rows.T) / 2)
        return (rows + rows.T) / 2 + prior
