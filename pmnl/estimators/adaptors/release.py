"""Standard errors for a fit with redundant weights.

The verdict is reached with the weights held. Then those that the data determine are released, so
that every standard error allows for the uncertainty in the function.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from pmnl.backend.composite import Composite
from pmnl.backend.expressions import PARAMETER, ZERO, variables
from pmnl.errors import listing
from pmnl.estimators.base import Optimum
from pmnl.findings import fault
from pmnl.likelihood.objective import Objective
from pmnl.search.problem import TINY, Problem, States
from pmnl.search.steps import LEAST_CURVATURE, equilibrated

# A weight is determined if, given those before it, its standard error is under ten times its size
# and its curvature is more than rounding.
_DETERMINED, _ROUNDING = 0.01, 1e-9
# The weights may mimic a parameter if they leave it less than this share of its curvature, and do
# if they leave less than this share of its derivatives.
_SUSPECT, _MIMICKED = 0.1, 1e-5
_DEPENDENT = 1e-11  # a relative singular value of the scores that is only rounding


def _eliminate(hessian: np.ndarray, among: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """Pivot in place on coordinates `among` while a curvature is above its floor. Mark them."""
    chosen = np.zeros_like(among)
    while (excess := np.where(among & ~chosen, hessian.diagonal() / floor, 0.0)).max() > 1:
        k = np.argmax(excess)
        hessian -= np.outer(hessian[k], hessian[k] / hessian[k, k])
        chosen[k] = True
    return chosen


def _mimicked(objective: Objective, point: np.ndarray, suspects: np.ndarray) -> dict[int, Any]:
    """Suspects that the weights can make up for, as in ``a * net(x)``, each with the direction.

    The Hessian shows this only at an exact optimum. But at any point, the derivative by such a
    coordinate is one combination of the others' derivatives in every part of the data.
    """
    coordinates, generator = objective.coordinates, np.random.default_rng(0)
    names = coordinates.free_parameters if objective.priors else []
    bare = ~np.isin(coordinates.owners, list(filter(objective.fixed.is_smooth, names)))
    basis, found = coordinates.redundant & bare, {}
    if not (basis.any() and (suspects & bare).any()):
        return {}
    parts = (
        [t.fragment(generator).bind() for t in objective.dm.terms]
        for _ in range(4 * len(point) + 50)
    )
    # The same holds at any values of the random effects.
    size, extra = len(point), objective.dm.model.graph.size - objective.fixed.size
    local = coordinates.natural + variables(PARAMETER, extra, size)
    functions = (Composite(ZERO, sums, local, size + extra) for sums in parts)
    scores = np.array(
        [f(np.append(point, generator.normal(size=extra)), 1)[1][:size] for f in functions]
    )
    lengths = np.linalg.norm(scores, axis=0) + TINY
    scores /= lengths
    for k in np.flatnonzero(suspects & bare).tolist():
        direction = np.eye(len(point))[k]
        direction[basis] = -np.linalg.lstsq(scores[:, basis], scores[:, k], rcond=_DEPENDENT)[0]
        if np.linalg.norm(scores @ direction) < _MIMICKED:
            direction[np.abs(direction) < _MIMICKED] = 0.0
            found[k] = direction / lengths * lengths[k]
        else:
            basis[k] = True
    return found


@np.errstate(all="ignore")
def release(optimum: Optimum, problem: Problem, state: States, spent: bool) -> Optimum:
    """Restate an optimum that was judged with the weights held, with the weights free.

    The covariance is the exact inverse Hessian of the other coordinates and the weights that are
    determined. The remaining weights are `held`, as a regression drops its aliased columns.
    """
    objective, point, hessian = optimum.objective, state.points[0], state.hessians[0]
    weights = objective.coordinates.redundant
    if spent:
        owners = listing(dict.fromkeys(np.array(objective.coordinates.owners)[weights]))
        said = (
            f"The search used all of `max_iterations` while the weights of {owners} still improved "
            "the fit, perhaps by following the noise. Use fewer weights, or MAP() with a tighter "
            "prior on them, or raise `max_iterations`."
        )
        optimum = replace(optimum, problems=(fault("max_iterations", said),))
    if np.isnan(optimum.root).any():
        return optimum
    sizes, curvature = problem.sizes(point), np.abs(hessian.diagonal())
    floor = np.where(
        weights, _ROUNDING * curvature + _DETERMINED / sizes**2, LEAST_CURVATURE * curvature
    )
    others, rest = optimum.root.any(axis=1), hessian.copy()
    _eliminate(rest, weights, floor)
    mimicked = _mimicked(objective, point, others & (rest.diagonal() < _SUSPECT * curvature))
    others[list(mimicked)], rest = False, hessian.copy()
    kept = _eliminate(rest, others, floor) | _eliminate(rest, weights, floor)
    root = np.zeros((len(kept), kept.sum()))
    if kept.any():
        values, vectors = equilibrated(hessian[kept][:, kept])
        root[kept] = vectors / np.sqrt(values)
    idle = (weights | others) & ~kept & (others | ~hessian.any(axis=0))
    # Rougher than a probe's, these are shortened so that rounding makes no SE infinite.
    flat = [direction * sizes[k] * _MIMICKED for k, direction in mimicked.items()]
    return replace(
        optimum,
        root=root,
        flat=np.column_stack([optimum.flat, np.diag(sizes)[:, idle], *flat]),
        held=tuple(np.flatnonzero(weights & ~kept & ~idle).tolist()),
    )
