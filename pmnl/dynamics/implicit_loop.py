"""One step of Radau IIA, of order 11, for stiff systems. `plan` compiles this file's text.

Newton's method solves for the stages' increments. The sensitivity equations all have the states'
own Jacobian, so a step factorises three matrices of the states' size, however many derivatives
there are. The rest of the whole Jacobian lies below those blocks; leaving it out costs an iteration
for each order. In the basis of the method's eigenvectors, its *modes*, the stages come apart.
"""

import math

import numpy as np

from pmnl.backend.intrinsics import call_kernel, larger, onward, subroutine
from pmnl.backend.structs import Complexes
from pmnl.dynamics.walk import IMPLICIT_STAGES as STAGES
from pmnl.dynamics.walk import Walk, walk_at

_MODES = STAGES // 2
_ITERATIONS = 8  # and one more for each order of derivative
_CONVERGED = 0.1  # of the error that is allowed
# The estimate is of order 6, and overstates the error of a step by far more than this.
_OVERSTATED = 30.0
_MOST_EXTRAPOLATED = 4.0  # times the last step


@subroutine
def _factorise(w: Walk, a: Complexes, shift: complex) -> None:
    """LU of ``shift - J``, with the pivots inverted. A complex shift keeps the pivots from zero,
    and exchanging rows would make the result depend on the states' units."""
    n = w.count
    for i in range(n):
        for j in range(n):
            a[i * n + j] = (shift if i == j else 0j) - w.matrix[i * n + j]
    for k in range(n):
        pivot = a[k * n + k]
        pivot = a[k * n + k] = pivot.conjugate() * (1 / (pivot.real**2 + pivot.imag**2))
        for i in range(k + 1, n):
            if a[i * n + k] != 0:
                factor = a[i * n + k] = a[i * n + k] * pivot
                for j in range(k + 1, n):
                    a[i * n + j] -= factor * a[k * n + j]


@subroutine
def _solve(w: Walk, a: Complexes, x: Complexes) -> None:
    """`x` is laid out state by state, so that the inner loops run over all derivatives."""
    n, depth = w.count, w.depth
    for turn in range(2 * n):
        i = turn if turn < n else 2 * n - 1 - turn
        row = onward(x, i * depth)
        for j in range(0 if turn < n else i + 1, i if turn < n else n):
            factor, other = a[i * n + j], onward(x, j * depth)
            for d in range(depth if factor != 0 else 0):
                row[d] -= factor * other[d]
        factor = a[i * n + i]
        for d in range(0 if turn < n else depth):
            row[d] *= factor


@subroutine
def _predict(w: Walk) -> None:
    """Start from the last step's polynomial, carried on."""
    size, nodes, ratio = w.size, w.implicit_nodes, w.step * w.span[0] / w.last_implicit
    for k in range(STAGES):
        z, at = onward(w.increments, k * size), 1 + ratio * nodes[k]
        for d in range(size):
            z[d] = 0.0
        for j in range(STAGES if ratio < _MOST_EXTRAPOLATED else 0):
            weight, before = at / nodes[j], onward(w.increments_before, j * size)
            for m in range(STAGES):
                weight *= 1.0 if m == j else (at - nodes[m]) / (nodes[j] - nodes[m])
            weight -= 1.0 if j == STAGES - 1 else 0.0
            for d in range(size):
                z[d] += weight * before[d]


@subroutine
def _iterate(w: Walk) -> float:
    """Correct the increments, and give the correction's size as a share of the error allowed."""
    size, count, depth, z, rates = w.size, w.count, w.depth, w.increments, onward(w.stages, w.size)
    for k in range(STAGES):
        for d in range(size):
            w.trial[d] = w.y[d] + z[k * size + d]
        w.fraction = w.start + w.step * w.implicit_nodes[k]
        call_kernel(w.rates, w, w.trial, onward(rates, k * size))
    for m in range(_MODES):
        x, shift = onward(w.modes, m * size), w.eigenvalues[m] * (1 / w.step)
        for d in range(depth):
            for i in range(count):
                slope, rise = 0j, 0j
                for k in range(STAGES):
                    weight, at = w.to_modes[m * STAGES + k], k * size + d * count + i
                    slope += complex(weight.real * rates[at], weight.imag * rates[at])
                    rise += complex(weight.real * z[at], weight.imag * z[at])
                x[i * depth + d] = slope - shift * rise
        _solve(w, onward(w.factors, m * count * count), x)
    total = 0.0
    for d in range(depth):
        for i in range(count):
            at = d * count + i
            scale = 1 / larger(w.allowed_before[at], w.tolerance * abs(w.trial[at]))
            for k in range(STAGES):
                change = 0.0
                for m in range(_MODES):
                    weight, mode = w.from_modes[k * _MODES + m], w.modes[m * size + i * depth + d]
                    change += weight.real * mode.real - weight.imag * mode.imag
                z[k * size + at] += change
                total += (change * scale) ** 2
    return math.sqrt(total / STAGES)


def kernel(address: int, _: int, __: int) -> None:
    """As the explicit step, but with one estimate of the error: NaN if Newton's method fails."""
    w = walk_at(address)
    size, count, depth, z = w.size, w.count, w.depth, w.increments
    _predict(w)
    for i in range(count):
        w.trial[i] = w.y[i] + z[_MODES * size + i]
    w.fraction = w.start + w.step * w.implicit_nodes[_MODES]
    call_kernel(w.jacobian, w, w.trial, w.matrix)
    for m in range(_MODES):
        _factorise(w, onward(w.factors, m * count * count), w.eigenvalues[m] * (1 / w.step))
    before, converged = np.nan, False
    for iteration in range(_ITERATIONS + w.order):
        change = _iterate(w)
        ratio, before = change / before, change
        converged = change < _CONVERGED or change * ratio < _CONVERGED * (1 - ratio)
        if converged or not change < np.inf or (ratio > 1 and iteration > w.order):
            break
    for d in range(depth):
        for i in range(count):
            at, slope = d * count + i, 0.0
            for k in range(STAGES):
                slope += w.implicit_defect[k] * z[k * size + at]
            w.modes[i * depth + d] = complex(w.stages[at] - slope / w.step, 0.0)
            w.trial[at] = w.y[at] + z[(STAGES - 1) * size + at]
    _solve(w, w.factors, w.modes)
    for d in range(depth):
        for i in range(count):
            mode = w.modes[i * depth + d]
            error = (abs(mode.real) + abs(mode.imag)) / _OVERSTATED
            w.error[d * count + i] = error if converged else np.nan
    w.fraction = w.start + w.step
    call_kernel(w.rates, w, w.trial, w.ending)
