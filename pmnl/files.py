"""Write a file whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pmnl.errors import InputError


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's refusal into an error that names the path."""
    try:
        yield
    except OSError as error:
        blocked = isinstance(error, FileExistsError | NotADirectoryError)
        reason = "a file stands where a folder should" if blocked else error.strerror
        raise InputError(f"Cannot write to {path}: {reason or error}.") from None


def _draft_in(folder: Path) -> Path:
    return folder / f".pmnl-{secrets.token_hex(8)}"


def check_writable(folder: Path) -> None:
    """Raise `OSError` unless a file can be made there.

    It tries once. On Windows `tempfile` takes a refusal for a name in use, and tries without end.
    """
    draft = _draft_in(folder)
    try:
        draft.touch(exist_ok=False)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a draft to fill, which takes the place of `path` only if the block ends normally."""
    draft = _draft_in(path.parent)
    with writing(path):
        try:
            draft.touch(exist_ok=False)
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            if path.is_file():
                draft.chmod(path.stat().st_mode)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
