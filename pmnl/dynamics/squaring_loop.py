"""A stiff linear system over one stretch, by squaring. `plan` compiles this file's text.

The matrix has a jet of the states for each column, and a last column for the constant terms. The
ones on its diagonal are held apart until their states have decayed, or a slow rate would round away
beside a fast one.
"""

import math

import numpy as np

from pmnl.backend.intrinsics import floats_at, onward, subroutine
from pmnl.backend.structs import Floats
from pmnl.dynamics.series import add_series
from pmnl.dynamics.walk import Walk, walk_at

_EXTRA_SQUARINGS = 7  # they make the first step short enough for its series to lose no digits
_TARGET, _LEFT, _RIGHT, _TIMES, _TERM = range(5)


@subroutine
def _multiply(w: Walk, power: Floats, ones: Floats, x: Floats, out: Floats) -> None:
    """Add the matrix times `x` to `out`, by Leibniz's rule."""
    count = w.count
    for k in range(w.products):
        term = onward(w.leibniz, _TERM * k)
        target = onward(out, term[_TARGET] * count)
        for j in range(count):
            factor = term[_TIMES] * x[term[_RIGHT] * count + j]
            if factor != 0:
                column = onward(power, j * w.size + term[_LEFT] * count)
                for i in range(count):
                    target[i] += factor * column[i]
                target[j] += factor * ones[j] if term[_LEFT] == 0 else 0.0
    w.spent += w.products * count


def kernel(address: int, _: int, __: int) -> None:
    """`w.step` is the longest fraction that one series could cover."""
    w = walk_at(address)
    count, size, area = w.count, w.size, w.size * (w.count + 1)
    squarings = np.int64(-math.log2(w.step)) + _EXTRA_SQUARINGS
    memory = np.empty(2 * area + count + 1)
    power = floats_at(np.int64(memory.ctypes.data))
    spare, ones = onward(power, area), onward(power, 2 * area)
    for j in range(count + 1):
        column, ones[j] = onward(power, j * size), 1.0
        for d in range(size):
            column[d], w.trial[d] = 0.0, 1.0 if d == j and j < count else 0.0
        add_series(w, column, 1.0 if j == count else 0.0, 0.0, math.exp2(-1.0 * squarings))
    for _ in range(squarings):
        for j in range(count):
            if ones[j] and power[j * size + j] < -0.5:
                ones[j], power[j * size + j] = 0.0, power[j * size + j] + 1
        for j in range(count + 1):
            column, squared = onward(power, j * size), onward(spare, j * size)
            for d in range(size):
                squared[d] = ones[j] * column[d]
            _multiply(w, power, ones, column, squared)
        power, spare = spare, power
    last = onward(power, count * size)
    _multiply(w, power, ones, w.y, last)
    for d in range(size):
        w.y[d] = last[d]
    memory[0] = 0.0  # keeps it alive until here
