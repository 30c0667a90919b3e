"""Frames from other libraries, and the matching of column names."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import pandas as pd
import pyarrow as pa

from pmnl.errors import DataError, listing

# The key in a frame's `attrs` under which `read_table` notes cells that became one number.
MERGED = "read as one number"


def as_frame(data: Any) -> pd.DataFrame:
    """A pandas frame from a dict of columns, or from whatever offers an Arrow stream."""
    if isinstance(data, pd.DataFrame):
        return data
    kind = type(data).__name__
    if hasattr(type(data), "collect"):
        raise DataError(f"A {kind} is a query, with no rows yet. Pass its .collect().")
    try:
        if isinstance(data, Mapping):
            return pd.DataFrame(data)
        if hasattr(data, "__arrow_c_stream__"):
            # Whole numbers with gaps stay whole, as floats would merge long IDs.
            return pa.table(data).to_pandas(integer_object_nulls=True, date_as_object=False)
    except (ValueError, TypeError, pa.ArrowException) as error:
        raise DataError(f"This {kind} is not a table of columns: {error}") from None
    raise DataError(
        f"The data must be a pandas DataFrame, a Polars DataFrame or an Arrow table, not {kind}. "
        "To read a file, use nl.read_table(path)."
    )


def spelling(label: Any) -> str:
    """A label as text, in which 12.0 is 12."""
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def folded(name: Hashable) -> Hashable:
    return name.strip().casefold() if isinstance(name, str) else name


class Names:
    """Finds columns by name: exactly, or else in any letter case and with any spaces around.

    Names that fold to one of `strict` match only exactly.
    """

    def __init__(self, columns: Iterable[Hashable], strict: frozenset = frozenset()):
        self._alike: dict[Hashable, list[Hashable]] = {}
        for column in dict.fromkeys(columns):
            self._alike.setdefault(folded(column), []).append(column)
        self.strict = strict

    @property
    def twins(self) -> frozenset:
        """The folded names, such as that of `t` and `T`, whose case is known to matter."""
        return self.strict | {name for name, alike in self._alike.items() if len(alike) > 1}

    def find(self, name: Hashable) -> Hashable | None:
        alike = self._alike.get(folded(name), [])
        if name in alike:
            return name
        if not alike or folded(name) in self.strict:
            return None
        if len(alike) > 1:
            raise DataError(f"Both {listing(alike)} could be the column {name!r}. Rename one.")
        return alike[0]
