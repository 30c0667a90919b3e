"""CVODES with its forward sensitivities, through CasADi, with the equations compiled as C."""

import casadi
import numpy as np

from benchmarks.solvers.measure import absolute_tolerance


def prepare(system, route, tolerance):
    t, y = casadi.SX.sym("t"), casadi.SX.sym("y", len(system.rates))
    p = casadi.SX.sym("p", len(system.parameters))
    # By the parameters' logs, so that one absolute tolerance suits all the sensitivities.
    rates = system.evaluate(casadi, t, casadi.vertsplit(y), casadi.vertsplit(casadi.exp(p)))
    options = {
        "reltol": tolerance,
        "abstol": absolute_tolerance(system, tolerance),
        "linear_multistep_method": route.lower(),
        "max_num_steps": 500_000,
        "linear_solver": "qr",
        "jit": True,
        "compiler": "shell",
        "jit_options": {"flags": ["-O2"]},
    }
    equations = {"t": t, "x": y, "p": p, "ode": casadi.vertcat(*rates)}
    integrator = casadi.integrator("solve", "cvodes", equations, 0, system.times, options)
    logs = casadi.MX.sym("logs", p.numel())
    states = casadi.vec(integrator(x0=list(system.initial.values()), p=logs)["xf"])
    slopes = casadi.jtimes(states, logs, casadi.DM.eye(p.numel()))
    function = casadi.Function("jets", [logs], [casadi.horzcat(states, slopes)])

    def solve(points):
        found = [function(np.log(point)).full() / np.append(1, point) for point in points]
        return np.reshape(found, (len(points), len(system.times), y.numel(), -1)).swapaxes(2, 3)

    return solve
