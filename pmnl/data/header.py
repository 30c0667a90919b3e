"""Find the table among a file's rows: its header, and which rows are data."""

import re
from collections import Counter
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pmnl.data.cells import is_value
from pmnl.data.grid import Grid, mask
from pmnl.errors import DataError, InputError, listing

_SAMPLE = 200
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|mean|average|median|sd)\W*", re.IGNORECASE)


def _filled(row: list[str]) -> set[int]:
    return {j for j, cell in enumerate(row) if cell}


def _is_words(row: list[str]) -> bool:
    return not any(map(is_value, row))


def _names(grid: Grid, position: int) -> list[str]:
    """A row's cells as names, without the # that hides a header from NONMEM."""
    first, *rest = grid.row(position)
    if first == "#" and grid.sep == " ":
        return rest
    return [first.lstrip("# ") or first, *rest]


def _find_header(grid: Grid, positions: np.ndarray, comment: str) -> int:
    """The first row that names the columns in use, unless a fuller or detached one follows."""
    rows = {k: grid.row(k) for k in positions[:_SAMPLE]}
    plain = [k for k, row in rows.items() if not row[0].startswith((comment, "TABLE NO."))]
    plain = [k for k in plain if not rows[k][0].endswith(":")] or list(rows)  # "Exported by:"
    later = [k for k in plain if not _is_words(rows[k])] or plain
    later = later[len(later) // 2 :]
    counts = Counter(j for k in later for j in _filled(rows[k]))
    used = {j for j, count in counts.items() if 2 * count > len(later)}
    used -= {min(used)} if len(used) > 1 else set()  # row labels often have no name
    usual = Counter(sorted(grid.fields[later], reverse=True)).most_common(1)[0][0]

    def fits(k: int) -> bool:
        names = _names(grid, k)
        return used <= _filled(names) and (grid.sep != " " or len(names) == usual)

    found = next(filter(fits, plain), plain[0])
    for k in plain[plain.index(found) :]:
        if is_value(rows[k][0]) or sum(map(is_value, rows[k])) > 1:
            break
        fuller = len(_filled(rows[k])) > len(_filled(rows[found])) + (not rows[found][0])
        detached = k > 0 and grid.extent[k - 1] == 0 and k - 2 != found
        detached = detached and not _is_words(rows.get(k + 1, []))
        if fits(k) and _is_words(rows[k]) and (fuller or detached or not _is_words(rows[found])):
            found = k
    if _is_words(rows[found]):
        return found
    for k in reversed([k for k in rows if k < found and k not in plain]):
        if fits(k) and _is_words(_names(grid, k)):
            return k
    if found != plain[0] or all(is_value(cell) for cell in rows[found] if cell):
        grid.refuse(
            found,
            f"holds {listing(rows[found], 5)}, and no {grid.word} above it names each column. Add "
            "the names, or give their place as `header=`, or the right `sep=`.",
        )
    return found


def _is_numeric(cells: pa.Array) -> bool:
    """Whether the first of these cells are mostly values."""
    sample = [cell for cell in cells[:_SAMPLE].to_pylist() if cell]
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
    lead = min(_filled(heading))
    first = grid.column(lead, body)
    dropped = mask(pc.starts_with(first, "TABLE NO."))
    for k in np.flatnonzero(mask(pc.is_in(first, pa.array(["TABLE", heading[lead]])))):
        row = grid.row(body[k])
        dropped[k] = row == heading or row[:2] == ["TABLE", "NO."]
    for k in body[1:][dropped[:-1] & ~dropped[1:]]:
        if _is_words(row := grid.row(k)) and _is_numeric(first):
            grid.refuse(k, f"starts another table, of {listing(row, 5)}. Give each its own file.")
    return body[~dropped]


def _without_footer(grid: Grid, body: np.ndarray, names: list[str]) -> np.ndarray:
    """Leave out notes below the data, but never a row that has a measurement."""
    start, width = max(len(body) - _SAMPLE, 1), len(names)
    lead = min(_filled(names)) if len(body) and not grid.row(body[0])[0] else 0  # a margin
    numeric, end = _is_numeric(grid.column(lead, body[: max(start, len(body) // 2)])), len(body)
    for k in range(len(body) - 1, start - 1, -1):
        row = grid.row(body[k])
        row = row[min(lead, *_filled(row)) :]
        short, detached = grid.fields[body[k]] < width, not grid.extent[body[k] - 1]
        labelled = ":" in row[0] or row[0].count(" ") > 1
        if width - lead == 1 or not row[0] or is_value(row[0]):
            break
        if len(row) == 1:
            note = short or numeric or detached or labelled
        elif short or grid.extent[body[k]] > width:
            note = _is_words(row) or labelled or (detached and numeric)
        else:
            note = numeric and (labelled or detached) and _is_words(row)
        if not note:
            break
        end = k
    return body[:end]


def _refuse_units_and_totals(grid: Grid, body: np.ndarray, width: int) -> None:
    if len(body) < 2:
        return

    def refuse(k: int, what: str) -> None:
        remedy = f"Give skip=[{grid.lines[k]}] to leave it out, or skip=[] if it is data."
        grid.refuse(k, f"holds {listing(grid.row(k), 5)}, which looks like {what}. {remedy}")

    top, below = grid.row(body[0]), body[1:_SAMPLE]
    if (
        width > 1
        and _is_words(top)
        and any(_is_numeric(grid.column(j, below)) for j in _filled(top))
    ):
        refuse(body[0], "units, or a header for `header=`")
    for k in body[1:][-5:]:
        row = grid.row(k)
        j = min(_filled(row))
        if _TOTAL.fullmatch(row[j]) and pc.equal(grid.column(j, body), row[j]).true_count == 1:
            refuse(k, "a summary of the rows above")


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


def locate(
    grid: Grid, header: int | None, skip: Collection[int] | None, comment: str | None
) -> tuple[list[str], np.ndarray]:
    """A name for each column, "" if it has none, and the positions of the data's rows."""
    if not grid.extent.any():
        raise DataError(f"There is nothing in {grid.source}.")
    for line in (line for line in skip or () if not 1 <= line <= grid.lines[-1]):
        raise InputError(f"`skip` names {grid.word} {line}; they run from 1 to {grid.lines[-1]}.")
    positions = np.flatnonzero((grid.extent > 0) & ~np.isin(grid.lines, list(skip or ())))
    if not len(positions):
        raise InputError(f"`skip` leaves nothing of {grid.source}.")
    if header is None:
        top = _find_header(grid, positions, comment or "#")
    elif header in grid.lines[positions]:
        top = int(np.searchsorted(grid.lines, header))
    else:
        raise InputError(f"header={header}, but {grid.source} has nothing in that {grid.word}.")
    names = _names(grid, top)
    for name, count in Counter(filter(None, names)).most_common(1):
        if count > 1:
            grid.refuse(top, f"names {count} columns {name!r}. Rename them, or give `header=`.")
    body = _without_repeats(grid, positions[positions > top], top)
    body = _without_footer(grid, _without_comments(grid, body, names, comment), names)
    if not len(body):
        grid.refuse(top, f"has the header {listing(names, 5)}, but there are no rows below it.")
    if skip is None:
        _refuse_units_and_totals(grid, body, len(names))
    _refuse_ragged(grid, body, top, len(names))
    return names + [""] * (grid.extent[body].max() - len(names)), body
