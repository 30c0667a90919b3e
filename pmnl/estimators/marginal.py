"""What the methods that integrate random effects out have in common."""

from abc import abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from pmnl.errors import InputError, check_count
from pmnl.estimators.base import Method, Optimum, Values
from pmnl.estimators.optimiser import MAX_ITERATIONS, minimise, new_search, typical_sizes
from pmnl.likelihood.data_model import DataModel
from pmnl.likelihood.differences import Secant
from pmnl.likelihood.integrals import EvenGrid, Gaussian, Rule
from pmnl.likelihood.marginal import Evaluation, HoleError, Marginal
from pmnl.likelihood.objective import Objective

_UNITS_FOR_ROUGH = 8  # for each coordinate
_ROUGH_STEPS = 40
_RIDGE = 1.0


def _approach(objective: Marginal, start: np.ndarray, steps: int) -> tuple[np.ndarray | None, int]:
    """With many units or rows, get near the optimum on steps that need no differences."""
    joint, search = objective.joint, new_search(objective, typical_sizes(objective, start), steps)
    if not len(start):
        return None, 0
    if joint.pattern.units >= _UNITS_FOR_ROUGH * len(start) and all(p.width for p in joint.parts):
        search.function = objective.rough
    elif objective.is_large:
        search.function = Secant(objective)
    else:
        return None, 0
    state = search.at(start)
    if not state.finite:
        return None, 0
    search.calibrate(state)
    state = search.descend(state, np.ones(len(start), bool), tolerance=1e-5, most=steps)
    return state.point, steps - search.steps_left


def _agrees(objective: Marginal, cold: Evaluation) -> bool:
    gap = abs(cold.value + objective.log_likelihood(cold.point))
    return gap < 1e-6 + 1e-11 * abs(cold.value)


def _minimise(objective: Marginal, start: np.ndarray, max_iterations: int) -> Optimum:
    """Minimise, and make sure that the value is the one that a cold evaluation gives."""
    hint, used = _approach(objective, start, min(_ROUGH_STEPS, max_iterations // 2))
    if hint is not None and objective.is_large:
        # Among many levels a few have two modes. Changing to the cold ones now saves starting over.
        cold = objective.evaluate(hint, None)
        if np.isfinite(cold.value) and not _agrees(objective, cold):
            objective.restart(cold)
            closer, more = _approach(objective, hint, min(_ROUGH_STEPS, max_iterations // 4))
            hint, used = closer, used + more
    found = minimise(objective, start, max_iterations - used, hint)
    cold = objective.evaluate(found.point, None)
    if not _agrees(objective, cold):
        # Some effects have two modes. Only a search from zero each time is a function of the point.
        used += found.iterations
        objective.restart(None)
        hint = found.point if np.isfinite(cold.value) else None
        found = minimise(objective, start, max(1, max_iterations - used), hint)
        cold = objective.evaluate(found.point, None)
    objective.anchor, objective.frozen = cold, True
    problems = found.problems
    if problems and objective.troubled is not None:
        where = objective.describe(objective.troubled)
        problems += (f"Nearby, the random effects of {where} have no well-defined mode.",)
    return replace(found, iterations=used + found.iterations, problems=problems)


def _past_holes(objective: Marginal, start: np.ndarray) -> np.ndarray:
    """Near the optimum of a cruder approximation that has no holes."""
    rule = Gaussian(objective.integral.expected, _RIDGE)
    crude = Marginal(objective.dm, rule, objective.priors, objective.constants, objective.sampling)
    search = new_search(crude, typical_sizes(crude, start))
    search.function = crude.rough
    state = search.at(start)
    search.calibrate(state)
    if state.finite:
        state = search.descend(state, np.ones(len(start), bool), tolerance=1e-2, most=100)
    return state.point if np.isfinite(objective.evaluate(state.point, None).value) else start


def minimise_marginal(objective: Marginal, start: np.ndarray, max_iterations: int) -> Optimum:
    """A search that falls into a hole starts once more, from beyond the holes."""
    effects = objective.dm.effects
    assert effects is not None
    normal = all(effect.is_normal for effect in effects.graph.effects.values())
    objective.wary = (
        normal and len(effects.groups) == 1 and not isinstance(objective.integral, EvenGrid)
    )
    try:
        return _minimise(objective, start, max_iterations)
    except HoleError:
        objective.forget()
    try:
        return _minimise(objective, start := _past_holes(objective, start), max_iterations)
    except HoleError as hole:
        problem = (
            f"The search ran into a flaw of the approximation: the random effects of "
            f"{objective.describe(hole.units)} have a mode with almost no curvature. Start "
            "elsewhere, or use GridQuadrature() or MCMC()."
        )
    objective.forget()
    objective.wary = False
    return replace(_minimise(objective, start, 1), problems=(problem,))


@dataclass(frozen=True, kw_only=True)
class MarginalMethod(Method):
    """With `priors`, their log-density is added to the marginal log-likelihood, as in `MAP`."""

    priors: bool = False
    max_iterations: int = MAX_ITERATIONS

    def __post_init__(self) -> None:
        check_count("max_iterations", self.max_iterations)

    @abstractmethod
    def integral(self, dm: DataModel) -> Rule:
        """The way to integrate; raises if it cannot serve the model."""

    def estimate(self, dm: DataModel, start: Values, constants: Values) -> Optimum:
        if self.priors and all(p is None for p in dm.model.fixed_effects.priors.values()):
            raise InputError("`priors=True` needs a prior on at least one parameter.")
        if dm.effects is None:  # nothing to integrate, so every approximation is exact
            plain = Objective(dm, self.priors, constants)
            return minimise(plain, plain.starting_point(start), self.max_iterations)
        objective = Marginal(dm, self.integral(dm), self.priors, constants)
        return minimise_marginal(objective, objective.starting_point(start), self.max_iterations)
