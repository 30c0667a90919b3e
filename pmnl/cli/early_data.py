"""Simulate a logistic curve, and see what its early data say about its limit."""

import argparse
import math
from typing import Any

import pmnl as nl
from pmnl.cli import console, output
from pmnl.cli.values import between, several
from pmnl.errors import InputError

TRUTH = {"log_A": 0.0, "k": 1.0, "log_L": 0.0}
_FIRST_TIME = -9.2  # the curve is then at 0.01% of its limit
_FRACTIONS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 0.9)
_DRAWN = (0.01, 0.1, 0.5)
_SWEEP = (1e1, 1e2, 1e3, 1e4, 1e6)
_FILES = output.names(
    ["data", "table", "replicates", "prior_sweep"], ["curves", "pairs", "intervals", "spread"]
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    output.add_arguments(parser, None)
    bound, add = between(1, 1e100), parser.add_argument
    add("--seed", type=between(0, 2**64, int), default=0, help="of data and draws (default: 0)")
    add("--noise", type=between(0, 10), default=0.1, help="the SD of log y (default: 0.1)")
    add(
        "--density",
        type=between(0, 1e5),
        default=10.0,
        help="observations per e-folding time (default: 10)",
    )
    add(
        "--cutoffs",
        type=several(between(0, 1)),
        nargs="+",
        default=[_FRACTIONS],
        metavar="FRACTION",
        help=f"as fractions of the limit (default: {' '.join(map(str, _FRACTIONS))})",
    )
    add(
        "--prior-bound",
        type=bound,
        default=1000.0,
        metavar="L",
        help="where the flat prior on log L ends; the true L is 1 (default: 1000)",
    )
    add(
        "--replicates",
        type=between(0, 1_000_000, int),
        default=0,
        metavar="N",
        help="also count how often intervals close and cover, over N simulated data sets",
    )
    add(
        "--prior-sweep",
        type=several(bound),
        nargs="*",
        metavar="L",
        help="also move the prior bound through these values "
        f"(with none given: {' '.join(f'{value:g}' for value in _SWEEP)})",
    )
    add(
        "--jobs",
        type=between(1, 1024, int),
        metavar="N",
        help="processes for the replicates (default: every core, if the job is long)",
    )


def simulate(noise: float, density: float, prior_bound: float, last: float, seed: int) -> Any:
    """The logistic model, paired with one data set that runs up to the time `last`."""
    import numpy as np
    import pandas as pd
    import pymc as pm
    from scipy.special import expit

    @nl.model
    def logistic(
        t: Any = nl.Covariate(),
        log_A: Any = nl.RealNumber(0.0, prior=pm.Uniform.dist(-20, 20)),
        k: Any = nl.RealNumber(1.0, prior=pm.Uniform.dist(0, 10)),
        log_L: Any = nl.RealNumber(0.0, prior=pm.Uniform.dist(-10, math.log(prior_bound))),
    ) -> dict[str, Any]:
        log_curve = -pm.math.logaddexp(-(log_A + k * t), -log_L)
        return {
            "A": pm.math.exp(log_A),
            "t0": (log_L - log_A) / k,
            "L": pm.math.exp(log_L),
            "y": pm.LogNormal.dist(log_curve, noise),
        }

    t = np.arange(math.ceil(_FIRST_TIME * density), math.floor(last * density) + 1) / density
    errors = np.random.default_rng(seed).normal(size=len(t))
    # The last digit of NumPy's exp varies with the processor's vector instructions.
    y = expit(t) * [math.exp(noise * error) for error in errors]
    return nl.DataModel(logistic, pd.DataFrame({"t": t, "y": y}), time_col="t")


def _logit(fraction: float) -> float:
    return math.log(fraction / (1 - fraction))


def run(arguments: argparse.Namespace) -> int:
    fractions = sorted({fraction for group in arguments.cutoffs for fraction in group})
    cutoffs = {f"{100 * fraction:.12g}%": _logit(fraction) for fraction in fractions}
    first, last, density = _logit(fractions[0]), _logit(fractions[-1]), arguments.density
    if math.floor(first * density) - math.ceil(_FIRST_TIME * density) + 1 < len(TRUTH):
        raise InputError(
            f"The cutoff {fractions[0]:g} leaves fewer observations than the {len(TRUTH)} "
            "parameters. Use a later cutoff or a higher --density."
        )
    sweep = {bound for group in arguments.prior_sweep or [_SWEEP] for bound in group}
    if len(sweep) < 2:
        raise InputError("--prior-sweep needs two or more different bounds, or none.")
    if arguments.jobs and not arguments.replicates:
        raise InputError("--jobs applies to the replicates. Ask for some with --replicates.")
    out, seed = output.Output(arguments, _FILES), arguments.seed
    dm = simulate(arguments.noise, density, arguments.prior_bound, last, seed)

    study = nl.cutoff_study(dm, cutoffs, TRUTH, known=["log_A", "k"], random_seed=seed)
    console.show(study)
    drawn = [min(study.cutoffs, key=lambda time: abs(time - _logit(near))) for near in _DRAWN]
    out.table("data", dm.frame)
    out.table("table", study.table)
    out.figure("curves", nl.plot_cutoff_curves(study, drawn))
    out.figure("pairs", nl.plot_cutoff_pairs(study, ["A", "k", "t0", "L"], drawn))
    out.figure("intervals", nl.plot_cutoff_intervals(study, ["L", "t0"], relative="t0"))
    out.figure("spread", nl.plot_cutoff_spread(study, "log_L"))

    more: dict[str, Any] = {}
    if count := arguments.replicates:
        more["replicates"] = lambda: nl.replicate_study(
            dm, cutoffs, TRUTH, count, names=["L", "t0"], random_seed=seed, n_jobs=arguments.jobs
        )
    if arguments.prior_sweep is not None:
        more["prior_sweep"] = lambda: nl.prior_bound_study(
            dm, cutoffs, "log_L", map(math.log, sweep), names=["log_L", "k"], random_seed=seed
        )
    converged = study.converged
    for name, compute in more.items():
        result = compute()
        console.show(result)
        out.table(name, result.table)
        converged &= result.converged
    return out.finish(converged)
