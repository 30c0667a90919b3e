"""The compiled walk through a schedule. `plan` compiles this file's text."""

import numpy as np

from pmnl.backend.intrinsics import call_kernel, floats_at, integers_at, larger, onward, subroutine
from pmnl.backend.structs import WORD, Floats
from pmnl.dynamics.loops.workspace import (
    BAD_INITIAL,
    BAD_LAG,
    BAD_SHARE,
    CAUSE,
    CULPRIT,
    DUE,
    FIRST_ARRAY,
    HEAD,
    INTO,
    LAG,
    MOST_WAITING,
    PAUSED,
    QUEUE_FULL,
    RATE_CHANGE,
    REPORT,
    SOLVED,
    UNSETTLED,
    WHEN,
    Workspace,
    workspace_at,
)
from pmnl.dynamics.records import (
    AMOUNT,
    BEHIND,
    CLEAR,
    INTERVAL,
    KIND,
    RATE,
    RESET,
    STATE,
    STEADY,
    STOP,
    TIME,
    WIDTH,
)

_MOST_CYCLES = 20_000
# A steady state is reached once no state changes by more than this share of the tolerance. A
# state that dies away is judged by a share of its peak, not by what is left of it.
_SETTLED, _FADED = 0.1, 1e-4
# The solver's own error may keep a state wavering. Within this many tolerances, a state that has
# once turned back has settled too, and so has a derivative within the square of it.
_WAVERING = 30.0
# A derivative that is zero by cancellation never settles, and is given up after so many cycles.
_DERIVATIVE_CYCLES = 2000
# A state whose change in a cycle is within this share of its change so many cycles earlier is on
# course to pass the most cycles. The solve is given up when that is so a few times running.
_SAME_DRIFT, _DRIFT_CYCLES, _MOST_DOUBTS = 0.05, 40, 3
_ENDED = 1e-12  # of a rate of infusion: what is left after it ends is rounding


@subroutine
def _advance(w: Workspace, end: float) -> None:
    """Solve up to `end`, through the doses that are due on the way."""
    depth, queue, width = w.depth, w.queue, DUE + 2 * w.depth
    while True:
        due, time = -1, end
        for k in range(w.waiting):
            at = queue[k * width + DUE]
            if at < time or (at == time and due < 0 and queue[k * width + LAG] == 0):
                due, time = k * width, at
        moves = False
        for d in range(depth):
            w.target[d] = queue[due + DUE + d] if due >= 0 else end if d == 0 else 0.0
            w.span[d] = w.target[d] - w.now[d]
            moves |= w.span[d] != 0
        if moves:
            call_kernel(w.advance, w, 0, 0)
        if w.cause:
            return
        for d in range(depth):
            w.now[d] = w.target[d]
        if due < 0:
            return
        state = np.int64(queue[due + INTO])
        flow = w.infused[state] + queue[due + RATE_CHANGE]
        w.infused[state] = 0.0 if abs(flow) < _ENDED * abs(w.infused[state]) else flow
        for d in range(depth):
            w.y[d * w.count + state] += queue[due + DUE + depth + d]
        w.waiting, w.stride = w.waiting - 1, 0.0
        for d in range(due, w.waiting * width):
            queue[d] = queue[d + width]


@subroutine
def _enqueue(w: Workspace, record: Floats) -> None:
    """Bioavailability scales a bolus's amount, and an infusion's length."""
    w.culprit, rate = int(record[STATE]), record[RATE]
    state = w.culprit
    if not w.lag[state] >= 0:
        w.cause = BAD_LAG
    elif not 0 <= w.share[state] < np.inf:
        w.cause = BAD_SHARE
    elif w.waiting + 2 > MOST_WAITING:
        w.cause = QUEUE_FULL
    for ending in range(0 if w.cause else 2 if rate > 0 else 1):
        entry = onward(w.queue, w.waiting * (DUE + 2 * w.depth))
        entry[INTO], entry[RATE_CHANGE], entry[LAG] = state, -rate if ending else rate, w.lag[state]
        for d in range(w.depth):
            amount = record[AMOUNT] * w.share[d * w.count + state]
            entry[DUE + d] = w.lag[d * w.count + state] + (amount / rate if ending else 0.0)
            entry[DUE + w.depth + d] = 0.0 if rate > 0 else amount
        entry[DUE] += record[TIME]
        w.waiting += 1


@subroutine
def _reset(w: Workspace, time: float) -> None:
    w.waiting, w.doubts, w.stride = 0, 0, 0.0
    for d in range(w.size):
        w.y[d], w.peak[d], w.drift[d] = w.initial[d], 0.0, 0.0
        if not (w.cause or abs(w.y[d]) < np.inf):
            w.cause, w.culprit = BAD_INITIAL, d
    for d in range(w.count):
        w.infused[d] = 0.0
    for d in range(w.depth):
        w.now[d] = 0.0 if d else time
    for k in range(w.latches):
        w.sides[k] = np.nan


