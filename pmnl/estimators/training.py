"""The search among redundant weights, such as a neural network's.

Many sets of weights give one function. The objective has valleys that are flat or nearly so, often
with no lowest point, and probing each would take minutes to learn nothing. So the weights are
trained until the objective levels off, and held while the other parameters get the usual verdict.
"""

from dataclasses import replace

import numpy as np

from pmnl.estimators.newton import Search, State, noise
from pmnl.likelihood.objective import Objective

# Training has levelled off when this many steps together gain less than this much for each
# coordinate, counting at least 20. A weight that fits only noise gains a thousand times as much.
_WINDOW, _LEVELLED = 100, 5e-4
_NEWTON_STEPS, _NEWTON_GAIN = 10, 0.1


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
