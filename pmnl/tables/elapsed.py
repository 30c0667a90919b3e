"""Elapsed times, such as 24:14:16, as instruments, spreadsheets and pandas write them."""

import re

import numpy as np
import pandas as pd

from pmnl.tables.cells import Refuse

_SECONDS = r"(?P<seconds>[0-5]\d(?:[.,]\d+)?)"
# A workbook's cell that shows only the time of day gives a date in January 1900 past 24 hours.
_DAYS = r"(?:(?P<days>\d+)(?:\.| days?,? )|1900-01-(?P<day>\d\d) )?"
FORMATS = {
    "h:mm:ss": rf"{_DAYS}(?P<hours>\d+):(?P<minutes>[0-5]\d):{_SECONDS}",
    "h:mm": r"(?P<hours>\d+):(?P<minutes>[0-5]\d)",
    "m:ss": rf"(?P<minutes>\d+):{_SECONDS}",
}
_LENGTHS = {"days": 86_400, "day": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
_DAY = _LENGTHS["day"]


def is_elapsed(cell: str) -> bool:
    """Whether a cell has a time and no date."""
    forms = FORMATS.values()
    return not cell.startswith("1900-") and any(re.fullmatch(f"-?{form}", cell) for form in forms)


def _refuse_midnight(name: str, seconds: np.ndarray, refuse: Refuse) -> None:
    """Times of day fall back by most of a day at midnight, to before the table's first time."""
    rows = np.flatnonzero(~np.isnan(seconds))
    known = seconds[rows]
    falls = (np.diff(known) < -_DAY / 2) & (known[1:] < known[0])
    if known.max() < _DAY and falls.any():
        refuse(
            name,
            rows[1:][falls][0],
            "which could be a time of day after midnight. If so, add the dates. If these times "
            'count from a start, give date_format="h:mm:ss".',
        )


def read_seconds(
    name: str, cells: pd.Series, codes: np.ndarray, form: str | None, refuse: Refuse
) -> np.ndarray:
    """Each row's time. `cells` are distinct, and indexed by where each first stands; `codes` gives
    each row's position among them, or -1."""
    if form is None and cells.iloc[0].count(":") == 1:
        remedy = 'Give date_format="h:mm" or date_format="m:ss".'
        refuse(name, cells.index[0], f"which could be hours or minutes. {remedy}")
    text = cells.str.replace(r"^(1900-01-\d\d)$", r"\1 0:00:00", regex=True)
    parts = text.str.extract(rf"^(?P<sign>-)?{FORMATS[form or 'h:mm:ss']}$")
    unread = parts["minutes"].isna()
    if "days" in parts:  # programs differ on whether such a sign covers the hours too
        unread |= parts["sign"].notna() & parts["days"].notna()
    if unread.any():
        problem = f"which is no time of the form {form or 'h:mm:ss'}. Spell all alike."
        refuse(name, unread.idxmax(), problem)
    total = sum(
        parts[part].fillna("0").str.replace(",", ".").astype(float).to_numpy() * length
        for part, length in _LENGTHS.items()
        if part in parts
    )
    seconds = np.where(codes < 0, np.nan, (np.where(parts["sign"].isna(), 1, -1) * total)[codes])
    if form is None:
        _refuse_midnight(name, seconds, refuse)
    return seconds
