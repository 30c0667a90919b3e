"""Each route through the backend agrees with PyTensor's own values and derivatives."""

import ctypes

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import slopes
from pytensor.compile.mode import Mode
from pytest import approx

from pmnl.backend import kernel as kernels
from pmnl.backend.compiled.native import NativeGradient
from pmnl.backend.composite import Composite
from pmnl.backend.expressions import DATA, PARAMETER, ZERO, variables
from pmnl.backend.graphs.lowering import lower
from pmnl.backend.sums import row_sum

P, X, G = pt.tensor("p", shape=(3,)), pt.dscalar("x"), pt.lscalar("g")
POINT = np.array([0.7, -0.4, 1.3])
ROWS = {0: np.array([-1.1, 0.3, 0.9, 2.0]), 1: np.array([2.0, 0.0, 1.0, 2.0])}
COORDINATES = variables(PARAMETER, 3)


def lowered(graph):
    x, g = variables(DATA, 2)
    return lower([graph], {P: np.array(COORDINATES), X: np.array(x), G: np.array(g)})[0].item()


def summed(graph, data=ROWS):
    bound = row_sum((lowered(graph),)).bind(data, len(data[0]))
    return Composite(ZERO, [bound], COORDINATES, 3)


def expected(graph):
    """PyTensor's value and gradient, and differences of that gradient."""
    outputs = [graph, pytensor.grad(graph, P, disconnected_inputs="ignore")]
    each = pytensor.function([P, X, G], outputs, Mode("py", None), on_unused_input="ignore")

    def total(point, k):
        return sum(each(point, x, int(g))[k] for x, g in zip(*ROWS.values(), strict=True))

    return total(POINT, 0), total(POINT, 1), slopes(lambda point: total(point, 1), POINT)


def native(function):
    gradient, value, tape = np.empty(3), np.empty(1), NativeGradient(function)
    call = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_uint64, *[ctypes.c_void_p] * 4)(tape.address)
    assert call(3, *(array.ctypes.data for array in (POINT, gradient, value, tape.context))) == 0
    return value[0], gradient


def check(graph, compiled=False):
    function, (value, gradient, hessian) = summed(graph), expected(graph)
    if compiled:
        function.sums[0].form.derivatives(2).kernel.compile()
        assert np.hstack(native(function)) == approx(np.r_[value, gradient], rel=1e-7, abs=1e-9)
    found = function(POINT, 2)
    assert np.hstack(found[:2]) == approx(np.r_[value, gradient], rel=1e-7, abs=1e-9)
    assert found[2] == approx(hessian, rel=1e-4, abs=1e-6 * (1 + abs(gradient).max()))
    for batch, single in zip(function(np.array([POINT + 0.1, POINT]), 2), found, strict=True):
        assert batch[1] == approx(single, rel=1e-9, abs=1e-9)


def positive(x):
    return 0.5 + x**2


UNARY = [
    *(pt.neg, pt.sin, pt.cos, pt.tanh, pt.arctan, pt.arcsinh, pt.sigmoid, pt.softplus, pt.erf),
    lambda x: pt.exp(pt.sin(x)),
    lambda x: pt.expm1(-(x**2)),
    lambda x: pt.log(positive(x)),
    lambda x: pt.log1p(x**2),
    lambda x: pt.sqrt(positive(x)),
    lambda x: pt.gammaln(positive(x)),
    lambda x: pt.log1mexp(-positive(x)),
    lambda x: pt.abs(x - 0.123),
    lambda x: pt.clip(x, -0.517, 0.823),
]
BINARY = [
    *(pt.add, pt.sub, pt.mul, pt.logaddexp),
    lambda a, b: a / positive(b),
    lambda a, b: positive(a) ** pt.tanh(b),
    lambda a, b: pt.maximum(a, b + 0.0123),
    lambda a, b: pt.switch(X > 0.5, a, b),
]
graphs = st.recursive(
    st.sampled_from([P[0] * X, P[1], P[2] + X, P[G], X, pt.constant(1.5, dtype="float64")]),
    lambda inner: (
        st.builds(lambda f, a: f(a), st.sampled_from(UNARY), inner)
        | st.builds(lambda f, a, b: f(a, b), st.sampled_from(BINARY), inner, inner)
    ),
    max_leaves=8,
)


