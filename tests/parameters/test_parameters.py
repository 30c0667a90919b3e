"""Declarations, `FixedEffects` on its own, and the maps between scales."""

import numpy as np
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import slopes
from pytest import approx
from scipy import special, stats

import pmnl as nl

FIXED = nl.FixedEffects(
    a=nl.RealNumber(-2.0, lower=-5, prior=pm.Normal.dist(0, 3), name="level"),
    v=nl.RealVector([1.0, 2.0, 0.25], scale=["identity", "log", "logit"], upper=[None, 9, None]),
    s=nl.RealNumber(3.0, scale="log", prior=pm.LogNormal.dist(1, 0.5), calculate_se=False),
)
coordinates = st.lists(st.floats(-8, 8), min_size=5, max_size=5).map(np.array)


def test_names_and_bounds():
    assert FIXED.names == ["level", "v", "s"]
    assert FIXED.flat_names == ["level", "v[0]", "v[1]", "v[2]", "s"]
    assert FIXED.se_names == FIXED.flat_names[:-1]
    assert (FIXED.initial["level"], FIXED.lower["level"], FIXED.priors["v"]) == (-2, -5, None)
    assert FIXED.lower["v"].tolist() == [-np.inf, 0, 0]
    assert FIXED.upper["v"].tolist() == [np.inf, 9, 1]


def test_it_may_be_empty():
    empty = nl.FixedEffects()
    assert (empty.names, empty.inverse([]), empty.logprior({})) == ([], {}, 0)
    assert empty.transform({}).shape == (0,)
    assert "Fixed effects" in repr(empty)


def test_the_log_prior():
    expected = stats.norm.logpdf(1, 0, 3) + stats.lognorm.logpdf(2, 0.5, scale=np.e)
    assert FIXED.logprior({"level": 1, "s": 2}) == approx(expected)
    assert FIXED.logprior({"level": -6}) == FIXED.logprior({"s": -1}) == -np.inf


def test_a_logit_is_clamped():
    assert FIXED.transform({"v[2]": 1.0})[3] == 20
    assert FIXED.inverse([0, 0, 0, -50, 0])["v"][2] == approx(special.expit(-20), abs=0, rel=1e-9)


@given(coordinates)
def test_declared_scales_round_trip(z):
    z[0], z[2] = max(z[0], -5), min(z[2], 2)
    values = FIXED.inverse(z)
    expected = [z[0], z[1], np.exp(z[2]), special.expit(z[3]), np.exp(z[4])]
    assert np.hstack(list(values.values())) == approx(expected, rel=1e-12)
    assert FIXED.transform(values) == approx(z, abs=1e-9)


@given(coordinates, st.floats(-100, 100), st.floats(0.1, 100))
def test_unconstrained_coordinates_respect_bounds_with_the_right_jacobian(z, low, width):
    from pmnl.backend.program import program

    high = low + width
    lower, upper = [None, low, None, low, None], [None, None, high, high, 7]
    start = [0, high, low, low + width / 2, 1]
    vector = nl.RealVector(start, lower=lower, upper=upper, scale=["identity"] * 4 + ["log"])
    free = nl.FixedEffects(v=vector).coordinates(unconstrained=True)
    natural = free.backward(z)
    assert natural[1] > low < natural[3] < high > natural[2]
    assert 0 < natural[4] < 7
    assert free.forward(natural) == approx(z, abs=1e-6)
    determinant = np.linalg.slogdet(slopes(free.backward, z, 1e-4))[1]
    assert program((free.log_jacobian,)).at(z)[0] == approx(determinant, abs=1e-4)


BAD = {
    "positive": lambda: nl.RealNumber(0.0, scale="log"),
    "between 0 and 1": lambda: nl.RealNumber(1.0, scale="logit"),
    "Did you mean 'log'": lambda: nl.RealNumber(1.0, scale="Log"),
    "outside the bounds": lambda: nl.RealNumber(1.0, lower=2),
    "no room": lambda: nl.RealNumber(1.0, lower=1, upper=1),
    "finite": lambda: nl.RealNumber(np.inf),
    "Use RealVector": lambda: nl.RealNumber([1.0, 2.0]),
    "2 entries for 3": lambda: nl.RealVector([1, 2, 3], scale=["log", "log"]),
    "PyMC distribution": lambda: nl.RealNumber(1.0, prior=stats.norm()),
    "continuous": lambda: nl.RealNumber(1.0, prior=pm.Poisson.dist(1)),
    "has shape": lambda: nl.RealVector([1, 2, 3], prior=pm.Normal.dist([0, 0], 1)),
    "ties its elements": lambda: nl.RealVector([0.5, 0.5], prior=pm.Dirichlet.dist([1, 1])),
    "Two parameters": lambda: nl.FixedEffects(a=nl.RealNumber(1), b=nl.RealNumber(1, name="a")),
    "not a declaration": lambda: nl.FixedEffects(a=1.0),
    "distinct": lambda: nl.Covariate(levels=["a", "a"]),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_declarations_are_refused(message):
    with pytest.raises(nl.ModelError, match=message):
        BAD[message]()
