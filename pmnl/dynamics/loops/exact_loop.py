"""The exact solution of a linear system over one stretch. `plan` compiles this file's text.

It sums the series of ``exp(-c) exp(A + c) y``, with c the fastest rate of decay. For compartments
every term is then positive, and equal rates are nothing special. When c is large, `squaring_loop`
squares the matrix of a short step instead.
"""

import math

import numpy as np

from pmnl.backend.intrinsics import call_kernel, larger, subroutine
from pmnl.dynamics.loops.series import add_series
from pmnl.dynamics.loops.workspace import (
    NOT_FINITE,
    PAUSED,
    ROUNDED_AWAY,
    SQUARING,
    UNBOUNDED,
    Workspace,
    workspace_at,
)

# One series covers this much decay, and less rotation or growth, as terms of both signs cancel.
_DECAY, _SWING = 30.0, 3.0
_SPARE_PIECES = 8  # squaring costs about as much as a series for each state, and this many more
_MOST_PIECES = 1e100  # the first step of a squaring must not underflow
# Each turn of an exchange between states adds a rounding error. These many leave six digits.
_MOST_TURNS = 1e10


@subroutine
def _rotation(w: Workspace) -> float:
    """How fast the states can turn about each other: the spectral radius of the entries off the
    diagonal, taken as positive, by power iteration. Unlike a norm, it does not depend on units."""
    count, old, new = w.count, w.trial, w.ending
    steps, growth = 2 * count + 4, 0.0
    for i in range(count):
        old[i] = 1.0
    for step in range(2 * steps):
        largest = 0.0
        for i in range(count):
            new[i] = 0.0
            for j in range(count):
                new[i] += abs(w.matrix[i * count + j]) * old[j] if i != j else 0.0
            largest = larger(largest, new[i])
        if largest == 0:
            return 0.0
        for i in range(count):
            old[i] = new[i] / largest
        growth += math.log(largest) if step >= steps else 0.0
    return math.exp(growth / steps)


def kernel(address: int, _: int, __: int) -> None:
    w = workspace_at(address)
    count, matrix, y = w.count, w.matrix, w.y
    call_kernel(w.prepare, w, w.record, 0)
    w.spent += w.stretch_cost
    call_kernel(w.jacobian, w, y, matrix)
    shift, swing, signed, fastest = 0.0, 0.0, False, 0
    for i in range(count):
        fastest = i if -matrix[i * count + i] > shift else fastest
        shift, swing = larger(shift, -matrix[i * count + i]), larger(swing, matrix[i * count + i])
        for j in range(count):
            signed |= i != j and matrix[i * count + j] < 0
            if not abs(matrix[i * count + j]) < np.inf:
                w.cause, w.culprit = NOT_FINITE, i
                return
    turns = _rotation(w) if signed or shift > _MOST_TURNS else 0.0
    pieces = shift / _DECAY + (swing + (turns if signed else 0.0)) / _SWING
    if turns > _MOST_TURNS or not pieces < _MOST_PIECES:
        w.cause, w.culprit = ROUNDED_AWAY, fastest
    elif pieces < count + _SPARE_PIECES:
        step = 1 / (np.int64(pieces) + 1)
        fade = math.exp(-shift * step)
        for _ in range(np.int64(pieces) + 1):
            for d in range(w.size):
                y[d] = w.trial[d] = y[d] * fade
            add_series(w, y, fade, shift, step)
    else:
        if not w.late[SQUARING]:
            call_kernel(w.provide, w, SQUARING, 0)
        if not w.late[SQUARING]:
            w.cause = PAUSED
            return
        w.step = 1 / pieces
        call_kernel(w.late[SQUARING], w, 0, 0)
    for d in range(w.size):
        if not (w.cause or abs(y[d]) < np.inf):
            w.cause, w.culprit = UNBOUNDED if swing > 0 else NOT_FINITE, d
