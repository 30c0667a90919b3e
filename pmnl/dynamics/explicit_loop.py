"""One step of an explicit Runge–Kutta method. `plan` compiles this file's text."""

from pmnl.backend.intrinsics import call_kernel, onward
from pmnl.dynamics.walk import STAGES, walk_at


def kernel(address: int, _: int, __: int) -> None:
    """From `y` and its rates, give `trial`, the rates there, and two estimates of its error."""
    w = walk_at(address)
    size, step, y, stages = w.size, w.step, w.y, w.stages
    for row in range(1, STAGES + 3):
        out = w.trial if row <= STAGES else w.error if row == STAGES + 1 else w.rough_error
        weights = onward(w.weights, row * STAGES)
        weight = step * weights[0]
        for d in range(size):
            out[d] = weight * stages[d]
        for k in range(1, row if row < STAGES else STAGES):
            weight, stage = step * weights[k], onward(stages, k * size)
            for d in range(size if weight != 0 else 0):
                out[d] += weight * stage[d]
        if row <= STAGES:
            for d in range(size):
                out[d] += y[d]
            w.fraction = w.start + step * (w.nodes[row] if row < STAGES else 1.0)
            call_kernel(w.rates, w, out, onward(stages, row * size) if row < STAGES else w.ending)
