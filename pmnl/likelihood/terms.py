"""The likelihood's parts: rows that are independent, and chains of rows that are not."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from pmnl.backend.expressions import DATA, Expr, inputs_of
from pmnl.backend.products import row_product
from pmnl.backend.program import program
from pmnl.backend.rows import row_function
from pmnl.backend.sums import BoundSum, row_sum
from pmnl.data.layout import Observations
from pmnl.data.table import Table
from pmnl.errors import DataError
from pmnl.likelihood.counts import check_counts
from pmnl.likelihood.lift import Lift
from pmnl.models.chain import ChainOutcome
from pmnl.models.covariate import Feature
from pmnl.models.outcome import LEFT, RIGHT, Outcome

Columns = dict[int, np.ndarray]
_NO_EFFECTS = Lift(0)


@lru_cache(maxsize=256)
def _columns_of(expressions: tuple[Expr, ...]) -> list[int]:
    return inputs_of(expressions, DATA)


def read_columns(
    expressions: tuple[Expr, ...], features: Sequence[Feature], table: Table, rows: np.ndarray
) -> Columns:
    """The covariates that `expressions` use, at `rows`."""
    used = (k for k in _columns_of(expressions) if k < len(features))
    return {k: table.feature(features[k], rows) for k in used}


@dataclass(frozen=True)
class Term:
    """Rows that share one expression for their log-likelihood, with the data that it uses."""

    outcome: Outcome
    censoring: int
    rows: np.ndarray
    data: Columns
    lift: Lift = _NO_EFFECTS

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.outcome.log_density(self.censoring),)

    @property
    def units(self) -> np.ndarray:
        """A row for each independent part."""
        return self.rows

    def sample(self, share: float, generator: np.random.Generator) -> Term:
        count = len(self.rows)
        chosen = np.sort(generator.integers(count, size=int(np.ceil(share * count))))
        data = {k: column[chosen] for k, column in self.data.items()}
        return replace(self, rows=self.rows[chosen], data=data, lift=self.lift.part(chosen))

    def bind(self) -> BoundSum:
        return row_sum(self.expressions).bind(self.data, len(self.rows))

    def pointwise(self, natural: np.ndarray) -> np.ndarray:
        """Take long vectors on the last axis to each unit's log-likelihood."""
        local = self.lift(np.moveaxis(natural, -1, 0)[..., None])
        return row_function(self.expressions, len(local))(local, self.data, len(self.rows))[0]


@dataclass(frozen=True)
class ChainTerm:
    """Each individual's `rows` in time order, one after another between the `edges`."""

    outcome: ChainOutcome
    rows: np.ndarray
    edges: np.ndarray
    data: Columns
    lift: Lift = _NO_EFFECTS

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return self.outcome.expressions()

    @property
    def units(self) -> np.ndarray:
        return self.rows[self.edges[:-1]]

    def sample(self, share: float, generator: np.random.Generator) -> ChainTerm:
        """Some of the individuals or, if they are long, the beginning of each."""
        lengths = np.diff(self.edges)
        if share * len(lengths) >= 100:
            lengths = lengths * (generator.uniform(size=len(lengths)) < share)
        else:
            lengths = np.ceil(share * lengths).astype(int)
        edges = np.append(0, np.cumsum(lengths))
        chosen = np.arange(edges[-1]) + np.repeat(self.edges[:-1] - edges[:-1], lengths)
        data = {k: column[chosen] for k, column in self.data.items()}
        return ChainTerm(
            self.outcome, self.rows[chosen], np.unique(edges), data, self.lift.part(chosen)
        )

    def bind(self) -> BoundSum:
        return row_product(self.outcome.product).bind(self.data, len(self.rows), edges=self.edges)

    def pointwise(self, natural: np.ndarray) -> np.ndarray:
        bound = self.bind()
        if self.lift.at is None:
            return bound.by_block(natural)
        local = self.lift.part(self.edges[:-1])(np.moveaxis(natural, -1, 0)[..., None])
        shared = program(bound.shared)(local.shape[1:], local)
        return bound.evaluate(np.moveaxis(shared[bound.sources[0]], 0, -1), 0)[..., 0]


