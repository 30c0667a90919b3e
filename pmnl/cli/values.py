"""Read the value of an option."""

import argparse
import math
from collections.abc import Callable
from typing import Any


def between(low: float, high: float, kind: type = float) -> Callable[[str], Any]:
    """Read a whole number from `low` to `high`, or a real one strictly between them."""

    def read(text: str) -> Any:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not (low <= value <= high if kind is int else low < value < high):
            words = "a whole number from {:,} to {:,}" if kind is int else "between {:g} and {:g}"
            raise argparse.ArgumentTypeError(f"must be {words.format(low, high)}, not {text!r}")
        return value

    return read


def several(read: Callable[[str], Any]) -> Callable[[str], list]:
    return lambda text: [read(part) for part in text.split(",")]


def pair(text: str) -> tuple[str, str]:
    key, sign, value = text.rpartition("=")
    if not (key and sign and value):
        raise argparse.ArgumentTypeError(f"must be two names joined by '=', not {text!r}")
    return key.strip(), value.strip()
