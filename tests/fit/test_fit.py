"""The options of `fit_model`, and what a `Fit` offers."""

import copy
import dataclasses
import pickle
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from cases import fit, growth, line, orange, straight_line
from oracles import Z, assert_moments, gaussian_maximum, least_squares
from pytest import approx
from scipy import stats

import pmnl as nl

FRAME = straight_line()
DESIGN = np.vander(FRAME.x, 2, True)
BETA, COVARIANCE, SIGMA = least_squares(DESIGN, FRAME.y)
every = pytest.mark.parametrize("name", ["MLE", "MAP", "MCMC"])


@nl.model
def quadratic(
    x=nl.Covariate(),
    beta=nl.RealVector([1.0, 1.0, 1.0], prior=pm.Flat.dist()),
    noise=nl.RealNumber(1.0, scale="log", name="sigma"),
):
    return {"y": pm.Normal.dist(beta[0] + beta[1] * x + beta[2] * x**2, noise)}


@pytest.mark.parametrize(
    "method", [nl.MLE(), nl.MAP(), nl.MCMC(random_seed=1)], ids=lambda m: type(m).__name__
)
def test_constant_parameters_and_elements(method):
    found = fit(quadratic, FRAME, method, constants={"beta[2]": 0.0, "sigma": SIGMA})
    assert (found.params["beta"][2], found.params["sigma"]) == (0, SIGMA)
    assert found.se["beta"][2] == found.se["sigma"] == 0
    assert "constant" in found.summary()
    if isinstance(method, nl.MCMC):
        assert_moments(found.idata["posterior"]["beta"][..., 1], BETA[1], COVARIANCE[1, 1] ** 0.5)
    else:
        assert found.params["beta"][:2] == approx(BETA)
        assert found.se["beta"][:2] == approx(np.sqrt(np.diag(COVARIANCE)))


def test_every_parameter_constant():
    found = fit(line, FRAME, constants={"a": 1, "b": 2, "sigma": 0.5})
    assert found.loglik == approx(stats.norm.logpdf(FRAME.y, 1 + 2 * FRAME.x, 0.5).sum())
    assert found.aic == approx(-2 * found.loglik)
    assert "constant" in found.summary()


def test_a_model_with_no_parameters():
    found = fit(nl.Model(lambda: {"y": pm.Normal.dist(3, 2)}), FRAME)
    assert found.params == {}
    assert found.loglik == approx(stats.norm.logpdf(FRAME.y, 3, 2).sum())
    assert found.predict().estimate.tolist() == [3] * 30
    assert "Converged" in found.summary()


@pytest.mark.parametrize("method", [nl.MLE(), nl.MAP()], ids=lambda m: type(m).__name__)
@pytest.mark.parametrize("sign", [-1, 1])
def test_the_start_chooses_the_basin(method, sign):
    model = nl.Model(
        lambda m: {"y": pm.Normal.dist(m**2, 0.1)}, m=nl.RealNumber(1.0, prior=pm.Flat.dist())
    )
    assert fit(model, {"y": [4.0]}, method, {"m": sign * 5}).params["m"] == approx(2 * sign)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": {"sigma": 0}}, "positive"),
        ({"start": {"beta": [1, 2]}}, "shape"),
        ({"start": {"beta[0]": np.nan}}, "finite"),
        ({"start": {"beta[3]": 1}}, "no parameter"),
        ({"start": [1, 2]}, "dict"),
        ({"constants": {"sigma": -1}}, "positive"),
        ({"constants": {"sigma": "one"}}, "numeric"),
        ({"start": {"sigma": 1}, "constants": {"sigma": 2}}, "different values"),
        ({"method": nl.MLE}, r"nl\.MLE\(\)"),
    ],
    ids=str,
)
def test_bad_options_raise(options, message):
    with pytest.raises(nl.InputError, match=message):
        fit(quadratic, FRAME, **options)


