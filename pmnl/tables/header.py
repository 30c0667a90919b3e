"""Find the row of a file that names the columns."""

from collections import Counter
from collections.abc import Collection

import numpy as np

from pmnl.errors import DataError, InputError, listing
from pmnl.tables.cells import is_value
from pmnl.tables.grid import Grid

SAMPLE = 200


def filled(row: list[str]) -> set[int]:
    return {j for j, cell in enumerate(row) if cell}


def is_words(row: list[str]) -> bool:
    return not any(map(is_value, row))


def _is_remark(row: list[str], comment: str) -> bool:
    """A comment, NONMEM's title, or a detail such as "Exported by:"."""
    return " ".join(row).startswith((comment, "TABLE NO.")) or row[0].endswith(":")


def _names(grid: Grid, position: int) -> list[str]:
    """A row's cells as names, without the # that hides a header from NONMEM."""
    first, *rest = grid.row(position)
    if first == "#" and grid.sep == " ":
        return rest
    return [first.lstrip("# ") or first, *rest]


def _likeliest(grid: Grid, positions: np.ndarray, comment: str) -> int:
    """The first row that names the columns in use, unless a fuller or detached one follows."""
    rows = {k: grid.row(k) for k in positions[:SAMPLE]}
    plain = [k for k, row in rows.items() if not _is_remark(row, comment)] or list(rows)
    later = [k for k in plain if not is_words(rows[k])] or plain
    later = later[len(later) // 2 :]
    counts = Counter(j for k in later for j in filled(rows[k]))
    used = {j for j, count in counts.items() if 2 * count > len(later)}
    used -= {min(used)} if len(used) > 1 else set()  # row labels often have no name
    usual = Counter(sorted(grid.fields[later], reverse=True)).most_common(1)[0][0]

    def fits(k: int) -> bool:
        names = _names(grid, k)
        return used <= filled(names) and (grid.sep != " " or len(names) == usual)

    found = next(filter(fits, plain), plain[0])
    for k in plain[plain.index(found) :]:
        if is_value(rows[k][0]) or sum(map(is_value, rows[k])) > 1:
            break
        fuller = len(filled(rows[k])) > len(filled(rows[found])) + (not rows[found][0])
        detached = k > 0 and grid.extent[k - 1] == 0 and k - 2 != found
        detached = detached and not is_words(rows.get(k + 1, []))
        if fits(k) and is_words(rows[k]) and (fuller or detached or not is_words(rows[found])):
            found = k
    if is_words(rows[found]):
        return found
    for k in reversed([k for k in rows if k < found and k not in plain]):
        if fits(k) and is_words(_names(grid, k)):
            return k
    if found != plain[0] or all(is_value(cell) for cell in rows[found] if cell):
        grid.refuse(
            found,
            f"holds {listing(rows[found], 5)}, and no {grid.word} above it names each column. Add "
            "the names, or give their place as `header=`, or the right `sep=`.",
        )
    return found


def _refuse_doubtful(grid: Grid, positions: np.ndarray, top: int, comment: str) -> None:
    """If a row of data were taken for the header, it and the rows above would be lost."""
    heading, below = grid.row(top), positions[positions > top][:SAMPLE]
    lengths = {grid.fields[k] for k in (top, *below[:1])}
    above = [
        k
        for k in positions[positions < top]
        if not _is_remark(row := grid.row(k), comment)
        and grid.fields[k] in lengths
        and len(filled(row)) > max(1, len(filled(heading)) / 2)
    ]
    remedy = "Give the place of the names as `header=`, or add them."
    if above and not (len(above) == 1 and above[0] < top - 1 and is_words(grid.row(above[0]))):
        grid.refuse(
            above[0],
            f"holds {listing(grid.row(above[0]), 5)}, and {grid.word} {grid.lines[top]} "
            f"{listing(heading, 5)}. Either could begin a table. {remedy}",
        )
    if not is_words(heading):  # as in id,0,7
        words = [(j, cell) for j, cell in enumerate(heading) if cell and not is_value(cell)]
        rows = [row for k in below if (row := grid.row(k)) != heading]
        if any(row[j : j + 1] == [cell] for row in rows for j, cell in words):
            grid.refuse(top, f"holds {listing(heading, 5)}, which looks like data. {remedy}")


def find_header(
    grid: Grid, header: int | None, skip: Collection[int] | None, comment: str | None
) -> tuple[int, list[str], np.ndarray]:
    """The header's position, its names, and the positions of the rows below it."""
    if not grid.extent.any():
        raise DataError(f"There is nothing in {grid.source}.")
    for line in (line for line in skip or () if not 1 <= line <= grid.lines[-1]):
        raise InputError(f"`skip` names {grid.word} {line}; they run from 1 to {grid.lines[-1]}.")
    positions = np.flatnonzero((grid.extent > 0) & ~np.isin(grid.lines, list(skip or ())))
    if not len(positions):
        raise InputError(f"`skip` leaves nothing of {grid.source}.")
    if header is None:
        top = _likeliest(grid, positions, comment or "#")
        _refuse_doubtful(grid, positions, top, comment or "#")
    elif header in grid.lines[positions]:
        top = int(np.searchsorted(grid.lines, header))
    else:
        raise InputError(f"header={header}, but {grid.source} has nothing in that {grid.word}.")
    return top, _names(grid, top), positions[positions > top]
