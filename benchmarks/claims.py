"""How often pmnl's statements hold: the optimum from poor starts, and the cover of intervals.

Run ``python -m benchmarks.claims [starts] [coverage] [forecasts]``.
"""

import sys
import warnings
from collections.abc import Callable
from inspect import signature
from typing import Any

import numpy as np
import pymc as pm
from scipy import optimize

import pmnl as nl

# Each curve, with true values for x from 0 to 10.
CURVES: dict[str, tuple[Callable[..., Any], list[float]]] = {
    "Gompertz": (lambda x, a, k, m: a * np.exp(-np.exp(-k * (x - m))), [8, 0.7, 4]),
    "Richards": (lambda x, a, k, m, v: a * (1 + np.exp(-k * (x - m))) ** -v, [8, 1.2, 4, 0.6]),
    "4PL": (lambda x, a, b, c, h: b + (a - b) / (1 + (x / c) ** h), [9, 1, 3, 2.5]),
    "two exponentials": (
        lambda x, a, k, b, j: a * np.exp(-k * x) + b * np.exp(-j * x),
        [6, 2, 4, 0.2],
    ),
    "Gaussian peak": (lambda x, a, m, w, b: b + a * np.exp(-(((x - m) / w) ** 2)), [7, 5, 1, 1]),
    "Lorentz peak": (lambda x, a, m, w, b: b + a / (1 + ((x - m) / w) ** 2), [7, 4, 0.6, 2]),
    "damped wave": (lambda x, a, k, w, p: a * np.exp(-k * x) * np.cos(w * x + p), [8, 0.2, 3, 1]),
    "Weibull": (lambda x, a, c, h: a * (1 - np.exp(-((x / c) ** h))), [8, 4, 2]),
    "Bateman": (lambda x, a, k, j: a * (np.exp(-k * x) - np.exp(-j * x)), [10, 0.3, 1.5]),
}
UNITS = [1e-3, 1.0, 1e3, 1e6]


def _model(curve: Callable[..., Any], start: Any, counts: bool = False) -> nl.Model:
    def formulas(x: Any, spread: Any, **values: Any) -> dict[str, Any]:
        mean = curve(x, **values)
        if counts:
            return {"y": pm.NegativeBinomial.dist(mu=mean, alpha=spread)}
        return {"y": pm.Normal.dist(mean, spread)}

    names = list(signature(curve).parameters)[1:]
    declared = {name: nl.RealNumber(float(value)) for name, value in zip(names, start, strict=True)}
    return nl.Model(formulas, x=nl.Covariate(), spread=nl.RealNumber(1.0, scale="log"), **declared)


def _fit(model: nl.Model, x: np.ndarray, y: np.ndarray) -> nl.Fit:
    return nl.fit_model(nl.DataModel(model, {"x": x, "y": y}), nl.MLE())


def starts() -> None:
    """From all ones, in each unit of x and y, against least squares started at the truth."""
    generator, x, reached, tried = np.random.default_rng(0), np.linspace(0.1, 10, 50), 0, 0
    for name, (curve, usual) in CURVES.items():
        model, missed = _model(curve, np.ones(len(usual))), []
        for across, up in [(across, up) for across in UNITS for up in UNITS]:
            truth = usual * generator.uniform(0.7, 1.4, len(usual))
            y = curve(x, *truth) + 0.15 * generator.standard_normal(len(x))
            left = y - curve(x, *optimize.curve_fit(curve, x, y, truth, maxfev=10**5)[0])
            best = -len(x) / 2 * (np.log(2 * np.pi * np.mean(left**2) * up**2) + 1)
            fit = _fit(model, x * across, y * up)
            missed += [] if fit.converged and fit.loglik > best - 0.01 else [(across, up)]
        reached, tried = reached + len(UNITS) ** 2 - len(missed), tried + len(UNITS) ** 2
        print(f"{name}: missed in units {missed}" if missed else f"{name}: all", flush=True)
    print(f"{reached} of {tried} reach the maximum")


def _saturating(x: Any, top: Any, half: Any) -> Any:
    return top * x / (half + x)


def coverage(replicates: int = 1000) -> None:
    """Of 95% intervals, in percent, for a Michaelis-Menten curve and its band at one place."""
    truth, generator = np.array([50.0, 3.0]), np.random.default_rng(1)
    for counts, spread in ((False, 3.0), (True, 10.0)):
        model = _model(_saturating, truth, counts)
        for rows in (8, 12, 30):
            x, covered = np.linspace(1, 20, rows), []
            mean, wanted = _saturating(x, *truth), [*truth, spread, _saturating(30, *truth)]
            for _ in range(replicates):
                if counts:
                    y = generator.negative_binomial(spread, spread / (spread + mean))
                else:
                    y = generator.normal(mean, spread)
                fit = _fit(model, x, y)
                tables = fit.conf_int(["top", "half", "spread"]), fit.predict({"x": [30.0]})
                low, high = np.vstack([table[["lower", "upper"]] for table in tables]).T
                covered.append((low <= wanted) & (wanted <= high))
            shares = dict(zip(["top", "half", "spread", "band"], np.mean(covered, 0), strict=True))
            text = ", ".join(f"{name} {100 * share:.1f}" for name, share in shares.items())
            print(f"{'counts' if counts else 'normal'}, {rows} rows: {text}", flush=True)


def _logistic(x: Any, top: Any, rate: Any, middle: Any) -> Any:
    return top / (1 + np.exp(-rate * (x - middle)))


def forecasts(replicates: int = 200) -> None:
    """Of 95% observation intervals, from a logistic curve seen up to a fifth of its limit."""
    truth, generator = [100, 0.6, 12.3], np.random.default_rng(2)
    x, ahead, model = np.linspace(0, 10, 21), np.array([10.0, 12, 20]), _model(_logistic, truth)
    covered = []
    for _ in range(replicates):
        fit = _fit(model, x, generator.normal(_logistic(x, *truth)))
        band = fit.predict({"x": ahead}, "observation")
        seen = generator.normal(_logistic(ahead, *truth), size=(100, len(ahead)))
        covered.append((band["lower"].to_numpy() <= seen) & (seen <= band["upper"].to_numpy()))
    print(f"at {ahead}: {np.round(100 * np.mean(covered, (0, 1)), 1)}")


if __name__ == "__main__":
    parts: dict[str, Callable[[], None]] = {f.__name__: f for f in (starts, coverage, forecasts)}
    with warnings.catch_warnings(action="ignore"):
        for chosen in sys.argv[1:] or parts:
            parts[chosen]()