@pytest.mark.parametrize("kind", [nl.MLE, nl.MAP])
@pytest.mark.parametrize("steps", [1, 4])
def test_max_iterations_is_honoured(kind, steps):
    with pytest.warns(nl.ConvergenceWarning, match="max_iterations"):
        found = nl.fit_model(orange(), kind(max_iterations=steps))
    assert not found.converged
    assert found.summary().facts["iterations"] <= steps
    assert found.summary().verdict[0].startswith("NOT CONVERGED")


def test_a_start_at_the_maximum_needs_no_budget(orange_fits):
    again = nl.fit_model(orange(), nl.MLE(max_iterations=1), start=orange_fits["MLE"].params)
    assert again.objective == approx(158.398712721917)


def test_map_refuses_a_model_with_no_prior():
    with pytest.raises(nl.InputError, match="needs a prior"):
        fit(quadratic.replace(beta=nl.RealVector([1.0] * 3)), FRAME, nl.MAP())


def test_predictions_of_a_line():
    new = pd.DataFrame({"x": [5.0, -1.0]}, index=["far", "before"])
    design, found = np.vander(new.x, 2, True), fit(line, FRAME)
    se = np.sqrt(np.diag(design @ COVARIANCE @ design.T))
    for method, factor in {"wald": Z, "profile": stats.t.ppf(0.975, 28) * (30 / 28) ** 0.5}.items():
        predict = partial(found.predict, new, method=method)
        assert list(predict().upper) == approx(design @ BETA + factor * se)
        assert list(predict(outcome="mu").lower) == approx(design @ BETA - factor * se)
        assert list(predict("observation").lower) == approx(
            design @ BETA - factor * np.hypot(se, SIGMA)
        )
    assert list(found.predict(new).index) == ["far", "before"]
    assert found.predict(new[:0]).shape == (0, 5)
    assert found.transformed_params["sigma"] == approx(np.log(SIGMA))
    with pytest.raises(nl.DataError, match="'x' is empty in row far"):
        found.predict(new.assign(x=[np.nan, 1]))


def test_compare_flags_what_the_prior_moves():
    pulled = line.replace(b=nl.RealNumber(1.0, prior=pm.Normal.dist(1.8, 0.01)))
    fits = {"MLE": fit(line, FRAME), "weak": fit(line, FRAME, nl.MAP())}
    comparison = nl.compare(fits | {"strong": fit(pulled, FRAME, nl.MAP())})
    assert comparison.moved["weak"] == []
    assert "b" in comparison.moved["strong"]
    assert comparison.table.loc["b", "MLE se"] == approx(COVARIANCE[1, 1] ** 0.5)


def test_compare_ranks_models_of_the_same_data():
    fits = {"line": fit(line, FRAME), "quadratic": fit(quadratic, FRAME[::-1])}
    sigma = least_squares(np.vander(FRAME.x, 3), FRAME.y)[2]
    aic = np.array([6 - 2 * gaussian_maximum(SIGMA, 30), 8 - 2 * gaussian_maximum(sigma, 30)])
    assert list(nl.compare(fits).fits["ΔAIC"]) == approx(aic - aic.min())
    with pytest.raises(nl.InputError, match="different data"):
        nl.compare([fits["line"], fit(line, FRAME[1:])])


def test_summaries_hold_the_same_numbers_as_text_and_html(orange_fits):
    for shown, expected in [
        (orange_fits["MLE"], ["Converged", "158.398713", "192.688", "19.804", "163.807"]),
        (orange_fits["MAP"], ["181.271242", "175.427"]),
        (orange_fits["MCMC"], ["r_hat", "ess_tail", "divergences"]),
        (nl.compare(orange_fits), ["192.688", "175.427", "MCMC se"]),
        (growth, ["Normal(100, 30)", "LogNormal(1, 0.5)", "circumference"]),
        (orange(), ["35", "118 to 1582"]),
    ]:
        for text in expected:
            assert text in repr(shown)
            assert text in shown._repr_html_()


