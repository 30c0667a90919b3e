"""The logistic curve on a million rows, where the time is arithmetic."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

import pmnl as nl
from benchmarks import logistic
from benchmarks.harness import Row, job, likelihood_row, load, refit

ROWS = 1_000_000


@job
def logistic_refit() -> Iterator[Row]:
    from scipy.optimize import curve_fit

    def by_scipy() -> float:
        start = list(logistic.START.values())
        details = curve_fit(logistic.curve, age, seen, start, full_output=True)[2]
        return logistic.maximum(details["fvec"] @ details["fvec"], ROWS)

    orange, case = load("orange_nls")
    truth, generator = dict(case["fits"]["tight_ml"]["estimates"]), np.random.default_rng(0)
    sigma, age = truth.pop("sigma"), generator.uniform(0, orange["age"].max(), ROWS)
    seen = generator.normal(logistic.curve(age, **truth), sigma)
    model, frame = logistic.declare(), pd.DataFrame({"age": age, "circumference": seen})
    ours, *peers = refit(
        lambda: logistic.fit(model, frame, nl.MLE()).loglik,
        by_scipy,
        lambda: logistic.maximum(logistic.in_lmfit(frame)[1].chisqr, ROWS),
    )
    for peer, theirs in zip(("`curve_fit`", "lmfit"), peers, strict=True):
        yield likelihood_row(f"Logistic MLE, {ROWS:,} rows, refit", peer, ours, theirs, 2)
