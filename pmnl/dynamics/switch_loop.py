"""Give each latch the side that the states now call for. `plan` compiles this file's text.

The time of a crossing moves with the inputs. Its derivatives are those that keep the margin at
zero. The states' are carried to that moving time by a stretch whose length is zero but has
derivatives, and each round of this makes one more order right. The next stretch starts from there,
which puts the jump into the sensitivities of every order.
"""

from pmnl.backend.intrinsics import call_kernel, subroutine
from pmnl.dynamics.walk import (
    AT_RECORD,
    CHATTER,
    FORCED,
    LOCATED,
    PAUSED,
    SLIDING,
    VARIANT,
    Walk,
    walk_at,
)

_ROUNDS = 8  # for each latch, at one instant


@subroutine
def _look(w: Walk) -> None:
    sliding = 0
    for k in range(w.switches):
        sliding += w.sides[k] == SLIDING
    if sliding != w.sliding:
        call_kernel(w.provide, w, VARIANT, 0)
    if sliding != w.sliding:
        w.cause = PAUSED
    w.fraction = 0.0
    call_kernel(w.prepare, w, w.record, 0)
    call_kernel(w.gauge, w, w.y, 0)


@subroutine
def _follow(w: Walk, margin: int) -> None:
    """Move `now` and the states to the moving time at which `margin` is zero."""
    slope = w.slope[margin]
    for _ in range(w.order if slope < 0 else 0):
        call_kernel(w.surfaces, w, w.y, 0)
        moves = False
        for d in range(w.depth):
            w.span[d] = -w.surface[margin * w.depth + d] / slope if d else 0.0
            moves |= w.span[d] != 0
        if not moves:
            return
        call_kernel(w.prepare, w, w.record, 0)
        call_kernel(w.rates, w, w.y, w.stages)
        w.step = 1.0
        call_kernel(w.explicit, w, 0, 0)
        for d in range(w.size):
            w.y[d] = w.trial[d]
        for d in range(w.depth):
            w.now[d] += w.span[d]
        w.fraction = 0.0
        call_kernel(w.prepare, w, w.record, 0)


@subroutine
def _cross(w: Walk, margin: int) -> None:
    k, arriving = margin // 2, w.slope[margin]
    slid = w.sides[k] == SLIDING
    _follow(w, margin)
    w.sides[k] = (1.0 if margin % 2 else -1.0) if slid else w.seen[k]
    if slid or not w.can_slide[k]:
        return
    _look(w)
    leaving = w.slope[margin ^ 1]
    if leaving < 0 and arriving <= 0:
        w.sides[k] = SLIDING
    if leaving <= 0 and arriving <= 0 and w.pinned[k] >= 0:
        # The state stays on its threshold, and should not be left a rounding error beyond it.
        call_kernel(w.surfaces, w, w.y, 0)
        for d in range(w.depth):
            w.y[d * w.count + w.pinned[k]] = w.threshold[k * w.depth + d]


@subroutine
def _change_one(w: Walk, arrival: int) -> bool:
    for k in range(w.latches):
        side, seen = w.sides[k], w.seen[k]
        slides = side == SLIDING
        if (side != side or slides) and seen == seen and seen != side:
            w.sides[k] = seen
            return True
        for margin in range(2 * k, 2 * k + 2):
            landed = arrival == AT_RECORD and w.margin[margin] == 0 < w.margin_before[margin]
            if landed and seen != side:  # a record has put it exactly on the threshold
                w.sides[k] = seen
                return True
            if w.margin[margin] < (0.0 if arrival == FORCED else -w.blur[margin]):
                # If it is far beyond, it was taken there by a dose, a covariate or another switch.
                reached = w.margin[margin] >= -2 * LOCATED * w.blur[margin]
                if reached and k < w.switches:
                    _cross(w, margin)
                else:
                    w.sides[k] = (1.0 if margin % 2 else -1.0) if slides else seen
                return True
    return False


def kernel(address: int, arrival: int, _: int) -> None:
    """After a forced step, a margin has crossed if it is negative at all."""
    w = walk_at(address)
    for _ in range(_ROUNDS * w.latches):
        _look(w)
        if w.cause or not _change_one(w, arrival):
            return
    w.cause, w.culprit = CHATTER, 0
