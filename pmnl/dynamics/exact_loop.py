"""The exact solution of a linear system over one stretch. `solver` compiles this file's text.

It sums the series of ``exp(-c) exp(A + c) y``, with c the fastest rate of decay. For compartments
every term is then positive, and equal rates are nothing special. When c is large, it squares the
matrix of a short step instead.
"""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from pmnl.backend.intrinsics import call_kernel, floats_at, integers_at
from pmnl.dynamics.equations import JACOBIAN, MODE, RATES, UNIT


@register_jitable
def _series(
    plan: Any, context: int, y: Any, unit: float, shift: float, step: float, work: int
) -> None:
    """Add to `y` the terms after the first, which is in `work`. Its constant part is `unit`."""
    size, values = plan[2] * plan[4], floats_at(context)
    term, rate = floats_at(work), floats_at(work + 8 * size)
    values[UNIT], calm = unit, 0
    for k in range(1, 1000):
        call_kernel(plan[0], context, work, work + 8 * size)
        factor, excess = step / k, 0
        for d in range(size):
            term[d] = factor * (rate[d] + shift * term[d])
            y[d] += term[d]
            excess += abs(term[d]) > 1e-16 * abs(y[d])
        values[UNIT] *= factor * shift
        calm = 0 if excess or k < shift * step else calm + 1
        if calm == 2:
            return
    y[0] = np.nan


@register_jitable
def _by_squaring(plan: Any, context: int, y: Any, squarings: Any, work: int) -> None:
    """The matrix has a last column for the constant terms. The ones on its diagonal are held apart
    until their states have decayed, or a slow rate would round away beside a fast one."""
    size, term = plan[2] * plan[4], floats_at(work)
    n = size + 1
    memory = np.zeros(2 * n * n + n)
    power = np.int64(memory.ctypes.data)
    spare, ones = power + 8 * n * n, floats_at(power + 16 * n * n)
    for j in range(n):
        for d in range(size):
            term[d] = 1.0 if d == j else 0.0
        ones[j], unit = 1.0, 1.0 if j == size else 0.0
        _series(plan, context, floats_at(power + 8 * j * n), unit, 0.0, 0.5**squarings, work)
    for _ in range(squarings):
        a, b = floats_at(power), floats_at(spare)
        for j in range(n):
            if ones[j] and a[j * n + j] < -0.5:
                ones[j], a[j * n + j] = 0.0, a[j * n + j] + 1
        for d in range(n * n):
            b[d] = (ones[d // n] + ones[d % n]) * a[d]
        for d in range(n * n):
            for i in range(n if a[d] != 0 else 0):
                b[d - d % n + i] += a[d] * a[d % n * n + i]
        power, spare = spare, power
    a = floats_at(power)
    for i in range(size):
        term[i] = ones[i] * y[i] + a[size * n + i]
        for j in range(size):
            term[i] += a[j * n + i] * y[j]
    for i in range(size):
        y[i] = term[i]
    memory[0] = 0.0  # keeps it alive until here


@register_jitable
def _rotation(matrix: Any, count: int, v: Any) -> float:
    """How fast the states can turn about each other: the spectral radius of the entries off the
    diagonal, taken as positive, by power iteration. Unlike a norm, it does not depend on units."""
    steps, growth = 2 * count + 4, 0.0
    for i in range(count):
        v[i] = 1.0
    for step in range(2 * steps):
        largest = 0.0
        for i in range(count):
            v[count + i] = 0.0
            for j in range(count):
                v[count + i] += abs(matrix[i * count + j]) * v[j] if i != j else 0.0
            largest = max(largest, v[count + i])
        if largest == 0:
            return 0.0
        for i in range(count):
            v[i] = v[count + i] / largest
        growth += math.log(largest) if step >= steps else 0.0
    return math.exp(growth / steps)


def kernel(task: int, context: int, work: int) -> None:
    plan, values, room = integers_at(task), floats_at(context), floats_at(work)
    count, size, y = plan[2], plan[2] * plan[4], floats_at(np.int64(room[0]))
    work += 8 * (2 + size)
    values[MODE], matrix = JACOBIAN, floats_at(work)
    call_kernel(plan[0], context, np.int64(room[0]), work)
    # Terms of both signs cancel, so rotation and growth need shorter steps than decay does.
    shift, swing, signed = 0.0, 0.0, False
    for i in range(count):
        shift, swing = max(shift, -matrix[i * count + i]), max(swing, matrix[i * count + i])
        for j in range(count):
            signed = signed or (i != j and matrix[i * count + j] < 0)
    if signed:
        swing += _rotation(matrix, count, floats_at(work + 8 * count * count))
    values[MODE], pieces = RATES, shift / 30 + swing / 3
    if not pieces < 1e15:
        y[0] = np.nan
    elif pieces < 2 * size + 8:
        step, term = 1 / (np.int64(pieces) + 1), floats_at(work)
        fade = math.exp(-shift * step)
        for _ in range(np.int64(pieces) + 1):
            for d in range(size):
                y[d] = term[d] = y[d] * fade
            _series(plan, context, y, fade, shift, step, work)
    else:
        _by_squaring(plan, context, y, np.int64(math.log2(pieces)) + 7, work)
