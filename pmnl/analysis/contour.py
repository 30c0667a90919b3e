"""The quick way to profile intervals: solve for all their ends at once.

An end is where a quantity is extreme on a contour of the objective. Newton's method on those
conditions (Venzon and Moolgavkar 1988) takes a few steps from the Wald ends, and one batched
evaluation serves every end. Ends that it cannot vouch for are left to `walk`.
"""

from collections.abc import Sequence

import numpy as np

from pmnl.backend import operations as ops
from pmnl.backend.composite import Composite
from pmnl.backend.expressions import Expr
from pmnl.estimators.base import Optimum

_STEPS = 12
_NUMBERS_AT_ONCE = 2**22


@np.errstate(all="ignore")
def solve_ends(optimum: Optimum, quantities: Sequence[Expr], radius: float) -> np.ndarray:
    """For each expression of the coordinates, its low and high end; NaN where not found."""
    size = len(optimum.point)
    unusual = (
        optimum.held or optimum.limits or optimum.flat.size or optimum.problems or optimum.kinked
    )
    if unusual or not size or not quantities:
        return np.full((len(quantities), 2), np.nan)
    step = max(1, _NUMBERS_AT_ONCE // (2 * size * size))
    chunks = (quantities[k : k + step] for k in range(0, len(quantities), step))
    return np.concatenate([_solve(optimum, chunk, radius) for chunk in chunks])


def _solve(optimum: Optimum, quantities: Sequence[Expr], radius: float) -> np.ndarray:
    spread, size, count = optimum.spread, len(optimum.point), 2 * len(quantities)
    sides = np.tile([-1.0, 1.0], len(quantities))
    values, slopes, bends = np.zeros(count), np.zeros((count, size)), np.zeros((count, size, size))
    plain = np.array([k for k in range(count) if quantities[k // 2].op is ops.INPUT], int)
    columns = np.array([quantities[k // 2].value for k in plain], int)
    slopes[plain] = spread[columns]
    curved = {
        k: Composite(q, [], (), size) for k, q in enumerate(quantities) if q.op is not ops.INPUT
    }

    def update(points: np.ndarray) -> None:
        """The quantities and their derivatives, in units where the Hessian at the optimum is I."""
        values[plain] = points[plain, columns]
        for k, function in curved.items():
            pair = slice(2 * k, 2 * k + 2)
            values[pair], gradient, hessian = function(points[pair], 2)
            slopes[pair], bends[pair] = gradient @ spread, spread.T @ hessian @ spread

    update(np.tile(optimum.point, (count, 1)))
    centres, unit = values.copy(), sides / np.linalg.norm(slopes, axis=1)
    positions, multipliers = radius * unit[:, None] * slopes, np.full(count, radius)
    system, right = np.zeros((count, size + 1, size + 1)), np.zeros((count, size + 1, 1))
    alive = np.ones(count, bool)
    for _ in range(_STEPS):
        points = optimum.point + positions @ spread.T
        value, gradient, hessian = optimum.objective(points)
        update(points)
        gradient, normal = gradient @ spread, unit[:, None] * slopes
        reached = np.sqrt(2 * (value - optimum.value))
        system[:, :size, :size] = spread.T @ hessian @ spread
        if curved:
            system[:, :size, :size] -= (multipliers * unit)[:, None, None] * bends
        system[:, :size, size], system[:, size, :size] = -normal, gradient
        right[:, :size, 0] = multipliers[:, None] * normal - gradient
        right[:, size, 0] = (radius - reached) * reached
        alive &= np.isfinite(system.sum(axis=(1, 2)) + right.sum(axis=(1, 2)))
        system[~alive], right[~alive] = np.eye(size + 1), 0.0
        try:
            change = np.linalg.solve(system, right)[..., 0]
        except np.linalg.LinAlgError:
            return np.full((len(quantities), 2), np.nan)
        length = np.sqrt((change[:, :size] ** 2).sum(axis=1))
        if length.max() < 1e-3:
            break
        change *= np.minimum(1, radius / length)[:, None]
        positions += change[:, :size]
        multipliers += change[:, size]
    # Convergence is quadratic, so the last step needs no evaluation after it.
    ends = values + (slopes * change[:, :size]).sum(axis=1)
    low, high = optimum.objective.coordinates.box
    good = alive & (length < 1e-3) & (multipliers > 0) & ((low < points) & (points < high)).all(1)
    good &= ((ends - centres) * unit > 0) & ((ends - centres) * unit < 4 * radius)
    # The other parameters must be at a minimum, and well inside the range of the approximation.
    across = np.eye(size) - normal[:, :, None] * normal[:, None] / (normal**2).sum(1)[:, None, None]
    reduced = across @ system[:, :size, :size] @ across + np.eye(size) - across
    good[good] = np.linalg.eigvalsh(reduced[good])[:, 0] > 0.01
    return np.where(good, ends, np.nan).reshape(-1, 2)
