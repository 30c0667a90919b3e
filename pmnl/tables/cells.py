"""Decide, column by column, whether cells are numbers or text."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pmnl.tables.grid import mask

# These are missing among numbers or dates. Among other text they may be names.
ABSENT = ["NA", "na", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "NULL", "null", "None", "<NA>"]
_GAPS = " '’\u00a0\u202f"
_WIDE = dict(zip("０１２３４５６７８９．－", "0123456789.-", strict=True))
_TRUE, _FALSE = ["TRUE", "True", "true"], ["FALSE", "False", "false"]
_INDIVIDUAL = re.compile(r"(.*[\W_])?id|(u?subj(ect)?|patient|individual)(id)?", re.IGNORECASE)
_COUNTED = r"^[1-9]\d*(\.[1-9]\d*)?$"  # such as animal 10 of litter 1

# Raises for a column's name, a position among its cells, and what to say after the value.
Refuse = Callable[[str, Any, str], NoReturn]


def _pattern(point: str, group: str) -> str:
    """Numbers with thousands in groups, or with exponents such as Fortran's 1.0D+02 and 1.0-100."""
    point = re.escape(point)
    digits = rf"(\d+({point}\d*)?|{point}\d+)"
    forms = [
        rf"{digits}([eE][+-]?\d+|[dD][+-]\d+)?",
        rf"\d*{point}\d+[dD]\d+|\d{point}\d+[+-]\d{{3}}",
        rf"[1-9]\d{{0,2}}([{group}{_GAPS}]\d{{3}})+({point}\d*)?",
        "(?i:inf|infinity)",
    ]
    return f"^[+−-]?({'|'.join(forms)})$"


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_EITHER = "|".join(_NUMBER.values())
_TWO_WAYS = r"^[+−-]?[1-9]\d{0,2}[.,]\d{3}$"
DATE = (
    r"^(\d{1,4}(-\d\d?-|/\d\d?/|\.\d\d?\.)\d{1,4}"
    r"|(\d\d?[ -]?[A-Za-z]{3,9}[ -]?|[A-Za-z]{3,9} \d\d?, )\d{4})([ T][\d:.+ APMZ-]+)?$"
)
_VALUE = re.compile(f"{_EITHER}|{DATE}")


def is_value(cell: str) -> bool:
    """Whether a cell is a number, a date or a mark for a missing one, and so hardly a heading."""
    return cell == "." or cell in ABSENT or _VALUE.match(cell) is not None


def _without(cells: pa.Array, marks: Sequence[str]) -> pa.Array:
    marked = pc.is_in(cells, pa.array(marks, pa.string()))
    return pc.if_else(marked, None, cells) if marked.true_count else cells


def _narrow(cells: pa.Array) -> pa.Array:
    """Chinese and Japanese keyboards type wide digits."""
    if pc.string_is_ascii(cells).false_count and _matches(cells, "[０-９]").true_count:
        for wide, narrow in _WIDE.items():
            cells = pc.replace_substring(cells, wide, narrow)
    return cells


