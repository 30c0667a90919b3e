"""A progress bar for long work: on a terminal and in notebooks, and silent elsewhere."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from html import escape
from typing import Any

_DELAY, _REFRESH = 1.0, 0.1  # seconds
_outer: ContextVar[Any] = ContextVar("outer", default=None)


def _in_notebook() -> bool:
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    return hasattr(shell, "kernel")


class _Notebook:
    def __init__(self) -> None:
        from IPython.display import display

        self._handle = display({"text/plain": ""}, raw=True, display_id=True)

    def show(self, label: str, done: int, total: int | None) -> None:
        amount = f' value="{done}" max="{total}"' if total else ""
        page = f"<progress{amount}></progress> {escape(label)}"
        self._handle.update({"text/html": page}, raw=True)

    def close(self) -> None:
        self._handle.update({"text/plain": ""}, raw=True)


class _Terminal:
    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

        columns = [TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()]
        self._bar = Progress(*columns, console=Console(stderr=True), transient=True)
        self._task = self._bar.add_task("", total=None)
        self._bar.start()

    def show(self, label: str, done: int, total: int | None) -> None:
        self._bar.update(self._task, description=label, completed=done, total=total, refresh=True)

    def close(self) -> None:
        self._bar.stop()


@contextmanager
def progress(enabled: bool = True) -> Iterator[Any]:
    """Give a function ``report(label, done, total)``.

    Nothing shows in the first second. Work inside other work shows under its own label until the
    outer work has reported one.
    """
    if (outer := _outer.get()) is not None:
        yield outer
        return
    terminal = sys.stderr is not None and sys.stderr.isatty()
    kind = (_Notebook if _in_notebook() else _Terminal if terminal else None) if enabled else None
    bar: Any = None
    own: tuple = ()
    due = time.monotonic() + _DELAY

    def show(label: str, done: int = 0, total: int | None = None) -> None:
        nonlocal bar, due
        if kind and time.monotonic() >= due:
            bar = bar or kind()
            bar.show(*(own or (label, done, total)))
            due = time.monotonic() + _REFRESH

    def report(label: str, done: int = 0, total: int | None = None) -> None:
        nonlocal own
        own = (label, done, total)
        show(*own)

    token = _outer.set(show)
    try:
        yield report
    finally:
        _outer.reset(token)
        if bar:
            bar.close()