@subroutine
def _repeats(w: Workspace, cycles: int) -> bool:
    """Whether the states are as they were one cycle earlier."""
    settled, drifts, due = True, False, cycles % _DRIFT_CYCLES == 0
    for d in range(w.size):
        w.peak[d], change = larger(w.peak[d], abs(w.y[d])), w.y[d] - w.cycle[d]
        floor = w.peak[d] if w.passive[d % w.count] else _FADED * w.peak[d]
        unit = w.tolerance * larger(abs(w.y[d]), floor)
        near = abs(change) <= unit * (_WAVERING if d < w.count else _WAVERING**2)
        wavers = near and cycles > 1 and not change * w.change[d] > 0
        w.change[d] = 0.0 if wavers else change
        given_up = d >= w.count and cycles > _DERIVATIVE_CYCLES
        if abs(change) > _SETTLED * unit and not (wavers or given_up):
            settled = False
            if due and d < w.count:
                if cycles >= _MOST_CYCLES or abs(change - w.drift[d]) < _SAME_DRIFT * abs(change):
                    drifts, w.culprit = True, d
                w.drift[d] = change
    if due:
        w.doubts = w.doubts + 1 if drifts else 0
        w.cause = UNSETTLED if w.doubts == _MOST_DOUBTS else SOLVED
    return settled


@subroutine
def _act(w: Workspace, record: Floats) -> None:
    kind, time = record[KIND], record[TIME]
    restarts = (kind == RESET) | (kind == STEADY)
    if not restarts:
        _advance(w, time)
    if kind == STOP or w.cause:
        return
    if kind == CLEAR:
        for d in range(w.depth):
            w.y[d * w.count + np.int64(record[STATE])] = 0.0
        return
    call_kernel(w.settings, w, record, 0)
    if restarts:
        _reset(w, time)
    # A steady state is reached by giving the dose until the states repeat.
    cycles, settled = 0, kind != STEADY
    while kind != RESET and not w.cause:
        _enqueue(w, record)
        if settled or w.cause:
            return
        for d in range(w.size):
            w.cycle[d] = w.y[d]
        before, cycles = w.waiting, cycles + 1
        _advance(w, time + record[INTERVAL])
        w.now[0], w.stride = time, 0.0
        for k in range(w.waiting):
            w.queue[k * (DUE + 2 * w.depth) + DUE] -= record[INTERVAL]
        regular = before - w.waiting == (2 if record[RATE] > 0 else 1) and cycles > 1
        settled = not w.cause and _repeats(w, cycles) and regular


def kernel(plan_address: int, given_address: int, out_address: int) -> None:
    plan = workspace_at(plan_address)
    memory = np.empty(plan.length, np.int64)
    base = np.int64(memory.ctypes.data)
    words, w = integers_at(base), workspace_at(base)
    for k in range(HEAD):
        words[k] = integers_at(plan_address)[k] + (base if k >= FIRST_ARRAY else 0)
    for k in range(HEAD, plan.cleared):
        words[k] = 0
    w.plan, origin, place = plan_address, np.int64(0), np.int64(0)
    for item in range(plan.first, plan.last):
        given = floats_at(given_address + WORD * item * (1 + w.inputs))
        stop = np.int64(given[0])
        stride = WORD * np.int64(floats_at(stop)[WIDTH])
        first = stop - stride * np.int64(floats_at(stop)[BEHIND])
        same = first == origin and place <= stop + stride
        for k in range(w.inputs):
            same &= w.given[k] == given[1 + k]
            w.given[k] = given[1 + k]
        if not same:
            origin, place, w.cause = first, first, SOLVED
            plan.first, plan.spent = item, w.spent
        while place <= stop and not w.cause:
            w.record, place = place, place + stride
            _act(w, floats_at(w.record))
            if w.spent > plan.allowance:
                w.cause = PAUSED
        if w.cause == PAUSED and w.reports:
            break  # `plan.first` says where to take the task up again
        for d in range(w.wanted):
            floats_at(out_address)[item * w.wanted + d] = np.nan if w.cause else w.y[w.picks[d]]
        if w.cause and w.reports:
            report = floats_at(w.reports + WORD * REPORT * item)
            report[CAUSE], report[CULPRIT], report[WHEN] = w.cause, w.culprit, w.now[0]
    else:
        plan.first, plan.spent = plan.last, w.spent
    memory[0] = 0  # keeps it alive until here
