"""Every transform is a bijection onto valid values, with the right Jacobian."""

from functools import cache

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import linalg, special

import pmnl as nl
from pmnl.backend.composite import Composite
from pmnl.backend.derivatives import jacobian
from pmnl.backend.expressions import PARAMETER, ZERO, total, variables
from pmnl.backend.program import program

P = [[0.5, 0.2, 0.3], [0.0, 0.6, 0.4], [0.0, 0.0, 1.0]]
Q = [[0.0, 0.2, 0.3], [0.1, 0.0, 0.0], [0.0, 0.0, 0.0]]


def on_simplex(value, initial):
    return np.allclose(value.sum(-1), 1, 0, 1e-14) and (np.sign(value) == np.sign(initial)).all()


def is_generator(value, initial):
    return np.allclose(value.sum(-1), 0, 0, 1e-13) and (np.sign(value) == np.sign(initial)).all()


def is_covariance(value, initial):
    return (value == value.T).all() and np.linalg.eigvalsh(value)[0] > 0


CASES = {
    "number": (nl.RealNumber(0.3, scale="logit"), lambda x, _: 0 < x < 1),
    "vector": (
        nl.RealVector([0, 1, 0.5, 0], scale=["identity", "log", "logit", "identity"], upper=2),
        lambda x, _: (x < 2).all() and x[1] > 0 and 0 < x[2] < 1,
    ),
    "diagonal": (nl.RealDiagonalMatrix([1, 2], lower=0.5), lambda x, _: (x > 0.5).all()),
    "probabilities": (nl.ProbabilityVector([0.1, 0.2, 0.3, 0.4]), on_simplex),
    "probabilities with a zero": (nl.ProbabilityVector([0.1, 0, 0.5, 0.4]), on_simplex),
    "P": (nl.DiscreteTransitionMatrix(P), on_simplex),
    "Q": (nl.ContinuousTransitionMatrix(Q), is_generator),
    "bounded Q": (
        nl.ContinuousTransitionMatrix(Q, upper=0.5),
        lambda x, initial: is_generator(x, initial) and x.max() < 0.5,
    ),
    "spline": (nl.SplineParameters([0, 0, 1, 1], degree=1, lower=0), lambda x, _: (x > 0).all()),
    **{
        f"{scale} {n}": (nl.RealPSDMatrix(np.eye(n), scale=scale), is_covariance)
        for scale in ("cholesky", "expm")
        for n in (1, 2, 4)
    },
}


@cache
def maps(case):
    """The coordinates, and their log-Jacobian by formula and by differentiating the map."""
    parameter = CASES[case][0]
    coordinates = nl.FixedEffects(x=parameter).coordinates(unconstrained=True)
    size = coordinates.size
    free = np.ravel(getattr(parameter, "named", np.ones(size, bool)))
    slopes = jacobian(np.array(coordinates.natural)[free], variables(PARAMETER, size))
    entries = tuple(slopes.get(at, ZERO) for at in np.ndindex(size, size))
    return coordinates, program((coordinates.log_jacobian,)), program(entries)


def points(size, reach=2.0):
    return arrays(float, size, elements=st.floats(-reach, reach))


@pytest.mark.parametrize("case", CASES)
@given(data=st.data())
def test_round_trip_validity_and_jacobian(case, data):
    (parameter, is_valid), (coordinates, formula, slopes) = CASES[case], maps(case)
    point = data.draw(points(coordinates.size))
    natural = coordinates.backward(point)
    assert is_valid(natural.reshape(parameter.value.shape), parameter.value)
    np.testing.assert_allclose(coordinates.forward(natural), point, rtol=0, atol=1e-7)
    expected = np.linalg.slogdet(slopes.at(point).reshape(len(point), -1))[1]
    assert formula.at(point)[0] == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("case", ["vector", "P", "Q", "cholesky 2", "expm 2"])
def test_jacobian_against_pytensor(case):
    parameter = CASES[case][0]
    transform = parameter.unconstrained(priors=False)
    z = pt.tensor(shape=transform.shape)
    free = transform.backward(z)[np.nonzero(getattr(parameter, "named", np.ones(transform.shape)))]
    rows = [pytensor.grad(free[k], z) for k in range(transform.shape[0])]
    mode = pytensor.compile.Mode("py", None)
    function = pytensor.function([z], [transform.log_jac_det(z), *rows], mode=mode)
    formula, *slopes = function(np.linspace(-0.7, 1.1, transform.shape[0]))
    assert formula == pytest.approx(np.linalg.slogdet(slopes)[1], abs=1e-10)


@given(points(3, 30.0))
def test_stick_breaking_is_logistic_and_exact_near_the_edges(z):
    shares = np.append(special.expit(z), 1)
    expected = shares * np.append(1, np.cumprod(special.expit(-z)))
    np.testing.assert_allclose(maps("probabilities")[0].backward(z), expected, rtol=1e-12)


@given(points(10, 6.0))
def test_expm_against_scipy(z):
    coordinates, formula, _ = maps("expm 4")
    logarithm = np.zeros((4, 4))
    logarithm[np.triu_indices(4)] = z
    logarithm += np.triu(logarithm, 1).T
    expected = linalg.expm(logarithm).ravel()
    np.testing.assert_allclose(coordinates.backward(z), expected, atol=1e-11 * expected.max())
    spectrum = np.linalg.eigvalsh(logarithm)
    i, j = np.triu_indices(4)
    divided = spectrum[i] + np.log(special.exprel(spectrum[j] - spectrum[i]))
    assert formula.at(z)[0] == pytest.approx(divided.sum(), abs=1e-8)


def test_expm_has_its_derivatives_at_the_identity():
    coordinates, origin = maps("expm 2")[0], np.zeros(3)
    # For S = [[a, b], [b, c]], exp S = I + S + S²/2 + ..., summed here over the elements.
    _, gradient, hessian = Composite(total(coordinates.natural), [], (), 3)(origin, 2)
    np.testing.assert_allclose(gradient, [1, 2, 1])
    np.testing.assert_allclose(hessian, [[1, 1, 0], [1, 2, 1], [0, 1, 1]], atol=1e-12)
    # The log-Jacobian is 3(a + c)/2 + ((a - c)² + 4b²)/24 + ...
    _, gradient, hessian = Composite(coordinates.log_jacobian, [], (), 3)(origin, 2)
    np.testing.assert_allclose(gradient, [1.5, 0, 1.5], atol=1e-12)
    np.testing.assert_allclose(12 * hessian, [[1, 0, -1], [0, 4, 0], [-1, 0, 1]], atol=1e-10)


def test_structural_zeros_are_constants_and_have_no_coordinates():
    fixed = nl.FixedEffects(P=CASES["P"][0], Q=CASES["Q"][0])
    zeros = np.concatenate([value.ravel() == 0 for value in fixed.initial.values()])
    assert [element is ZERO for element in fixed.coordinates().natural] == zeros.tolist()
    assert fixed.flat_names == ["P[0, 0]", "P[0, 1]", "P[1, 1]", "Q[0, 1]", "Q[0, 2]", "Q[1, 0]"]
    expected = np.log([0.5 / 0.5, 0.2 / 0.3, 0.6 / 0.4, 0.2, 0.3, 0.1])
    np.testing.assert_allclose(fixed.transform(fixed.initial), expected, atol=1e-15)
