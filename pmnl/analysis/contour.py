"""The quick way to profile intervals: solve for all their ends at once.

An end is where a quantity is extreme on a contour of the objective. Newton's method on those
conditions (Venzon and Moolgavkar 1988) takes a few steps from the Wald ends, and one batched
evaluation serves every end. Ends that it cannot vouch for are left to `walk`.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from pmnl.backend import operations as ops
from pmnl.backend.composite import Composite
from pmnl.backend.expressions import Expr
from pmnl.estimators.base import Optimum

_STEPS, _SECANT_STEPS, _SHORT = 12, 25, 1e-3
_NUMBERS_AT_ONCE = 2**22


class Ends(NamedTuple):
    """For each expression and side: its value, NaN where not found, and the coordinates there."""

    values: np.ndarray
    points: np.ndarray


@np.errstate(all="ignore")
def solve_ends(optimum: Optimum, quantities: Sequence[Expr], radius: Any) -> Ends:
    """The low and high ends of expressions of the coordinates, at one `radius` or one for each."""
    size, count = len(optimum.point), len(quantities)
    found = Ends(np.full((count, 2), np.nan), np.full((count, 2, size), np.nan))
    unusual = (
        optimum.held or optimum.limits or optimum.flat.size or optimum.problems or optimum.kinked
    )
    if unusual or not size:
        return found
    step, radii = max(1, _NUMBERS_AT_ONCE // (2 * size * size)), np.zeros(count) + radius
    for span in (slice(k, k + step) for k in range(0, count, step)):
        with suppress(np.linalg.LinAlgError):
            values, points = _solve(optimum, quantities[span], np.repeat(radii[span], 2))
            found.values[span], found.points[span] = (
                values.reshape(-1, 2),
                points.reshape(-1, 2, size),
            )
    return found


class _Standardised:
    """The objective's rise and derivatives at some positions, in standard errors from the optimum.

    Where a Hessian costs many gradients, each position's starts as the optimum's and is corrected
    from its own steps by the least change (Powell 1970). One that has not moved is left alone.
    """

    def __init__(self, optimum: Optimum, count: int):
        self.optimum, size = optimum, len(optimum.point)
        self.positions, self.rises = np.zeros((count, size)), np.zeros(count)
        self.gradients, self.hessians = (
            np.zeros((count, size)),
            np.tile(np.eye(size), (count, 1, 1)),
        )

    def __call__(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        optimum, spread = self.optimum, self.optimum.spread
        points = optimum.point + positions @ spread.T
        if optimum.objective.has_hessian:
            values, gradients, hessians = optimum.objective(points)
            return values - optimum.value, gradients @ spread, spread.T @ hessians @ spread
        for k in np.flatnonzero((positions != self.positions).any(axis=1)):
            value, gradient = optimum.objective(points[k], 1)
            step, gradient = positions[k] - self.positions[k], gradient @ spread
            miss, along = (
                gradient - self.gradients[k] - self.hessians[k] @ step,
                step / (step @ step),
            )
            half = np.outer(miss - (miss @ step) * along / 2, along)
            self.hessians[k] += half + half.T
            self.positions[k], self.rises[k] = positions[k], value - optimum.value
            self.gradients[k] = gradient
        return self.rises, self.gradients, self.hessians


def _solve(
    optimum: Optimum, quantities: Sequence[Expr], radius: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    spread, size, count = optimum.spread, len(optimum.point), 2 * len(quantities)
    sides = np.tile([-1.0, 1.0], len(quantities))
    values, slopes, bends = np.zeros(count), np.zeros((count, size)), np.zeros((count, size, size))
    plain = np.array([k for k in range(count) if quantities[k // 2].op is ops.INPUT], int)
    columns = np.array([quantities[k // 2].value for k in plain], int)
    slopes[plain] = spread[columns]
    curved = {
        Composite(q, [], (), size): np.flatnonzero(np.repeat([x is q for x in quantities], 2))
        for q in dict.fromkeys(quantities)
        if q.op is not ops.INPUT
    }

    def update(points: np.ndarray) -> None:
        """The quantities and their derivatives, in units where the Hessian at the optimum is I."""
        values[plain] = points[plain, columns]
        for function, own in curved.items():
            values[own], gradient, hessian = function(points[own], 2)
            slopes[own], bends[own] = gradient @ spread, spread.T @ hessian @ spread

    update(np.tile(optimum.point, (count, 1)))
    centres, unit = values.copy(), sides / np.linalg.norm(slopes, axis=1)
    positions, multipliers = (radius * unit)[:, None] * slopes, radius.copy()
    system, right = np.zeros((count, size + 1, size + 1)), np.zeros((count, size + 1, 1))
    alive, objective = np.ones(count, bool), _Standardised(optimum, count)
    for _ in range(_STEPS if optimum.objective.has_hessian else _SECANT_STEPS):
        points = optimum.point + positions @ spread.T
        rise, gradient, system[:, :size, :size] = objective(positions)
        update(points)
        normal, reached = unit[:, None] * slopes, np.sqrt(2 * rise)
        if curved:
            system[:, :size, :size] -= (multipliers * unit)[:, None, None] * bends
        system[:, :size, size], system[:, size, :size] = -normal, gradient
        right[:, :size, 0] = multipliers[:, None] * normal - gradient
        right[:, size, 0] = (radius - reached) * reached
        alive &= np.isfinite(system.sum(axis=(1, 2)) + right.sum(axis=(1, 2)))
        system[~alive], right[~alive] = np.eye(size + 1), 0.0
        change = np.linalg.solve(system, right)[..., 0]
        length = np.sqrt((change[:, :size] ** 2).sum(axis=1))
        if length.max() < _SHORT:
            break
        moving = (length >= _SHORT) | optimum.objective.has_hessian
        taken = change * (moving * np.minimum(1, radius / length))[:, None]
        positions += taken[:, :size]
        multipliers += taken[:, size]
    # What it leaves is of second order, so the last step needs no evaluation after it.
    ends = values + (slopes * change[:, :size]).sum(axis=1)
    low, high = optimum.objective.coordinates.box
    good = alive & (length < _SHORT) & (multipliers > 0) & ((low < points) & (points < high)).all(1)
    good &= ((ends - centres) * unit > 0) & ((ends - centres) * unit < 4 * radius)
    # The other parameters must be at a minimum, and well inside the range of the approximation.
    across = np.eye(size) - normal[:, :, None] * normal[:, None] / (normal**2).sum(1)[:, None, None]
    reduced = across @ system[:, :size, :size] @ across + np.eye(size) - across
    good[good] = np.linalg.eigvalsh(reduced[good])[:, 0] > 0.01
    return np.where(good, ends, np.nan), points + change[:, :size] @ spread.T
