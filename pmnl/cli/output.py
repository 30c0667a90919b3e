"""The folder that a command writes to."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pmnl.files import replacing, writing

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

_DPI = 200


def add_arguments(parser: argparse.ArgumentParser, default: str | None) -> None:
    """Add ``--out``, which is required if it has no default, and ``--format``."""
    parser.add_argument(
        "--out",
        type=Path,
        default=default,
        required=default is None,
        metavar="DIR",
        help="the folder to write to; only this command's own files in it are replaced"
        + (" (default: %(default)s)" if default else ""),
    )
    parser.add_argument(
        "--format", choices=["png", "pdf", "svg"], default="png", help="of figures (default: png)"
    )


class Output:
    """Writes each file whole or not at all. A folder that cannot be written is refused at once."""

    def __init__(self, arguments: argparse.Namespace):
        self.folder, self.format = arguments.out, arguments.format
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.folder).close()

    def _write(self, name: str, fill: Callable[[Any], Any]) -> None:
        path = self.folder / name
        with replacing(path) as draft, draft.open("wb") as file:
            fill(file)
        print(f"Wrote {path}")

    def figure(self, stem: str, figure: "Figure") -> None:
        name = f"{stem}.{self.format}"
        self._write(name, lambda file: figure.savefig(file, format=self.format, dpi=_DPI))

    def table(self, stem: str, table: "DataFrame") -> None:
        self._write(
            f"{stem}.csv", lambda file: table.to_csv(file, index=False, lineterminator="\n")
        )
