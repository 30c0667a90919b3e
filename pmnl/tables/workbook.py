"""Read the cells of a spreadsheet."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

from python_calamine import CalamineError, CalamineWorkbook, CellError

from pmnl.errors import DataError, InputError, listing, unknown
from pmnl.tables.formulas import without_values
from pmnl.tables.grid import Grid, check_size

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MOST_BYTES = 100_000_000
MOST_CELLS = 20_000_000


def _as_text(cell: Any, decimal: str) -> str:
    if isinstance(cell, float):
        whole = cell.is_integer() and abs(cell) < 2**63
        return str(int(cell)) if whole else repr(cell).replace(".", decimal)
    return cell.value if isinstance(cell, CellError) else str(cell)


def _choose(book: CalamineWorkbook, sheet: str | int | None, source: str) -> Any:
    names, load = book.sheet_names, partial(book.get_sheet_by_name, load_merged_cells=False)
    if sheet is None:
        filled = {name: found for name in names if (found := load(name)).start}
        if len(filled) > 1:
            raise DataError(f"{source} has data in {listing(filled)}. Choose one with `sheet=`.")
        if not filled:
            raise DataError(f"{source} is empty.")
        return filled.popitem()[1]
    if type(sheet) is int and 0 <= sheet < len(names):
        return load(names[sheet])
    if str(sheet) not in names:
        raise InputError(unknown("sheet", sheet, names, f"in {source}"))
    return load(str(sheet))


def _refuse_formulas(path: Path, sheet: str, source: str, is_read: Callable[[int], bool]) -> None:
    try:
        found = next((f for f in without_values(path, sheet) if is_read(f[0])), None)
    except (BadZipFile, KeyError, ParseError, ValueError) as error:
        raise DataError(f"The {source} is damaged ({error}). Save the table again.") from None
    if found is not None:
        raise DataError(
            f"Row {found[0]} of {source} has the formula {found[1]!r}, but no value was saved with "
            "it. Open the workbook in a spreadsheet, recalculate and save it, or leave the row out "
            f"with skip=[{found[0]}]."
        )


def read_sheet(
    path: Path, sheet: str | int | None, decimal: str, is_read: Callable[[int], bool]
) -> Grid:
    """Numbers are spelled with `decimal`, to agree with any that were typed as text.

    `is_read` says of a row's number whether its cells may count.
    """
    check_size(path, MOST_BYTES)
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            chosen = _choose(book, sheet, path.name)
    except CalamineError as error:
        raise DataError(
            f"{path.name} cannot be read as a workbook ({error}). Save the table as CSV or, if "
            "it is text already, rename it to end in .csv."
        ) from None
    source = f"sheet {chosen.name!r} in {path.name}"
    if (cells := chosen.height * chosen.width) > MOST_CELLS:
        raise DataError(f"The {source} spans {cells:,} cells, and the limit is {MOST_CELLS:,}.")
    _refuse_formulas(path, chosen.name, source, is_read)
    rows = [[_as_text(c, decimal) for c in row] for row in chosen.to_python(preserve_errors=True)]
    first = 1 + (chosen.start[0] if chosen.start else 0)
    return Grid(source, None, range(first, first + len(rows)), rows)