@settings(max_examples=60)
@given(graphs)
def test_random_graphs_on_numpy(graph):
    check(graph)


@settings(max_examples=4)
@given(st.lists(graphs, min_size=3, max_size=3))
def test_random_graphs_compiled(parts):
    check(parts[0] * pt.sin(parts[1] + P[0] * X) + parts[2], compiled=True)


def test_every_elementary_function_compiled():
    rows = sum(f(P[0] * X + P[G]) for f in UNARY) + sum(f(P[0] * X, P[1]) for f in BINARY)
    check(rows + sum(f(P[2] * P[1]) for f in UNARY), compiled=True)


def test_special_functions_compiled():
    z, u = positive(P[0] * X), pt.sigmoid(P[1] * X)
    terms = [pt.erfc(z), pt.erfcx(z), pt.erfinv(u), pt.erfcinv(u), pt.psi(z), pt.gamma(z)]
    terms += [pt.i0(z), pt.j1(z), pt.gammainc(2.5, z), pt.betainc(2.0, 3.0, u), pt.owens_t(z, u)]
    check(sum(terms) + pt.erfcx(P[2]) * pt.gammaln(P[0]), compiled=True)


MATRIX = pt.outer(P, P) + pt.eye(3) * positive(X)
STRUCTURED = {
    "negative index": P[G - 3] * P[-1] ** X,
    "index arithmetic": P[(G + 1) % 3] * P[G],
    "matrix by index": MATRIX[G, 2 - G] + MATRIX[G].sum() + MATRIX[:, G].prod(),
    "several indices": (P[pt.stack([G, 0, G])] * P).sum(),
    "index by a parameter": P[pt.argmax(P * X)] ** 2,
    "set": (pt.set_subtensor(P[1:], X * P[0]) ** 2).sum(),
    "increment twice": (pt.inc_subtensor(P[[0, 0, 2]], P * X) ** 2).sum(),
    "set by index": (pt.set_subtensor(P[G], X) ** 3).sum(),
    "reductions": (P * X).max() + P.mean() * P.var() + pt.logsumexp(P * X),
    "softmax": pt.special.softmax(P * X)[G] + pt.special.log_softmax(P)[0],
    "cumulative": pt.cumsum(P * X)[1] * pt.cumprod(P)[2],
    "sort": pt.sort(P * X)[0] ** 2,
    "shapes": (pt.concatenate([P, P[::-1] * X]).reshape((2, 3)).T @ P[:2]).prod(),
    "cholesky": pt.linalg.cholesky(MATRIX)[2].sum(),
    "solve": pt.linalg.solve(MATRIX, P)[G],
    "inverse": pt.linalg.inv(MATRIX)[0, 1],
    "determinant": pt.log(pt.linalg.det(MATRIX)),
    "exponential": pt.linalg.expm(pt.outer(P, P[::-1]) * X / 4)[0, 1],
    "arctan2": pt.arctan2(P[0], P[1] * X) + pt.floor(X) * pt.sign(P[1]) + pt.round(X),
}


@pytest.mark.parametrize("name", STRUCTURED)
def test_indexing_and_linear_algebra(name):
    check(STRUCTURED[name], compiled=name in ("matrix by index", "solve"))


def test_sums_are_the_same_on_one_thread_and_two(monkeypatch):
    generator = np.random.default_rng(0)
    x, g = generator.normal(size=300_000), generator.integers(3, size=300_000)
    function, results = summed(pt.sin(P[G] * X + P[0]), {0: x, 1: 1.0 * g}), []
    function.sums[0].form.derivatives(2).kernel.compile()
    for threads in (1, 2):
        monkeypatch.setattr(kernels, "thread_count", lambda threads=threads: threads)
        results.append(np.concatenate([np.ravel(part) for part in function(POINT, 2)]))
    assert results[0].tolist() == results[1].tolist()
    assert results[0][0] == approx(np.sin(POINT[g] * x + POINT[0]).sum())
