"""Splines, networks and soft trees as functions, against SciPy and plain NumPy."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats
from scipy.interpolate import BSpline

import pmnl as nl

ACTIVATIONS = {
    "tanh": np.tanh,
    "sigmoid": special.expit,
    "softplus": lambda x: np.logaddexp(0, x),
    "relu": lambda x: np.maximum(x, 0),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "gelu": lambda x: x * stats.norm.cdf(x),
    "silu": lambda x: x * special.expit(x),
    "identity": lambda x: x,
}


def random_weights(function):
    return np.random.default_rng(0).normal(size=function.weights.size)


@given(st.integers(0, 4), st.lists(st.integers(1, 19), max_size=5, unique=True), st.booleans())
def test_spline_against_scipy(degree, inner, clamped):
    breaks = np.array([0, *sorted(inner), 20.0])
    if degree > 1 and inner:
        breaks = np.sort(np.append(breaks, inner[0]))
    margin = np.arange(1, degree + 1) * (not clamped)
    knots = np.concatenate([-margin[::-1], breaks, 20 + margin])
    spline = nl.SplineParameters(knots, degree=degree)
    weights, t = random_weights(spline), np.linspace(0, 20, 81)
    np.testing.assert_allclose(spline(t, weights), BSpline(knots, weights, degree)(t), atol=1e-12)


@pytest.mark.parametrize("outside", ["linear", "constant"])
def test_spline_outside_its_range(outside):
    spline = nl.SplineParameters.from_breaks([0, 1, 3], outside=outside)
    weights, ends, beyond = random_weights(spline), np.array([0, 3]), np.array([-2.0, 7.0])
    reference = BSpline(spline.knots, weights, 3)
    expected = reference(ends) + (outside == "linear") * (beyond - ends) * reference(ends, nu=1)
    np.testing.assert_allclose(spline(beyond, weights), expected)


def test_spline_fit_is_least_squares_and_an_empty_stretch_is_not_identified():
    generator = np.random.default_rng(1)
    t = generator.uniform(0, 3, 80)
    y = np.sin(t) + 0.1 * generator.normal(size=80)
    spline = nl.SplineParameters.from_breaks([0, 1, 2, 3, 4], calculate_se=True)
    model = nl.Model(
        lambda f, t, sigma: {"y": pm.Normal.dist(f(t), sigma)},
        f=spline,
        t=nl.Covariate(),
        sigma=nl.RealNumber(1.0, scale="log"),
    )
    fit = nl.fit_model(nl.DataModel(model, pd.DataFrame({"t": t, "y": y})), nl.MLE())
    design = BSpline.design_matrix(t, spline.knots, 3).toarray()[:, :-1]
    weights, (squares,), *_ = np.linalg.lstsq(design, y)
    errors = np.sqrt(squares / 80 * np.linalg.inv(design.T @ design).diagonal())
    assert fit.converged
    np.testing.assert_allclose(fit.params["f"][:-1], weights, rtol=1e-6)
    np.testing.assert_allclose(fit.se["f"], [*errors, np.inf], rtol=1e-6)


def test_spline_of_an_argument_that_depends_on_a_parameter():
    generator = np.random.default_rng(2)
    frame = pd.DataFrame({"t": generator.uniform(1, 5, 100), "late": np.arange(100) % 2})
    frame["y"] = np.sin(frame.t - 0.4 * frame.late) + 0.05 * generator.normal(size=100)
    spline = nl.SplineParameters.from_breaks([0, 2, 3.5, 5.5])
    model = nl.Model(
        lambda f, t, late, lag: {"y": pm.Normal.dist(f(t - lag * late), 0.05)},
        f=spline,
        t=nl.Covariate(),
        late=nl.Covariate(),
        lag=nl.RealNumber(0.1),
    )
    fit = nl.fit_model(nl.DataModel(model, frame), nl.MLE())
    reference = optimize.least_squares(
        lambda z: BSpline(spline.knots, z[1:], 3)(frame.t - z[0] * frame.late) - frame.y,
        np.zeros(7),
        ftol=1e-14,
    )
    assert fit.converged and fit.params["lag"] == pytest.approx(reference.x[0], rel=1e-5)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_network_against_numpy(activation):
    net = nl.NNParameters([2, 3, 2], activation=activation)
    w, x = random_weights(net), np.random.default_rng(1).normal(size=(5, 2))
    hidden = ACTIVATIONS[activation](x @ w[:6].reshape(3, 2).T + w[6:9])
    np.testing.assert_allclose(net(x, weights=w), hidden @ w[9:15].reshape(2, 3).T + w[15:])


def test_tree_against_its_paths():
    tree = nl.SoftTreeParameters(2, 2)
    w, x = random_weights(tree), np.array([0.4, 0.6])
    a, b, c = special.expit(w[:6].reshape(3, 2) @ x + w[6:9])
    paths = [a * b, a * (1 - b), (1 - a) * c, (1 - a) * (1 - c)]
    np.testing.assert_allclose(tree(x, weights=w), [paths @ w[9:]])


def test_a_seed_fixes_the_initial_weights():
    first, again, other = (nl.NNParameters([2, 4, 1], seed=seed).weights for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).any()


def test_formulas_and_numbers_agree_under_other_weights():
    net, spline = nl.NNParameters([2, 3, 1]), nl.SplineParameters.from_breaks([0, 1])
    shift, frame = random_weights(net), pd.DataFrame({"x": [0.2, 0.9], "y": [0.0, 1.0]})

    def formulas(net, spline, eta, x):
        curve = spline(pt.stack([x, 0.5]), weights=spline.weights + eta[:4])
        return {"y": pm.Normal.dist(net([x, 1], weights=net.weights + eta)[0] + curve.sum())}

    model = nl.Model(formulas, net=net, spline=spline, eta=nl.RealVector(shift), x=nl.Covariate())
    fit = nl.fit_model(nl.DataModel(model, frame), nl.MLE(), constants=model.fixed_effects.initial)
    expected = net([[0.2, 1], [0.9, 1]], weights=net.weights + shift)[:, 0]
    expected += spline(frame.x, shift[:4]) + spline(0.5, shift[:4])
    np.testing.assert_allclose(fit.predict()["estimate"], expected)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: nl.NNParameters([2]), "counts inputs"),
        (lambda: nl.NNParameters([2, 0, 1]), "at least 1"),
        (lambda: nl.NNParameters([2, 1], activation="RELU6"), "Did you mean 'relu'"),
        (lambda: nl.NNParameters([2, 1], weights=[1, 2]), r"needs \(3,\)"),
        (lambda: nl.NNParameters([2, 1], weights=[1, 2, np.nan]), "finite"),
        (lambda: nl.NNParameters([2, 1])([1, 2, 3]), "takes 2 inputs"),
        (lambda: nl.NNParameters([2, 1])([pt.dscalar()]), "takes 2 inputs"),
        (lambda: nl.NNParameters([2, 1])([1, 2], weights=[1]), "takes 3 weights"),
        (lambda: nl.SoftTreeParameters(1, 40), "more weights than"),
        (lambda: nl.SplineParameters([0, 2, 1, 3], degree=1), "rising order"),
        (lambda: nl.SplineParameters([0, 1, 2, 3]), "from_breaks"),
        (lambda: nl.SplineParameters([0, 0, 0, 1, 1], degree=1), "at most 2 times"),
    ],
)
def test_bad_use(use, message):
    with pytest.raises(nl.InputError, match=message):
        use()
