"""Minima where the objective has a corner, as with a Laplace outcome or a broken stick.

There is no Hessian there, and Newton's method stalls. The sum of the rows' squared scores still
estimates the information, so it gives both the metric for a search without derivatives and the
standard errors.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from pmnl.backend import operations as ops
from pmnl.backend.composite import Composite
from pmnl.backend.expressions import PARAMETER, Expr, ordered
from pmnl.backend.rows import row_function
from pmnl.estimators.base import Optimum
from pmnl.likelihood.objective import Objective
from pmnl.search.optima import Optima
from pmnl.search.problem import MOST_BLUR, Problem
from pmnl.search.simplex import simplex_search
from pmnl.search.steps import equilibrated

_CORNERED = ("abs", "sign", "maximum", "minimum")
_MOST_COORDINATES = 30
_SINGULAR = 1e-12  # information at unit diagonal that gives no standard error
_GAIN = 1e-7  # under it, another round of the simplex is not worth while


def _has_kinks(expressions: Iterable[Expr]) -> bool:
    def is_kink(node: Expr) -> bool:
        if node.op is ops.SWITCH:  # between two formulas, as opposed to a formula and -inf
            return all(arg.depends for arg in node.args) and bool(node.args[0].depends & PARAMETER)
        return node.op.name in _CORNERED and bool(node.depends & PARAMETER)

    return any(map(is_kink, ordered(expressions)))


def _likelihood(objective: Objective) -> list[Expr]:
    return [x for term in objective.dm.terms for x in term.expressions]


def _root(objective: Objective, point: np.ndarray) -> np.ndarray | None:
    coordinates, size = objective.coordinates, len(point)
    rates = row_function(coordinates.natural, size).jacobian(point)
    natural = coordinates.backward(point)[:, None]
    information = -Composite(objective.base, [], (), size)(point, 2)[2]
    smooth = not _has_kinks(_likelihood(objective))
    information = objective(point)[2] if smooth else information
    for term in (term for term in objective.dm.terms if term.summand and not smooth):
        function = row_function(term.expressions, len(natural))
        scores = function.slopes(natural, rates[..., None], term.data, len(term.rows))[0]
        information += scores @ scores.T
    if not np.isfinite(information).all():
        return None
    values, vectors = equilibrated(information)
    return vectors / np.sqrt(values) if values[0] > _SINGULAR else None


def across_kinks(optimum: Optimum, problem: Problem) -> Optimum:
    """Finish without derivatives if a kink explains why `optimum` is no ordinary minimum."""
    objective = optimum.objective
    ordinary = not (optimum.problems or optimum.flat.size)
    if ordinary or objective.dm.effects or len(optimum.point) > _MOST_COORDINATES:
        return optimum
    if not _has_kinks([objective.base, *_likelihood(objective)]):
        return optimum

    def height(point: np.ndarray) -> float:
        return float(problem(problem.clip(point[None]), 0)[0][0])

    point, value = optimum.point, optimum.value
    for _ in range(5):
        if (root := _root(objective, point)) is None:
            break
        point = problem.clip(simplex_search(height, point, root, patience=3))
        before, value = value, height(point)
        if problem.rounding(point[None])[0] > MOST_BLUR:
            break  # the steps that rounding makes are no kinks
        if value > before - _GAIN and ((problem.lower < point) & (point < problem.upper)).all():
            return replace(
                optimum,
                point=point,
                value=value,
                root=root,
                flat=root[:, :0],
                limits=(),
                problems=(),
                optima=Optima.only(point, value),
                kinked=True,
            )
    return optimum
