"""pydiffsol, which compiles the system from DiffSL text with LLVM."""

import numpy as np
import pydiffsol

from benchmarks.solvers.problems import ATOL, RTOL


def prepare(system, route):
    states = zip(system.rates, system.initial, strict=True)
    blocks = {
        "in_i": [f"{name} = 1" for name in system.parameters],
        "u_i": [f"{name} = {value}" for name, value in states],
        **{name: [term] for name, term in system.terms.items()},
        "F_i": system.rates.values(),
    }
    code = "\n".join(f"{name} {{ {', '.join(items)} }}" for name, items in blocks.items())
    ode = pydiffsol.Ode(code, ode_solver=getattr(pydiffsol, route))
    ode.rtol, ode.atol = RTOL, ATOL
    return lambda parameters, times: np.array(
        [ode.solve_dense(row, times).ys.T for row in parameters]
    )
