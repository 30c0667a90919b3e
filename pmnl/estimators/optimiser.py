"""The search for a minimum, and the verdict on it, which every optimising method shares."""

from dataclasses import replace

import numpy as np

from pmnl.errors import listing
from pmnl.estimators.base import Limit, Optimum
from pmnl.estimators.kinks import across_kinks
from pmnl.estimators.newton import Search, State, equilibrated, newton_step, single_threaded_blas
from pmnl.estimators.probes import Settled, settle, tangent
from pmnl.estimators.release import release
from pmnl.estimators.training import train
from pmnl.likelihood.objective import Objective
from pmnl.progress import progress

MAX_ITERATIONS = 5000
# On data with almost no noise, rounding alone keeps the squared Newton decrement near 1e-4.
_CONVERGED = 1e-3
# Past this many observations, the search starts on a sample of them.
LARGE, SAMPLE = 100_000, 8_000


def new_search(objective: Objective, typical: np.ndarray, steps: int = MAX_ITERATIONS) -> Search:
    has_units, observations = objective.coordinates.has_units, objective.dm.nobs
    return Search(objective, *objective.box, has_units, typical, observations, steps)


def typical_sizes(objective: Objective, start: np.ndarray) -> np.ndarray:
    return np.where(objective.coordinates.has_units, 0.1 * np.abs(start), 1.0)


def _problems(search: Search, state: State, moving: np.ndarray, names: np.ndarray) -> list[str]:
    if not moving.any():
        return []
    hessian = state.hessian[moving][:, moving]
    step, decrement, convex = newton_step(state.gradient[moving], hessian)
    values, vectors = equilibrated(hessian)
    spent = search.steps_left <= 0
    if decrement < _CONVERGED and values[0] > 1e-15 and not spent:
        return []
    sizes = search.magnitudes(state.point)[moving]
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


def _conclude(search: Search, objective: Objective, found: Settled, iterations: int) -> Optimum:
    state, limits, flat = found.state, found.limits, found.flat
    coordinates, point = objective.coordinates, state.point
    moving = ~coordinates.redundant
    moving[[*flat, *limits]] = False
    if search.boxed:
        # The slope by an SD is 0 at 0, so the search only approaches that bound.
        close = 1e-6 * np.fmin(np.abs(state.hessian.diagonal()) ** -0.5, search.magnitudes(point))
        for bound in (search.lower, search.upper):
            point = np.where(moving & (np.abs(point - bound) < close), bound, point)
        for i in np.flatnonzero(
            moving & ((point <= search.lower) | (point >= search.upper))
        ).tolist():
            limits[i] = Limit(i, 1 if point[i] >= search.upper[i] else -1, None)
            moving[i] = False
        for i, limit in limits.items():
            if abs(point[i]) >= coordinates.clamp[i]:  # the clamp stands for infinity
                back = np.outer([4, 2, 0], limit.side * (np.arange(len(point)) == i))
                limits[i] = replace(limit, path=point - back)
    problems = _problems(search, state, moving, np.array(coordinates.names))
    if not problems and (vague := [coordinates.names[i] for i in found.vague if moving[i]]):
        problems.append(
            f"The objective is almost level along {listing(vague)}, but neither flat nor at a "
            "limit that could be confirmed. The data may not determine it."
        )
    spread = np.zeros((len(point), int(moving.sum())))
    if moving.any():
        values, vectors = equilibrated(state.hessian[moving][:, moving])
        spread[moving] = vectors / np.sqrt(values) if values[0] > 0 else np.nan
    directions = np.zeros((len(point), len(flat)))
    for k, i in enumerate(flat):
        direction = tangent(state, i, moving)
        effects = np.abs(direction) * np.sqrt(np.abs(state.hessian.diagonal()))
        direction[moving & (effects <= 1e-6 * effects.max())] = 0.0
        directions[:, k] = direction * search.magnitudes(point)[i]
    return Optimum(
        objective=objective,
        point=point,
        value=state.value,
        spread=spread,
        flat=directions,
        limits=tuple(limits.values()),
        typical=search.typical,
        iterations=iterations,
        problems=tuple(problems),
    )


def _head_start(objective: Objective, start: np.ndarray, steps: int) -> Optimum | None:
    """On large data, the optimum of a sample, if it is an ordinary one."""
    if objective.dm.nobs <= LARGE or objective.dm.effects:
        return None
    options = (objective.priors, objective.constants, objective.sampling)
    rough = minimise(Objective(objective.dm.thinned(SAMPLE), *options), start, steps)
    return None if rough.problems or rough.limits or rough.flat.size else rough


@np.errstate(all="ignore")
def minimise(
    objective: Objective,
    start: np.ndarray,
    max_iterations: int = MAX_ITERATIONS,
    hint: np.ndarray | None = None,
) -> Optimum:
    """Find a minimum and judge it. The search begins at `hint` if that is better than `start`."""
    search = new_search(objective, typical_sizes(objective, start), max_iterations)
    with progress() as report, single_threaded_blas(len(start)):
        search.on_step = lambda: report(f"Optimising: step {max_iterations - search.steps_left}")
        if rough := _head_start(objective, start, max_iterations):
            hint, search.steps_left = rough.point, max_iterations - rough.iterations
        state = None if hint is None else search.at(search.clip(hint))
        if state is None or not (state.finite and (rough or state.value < objective(start, 0)[0])):
            state = search.at(start)
        if not state.finite:
            objective.refuse_start(start, [np.array(state.value), state.gradient, state.hessian])
        state = train(objective, search, state)
        if state.point is start and objective.spread_only.any():
            # With a residual SD of the wrong size, the first steps would go astray to offset it.
            state = search.descend(state, objective.spread_only, tolerance=0.1)
        search.calibrate(state)
        found = settle(search, state, ~objective.coordinates.redundant)
    optimum = _conclude(search, objective, found, max_iterations - search.steps_left)
    if objective.coordinates.redundant.any():
        return release(optimum, search, found.state)
    return across_kinks(optimum, search) if search.steps_left > 0 else optimum
