"""An adaptive solution from `now` to `target`. `plan` compiles this file's text.

Steps are explicit until the fastest decay holds them back, and implicit while it would. A stretch
ends early where a latch must change its side, and the next starts from there.
"""

import numpy as np

from pmnl.backend.intrinsics import call_kernel, larger, smaller, subroutine
from pmnl.backend.structs import Floats
from pmnl.dynamics.error_control import error_share, leaps_zero
from pmnl.dynamics.walk import (
    AT_RECORD,
    CHATTER,
    EPSILON,
    FORCED,
    IMPLICIT,
    IMPLICIT_STAGES,
    NEGLIGIBLE,
    NOT_FINITE,
    PAUSED,
    STAGES,
    STEPPED,
    TOO_MANY_STEPS,
    UNBOUNDED,
    Walk,
    walk_at,
)

_SAFETY, _MOST_SHRINK, _MOST_GROWTH = 0.85, 0.2, 8.0
# These four are steps times the fastest rate.
_FIRST_STEP = 0.2
_STIFF_FROM = 1.0  # no explicit step this long is limited by accuracy alone
_FELT_FROM = 0.2  # nor one this long, if the states move `_SLAVED` times slower than that rate
_MILD_BELOW = 2.0  # an implicit step this short costs more than explicit ones would
_SLAVED = 10.0
_STREAK = 6  # steps in a row that must call for the other method
_WORTH_CHANGING = 40  # explicit steps that would still be needed
# The steps allowed up to a point are the first number, and the second in proportion to the way
# gone. So a solve that could not finish is given up early.
_GRACE, _MOST_STEPS = 10_000, 500_000
_STEP_COST = 150  # nanoseconds
_SHORTEST = 1e-100  # of a stretch
_FINEST = 16  # roundings of the fraction: a shorter step cannot be cut by a chosen factor
_OVERFLOWING = 1e100  # a state whose rate is not finite because of its own size
_MOST_FORCED, _PROGRESS = 4, 1e-9  # forced steps within this share of the way


@subroutine
def _fastest(w: Walk) -> float:
    """The fastest that a state decays or grows by itself, for each unit of the fraction."""
    fastest = 0.0
    for i in range(w.count):
        fastest = larger(fastest, abs(w.decay[i]) if abs(w.decay[i]) < np.inf else 0.0)
    return fastest * w.span[0]


@subroutine
def _gauge(w: Walk, y: Floats) -> None:
    w.clock = abs(w.now[0]) + w.fraction * w.span[0]
    call_kernel(w.gauge, w, y, 0)


@subroutine
def _accept(w: Walk) -> None:
    y, trial, peak = w.y, w.trial, w.peak
    for d in range(w.size):
        y[d] = 0.0 if abs(trial[d]) < NEGLIGIBLE else trial[d]
        peak[d], w.stages[d] = larger(peak[d], abs(trial[d])), w.ending[d]
    for i in range(w.count):
        w.noise_before[i], w.at_zero_before[i] = w.noise[i], w.at_zero[i]


@subroutine
def _force(w: Walk) -> None:
    """No step is short enough: the rates have a root or a pole here. Go on by the least time that
    the clock can tell. A state that cannot cross zero has reached it."""
    w.step = smaller(4 * EPSILON * larger(w.clock / w.span[0], _SHORTEST), 1 - w.start)
    for d in range(w.size):
        w.trial[d] = w.y[d] + w.step * w.stages[d]
    w.fraction = w.start
    _gauge(w, w.y)
    emptied = leaps_zero(w)
    if emptied >= 0:
        w.trial[emptied] = 0.0
    w.start = w.fraction = w.start + w.step
    _gauge(w, w.trial)
    for d in range(w.size):
        singular = d % w.count == emptied and not abs(w.decay[emptied]) < np.inf
        w.y[d] = 0.0 if singular else w.trial[d]
    w.stride = 0.0


@subroutine
def _is_held_back(w: Walk) -> bool:
    """Whether a fast decay, and no movement of the states, sets the length of explicit steps."""
    stiffness, movement = w.step * _fastest(w), 0.0
    for i in range(w.count):
        movement = larger(movement, abs(w.ending[i]) * w.step * w.tolerance / w.allowed[i])
    return stiffness > _STIFF_FROM or stiffness > larger(_FELT_FROM, _SLAVED * movement)


@subroutine
def _choose_method(w: Walk) -> None:
    if w.stiff:
        w.last_implicit = w.step * w.span[0]
        for d in range(IMPLICIT_STAGES * w.padded):
            w.increments_before[d] = w.increments[d]
    other = w.stride / w.span[0] * _fastest(w) < _MILD_BELOW if w.stiff else _is_held_back(w)
    w.streak = w.streak + 1 if other else 0
    if w.streak >= _STREAK and (w.stiff or 1 - w.start > _WORTH_CHANGING * w.step):
        w.stiff, w.streak, w.last_implicit = 1 - w.stiff, 0, 0.0
        if not w.late[IMPLICIT]:
            call_kernel(w.provide, w, IMPLICIT, 0)
        if not w.late[IMPLICIT]:
            w.cause = PAUSED
    for d in range(w.size if w.stiff else 0):
        w.allowed_before[d] = w.allowed[d]