def independent_terms(
    outcome: Outcome, found: Observations, features: Sequence[Feature], table: Table
) -> list[Term]:
    terms, mixed = [], found.censoring.any()
    for censoring in (0, LEFT, RIGHT) if mixed else (0,):
        chosen = found.censoring == censoring if mixed else slice(None)
        if len(rows := found.rows[chosen]):
            data = read_columns((outcome.log_density(censoring),), features, table, rows)
            check_counts(outcome, data, features, table, rows)
            data |= dict(enumerate(found.values[:, chosen], len(features)))
            terms.append(Term(outcome, censoring, rows, data))
    return terms


def _in_order(outcome: ChainOutcome, table: Table, rows: np.ndarray, time_col: object) -> tuple:
    """The rows by individual and time, their individuals, and their times."""
    individuals, times = table.individuals[0], None
    if time_col is not None:
        # A row with neither individual nor time is a blank line, not a step.
        named = individuals[rows] >= 0 if table.primary_id is not None else False
        rows = rows[named | ~table.is_empty(time_col)[rows]]
        if table.primary_id is not None:
            table.require(table.primary_id, rows)
        times = table.finite(time_col, rows)
    elif outcome.chain.continuous and outcome.chain.delta_t is None:
        raise DataError(f"{outcome.family} needs `time_col=` in the DataModel, or `delta_t`.")
    else:
        rows = rows[individuals[rows] >= 0]
        times = rows.astype(float)
    who = individuals[rows]
    if (np.diff(who) < 0).any() or ((np.diff(times) < 0) & (np.diff(who) == 0)).any():
        order = np.lexsort([times, who])
        rows, who, times = rows[order], who[order], times[order]
    if not outcome.chain.continuous:
        tied = rows[1:][(np.diff(times) == 0) & (np.diff(who) == 0)]
        remedy = "A discrete chain steps once a row, so each row needs its own time."
        table.refuse(time_col, tied, "repeats {value}", remedy)
    return rows, who, times


def chain_term(
    outcome: ChainOutcome,
    found: Observations,
    features: Sequence[Feature],
    table: Table,
    time_col: object,
    whole: bool = False,
) -> ChainTerm:
    """Rows that cannot affect the likelihood are left out, unless the `whole` chain is wanted."""
    rows, who, times = _in_order(outcome, table, found.planned, time_col)
    values = np.full((len(outcome.columns), table.rows), np.nan)
    values[:, found.rows] = found.values
    count = len(rows)
    seen_before = np.append(0, np.cumsum(~np.isnan(values[0, rows])))
    edges = np.append(np.flatnonzero(np.diff(who, prepend=-1)), count)
    begins, ends = (np.repeat(at, np.diff(edges)) for at in (edges[:-1], edges[1:]))
    keep = whole | (seen_before[ends] > seen_before[:-1])
    if not outcome.hidden:  # it starts at the first state that is seen
        keep &= seen_before[1:] > seen_before[begins]
    if not keep.all():
        rows, who, times = rows[keep], who[keep], times[keep]
        edges = np.append(np.flatnonzero(np.diff(who, prepend=-1)), len(rows))
    first = np.diff(who, prepend=-1) != 0
    seen, product = ~np.isnan(values[0, rows]), outcome.product
    extra = outcome.first_extra
    data: Columns = {}

    def read(expressions: tuple[Expr, ...], needed: np.ndarray, earlier: bool = False) -> None:
        shift = extra + 2 if earlier else 0
        at = np.flatnonzero(needed)
        for k in _columns_of(expressions):
            if 0 <= k - shift < len(features):
                column = data.setdefault(k, np.zeros(len(rows)))
                column[at] = table.feature(features[k - shift], rows[at - earlier])

    read(product.start, first)
    read(product.log_diagonal, seen)
    for emission in (emission for emission in outcome.emissions if emission.counts()):
        check_counts(emission, {k: x[seen] for k, x in data.items()}, features, table, rows[seen])
    read((*product.move, product.gap), ~first)
    read(product.move, ~first, earlier=True)
    data |= dict(enumerate(np.nan_to_num(values[:, rows]), len(features)))
    data |= {extra: seen.astype(float), extra + 1: np.diff(times, prepend=times[:1]) * ~first}
    return ChainTerm(outcome, rows, edges, data)
