"""Turn dates, or elapsed times, into time since an origin."""

import re
import warnings
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from pmnl.errors import InputError, listing
from pmnl.tables import elapsed, origins
from pmnl.tables.cells import Column, Refuse

SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}
SECONDS["year"] = 31_557_600  # 365.25 days
_YEAR_FIRST = r"\d{4}[./-]\d\d?[./-]\d"
_HALF_DAY = re.compile(r"(.*\d)( ?)[ap]\.?m\.?", re.IGNORECASE)
_ZONE = r":\d\d(?:\.\d+)? ?(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$"


def _parse(cells: pd.Series, form: str) -> pd.Series:
    try:
        dates = pd.to_datetime(cells, format=form, errors="coerce", utc=True, cache=False)
    except (ValueError, re.error) as error:
        raise InputError(f"date_format={form!r} cannot be used: {error}") from None
    # pandas reads "today", and fills in the day of "2020-03".
    whole = cells.str.match(_YEAR_FIRST) if form == "ISO8601" else ~cells.isin(["now", "today"])
    return dates.where(whole)


@dataclass(frozen=True)
class Clock:
    """The options of `read_table` that say how dates become numbers."""

    unit: str
    origin: Any
    origin_by: str | None
    date_format: str | None
    dayfirst: bool | None

    def __post_init__(self) -> None:
        if str(self.unit).removesuffix("s") not in SECONDS:
            raise InputError(f"`time` needs a `unit` among {listing(SECONDS)}, not {self.unit!r}.")
        if self.date_format not in (None, *elapsed.FORMATS) and "%" not in str(self.date_format):
            raise InputError(
                f'`date_format` is like "%d/%m/%Y", or for elapsed times one of '
                f"{listing(elapsed.FORMATS)}; not {self.date_format!r}."
            )
        if self.dayfirst not in (None, True, False):
            raise InputError(f"`dayfirst` must be True or False, not {self.dayfirst!r}.")
        if self.date_format is not None and self.dayfirst is not None:
            raise InputError("Give `date_format` or `dayfirst`, not both.")
        if self._fixed_origin() is not None and self.origin_by is not None:
            raise InputError('`origin_by` needs origin="first", not a date.')

    def _fixed_origin(self) -> pd.Timestamp | None:
        if self.origin in (None, "first"):
            return None
        if isinstance(self.origin, str | date | np.datetime64):
            found = _parse(pd.Series([str(self.origin)]), "ISO8601")[0]
            if found is not pd.NaT:
                return found
        raise InputError(f'`origin` is "first" or a date like "2020-03-01", not {self.origin!r}.')

    def _formats(self, example: str) -> list[str]:
        """The ways in which dates spelled like `example` could be read."""
        if self.date_format is not None:
            return [self.date_format]
        if re.match(_YEAR_FIRST, example):
            return ["ISO8601"]
        # pandas can take "pm" for plain text, and the hour for one of 24.
        clock = _HALF_DAY.fullmatch(example)
        with warnings.catch_warnings(action="ignore"):
            form = guess_datetime_format(clock[1] if clock else example) or ""
        form = f"{form.replace('%H', '%I')}{clock[2]}%p" if clock else form
        if "%Y" not in form or "%d" not in form:
            return []
        if "%m" not in form:  # May is both a whole name and a short one
            return list(dict.fromkeys([form.replace("%B", "%b"), form.replace("%b", "%B")]))
        if form.startswith("%Y"):
            return [form]
        orders = {True: ("%d", "%m"), False: ("%m", "%d")}
        template = re.sub("%[dm]", "{}", form)
        return [template.format(*v) for k, v in orders.items() if self.dayfirst in (None, k)]

    def _dates(self, name: str, cells: pd.Series, refuse: Refuse) -> pd.Series:
        """`cells` are distinct, and indexed by where each first stands."""
        readings = [_parse(cells, form) for form in self._formats(cells.iloc[0])]
        readings.sort(key=lambda dates: dates.isna().sum())
        if not readings or readings[0].hasnans:
            refuse(
                name,
                (readings[0].isna() if readings else cells.notna()).idxmax(),
                "which is no date in a known spelling. Spell all alike, and give `date_format=`, "
                'such as "%d/%m/%y %H:%M". Leave out `time=` if the column has numbers.',
            )
        best, other = readings[0], readings[-1]
        if not other.hasnans and (best != other).any():
            remedy = "Give dayfirst=True or dayfirst=False."
            refuse(name, (best != other).idxmax(), f"which has two readings as a date. {remedy}")
        return best

    def _moments(self, name: str, cells: pd.Series, refuse: Refuse) -> tuple[pd.Series, bool]:
        """The dates of `cells`, and whether they are local: without a time zone."""
        found, zoned = self._dates(name, cells, refuse), cells.str.contains(_ZONE)
        fixed = self._fixed_origin() is not None
        local = not (re.search(_ZONE, str(self.origin)) if fixed else zoned.iloc[0])
        if (zoned == local).any():
            problem = "but the dates and the origin must all have a time zone, or none of them."
            refuse(name, (zoned == local).idxmax(), problem)
        return found, local

    def read(self, column: Column, groups: Any, refuse: Refuse) -> tuple[np.ndarray, dict]:
        """The times, and for the frame's `attrs` a record of their unit and origin."""
        (codes, distinct), name = pd.factorize(column.cells.to_pandas()), column.name
        firsts = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
        cells, form, start = pd.Series(distinct, firsts), self.date_format, self._fixed_origin()
        if cells.empty:
            refuse(name, 0, "and no row has a date. Give another `time=`.")
        unit = self.unit.removesuffix("s")
        if form in elapsed.FORMATS or (form is None and elapsed.is_elapsed(cells.iloc[0])):
            if start is not None or self.dayfirst is not None:
                problem = "which has no date. Leave out `dayfirst`, and any date as `origin`."
                refuse(name, firsts[0], problem)
            times = pd.Series(elapsed.read_seconds(name, cells, codes, form, refuse))
            start, length = times.min() if self.origin == "first" else 0.0, SECONDS[unit]
            origin = "-" * int(start < 0) + str(timedelta(seconds=abs(start)))
        else:
            found, local = self._moments(name, cells, refuse)
            times = pd.Series(found.array.take(codes, allow_fill=True))
            start, length = (
                times.min() if start is None else start,
                pd.Timedelta(seconds=SECONDS[unit]),
            )
            origin = str(start.tz_localize(None) if local else start).removesuffix(" 00:00:00")
        if groups is not None:
            if (lost := times.notna() & pd.isna(groups)).any():
                refuse(name, lost.idxmax(), f"but no {self.origin_by!r}. Fill it in.")
            start = times.groupby(groups).transform("min")
            origin = f"the first of each {groups.name}"
        attrs = {"time": {"column": name, "unit": unit, "origin": origin}}
        attrs |= {} if groups is None else {origins.ORIGINS: origins.record(groups, start)}
        return ((times - start) / length).to_numpy(float), attrs
