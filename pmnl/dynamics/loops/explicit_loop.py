"""One step of an explicit Runge–Kutta method. `plan` compiles this file's text."""

from pmnl.backend.intrinsics import call_kernel, combine, onward
from pmnl.dynamics.loops.workspace import STAGES, workspace_at


def kernel(address: int, _: int, __: int) -> None:
    """From `y` and its rates, give `trial`, the rates there, and two estimates of its error."""
    w = workspace_at(address)
    stride, step, stages = w.padded, w.step, w.stages
    for row in range(1, STAGES + 1):
        combine(w.trial, w.y, step, stages, stride, onward(w.weights, row * STAGES), row)
        w.fraction = w.start + step * w.nodes[row]
        call_kernel(w.rates, w, w.trial, onward(stages, row * stride) if row < STAGES else w.ending)
    for k in range(2):
        weights = onward(w.weights, (STAGES + 1 + k) * STAGES)
        combine(w.rough_error if k else w.error, w.zeros, step, stages, stride, weights, STAGES)
    w.spent += (STAGES + 1) * w.rate_cost
