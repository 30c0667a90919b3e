"""A Hessian from an exact gradient, for objectives whose second derivatives have no short form."""

from collections.abc import Callable

import numpy as np

_STEP = 3e-4  # conditional standard errors
# A firm Hessian is kept within this squared distance in standard errors, and this share of each
# coordinate's size: along a weak coordinate the curvature changes within a standard error.
_SAME, _SAME_SHARE = 1e-4, 5e-4
_NEAR = 1e-2  # the squared Newton decrement within which the result may be reported
# Least eigenvalues at unit diagonal: for a Hessian to be kept, and for one-sided steps to suffice.
_FIRM, _VERY_FIRM = 1e-3, 0.05

# From a point to the gradient's change since the centre.
Change = Callable[[np.ndarray], np.ndarray]


def _least_eigenvalue(hessian: np.ndarray) -> float:
    """At unit diagonal."""
    scale = np.sqrt(np.abs(hessian.diagonal())) + 1e-300
    return float(np.linalg.eigvalsh(hessian / scale / scale[:, None])[0])


class DifferencedHessian:
    """Differences whose steps adapt to the curvature, and are central close to an optimum.

    With `ample` data the objective is so nearly quadratic that one side usually serves.
    """

    def __init__(self, box: tuple[np.ndarray, np.ndarray], has_units: np.ndarray, ample: bool):
        self.box, self.has_units, self.ample = box, has_units, ample
        self.settled: tuple[np.ndarray, np.ndarray] | None = None
        self._steps = self._sizes = np.empty(0)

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
            for _ in range(4):
                for step in (steps[i], -steps[i]):
                    rows[i], used[i] = self._column(change, point, i, step), step
                    if not (undefined := np.isnan(rows[i]).any()):
                        break
                ideal = np.fmin(_STEP / np.sqrt(np.abs(rows[i, i])), longest[i])
                steps[i] = max(ideal, 1e-11 * abs(point[i]))
                if undefined or 1 / 30 < abs(used[i]) / steps[i] < 30:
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
            self._steps = 1e-5 * self._sizes
            self._sizes[self.has_units & (point == 0)] = 1e3
        sizes = np.where(self.has_units, np.maximum(np.abs(point), self._sizes), 1.0)
        if self.settled is not None:
            step, known = point - self.settled[0], self.settled[1] + prior
            # Beside a curved ridge, a step can remove all the curvature that there seemed to be.
            share = min(_SAME_SHARE, _least_eigenvalue(known) / 50)
            if step @ known @ step < _SAME and (np.abs(step) <= share * sizes).all():
                return known
        longest = np.where(self.has_units, 1e-3, 1e-4) * sizes
        rows, used, steps = self._one_sided(change, point, longest)
        if not learn:
            return (rows + rows.T) / 2 + prior
        self._steps = steps
        scale = np.sqrt(np.abs((rows + prior).diagonal())) + 1e-300

        def firmness() -> float:
            whole = (rows + rows.T) / 2 + prior
            tight = np.isfinite(whole).all() and (_STEP / scale < 10 * longest).all()
            return _least_eigenvalue(whole) if tight else 0.0

        inside = (point > self.box[0]) & (point < self.box[1])
        if ((gradient / scale)[inside] ** 2).sum() < _NEAR:
            if not (self.ample and firmness() > _VERY_FIRM):
                back = np.array([self._column(change, point, i, -h) for i, h in enumerate(used)])
                rows = np.where(np.isnan(back), rows, (rows + back) / 2)
            if firmness() > _FIRM:
                self.settled = (point, (rows + rows.T) / 2)
        return (rows + rows.T) / 2 + prior


class Secant:
    """A function whose Hessian is taken once, and then corrected from each new gradient by the
    symmetric rank-one formula (Nocedal and Wright 2006, section 6.2)."""

    def __init__(self, function: Callable[..., list[np.ndarray]]):
        self.function = function
        self._last: tuple[np.ndarray, ...] = ()

    def __call__(self, point: np.ndarray) -> list[np.ndarray]:
        value, gradient, *taken = self.function(point, 1 if self._last else 2)
        if taken:
            self._last = (point, gradient, *taken)
        before, slopes, hessian = self._last
        step = point - before
        miss = gradient - slopes - hessian @ step
        if np.isfinite(value + miss.sum()):
            if abs(miss @ step) > 1e-6 * np.abs(miss * step).sum():
                hessian = hessian + np.outer(miss, miss) / (miss @ step)
            self._last = (point, gradient, hessian)
        return [value, gradient, hessian]
