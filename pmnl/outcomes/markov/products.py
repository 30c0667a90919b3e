"""Products of vectors and matrices with their derivatives, for compiled code.

A *jet* is a value, its q first derivatives, and its second derivatives packed by columns of the
upper triangle. A matrix of jets is a list of numbers with a table whose rows (source, target, i, j)
say what each number is: the value if i < 0, the derivative by i if j < 0, else that by i and j.
"""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable


@register_jitable
def place(i: int, j: int, q: int) -> int:
    return 1 + i if j < 0 else 1 + q + (j * (j + 1) >> 1) + i


@register_jitable
def address(table: Any, e: int, q: int, size: int) -> int:
    """Where a table's entry lies among the jets of its row."""
    return table[4 * e + 1] * size + place(table[4 * e + 2], table[4 * e + 3], q)


@register_jitable
def _add_slopes(
    old: Any, new: Any, weights: Any, x: Any, table: Any, count: int, k: int, q: int, size: int
) -> None:
    """Add to `new` the terms of old @ (matrix * weights) that hold the matrix's derivatives."""
    for e in range(count if size > 1 else 0):
        source, target, i, j = table[4 * e], table[4 * e + 1], table[4 * e + 2], table[4 * e + 3]
        weight = weights[source * k + target]
        if i < 0 or weight == 0.0 or x[e] == 0.0:
            continue
        factor, a, b = weight * x[e], source * size, target * size
        new[b + place(i, j, q)] += factor * old[a]
        if j < 0 and size > 1 + q:
            at, m = b + place(0, i, q), 0
            while m <= i:  # down column i
                new[at + m] += factor * old[a + 1 + m]
                m += 1
            at, m = at + i, i
            while m < q:  # along row i, so that the diagonal counts twice
                new[at] += factor * old[a + 1 + m]
                m += 1
                at += m


@register_jitable
def multiply(
    old: Any, new: Any, weights: Any, x: Any, table: Any, count: int, k: int, q: int, size: int
) -> None:
    """new = old @ (matrix * weights), for vectors of k jets of `size` numbers each."""
    for d in range(k * size):
        new[d] = 0.0
    for e in range(count):
        source, target = table[4 * e], table[4 * e + 1]
        weight = weights[source * k + target]
        if table[4 * e + 2] < 0 and x[e] != 0.0 and weight != 0.0:
            factor, a, b = weight * x[e], source * size, target * size
            for d in range(size):
                new[np.uint64(b + d)] += factor * old[np.uint64(a + d)]
    _add_slopes(old, new, weights, x, table, count, k, q, size)


@register_jitable
def emit(
    jets: Any, old: Any, weights: Any, x: Any, table: Any, count: int, k: int, q: int, size: int
) -> None:
    """`multiply` in place, by a diagonal matrix. Most of its weighted values are 1."""
    for state in range(k):
        for d in range(min(size, 1 + q)):
            old[state * size + d] = jets[state * size + d]
    for e in range(count):
        state = table[4 * e]
        factor = weights[state * (k + 1)] * x[e]
        if table[4 * e + 2] < 0 and factor != 1.0:
            for d in range(state * size, (state + 1) * size):
                jets[d] = jets[d] * factor if factor else 0.0
    _add_slopes(old, jets, weights, x, table, count, k, q, size)


@register_jitable
def weigh(
    jets: Any,
    scales: Any,
    fresh: Any,
    weights: Any,
    x: Any,
    table: Any,
    count: int,
    k: int,
    size: int,
) -> None:
    """Choose each target's scale, and the weight that brings each source to it."""
    for target in range(k):
        fresh[target] = -np.inf
    for e in range(count):
        source, target = table[4 * e], table[4 * e + 1]
        if table[4 * e + 2] < 0 and x[e] != 0.0 and jets[source * size] > 0.0:
            fresh[target] = max(fresh[target], scales[source])
    for target in range(k):
        fresh[target] = fresh[target] if fresh[target] > -np.inf else 0.0
        for source in range(k):
            at, lead = source * k + target, min(scales[source] - fresh[target], 300.0)
            if target and fresh[target] == fresh[target - 1]:
                weights[at] = weights[at - 1]
            else:
                weights[at] = 1.0 if lead == 0.0 else math.exp(lead)
