"""The compiled walk through a schedule. `solver` compiles this file's text.

States are laid out derivative by derivative. A dose that has not arrived, or an infusion that has
not ended, waits in a queue as: its state, its change of rate, whether it has a lag, then the
derivatives of its time and of its amount.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from pmnl.backend.intrinsics import call_kernel, floats_at, integers_at
from pmnl.dynamics.equations import HEAD, MODE, RECORD, SETTINGS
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

_QUEUE, _CYCLES, _SETTLED = 256, 20_000, 1e-11


@register_jitable
def _advance(
    task: int, context: int, y: int, queue: Any, waiting: int, end: float, work: int
) -> int:
    """Solve up to `end`. Gives how many entries still wait, or -1 if the solve failed."""
    plan, states = integers_at(task), floats_at(y)
    count, depth = plan[2], plan[4]
    rates = floats_at(context + 8 * (HEAD + plan[3]))
    width, now, span = 3 + 2 * depth, count, count + depth
    while True:
        due, time = -1, end
        for k in range(waiting):
            at = queue[k * width + 3]
            if at < time or (at == time and due < 0 and queue[k * width + 2] == 0):
                due, time = k * width, at
        moves = False
        for d in range(depth):
            target = queue[due + 3 + d] if due >= 0 else end if d == 0 else 0.0
            rates[span + d] = target - rates[now + d]
            moves = moves or rates[span + d] != 0
        if moves:
            floats_at(work)[0] = y
            call_kernel(plan[1], task, context, work)
            for d in range(count):
                if not np.isfinite(states[d]):
                    return -1
        for d in range(depth):
            rates[now + d] = queue[due + 3 + d] if due >= 0 else end if d == 0 else 0.0
        if due < 0:
            return waiting
        state, before = np.int64(queue[due]), rates[np.int64(queue[due])]
        rates[state] += queue[due + 1]
        if abs(rates[state]) < 1e-12 * abs(before):
            rates[state] = 0.0
        for d in range(depth):
            states[d * count + state] += queue[due + 3 + depth + d]
        waiting -= 1
        for d in range(due, waiting * width):
            queue[d] = queue[d + width]


@register_jitable
def _enqueue(plan: Any, record: Any, settings: Any, queue: Any, waiting: int) -> int:
    """Bioavailability scales a bolus's amount, and an infusion's length."""
    count, depth, state = plan[2], plan[4], np.int64(record[STATE])
    lag, share, rate = count * depth + state, 2 * count * depth + state, record[RATE]
    if waiting + 2 > _QUEUE or not (settings[lag] >= 0 and settings[share] >= 0):
        return -1
    for ending in range(2 if rate > 0 else 1):
        at = (waiting + ending) * (3 + 2 * depth)
        queue[at], queue[at + 1], queue[at + 2] = state, -rate if ending else rate, settings[lag]
        for d in range(depth):
            amount = record[AMOUNT] * settings[share + d * count]
            queue[at + 3 + d] = settings[lag + d * count] + (amount / rate if ending else 0.0)
            queue[at + 3 + depth + d] = 0.0 if rate > 0 else amount
        queue[at + 3] += record[TIME]
    return waiting + (2 if rate > 0 else 1)


def kernel(task: int, given_address: int, out_address: int) -> None:
    plan, given, out = integers_at(task), floats_at(given_address), floats_at(out_address)
    count, inputs, depth = plan[2], plan[3], plan[4]
    size, head = count * depth, HEAD + inputs
    # The context, the states, their last cycle's, the settings, the queue and the stepper's room.
    fixed = head + count + 2 * depth + 5 * size + _QUEUE * (3 + 2 * depth)
    memory = np.zeros(fixed + 5 + 4 * size + count * count)
    context = np.int64(memory.ctypes.data)
    y, work = context + 8 * (head + count + 2 * depth), context + 8 * fixed
    values, states, room = floats_at(context), floats_at(y), floats_at(work)
    settings, queue, now = floats_at(y + 16 * size), floats_at(y + 40 * size), head + count
    origin, place, waiting = np.int64(0), np.int64(0), 0
    for item in range(plan[6], plan[7]):
        stop = np.int64(given[item * (1 + inputs)])
        stride = 8 * np.int64(floats_at(stop)[WIDTH])
        first = stop - stride * np.int64(floats_at(stop)[BEHIND])
        same = first == origin and place <= stop + stride
        for k in range(inputs):
            same = same and values[HEAD + k] == given[item * (1 + inputs) + 1 + k]
            values[HEAD + k] = given[item * (1 + inputs) + 1 + k]
        if not same:
            origin, place, waiting = first, first, 0
        while place <= stop and waiting >= 0:
            record, values[RECORD] = floats_at(place), place
            kind = record[KIND]
            place += stride
            if kind != RESET and kind != STEADY:
                waiting = _advance(task, context, y, queue, waiting, record[TIME], work)
            if kind == STOP or waiting < 0:
                continue
            if kind == CLEAR:
                for d in range(depth):
                    states[d * count + np.int64(record[STATE])] = 0.0
                continue
            values[MODE] = SETTINGS
            call_kernel(plan[0], context, y, y + 16 * size)
            if kind == RESET or kind == STEADY:  # noqa: SIM109
                waiting = 0
                for d in range(count + depth):
                    values[head + d] = record[TIME] if d == count else 0.0
                for d in range(size):
                    states[d], room[2 + d], room[1] = settings[d], 0.0, 0.0
            # A steady state is reached by giving the dose until the states repeat.
            cycles, settled = 0, kind != STEADY
            while kind != RESET and waiting >= 0:
                waiting = _enqueue(plan, record, settings, queue, waiting)
                if settled or waiting < 0:
                    break
                for d in range(size):
                    states[size + d] = states[d]
                length, before = record[INTERVAL], waiting
                waiting = _advance(task, context, y, queue, waiting, record[TIME] + length, work)
                values[now], cycles = record[TIME], cycles + 1
                settled = before - waiting == (2 if record[RATE] > 0 else 1) and cycles > 1
                for k in range(waiting):
                    queue[k * (3 + 2 * depth) + 3] -= length
                for d in range(size):
                    # A state that dies away is judged by its peak, not by what is left of it.
                    room[2 + d] = max(room[2 + d], abs(states[d]))
                    scale = max(abs(states[d]), 1e-4 * room[2 + d])
                    still = abs(states[d] - states[size + d]) <= _SETTLED * scale
                    settled = settled and (still or (d >= count and cycles > 2000))
                waiting = -1 if cycles > _CYCLES else waiting
        for d in range(size):
            out[item * size + d] = states[d] if waiting >= 0 else np.nan
    memory[0] = 0.0  # keeps it alive until here
