"""Five models, each with a design for any number of individuals and the values to simulate at."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

import pmnl as nl

exp = pm.math.exp


@dataclass(frozen=True)
class Case:
    """`method` names the optimiser, and `parameter` one to profile."""

    declare: Callable[[], "nl.Model"]
    design: Callable[[int], pd.DataFrame]
    truth: dict[str, Any]
    method: str
    parameter: str
    layout: dict[str, str] = field(default_factory=lambda: {"primary_id": "id", "time_col": "t"})


def _positive(value: Any, spread: float = 1.0) -> Any:
    kind = nl.RealVector if np.ndim(value) else nl.RealNumber
    return kind(value, scale="log", prior=pm.LogNormal.dist(np.log(value), spread))


def _visits(individuals: int, times: Any) -> pd.DataFrame:
    """Each individual has the `times`, a little shifted, and a covariate `x`."""
    generator, who = np.random.default_rng(0), np.repeat(np.arange(individuals), len(times))
    t = np.tile(times, individuals) * generator.uniform(0.95, 1.05, individuals)[who]
    x = generator.uniform(-1, 1, individuals)[who]
    return pd.DataFrame({"id": who, "t": t.round(3), "x": x.round(3), "y": np.nan})


def gompertz() -> "nl.Model":
    def formulas(
        t=nl.Covariate(),
        top=_positive(80.0),
        rate=_positive(0.2),
        lag=nl.RealNumber(5.0, prior=pm.Normal.dist(5, 5)),
        sigma=_positive(5.0),
        nu=_positive(8.0, 0.7),
    ):
        mean = top * exp(-exp(-rate * (t - lag)))
        return {"fastest": top * rate / np.e, "y": pm.StudentT.dist(nu, mu=mean, sigma=sigma)}

    return nl.model(formulas)


def counts() -> "nl.Model":
    def formulas(
        t=nl.Covariate(),
        x=nl.Covariate(),
        peak=_positive(20.0),
        when=nl.RealNumber(8.0, prior=pm.Normal.dist(10, 5)),
        width=_positive(5.0),
        beta=nl.RealNumber(0.0, prior=pm.Normal.dist(0, 1)),
        alpha=_positive(2.0),
    ):
        mean = peak * exp(beta * x - ((t - when) / width) ** 2 / 2)
        return {"y": pm.NegativeBinomial.dist(mu=mean, alpha=alpha)}

    return nl.model(formulas)


def infusion() -> "nl.Model":
    def formulas(
        cl=_positive(4.0),
        v1=_positive(15.0),
        q=_positive(6.0),
        v2=_positive(30.0),
        omega=_positive([0.4, 0.4], 0.5),
        sigma=_positive(0.2),
        eta=nl.RandomEffect(lambda omega: pm.Normal.dist(0, omega)),
    ):
        own_cl, own_v = cl * exp(eta[0]), v1 * exp(eta[1])

        def rates(t, central, tissue):
            exchange = q * (central / own_v - tissue / v2)
            return {"central": -own_cl * central / own_v - exchange, "tissue": exchange}

        amounts = nl.ode(rates, initial={"central": 0.0, "tissue": 0.0})
        return {"y": pm.LogNormal.dist(pm.math.log(amounts.central / own_v), sigma)}

    return nl.model(formulas)


def _dosed(individuals: int) -> pd.DataFrame:
    frame = _visits(individuals, [0, 0.5, 1, 1.5, 2, 3, 5, 8, 12, 18, 24])
    dose = frame["t"] == 0
    return frame.assign(EVID=1 * dose, AMT=100.0 * dose, RATE=100.0 * dose)


def hidden() -> "nl.Model":
    def formulas(
        P=nl.DiscreteTransitionMatrix(
            np.full((3, 3), 0.15) + 0.55 * np.eye(3), prior=pm.Dirichlet.dist(np.ones(3))
        ),
        mu=nl.RealVector([-2.5, 0.5, 2.5], prior=pm.Normal.dist([-3, 0, 3], 1)),
        sigma=_positive(1.0),
        omega=_positive(0.4, 0.5),
        eta=nl.RandomEffect(lambda omega: pm.Normal.dist(0, omega)),
    ):
        emissions = pm.Normal.dist(mu + eta, sigma)
        return {"y": nl.DiscreteTimeDiscreteStatesHMM(P, emissions, np.full(3, 1 / 3))}

    return nl.model(formulas)


def network() -> "nl.Model":
    def formulas(
        t=nl.Covariate(),
        x=nl.Covariate(),
        net=nl.NNParameters([2, 9, 16, 1], prior=pm.Normal.dist(0, 1)),  # 204 weights
        sigma=_positive(0.3),
    ):
        return {"y": pm.Normal.dist(net([t / 10 - 1, x])[0], sigma)}

    return nl.model(formulas)


def _regular(individuals: int) -> pd.DataFrame:
    return _visits(individuals, np.arange(2, 22, 2))


_WEIGHTS = np.random.default_rng(0).normal(0, 0.7, 204)
_SWITCHES = [[0.8, 0.15, 0.05], [0.1, 0.8, 0.1], [0.1, 0.2, 0.7]]
CASES = {
    "gompertz": Case(
        gompertz, _regular, {"top": 100, "rate": 0.3, "lag": 6, "sigma": 3, "nu": 4}, "MLE", "top"
    ),
    "counts": Case(
        counts,
        _regular,
        {"peak": 30, "when": 10, "width": 4, "beta": 0.4, "alpha": 4},
        "MLE",
        "when",
    ),
    "infusion": Case(
        infusion,
        _dosed,
        {"cl": 5, "v1": 20, "q": 8, "v2": 40, "omega": [0.3, 0.25], "sigma": 0.12},
        "FOCEI",
        "cl",
    ),
    "hidden": Case(
        hidden,
        lambda individuals: _visits(individuals, np.arange(1, 21)),
        {"P": _SWITCHES, "mu": [-3, 0, 3], "sigma": 0.8, "omega": 0.3},
        "Laplace",
        "sigma",
    ),
    "network": Case(network, _regular, {"net": _WEIGHTS, "sigma": 0.2}, "MAP", "sigma"),
}
