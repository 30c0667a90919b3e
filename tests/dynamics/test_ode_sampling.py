"""The C function that NUTS calls, when the rows read an ODE."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from ode_cases import VALUES, by_scipy, in_c, oral, random_schedule
from oracles import slopes
from pytest import approx
from scipy import stats

import pmnl as nl
from pmnl.estimators.posterior.target import PosteriorTarget
from pmnl.likelihood.objective import Objective


@pytest.mark.parametrize("saturation", [None, 0.02])
def test_shuffled_rows_match_scipy(saturation):
    frame = (
        random_schedule(1)
        .query("ID % 2 == 0 and EVID != 3 and SS != 1")
        .assign(S=saturation or 0.0)
    )
    seen = frame["DV"].notna().to_numpy()
    # Rows at one time keep their order, which has a meaning.
    shuffled = frame.sort_values("TIME", ascending=False, kind="stable")
    objective = Objective(nl.DataModel(oral(bool(saturation)), shuffled, "ID", "TIME"), False)
    point = np.array(list(VALUES.values()))
    value, gradient = in_c(objective.log_density, point)
    central = by_scipy(frame, *point, saturation)[:, 1]
    assert value == approx(stats.norm.logpdf(frame["DV"][seen], central[seen]).sum(), rel=1e-6)
    assert gradient == approx(objective.log_density(point, 1)[1], rel=1e-9)


def test_two_systems_with_random_effects_match_their_closed_form():
    def declared(curve):
        def formulas(t, k, omega, eta):
            rate = k * pm.math.exp(eta)
            return {"y": pm.Normal.dist(curve(t, rate) + curve(t, 3 * rate), 0.05)}

        positive = nl.RealNumber(0.5, scale="log", prior=pm.LogNormal.dist(-1, 1))
        effect = nl.RandomEffect(lambda omega: pm.Normal.dist(0, omega))
        return nl.Model(formulas, t=nl.Covariate(), k=positive, omega=positive, eta=effect)

    def solved(t, rate):
        return nl.ode(lambda t, x: {"x": -rate * x}, {"x": 1.0}, start=0.0).x

    closed = declared(lambda t, rate: pm.math.exp(-rate * t))
    frame = pd.DataFrame({"id": [*range(8)] * 4, "t": np.repeat([3, 0.5, 2, 1], 8), "y": np.nan})
    frame = nl.DataModel(closed, frame, "id", "t").simulate(None, 0)
    ours, theirs = (
        PosteriorTarget(nl.DataModel(model, frame, "id", "t"), None, None)
        for model in (declared(solved), closed)
    )
    point = theirs.initial(0)
    value, gradient = in_c(ours.log_density, point)
    assert value == approx(theirs.log_density(point, 0)[0], rel=1e-8)
    assert gradient == approx(slopes(lambda x: theirs.log_density(x, 0)[0], point), rel=1e-5)
