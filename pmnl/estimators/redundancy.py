"""Optima of models with redundant weights, such as a neural network's.

Many sets of weights give one function. The objective has valleys that are flat or nearly so, often
with no lowest point, and probing each would take minutes to learn nothing. So the weights are
trained until the objective stops falling, and then held while the other parameters get the usual
verdict. Afterwards the weights that the data determine are released, so that every standard error
allows for the uncertainty in the function.
"""

from dataclasses import replace

import numpy as np

from pmnl.estimators.base import Optimum
from pmnl.estimators.newton import Search, State, equilibrated, newton_step, noise
from pmnl.likelihood.objective import Objective

import os
_WINDOW, _LEVELLED = 100, float(os.environ.get("LEV",0.01))
_DETERMINED = float(os.environ.get("DET",0.01))
_DEPENDENT = 1e-9
_SLACK = 1e-5


def _line_search(objective, search, point, value, gradient, direction):
    """Bisect for a step that meets the weak Wolfe conditions, which a kink does not defeat."""
    short, long, length, best = 0.0, np.inf, 1.0, None
    for _ in range(40):
        trial = search.clip(point + length * direction)
        reached, slope = objective(trial, 1)
        expected = gradient @ (trial - point)
        if not (reached < value + 1e-4 * min(expected, 0.0) and np.isfinite(reached + slope.sum())):
            long = length
        else:
            best = trial, float(reached), slope
            if slope @ (trial - point) >= 0.9 * expected:
                break
            short = length
        length = 2 * short if np.isinf(long) else (short + long) / 2
    return best


def _quasi_newton(objective: Objective, search: Search, point: np.ndarray):
    value, gradient = objective(point, 1)
    history, inverse = [float(value)], None
    pressed = np.zeros(len(point), bool)
    while search.steps_left > 0:
        before, pressed = pressed, search.pressed(State(point, value, gradient, gradient))
        slope = np.where(pressed, 0.0, gradient)
        if fresh := inverse is None or (before != pressed).any():
            sizes = search.magnitudes(point)
            inverse = np.diag(sizes**2 * 0.3 / np.linalg.norm(slope * sizes))
        found = _line_search(objective, search, point, value, gradient, -inverse @ slope)
        if found is None or value - found[1] < noise(value):
            if fresh:
                break
            inverse = None
            continue
        step, change = found[0] - point, np.where(pressed, 0.0, found[2] - gradient)
        if (bend := step @ change) > 0:
            image = inverse @ change
            half = np.outer(step, (0.5 + 0.5 * change @ image / bend) * step - image) / bend
            inverse += half + half.T
        point, value, gradient = found
        search.steps_left -= 1
        search.on_step()
        history.append(value)
        if len(history) > _WINDOW and history[-_WINDOW] - value < _LEVELLED:
            break
    return point


def train(objective: Objective, search: Search, state: State) -> State:
    weights = objective.coordinates.redundant
    if not weights.any():
        return state
    search.typical[weights] = 1.0
    return search.at(_quasi_newton(objective, search, state.point))


def _determined(hessian, candidates, floor):
    rest, chosen = hessian.copy(), []
    for group in candidates:
        group = group.copy()
        while group.any():
            excess = np.where(group, rest.diagonal() / floor, -np.inf)
            k = int(np.argmax(excess))
            if not excess[k] > 1:
                break
            rest -= np.outer(rest[k], rest[k] / rest[k, k])
            chosen.append(k); group[k] = False
    return np.isin(np.arange(len(hessian)), chosen)


def release(optimum: Optimum, search: Search, state: State) -> Optimum:
    weights = optimum.objective.coordinates.redundant
    if not weights.any():
        return optimum
    hessian, sizes = state.hessian, search.magnitudes(state.point)
    others = (optimum.spread != 0).any(axis=1)
    floor = _DEPENDENT * np.abs(hessian.diagonal())+1e-300
    floor[weights] += _DETERMINED / sizes[weights] ** 2
    kept = _determined(hessian, [others, weights], floor)
    held = np.flatnonzero((weights | others) & ~kept)
    values, vectors = equilibrated(hessian[kept][:, kept])
    spread = np.zeros((len(sizes), kept.sum()))
    spread[kept] = vectors / np.sqrt(values)
    flat = np.eye(len(sizes))[:, held] - spread @ (spread.T @ hessian[:, held])
    problems = optimum.problems
    if search.steps_left <= 0:
        problems = ("still improving",)
    return replace(optimum, spread=spread, flat=np.hstack([optimum.flat, flat * sizes[held] * _SLACK]), problems=problems)
