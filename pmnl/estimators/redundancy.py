"""Fits with redundant weights, such as a neural network's.

Many sets of weights give one function. The objective has valleys that are flat or nearly so, often
with no lowest point, and probing each would take minutes to learn nothing. So the weights are
trained until the objective levels off, and held while the other parameters get the usual verdict.
Then the weights that the data determine are released, so that every standard error allows for the
uncertainty in the function. Draws are judged by what the weights predict.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from pmnl.backend.composite import Composite
from pmnl.backend.expressions import PARAMETER, ZERO, inputs_of, variables
from pmnl.backend.rows import row_function
from pmnl.errors import listing
from pmnl.estimators.base import Optimum
from pmnl.estimators.newton import Search, State, equilibrated, noise
from pmnl.likelihood.objective import Objective
from pmnl.likelihood.terms import ChainTerm, Term

# Training has levelled off when this many steps together gain less than this much for each
# coordinate, counting at least 20. A weight that fits only noise gains a thousand times as much.
_WINDOW, _LEVELLED = 100, 5e-4
_NEWTON_STEPS, _NEWTON_GAIN = 10, 0.1
# A weight is determined if, given those before it, its standard error is under ten times its size
# and its curvature is more than rounding.
_DETERMINED, _ROUNDING = 0.01, 1e-9
# The weights may mimic a parameter if they leave it less than this share of its curvature, and do
# if they leave less than this share of its derivatives.
_SUSPECT, _MIMICKED = 0.1, 1e-5
_WATCHED_ROWS = 30


def _line_search(objective: Objective, search: Search, state: State, step: np.ndarray) -> State:
    """Bisect for a length that meets the weak Wolfe conditions, which a kink does not defeat."""
    short, long, length, best = 0.0, np.inf, 1.0, state
    for _ in range(40):
        point = search.clip(state.point + length * step)
        value, gradient = objective(point, 1)
        expected = state.gradient @ (point - state.point)
        if value < state.value + 1e-4 * min(expected, 0.0) and np.isfinite(value + gradient.sum()):
            best, short = State(point, float(value), gradient, state.hessian), length
            if gradient @ (point - state.point) >= 0.9 * expected:
                break
        else:
            long = length
        length = 2 * short if np.isinf(long) else (short + long) / 2
    return best


def _quasi_newton(objective: Objective, search: Search, state: State) -> np.ndarray:
    """BFGS within the box. A Hessian costs as much as a gradient for each weight, so none is used.

    SciPy's has no bounds, and stops at a kink; its limited-memory form crawls along these valleys.
    """
    history, inverse, pressed = [state.value], None, search.pressed(state)
    levelled = _LEVELLED * max(20, len(state.point))
    while search.steps_left > 0:
        before, pressed = pressed, search.pressed(state)
        slope, fresh = np.where(pressed, 0.0, state.gradient), inverse is None
        if inverse is None or (before != pressed).any():
            sizes = search.magnitudes(state.point)
            inverse = np.diag(0.3 * sizes**2 / np.linalg.norm(slope * sizes))
        found = _line_search(objective, search, state, -inverse @ slope)
        if state.value - found.value < noise(state.value):
            if fresh:
                break
            inverse = None
            continue
        step = found.point - state.point
        change = np.where(pressed, 0.0, found.gradient - state.gradient)
        if (bend := step @ change) > 0:
            image = inverse @ change
            half = np.outer(step / bend, (1 + change @ image / bend) / 2 * step - image)
            inverse += half + half.T
        state = found
        search.steps_left -= 1
        search.on_step()
        history.append(state.value)
        if len(history) > _WINDOW and history[-_WINDOW] - state.value < levelled:
            break
    return state.point


def train(objective: Objective, search: Search, state: State) -> State:
    """If there are redundant weights, move every coordinate until the objective levels off."""
    weights = objective.coordinates.redundant
    if not weights.any():
        return state
    search.calibrate(state)
    search.typical[weights] = 1.0
    while search.steps_left > 0:
        state = search.at(_quasi_newton(objective, search, state))
        # Gradients alone can stall on a saddle. One Hessian, kept for a few steps, shows a way off.
        stale = replace(search, function=lambda z, h=state.hessian: [*objective(z, 1), h])
        moved = stale.descend(state, np.ones_like(weights), most=_NEWTON_STEPS)
        search.steps_left = stale.steps_left
        if not state.value - moved.value > _NEWTON_GAIN:
            return state if moved is state else search.at(moved.point)
        state = moved
    return state


def _eliminate(hessian: np.ndarray, among: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """Pivot in place on coordinates `among` while a curvature is above its floor. Mark them."""
    chosen = np.zeros_like(among)
    while (excess := np.where(among & ~chosen, hessian.diagonal() / floor, 0.0)).max() > 1:
        k = np.argmax(excess)
        hessian -= np.outer(hessian[k], hessian[k] / hessian[k, k])
        chosen[k] = True
    return chosen


def _part(term: Term | ChainTerm, generator: np.random.Generator) -> Term | ChainTerm:
    """A few rows at random, or the beginning of one individual's chain."""
    if isinstance(term, Term):
        return term.sample(3 / len(term.rows), generator)
    k = generator.integers(len(term.units))
    span = slice(term.edges[k], generator.integers(*term.edges[k : k + 2]) + 1)
    data = {position: column[span] for position, column in term.data.items()}
    return ChainTerm(term.outcome, term.rows[span], np.array([0, span.stop - span.start]), data)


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
        [_part(t, generator).bind() for t in objective.dm.terms] for _ in range(4 * len(point) + 50)
    )
    # The same holds at any values of the random effects.
    size, extra = len(point), objective.dm.model.graph.size - objective.fixed.size
    local = coordinates.natural + variables(PARAMETER, extra, size)
    functions = (Composite(ZERO, sums, local, size + extra) for sums in parts)
    scores = np.array(
        [f(np.append(point, generator.normal(size=extra)), 1)[1][:size] for f in functions]
    )
    lengths = np.linalg.norm(scores, axis=0) + 1e-150
    scores /= lengths
    for k in np.flatnonzero(suspects & bare).tolist():
        direction = np.eye(len(point))[k]
        direction[basis] = -np.linalg.lstsq(scores[:, basis], scores[:, k], rcond=1e-11)[0]
        if np.linalg.norm(scores @ direction) < _MIMICKED:
            direction[np.abs(direction) < _MIMICKED] = 0.0
            found[k] = direction / lengths * lengths[k]
        else:
            basis[k] = True
    return found


