"""Fit a logistic curve to the Orange trees by MLE, MAP and MCMC, and compare the fits."""

import argparse
from typing import Any

import pmnl as nl
from pmnl.cli import console, output

_FILES = output.names(["comparison"], ["fits", "observations", "profiles"])


def add_arguments(parser: argparse.ArgumentParser) -> None:
    output.add_arguments(parser, "output/demo")


def run(arguments: argparse.Namespace) -> int:
    out = output.Output(arguments, _FILES)
    import pymc as pm

    @nl.model
    def growth(
        age: Any = nl.Covariate(),
        a: Any = nl.RealNumber(100.0, prior=pm.Normal.dist(100, 30)),
        k: Any = nl.RealNumber(0.01, prior=pm.Normal.dist(0.01, 0.01)),
        t0: Any = nl.RealNumber(500.0, prior=pm.Normal.dist(500, 200)),
        sigma: Any = nl.RealNumber(5.0, scale="log", prior=pm.LogNormal.dist(1.0, 0.5)),
    ) -> dict[str, Any]:
        mu = a / (1 + pm.math.exp(-k * (age - t0)))
        return {"mu": mu, "circumference": pm.Normal.dist(mu, sigma)}

    dm = nl.DataModel(growth, nl.datasets.orange(), primary_id="Tree", time_col="age")
    methods = {"MLE": nl.MLE(), "MAP": nl.MAP(), "MCMC": nl.MCMC(random_seed=1)}
    fits = {name: nl.fit_model(dm, method) for name, method in methods.items()}
    comparison = nl.compare(fits)
    for result in (*fits.values(), comparison):
        console.show(result)
    out.table("comparison", comparison.table.reset_index(names="name"))
    out.figure("fits", nl.plot_fits(fits))
    out.figure("observations", nl.plot_observation_distributions(fits, rows=[0, 3, -1]))
    out.figure("profiles", nl.plot_profile(fits["MLE"]))
    return out.finish(all(fit.converged for fit in fits.values()))
