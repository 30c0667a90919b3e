"""Formulas mean what they would mean on numbers, or say what to write instead."""

import math
from types import FunctionType

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from cases import fit
from pytest import approx
from scipy import linalg, special, stats

import pmnl as nl

X = np.array([-2.0, -1.0, 0.0, 1.0, 2.0, 3.0])
SEX = np.array(["male", "female", "male", "male", "female", "other"])


def model_of(formula, covariate=None):
    return nl.Model(
        lambda x, a: {"y": pm.Normal.dist(a + formula(x), 1)},
        x=covariate or nl.Covariate(),
        a=nl.RealNumber(0.0),
    )


def values_of(formula, x=X, covariate=None):
    found = fit(model_of(formula, covariate), {"x": x, "y": 0.0}, constants={"a": 0.0})
    values = found.predict().estimate.to_numpy()
    assert found.loglik == approx(stats.norm.logpdf(values).sum())
    return values


def is_one(value):
    return value == 1


AS_IN_NUMPY = {
    "equal": lambda x: 2.0 * (x == 1),
    "not equal": lambda x: 2.0 * (x != 1),
    "reflected": lambda x: 2.0 * (1 == x),  # noqa: SIM300
    "derived": lambda x: 2.0 * (abs(x + 1) == 1),
    "two symbols": lambda x: 2.0 * (x == x * x),
    "helper": lambda x: 2.0 * is_one(x),
    "NumPy scalar": lambda x: 2.0 * (x == np.float64(1)),
    "NumPy scalar first": lambda x: 2.0 * (np.float64(1) == x),
    "logic": lambda x: 1.0 * (((x > 0) & ~(x == 2)) | (x == -2)),
    "complement": lambda x: 1 - (x == 1),
    "np.exp": lambda x: np.exp(x),
    "np.sqrt": lambda x: np.sqrt(np.abs(x)),
    "np.where": lambda x: np.where(x > 0, x, 0),
    "np.maximum": lambda x: np.maximum(x, 0) + np.clip(x, -1, 1),
    "SciPy": lambda x: special.erf(x) + special.expit(x),
    "remainder": lambda x: x % 2 + x // 2,
    "a tenth": lambda x: 1e9 * (0.1 * x - x / 10) + 0.1,
    "whole powers": lambda x: x**2 - x**3 + 2**x,
    "condition over a count": lambda x: 1e3 * ((x > 0) / 3),
    "condition times a count": lambda x: (x > 0) * 100 * 2,
}


@pytest.mark.parametrize("formula", AS_IN_NUMPY.values(), ids=AS_IN_NUMPY)
def test_operators_act_as_in_numpy(formula):
    assert values_of(formula) == approx(formula(X), rel=1e-12, abs=1e-6)


B, M = np.array([1.0, 2.0]), np.array([[2.0, 0.5], [0.5, 1.0]])
ALGEBRA = {
    "matrix product": lambda b, m: np.dot(m, m)[0, 0],
    "quadratic form": lambda b, m: np.dot(b, np.dot(m, b)),
    "outer": lambda b, m: np.sum(np.outer(b, b) * m),
    "constant first": lambda b, m: np.array([3.0, 1.0]) @ np.exp(b),
    "array of symbols": lambda b, m: (np.array([[b[0], 0], [1, b[1]]]) @ b)[1],
    "solve": lambda b, m: np.linalg.solve(m, np.cumsum(b))[1],
}
NUMBERS_ONLY = {
    "expm": lambda b, m: linalg.expm(m)[0, 1],
    "norm": lambda b, m: np.linalg.norm(b),
    "inner": lambda b, m: np.inner(b, m[0]),
    "append": lambda b, m: np.append(b, 1)[1],
    "range": lambda b, m: np.ptp(b),
}


def algebra_fit(formula):
    model = nl.Model(
        lambda b, m: {"y": pm.Normal.dist(formula(b, m) + 0 * (b[0] + m[0, 0]), 1)},
        b=nl.RealVector(B),
        m=nl.RealPSDMatrix(M),
    )
    return fit(model, {"y": [0.0]}, constants={"b": B, "m": M})


@pytest.mark.filterwarnings("ignore:No outcome uses")
@pytest.mark.parametrize("name", ALGEBRA | NUMBERS_ONLY)
def test_numpy_on_vectors_is_right_or_refused(name):
    formula = (ALGEBRA | NUMBERS_ONLY)[name]
    derived = algebra_fit(lambda b, m: b[0]).derive(formula)
    assert derived["estimate"].to_numpy() == approx([formula(B, M)])
    if name in ALGEBRA:
        assert algebra_fit(formula).predict()["estimate"].item() == approx(formula(B, M))
    else:
        with pytest.raises(nl.ModelError, match=r"pm\.math"):
            algebra_fit(formula)


def test_logic_works_on_a_column_of_truth_values():
    flags = X > 0
    assert values_of(lambda x: 2.0 * ~x + (x & (x > 0)), flags) == approx(2.0 * ~flags + flags)


def test_equality_survives_a_library_call():
    assert values_of(lambda x: 3.0 * (pt.abs(x) == 2)) == approx(3 * (abs(X) == 2))


def test_a_users_module_may_be_named_like_a_library():
    formula = FunctionType(is_one.__code__, {"__name__": "scipy_growth"})
    formulas = FunctionType(
        (lambda x, a: {"y": pm.Normal.dist(a + 5.0 * is_one(x), 1)}).__code__,
        {"__name__": "scipy_growth", "pm": pm, "is_one": formula},
    )
    model = nl.Model(formulas, x=nl.Covariate(), a=nl.RealNumber(1.0))
    assert fit(model, {"x": [1.0], "y": [5.0]}).params["a"] == approx(0, abs=1e-8)


