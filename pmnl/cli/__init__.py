"""The ``pmnl`` command."""

from pmnl.cli.command import main

__all__ = ["main"]
