"""Hidden Markov models: many short chains in continuous time, and one long discrete chain."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

import pmnl as nl
from benchmarks.harness import ROOT, Row, Timed, in_r, job, likelihood_row, load, refit

ROWS = 1_000_000
_SAME = 1e-4  # log-likelihoods this close are the same answer
_MOST_ITERATIONS = 200


def _loglik(model: "nl.Model", frame: pd.DataFrame, **layout: Any) -> float:
    fit = nl.fit_model(nl.DataModel(model, frame, **layout), nl.MLE())
    if not (fit.converged and all(np.isfinite(se).all() for se in fit.se.values())):
        raise RuntimeError(f"The fit is not usable:\n{fit}")
    return fit.loglik


@job
def cav_refit() -> Iterator[Row]:
    def formulas(Q: Any, E: Any) -> dict[str, Any]:
        emissions, labels = pm.Categorical.dist(E), [1, 2, 3, 4]
        return {
            "state": nl.ContinuousTimeDiscreteStatesHMM(Q, emissions, [1, 0, 0, 0], states=labels)
        }

    frame, case = load("cav_hmm")
    start = {letter: np.zeros((4, 4)) for letter in "qe"}
    for (letter, source, target), value in case["start"].items():
        start[letter][int(source) - 1, int(target) - 1] = value
    rates, errors = start.values()
    data = ROOT / "data" / "cav_hmm" / "data.csv"
    theirs = in_r("PMNL_RSCRIPT_MSM", "msm.R", data, *rates.flat, *errors.flat)
    model = nl.Model(
        formulas,
        Q=nl.ContinuousTransitionMatrix(rates, calculate_se=True),
        E=nl.DiscreteTransitionMatrix(errors + np.diag(1 - errors.sum(axis=1)), calculate_se=True),
    )
    (ours,) = refit(lambda: _loglik(model, frame, primary_id="subject", time_col="years"))
    yield likelihood_row("Continuous-time HMM (cav_hmm), refit", "msm", ours, theirs, 10)


@job
def discrete_refit() -> Iterator[Row]:
    """hmmlearn runs its faster implementation for the fewest EM steps that reach pmnl's maximum,
    counted beforehand. It gives no standard errors."""
    from hmmlearn.hmm import GaussianHMM

    def formulas(P: Any, mu: Any, sigma: Any) -> dict[str, Any]:
        return {"y": nl.DiscreteTimeDiscreteStatesHMM(P, pm.Normal.dist(mu, sigma), [0.5, 0.5])}

    def shaped(p: dict[str, float]) -> dict[str, Any]:
        P = [[1 - p["p12"], p["p12"]], [p["p21"], 1 - p["p21"]]]
        return {"P": P, "mu": [p["mu1"], p["mu2"]], "sigma": [p["sigma1"], p["sigma2"]]}

    def by_hmmlearn(iterations: int, tolerance: float = -np.inf) -> Any:
        hmm = GaussianHMM(
            2,
            n_iter=iterations,
            tol=tolerance,
            params="tmc",
            init_params="",
            covars_prior=0,
            implementation="scaling",
        )
        hmm.startprob_, hmm.transmat_ = np.full(2, 0.5), np.array(start["P"])
        hmm.means_, hmm.covars_ = np.c_[start["mu"]], np.c_[start["sigma"]] ** 2
        return hmm.fit(values)

    case = load("faithful_hmm")[1]
    start, truth = shaped(case["start"]), shaped(case["fits"]["fixed_initial"]["estimates"])
    model = nl.Model(
        formulas,
        P=nl.DiscreteTransitionMatrix(start["P"], calculate_se=True),
        mu=nl.RealVector(start["mu"]),
        sigma=nl.RealVector(start["sigma"], scale="log"),
    )
    design = pd.DataFrame({"t": np.arange(ROWS), "y": np.nan})
    frame = nl.DataModel(model, design, time_col="t").simulate(truth, random_seed=0)
    values = frame[["y"]].to_numpy()
    history = np.array(by_hmmlearn(_MOST_ITERATIONS, _SAME / 100).monitor_.history)
    steps = int((history < _loglik(model, frame, time_col="t") - _SAME).sum())
    ours, theirs = refit(lambda: _loglik(model, frame, time_col="t"), lambda: by_hmmlearn(steps))
    theirs = Timed(theirs.seconds, theirs.answer.score(values))
    title, peer = f"Discrete HMM, {ROWS:,} rows, refit", f"hmmlearn, {steps} EM steps"
    yield likelihood_row(title, peer, ours, theirs, 2)
