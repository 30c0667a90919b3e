"""Redundant weights leave the verdict and the other parameters' uncertainty intact."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pmnl as nl
from pmnl.estimators.mcmc import _diagnose

ROWS = 200
FUNCTIONS = {
    "tanh": nl.NNParameters([1, 4, 1]),
    "relu": nl.NNParameters([1, 6, 1], activation="relu"),
    "tree": nl.SoftTreeParameters(1, 2),
}


def data(rows=ROWS):
    """z follows x, so its slope is far less certain than it would be with a known function."""
    generator = np.random.default_rng(0)
    x = generator.uniform(-2, 2, rows)
    z = 0.7 * x + 0.5 * generator.normal(size=rows)
    return pd.DataFrame(
        {"x": x, "z": z, "y": np.sin(2 * x) + z / 2 + generator.normal(0, 0.2, rows)}
    )


def paired(function, curve=lambda f, x: f([x])[0], rows=ROWS, **others):
    def formulas(f, x, z, b, sigma, **rest):
        return {"y": pm.Normal.dist(curve(f, x, **rest) + b * z, sigma)}

    model = nl.Model(
        formulas,
        f=function,
        x=nl.Covariate(),
        z=nl.Covariate(),
        b=nl.RealNumber(0.0, prior=pm.Normal.dist(0, 10)),
        sigma=nl.RealNumber(1.0, scale="log", prior=pm.HalfNormal.dist(1)),
        **others,
    )
    return nl.DataModel(model, data(rows))


def regression(degree, rows=ROWS):
    """Least squares on z and a polynomial in x: estimates, covariance, design and residual SD."""
    frame = data(rows)
    design = np.column_stack([frame.z, np.vander(frame.x, degree + 1)])
    estimates, (squares,), *_ = np.linalg.lstsq(design, frame.y)
    variance = squares / rows
    return estimates, variance * np.linalg.inv(design.T @ design), design, np.sqrt(variance)


def test_a_linear_network_is_exactly_a_regression():
    net = nl.NNParameters([1, 3, 1], activation="identity", calculate_se=True)
    fit = nl.fit_model(paired(net), nl.MLE())
    estimates, covariance, design, sigma = regression(1)
    assert fit.converged and fit.degrees_of_freedom == 4
    assert fit.params["b"] == pytest.approx(estimates[0], rel=1e-6)
    assert fit.se["b"] == pytest.approx(np.sqrt(covariance[0, 0]), rel=1e-6)
    assert fit.se["sigma"] == pytest.approx(sigma / np.sqrt(2 * ROWS), rel=1e-6)
    assert np.isinf(fit.se["f"]).all()
    band = fit.predict()
    margin = stats.norm.ppf(0.975) * np.sqrt(((design @ covariance) * design).sum(axis=1))
    np.testing.assert_allclose(band["upper"], design @ estimates + margin, atol=1e-6)
    at_zero = fit.derive(lambda f: f([0.0])[0]).iloc[0]
    assert at_zero["se"] == pytest.approx(np.sqrt(covariance[-1, -1]), rel=1e-6)


@pytest.mark.parametrize("kind", FUNCTIONS)
def test_errors_match_those_beside_a_flexible_polynomial(kind):
    fit = nl.fit_model(paired(FUNCTIONS[kind]), nl.MLE())
    estimates, covariance, _, sigma = regression(9)
    error = np.sqrt(covariance[0, 0])
    assert fit.converged and abs(fit.params["b"] - estimates[0]) < error / 2
    # Holding every weight would give half of this.
    assert fit.se["b"] == pytest.approx(error, rel=0.1)
    assert fit.se["sigma"] == pytest.approx(sigma / np.sqrt(2 * ROWS), rel=0.05)
    assert "f[" not in str(fit.summary()) and np.isfinite(fit.predict()["upper"]).all()


@pytest.mark.parametrize(
    "curve",
    [lambda f, x, a: a + f([x])[0], lambda f, x, a: a * f([x])[0], lambda f, x, a: f([x - a])[0]],
)
@pytest.mark.parametrize("kind", ["tanh", "tree"])
def test_a_parameter_that_the_weights_mimic_is_not_identified(kind, curve):
    fit = nl.fit_model(paired(FUNCTIONS[kind], curve, a=nl.RealNumber(1.0)), nl.MLE())
    assert fit.converged and fit.se["a"] == np.inf and "Not identified: a." in str(fit.summary())
    assert fit.se["b"] == pytest.approx(np.sqrt(regression(9)[1][0, 0]), rel=0.1)
    assert np.isfinite(fit.predict()["upper"]).all()


def test_training_leaves_the_saddle_at_zero_weights():
    net = nl.NNParameters([1, 1, 1], activation="identity", weights=np.zeros(4))
    fit = nl.fit_model(paired(net), nl.MLE())
    assert fit.params["sigma"] == pytest.approx(regression(1)[3], rel=1e-6)


def test_a_bound_holds_during_training():
    dm = paired(FUNCTIONS["tanh"])
    bounded = nl.DataModel(dm.model.replace(b=nl.RealNumber(0.0, upper=0.3)), dm.frame)
    fit = nl.fit_model(bounded, nl.MLE())
    assert fit.converged and fit.params["b"] == 0.3 and np.isnan(fit.se["b"])
    assert fit.params["sigma"] < 0.25


def test_unfinished_training_is_not_converged():
    with pytest.warns(nl.ConvergenceWarning, match="weights of 'f' still improved"):
        nl.fit_model(paired(FUNCTIONS["tanh"]), nl.MLE(max_iterations=30))


def test_two_hundred_weights():
    net = nl.NNParameters([1, 12, 13, 1], prior=pm.Normal.dist(0, 1))
    fit = nl.fit_model(paired(net), nl.MAP())
    assert net.weights.size == 207 and fit.converged
    assert fit.se["b"] == pytest.approx(np.sqrt(regression(9)[1][0, 0]), rel=0.15)


def test_draws_are_judged_by_their_predictions():
    """One tanh unit fits as well with all its signs reversed, and chains cannot cross over."""
    x = np.linspace(-2, 2, 60)
    frame = pd.DataFrame(
        {"x": x, "y": np.tanh(2 * x) + np.random.default_rng(0).normal(0, 0.1, 60)}
    )
    model = nl.Model(
        lambda f, x: {"y": pm.Normal.dist(f([x])[0], 0.1)},
        f=nl.NNParameters([1, 1, 1], prior=pm.Normal.dist(0, 2)),
        x=nl.Covariate(),
    )
    fit = nl.fit_model(nl.DataModel(model, frame), nl.MCMC(random_seed=1, progressbar=False))
    assert fit.converged and fit.estimate.diagnostics.index.str.contains("of y in row").all()
    assert "judged on predictions" in str(fit.summary())

    mirrored, shifted = fit.estimate.natural.copy(), fit.estimate.natural.copy()
    mirrored[0, :, :3] *= -1
    shifted[0, :, 3] += 0.1
    assert _diagnose(fit.estimate.objective, mirrored)["r_hat"].max() < 1.01
    assert _diagnose(fit.estimate.objective, shifted)["r_hat"].max() > 1.2


def test_classical_declarations_together():
    @nl.model
    def classical(
        x=nl.Covariate(),
        ka=nl.RealNumber(1.0, scale="log", prior=pm.LogNormal.dist(0, 0.5)),
        beta=nl.RealVector(
            [0.2, -0.1],
            scale=["identity", "identity"],
            lower=[-np.inf, -np.inf],
            upper=[np.inf, np.inf],
            prior=pm.MvNormal.dist(np.zeros(2), np.eye(2)),
        ),
        Omega=nl.RealPSDMatrix(np.eye(2), prior=pm.Wishart.dist(3, np.eye(2))),
        D=nl.RealDiagonalMatrix([0.3, 0.2], calculate_se=True),
    ):
        return {
            ("a", "b"): pm.MvNormal.dist(beta, Omega),
            ("u", "v"): pm.MvNormal.dist(pt.stack([pt.exp(-ka * x), 0.0]), D),
        }

    fixed = classical.fixed_effects
    assert fixed.se_names == ["ka", "beta[0]", "beta[1]", "D[0]", "D[1]"]
    np.testing.assert_allclose(fixed.inverse(fixed.transform(fixed.initial))["Omega"], np.eye(2))
    design = pd.DataFrame({"x": np.linspace(0, 3, 150)} | dict.fromkeys("abuv", np.nan))
    frame = nl.DataModel(classical, design).simulate(random_seed=1)
    mle, mode = (nl.fit_model(nl.DataModel(classical, frame), m) for m in (nl.MLE(), nl.MAP()))
    assert mle.converged and mode.converged
    np.testing.assert_allclose(mle.params["Omega"], frame[["a", "b"]].cov(ddof=0), rtol=1e-6)
    assert abs(mode.params["ka"] - 1) < 4 * mode.se["ka"]


def test_three_learned_functions_together():
    @nl.model
    def learned(
        u=nl.Covariate(),
        v=nl.Covariate(),
        net=nl.NNParameters([2, 4, 1], activation="tanh"),
        tree=nl.SoftTreeParameters(2, 2),
        spline=nl.SplineParameters([0, 0, 0, 0.5, 1, 1, 1], degree=2),
    ):
        means = {"a": net([u, v])[0], "b": tree([u, v])[0], "c": spline(u)}
        return {name: pm.Normal.dist(mean, 0.05) for name, mean in means.items()}

    generator = np.random.default_rng(3)
    u, v = generator.uniform(size=(2, 300))
    truth = {"a": u * v, "b": np.tanh(4 * (u - v)), "c": u**2}
    noisy = {name: mean + generator.normal(0, 0.05, 300) for name, mean in truth.items()}
    fit = nl.fit_model(nl.DataModel(learned, pd.DataFrame({"u": u, "v": v} | noisy)), nl.MLE())
    assert fit.converged
    for name, mean in truth.items():
        # At most 17 weights leave squared errors that sum to about σ²χ²(17).
        squares = ((fit.predict(outcome=name)["estimate"] - mean) ** 2).sum()
        assert squares < 0.05**2 * stats.chi2.ppf(0.999, 17)


def test_a_mimicked_parameter_in_a_markov_chain():
    """A line for the log-odds of leaving state 0 is a logistic regression on those steps."""

    def formulas(f, a, x):
        leave = pm.math.sigmoid(a + f([x])[0])
        P = pt.stack([pt.stack([1 - leave, leave]), pt.constant([0.5, 0.5])])
        return {"y": nl.DiscreteTimeMarkovChain(P)}

    frame = data().assign(y=np.random.default_rng(1).integers(2, size=ROWS))
    model = nl.Model(formulas, f=nl.NNParameters([1, 1]), a=nl.RealNumber(0.5), x=nl.Covariate())
    fit = nl.fit_model(nl.DataModel(model, frame), nl.MLE())
    assert fit.converged and fit.se["a"] == np.inf
    design = np.vander(frame.x[:-1][frame.y[:-1] == 0], 2)
    p = special.expit(design @ (fit.params["f"] + [0, fit.params["a"]]))
    covariance = np.linalg.inv(design.T * (p * (1 - p)) @ design)
    odds = fit.derive(lambda f, a: a + f([0.0])[0]).iloc[0]
    assert odds["se"] == pytest.approx(np.sqrt(covariance[1, 1]), rel=1e-6)
