"""The levels of a grouping column, or of several that nest."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from pmnl.data.table import Table


def _keys(table: Table, columns: tuple[Hashable, ...]) -> tuple[np.ndarray, pd.Index]:
    """The rows that have every column filled in, and their labels."""
    for column in columns:
        table.refuse_merged(column)
    rows = np.flatnonzero(~np.logical_or.reduce([table.is_empty(c) for c in columns]))
    arrays = [table.column(column).to_numpy()[rows] for column in columns]
    return rows, pd.MultiIndex.from_arrays(arrays) if len(arrays) > 1 else pd.Index(arrays[0])


class Grouping:
    """`labels` in order of appearance, and as `codes` each row's position among them, or -1."""

    def __init__(self, table: Table, columns: tuple[Hashable, ...]):
        columns = tuple(map(table.key, columns))
        self.columns, self.name = columns, ":".join(map(str, columns))
        rows, keys = _keys(table, columns)
        found, labels = keys.factorize()
        self.labels = labels.set_names(list(columns))
        self.count = len(labels)
        self.codes = np.full(table.rows, -1)
        self.codes[rows] = found

    def find(self, table: Table) -> np.ndarray:
        """The same positions for another table: -1 for a new level, or if it lacks a column."""
        codes = np.full(table.rows, -1)
        if all(column in table for column in self.columns):
            rows, keys = _keys(table, self.columns)
            codes[rows] = self.labels.get_indexer(keys)
        return codes

    def describe(self, level: int) -> str:
        label = self.labels[level]
        parts = label if len(self.columns) > 1 else [label]
        return ", ".join(f"{c} {part}" for c, part in zip(self.columns, parts, strict=True))

    def is_within(self, other: "Grouping") -> bool:
        """Whether each level here meets only one level of `other`."""
        both = (self.codes >= 0) & (other.codes >= 0)
        parent = np.zeros(self.count, int)
        parent[self.codes[both]] = other.codes[both]
        return bool((parent[self.codes[both]] == other.codes[both]).all())
