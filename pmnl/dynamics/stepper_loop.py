"""An adaptive solution over one stretch, by CyRK. `solver` compiles this file's text.

Verner's explicit method goes first. If it needs many steps the system is stiff, and LSODA takes
over for the rest of the individual, with Radau behind it. CyRK's C functions are linked by name,
because its Numba wrapper takes five seconds to compile and cannot be cached.
"""

from typing import Any

import llvmlite.binding
import numpy as np
from CyRK import find_ode_method_int
from CyRK.nb import numba_c_api
from numba import types
from numba.extending import register_jitable

from pmnl.backend.intrinsics import call_kernel, floats_at, integers_at
from pmnl.dynamics.equations import FRACTION, HEAD, MODE, RATES

_TOLERANCE = 1e-10
_EXPLICIT, _STIFF, _LAST_RESORT = map(find_ode_method_int, ("Vern7", "LSODA", "Radau"))
_EXPLICIT_STEPS, _MOST_STEPS = 200, 50_000
_INT, _FLOAT, _FLAG = types.int64, types.float64, types.uint8


def _linked(name: str, signature: Any) -> Any:
    llvmlite.binding.add_symbol(f"cyrk_{name}", getattr(numba_c_api, f"get_{name}_func_ptr")())
    return types.ExternalFunction(f"cyrk_{name}", signature)


_solve = _linked(
    "solve", _INT(_INT, _FLOAT, _FLOAT, *[_INT] * 9, _FLAG, *[_INT] * 9, _FLOAT, _FLOAT, _FLAG)
)
_succeeded, _free = _linked("success", _FLAG(_INT)), _linked("free", types.void(_INT))
_length, _times, _states = (_linked(name, _INT(_INT)) for name in ("size", "t", "y"))


@register_jitable
def _tolerances(plan: Any, inputs: Any, peaks: Any, slopes: Any, out: Any, weights: Any) -> None:
    """Absolute tolerances follow each state's own size, so that units do not matter."""
    count, depth, largest = plan[2], plan[4], 1e-40
    for i in range(count):
        largest = max(largest, peaks[i], 1e-6 * abs(slopes[i]))
    weights[0] = 1.0
    for d in range(depth):
        if d:
            weights[d] = weights[plan[7 + 2 * d]] / max(abs(inputs[plan[8 + 2 * d]]), 1.0)
        # A derivative may be zero by cancellation, so it also takes a size from the other states'.
        # An input near zero says nothing of that size.
        weight = weights[d]
        for k in range(d * count, (d + 1) * count):
            weight = max(weight, max(peaks[k], 1e-6 * abs(slopes[k])) / largest)
        for i in range(count):
            own = max(peaks[i], 1e-6 * abs(slopes[i]), 1e-12 * largest, 1e-40)
            size = max(peaks[d * count + i], own * weight) if d else 1e-6 * own
            out[d * count + i] = _TOLERANCE * size


def kernel(task: int, context: int, work: int) -> None:
    plan, values, room = integers_at(task), floats_at(context), floats_at(work)
    size, at = plan[2] * plan[4], np.int64(room[0])
    arguments = work + 8 * (2 + 4 * size)
    y, peaks, slopes = floats_at(at), floats_at(work + 16), work + 8 * (2 + size)
    absolute, weights, relative = slopes + 8 * size, slopes + 16 * size, arguments + 16
    values[MODE], values[FRACTION] = RATES, 0.0
    call_kernel(plan[0], context, at, slopes)
    for d in range(size):
        peaks[d] = max(peaks[d], abs(y[d]))
        if not abs(y[d]) + abs(floats_at(slopes)[d]) < 1e200:
            y[0] = np.nan
            return
    inputs = floats_at(context + 8 * HEAD)
    _tolerances(plan, inputs, peaks, floats_at(slopes), floats_at(absolute), floats_at(weights))
    integers_at(arguments)[0], integers_at(arguments)[1] = plan[0], context
    floats_at(relative)[0], span = _TOLERANCE, inputs[plan[3] + plan[2] + plan[4]]
    # Kept from one stretch to the next: the longest step in units of time, or -1 if stiff.
    for attempt in range(room[1] < 0, 3):
        method = _EXPLICIT if attempt == 0 else _STIFF if attempt == 1 else _LAST_RESORT
        first = 0.0 if attempt else min(room[1] / span, 1.0) if room[1] * span > 0 else 0.25
        result = _solve(
            plan[8], 0.0, 1.0, at, size, method, 8, 0, arguments, 16,
            _MOST_STEPS if attempt else _EXPLICIT_STEPS, 4000, 0, 0, 0, 0, 0, 0,
            relative, 1, absolute, size, np.inf, first, 1,
        )  # fmt: skip
        solved, last = _succeeded(result) & 1, _length(result) - 1
        if solved:
            times, states, longest = floats_at(_times(result)), floats_at(_states(result)), 0.0
            for d in range(size):
                y[d] = states[last * size + d]
            for k in range(last):
                longest = max(longest, times[k + 1] - times[k])
            room[1] = -1.0 if attempt else longest * span * (2.0 if last == 1 else 1.0)
        _free(result)
        if solved:
            return
    y[0] = np.nan