def test_conditions_add_as_numbers():
    found = values_of(lambda x: (x > 0) + (x > 1) - (x == -2))
    assert found == approx([-1, 0, 0, 1, 2, 2])


@pytest.mark.parametrize("dtype", [object, "str", "category"])
@pytest.mark.parametrize("levels", [None, ["other", "male", "female"]], ids=["text", "factor"])
def test_text_compares(dtype, levels):
    def formula(x):
        return 2.0 * (x == "male") + 5.0 * (x != "other")

    found = values_of(formula, pd.Series(SEX, dtype=dtype), nl.Covariate(levels=levels))
    assert found == approx(formula(SEX))


def test_a_factor_compares_by_label_and_not_by_position():
    found = values_of(lambda x: 1.0 * (x == 1), [1, 2, 0, 1], nl.Covariate(levels=[2, 0, 1]))
    assert found == approx([1, 0, 0, 1])


def test_a_misspelt_label_raises():
    with pytest.raises(nl.DataError, match="Did you mean 'male'"):
        values_of(lambda x: x == "Male", SEX)
    with pytest.raises(nl.ModelError, match="Did you mean 'male'"):
        model_of(lambda x: x == "Male", nl.Covariate(levels=["male", "female"]))


def test_a_factor_is_not_a_number():
    with pytest.raises(nl.ModelError, match="'x' has levels"):
        model_of(lambda x: 2 * x, nl.Covariate(levels=[10, 20]))


def branch(x):
    if x == 1:
        return 1.0
    return 0.0


UNTRACEABLE = {
    "if ==": (branch, "if x == 1", "pm.math.where"),
    "if >": (lambda x: 1 if x > 0 else 0, "x > 0", "pm.math.where"),
    "if": (lambda x: 1 if x else 0, "if x", "pm.math.where"),
    "and": (lambda x: x > 0 and x < 2, "and", "&"),
    "chained": (lambda x: 0 < x < 2, "0 < x < 2", "&"),
    "in": (lambda x: x in (1, 2), "in (1, 2)", "|"),
    "max": (lambda x: max(x, 0), "max(x, 0)", "pm.math.maximum"),
    "min": (lambda x: min(x, 0), "min(x, 0)", "pm.math.minimum"),
    "math.exp": (lambda x: math.exp(x), "math.exp(x)", "pm.math.exp"),
    "np.select": (lambda x: np.select([x > 0], [x]), "np.select", "pm.math.where"),
    "SciPy": (lambda x: special.ndtr(x), "special.ndtr", "pm.math"),
    "vector": (lambda x: np.median(pt.stack([x, 2 * x])), "np.median", "pm.math"),
    "list": (lambda x: [1.0, 2.0][x], "[1.0, 2.0][x]", "levels"),
    "no .dist": (lambda x: pm.Normal("z", x, 1), "pm.Normal(", ".dist"),
}


@pytest.mark.parametrize(("formula", "code", "advice"), UNTRACEABLE.values(), ids=UNTRACEABLE)
def test_what_cannot_be_traced_names_the_line_and_the_remedy(formula, code, advice):
    with pytest.raises(nl.ModelError, match=r"line \d+ of .*test_tracing") as caught:
        model_of(formula)
    _, quoted, remedy = str(caught.value).split("\n", 2)
    assert code in quoted
    assert advice in remedy


def test_pytensor_is_left_as_it_was_found():
    with pytest.raises(nl.ModelError):
        model_of(branch)
    x = pt.scalar()
    assert (x == 1) is False
    assert {x: 1}[x] == 1


def test_a_model_keeps_the_closure_that_it_was_traced_with():
    factor = [2.0]
    first = model_of(lambda x: factor[0] * x)
    factor[0] = 3.0
    second = first.replace(a=nl.RealNumber(1.0))
    estimates = [fit(model, {"x": X, "y": 0.0}).params["a"] for model in (first, second)]
    assert estimates == approx([-2 * X.mean(), -3 * X.mean()])


def test_a_value_that_contains_a_distribution_is_an_outcome():
    model = nl.Model(lambda a: {"y": a + 2 * pm.Normal.dist(0, 1)}, a=nl.RealNumber(0.0))
    assert fit(model, {"y": X}).loglik == approx(stats.norm.logpdf(X, X.mean(), 2).sum())


BROKEN = {
    "no dict": (lambda a: pm.Normal.dist(a, 1), "must return a dict"),
    "no outcome": (lambda a: {"mu": a}, "no outcome"),
    "text": (lambda a: {"y": pm.Normal.dist(a, 1), "z": "text"}, "'z'"),
    "vector": (lambda a: {"y": pm.Normal.dist(a * np.ones(3), 1)}, "one row"),
    "nested": (lambda a: {"y": pm.Normal.dist(pm.Normal.dist(a, 1), 1)}, "another distribution"),
    "sum": (lambda a: {"y": pm.Gamma.dist(a, 1) + pm.Normal.dist()}, "'y'"),
    "same name": (lambda a: {"y": pm.Normal.dist(a, 1), "a": 2 * a}, "names both"),
    "undeclared": (lambda a, b: {"y": pm.Normal.dist(a, b)}, "'b' is not declared"),
    "no such argument": (lambda aa: {"y": pm.Normal.dist(aa, 1)}, "Did you mean 'aa'"),
}


@pytest.mark.parametrize(("formulas", "message"), BROKEN.values(), ids=BROKEN)
def test_bad_formulas_are_refused(formulas, message):
    with pytest.raises(nl.ModelError, match=message):
        nl.Model(formulas, a=nl.RealNumber(1.0))
