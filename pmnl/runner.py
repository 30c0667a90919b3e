"""Run many tasks that share one model, here or on joblib's workers."""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import joblib
import numpy as np

from pmnl.errors import InputError
from pmnl.progress import progress

# A worker spends seconds importing PyMC, so shorter jobs finish sooner without one.
_TRIAL_SECONDS, _WORTH_WORKERS_SECONDS = 3.0, 30.0
_BATCHES_PER_WORKER = 12

Work = Callable[[Any, int], Any]


@dataclass(frozen=True)
class Result:
    """What one call returned, or else its `error`, and what it warned of."""

    value: Any
    error: Exception | None
    warned: tuple[Warning, ...]

    def unwrap(self, where: str) -> Any:
        """The value, raising and warning as the call did. `where` begins each message."""
        if isinstance(self.error, InputError):
            raise type(self.error)(f"{where}: {self.error}") from None
        if self.error is not None:
            raise self.error
        for warning in self.warned:
            warnings.warn(f"{where}: {warning}", type(warning), stacklevel=3)
        return self.value


def attempt(function: Callable[..., Any], *arguments: Any) -> Result:
    """Call a function and keep its error and warnings, which a worker could not show."""
    value, error = None, None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            value = function(*arguments)
        except Exception as raised:
            error = raised
    return Result(value, error, tuple(w.message for w in caught if isinstance(w.message, Warning)))


def _seeds(random_seed: Any, count: int) -> list[int]:
    """Independent seeds, of which the first few do not depend on how many there are."""
    try:
        root = np.random.default_rng(random_seed).integers(2**63, size=2)
    except (TypeError, ValueError):
        raise InputError(
            f"`random_seed` must be a whole number of at least 0, not {random_seed!r}."
        ) from None
    children = np.random.SeedSequence(root.tolist()).spawn(count)
    return [int(child.generate_state(1, np.uint64)[0]) for child in children]


def _batch(work: Work, jobs: list[tuple[Any, int]]) -> list[Result]:
    with progress(enabled=False):
        return [attempt(work, *job) for job in jobs]


def _on_workers(work: Work, jobs: list[tuple[Any, int]], workers: int) -> Iterator[Result]:
    size = -(-len(jobs) // (workers * _BATCHES_PER_WORKER))
    calls = (joblib.delayed(_batch)(work, jobs[k : k + size]) for k in range(0, len(jobs), size))
    for results in joblib.Parallel(workers, return_as="generator", batch_size=1)(calls):
        yield from results


def _results(work: Work, jobs: list[tuple[Any, int]], n_jobs: int | None) -> Iterator[Result]:
    workers, done, began = joblib.effective_n_jobs(n_jobs), 0, 0.0
    while done < len(jobs) and min(workers, len(jobs) - done) == 1:
        yield attempt(work, *jobs[done])
        done += 1
        began = began or time.monotonic()  # the first task pays for compiling, so is no guide
        spent = time.monotonic() - began
        left = spent / done * (len(jobs) - done)
        if n_jobs is None and spent > _TRIAL_SECONDS and left > _WORTH_WORKERS_SECONDS:
            workers = joblib.effective_n_jobs(-1)
    if done < len(jobs):
        yield from _on_workers(work, jobs[done:], workers)


def run(
    work: Work,
    tasks: Sequence[Any],
    label: str,
    *,
    random_seed: Any = None,
    n_jobs: int | None = None,
    progressbar: bool = True,
) -> list[Result]:
    """Call ``work(task, seed)`` for each task. Gives a `Result` for each, in order.

    A task's seed depends on `random_seed` and its position alone.

    Parameters
    ----------
    work
        Holds all that the tasks share, such as the model. It is sent to a worker once for each
        batch of tasks, and a worker keeps what it has compiled.
    n_jobs
        The number of processes, or -1 for one on each core. With None, an enclosing
        ``joblib.parallel_config`` decides; if there is none, the job starts in this process and
        moves to every core once it proves long enough to repay starting them.
    """
    whole = isinstance(n_jobs, Integral) and not isinstance(n_jobs, bool)
    if n_jobs is not None and not (whole and n_jobs != 0):
        raise InputError(f"`n_jobs` must be a number of processes, or -1 for all; not {n_jobs!r}.")
    jobs = list(zip(tasks, _seeds(random_seed, len(tasks)), strict=True))
    results = []
    with progress(progressbar) as report:
        for result in _results(work, jobs, n_jobs):
            results.append(result)
            report(label, len(results), len(jobs))
    return results
