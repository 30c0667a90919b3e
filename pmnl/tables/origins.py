"""A record of each individual's first date, by which to tell that two files agree on it.

pandas copies a frame's `attrs` at every step, so the record is one string of checksums.
"""

from collections.abc import Iterable
from typing import Any
from zlib import crc32

import numpy as np
import pandas as pd

from pmnl.tables.frames import spelling

ORIGINS = "origins"  # its key in `attrs`


def _checksum(value: Any) -> int:
    return crc32(spelling(value).encode(errors="backslashreplace"))


def record(groups: pd.Series, starts: pd.Series) -> dict[str, str]:
    """`starts` has the origin of each row of `groups`."""
    first = starts.groupby(groups).first().dropna()
    sums = np.array([(_checksum(label), _checksum(start)) for label, start in first.items()], "<u4")
    return {"column": str(groups.name), "checksums": sums.tobytes().hex()}


def moved(before: dict[str, str], now: dict[str, str], labels: Iterable[Any]) -> list:
    """Those of `labels` that both records have, with different origins."""
    old, new = (
        dict(np.frombuffer(bytes.fromhex(each["checksums"]), "<u4").reshape(-1, 2).tolist())
        for each in (before, now)
    )
    changed = {key for key in old.keys() & new.keys() if old[key] != new[key]}
    return [label for label in labels if _checksum(label) in changed]
