"""Time one route on one system in this process, and print a line of JSON."""

import json
import os
import signal
import sys
from importlib import import_module
from time import process_time

import numpy as np

from benchmarks.solvers.problems import System, systems

POINTS, PASSES, MOST_SECONDS = 20, 5, 30


def absolute_tolerance(system: System, tolerance: float) -> float:
    return 1e-4 * tolerance * max(system.initial.values())


def _clock() -> float:
    """CPU time, with that of a C compiler."""
    children = os.times()
    return process_time() + children.children_user + children.children_system


def main(module: str, route: str, name: str, tolerance: str) -> None:
    system, prepare = systems()[name], import_module(f"benchmarks.solvers.{module}").prepare
    points, start = system.points(POINTS), _clock()
    # Compiled code may not be interruptible, so the timer ends the process.
    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
    solve = prepare(system, route, float(tolerance))
    found = solve(points[:1])[0] * np.append(1, points[0])[:, None]
    setup, passes = _clock() - start, []
    while len(passes) < PASSES and sum(passes) < 1:
        start = _clock()
        solve(points)
        passes.append(_clock() - start)
    signal.setitimer(signal.ITIMER_PROF, 0)
    exact = system.reference()
    errors = np.abs(found - exact).max(axis=0)
    peaks = np.abs(exact).max(axis=0)
    states, slopes = errors[0] / peaks[0], errors[1:] / peaks.max(axis=0)
    timed = {"setup": setup, "solve": min(passes) / POINTS}
    print(json.dumps(timed | {"states": states.max(), "slopes": slopes.max()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
