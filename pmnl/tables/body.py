"""Tell the rows of data below a header from comments, notes and totals."""

import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pmnl.errors import listing
from pmnl.tables.cells import is_value
from pmnl.tables.grid import Grid, mask
from pmnl.tables.header import SAMPLE, filled, find_header, is_words

_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|mean|average|median|sd)\W*", re.IGNORECASE)


def _is_phrase(cell: str) -> bool:
    return ":" in cell or cell.count(" ") > 1


def _is_numeric(cells: pa.Array) -> bool:
    """Whether the first of these cells are mostly values."""
    sample = [cell for cell in cells[:SAMPLE].to_pylist() if cell]
    return 2 * sum(map(is_value, sample)) > len(sample)


def _without_comments(
    grid: Grid, body: np.ndarray, names: list[str], comment: str | None
) -> np.ndarray:
    first = grid.column(0, body)
    if comment is not None:
        return body[~mask(pc.starts_with(first, comment))] if comment else body
    marked = mask(pc.starts_with(first, "#"))
    if marked.any():
        marked &= ~mask(pc.match_substring_regex(first, r"^#(N/A|NAME\?|[A-Z/0]+!)$"))
    if marked.any() and not _is_numeric(first.filter(~marked)):
        like_data = marked & (grid.fields[body] >= len(names)) & (grid.extent[body] > 1)
        marked &= ~like_data
        doubtful = like_data & (not (like_data | marked).all())
    else:
        doubtful = mask(pc.equal(first, "C")) & (names[0] == "C")  # NONMEM's IGNORE=C
    if doubtful.any():
        cell = grid.row(k := body[np.argmax(doubtful)])[0]
        remedy = f'Give comment="{cell[0]}" to leave such rows out, or comment="" to keep them.'
        grid.refuse(k, f"starts with {cell!r}, and could be data or a comment. {remedy}")
    return body[~marked]


def _without_repeats(grid: Grid, body: np.ndarray, header: int) -> np.ndarray:
    """NONMEM repeats its title and header, and files that were joined do the same."""
    heading = grid.row(header)
    lead = min(filled(heading))
    first = grid.column(lead, body)
    dropped = mask(pc.starts_with(first, "TABLE NO."))
    for k in np.flatnonzero(mask(pc.is_in(first, pa.array(["TABLE", heading[lead]])))):
        row = grid.row(body[k])
        dropped[k] = row == heading or row[:2] == ["TABLE", "NO."]
    for k in body[1:][dropped[:-1] & ~dropped[1:]]:
        if is_words(row := grid.row(k)) and _is_numeric(first):
            grid.refuse(k, f"starts another table, of {listing(row, 5)}. Give each its own file.")
    return body[~dropped]


def _without_footer(grid: Grid, body: np.ndarray, names: list[str]) -> np.ndarray:
    """Leave out notes below the data, but never a row that has a measurement."""
    start, width = max(len(body) - SAMPLE, 1), len(names)
    lead = min(filled(names)) if len(body) and not grid.row(body[0])[0] else 0  # a margin
    first, end = grid.column(lead, body[: max(start, len(body) // 2)]), len(body)
    numeric = _is_numeric(first)
    # Labels such as 10:30 or "site 1 plot 2" make a phrase no sign of a note.
    phrases = any(_is_phrase(cell or "") for cell in first[:SAMPLE].to_pylist())
    for k in range(len(body) - 1, start - 1, -1):
        row = grid.row(body[k])
        row = row[min(lead, *filled(row)) :]
        short, detached = grid.fields[body[k]] < width, not grid.extent[body[k] - 1]
        labelled = _is_phrase(row[0]) and not phrases
        if width - lead == 1 or not row[0] or is_value(row[0]):
            break
        if len(row) == 1:
            note = short or numeric or detached or labelled
        elif short or grid.extent[body[k]] > width:
            note = is_words(row) or labelled or (detached and numeric)
        else:
            measured = not labelled and re.search(r"\d", "".join(row[1:]))  # as in <5
            note = numeric and (labelled or detached) and is_words(row) and not measured
        if not note:
            break
        end = k
    return body[:end]


def _refuse_units_and_totals(grid: Grid, body: np.ndarray, width: int) -> None:
    """All are named at once, since any `skip` ends this check."""
    if len(body) < 2:
        return
    top, below, suspects = grid.row(body[0]), body[1:SAMPLE], {}
    if width > 1 and is_words(top) and any(_is_numeric(grid.column(j, below)) for j in filled(top)):
        suspects[body[0]] = "units, or a header for `header=`"
    for k in body[1:][-5:]:
        row = grid.row(k)
        j = min(filled(row))
        if _TOTAL.fullmatch(row[j]) and pc.equal(grid.column(j, body), row[j]).true_count == 1:
            suspects[k] = "a summary of the rows above"
    for k, what in suspects.items():
        lines = ", ".join(str(grid.lines[each]) for each in suspects)
        grid.refuse(
            k,
            f"holds {listing(grid.row(k), 5)}, which looks like {what}. Give skip=[{lines}] to "
            "leave out each such row, or skip=[] to keep them as data.",
        )


def _refuse_ragged(grid: Grid, body: np.ndarray, header: int, width: int) -> None:
    """A cell too many or too few may have moved its neighbours into the wrong columns."""
    fields = grid.fields[body]
    room = max(width, grid.fields[header]) if grid.sep != " " else width
    usual = np.bincount(fields).argmax()
    shifted = (grid.extent[body] > width) & (fields > usual)
    for k in body[(fields < width) | (grid.extent[body] > room) | shifted][:1]:
        grid.refuse(
            k,
            f"has {grid.fields[k]} cell(s), {listing(grid.row(k), 8)}, but the header has {width}. "
            f"Correct it, leave it out with skip=[{grid.lines[k]}] or `comment=`, or give the "
            f"right `sep=` or `header=` (taken as {grid.sep!r} and {grid.lines[header]}).",
        )


def _refuse_twins(grid: Grid, body: np.ndarray, header: int, names: list[str]) -> None:
    """A name may repeat if its cells do, as in NONMEM's tables, which append DV to any DV."""
    firsts: dict[str, int] = {}
    for j, name in enumerate(names):
        if name and (first := firsts.setdefault(name, j)) != j:
            cells = [grid.column(k, body).fill_null("NA") for k in (first, j)]
            for k in body[mask(pc.not_equal(*cells))][:1]:
                grid.refuse(
                    header,
                    f"names {names.count(name)} columns {name!r}, which differ in {grid.word} "
                    f"{grid.lines[k]}. Rename them, or give `header=`.",
                )


def locate(
    grid: Grid, header: int | None, skip: Collection[int] | None, comment: str | None
) -> tuple[list[str], np.ndarray]:
    """A name for each column, "" if it has none, and the positions of the data's rows."""
    top, names, body = find_header(grid, header, skip, comment)
    body = _without_repeats(grid, body, top)
    body = _without_footer(grid, _without_comments(grid, body, names, comment), names)
    if not len(body):
        grid.refuse(top, f"has the header {listing(names, 5)}, but there are no rows below it.")
    _refuse_twins(grid, body, top, names)
    if skip is None:
        _refuse_units_and_totals(grid, body, len(names))
    _refuse_ragged(grid, body, top, len(names))
    return names + [""] * (grid.extent[body].max() - len(names)), body
