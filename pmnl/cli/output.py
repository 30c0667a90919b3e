"""The folder that a command writes to."""

import argparse
import os
import secrets
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pmnl.errors import InputError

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


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"Cannot write to {path}: {reason or error}.") from None


class Output:
    """Writes each file whole or not at all. A folder that cannot be written is refused at once."""

    def __init__(self, arguments: argparse.Namespace):
        self.folder, self.format = arguments.out, arguments.format
        with _writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.folder).close()

    def _write(self, name: str, fill: Callable[[Any], Any]) -> None:
        path, draft = self.folder / name, self.folder / f".{name}.{secrets.token_hex(8)}"
        with _writing(path):
            try:
                with draft.open("xb") as file:
                    fill(file)
                    file.flush()
                    os.fsync(file.fileno())
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
        print(f"Wrote {path}")

    def figure(self, stem: str, figure: "Figure") -> None:
        name = f"{stem}.{self.format}"
        self._write(name, lambda file: figure.savefig(file, format=self.format, dpi=_DPI))

    def table(self, stem: str, table: "DataFrame") -> None:
        self._write(
            f"{stem}.csv", lambda file: table.to_csv(file, index=False, lineterminator="\n")
        )
