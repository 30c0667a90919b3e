"""diffsol with its forward sensitivities. It compiles the system from DiffSL text with LLVM."""

import re

import numpy as np
import pydiffsol

from benchmarks.solvers.measure import absolute_tolerance


def prepare(system, route, tolerance):
    # DiffSL reads an underscore as an index, and has no power operator.
    names = {name: f"y{k}" for k, name in enumerate(system.rates)}
    names |= {name: f"p{k}" for k, name in enumerate(system.parameters)}

    def spelled(rate):
        rate = re.sub(r"[A-Za-z_]\w*", lambda word: names.get(word[0], word[0]), rate)
        return re.sub(r"(\w+)\*\*2", r"(\1 * \1)", rate)

    count = len(system.parameters)
    blocks = {
        # By the parameters' logs, so that one absolute tolerance suits all the sensitivities.
        "in_i": [f"q{k} = 1" for k in range(count)],
        **{f"p{k}": [f"exp(q{k})"] for k in range(count)},
        "u_i": [f"{names[name]} = {value}" for name, value in system.initial.items()],
        "F_i": map(spelled, system.rates.values()),
    }
    code = "\n".join(f"{name} {{ {', '.join(items)} }}" for name, items in blocks.items())
    ode = pydiffsol.Ode(code, ode_solver=getattr(pydiffsol, route))
    ode.rtol = ode.sens_rtol = tolerance
    ode.atol = ode.sens_atol = absolute_tolerance(system, tolerance)

    def solve(points):
        found = []
        for point in points:
            solution = ode.solve_fwd_sens(np.log(point), system.times)
            found.append([solution.ys, *(s / p for s, p in zip(solution.sens, point, strict=True))])
        return np.moveaxis(np.array(found), -1, 1)

    return solve
