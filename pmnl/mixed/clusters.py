"""The sets of rows that are independent given the parameters, and each one's log-likelihood."""

from collections.abc import Hashable, Iterable
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from pmnl.backend.program import program
from pmnl.data.groups import Grouping
from pmnl.errors import InputError
from pmnl.likelihood.data_model import DataModel
from pmnl.mixed.integrals import Gaussian, Quadrature, Rule, Stretched
from pmnl.mixed.modes import Joint, adder

Columns = tuple[Hashable, ...]
_NODES = {1: 11, 2: 5, 3: 3}  # by the number of effects, for an integral at each of many draws
_STRETCHED_NODES = {1: 61, 2: 21}
_NUMBERS_AT_ONCE = 2**22  # draws times rows


def has_sequences(dm: DataModel) -> bool:
    """Whether some outcome's rows depend on each other."""
    return not all(outcome.independent for outcome in dm.model.outcomes.values())


def individuals(dm: DataModel) -> list[Columns]:
    """The grouping by individual, if there are several."""
    return [(dm.primary_id,)] if len(dm.individuals) > 1 else []


def ties(dm: DataModel) -> list[Columns]:
    """The groupings that keep together the rows which the model makes dependent."""
    if dm.effects is None:
        return individuals(dm) if has_sequences(dm) else []
    return [*individuals(dm), *(group.grouping.columns for group in dm.effects.groups)]


def observed_rows(dm: DataModel) -> np.ndarray:
    return np.unique(np.concatenate([found.rows for found in dm.observations.values()]))


def has_long_tails(dm: DataModel) -> bool:
    """Whether any effect's tails may be longer than a normal's."""
    return not all(effect.is_normal for effect in dm.model.graph.effects.values())


def rule_for_draws(dm: DataModel) -> Rule:
    """The best integral that is cheap enough to repeat a thousand times."""
    groups = dm.effects.groups if dm.effects else []
    width = len(groups[0].positions) if len(groups) == 1 else 0
    if has_long_tails(dm) and width in _STRETCHED_NODES:
        return Stretched(_STRETCHED_NODES[width])
    return Quadrature(_NODES[width]) if width in _NODES else Gaussian()


def _linked(groupings: list[Grouping]) -> np.ndarray:
    """A number for each row, shared by all rows that some chain of levels connects."""
    from scipy.sparse.csgraph import connected_components

    members = sparse.vstack([adder(g.codes + 1, g.count + 1)[1:] for g in groupings])
    graph = sparse.block_array([[None, members.T], [members, None]])
    return connected_components(graph, directed=False)[1][: members.shape[1]]


class Clusters:
    """The smallest sets that split no level of `groupings`, nor any rows that the model ties.

    `codes` gives each row's set among the `labels`, or -1 if that set has no observation. With
    nothing to tie them, the sets are the rows.
    """

    def __init__(self, dm: DataModel, groupings: Iterable[Columns] = ()):
        self.dm, table, observed = dm, dm.table, observed_rows(dm)
        self.groupings = [Grouping(table, c) for c in dict.fromkeys([*groupings, *ties(dm)])]
        sets = np.arange(table.rows)
        if has_sequences(dm) and not individuals(dm):
            sets = 0 * sets
        elif self.groupings:
            sets = _linked(self.groupings)
        kept, first = np.unique(sets[observed], return_index=True)
        self.codes, self.count = pd.Index(kept).get_indexer(sets), len(kept)
        self.are_rows = not self.groupings and not has_sequences(dm)
        self.name = "row" if self.are_rows else "group"
        self.labels = table.frame.index[observed] if self.are_rows else pd.RangeIndex(self.count)
        for grouping in self.groupings[::-1]:
            if len(np.unique(grouping.codes[observed])) == self.count:
                self.name = grouping.name
                self.labels = grouping.labels[grouping.codes[observed[first]]]

    def require_several(self, purpose: str, remedy: str = "") -> None:
        if self.count < 2:
            cause = (
                "crossed random effects tie all of these together"
                if len(self.groupings) > 1
                else "these data have only one"
            )
            raise InputError(f"{purpose} needs independent individuals, and {cause}.{remedy}")


class ClusterLikelihood:
    """Each cluster's log-likelihood, with any random effects integrated out by `rule`, or with none
    at their median.

    `dm` has the rows of the clusters' own data, though it may observe fewer of them.
    """

    def __init__(self, dm: DataModel, clusters: Clusters, rule: Rule | None):
        self.dm, self.clusters, self.rule = dm, clusters, rule
        self._terms = [
            (term, self._adder(term.units))
            for term in dm.terms
            if not (rule and dm.effects and dm.effects.used_by(term.expressions))
        ]

    def _adder(self, rows: np.ndarray) -> sparse.csr_array:
        return adder(self.clusters.codes[rows] + 1, self.clusters.count + 1)[1:]

    @cached_property
    def _joint(self) -> tuple[Joint, sparse.csr_array]:
        assert self.dm.effects is not None and self.rule is not None
        joint = Joint(self.dm, self.rule.expected)
        rows = np.empty(joint.pattern.units, int)  # one of each unit's
        for group in self.dm.effects.groups:
            members = np.flatnonzero(group.grouping.codes >= 0)
            rows[joint.pattern.unit[group.index[0, group.grouping.codes[members]]]] = members
        return joint, self._adder(rows) @ sparse.diags_array(joint.seen[:-1] * 1.0)

    def _integrals(self, natural: np.ndarray, guess: np.ndarray | None) -> np.ndarray:
        assert self.rule is not None
        (joint, to_clusters), values = self._joint, []
        with joint.pattern.threads():
            for point in natural:
                shared = [program(summand.bound.shared).at(point) for summand in joint.summands]
                modes = joint.search(shared, guess)
                found = self.rule(joint, shared, modes, order=0).values[:-1]
                values.append(to_clusters @ np.where(modes.failed, np.nan, -found))
                if guess is None and not modes.failed.any():
                    guess = modes.effects
        return np.reshape(values, (len(natural), self.clusters.count))

    @np.errstate(all="ignore")
    def __call__(self, natural: np.ndarray, guess: np.ndarray | None = None) -> np.ndarray:
        """Take natural elements, shape (points, elements), to shape (points, clusters).

        The effects' modes are sought from `guess`, or else from those at the first point.
        """
        total, effects = np.zeros((len(natural), self.clusters.count)), self.dm.effects
        step = max(1, _NUMBERS_AT_ONCE // max(1, self.dm.table.rows))
        for term, to_clusters in self._terms:
            for span in (slice(k, k + step) for k in range(0, len(natural), step)):
                long = effects.long(natural[span]) if effects else natural[span]
                total[span] += (to_clusters @ term.pointwise(long).T).T
        return total + self._integrals(natural, guess) if effects and self.rule else total
