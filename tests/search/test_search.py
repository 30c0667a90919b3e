"""From careless starts and on small noisy data, a verdict of converged can be believed."""

import warnings

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from cases import fit
from oracles import deviance, gaussian_maximum
from pytest import approx
from scipy import optimize

import pmnl as nl

X = np.linspace(0.5, 10, 14)
CURVES = {
    "logistic": (lambda m, x, a, b, c: a / (1 + m.exp(-b * (x - c))), [10.0, 1.0, 5.0]),
    "Gompertz": (lambda m, x, a, b, c: a * m.exp(-b * m.exp(-c * x)), [10.0, 4.0, 0.5]),
    "Hill": (lambda m, x, a, b, c: a / (1 + (b / x) ** c), [10.0, 3.0, 2.0]),
    "decay": (lambda m, x, a, b, c: a * m.exp(-b * x) + c, [10.0, 0.4, 2.0]),
    "power": (lambda m, x, a, b, c: a * x**b + c, [3.0, 0.5, 1.0]),
}


def model_of(curve):
    return nl.Model(
        lambda x, a, b, c, sigma: {"y": pm.Normal.dist(curve(pt, x, a, b, c), sigma)},
        x=nl.Covariate(),
        **dict.fromkeys("abc", nl.RealNumber(1.0)),
        sigma=nl.RealNumber(1.0, scale="log"),
    )


@np.errstate(all="ignore")
def polished(residuals, start):
    """The log-likelihood that Levenberg–Marquardt reaches."""
    found = optimize.least_squares(
        lambda p: np.nan_to_num(residuals(p), nan=1e50).clip(-1e50, 1e50),
        start,
        method="lm",
        ftol=1e-14,
        xtol=1e-14,
        max_nfev=2000,
    )
    return gaussian_maximum(np.sqrt(np.mean(found.fun**2)), len(X))


@pytest.mark.parametrize(("curve", "truth"), CURVES.values(), ids=CURVES)
def test_starts_within_a_factor_of_three_reach_the_maximum(curve, truth):
    generator, model = np.random.default_rng(0), model_of(curve)
    y = generator.normal(curve(np, X, *truth), 0.2)
    maximum = polished(lambda p: y - curve(np, X, *p), truth)
    starts = truth * 3 ** generator.uniform(-1, 1, (12, 3))
    fits = [fit(model, {"x": X, "y": y}, start=dict(zip("abc", s, strict=True))) for s in starts]
    assert [found.loglik for found in fits] == approx([maximum] * 12, abs=1e-6)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("curve", "truth"), CURVES.values(), ids=CURVES)
def test_wild_starts_end_at_a_local_maximum_or_say_otherwise(curve, truth, seed):
    generator = np.random.default_rng(seed)
    y = generator.normal(curve(np, X, *truth), 0.5)
    start = dict(zip("abc", truth * 30 ** generator.uniform(-1, 1, 3), strict=True))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", nl.ConvergenceWarning)
        found = fit(model_of(curve), {"x": X, "y": y}, start=start)
    assert bool(caught) != found.converged
    if found.converged and np.isfinite(list(found.se.values())).all():
        estimate = [found.params[name] for name in "abc"]
        assert found.loglik == approx(polished(lambda p: y - curve(np, X, *p), estimate), abs=1e-4)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("curve", "truth"), CURVES.values(), ids=CURVES)
def test_no_refit_beats_a_closed_end_on_noisy_data(curve, truth, seed):
    y = np.random.default_rng(seed).normal(curve(np, X, *truth), 1.0)
    found = fit(model_of(curve), {"x": X, "y": y}, start=dict(zip("abc", truth, strict=True)))
    table = found.conf_int(list("abc"))
    assert "failed" not in table[["lower_status", "upper_status"]].to_numpy()
    for k, row in enumerate(table.itertuples()):
        for end, status in [(row.lower, row.lower_status), (row.upper, row.upper_status)]:
            if status != "closed":
                continue
            there = polished(
                lambda p, k=k, end=end: y - curve(np, X, *np.insert(p, k, end)),
                np.delete(np.nan_to_num(table.estimate, posinf=1e3, neginf=-1e3), k),
            )
            assert 2 * (found.loglik - there) > deviance(len(X), 3) - 1e-3, row.Index
