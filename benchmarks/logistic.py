"""The logistic growth model, as each program's user would write it."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

import pmnl as nl

START = {"a": 100.0, "k": 0.01, "t0": 500.0}
SIGMA = 5.0
_PRIORS = {
    "a": (pm.Normal, 100, 30),
    "k": (pm.Normal, 0.01, 0.01),
    "t0": (pm.Normal, 500, 200),
    "sigma": (pm.LogNormal, 1.0, 0.5),
}


def curve(age: Any, a: Any, k: Any, t0: Any) -> Any:
    return a / (1 + np.exp(-k * (age - t0)))


def declare() -> "nl.Model":
    def formulas(age: Any, a: Any, k: Any, t0: Any, sigma: Any) -> dict[str, Any]:
        return {"circumference": pm.Normal.dist(curve(age, a, k, t0), sigma)}

    priors = {name: family.dist(*numbers) for name, (family, *numbers) in _PRIORS.items()}
    return nl.Model(
        formulas,
        age=nl.Covariate(),
        **{name: nl.RealNumber(value, prior=priors[name]) for name, value in START.items()},
        sigma=nl.RealNumber(SIGMA, scale="log", prior=priors["sigma"]),
    )


def fit(model: "nl.Model", frame: pd.DataFrame, method: Any) -> "nl.Fit":
    """Pair the model with the data, fit it, and read the standard errors."""
    individual = "tree" if "tree" in frame.columns else None
    result = nl.fit_model(nl.DataModel(model, frame, individual, "age"), method)
    if not (result.converged and np.isfinite(list(result.se.values())).all()):
        raise RuntimeError(f"The fit is not usable:\n{result}")
    return result


def in_pymc(frame: pd.DataFrame, priors: bool) -> pm.Model:
    with pm.Model() as model:
        if priors:
            values = [family(name, *numbers) for name, (family, *numbers) in _PRIORS.items()]
        else:
            values = [*map(pm.Flat, START), pm.HalfFlat("sigma")]
        age, seen = (
            pm.Data(name, frame[name].to_numpy(float)) for name in ("age", "circumference")
        )
        pm.Normal("y", curve(age, *values[:3]), values[3], observed=seen)
    return model


def in_lmfit(frame: pd.DataFrame, **options: float) -> tuple[Any, Any]:
    """The minimiser, and its result with standard errors."""
    import lmfit

    age, seen = frame["age"].to_numpy(float), frame["circumference"].to_numpy(float)
    minimiser = lmfit.Minimizer(
        lambda params: curve(age, **params.valuesdict()) - seen, lmfit.create_params(**START)
    )
    return minimiser, minimiser.minimize(**options)


def maximum(squares: float, count: int) -> float:
    """The log-likelihood that goes with a residual sum of squares."""
    return -count / 2 * (np.log(2 * np.pi * squares / count) + 1)
