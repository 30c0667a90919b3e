"""FOCEI with a differential equation: one oral dose, with linear or saturable elimination.

PMNL_ODE_SUBJECTS sets a smaller population, for a quick check. The targets are for 1,000.
"""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from scipy.integrate import solve_ivp

import pmnl as nl
from benchmarks.harness import Row, first, in_r, job
from benchmarks.mixed import population
from pmnl.backend.kernel import thread_count

SUBJECTS = int(os.environ.get("PMNL_ODE_SUBJECTS", "1000"))
_SPREAD = {"omega": [0.1**0.5] * 3, "sigma": 1.0}
# `typical` holds the logs of ka, of CL or Vmax, and of V.
_STARTS: dict[str, dict[str, Any]] = {
    "linear": {"typical": [0.0, 0.7, 3.2], **_SPREAD},
    "saturable": {"typical": [0.0, 3.0, 3.2], **_SPREAD, "log_km": 1.3},
}
_ROUNDING = 1e-6  # in a log-likelihood
_SAME_MODEL = 0.01  # the most that two programs' values at one point may differ, for a subject


def _rates(amounts: Any, ka: Any, loss: Any, volume: Any, km: Any) -> tuple[Any, Any]:
    """`loss` is the clearance if `km` is None, and otherwise Vmax."""
    depot, conc = amounts[0], amounts[1] / volume
    return -ka * depot, ka * depot - loss * (conc if km is None else conc / (km + conc))


def _saturable_concentrations(hours: np.ndarray, doses: np.ndarray) -> np.ndarray:
    generator = np.random.default_rng(0)
    ka, vmax, volume = generator.lognormal([0.4, 3.3, 3.45], [0.5, 0.3, 0.2], (len(doses), 3)).T
    solved = solve_ivp(
        lambda _, y: np.concatenate(_rates(y.reshape(2, -1), ka, vmax, volume, 5.0)),
        (0, hours[-1]),
        np.r_[doses, 0 * doses],
        t_eval=hours,
        rtol=1e-8,
    )
    return generator.normal(solved.y[len(doses) :] / volume[:, None], 0.5).ravel()


def events(kind: str) -> pd.DataFrame:
    """The design of `population`, in NONMEM's layout."""
    rows = population(SUBJECTS).rename(columns={"subject": "ID", "hours": "TIME", "conc": "DV"})
    rows["ID"] += 1
    doses = rows.groupby("ID", as_index=False).agg(AMT=("dose", "first"))
    if kind == "saturable":
        rows["DV"] = _saturable_concentrations(rows["TIME"].unique(), doses["AMT"].to_numpy())
    parts = [doses.assign(TIME=0.0, EVID=1), rows.drop(columns="dose").assign(AMT=0.0, EVID=0)]
    return pd.concat(parts).sort_values(["ID", "TIME"], ignore_index=True)


def _data_model(kind: str) -> "nl.DataModel":
    def formulas(logs: Any, sigma: Any, log_km: Any = None, **_: Any) -> dict[str, Any]:
        ka, loss, volume = (pm.math.exp(logs[i]) for i in range(3))
        km = None if log_km is None else pm.math.exp(log_km)

        def rhs(t: Any, depot: Any, central: Any) -> dict[str, Any]:
            absorbing, changing = _rates((depot, central), ka, loss, volume, km)
            return {"depot": absorbing, "central": changing}

        x = nl.ode(rhs, initial={"depot": 0.0, "central": 0.0})
        return {"DV": pm.Normal.dist(x.central / volume, sigma)}

    start = _STARTS[kind]
    model = nl.Model(
        formulas,
        typical=nl.RealVector(start["typical"]),
        omega=nl.RealVector(start["omega"], scale="log"),
        sigma=nl.RealNumber(start["sigma"], scale="log"),
        logs=nl.RandomEffect(lambda typical, omega: pm.Normal.dist(typical, omega)),
        **({"log_km": nl.RealNumber(start["log_km"])} if "log_km" in start else {}),
    )
    return nl.DataModel(model, events(kind), primary_id="ID", time_col="TIME")


def _loglik(kind: str) -> float:
    fit = nl.fit_model(_data_model(kind), nl.FOCEI())
    if not (fit.converged and all(np.isfinite(se).all() for se in fit.se.values())):
        raise RuntimeError(f"The fit is not usable:\n{fit}")
    return fit.loglik


def linear_from_scratch() -> float:
    return _loglik("linear")


def saturable_from_scratch() -> float:
    return _loglik("saturable")


def _compare(kind: str, from_scratch: Any, title: str, target: float) -> Row:
    """nlmixr2's own figure carries its solver's and its modes' errors, of either sign. So its
    estimates are scored by pmnl, and its figure has only to show that the model is the same.

    Its covariance step and tables are off, while pmnl's time includes standard errors.
    """
    with tempfile.TemporaryDirectory() as folder:
        events(kind).to_csv(data := Path(folder) / "data.csv", index=False)
        start = np.hstack(list(_STARTS[kind].values()))
        theirs = in_r("PMNL_RSCRIPT_NLMIXR", "ode.R", kind, data, thread_count(), *start)
    ours = first(from_scratch)
    reported, estimates = theirs.answer
    scored = nl.fit_model(_data_model(kind), nl.FOCEI(), constants=estimates).loglik
    as_good = ours.answer >= scored - _ROUNDING and abs(scored - reported) < _SAME_MODEL * SUBJECTS
    evidence = (
        f"maximum {ours.answer:.3f}; {scored:.3f} at the peer's estimates, "
        f"where it reports {reported:.3f}"
    )
    title = f"FOCEI, {title} ODE, {SUBJECTS:,} subjects, first"
    return Row(title, "nlmixr2 with its compile", ours, theirs, target, as_good, evidence)


@job
def linear_first() -> Iterator[Row]:
    yield _compare("linear", linear_from_scratch, "linear", 20)


@job
def saturable_first() -> Iterator[Row]:
    yield _compare("saturable", saturable_from_scratch, "Michaelis–Menten", 5)
