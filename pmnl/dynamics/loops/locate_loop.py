"""Bring a step's end to the next crossing of a latch. `plan` compiles this file's text.

A margin's `blur` is the rounding that it holds. It has crossed once it is below minus that, and a
step may end only just beyond. The search is Newton's method on the step's length, with bisection.
"""

import numpy as np

from pmnl.backend.intrinsics import larger, smaller, subroutine
from pmnl.dynamics.loops.workspace import EPSILON, LOCATED, Workspace, workspace_at

_AIM = LOCATED / 2
_LEAVING = 1e-3  # the cut in a step that starts on a threshold, with no slope to go by


@subroutine
def _shortened(w: Workspace, k: int) -> float:
    """A better length for a step in which margin `k` has gone too far."""
    step, span, aim = w.step, w.span[0], _AIM * w.blur[k]
    near = (w.margin_before[k] + aim) / -(w.slope_before[k] * span)
    far = step - (w.margin[k] + aim) / (w.slope[k] * span)
    if 0 < near < step / 2:
        return near
    if w.margin_before[k] <= 0 and w.slope_before[k] == 0:
        return _LEAVING * step
    return far if 0 < far < step else step / 2


@subroutine
def _judge(w: Workspace) -> int:
    """1 if the step ends at a crossing, 0 if before any, and -1 if it must be cut to `limit`."""
    length, shortest, crossed = w.step * w.span[0], np.inf, 0
    for k in range(2 * w.latches):
        before, after, blur = w.margin_before[k], w.margin[k], w.blur[k]
        if after < -LOCATED * blur:
            step = _shortened(w, k)
            if step < shortest:
                shortest, w.watched, w.beyond = step, k, w.start + w.step
        elif after < -blur:
            crossed = 1
        elif w.slope_before[k] < 0 < w.slope[k]:
            # It has a minimum within the step, which the tangents at the ends lie below.
            lowest = larger(before + length * w.slope_before[k], after - length * w.slope[k])
            if lowest < -blur:
                shortest = smaller(shortest, w.step / 2)
    w.limit = shortest
    return -1 if shortest < np.inf else crossed


def kernel(address: int, stepped: int, _: int) -> None:
    """At the start of a stretch, or once the solver has `stepped` to a trial."""
    w = workspace_at(address)
    if stepped:
        w.crossed = _judge(w)
        if w.crossed:
            return
    left = w.beyond - (w.start + w.step)
    if not (stepped and left * w.span[0] > LOCATED * EPSILON * w.clock):
        w.watched, w.beyond = -1, np.inf
    for k in range(2 * w.latches):
        w.margin_before[k], w.slope_before[k] = w.margin[k], w.slope[k]
        if k == w.watched or w.straight[k // 2]:
            step = (w.margin[k] + _AIM * w.blur[k]) / -(w.slope[k] * w.span[0])
            if k == w.watched and not 0 < step < left:
                step = left / 2
            w.limit = smaller(w.limit, step if step > 0 else np.inf)
