"""The compiled stepper's choice of method: explicit until the fastest decay holds its steps back,
and implicit while it would."""

import numpy as np

from pmnl.backend.intrinsics import call_kernel, larger, subroutine
from pmnl.dynamics.loops.workspace import IMPLICIT, IMPLICIT_STAGES, PAUSED, Workspace

# These three are steps times the fastest rate.
_STIFF_FROM = 1.0  # no explicit step this long is limited by accuracy alone
_FELT_FROM = 0.2  # nor one this long, if the states move `_SLAVED` times slower than that rate
_MILD_BELOW = 2.0  # an implicit step this short costs more than explicit ones would
_SLAVED = 10.0
_STREAK = 6  # steps in a row that must call for the other method
_WORTH_CHANGING = 24  # explicit steps that would still be needed


@subroutine
def fastest_rate(w: Workspace) -> float:
    """The fastest that a state decays or grows by itself, for each unit of the fraction."""
    fastest = 0.0
    for i in range(w.count):
        fastest = larger(fastest, abs(w.decay[i]) if abs(w.decay[i]) < np.inf else 0.0)
    return fastest * w.span[0]


@subroutine
def _is_held_back(w: Workspace, fastest: float) -> bool:
    """Whether a fast decay, and no movement of the states, sets the length of explicit steps."""
    stiffness, movement = w.step * fastest, 0.0
    for i in range(w.count):
        movement = larger(movement, abs(w.ending[i]) * w.step * w.tolerance / w.allowed[i])
    return stiffness > _STIFF_FROM or stiffness > larger(_FELT_FROM, _SLAVED * movement)


@subroutine
def choose_method(w: Workspace, fastest: float) -> None:
    if w.stiff:
        w.last_implicit = w.step * w.span[0]
        for d in range(IMPLICIT_STAGES * w.padded):
            w.increments_before[d] = w.increments[d]
    other = w.stride / w.span[0] * fastest < _MILD_BELOW if w.stiff else _is_held_back(w, fastest)
    w.streak = w.streak + 1 if other else 0
    if w.streak >= _STREAK and (w.stiff or 1 - w.start > _WORTH_CHANGING * w.step):
        w.stiff, w.streak, w.last_implicit = 1 - w.stiff, 0, 0.0
        if not w.late[IMPLICIT]:
            call_kernel(w.provide, w, IMPLICIT, 0)
        if not w.late[IMPLICIT]:
            w.cause = PAUSED
    for d in range(w.size if w.stiff else 0):
        w.allowed_before[d] = w.allowed[d]