def test_users_text_is_escaped_in_html():
    tag = "<b>&"
    model = nl.Model(
        lambda g, a, s: {tag: pm.Normal.dist(a[g], s), f"{tag}gap": a[1] - a[0]},
        g=nl.Covariate(f"{tag}g", levels=["p", tag, "absent<b>"]),
        a=nl.RealVector([0.0, 0.0, 0.0]),
        s=nl.RealNumber(1.0, scale="log", name=f"{tag}s"),
    )
    found = fit(model, {f"{tag}g": ["p", tag] * 15, tag: FRAME.y})
    others = found.profile(f"{tag}s"), nl.compare({tag: found}), nl.cramer_rao(found.dm, {})
    for shown in (model, found.dm, found, *others):
        assert tag in repr(shown)
        assert "&lt;b&gt;&amp;" in shown._repr_html_()
        assert "<b>" not in shown._repr_html_()


@every
@pytest.mark.parametrize("clone", [lambda x: pickle.loads(pickle.dumps(x)), copy.deepcopy])
def test_a_fit_survives_pickling(orange_fits, name, clone):
    found = orange_fits[name]
    other = clone(found)
    assert repr(other) == repr(found)
    pd.testing.assert_frame_equal(other.predict(), found.predict())
    assert clone(found.params) == found.params
    variant = other.dm.model.replace(a=nl.RealNumber(150.0))
    assert nl.fit_model(orange(variant), nl.MLE()).objective == approx(158.398712721917)


@pytest.mark.parametrize(
    "method", [nl.MLE(), nl.MAP(), nl.MCMC(random_seed=1)], ids=lambda m: type(m).__name__
)
def test_a_fit_never_changes(method):
    found = fit(quadratic, FRAME, method, constants={"sigma": 0.5})
    before, predicted = repr(found), found.predict(interval="observation")
    for values in (found.params, found.se, found.transformed_params):
        values["beta"][:] = 0
    found.idata["posterior"]["beta"].values[:] = 0
    found.summary().facts.clear()
    found.conf_int(level=0.999)
    with pytest.raises(dataclasses.FrozenInstanceError):
        found.method = nl.MLE()
    assert repr(found) == before
    assert found.predict(interval="observation").equals(predicted)
    assert found.idata["posterior"]["beta"].values.all()
    assert found.simulate(1).equals(found.simulate(1))
    assert not found.simulate(1).equals(found.simulate(2))


def test_cramer_rao_for_a_line():
    dm, at = nl.DataModel(line, FRAME.assign(y=np.nan)), {"a": 1, "b": 2, "sigma": 0.5}
    covariance, rates = 0.25 * np.linalg.inv(DESIGN.T @ DESIGN), np.array([-0.5, 0.25])
    bound, known = nl.cramer_rao(dm, at), nl.cramer_rao(dm, at, known="a")
    assert list(bound.se.values()) == approx([*np.sqrt(np.diag(covariance)), 0.5 / 60**0.5])
    assert bound["root"] == approx(np.sqrt(rates @ covariance @ rates))
    assert (known["a"], known["b"]) == approx((0, 0.5 / np.linalg.norm(FRAME.x)))
    blind = nl.cramer_rao(dm.with_data(FRAME.assign(x=2.0)), at)
    assert blind["a"] == blind["b"] == np.inf
    assert blind.flat_directions == [approx({"a": 1, "b": -0.5})]


def test_a_bad_seed_is_bad_input(orange_fits):
    with pytest.raises(nl.InputError, match="`random_seed` must"):
        orange_fits["MLE"].simulate(-1)


def test_a_first_fit_imports_only_what_it_needs():
    unneeded = {"scipy.special", "matplotlib", "pmnl.storage.saving", "pmnl.fit.predictive"}
    code = f"import sys, pmnl; pmnl.fit_model; print(sorted({unneeded} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
