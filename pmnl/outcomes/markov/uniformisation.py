"""The exponential of a rate matrix of jets, for compiled code."""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from pmnl.backend.intrinsics import floats_at, integers_at
from pmnl.outcomes.markov.products import address, multiply

MOST_TERMS = 64
_LONGEST = 4.0  # the largest rate times time that is summed directly, before any squaring


@register_jitable
def _product(
    left: Any, right: Any, out: Any, table: Any, count: int, k: int, q: int, size: int, work: int
) -> None:
    """out = left @ right, for three stochastic matrices that share one table."""
    ones, old = floats_at(work), floats_at(work + 8 * k * k)
    new = floats_at(work + 8 * k * (k + size))
    for row in range(k):
        for d in range(k * size):
            old[d] = 0.0
        for e in range(count):
            if table[4 * e] == row:
                old[address(table, e, q, size)] = left[e]
        multiply(old, new, ones, right, table, count, k, q, size)
        # Each squaring would double the rounding error in the row's sum, so its largest entry is
        # derived from the rest.
        largest = 0
        for target in range(k):
            largest = target if new[target * size] > new[largest * size] else largest
        for d in range(size):
            rest = 1.0 if d == 0 else 0.0
            for target in range(k):
                rest -= new[target * size + d] if target != largest else 0.0
            new[largest * size + d] = rest
        for e in range(count):
            if table[4 * e] == row:
                out[e] = new[address(table, e, q, size)]


@register_jitable
def exponential(plan: Any, rates: Any, gap: float, base: int, work: int) -> int:
    """The address of exp(Q gap), by uniformisation: a Poisson mixture of powers of I + Q / top.

    Every term is positive, so small probabilities keep their digits, and equal rates are nothing
    special. The powers are kept for as long as the rates stay the same.
    """
    k, entries, q, size, count = plan[0], plan[8], plan[14], plan[15], plan[16]
    given, table, places = integers_at(plan[9]), integers_at(plan[17]), integers_at(plan[18])
    memo, stride = floats_at(base), 8 * count  # top, how many powers, then the rates
    result = base + 8 * (2 + entries)
    spare, first = result + stride, result + 2 * stride
    powers, same = floats_at(first), memo[1] > 0
    for e in range(entries):
        same = same and memo[2 + e] == rates[e]
    if not same:
        memo[0], memo[1], leaving, source = 1e-30, 2.0, 0.0, -1
        for e in range(entries):
            memo[2 + e] = rates[e]
            if given[4 * e + 2] < 0:
                leaving = rates[e] + (leaving if given[4 * e] == source else 0.0)
                source = given[4 * e]
                if not 0 <= rates[e] < 1e200:
                    memo[1] = 0.0
                    return 0
                memo[0] = max(memo[0], leaving * 1.01)
        for e in range(count):
            diagonal = table[4 * e] == table[4 * e + 1] and table[4 * e + 2] < 0
            powers[e] = powers[count + e] = 1.0 if diagonal else 0.0
        for e in range(entries):
            powers[count + places[2 * e]] += rates[e] / memo[0]
            powers[count + places[2 * e + 1]] -= rates[e] / memo[0]
    mean, squarings = memo[0] * gap, 0
    if not 0 <= mean < np.inf:
        return 0
    while mean > _LONGEST:
        mean, squarings = mean / 2, squarings + 1
    out, weight, floor = floats_at(result), math.exp(-mean), 0.0
    for e in range(count):
        out[e] = 0.0
    for n in range(MOST_TERMS):
        if n == memo[1]:
            before, after = floats_at(first + (n - 1) * stride), floats_at(first + n * stride)
            _product(before, floats_at(first + stride), after, table, count, k, q, size, work)
            memo[1] += 1
        power = floats_at(first + n * stride)
        for e in range(count):
            out[e] += weight * power[e]
        floor = 1e-16 * weight if n <= k + 1 else floor
        weight *= mean / (n + 1)
        if n > k and weight <= floor:
            break
    for _ in range(squarings):
        whole = floats_at(result)
        _product(whole, whole, floats_at(spare), table, count, k, q, size, work)
        result, spare = spare, result
    return result
