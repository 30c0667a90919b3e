"""What a command tells the terminal and the shell, and the signals that it hears from them."""

import errno
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from pmnl.errors import InputError

SUCCESS, FAULT, BAD_INPUT, NOT_CONVERGED = 0, 1, 2, 3
_heard: list[int] = []


def _write(stream: TextIO | None, text: str) -> None:
    """A reader that has left, as ``head`` does, stops the text but not the work."""
    if stream is None:
        return
    encoding = stream.encoding or "utf-8"
    try:
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
    except OSError as error:
        # Windows reports a closed pipe as an invalid argument.
        if not isinstance(error, BrokenPipeError) and error.errno != errno.EINVAL:
            raise
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


def show(result: Any, end: str = "\n\n") -> None:
    _write(sys.stdout, f"{result}{end}")


def complain(message: Any) -> None:
    _write(sys.stderr, f"pmnl: {message}\n")


def explain(error: Exception) -> str:
    """One message for any error. Python's development mode shows where a fault arose."""
    if isinstance(error, InputError):
        return str(error)
    if sys.flags.dev_mode:
        raise error
    said = f"{type(error).__name__}: {error}".rstrip(".: ")
    return f"Unexpected {said}. For a traceback, set PYTHONDEVMODE=1."


def stop_if_interrupted() -> None:
    """Libraries can swallow an interrupt, or turn it into another error."""
    if _heard:
        raise KeyboardInterrupt


def interrupted_status() -> int:
    return 128 + (_heard[0] if _heard else signal.SIGINT)


@contextmanager
def interruptible() -> Iterator[None]:
    """Make SIGTERM unwind as Ctrl-C does, so that drafts are removed and workers stopped."""

    def stop(number: int, frame: Any) -> None:
        _heard.append(number)
        raise KeyboardInterrupt

    def unraisable(report: Any) -> None:
        """An interrupt in a finaliser or a callback from C goes nowhere, so it is sent again."""
        if report.exc_type is not KeyboardInterrupt:
            return hook(report)
        again = threading.Timer(0.05, signal.raise_signal, _heard[:1])
        again.daemon = True
        return again.start()

    _heard.clear()
    heeded = [s for s in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(s) != signal.SIG_IGN]
    heeded *= threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, stop) for number in heeded}
    hook, sys.unraisablehook = sys.unraisablehook, unraisable
    try:
        yield
    finally:
        sys.unraisablehook = hook
        for number, handler in before.items():
            signal.signal(number, handler)
