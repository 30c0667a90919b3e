"""The verdict on the point where a search ended."""

import numpy as np

from pmnl.errors import listing
from pmnl.estimators.adaptors.separable import Separable
from pmnl.estimators.base import Optimum
from pmnl.likelihood.objective import Objective
from pmnl.search.limits import Limit, Settled, newton_step, tangent
from pmnl.search.optima import Optima
from pmnl.search.problem import Problem, States
from pmnl.search.steps import LEAST_CURVATURE, equilibrated

# On data with almost no noise, rounding alone keeps the squared Newton decrement near 1e-4.
_CONVERGED = 1e-3
_STEEP = 0.1  # a slope that remains where arithmetic ends
_MOST_ROUNDING = 0.01  # in the objective


def _problems(
    problem: Problem, state: States, moving: np.ndarray, names: np.ndarray, spent: bool
) -> list[str]:
    if not moving.any():
        return []
    hessian = state.hessians[0, moving][:, moving]
    step, decrement, convex = newton_step(state.gradients[0, moving], hessian)
    values, vectors = equilibrated(hessian)
    if decrement < _CONVERGED and values[0] > LEAST_CURVATURE and not spent:
        return []
    sizes = problem.sizes(state.points[0])[moving]
    weakest = np.abs(vectors[:, 0]) * np.sqrt(np.abs(hessian.diagonal()) + 1e-300)
    along = listing(names[moving][weakest > 0.2 * weakest.max()])
    pulled = listing([names[moving][np.argmax(np.abs(step) / sizes)]])
    if spent:
        return [f"The search used all of `max_iterations`; {pulled} was still moving."]
    if decrement >= _CONVERGED and (convex or values[0] > -1e-6):
        return [
            f"The search stopped where the objective still falls, most of all along {pulled}. The "
            "likelihood may be unbounded, not smooth, or undefined just beyond: try other start "
            "values, bounds or a log scale."
        ]
    if not convex:
        return [f"The search stopped at no minimum: the curvature along {along} is negative."]
    return [
        f"The objective has no measurable curvature along {along}, though it is not flat. "
        "Centre the covariates, or replace a step in the formulas by a smooth function."
    ]


def _endless(point: np.ndarray, i: int, side: int) -> Limit:
    """A limit that the coordinate approaches alone."""
    return Limit(i, side, point - np.outer([4, 2, 0], side * (np.arange(len(point)) == i)))


def _on_bounds(
    objective: Objective, problem: Problem, found: Settled, moving: np.ndarray
) -> np.ndarray:
    """Record the limits of coordinates that are at the box, and give the point exactly there."""
    point, limits, (low, high) = found.state.points[0], found.limits, problem.box
    # The slope by an SD is 0 at 0, so the search only approaches that bound.
    close = 1e-6 * np.fmin(np.abs(found.state.hessians[0].diagonal()) ** -0.5, problem.sizes(point))
    for bound in (low, high):
        point = np.where(moving & (np.abs(point - bound) < close), bound, point)
    for i in np.flatnonzero(moving & ((point <= low) | (point >= high))).tolist():
        limits[i], moving[i] = Limit(i, 1 if point[i] >= high[i] else -1, None), False
    for i, limit in limits.items():
        if limit.path is None and abs(point[i]) >= objective.coordinates.clamp[i]:
            limits[i] = _endless(point, i, limit.side)  # the clamp stands for infinity
    return point


def conclude(objective: Objective, problem: Problem, found: Settled, spent: bool) -> Optimum:
    """`spent` says that the search ran out of steps."""
    state, limits, flat, names = found.state, found.limits, found.flat, objective.coordinates.names
    moving, hessian = ~problem.fixed, found.state.hessians[0]
    moving[[*flat, *limits]] = False
    point = _on_bounds(objective, problem, found, moving)
    exact = problem.inner.fits_exactly(point) if isinstance(problem.inner, Separable) else None
    if exact is not None and exact not in limits:
        point, moving[exact] = point.copy(), False
        point[exact] *= not problem.has_units[exact]
        limits[exact] = (
            Limit(exact, -1, None) if problem.has_units[exact] else _endless(point, exact, -1)
        )
        problems = [
            f"The model fits the data exactly, so {names[exact]!r} is 0 and the likelihood has no "
            "maximum. The other estimates are those of the exact fit."
        ]
    elif len(
        runaway := np.flatnonzero(
            problem.pressed(point, state.gradients[0])
            & (np.abs(point) >= problem.overflow)
            & (np.abs(state.gradients[0]) > _STEEP)
        )
    ):
        problems = [
            f"The likelihood grows without limit along {listing(names[k] for k in runaway)}, as "
            "when an SD can shrink to 0 on rows that the model meets exactly. Give it a bound or a "
            "prior, or treat those rows as censored."
        ]
    elif problem.rounding(point[None])[0] > _MOST_ROUNDING:
        problems = [
            "The search stopped where the formulas lose their digits to rounding. Start elsewhere, "
            "or write them with log1p and expm1."
        ]
    else:
        problems = _problems(problem, state, moving, np.array(names), spent)
    if not problems and (vague := [names[i] for i in found.vague if moving[i]]):
        problems.append(
            f"The objective is almost level along {listing(vague)}, but neither flat nor at a "
            "limit that could be confirmed. The data may not determine it."
        )
    spread = np.zeros((len(point), int(moving.sum())))
    if moving.any():
        values, vectors = equilibrated(hessian[moving][:, moving])
        spread[moving] = vectors / np.sqrt(values) if values[0] > 0 else np.nan
    directions = np.zeros((len(point), len(flat)))
    for k, i in enumerate(flat):
        direction = tangent(hessian, i, moving)
        effects = np.abs(direction) * np.sqrt(np.abs(hessian.diagonal()))
        direction[moving & (effects <= 1e-6 * effects.max())] = 0.0
        directions[:, k] = direction * problem.sizes(point)[i]
    return Optimum(
        objective=objective,
        point=point,
        value=found.value,
        spread=spread,
        flat=directions,
        limits=tuple(limits.values()),
        centre=problem.centre,
        typical=problem.typical,
        iterations=found.iterations,
        problems=tuple(problems),
        optima=Optima.only(point, found.value),
    )
