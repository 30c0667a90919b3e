"""The search for the minimum of a marginal objective."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from pmnl.backend.kernel import compiling_when_due
from pmnl.backend.work import Stopwatch
from pmnl.estimators.adaptors.problems import scaled_problem
from pmnl.estimators.adaptors.spikes import collapsed
from pmnl.estimators.base import Optimum
from pmnl.estimators.marginal.pooled import Pooled
from pmnl.estimators.optimiser import budget_after, minimise
from pmnl.findings import fault
from pmnl.likelihood.objective import Objective
from pmnl.mixed.integrals import Gaussian
from pmnl.mixed.marginal import Marginal
from pmnl.mixed.memory import Evaluation, SingularModeError, Trail
from pmnl.progress import progress
from pmnl.search.exploration import STEPS
from pmnl.search.newton import descend
from pmnl.search.optima import TIED, Optima, distances, levels

_UNITS_FOR_ROUGH = 8  # for each coordinate
_ROUGH_STEPS, _ROUGH_TOLERANCE = 40, 1e-5  # enough that one or two exact steps finish
_TRIAL_TOLERANCE, _PROMISING = 0.1, 5.0  # in the objective, for a start after the first
_RIDGE = 1.0  # as much curvature again as a standardised effect's own distribution gives
_CRUDE_STEPS, _CRUDE_TOLERANCE = 100, 1e-2  # that approximation only has to give a start
# Two evaluations are at the same modes if they differ by less than this, plus this share.
_SAME_MODES, _ROUNDING = 1e-6, 1e-11


def _rough_descent(
    objective: Marginal, start: np.ndarray, by_scores: bool, tolerance: float, steps: int
) -> tuple[np.ndarray | None, int]:
    """With the units' squared scores for a Hessian, or else with secants."""
    problem = scaled_problem(objective, start)
    problem.function = objective.rough if by_scores else objective
    with progress() as report:
        problem.watch = lambda: report("Optimising")
        state = problem.at(start[None])
        if not state.finite[0]:
            return None, 0
        found = descend(problem, state, tolerance=tolerance, most=steps, secants=not by_scores)
    return found.states.points[0], int(found.iterations[0])


def _approach(objective: Marginal, start: np.ndarray, steps: int) -> tuple[np.ndarray | None, int]:
    """With many units or rows, get near the optimum on steps that need no differences."""
    joint = objective.joint
    by_scores = joint.pattern.units >= _UNITS_FOR_ROUGH * len(start) and all(
        p.width for p in joint.summands
    )
    if not len(start) or not (by_scores or objective.is_large):
        return None, 0
    return _rough_descent(objective, start, by_scores, _ROUGH_TOLERANCE, steps)


def _agrees(objective: Marginal, from_zero: Evaluation) -> bool:
    gap = abs(from_zero.value + objective.log_likelihood(from_zero.point))
    return gap < _SAME_MODES + _ROUNDING * abs(from_zero.value)


