"""New data sets made of whole individuals, drawn with replacement."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from pmnl.data.groups import Grouping
from pmnl.errors import InputError
from pmnl.likelihood.data_model import DataModel
from pmnl.mixed.clusters import Clusters, individuals

_INSTEAD = ' Use kind="parametric".'


def _label_columns(dm: DataModel, clusters: Clusters) -> list[Hashable]:
    """Columns whose relabelling makes each copy of a cluster new to every grouping."""
    read = {dm.table.key(feature.column) for feature in dm.features}
    chosen: list[Hashable] = []
    for grouping in clusters.groupings:
        free = [key for key in map(dm.table.key, grouping.columns) if key not in read]
        if not free:
            raise InputError(
                f"The formulas use {grouping.name} as a covariate, so its levels are not "
                f"interchangeable and cannot be resampled.{_INSTEAD}"
            )
        if set(free).isdisjoint(chosen):
            chosen.append(free[0])
    return chosen


def _copy_labels(grouping: Grouping, rows: np.ndarray, earlier: np.ndarray) -> pd.Categorical:
    """The data's own labels, so that messages can name them: 3, and then "3 (copy 2)".

    `earlier` counts, for each of `rows`, the copies of its cluster that were drawn before.
    """
    own, codes = grouping.codes[rows], np.full(len(rows), -1)
    codes[own >= 0], pairs = pd.factorize((earlier * grouping.count + own)[own >= 0])
    copies, levels = np.divmod(pairs, grouping.count)
    labels = [
        f"{label} (copy {copy + 1})" if copy else label
        for copy, label in zip(copies.tolist(), grouping.labels[levels], strict=True)
    ]
    return pd.Categorical.from_codes(codes, pd.Index(labels, dtype=object))


class Resampler:
    """Draws as many clusters as each stratum has. With no individuals, the clusters are rows."""

    def __init__(self, dm: DataModel, stratify: Hashable | None):
        clusters, table = Clusters(dm, individuals(dm)), dm.table
        clusters.require_several("A bootstrap by individual", _INSTEAD)
        if dm.model.graph.systems and not individuals(dm):
            raise InputError(f"One individual's rows in an ODE cannot be resampled.{_INSTEAD}")
        self.dm, self.name, self.count = dm, clusters.name, clusters.count
        self._labels = {c: Grouping(table, (c,)) for c in _label_columns(dm, clusters)}
        rows = np.flatnonzero(clusters.codes >= 0)
        self._rows = rows[np.argsort(clusters.codes[rows], kind="stable")]
        self._sizes = np.bincount(clusters.codes[rows])
        self._firsts = np.cumsum(self._sizes) - self._sizes
        strata = np.zeros(self.count, int)
        if stratify is not None:
            table.require(stratify, rows)
            codes = pd.factorize(table.column(stratify))[0]
            strata = codes[self._rows[self._firsts]]
            varies = rows[codes[rows] != strata[clusters.codes[rows]]]
            remedy = f"To stratify by it, it must be constant within {self.name}."
            table.refuse(stratify, varies, "changes to {value}", remedy)
        self.strata = [np.flatnonzero(strata == stratum) for stratum in np.unique(strata)]
        if len(self.strata) == self.count:
            raise InputError(f"Each level of {stratify!r} has one {self.name}: none would vary.")

    def __call__(self, generator: np.random.Generator) -> DataModel:
        drawn = np.concatenate([generator.choice(s, len(s)) for s in self.strata])
        sizes = self._sizes[drawn]
        copies = np.repeat(np.arange(self.count), sizes)
        offsets = self._firsts[drawn] - (np.cumsum(sizes) - sizes)
        rows = self._rows[np.arange(len(copies)) + offsets[copies]]
        frame = self.dm.table.frame.take(rows)
        earlier = pd.Series(drawn).groupby(drawn).cumcount().to_numpy()[copies]
        for column, grouping in self._labels.items():
            frame[column] = _copy_labels(grouping, rows, earlier)
        return self.dm.with_data(frame)
