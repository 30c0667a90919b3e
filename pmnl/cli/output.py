"""The folder that a command writes to."""

import argparse
import os
import re
from collections.abc import Callable, Iterable
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pmnl.cli import console
from pmnl.errors import InputError, listing
from pmnl.files import check_writable, replacing, writing

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

DPI = 200
_FORMATS = ("png", "pdf", "svg")
_FORMULA = re.compile(r"\s*[=+\-@]|\t")
_NUMBER = re.compile(r"[+-]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")


def add_arguments(parser: argparse.ArgumentParser, default: str | None) -> None:
    """Add ``--out``, which is required if it has no default, and the options that go with it."""
    add = parser.add_argument_group("results").add_argument
    add(
        "--out",
        type=Path,
        default=default,
        required=default is None,
        metavar="DIR",
        help="the folder to write to" + (" (default: %(default)s)" if default else ""),
    )
    add(
        "--overwrite",
        action="store_true",
        help="remove this command's earlier results from it; other files stay",
    )
    add("--format", choices=_FORMATS, default="png", help="of figures (default: png)")


def names(tables: Iterable[str], figures: Iterable[str], others: Iterable[str] = ()) -> str:
    """A pattern for every file that a command can write, from patterns for their stems."""
    csv, images = rf"({'|'.join(tables)})\.csv", rf"({'|'.join(figures)})\.({'|'.join(_FORMATS)})"
    return "|".join([csv, images, *others])


def _inert(value: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(value, str):
        return value
    text = re.sub(r"\r\n?", "\n", value)  # unquoted, a carriage return would start a row
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def as_csv(table: "DataFrame") -> bytes:
    table = table.rename(columns=_inert)
    for k, dtype in enumerate(table.dtypes):
        if dtype.kind not in "biufc":
            table.isetitem(k, table.iloc[:, k].astype(object).map(_inert))
    return table.to_csv(index=False, lineterminator="\n").encode(errors="backslashreplace")


def as_image(figure: "Figure", kind: str) -> bytes:
    image = BytesIO()
    figure.savefig(image, format=kind, dpi=DPI)
    return image.getvalue()


class Output:
    """Writes each file whole or not at all, and never beside the results of an earlier run.

    `own` matches the names that the command can write. What would stop it is refused at once, but
    the folder is not touched until there is something to put in it.
    """

    def __init__(self, arguments: argparse.Namespace, own: str, inputs: Iterable[Path] = ()):
        self.folder, self.format = arguments.out.expanduser(), arguments.format
        self._own, self._overwrite, self._inputs = own, arguments.overwrite, list(inputs)
        self.written: list[str] = []
        with writing(self.folder):
            nearest = next(p for p in (self.folder, *self.folder.parents) if os.path.lexists(p))
            check_writable(nearest)
            self._earlier()

    def _earlier(self) -> list[Path]:
        """The files of an earlier run, if they may be removed."""
        present = list(self.folder.iterdir()) if self.folder.is_dir() else []
        own = {n for path in present if re.fullmatch(self._own, n := path.name.lower())}
        # Some file systems take FITS.PNG for fits.png.
        found = [self.folder / name for name in sorted(own) if os.path.lexists(self.folder / name)]
        for path in found:
            if path.is_dir() or (path.exists() and any(map(path.samefile, self._inputs))):
                what = "a folder" if path.is_dir() else "an input"
                raise InputError(f"{path} is {what}, but has a result's name. Give another --out.")
        if found and not self._overwrite:
            raise InputError(
                f"{self.folder} already holds {listing((path.name for path in found), 6)}. Give "
                "another --out, or --overwrite to replace the earlier results."
            )
        return found

    def fill(self, name: str, writer: Callable[[Path], Any]) -> None:
        """Have `writer` make a file, which it must do atomically.

        An earlier run's results go only once the first new one is whole.
        """
        assert re.fullmatch(self._own, name), name
        console.stop_if_interrupted()
        with writing(self.folder):
            earlier = [] if self.written else self._earlier()
            self.folder.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(path := self.folder / name) and path not in earlier:
            raise InputError(f"{path} appeared during this run, and is left as it is.")
        writer(path)
        self.written.append(name)
        for old in set(earlier) - {path}:
            with writing(old):
                old.unlink(missing_ok=True)

    def write(self, name: str, content: bytes) -> None:
        def writer(path: Path) -> None:
            with replacing(path) as draft:
                draft.write_bytes(content)

        self.fill(name, writer)

    def figure(self, stem: str, figure: "Figure") -> None:
        self.write(f"{stem}.{self.format}", as_image(figure, self.format))

    def table(self, stem: str, table: "DataFrame") -> None:
        self.write(f"{stem}.csv", as_csv(table))

    def finish(self, converged: bool) -> int:
        """Say what was written, and give the exit status."""
        console.show(f"Wrote {', '.join(self.written)} to {self.folder}.", end="\n")
        return console.SUCCESS if converged else console.NOT_CONVERGED
