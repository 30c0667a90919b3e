"""Time the calls for one model and size in this process, and print a line of JSON for each."""

import json
import signal
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pmnl as nl
from benchmarks.calls.catalogue import CALLS, Session, Skipped

LIMIT = 20  # seconds for one call
_NEEDED = ("read_table", "model", "DataModel", "fit_model")


class Measured(NamedTuple):
    """Seconds, infinite past the limit; and the peak of resident memory above its level before."""

    call: str
    first: float
    repeat: float
    megabytes: float
    converged: bool


class _Overtime(BaseException):
    pass


def _stop(*_: Any) -> None:
    raise _Overtime


def _resident(field: str) -> float:
    with suppress(OSError):
        return int(Path("/proc/self/status").read_text().split(field)[1].split()[0]) / 1024
    return float("nan")


def _timed(function: Callable[[], Any]) -> tuple[float, Any]:
    signal.alarm(LIMIT)
    start = time.perf_counter()
    try:
        result = function()
    except _Overtime:
        return float("inf"), None
    finally:
        signal.alarm(0)
    return time.perf_counter() - start, result


def measure(session: Session, name: str) -> Measured | None:
    """None if the call does not apply to this model, or needs one that did not finish."""
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _resident("VmRSS:")
    try:
        first, result = _timed(lambda: CALLS[name](session))
    except nl.InputError:
        if name in _NEEDED:
            raise
        return None
    except Skipped:
        return None
    peak, repeat = _resident("VmHWM:") - before, first
    if result is not None:
        session.results[name] = result
    if first < LIMIT / 4:  # otherwise the first stands for both
        repeats = 3 if first < 0.2 else 1
        repeat = min(_timed(lambda: CALLS[name](session))[0] for _ in range(repeats))
    return Measured(name, first, repeat, peak, getattr(result, "converged", True))


def main(model: str, individuals: str, folder: str, *names: str) -> None:
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGALRM, _stop)
    session = Session(model, int(individuals), Path(folder))
    if not session.table.exists():
        return session.prepare()
    for name in CALLS:
        if (not names or name in _NEEDED or name in names) and (found := measure(session, name)):
            print(json.dumps(found), flush=True)
    return None


if __name__ == "__main__":
    main(*sys.argv[1:])
