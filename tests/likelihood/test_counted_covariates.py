"""A covariate that a distribution takes as a count must be whole."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from cases import fit

import pmnl as nl

FRAME = pd.DataFrame({"n": [4, 6.0, 5], "y": [1, 2, 3], "z": [3, 4, 2]}, index=["a", "b", "c"])
BROKEN = FRAME.assign(n=[4, 6.5, 5])
OUTCOMES = {
    "Binomial": lambda n, p: {"y": pm.Binomial.dist(n, p)},
    "a sum": lambda n, p: {"y": pm.Binomial.dist(n + 1, p)},
    "BetaBinomial": lambda n, p: {"y": pm.BetaBinomial.dist(alpha=p, beta=1, n=n)},
    "HyperGeometric": lambda n, p: {
        "y": pm.HyperGeometric.dist(20, 9, n),
        "z": pm.Poisson.dist(p),
    },
    "inflated": lambda n, p: {"y": pm.ZeroInflatedBinomial.dist(0.9, n, p)},
    "truncated": lambda n, p: {"y": pm.Truncated.dist(pm.Binomial.dist(n, p), lower=1)},
    "censored": lambda n, p: {"y": pm.Censored.dist(pm.Binomial.dist(n, p), None, 3)},
    "Multinomial": lambda n, p: {("y", "z"): pm.Multinomial.dist(n, [p, 1 - p])},
    "DirichletMultinomial": lambda n, p: {("y", "z"): pm.DirichletMultinomial.dist(n, [p, 1.0])},
    "an emission": lambda n, p: {
        "y": nl.DiscreteTimeDiscreteStatesHMM(
            np.full((2, 2), 0.5), [pm.Binomial.dist(n, p), pm.Poisson.dist(1)], [0.5, 0.5]
        )
    },
}


def model(formulas):
    return nl.Model(formulas, n=nl.Covariate(), p=nl.RealNumber(0.4, scale="logit"))


@pytest.mark.parametrize("formulas", OUTCOMES.values(), ids=OUTCOMES)
def test_a_fraction_of_a_trial_is_refused(formulas):
    nl.DataModel(model(formulas), FRAME)
    with pytest.raises(nl.DataError, match=r"'n' holds 6\.5.* row b.* whole number"):
        nl.DataModel(model(formulas), BROKEN)


def test_it_is_refused_in_a_design_and_in_new_rows():
    binomial = model(OUTCOMES["Binomial"])
    with pytest.raises(nl.DataError, match="whole number"):
        nl.DataModel(binomial, BROKEN.assign(y=np.nan)).simulate()
    with pytest.raises(nl.DataError, match="whole number"):
        fit(binomial, FRAME).predict(BROKEN)


def test_a_size_that_is_no_count_may_be_a_fraction():
    found = fit(model(lambda n, p: {"y": pm.NegativeBinomial.dist(n=n, p=p)}), BROKEN)
    assert found.params["p"] == pytest.approx(15.5 / (15.5 + 6))
