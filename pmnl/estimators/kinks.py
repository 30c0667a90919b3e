"""Minima where the objective has a corner, as with a Laplace outcome or a broken stick.

There is no Hessian there, and Newton's method stalls. The sum of the rows' squared scores still
estimates the information, so it gives both the metric for a search without derivatives and the
standard errors.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from pmnl.backend import operations as ops
from pmnl.backend.composite import Composite
from pmnl.backend.expressions import PARAMETER, Expr, ordered
from pmnl.backend.rows import row_function
from pmnl.estimators.base import Optimum
from pmnl.estimators.newton import Search, State, equilibrated
from pmnl.likelihood.objective import Objective
from pmnl.likelihood.terms import Term

_CORNERED = ("abs", "sign", "maximum", "minimum")
_MOST_COORDINATES, _RESTARTS = 30, 60


def _has_kinks(expressions: Iterable[Expr]) -> bool:
    def is_kink(node: Expr) -> bool:
        if node.op is ops.SWITCH:  # between two formulas, as opposed to a formula and -inf
            return all(arg.depends for arg in node.args) and bool(node.args[0].depends & PARAMETER)
        return node.op.name in _CORNERED and bool(node.depends & PARAMETER)

    return any(map(is_kink, ordered(expressions)))


def _likelihood(objective: Objective) -> list[Expr]:
    return [x for term in objective.dm.terms for x in term.expressions]


def _spread(objective: Objective, point: np.ndarray) -> np.ndarray | None:
    coordinates, size = objective.coordinates, len(point)
    rates = row_function(coordinates.natural, size).jacobian(point)
    natural = coordinates.backward(point)[:, None]
    information = -Composite(objective.base, [], (), size)(point, 2)[2]
    smooth = not _has_kinks(_likelihood(objective))
    information = objective(point)[2] if smooth else information
    for term in (term for term in objective.dm.terms if isinstance(term, Term) and not smooth):
        function = row_function(term.expressions, len(natural))
        scores = function.slopes(natural, rates[..., None], term.data, len(term.rows))[0]
        information += scores @ scores.T
    if not np.isfinite(information).all():
        return None
    values, vectors = equilibrated(information)
    return vectors / np.sqrt(values) if values[0] > 1e-12 else None


def simplex_search(search: Search, state: State, axes: np.ndarray, patience: int) -> State:
    """Nelder–Mead in the span of `axes`, restarted until `patience` runs in a row gain nothing."""
    from scipy.optimize import minimize

    generator, size, calm = np.random.default_rng(0), axes.shape[1], 0
    point, value = state.point, state.value
    for _ in range(_RESTARTS if size else 0):
        # A simplex collapses onto a ridge, so each restart turns it another way.
        turned = axes @ np.linalg.qr(generator.standard_normal((size, size)))[0]

        def height(
            step: np.ndarray, origin: np.ndarray = point, turned: np.ndarray = turned
        ) -> Any:
            found = search.function(search.clip(origin + turned @ step), 0)[0]
            return np.inf if np.isnan(found) else found

        options = {"initial_simplex": np.eye(size + 1, size) / 3**calm, "adaptive": size > 2}
        options |= {"xatol": 1e-6, "fatol": 1e-9, "maxfev": 1000 * size}
        result = minimize(height, np.zeros(size), method="Nelder-Mead", options=options)
        calm = calm + 1 if result.fun > value - 1e-8 else 0
        if result.fun < value:
            point, value = search.clip(point + turned @ result.x), float(result.fun)
        if calm == patience:
            break
    return search.at(point)


def across_kinks(optimum: Optimum, search: Search) -> Optimum:
    """Finish without derivatives if a kink explains why `optimum` is no ordinary minimum."""
    objective = optimum.objective
    ordinary = not (optimum.problems or optimum.flat.size)
    if ordinary or objective.dm.effects or len(optimum.point) > _MOST_COORDINATES:
        return optimum
    if not _has_kinks([objective.base, *_likelihood(objective)]):
        return optimum
    state = search.at(optimum.point)
    for _ in range(5):
        if (spread := _spread(objective, state.point)) is None:
            break
        before, state = state, simplex_search(search, state, spread, patience=3)
        inside = ((search.lower < state.point) & (state.point < search.upper)).all()
        if state.value > before.value - 1e-7 and inside:
            return replace(
                optimum,
                point=state.point,
                value=state.value,
                spread=spread,
                flat=spread[:, :0],
                limits=(),
                problems=(),
                kinked=True,
            )
    return optimum
