"""Tell an ordinary minimum from a flat direction and from a minimum at infinity.

Derivatives cannot: far along a plateau the slope is tiny and the curvature positive, as at any
minimum. They only show which coordinates to suspect. Each suspect is then pushed both ways while
the others are optimised, and the objective itself gives the answer.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from pmnl.estimators.base import Limit
from pmnl.estimators.newton import Search, State, equilibrated, newton_step, noise

_LEVEL = 1e-9  # a change in the objective that counts as none
_NEAR_ENOUGH = 1e-8  # to the limit, for a point that stands for it
_GAIN = 1e-6  # an improvement worth restarting from


def _restricted(state: State, moving: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return state.gradient[moving], state.hessian[moving][:, moving]


def tangent(state: State, i: int, others: np.ndarray) -> np.ndarray:
    """How the best values of the `others` change with coordinate `i`."""
    direction = np.zeros(len(state.point))
    direction[i] = 1.0
    if others.any():
        direction[others] = newton_step(state.hessian[others, i], _restricted(state, others)[1])[0]
    return direction


def suspects(search: Search, state: State, moving: np.ndarray) -> list[int]:
    """The coordinates that the curvature leaves loose for their size, the loosest first."""
    if not moving.any():
        return []
    gradient, hessian = _restricted(state, moving)
    values, vectors = equilibrated(hessian)
    sizes = search.magnitudes(state.point)[moving]
    loose = np.sqrt(vectors**2 @ (1 / np.maximum(np.abs(values), 1e-18))) / sizes
    # One with no curvature at all comes last, or it would get the credit for the others' drift.
    idle = np.abs(hessian.diagonal()) < 1e-300
    chosen, loose = (loose > 5) | idle, np.where(idle, 0.0, loose)
    step, decrement, convex = newton_step(gradient, hessian)
    if values[0] < 1e-10 or decrement > 1e-8 or not convex:
        chosen[np.argmax(np.abs(vectors[:, 0]) / sizes)] = True
    # Where one coordinate grows as another shrinks towards zero, follow the one that grows.
    shrinking = search.has_units[moving] & (step * state.point[moving] < 0)
    order = np.argsort(-loose * np.where(shrinking, 0.01, 1), kind="stable")
    return np.flatnonzero(moving)[order[chosen[order]]].tolist()


def _is_quadratic(search: Search, state: State, direction: np.ndarray) -> bool:
    """Whether a tenth of a standard error either way costs what the curvature predicts."""
    curvature = direction @ state.hessian @ direction
    if not curvature > 0:
        return False
    step = 0.1 * direction / np.sqrt(curvature)
    rises = (search.at(search.clip(state.point + k * step)).value - state.value for k in (-1, 1))
    return all(0.003 < rise < 0.008 for rise in rises)


def targets(search: Search, point: np.ndarray, i: int, side: int) -> Iterator[float]:
    """Ever more distant values for one coordinate."""
    x, size = point[i], search.magnitudes(point)[i]
    if search.has_units[i] and side * x < -search.typical[i]:
        yield 0.8 * x
        while abs(x) > search.typical[i] / 8:
            yield (x := x / 2)
        size = search.typical[i]
    else:
        yield x + side * size / 4
        while not search.has_units[i] and side * x < -2:  # doubling strides would leap the middle
            yield (x := x + side * max(2.0, abs(x) / 4))
    for k in range(40 if search.has_units[i] else 9):
        yield x + side * size * (2 ** (k + 1) - 1 if search.has_units[i] else 2**k)


def push(search: Search, state: State, i: int, target: float, others: np.ndarray) -> State:
    """Move one coordinate to `target`, and optimise the `others` from the best of a few guesses."""
    point, x = state.point, state.point[i]
    direction = tangent(state, i, others & ~search.pressed(state))
    # The others may follow it linearly, as its logarithm, or as a power or exponential of it.
    distances = [target - x, *([x * np.log(target / x)] if target * x > 0 else [])]
    guesses = [point + distance * direction for distance in distances]
    rates = np.divide(direction, point, out=np.zeros(len(point)), where=point != 0)
    guesses += [point * np.exp(distance * rates) for distance in distances]
    guesses += [point.copy(), *([point * (target / x)] if target * x > 0 else [])]
    best = None
    for guess in guesses:
        guess[i] = target
        trial = search.at(search.clip(guess))
        if trial.finite and (best is None or trial.value < best.value):
            best = trial
        if best is not None and best.value < state.value + 1e-3:
            break
    return trial._replace(value=np.inf) if best is None else search.descend(best, others, most=200)


def jitter(search: Search, state: State, i: int) -> float:
    """How much rounding moves the objective here. Far out, as in log-gamma, it can be a lot."""
    step = 1.234e-7 * search.magnitudes(state.point)[i] * (np.arange(len(state.point)) == i)
    values = [search.function(search.clip(state.point + k * step), 0)[0] for k in range(1, 7)]
    return float(np.nan_to_num(np.abs(np.diff([state.value, *values], 3)).max()))


@dataclass
class _Ladder:
    """The states reached on one side before the objective rose, if it ever did."""

    side: int
    states: list[State]
    end: State  # the last of them whose value is accurate
    is_open: bool = True
    is_ridge: bool = False


def _climb(search: Search, state: State, i: int, side: int, others: np.ndarray) -> _Ladder:
    ladder, level = _Ladder(side, [state], state), _LEVEL + noise(state.value)
    for rung, target in enumerate(targets(search, state.point, i, side)):
        last = ladder.states[-1]
        target = min(max(target, search.lower[i]), search.upper[i])
        if target == last.point[i]:
            break
        trial = push(search, last, i, target, others)
        gain = last.value - trial.value
        if abs(state.value - trial.value) < 10 * noise(state.value) and not search.past_ridges:
            moved = np.abs(trial.point - state.point) * np.sqrt(np.abs(state.hessian.diagonal()))
            ladder.is_ridge = bool((moved[others] > 0.01).any())
        outward = side * target > 0 or not search.has_units[i]
        unclear = outward and level < abs(gain) < 0.1
        blur = 5 * max(jitter(search, trial, i), jitter(search, last, i)) if unclear else 0.0
        if ladder.is_ridge or trial.value > min(last.value, ladder.end.value) + level + blur:
            ladder.is_open = False
            break
        ladder.states.append(trial)
        ladder.end = trial if blur < _GAIN or gain > 10 * blur else ladder.end
        if blur > 1e-4 and rung and gain < 10 * blur:
            break
        far = rung >= (3 if search.has_units[i] else 6) and abs(target) >= abs(state.point[i])
        if far and outward and abs(gain) < level:
            break
    return ladder


@dataclass(frozen=True)
class Finding:
    """The best state found, and whether the coordinate is flat or has reached a limit.

    It is vague if it is neither, and the objective is not quadratic in it either.
    """

    state: State
    is_flat: bool = False
    is_vague: bool = False
    limit: Limit | None = None


@np.errstate(all="ignore")
def probe(search: Search, state: State, i: int, free: np.ndarray) -> Finding:
    others = free.copy()
    others[i] = False
    if _is_quadratic(search, state, tangent(state, i, others & ~search.pressed(state))):
        return Finding(state)
    ladders = []
    for side in (1, -1) if state.point[i] >= 0 else (-1, 1):
        ladders.append(_climb(search, state, i, side, others))
        if ladders[-1].is_ridge:
            return Finding(state, is_flat=True)
    best = min(ladders, key=lambda ladder: ladder.end.value)
    gained = best.end.value < state.value - _GAIN
    if not gained:
        best = max(ladders, key=lambda ladder: ladder.is_open)
    end = best.end
    if not best.is_open:
        return Finding(end if gained else state, is_vague=not gained)
    if not gained and all(ladder.is_open and len(ladder.states) > 1 for ladder in ladders):
        return Finding(state, is_flat=True)
    if end.point[i] in (search.lower[i], search.upper[i]):
        return Finding(end, limit=Limit(i, best.side, None))
    if len(best.states) < 3 or best.states[-2].value - end.value > 1e-3:
        return Finding(end)
    path = np.array([s.point for s in best.states[-3:]])
    if not search.has_units[i]:  # no further out than it need be, where formulas round to 0 or 1
        end = next(s for s in best.states if s.value < end.value + _NEAR_ENOUGH)
    return Finding(end, limit=Limit(i, best.side, path))


@dataclass
class Settled:
    state: State
    limits: dict[int, Limit] = field(default_factory=dict)
    flat: list[int] = field(default_factory=list)
    vague: list[int] = field(default_factory=list)


def settle(search: Search, state: State, free: np.ndarray) -> Settled:
    """Descend, and hold each coordinate that proves flat or at a limit, until none is suspect."""
    free, found = free.copy(), Settled(state)
    cleared: set[int] = set()
    for _ in range(100 + 2 * len(free)):
        state = search.descend(found.state, free)
        if state.value < found.state.value - 1e-3:
            cleared.clear()
        found.state = state
        firm = np.abs(state.gradient) * search.magnitudes(state.point) > _GAIN
        loose = suspects(search, state, free & ~(search.pressed(state) & firm))
        i = next((i for i in loose if i not in cleared), None)
        if i is None or search.steps_left <= 0:
            break
        search.calibrate(state)
        finding = probe(search, state, i, free)
        found.state = finding.state
        cleared = set() if finding.state.value < state.value - _GAIN else cleared | {i}
        free[i] = not (finding.is_flat or finding.limit)
        if finding.is_flat:
            found.flat.append(i)
        elif finding.limit:
            found.limits[i] = finding.limit
        size = search.magnitudes(state.point)[i]
        found.vague = [k for k in found.vague if k in cleared]
        direction = tangent(state, i, free & (np.arange(len(free)) != i))
        if finding.is_vague and direction @ state.hessian @ direction * size**2 < 1e-9:
            found.vague.append(i)
    return found
