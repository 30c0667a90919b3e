"""Find a workbook's formulas that no spreadsheet has worked out, as when a script wrote them.

calamine gives a formula's saved value, and cannot tell one that has none from an empty cell.
"""

import posixpath
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element, fromstring, iterparse
from zipfile import ZipFile, is_zipfile

_EXCEL, _OPEN_DOCUMENT = "xl/workbook.xml", "content.xml"
_CHUNK, _OVERLAP = 2**22, 64  # bytes searched at once, and enough to hold a tag between two

# A row's number, and a formula in it.
Formula = tuple[int, str]


def _name(tag: str) -> str:
    return tag.rpartition("}")[2]


def _attributes(element: Element) -> dict[str, str]:
    return {_name(key): value for key, value in element.items()}


def _mentions(archive: ZipFile, part: str, pattern: bytes) -> bool:
    """A search of the bytes takes a fraction of the time that parsing them does."""
    with archive.open(part) as file:
        tail = b""
        for chunk in iter(partial(file.read, _CHUNK), b""):
            if re.search(pattern, tail + chunk):
                return True
            tail = chunk[-_OVERLAP:]
    return False


def _sheet_part(archive: ZipFile, book: Element, sheet: str) -> str:
    sheets = {s.get("name"): _attributes(s)["id"] for s in book.iterfind("{*}sheets/{*}sheet")}
    links = fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = {link.get("Id"): link.attrib["Target"] for link in links}[sheets[sheet]]
    return posixpath.normpath(posixpath.join("/xl", target)).lstrip("/")


def _in_excel(archive: ZipFile, sheet: str) -> Iterator[Formula]:
    book = fromstring(archive.read(_EXCEL))
    part = _sheet_part(archive, book, sheet)
    if not _mentions(archive, part, rb"</(\w+:)?f>"):
        return
    # XlsxWriter saves 0 for every formula, and asks the spreadsheet to calculate on loading.
    asks = any(s.get("fullCalcOnLoad") in ("1", "true") for s in book.iterfind("{*}calcPr"))
    zeros: list[Formula] = []
    number = 0
    with archive.open(part) as file:
        for _, row in iterparse(file):
            if _name(row.tag) != "row":
                continue
            number, space = int(row.get("r", number + 1)), row.tag.removesuffix("row")
            for cell in row:
                if (formula := cell.findtext(space + "f")) is None:
                    continue
                value = cell.findtext(space + "v")
                empty_text = cell.get("t") == "inlineStr" or (cell.get("t"), value) == ("str", "")
                if not (value or empty_text):
                    yield number, f"={formula}"
                elif asks := asks and value == "0":
                    zeros.append((number, f"={formula}"))
            row.clear()
    yield from zeros if asks else ()


def _in_open_document(archive: ZipFile, sheet: str) -> Iterator[Formula]:
    if not _mentions(archive, _OPEN_DOCUMENT, rb":formula="):
        return
    chosen, number = False, 1
    with archive.open(_OPEN_DOCUMENT) as file:
        for event, element in iterparse(file, ("start", "end")):
            if (event, _name(element.tag)) == ("start", "table"):
                chosen, number = _attributes(element).get("name") == sheet, 1
            elif (event, _name(element.tag)) == ("end", "table-row"):
                for cell in element if chosen else ():
                    given = _attributes(cell)
                    if "formula" in given and "value-type" not in given and not len(cell):
                        yield number, given["formula"].removeprefix("of:")
                number += int(_attributes(element).get("number-rows-repeated", 1))
                element.clear()


def without_values(path: Path, sheet: str) -> Iterator[Formula]:
    """Those of one sheet of an xlsx, xlsm or ods file."""
    if is_zipfile(path):
        with ZipFile(path) as archive:
            if _EXCEL in archive.namelist():
                yield from _in_excel(archive, sheet)
            elif _OPEN_DOCUMENT in archive.namelist():
                yield from _in_open_document(archive, sheet)
