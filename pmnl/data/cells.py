"""Decide, column by column, whether cells are numbers or text."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pmnl.data.grid import mask

# These are missing among numbers or dates. Among other text they may be names.
ABSENT = ["NA", "na", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "NULL", "null", "None", "<NA>"]
_GAPS = " '’\u00a0\u202f"
_TRUE, _FALSE = ["TRUE", "True", "true"], ["FALSE", "False", "false"]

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
_VALUE = re.compile(rf"{_EITHER}|^\d{{1,4}}([./-])\d\d?[./-]\d{{1,4}}([ T][\d:.+Z-]+)?$")


def is_value(cell: str) -> bool:
    """Whether a cell is a number, a date or a mark for a missing one, and so hardly a heading."""
    return cell == "." or cell in ABSENT or _VALUE.match(cell) is not None


def without(cells: pa.Array, marks: Sequence[str]) -> pa.Array:
    marked = pc.is_in(cells, pa.array(marks, pa.string()))
    return pc.if_else(marked, None, cells) if marked.true_count else cells


def _matches(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, pattern)


def _all(cells: pa.Array, pattern: str) -> bool:
    return not any(_matches(part, pattern).false_count for part in (cells[:100], cells))


def _floats(cells: pa.Array) -> pa.Array | None:
    try:
        cells[:100].cast(pa.float64())  # failing is slow, so fail on a few if possible
        return cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def _plain(cells: pa.Array, point: str) -> pa.Array:
    """Numbers in their usual spelling."""
    if point == ",":
        cells = pc.replace_substring(pc.replace_substring(cells, ".", ""), ",", ".")
    if _floats(cells) is not None:
        return cells
    for old, new in {f"[,{_GAPS}]": "", "−": "-", "[dD]": "e", r"(\d)([+-])": r"\1e\2"}.items():
        cells = pc.replace_substring_regex(cells, old, new)
    return cells


class Column:
    """A column's cells, and the decimal marks with which all of them are numbers."""

    def __init__(self, name: str, cells: pa.Array, missing: Sequence[str]):
        self.name, self.text = name, without(cells, ["", ".", *missing])
        self.cells = without(self.text, ABSENT)
        self._floats = _floats(self.cells)
        self._whole = not pc.ascii_is_decimal(pc.ascii_ltrim(self.cells, "+-")).false_count
        if self._floats is None:
            self.marks = [mark for mark, form in _NUMBER.items() if _all(self.cells, form)]
        elif self._whole or _all(self.cells, f"{_TWO_WAYS}|^[^.]*$"):
            self.marks = [".", ","]
        else:
            self.marks = ["."]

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
        if self._whole or not self.marks or (self._floats is not None and self.marks == ["."]):
            return "."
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
            digits = pc.ascii_ltrim(self.cells, "+-")
            padded = pc.and_(pc.starts_with(digits, "0"), pc.not_equal(digits, "0"))
            largest = pc.max(pc.abs(values)).as_py() or 0
            return bool(padded.true_count or largest >= (2**53 if values.null_count else 2**63))
        if _matches(self.cells.filter(pc.is_inf(values)), r"\d").true_count:  # such as 12E345
            return True
        if self.name.casefold() != "id":
            return False
        parts = pc.not_equal(values, pc.floor(values))  # 1.1 and 1.10 are two individuals
        return len(self.cells.filter(parts).unique()) > len(values.filter(parts).unique())

    def read(self, mark: str) -> Any:
        if mark not in self.marks:
            if pc.is_in(self.cells, pa.array([*_TRUE, *_FALSE, None])).false_count:
                return self.text.to_pandas()
            true = pd.Series(mask(pc.is_in(self.cells, pa.array(_TRUE))))
            gaps = mask(self.cells.is_null())
            return true.astype("boolean").mask(gaps) if gaps.any() else true
        values = self._floats
        if values is None or (mark == "," and not self._whole):
            values = _plain(self.cells, mark).cast(pa.float64())
        if self._are_labels(values):
            return self.cells.to_pandas()
        if self._whole and not values.null_count:
            values = pc.ascii_ltrim(self.cells, "+").cast(pa.int64())
        return values.to_numpy(zero_copy_only=False, writable=True)


def read_columns(
    columns: list[Column], decimal: str | None, pointed: bool, refuse: Refuse
) -> dict[str, Any]:
    """`pointed` says that the kind of file speaks for a decimal point."""
    shown = {column.marks[0] for column in columns if len(column.marks) == 1}
    shown = shown or ({"."} if pointed else set())
    return {column.name: column.read(decimal or column.mark(shown, refuse)) for column in columns}
