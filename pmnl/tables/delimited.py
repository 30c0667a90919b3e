"""Split a text file into cells."""

import csv
import io
import re
from codecs import BOM_BE, BOM_LE
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from pmnl.errors import DataError, InputError
from pmnl.tables.cells import is_value
from pmnl.tables.grid import Grid, check_size

MOST_BYTES = 500_000_000
_SAMPLE = 200
_DECLARED = re.compile(r'"?sep=(.)"?[,;\t]*\n', re.IGNORECASE)


def _text(path: Path, encoding: str | None) -> str:
    with path.open("rb") as file:  # a byte-order mark declares the encoding
        encoding = encoding or ("utf-16" if file.read(2) in (BOM_LE, BOM_BE) else "utf-8-sig")
    remedy = 'Give its `encoding=`, such as "cp1252" or "utf-16-le", or save it as UTF-8.'
    try:
        text = path.read_text(encoding)
    except LookupError:
        raise InputError(f"There is no text encoding {encoding!r}.") from None
    except UnicodeError as error:
        raise DataError(f"{path.name} is not {encoding} text ({error}). {remedy}") from None
    if "\0" in text:
        raise DataError(f"{path.name} has zero bytes, so it is not {encoding} text. {remedy}")
    return text.removeprefix("\ufeff")


def _split(line: str, sep: str) -> list[str]:
    line = " ".join(line.split()) if sep == " " else line
    try:
        return next(csv.reader([line], delimiter=sep, skipinitialspace=True), [])
    except csv.Error:  # a cell is longer than that module allows
        return line.split(sep)


def _commonest(rows: list[list[str]]) -> tuple[int, int]:
    """The usual number of cells in rows that have several, and how many rows have it."""
    counts = Counter(len(row) for row in reversed(rows) if len(row) > 1)
    return counts.most_common(1)[0] if counts else (1, 0)


def _separator(sample: list[str]) -> str:
    """The character that splits most lines alike."""
    votes = {sep: _commonest([_split(line, sep) for line in sample])[1] for sep in "\t;|,"}
    # Titles and names have spaces too, so only lines with numbers count, and one for their header.
    spaced = [
        row
        for row in (_split(line, " ") for line in sample if not line.startswith("#"))
        if any(map(is_value, row)) and all(is_value(c) or not re.search("[,;|]", c) for c in row)
    ]
    votes[" "] = (count := _commonest(spaced)[1]) and count + 1
    return max(votes, key=votes.__getitem__) if any(votes.values()) else ","


def _single_spaced(text: str) -> str:
    if not any(gap in text for gap in ("  ", "\t", "\n ", " \n")) and text[0] != " ":
        return text
    lines = pc.ascii_trim_whitespace(pc.split_pattern(pa.array([text]), "\n").flatten())
    joined = pc.binary_join(pc.ascii_split_whitespace(lines), " ")
    return pc.binary_join(pa.ListArray.from_arrays([0, len(joined)], joined), "\n")[0].as_py()


def _by_record(text: str, source: str, sep: str) -> Grid:
    """Follows quoted cells across lines, and notices a quote that is never closed."""
    reader = csv.reader(io.StringIO(text), delimiter=sep, skipinitialspace=True, strict=True)
    rows, lines = [], [1]
    try:
        for row in reader:
            rows.append(row)
            lines.append(reader.line_num + 1)
    except csv.Error as error:
        raise DataError(
            f"Line {lines[-1]} of {source} has a quote that does not close where its cell ends "
            f'({error}). Close it, and double any quote inside a cell: "5"" pot".'
        ) from None
    return Grid(source, sep, lines[:-1], rows)


def _by_line(text: str, source: str, sep: str, sample: list[str]) -> Grid | None:
    """Much faster, if each line is one row."""
    others: dict[int, list[str]] = {}

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        others[row.number] = _split(row.text, sep)
        return "skip"

    names = [str(j) for j in range(_commonest([_split(line, sep) for line in sample])[0])]
    # R quotes all its text, which tells a group named "NA" from a missing one.
    quoted = re.fullmatch(f'"[^"]*"({re.escape(sep)}"[^"]*")+', sample[0]) is not None
    content = text.encode()
    table = arrow_csv.read_csv(
        pa.py_buffer(content),
        arrow_csv.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=names),
        arrow_csv.ParseOptions(
            delimiter=sep,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        arrow_csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(names, pa.string()),
            null_values=["NA"],
            strings_can_be_null=quoted,
            quoted_strings_can_be_null=False,
        ),
    )
    count, odd = len(table) + len(others), np.array(list(others), int)
    if '"' in text and count != np.count_nonzero(np.frombuffer(content, np.uint8) == ord("\n")):
        return None
    if len(table) and any("\n" in (column[-1].as_py() or "") for column in table.columns):
        return None  # the file ends inside quotes
    lines = np.concatenate([np.delete(np.arange(1, count + 1), odd - 1), odd])
    block = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]
    if not text.isascii() or any(space in text for space in {" ", "\t"} - {sep}):
        block = [pc.utf8_trim_whitespace(column) for column in block]
    return Grid(source, sep, lines, list(others.values()), block)


def read_text(path: Path, sep: str | None, encoding: str | None) -> Grid:
    check_size(path, MOST_BYTES)
    text = _text(path, encoding)
    text = text if text.endswith("\n") else text + "\n"
    if declared := _DECLARED.match(text):
        sep, text = sep or declared[1], text[declared.end() - 1 :]
    lines = (found[0] for found in re.finditer(r"[^\n]+", text) if found[0].strip())
    sample = [line for _, line in zip(range(_SAMPLE), lines, strict=False)]
    if not sample:
        raise DataError(f"{path.name} is empty.")
    sep = sep or _separator(sample)
    if not sep.isascii() or sep in '"\r\n':
        raise InputError(f"{sep!r} cannot separate cells. Give another `sep=`.")
    text = _single_spaced(text) if sep == " " else text
    padded = '"' in text and f'{sep} "' in text  # Arrow would take such a quote for text
    grid = None if padded else _by_line(text, path.name, sep, sample)
    return grid or _by_record(text, path.name, sep)
