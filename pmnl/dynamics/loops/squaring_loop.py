"""A stiff linear system over one stretch, by squaring. `plan` compiles this file's text.

The matrix is a jet, laid out by derivative and then by column. After the states' columns come one
for the constant terms and one for the states themselves. The ones on its diagonal are held apart
until their states have decayed, or a slow rate would round away beside a fast one.
"""

import math

import numpy as np

from pmnl.backend.intrinsics import LANES, combine, floats_at, onward, subroutine
from pmnl.backend.structs import Floats
from pmnl.dynamics.loops.series import add_series
from pmnl.dynamics.loops.workspace import Workspace, workspace_at

_EXTRA_SQUARINGS = 7  # they make the first step short enough for its series to lose no digits
_DECAYED = -0.5  # a diagonal entry below this loses no digits when its one is added back
_TARGET, _LEFT, _RIGHT, _TIMES, _TERM = range(5)


@subroutine
def _square(w: Workspace, power: Floats, ones: Floats, j: int, height: int, out: Floats) -> None:
    """Column `j` of the square, less its ones, by Leibniz's rule."""
    count, area = w.count, (w.count + 2) * height
    for d in range(w.depth):
        for i in range(height):
            at = d * area + j * height + i
            out[at] = (ones[j] + ones[i]) * power[at] if i < count else 0.0
    for k in range(w.products):
        term = onward(w.leibniz, _TERM * k)
        target = onward(out, term[_TARGET] * area + j * height)
        right = onward(power, term[_RIGHT] * area + j * height)
        left = onward(power, term[_LEFT] * area)
        combine(target, target, 1.0 * term[_TIMES], left, height, right, count)
    w.spent += w.products * (2 + count * height // LANES)


def kernel(address: int, _: int, __: int) -> None:
    """`w.step` is the longest fraction that one series could cover."""
    w = workspace_at(address)
    count, height = w.count, (w.count + LANES - 1) // LANES * LANES
    area, constant, own = (count + 2) * height, count * height, (count + 1) * height
    squarings = np.int64(-math.log2(w.step)) + _EXTRA_SQUARINGS
    memory = np.empty(2 * w.depth * area + count + 2)
    power = floats_at(np.int64(memory.ctypes.data))
    spare, ones = onward(power, w.depth * area), onward(power, 2 * w.depth * area)
    for j in range(count + 1):
        for d in range(w.size):
            w.error[d], w.trial[d] = 0.0, 1.0 if d == j and j < count else 0.0
        add_series(w, w.error, 1.0 if j == count else 0.0, 0.0, math.exp2(-1.0 * squarings))
        for d in range(w.depth):
            for i in range(height):
                power[d * area + j * height + i] = w.error[d * count + i] if i < count else 0.0
        ones[j] = 1.0
    for _ in range(squarings):
        for j in range(count):
            if ones[j] and power[j * height + j] < _DECAYED:
                ones[j], power[j * height + j] = 0.0, power[j * height + j] + 1
        for j in range(count + 1):
            _square(w, power, ones, j, height, spare)
        power, spare = spare, power
    for d in range(w.size):
        power[d // count * area + own + d % count] = w.y[d]
    ones[count + 1] = 0.0
    _square(w, power, ones, count + 1, height, spare)
    for d in range(w.size):
        at = d // count * area + d % count
        w.y[d] = spare[at + own] + power[at + constant]
    memory[0] = 0.0  # keeps it alive until here
