"""A meter of the work that evaluations do, for budgets.

Work is in seconds of one typical core, but it is counted from the sizes of what runs and never
timed. So a budget ends at the same step on any machine, under any load, compiled or not.
"""

import threading


class _Meter(threading.local):
    nanoseconds = 0  # whole numbers, so that a difference does not depend on what came before


_meter = _Meter()


def spend(seconds: float) -> None:
    """Count work. Call it from the thread that asked for the work."""
    _meter.nanoseconds += int(1e9 * seconds)


class Stopwatch:
    """The work that this thread has asked for since the watch was made."""

    def __init__(self) -> None:
        self._began = _meter.nanoseconds

    def __call__(self) -> float:
        return (_meter.nanoseconds - self._began) / 1e9
