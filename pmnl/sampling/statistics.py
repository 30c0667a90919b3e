"""Statistics of draws."""

from importlib import import_module
from typing import Any

from pmnl import collector


def array_stats() -> Any:
    """ArviZ's statistics of draws, which take most of a second to import."""
    with collector.paused():
        return import_module("arviz_stats.base").array_stats
