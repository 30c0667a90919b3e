"""A Markov outcome that reads an ODE's state, against one that reads its closed form."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from pytest import approx

import pmnl as nl
from pmnl.likelihood.objective import Objective


def solved(k, t):
    return nl.ode(lambda t, x: {"x": -k * x}, {"x": 1.0}, start=0.0).x


def derivatives(state, frame):
    def formulas(k, t):
        x = state(k, t)
        emissions = [pm.Normal.dist(x, 1), pm.Normal.dist(2, 1)]
        P = [[1 - x / 2, x / 2], [0.3, 0.7]]
        return {"y": nl.DiscreteTimeDiscreteStatesHMM(P, emissions, [x, 1 - x])}

    model = nl.Model(formulas, k=nl.RealNumber(0.5, scale="log"), t=nl.Covariate())
    objective = Objective(nl.DataModel(model, frame, primary_id="id", time_col="t"), priors=False)
    return np.hstack([part.ravel() for part in objective(np.array([[-0.3], [0.2]]))])


@pytest.mark.parametrize(("individuals", "rows"), [(5, 1), (4, 6), (1, 25_000)])
def test_in_the_start_the_moves_and_the_emissions(individuals, rows):
    times = np.tile(np.linspace(0.1, 8, rows), individuals)
    frame = pd.DataFrame({"id": np.repeat(range(individuals), rows), "t": times})
    frame["y"] = np.random.default_rng(0).normal(1, 1, len(frame))
    frame.loc[2::7, "y"] = np.nan
    exact = derivatives(lambda k, t: pm.math.exp(-k * t), frame)
    assert derivatives(solved, frame) == approx(exact, rel=1e-8)
