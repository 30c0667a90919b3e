"""The compiled loop behind `products`. `jit` compiles this file's text, once for all models.

A *jet* is a value, its q first derivatives, and its second derivatives packed by columns of the
upper triangle. A matrix of jets is a list of numbers with a table whose rows (source, target, i, j)
say what each number is: the value if i < 0, the derivative by i if j < 0, else that by i and j.
"""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from pmnl.backend.intrinsics import call_kernel, floats_at, integers_at

_MOST_TERMS = 64
_DRIFT = 1e8  # how far a jet's value may stray from 1 before its scale takes that up
_LONGEST = 4.0  # the largest rate times time that is summed directly, before any squaring


@register_jitable
def _place(i: int, j: int, q: int) -> int:
    return 1 + i if j < 0 else 1 + q + (j * (j + 1) >> 1) + i


@register_jitable
def _address(table: Any, e: int, q: int, size: int) -> int:
    """Where a table's entry lies among the jets of its row."""
    return table[4 * e + 1] * size + _place(table[4 * e + 2], table[4 * e + 3], q)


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
        new[b + _place(i, j, q)] += factor * old[a]
        if j < 0 and size > 1 + q:
            at, m = b + _place(0, i, q), 0
            while m <= i:  # down column i
                new[at + m] += factor * old[a + 1 + m]
                m += 1
            at, m = at + i, i
            while m < q:  # along row i, so that the diagonal counts twice
                new[at] += factor * old[a + 1 + m]
                m += 1
                at += m


@register_jitable
def _multiply(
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
def _emit(
    jets: Any, old: Any, weights: Any, x: Any, table: Any, count: int, k: int, q: int, size: int
) -> None:
    """`_multiply` in place, by a diagonal matrix. Most of its weighted values are 1."""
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
                old[_address(table, e, q, size)] = left[e]
        _multiply(old, new, ones, right, table, count, k, q, size)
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
                out[e] = new[_address(table, e, q, size)]


@register_jitable
def _exponential(plan: Any, rates: Any, gap: float, base: int, work: int) -> int:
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
    for n in range(_MOST_TERMS):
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


@register_jitable
def _weigh(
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


def kernel(task_address: int, slots_address: int, out_address: int) -> None:
    task = integers_at(task_address)
    bounds, plan = integers_at(task[4]), integers_at(task[7])
    k, q, size, slots, outputs, width = plan[0], plan[1], plan[2], plan[3], plan[4], plan[5]
    starts, moves, emits, active = plan[6], plan[8], plan[10], integers_at(plan[12])
    # One row's outputs, two vectors of jets, their scales, weights, and room for exponentials.
    room = k * k + 2 * k * plan[15] + 2 + moves + (2 + _MOST_TERMS) * plan[16]
    memory, request = np.zeros(outputs + 2 * k * (size + 1 + k) + room), np.zeros(8, np.int64)
    base, asking = np.int64(memory.ctypes.data), np.int64(request.ctypes.data)
    x, at = floats_at(base), base + 8 * outputs
    jets, moved = floats_at(at), floats_at(at + 8 * k * size)
    at += 16 * k * size
    scales, fresh = floats_at(at), floats_at(at + 8 * k)
    weights, diagonal = floats_at(at + 16 * k), floats_at(at + 8 * k * (2 + k))
    work = at + 16 * k * (1 + k)
    for d in range(k * k):
        floats_at(work)[d] = 1.0
    first_entry = base + 8 * (1 + k)
    emissions = floats_at(first_entry + 8 * (starts + moves))
    request[1], request[2], request[3], request[4], request[5] = 1, 1, task[3], asking + 48, task[5]
    for item in range(task[0], task[1]):
        block, out = item % task[2], floats_at(out_address + 8 * item * width)
        for d in range(k * size):
            jets[d] = 1.0 if d == 0 else 0.0
        for state in range(k):
            scales[state] = 0.0 if state == 0 else -np.inf
        total = lost = 0.0
        for row in range(bounds[block], bounds[block + 1]):
            request[6], request[7] = row, row + 1
            call_kernel(task[6], asking, slots_address + 8 * item * slots, base)
            matrix, table, count = first_entry, integers_at(plan[7]), starts
            if row > bounds[block]:
                matrix, table, count = first_entry + 8 * starts, integers_at(plan[9]), moves
                if plan[13]:
                    memo = work + 8 * k * (k + 2 * plan[15])
                    matrix = _exponential(plan, floats_at(matrix), x[0], memo, work)
                    table, count = integers_at(plan[17]), plan[16]
                if matrix == 0 or not x[0] >= 0:
                    total = np.nan
                    break
            _weigh(jets, scales, fresh, weights, floats_at(matrix), table, count, k, size)
            _multiply(jets, moved, weights, floats_at(matrix), table, count, k, q, size)
            jets, moved = moved, jets
            for state in range(k):
                value, scale = jets[state * size], 1.0
                scales[state] = fresh[state] + x[1 + state]
                if value and not 1 / _DRIFT < value < _DRIFT:
                    scale, scales[state] = 1 / value, scales[state] + math.log(value)
                diagonal[state * (k + 1)] = scale if x[1 + state] > -np.inf else 0.0
            _emit(jets, moved, diagonal, emissions, integers_at(plan[11]), emits, k, q, size)
            top = -np.inf
            for state in range(k):
                value, alive = jets[state * size], False
                if math.isnan(scales[state]) or not value >= 0:
                    total = np.nan
                elif value > 0:
                    top = max(top, scales[state])
                else:  # it has no probability, but may have a derivative
                    for d in range(size):
                        alive = alive or jets[state * size + d] != 0.0
                    scales[state] = scales[state] if alive else -np.inf
            if not (top > -np.inf and total == total):
                total += top
                break
            for state in range(k):
                scales[state] -= top
            step = top - lost  # Kahan's sum
            lost, total = (total + step) - total - step, total + step
        for d in range(size):
            moved[d] = 0.0
        for state in range(k):
            weight = math.exp(min(scales[state], 300.0))
            for d in range(size if weight > 0 else 0):
                moved[d] += weight * jets[state * size + d]
        for d in range(width):
            out[d] = 0.0
        out[0] = total + math.log(moved[0]) if math.isfinite(total) else total
        for j in range(q if size > 1 else 0):
            out[1 + active[j]] = moved[1 + j] / moved[0]
            for i in range(j + 1 if size > 1 + q else 0):
                second = moved[_place(i, j, q)] / moved[0] - out[1 + active[i]] * out[1 + active[j]]
                out[1 + slots + j * (j + 1) // 2 + i] = second
    memory[0] = request[0]  # keeps both alive until here