def _parts(cells: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Most tests that fail do so on the first few cells, which saves a pass over the rest."""
    return cells[:100], cells


def _matches(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, pattern)


def _all(cells: pa.Array, pattern: str) -> bool:
    return not any(_matches(part, pattern).false_count for part in _parts(cells))


def _floats(cells: pa.Array) -> pa.Array | None:
    try:
        return [part.cast(pa.float64()) for part in _parts(cells)][-1]
    except pa.ArrowInvalid:
        return None


def _plain(cells: pa.Array) -> tuple[pa.Array | None, str]:
    """The values of plainly spelled numbers, which are quick to read, and their decimal mark."""
    if (values := _floats(cells)) is not None or not _all(cells[:100], _NUMBER[","]):
        return values, "."
    if pc.match_substring(cells, ".").true_count:
        return None, ","
    return _floats(pc.replace_substring(cells, ",", ".")), ","


def _any_spelling(cells: pa.Array, point: str) -> pa.Array:
    """The values of cells that match `_NUMBER[point]`."""
    group = "," if point == "." else "."
    changes = {f"[{group}{_GAPS}]": "", ",": ".", "−": "-", "[dD]": "e", r"(\d)([+-])": r"\1e\2"}
    for old, new in changes.items():
        cells = pc.replace_substring_regex(cells, old, new)
    return cells.cast(pa.float64())


class Column:
    """A column's cells, and as `marks` the decimal marks with which all of them are numbers.

    After `read`, `merged` has two cells such as 1.1 and 1.10, if they became one number.
    """

    def __init__(self, name: str, cells: pa.Array, missing: Sequence[str]):
        self.name, self._given, self._missing = name, cells, ["", ".", *missing]
        self.merged: list[str] = []
        values, point = (None, ".") if missing else _plain(cells)
        if values is None or pc.is_nan(values).true_count:
            cells = _narrow(_without(cells, [*self._missing, *ABSENT]))
            values, point = _plain(cells)
        self.cells, self._values, self._point = cells, values, point
        self._whole = values is not None and not any(
            pc.ascii_is_decimal(part).false_count
            and pc.ascii_is_decimal(pc.ascii_ltrim(part, "+-")).false_count
            for part in _parts(cells)
        )
        if values is None:
            self.marks = [mark for mark, form in _NUMBER.items() if _all(cells, form)]
        elif self._whole or _all(cells, f"{_TWO_WAYS}|^[^.,]*$"):
            self.marks = [".", ","]
        else:
            self.marks = [self._point]

    @cached_property
    def text(self) -> pa.Array:
        """Unlike `cells`, this keeps such names as NA."""
        return _without(self._given, self._missing)

    def mark(self, shown: set[str], refuse: Refuse) -> str:
        """The decimal mark, given those `shown` by the rest of the file.

        1.234 is taken for a fraction if the file shows that it is one, but never for 1234.
        """
        remedy = 'Say which marks the decimals, with decimal="." or decimal=",".'
        if not self.marks and _all(self.cells, _EITHER):
            usual, other = sorted(
                (_matches(self.cells, form) for form in _NUMBER.values()),
                key=lambda fits: fits.false_count,
            )
            example = self.cells.filter(pc.invert(other))[0].as_py()
            first = np.argmax(mask(pc.invert(usual)))
            refuse(self.name, first, f"but also {example!r}. Spell its numbers in one way.")
        if self._whole or not self.marks:
            return "."
        if self._values is not None and self.marks == [self._point]:
            return self._point
        mark = next(iter(shown)) if len(self.marks) > 1 and len(shown) == 1 else self.marks[0]
        doubtful = _matches(self.cells, _TWO_WAYS)
        if len(self.marks) == 1 or len(shown) == 1:
            grouped = pc.match_substring(self.cells, "," if mark == "." else ".")
            if pc.and_not(grouped, doubtful).true_count:  # such as 1.234,5
                return mark
            doubtful = pc.and_(doubtful, grouped)
        if doubtful.true_count:
            problem = f"which could be a fraction or thousands. {remedy}"
            refuse(self.name, np.argmax(mask(doubtful)), problem)
        return mark

    def _are_labels(self, values: pa.Array) -> bool:
        """Whether reading these cells as numbers would lose what tells them apart."""
        if self._whole:
            low, high = (end.as_py() or 0 for end in pc.min_max(values).values())
            zeros = pc.starts_with(self.cells, "0")
            padded = pc.and_(zeros, pc.greater(pc.binary_length(self.cells), 1))
            return bool(
                padded.true_count or max(-low, high) >= 2 ** (53 if values.null_count else 63)
            )
        if _matches(self.cells.filter(pc.is_inf(values)), r"\d").true_count:  # such as 12E345
            return True
        if not (twins := self._twins(values)):
            return False
        # An individual's label stands in each of its rows, and a measurement seldom repeats.
        repeats = 2 * len(self.cells.unique()) <= len(self.cells)
        if _INDIVIDUAL.fullmatch(self.name) or (repeats and _all(self.cells, _COUNTED)):
            return True
        self.merged = twins
        return False

    def _twins(self, values: pa.Array) -> list[str]:
        """Two spellings of one fraction, one of them padded with a zero, if there are any."""
        padded = values.filter(pc.ends_with(self.cells, "0")).unique()
        padded = padded.filter(pc.not_equal(padded, pc.floor(padded)))
        if not len(padded):
            return []
        at = pc.is_in(values, padded)
        cells = self.cells.filter(at)
        if len(cells.unique()) == len(padded):
            return []
        spellings = cells.to_pandas().groupby(values.filter(at).to_numpy(), sort=False).unique()
        return next(list(alike[:2]) for alike in spellings if len(alike) > 1)

    def read(self, mark: str) -> Any:
        if mark not in self.marks:
            words = pa.array([*_TRUE, *_FALSE, None])
            if any(pc.is_in(part, words).false_count for part in _parts(self.cells)):
                return self.text.to_pandas()
            true = pd.Series(mask(pc.is_in(self.cells, pa.array(_TRUE))))
            gaps = mask(self.cells.is_null())
            return true.astype("boolean").mask(gaps) if gaps.any() else true
        values = self._values
        if values is None or (mark != self._point and not self._whole):
            values = _any_spelling(self.cells, mark)
        labels = self._are_labels(values)
        for code in (code.replace(mark, ".") for code in self._missing):
            if re.fullmatch(r"-?\d+(\.\d+)?([eE][+-]?\d+)?", code):  # -99 is -99.0 too
                values = pc.if_else(pc.equal(values, float(code)), None, values)
        if labels:
            return pc.if_else(values.is_null(), None, self.cells).to_pandas()
        if self._whole and not values.null_count:
            exact = np.abs(values.to_numpy()).max() < 2**53
            values = (values if exact else pc.ascii_ltrim(self.cells, "+")).cast(pa.int64())
        return values.to_numpy(zero_copy_only=False, writable=True)


def read_columns(
    columns: list[Column], decimal: str | None, pointed: bool, refuse: Refuse
) -> dict[str, Any]:
    """`pointed` says that the kind of file speaks for a decimal point."""
    shown = {column.marks[0] for column in columns if len(column.marks) == 1}
    shown = shown or ({"."} if pointed else set())
    return {column.name: column.read(decimal or column.mark(shown, refuse)) for column in columns}
