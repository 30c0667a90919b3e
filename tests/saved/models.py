"""The models of the saved fits in this folder. Neither they nor the files may change.

To add the files of a new format, run ``PYTHONPATH=tests python -m saved.models``.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
from cases import load
from oracles import ratio_level

import pmnl as nl

FOLDER = Path(__file__).parent


@nl.model
def growth(
    age=nl.Covariate(),
    a=nl.RealNumber(100.0, prior=pm.Normal.dist(100, 30)),
    k=nl.RealNumber(0.01, prior=pm.Normal.dist(0.01, 0.01)),
    t0=nl.RealNumber(500.0, prior=pm.Normal.dist(500, 200)),
    sigma=nl.RealNumber(5.0, scale="log", prior=pm.LogNormal.dist(1.0, 0.5)),
):
    mu = a / (1 + pm.math.exp(-k * (age - t0)))
    return {"mu": mu, "circumference": pm.Normal.dist(mu, sigma)}


@nl.model
def sleep(
    days=nl.Covariate(),
    beta=nl.RealVector([250.0, 10.0]),
    sigma=nl.RealNumber(20.0, scale="log"),
    omega=nl.RealPSDMatrix([[500.0, 0.0], [0.0, 30.0]]),
    u=nl.RandomEffect(lambda omega: pm.MvNormal.dist(np.zeros(2), omega)),
):
    return {"reaction": pm.Normal.dist(beta[0] + u[0] + (beta[1] + u[1]) * days, sigma)}


@nl.model
def dosed(
    WT=nl.Covariate(),
    cl=nl.RealNumber(0.005, scale="log"),
    v=nl.RealNumber(1.0, scale="log"),
    sigma=nl.RealNumber(3.0, scale="log"),
    u=nl.RandomEffect(pm.LogNormal.dist(0, 0.3)),
):
    amount = nl.ode(lambda t, x: {"x": -cl / (v * u) * x}, {"x": 0}).x
    return {"DV": pm.Normal.dist(amount / (v * u * WT), sigma)}


@nl.model
def chain(P=nl.DiscreteTransitionMatrix([[0.5, 0.5], [0.5, 0.5]], calculate_se=True)):
    return {"state": nl.DiscreteTimeMarkovChain(P, states=[1, 2])}


MODELS = {"mle": growth, "mcmc": growth, "laplace": sleep, "focei": dosed, "multistart": chain}


def trees():
    """Orange, with labels and further columns of many types."""
    frame = nl.datasets.orange().set_axis(pd.Index(range(135, 100, -1), name="record"))
    frame["Tree"] = frame["Tree"].map("{:03}".format).astype(str)
    frame["site"] = pd.Categorical(["süd", None] * 17 + ["n/a"], ["n/a", "süd", "none"], True)
    frame["seen"] = pd.date_range("1970-01-01", periods=35, tz="UTC", unit="s")
    frame[7] = pd.array([None, *range(34)], "Int16")
    frame["notes"] = np.array([None, "=1+1", 2.5, (1, 2), True] * 7, object)
    return frame


def _fits():
    orange = nl.DataModel(growth, trees(), "Tree", "age")
    doses = load("pheno_sd")[0].query("ID <= 4")
    never_two_twice = pd.DataFrame({"state": [1, 1, 1, 2] * 6 + [1]})
    short = nl.MCMC(draws=50, tune=300, chains=2, random_seed=1, log_likelihood=False)
    return {
        "mle": nl.fit_model(orange, nl.MLE()),
        "mcmc": nl.fit_model(orange, short, constants={"t0": 700.0}),
        "laplace": nl.fit_model(
            nl.DataModel(sleep, load("sleepstudy")[0], "subject", "days"), nl.Laplace()
        ),
        "focei": nl.fit_model(
            nl.DataModel(dosed, doses, "ID", "TIME"), nl.FOCEI(), constants={"sigma": 3.0}
        ),
        "multistart": nl.fit_model(
            nl.DataModel(chain, never_two_twice), nl.Multistart(nl.MLE(), 3, random_seed=1)
        ),
    }


def results(fit):
    """What the fit gave, as flat lists of numbers."""
    values = {f"{k} estimate": v for k, v in fit.params.items()}
    values |= {f"{k} se": v for k, v in fit.se.items()} | fit.criteria()
    values |= {k: table[["estimate", "sd"]][:3] for k, table in fit.random_effects.items()}
    # The files hold the delta method's bands, and intervals at the χ² threshold.
    method = None if isinstance(fit.method, nl.MCMC) else "wald"
    level = ratio_level(35, 3) if fit.method.name == "MLE" else 0.95
    values["predictions"] = fit.predict(method=method)[["estimate", "lower", "upper"]].dropna()[-3:]
    values["interval"] = fit.conf_int(level=level).iloc[0, :3]
    return {key: np.ravel(np.asarray(value, float)).tolist() for key, value in values.items()}


if __name__ == "__main__":
    from pmnl.storage.saving import FORMAT

    (folder := FOLDER / f"format-{FORMAT}").mkdir()
    for name, fit in _fits().items():
        fit.save(folder / f"{name}.nc", columns="all")
        (folder / f"{name}.json").write_text(json.dumps(results(fit)) + "\n")