@np.errstate(all="ignore")
def release(optimum: Optimum, search: Search, state: State) -> Optimum:
    """Restate an optimum that was judged with the weights held, with the weights free.

    The covariance is the exact inverse Hessian of the other coordinates and the weights that are
    determined. The remaining weights are `held`, as a regression drops its aliased columns.
    """
    objective, hessian = optimum.objective, state.hessian
    weights = objective.coordinates.redundant
    if search.steps_left <= 0:
        owners = listing(dict.fromkeys(np.array(objective.coordinates.owners)[weights]))
        problem = (
            f"The search used all of `max_iterations` while the weights of {owners} still improved "
            "the fit, perhaps by following the noise. Use fewer weights, or MAP() with a tighter "
            "prior on them, or raise `max_iterations`."
        )
        optimum = replace(optimum, problems=(problem,))
    if np.isnan(optimum.spread).any():
        return optimum
    sizes, curvature = search.magnitudes(state.point), np.abs(hessian.diagonal())
    floor = np.where(weights, _ROUNDING * curvature + _DETERMINED / sizes**2, 1e-15 * curvature)
    others, rest = optimum.spread.any(axis=1), hessian.copy()
    _eliminate(rest, weights, floor)
    mimicked = _mimicked(objective, state.point, others & (rest.diagonal() < _SUSPECT * curvature))
    others[list(mimicked)], rest = False, hessian.copy()
    kept = _eliminate(rest, others, floor) | _eliminate(rest, weights, floor)
    spread = np.zeros((len(kept), kept.sum()))
    if kept.any():
        values, vectors = equilibrated(hessian[kept][:, kept])
        spread[kept] = vectors / np.sqrt(values)
    idle = (weights | others) & ~kept & (others | ~hessian.any(axis=0))
    # Rougher than a probe's, these are shortened so that rounding makes no SE infinite.
    flat = [direction * sizes[k] * _MIMICKED for k, direction in mimicked.items()]
    return replace(
        optimum,
        spread=spread,
        flat=np.column_stack([optimum.flat, np.diag(sizes)[:, idle], *flat]),
        held=tuple(np.flatnonzero(weights & ~kept & ~idle).tolist()),
    )


def _predictions(objective: Objective, natural: np.ndarray, weights: set[int]) -> Iterator[tuple]:
    """Names and draws of whichever means and log-likelihoods the weights affect, at some rows."""
    dm, generator = objective.dm, np.random.default_rng(0)
    for whole in dm.terms:
        if weights.isdisjoint(inputs_of(whole.expressions, PARAMETER)):
            continue
        term = whole.sample(min(1.0, _WATCHED_ROWS / len(whole.units)), generator)
        parts = {f"log-likelihood of {term.outcome.name}": term.pointwise(natural)}
        if isinstance(term, Term) and (means := term.outcome.mean()):
            local = term.lift(np.moveaxis(natural, -1, 0)[..., None])
            values = row_function(means, len(local))(
                local, dm.columns(means, term.rows), len(term.rows)
            )
            parts |= {f"mean of {k}": v for k, v in zip(term.outcome.columns, values, strict=True)}
        for label, values in parts.items():
            for k, row in enumerate(term.units[:_WATCHED_ROWS]):
                yield f"{label} {dm.table.place(row)}", values[..., k]


def watched(objective: Objective, natural: np.ndarray) -> dict[str, np.ndarray]:
    """The draws on which to judge convergence, by name, given those of the natural elements.

    They are the free elements, except that redundant weights give way to their predictions.
    """
    coordinates, names = objective.coordinates, objective.fixed.element_names
    weights = set(coordinates.elements[coordinates.redundant].tolist())
    predicted = {
        name: draws
        for name, draws in (_predictions(objective, natural, weights) if weights else ())
        if np.isfinite(draws).all() and np.ptp(draws) > 0
    }
    free = (k for k, element in enumerate(coordinates.natural) if element.depends)
    return {names[k]: natural[..., k] for k in free if not (predicted and k in weights)} | predicted
