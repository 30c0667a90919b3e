"""The logistic curve seen up to seven cutoffs: its posteriors, and replicates of its profiles."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pymc as pm

import pmnl as nl
from benchmarks.harness import Row, Timed, first, job, load, once

FRAME, CASE = load("early_data")
CUTOFFS = [entry["cutoff"] for entry in CASE["cutoffs"]]
RANGES = {"log_A": (-20, 20), "k": (0, 10), "log_L": (-10, np.log(1000))}
REPLICATES, BUDGET = 1000, 300.0
_NOISE, _ESS, _R_HAT = 0.1, 1000, 1.01


def _log_curve(t: Any, log_A: Any, k: Any, log_L: Any) -> Any:
    return -pm.math.logaddexp(-(log_A + k * t), -log_L)


def _declare() -> "nl.DataModel":
    def formulas(t: Any, log_A: Any, k: Any, log_L: Any) -> dict[str, Any]:
        curve = _log_curve(t, log_A, k, log_L)
        return {"t0": (log_L - log_A) / k, "y": pm.LogNormal.dist(curve, _NOISE)}

    parameters = {
        name: nl.RealNumber(CASE["truth"][name], prior=pm.Uniform.dist(*ends))
        for name, ends in RANGES.items()
    }
    return nl.DataModel(nl.Model(formulas, t=nl.Covariate(), **parameters), FRAME, time_col="t")


def pmnl_study() -> list[tuple[bool, float]]:
    """For each cutoff, whether it converged and the mean of log L. Profiles and bounds come too."""
    study = nl.cutoff_study(_declare(), CUTOFFS, CASE["truth"], random_seed=1, progressbar=False)
    return [(fit.converged, fit.params["log_L"]) for fit in study.posteriors.values()]


def pymc_study() -> list[tuple[bool, float]]:
    """One run at each cutoff, with the higher acceptance rate that its divergences call for."""
    import arviz as az

    results = []
    with pm.Model():
        t, y = (pm.Data(name, FRAME[name].to_numpy()) for name in "ty")
        parameters = [pm.Uniform(name, *ends) for name, ends in RANGES.items()]
        pm.LogNormal("seen", _log_curve(t, *parameters), _NOISE, observed=y)
        for cutoff in CUTOFFS:
            pm.set_data({name: FRAME[name][FRAME["t"] <= cutoff].to_numpy() for name in "ty"})
            idata = pm.sample(chains=4, target_accept=0.95, random_seed=1, progressbar=False)
            table = az.summary(idata, round_to="none")
            enough = table[["ess_bulk", "ess_tail"]].min(axis=None) >= _ESS
            mixed = table["r_hat"].max() <= _R_HAT and not idata.sample_stats["diverging"].any()
            results.append((bool(enough and mixed), float(table["mean"]["log_L"])))
    return results


def _score(answer: list) -> tuple[int, float]:
    """The cutoffs that converged, and the largest error of a mean in posterior SDs."""
    exact = [entry["posterior"]["log_L"] for entry in CASE["cutoffs"]]
    errors = [abs(mean - e["mean"]) / e["sd"] for (_, mean), e in zip(answer, exact, strict=True)]
    return sum(converged for converged, _ in answer), max(errors)


@job
def posterior_first() -> Iterator[Row]:
    ours, theirs = first(pmnl_study), first(pymc_study)
    (count, error), (other_count, other_error) = _score(ours.answer), _score(theirs.answer)
    evidence = (
        f"{count} cutoffs converged against {other_count}; "
        f"mean of log L within {error:.3f} SD against {other_error:.3f}"
    )
    as_good = count == len(CUTOFFS) and error < 4 / np.sqrt(_ESS)
    yield Row(
        "Seven-cutoff study, posterior, first", "PyMC loop", ours, theirs, 3, as_good, evidence
    )


@job
def replicates() -> Iterator[Row]:
    options: dict[str, Any] = {"names": ["log_L", "t0"], "random_seed": 1, "progressbar": False}
    ours = once(
        lambda: nl.replicate_study(_declare(), CUTOFFS, CASE["truth"], REPLICATES, **options)
    )
    table = ours.answer.table
    failed, covers = table["failed"].sum(), table["covers"]
    evidence = f"{failed} intervals failed; {covers.min():.1%} to {covers.max():.1%} cover"
    title = f"{REPLICATES:,} replicates of seven cutoffs"
    yield Row(title, "a fixed budget", ours, Timed(BUDGET, None), 1, not failed, evidence)
