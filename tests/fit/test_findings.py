"""A program reads the verdict from `fit.findings`, and never from its words."""

import numpy as np
import pymc as pm
import pytest

import pmnl as nl

X, NOISE = np.arange(1.0, 9.0), np.array([1, -2, 0, 3, -1, -2, 2, -1]) / 10
FREE, normal = nl.RealNumber(1.0), pm.Normal.dist
CASES = {
    "flat_direction": (lambda x, a, b: normal((a + b) * x, 1), {"a": FREE, "b": FREE}, X + NOISE),
    "bound": (lambda x, a: normal(a * x, 1), {"a": nl.RealNumber(3.0, lower=2.0)}, X + NOISE),
    "limit": (lambda x, a: pm.Bernoulli.dist(logit_p=a * (x - 4.5)), {"a": FREE}, 1 * (X > 4)),
    "twin_optimum": (lambda x, a: normal(a * a * x, 1), {"a": FREE}, 4 * X + NOISE),
}


def fitted(formula, declared, y, method=nl.MLE()):
    model = nl.Model(lambda **given: {"y": formula(**given)}, x=nl.Covariate(), **declared)
    return nl.fit_model(nl.DataModel(model, {"x": X, "y": y}), method)


@pytest.mark.parametrize("code", CASES)
def test_a_statement_names_its_parameters_and_does_not_stop_convergence(code):
    fit = fitted(*CASES[code])
    (found,) = (each for each in fit.findings if each.code == code)
    assert set(found.names) == set(CASES[code][1])
    assert fit.converged and not any(each.is_problem for each in fit.findings)
    assert [each.message for each in fit.findings] == list(fit.summary().verdict[1:])


def test_a_problem_comes_first():
    declared = {"a": FREE, "sigma": nl.RealNumber(1.0, scale="log")}
    with pytest.warns(nl.ConvergenceWarning, match="fits the data exactly"):
        fit = fitted(lambda x, a, sigma: normal(a * x, sigma), declared, 2 * X)
    first = fit.findings[0]
    assert (first.code, first.names, first.is_problem) == ("exact_fit", ("sigma",), True)