@subroutine
def _stretch(w: Walk, gone: float, share: float) -> bool:
    """Step to the end or to a crossing, over a `share` of the way. Say if a step was forced."""
    span, w.reach, growth = w.span[0], smaller(1.0, 1 / _fastest(w)), _MOST_GROWTH
    if w.stride == 0:
        w.stride, w.stiff, w.streak = smaller(_FIRST_STEP / _fastest(w), 1.0) * span, 0, 0
    while w.start < 1 and not (w.crossed or w.cause):
        natural = w.stride / span
        end = w.start + smaller(natural, w.limit)
        end = 1.0 if end > 1 or (1 - end < (1 - _SAFETY) * natural / 2 and w.limit > 1) else end
        w.step, w.steps = end - w.start, w.steps + 1
        w.spent += _STEP_COST
        if w.spent > walk_at(w.plan).allowance:
            w.cause = PAUSED
        elif w.steps > _GRACE + _MOST_STEPS * (gone + share * w.start):
            w.cause = TOO_MANY_STEPS
        elif w.step < _SHORTEST or (
            end < 1 and smaller(natural / _FINEST, w.step) < EPSILON * w.start
        ):
            _force(w)
            return True
        else:
            call_kernel(w.late[IMPLICIT] if w.stiff else w.explicit, w, 0, 0)
            _gauge(w, w.trial)
            error = error_share(w)
            if error <= 1 and leaps_zero(w) >= 0:
                error = np.inf
            factor = larger(_MOST_SHRINK, _SAFETY * error ** (-1 / 7 if w.stiff else -1 / 8))
            if not error <= 1:
                w.stride, growth = factor * w.step * span, 1.0
                continue
            if w.latches:
                call_kernel(w.locate, w, 1, 0)
                if w.crossed < 0:
                    w.crossed, w.reach = 0, smaller(w.reach, w.limit)
                    continue
            _accept(w)
            w.start = end
            w.stride = smaller(factor * w.step, larger(growth * w.step, natural)) * span
            if w.step < _MOST_SHRINK * natural:  # so short a step says little of the next
                w.stride = natural * span
            growth = _MOST_GROWTH
            _choose_method(w)
    return False


def kernel(address: int, _: int, __: int) -> None:
    w = walk_at(address)
    began, whole = w.now[0], w.span[0]
    w.steps, w.clock, w.crossed = 0, abs(began), 0
    forced, forced_at, crossings, arrival = 0, began, 0, AT_RECORD
    while True:
        w.start = w.fraction = 0.0
        if w.latches:
            call_kernel(w.switch, w, arrival, 0)
        if w.cause:
            return
        for d in range(w.depth):
            w.span[d] = w.target[d] - w.now[d]
        span = w.span[0] = larger(0.0, w.span[0])
        w.fraction, w.limit, w.crossed = 0.0, np.inf, 0
        call_kernel(w.prepare, w, w.record, 0)
        w.spent += w.stretch_cost
        call_kernel(w.rates, w, w.y, w.ending)
        for d in range(w.size):
            w.trial[d] = w.y[d]
            if not abs(w.ending[d]) + abs(w.y[d]) < np.inf:
                w.cause, w.culprit = UNBOUNDED if abs(w.y[d]) > _OVERFLOWING else NOT_FINITE, d
                return
        _gauge(w, w.y)
        _accept(w)
        if span == 0:  # only the derivatives move, and one step is exact
            w.step = 1.0
            call_kernel(w.explicit, w, 0, 0)
            _accept(w)
            return
        if w.latches:
            call_kernel(w.locate, w, 0, 0)
        was_forced = _stretch(w, 1 - span / whole, span / whole)
        if w.start == 1 and not (w.crossed or w.cause or was_forced):
            return
        for d in range(w.depth):
            w.now[d] = w.target[d] if w.start == 1 else w.now[d] + w.start * w.span[d]
        crossings, arrival = crossings + w.crossed, FORCED if was_forced else STEPPED
        if was_forced:
            forced = 1 if w.now[0] - forced_at > _PROGRESS * whole else forced + 1
            forced_at = w.now[0]
            grows = w.y[w.culprit] * w.stages[w.culprit] > 0
            if forced > _MOST_FORCED or abs(w.y[w.culprit]) == np.inf:
                w.cause = UNBOUNDED if grows else NOT_FINITE
        if w.cause == TOO_MANY_STEPS and crossings > _GRACE // STAGES:
            w.cause = CHATTER
        if w.cause:
            return
