"""Run many tasks that share one model, here or on joblib's workers."""

import sys
import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from numbers import Integral
from typing import Any

import cloudpickle
import joblib
import numpy as np
from joblib.parallel import get_active_backend

from pmnl.backend.blocks import blas
from pmnl.backend.kernel import always_compiled
from pmnl.errors import ConvergenceWarning, InputError
from pmnl.progress import progress
from pmnl.seeds import generator_of

# A worker spends seconds importing PyMC, so shorter jobs finish sooner without one.
_TRIAL_SECONDS, _WORTH_WORKERS_SECONDS = 3.0, 30.0
_BATCHES_PER_WORKER = 12

_one_at_a_time = threading.Lock()
_inside: ContextVar[bool] = ContextVar("inside", default=False)

Work = Callable[[Any, int], Any]


@dataclass(frozen=True)
class Result:
    """What one call returned, or else its `error`, and what it warned of."""

    value: Any
    error: Exception | None
    warned: tuple[Warning, ...]

    @property
    def problem(self) -> str:
        """Why there is no value: the error, or else the first warning. Empty if there is one."""
        said = self.error or next(iter(self.warned), "No result.")
        return "" if self.value is not None else str(said) or type(said).__name__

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
    root = generator_of(random_seed).integers(2**63, size=2)
    children = np.random.SeedSequence(root.tolist()).spawn(count)
    return [int(child.generate_state(1, np.uint64)[0]) for child in children]


@lru_cache(maxsize=1)
def _received(packed: bytes) -> Work:
    return cloudpickle.loads(packed)


@contextmanager
def _as_task(exact: bool) -> Iterator[None]:
    token = _inside.set(True)
    try:
        with progress(enabled=False), always_compiled(exact):
            yield
    finally:
        _inside.reset(token)


def _threads_of_dask_worker() -> int | None:
    if "distributed" in sys.modules:
        with suppress(ValueError):  # this is no worker
            return sys.modules["distributed"].get_worker().state.nthreads
    return None


@contextmanager
def _within_worker_share() -> Iterator[None]:
    """Use no more threads than a Dask worker was given. joblib's own workers are limited by it."""
    if (share := _threads_of_dask_worker()) is None:
        yield
        return
    settings: Any = import_module("numba").config
    before = settings.NUMBA_NUM_THREADS
    settings.NUMBA_NUM_THREADS = min(before, share)
    try:
        with blas().limit(limits=min([share, *(pool["num_threads"] for pool in blas().info())])):
            yield
    finally:
        settings.NUMBA_NUM_THREADS = before


def _batch(packed: bytes, jobs: list[tuple[Any, int]], exact: bool) -> bytes:
    """Models travel as bytes, so that a worker with several threads builds them in only one."""
    with _one_at_a_time, _within_worker_share(), _as_task(exact):
        return cloudpickle.dumps([attempt(_received(packed), *job) for job in jobs])


def _batches(jobs: list[tuple[Any, int]], workers: int) -> Iterator[list[tuple[Any, int]]]:
    """They shrink towards the end, so that the workers finish together."""
    done, largest = 0, -(-len(jobs) // (workers * _BATCHES_PER_WORKER))
    while done < len(jobs):
        size = min(largest, -(-(len(jobs) - done) // (3 * workers)))
        yield jobs[done : done + size]
        done += size


def _results(
    work: Work, jobs: list[tuple[Any, int]], n_jobs: int | None, exact: bool
) -> Iterator[Result]:
    n_jobs = get_active_backend()[1] if n_jobs is None else n_jobs
    # A job inside a task stays there, as the enclosing job has the workers.
    workers = 1 if _inside.get() else joblib.effective_n_jobs(n_jobs)
    may_start_workers, done, began = n_jobs is None and not _inside.get(), 0, 0.0
    while done < len(jobs) and min(workers, len(jobs) - done) == 1:
        with _as_task(exact):
            result = attempt(work, *jobs[done])
        yield result
        done += 1
        began = began or time.monotonic()  # the first task pays for compiling, so is no guide
        spent = time.monotonic() - began
        left = spent / done * (len(jobs) - done)
        if may_start_workers and spent > _TRIAL_SECONDS and left > _WORTH_WORKERS_SECONDS:
            workers = joblib.effective_n_jobs(-1)
    if done < len(jobs):
        packed, send = cloudpickle.dumps(work), joblib.delayed(_batch)
        calls = (send(packed, batch, exact) for batch in _batches(jobs[done:], workers))
        for results in joblib.Parallel(workers, return_as="generator", batch_size=1)(calls):
            yield from cloudpickle.loads(results)


def check_jobs(n_jobs: Any) -> None:
    whole = isinstance(n_jobs, Integral) and not isinstance(n_jobs, bool)
    if n_jobs is not None and not (whole and n_jobs != 0):
        raise InputError(f"`n_jobs` must be a number of processes, or -1 for all; not {n_jobs!r}.")


def warn_of_failures(problems: Sequence[str], what: str) -> None:
    """`problems` has an entry for each task, which is empty if it succeeded."""
    if failed := [problem for problem in problems if problem]:
        message = f"{len(failed):,} of {len(problems):,} {what} failed. The first: {failed[0]}"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)


def count_failures(problems: Iterable[str]) -> list[str]:
    """Lines for a summary's verdict, on the commonest problems."""
    counts = Counter(problem for problem in problems if problem)
    lines = [f"{count:,} FAILED: {problem}" for problem, count in counts.most_common(5)]
    rest = counts.total() - sum(count for _, count in counts.most_common(5))
    return lines + [f"{rest:,} more FAILED in other ways."] * bool(rest)


def run(
    work: Work,
    tasks: Sequence[Any],
    label: str,
    *,
    random_seed: Any = None,
    n_jobs: int | None = None,
    progressbar: bool = True,
    exact: bool = True,
) -> list[Result]:
    """Call ``work(task, seed)`` for each task. Gives a `Result` for each, in order.

    A task's seed depends on `random_seed` and its position alone.

    Parameters
    ----------
    work
        Holds all that the tasks share, such as the model. A worker builds and compiles it once.
    n_jobs
        The number of processes, or -1 for one on each core. With None, an enclosing
        ``joblib.parallel_config`` decides; if there is none, the job starts in this process and
        moves to every core once it proves long enough to repay starting them.
    exact
        Whether to compile before the first task, so that every process rounds alike.
    """
    check_jobs(n_jobs)
    jobs = list(zip(tasks, _seeds(random_seed, len(tasks)), strict=True))
    results = []
    with progress(progressbar) as report:
        for result in _results(work, jobs, n_jobs, exact):
            results.append(result)
            report(label, len(results), len(jobs))
    return results
