"""Time one route in this process, and print a line of JSON for each system that it solves."""

import json
import signal
import sys
from importlib import import_module
from time import process_time

import numba  # noqa: F401  (pmnl has imported it already, so no library is charged for it)
import numpy as np
from scipy.integrate import solve_ivp

from benchmarks.solvers.problems import MICHAELIS_MENTEN, ROBERTSON, ROBERTSON_RATES, population

SUBJECTS, CHECKED, STIFF_SECONDS = 1000, 20, 2
BRIEF = 2.0**-14


def _error(system, parameters, states, method) -> float:
    """The largest difference from SciPy, relative to each state's largest magnitude."""
    rates, span, errors = system.function(), (0, system.times[-1]), []
    for row, found in zip(parameters, states, strict=True):
        exact = solve_ivp(
            lambda t, y, p: rates(y, p),
            span,
            system.initial,
            method,
            system.times,
            args=(row,),
            rtol=1e-12,
            atol=1e-15,
        ).y.T
        errors.append(np.abs(found - exact) / np.abs(exact).max(axis=0))
    return float(np.max(errors))


def main(module: str, route: str) -> None:
    system, parameters = MICHAELIS_MENTEN, population(SUBJECTS)
    start = process_time()
    prepare = import_module(f"benchmarks.solvers.{module}").prepare
    solve = prepare(system, route)
    solve(parameters, system.times * BRIEF)  # compiles for these shapes, in few steps
    setup, passes = process_time() - start, []
    while len(passes) < 5 and sum(passes) < 2:
        start = process_time()
        states = solve(parameters, system.times)
        passes.append(process_time() - start)
    error = _error(system, parameters[:CHECKED], states[:CHECKED], "DOP853")
    print(json.dumps({"setup": setup, "solve": min(passes) / SUBJECTS, "error": error}), flush=True)

    solve = prepare(ROBERTSON, route)
    solve(ROBERTSON_RATES, ROBERTSON.times * BRIEF)
    # Compiled code cannot be interrupted, so the timer ends the process.
    signal.setitimer(signal.ITIMER_PROF, STIFF_SECONDS)
    states = solve(ROBERTSON_RATES, ROBERTSON.times)
    signal.setitimer(signal.ITIMER_PROF, 0)
    print(json.dumps({"error": _error(ROBERTSON, ROBERTSON_RATES, states, "LSODA")}))


if __name__ == "__main__":
    main(*sys.argv[1:])
