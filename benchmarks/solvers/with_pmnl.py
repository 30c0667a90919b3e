"""pmnl's own solver, through a model with no outcome to speak of."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pmnl as nl
from pmnl.backend.derivatives import gradient
from pmnl.backend.expressions import PARAMETER, variables
from pmnl.backend.program import program


def prepare(system, route, tolerance):
    def formulas(p):
        def rates(t, **states):
            given = [states[name] for name in system.rates], [p[k] for k in range(count)]
            return dict(zip(system.rates, system.evaluate(pt, t, *given), strict=True))

        x = pt.stack(list(nl.ode(rates, system.initial, start=0.0, tolerance=tolerance)))
        return {"x": x, "y": pm.Normal.dist(x.sum(), 1.0)}

    count = len(system.parameters)
    model = nl.Model(formulas, p=nl.RealVector(system.points(1)[0]))
    dm = nl.DataModel(model, {"t": system.times, "y": 0.0}, time_col="t")
    jets = [(x, *gradient(x, variables(PARAMETER, count))) for x in model.quantity("x")]
    outputs, rows = sum(zip(*jets, strict=True), ()), np.arange(len(system.times))
    function = program(outputs)

    def solve(points):
        data = dm.columns(outputs, rows)
        found = function((len(points), len(rows)), points.T[..., None], data)
        return np.moveaxis(found, 0, -1).reshape(len(points), len(rows), 1 + count, -1)

    return solve
