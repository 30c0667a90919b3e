"""SUNDIALS' CVODE through scikit-sundae, which calls back into Python for each derivative."""

import numba
import numpy as np
from sksundae.cvode import CVODE

from benchmarks.solvers.problems import ATOL, RTOL


def prepare(system, route):
    rates = numba.njit(system.function(in_place=True))
    current = np.empty(len(system.parameters))
    solver = CVODE(
        lambda t, y, out: rates(out, t, y, current),
        method=route,
        rtol=RTOL,
        atol=ATOL,
        max_num_steps=100_000,
    )

    def solve(parameters, times):
        initial, span, out = system.initial, np.r_[0.0, times], []
        for row in parameters:
            current[:] = row
            out.append(solver.solve(span, initial).y[1:])
        return np.array(out)

    return solve