def _minimise(
    criterion: Marginal, start: np.ndarray, max_iterations: int, stops_at_singular: bool
) -> Optimum:
    """Minimise, and make sure that the value is the one that modes sought from zero give."""
    objective = criterion.searching(stops_at_singular)
    trail = objective.memory
    assert isinstance(trail, Trail)
    hint, used = _approach(objective, start, min(_ROUGH_STEPS, max_iterations // 2))
    if hint is not None and objective.is_large:
        # Among many levels a few have two modes. Changing them now saves starting over.
        from_zero = objective.evaluate(hint, None)
        if np.isfinite(from_zero.value) and not _agrees(objective, from_zero):
            trail.restart(from_zero)
            closer, more = _approach(objective, hint, min(_ROUGH_STEPS, max_iterations // 4))
            hint, used = closer, used + more
    found = minimise(objective, start, max_iterations - used, hint)
    from_zero = objective.evaluate(found.point, None)
    if not _agrees(objective, from_zero):
        # Some effects have two modes. Only a search from zero each time is a function of the point.
        used += found.iterations
        trail.restart(None)
        hint = found.point if np.isfinite(from_zero.value) else None
        found = minimise(objective, start, max(1, max_iterations - used), hint)
        from_zero = objective.evaluate(found.point, None)
    problems = found.problems
    if problems and trail.failures is not None:
        where = objective.describe(trail.failures)
        message = f"Nearby, the random effects of {where} have no well-defined mode."
        problems += (fault("no_effect_mode", message),)
    anchored = criterion.fixed_at(from_zero, found.root, found.typical, trail.from_zero)
    return replace(found, objective=anchored, iterations=used + found.iterations, problems=problems)


def _past_singular(objective: Marginal, start: np.ndarray) -> np.ndarray:
    """Near the optimum of a cruder approximation, which singular modes do not draw in."""
    rule = Gaussian(objective.integral.expected, _RIDGE)
    crude = Marginal(objective.dm, rule, objective.priors, objective.constants, objective.sampling)
    point = _rough_descent(crude.searching(), start, True, _CRUDE_TOLERANCE, _CRUDE_STEPS)[0]
    return (
        point if point is not None and np.isfinite(objective.evaluate(point, None).value) else start
    )


def _search(objective: Marginal, start: np.ndarray, max_iterations: int) -> Optimum:
    """A search that is drawn to a singular mode starts once more, from beyond those."""
    effects = objective.dm.effects
    assert effects is not None
    normal = all(effect.is_normal for effect in effects.graph.effects.values())
    stops = normal and len(effects.groups) == 1 and objective.integral.follows_modes
    with suppress(SingularModeError):
        return _minimise(objective, start, max_iterations, stops)
    try:
        return _minimise(objective, start := _past_singular(objective, start), max_iterations, True)
    except SingularModeError as error:
        problem = fault(
            "singular_effect_mode",
            f"The search ran into a flaw of the approximation: the random effects of "
            f"{objective.describe(error.units)} have a mode with almost no curvature. Start "
            "elsewhere, or use GridQuadrature() or MCMC().",
        )
    return replace(_minimise(objective, start, 1, False), problems=(problem,))


def _best_start(objective: Marginal, points: list[np.ndarray]) -> np.ndarray | None:
    values = [objective.evaluate(x, None).value - objective.log_base(x) for x in points]
    return points[np.nanargmin(values)] if np.isfinite(values).any() else None


def _if_promising(objective: Marginal, start: np.ndarray, best: float) -> np.ndarray | None:
    """The start, if a few rough steps from it come near the `best` value."""
    objective = objective.searching()
    point = _rough_descent(objective, start, False, _TRIAL_TOLERANCE, _ROUGH_STEPS)[0]
    is_promising = point is not None and objective(point, 0)[0] < best + _PROMISING
    return start if is_promising else None


def _best_of(
    objective: Marginal, pooled: Pooled, found: list[Optimum], counts: list[int]
) -> Optimum:
    points, values = np.array([x.point for x in found]), np.array([x.value for x in found])
    # Where a search failed, Laplace's approximation may be at a singular mode, and mean nothing.
    barred = collapsed(objective, points, np.ones(len(found), bool))
    barred |= [bool(x.problems) for x in found]
    values[barred & ~barred.all()] = np.inf
    order = np.lexsort(
        [distances(pooled.problem, points, pooled.start), values > values.min() + TIED]
    )
    order = order[np.isfinite(values[order])] if np.isfinite(values).any() else order[:1]
    numbers = levels(values[order])
    rows = order[np.unique(numbers, return_index=True)[1]]
    totals = np.bincount(numbers, np.array(counts)[order]).astype(int)
    every = Optima(points[rows], values[rows], totals, np.zeros(len(rows), bool))
    return replace(found[order[0]], optima=every, tried=pooled.tried)


def _from_pooled(objective: Marginal, start: np.ndarray, max_iterations: int) -> Optimum:
    """Search from each promising basin of the pooled fit, and from the start's own."""
    pooled, watch, budget = Pooled(objective, start), Stopwatch(), np.inf
    found: list[Optimum] = []
    counts: list[int] = []
    for points, count in pooled.basins():
        point = _best_start(objective, points) if watch() < budget else None
        if point is not None and found:
            best = min(np.inf if x.problems else x.value for x in found)
            point = _if_promising(objective, point, best)
        if point is not None:
            found.append(_search(objective, point, max_iterations))
            counts.append(count)
            budget = min(budget, watch() + budget_after(watch()))
    return (
        _best_of(objective, pooled, found, counts)
        if found
        else _search(objective, start, max_iterations)
    )


@np.errstate(all="ignore")
def minimise_marginal(
    objective: Marginal, start: np.ndarray, max_iterations: int, search: str = "auto"
) -> Optimum:
    watch, at_median = Stopwatch(), Objective.__call__(objective, start, 1)
    is_global = search == "auto" and max_iterations > STEPS and len(start) > 0
    is_global &= (
        np.isfinite(at_median[0] + at_median[1].sum()) and not objective.coordinates.redundant.any()
    )
    with progress(), compiling_when_due():
        found = (_from_pooled if is_global else _search)(objective, start, max_iterations)
    return replace(found, work=watch())
