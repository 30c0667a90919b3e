"""The bootstrap: two workers against one, and how often its intervals cover."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import pmnl as nl
from benchmarks.calls.models import CASES
from benchmarks.harness import Row, Timed, first, job, once
from pmnl.runner import run

REPLICATES, DATA_SETS = 1000, 400
_SPEED_UP = 1.7


def _fit(name: str, individuals: int, seed: int = 0) -> "nl.Fit":
    case = CASES[name]
    dm = nl.DataModel(case.declare(), case.design(individuals), **case.layout)
    return nl.fit_model(dm.with_data(dm.simulate(case.truth, seed)), getattr(nl, case.method)())


def _replicates(fit: "nl.Fit", n_jobs: int) -> list:
    found = nl.bootstrap(fit, REPLICATES, random_seed=1, n_jobs=n_jobs, progressbar=False)
    return found.estimates.fillna(0.0).to_numpy().tolist()


def _row(title: str, two: Timed, one: Timed) -> Row:
    same = two.answer == one.answer
    evidence = "the same replicates" if same else "different replicates"
    return Row(title, "one worker", two, one, _SPEED_UP, same, evidence)


def one_worker() -> list:
    return _replicates(_fit("infusion", 20), 1)


def two_workers() -> list:
    return _replicates(_fit("infusion", 20), 2)


@job
def workers_first() -> Iterator[Row]:
    yield _row("1,000 FOCEI replicates, two workers, first", first(two_workers), first(one_worker))


@job
def workers_again() -> Iterator[Row]:
    fit = _fit("gompertz", 30)
    one, two = ([once(lambda n=n: _replicates(fit, n)) for _ in range(3)] for n in (1, 2))
    best = (min(timings, key=lambda timed: timed.seconds) for timings in (two, one))
    yield _row("1,000 MLE replicates, two workers, repeat", *best)


def _covers(kind: str, seed: int) -> Any:
    fit = _fit("counts", 30, seed)
    ends = nl.bootstrap(fit, 199, kind=kind, random_seed=seed + 1).conf_int(level=0.9)
    truth = pd.Series(CASES["counts"].truth)
    return (ends["lower"] <= truth) & (truth <= ends["upper"])


@job
def coverage() -> Iterator[Row]:
    """Each parameter's share must be within three Monte Carlo errors of 90%."""
    error = np.sqrt(0.9 * 0.1 / DATA_SETS)
    for kind in ("individual", "parametric"):
        ours = once(lambda k=kind: run(_covers, [k] * DATA_SETS, "", random_seed=1, n_jobs=-1))
        shares = pd.concat([result.unwrap(kind) for result in ours.answer], axis=1).mean(axis=1)
        evidence = f"{', '.join(f'{s:.1%}' for s in shares)} cover, each ± {100 * error:.1f}"
        title = f"90% intervals of {DATA_SETS} bootstraps, {kind}"
        yield Row(title, "", ours, ours, None, (abs(shares - 0.9) < 3 * error).all(), evidence)
