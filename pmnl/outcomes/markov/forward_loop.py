"""The compiled loop behind `products`. `jit` compiles this file's text, once for all models.

A block is taken whole, or in three stages so that two threads can share it: its head forwards, its
tail backwards by the transposed moves, and the join of those two vectors.
"""

import math

import numpy as np

from pmnl.backend.intrinsics import call_kernel, floats_at, integers_at
from pmnl.outcomes.markov.products import emit, multiply, place, weigh
from pmnl.outcomes.markov.uniformisation import MOST_TERMS, exponential

WHOLE, HEAD, TAIL, JOIN = 0, 1, 2, 3
_DRIFT = 1e8  # how far a jet's value may stray from 1 before its scale takes that up


def kernel(task_address: int, slots_address: int, out_address: int) -> None:
    task = integers_at(task_address)
    bounds, plan = integers_at(task[4]), integers_at(task[7])
    k, q, size, slots, outputs, width = plan[0], plan[1], plan[2], plan[3], plan[4], plan[5]
    starts, moves, emits, active = plan[6], plan[8], plan[10], integers_at(plan[12])
    # One row's outputs, two vectors of jets, their scales, weights, and room for exponentials.
    room = k * k + 2 * k * plan[15] + 2 + moves + (2 + MOST_TERMS) * plan[16]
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
    stage, kept = task[8], k * size + k + 1  # a half leaves its jets, scales and total
    back = stage == TAIL
    for item in range(task[0], task[1]):
        block, out = item % task[2], floats_at(out_address + 8 * item * width)
        for d in range(k * size):
            jets[d] = 1.0 if d == 0 or (back and d % size == 0) else 0.0
        for state in range(k):
            scales[state] = 0.0 if state == 0 or back else -np.inf
        total = lost = 0.0
        first, last = bounds[block], bounds[block + 1]
        middle = last if stage == WHOLE else (first + last) >> 1
        for done in range(0 if stage == JOIN else last - middle if back else middle - first):
            row = last - 1 - done if back else first + done
            if task[6]:
                request[6], request[7] = row, row + 1
                call_kernel(task[6], asking, slots_address + 8 * item * slots, base)
            else:  # there is no row kernel, and the data are its outputs
                for d in range(outputs):
                    x[d] = floats_at(task[5])[d * task[3] + row]
            matrix, table, count = first_entry, integers_at(plan[7]), starts
            if row > first:
                matrix, table, count = first_entry + 8 * starts, integers_at(plan[9]), moves
                if plan[13]:
                    memo = work + 8 * k * (k + 2 * plan[15])
                    matrix = exponential(plan, floats_at(matrix), x[0], memo, work)
                    table, count = integers_at(plan[17]), plan[16]
                if matrix == 0 or not x[0] >= 0:
                    total = np.nan
                    break
            table = integers_at(plan[19]) if back else table
            for moving in (not back, back):
                if moving:
                    weigh(jets, scales, fresh, weights, floats_at(matrix), table, count, k, size)
                    multiply(jets, moved, weights, floats_at(matrix), table, count, k, q, size)
                    jets, moved, scales, fresh = moved, jets, fresh, scales
                    continue
                for state in range(k):
                    value, scale = jets[state * size], 1.0
                    scales[state] += x[1 + state]
                    if value and not 1 / _DRIFT < value < _DRIFT:
                        scale, scales[state] = 1 / value, scales[state] + math.log(value)
                    diagonal[state * (k + 1)] = scale if x[1 + state] > -np.inf else 0.0
                emit(jets, moved, diagonal, emissions, integers_at(plan[11]), emits, k, q, size)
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
        head, tail = (
            floats_at(task[9] + 16 * item * kept),
            floats_at(task[9] + (16 * item + 8) * kept),
        )
        if stage in (HEAD, TAIL):
            half = tail if back else head
            for d in range(kept - 1):
                half[d] = jets[d] if d < k * size else scales[d - k * size]
            half[kept - 1] = total
            continue
        if stage == JOIN:  # the tail is a matrix of one column
            for state in range(k):
                scales[state] = head[k * size + state] + tail[k * size + state]
            table = integers_at(plan[20])
            weigh(head, scales, fresh, weights, tail, table, k * size, k, size)
            multiply(head, jets, weights, tail, table, k * size, k, q, size)
            total = head[kept - 1] + tail[kept - 1] + fresh[0]
            for state in range(k):
                scales[state] = 0.0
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
                second = moved[place(i, j, q)] / moved[0] - out[1 + active[i]] * out[1 + active[j]]
                out[1 + slots + j * (j + 1) // 2 + i] = second
    memory[0] = request[0]  # keeps both alive until here
