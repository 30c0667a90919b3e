"""A file's cells as text, before anything is known about what they mean."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pmnl.errors import DataError


def check_size(path: Path, most: int) -> None:
    if (size := path.stat().st_size) > most:
        raise DataError(
            f"{path.name} has {size / 1e6:,.0f} MB, and the limit is {most / 1e6:,.0f} MB. Read "
            "the rows that you need with pandas or Polars, and pass that frame."
        )


def mask(flags: Any) -> np.ndarray:
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


class Grid:
    """Rows of trimmed cells. An empty cell is "", and one that is certainly missing is null.

    Rows come as `block`, the trimmed columns of those that have the usual length, and as `others`.
    `lines` numbers first the one kind and then the other; positions follow the file. `sep` is None
    for a sheet of a workbook.
    """

    def __init__(
        self,
        source: str,
        sep: str | None,
        lines: Any,
        others: Sequence[Sequence[str]],
        block: Sequence[pa.Array] = (),
    ):
        self.source, self.sep, self.word = source, sep, "line" if sep else "row"
        self._block = block
        self._others = [[cell.strip() for cell in row] for row in others]
        self._count = len(lines) - len(others)
        self._order = np.argsort(lines, kind="stable")
        self.lines = np.asarray(lines, int)[self._order]
        extent = np.zeros(len(lines), int)
        unsettled = np.ones(self._count, bool)
        for j in reversed(range(len(block))):
            ends = unsettled & ~mask(pc.equal(block[j], ""))
            extent[: self._count][ends], unsettled = j + 1, unsettled & ~ends
            if not unsettled.any():
                break
        extent[self._count :] = [
            next((j for j in range(len(row), 0, -1) if row[j - 1]), 0) for row in self._others
        ]
        fields = np.full(len(lines), len(block))
        fields[self._count :] = [len(row) for row in others]
        # How many cells each row has, without and with the empty ones at its end.
        self.extent, self.fields = extent[self._order], fields[self._order]

    def row(self, position: int) -> list[str]:
        """A row's cells, up to the last that is filled."""
        k, extent = self._order[position], self.extent[position]
        if k >= self._count:
            return self._others[k - self._count][:extent]
        return [
            column[k].as_py() if column[k].is_valid else "NA" for column in self._block[:extent]
        ]

    def column(self, j: int, positions: np.ndarray) -> pa.Array:
        cells = self._block[j] if j < len(self._block) else pa.repeat("", self._count)
        chosen = self._order[positions]
        if len(chosen) and chosen.max() >= self._count:
            rest = pa.array([row[j] if j < len(row) else "" for row in self._others], pa.string())
            cells = pa.concat_arrays([cells, rest])
        elif len(chosen) and chosen[-1] - chosen[0] + 1 == len(chosen):
            return cells.slice(chosen[0], len(chosen))
        return cells.take(chosen)

    def refuse(self, position: Any, problem: str) -> NoReturn:
        """`problem` continues a sentence whose subject is the row."""
        raise DataError(f"{self.word.title()} {self.lines[position]} of {self.source} {problem}")
