"""A Markov outcome at the rows of some data.

Decoding and prediction condition on all of an individual's observations in the table at hand, and
on the fitted ones before them, so a row with no value gets an interpolation or a forecast.
"""

from collections.abc import Callable
from functools import cached_property, lru_cache

import numpy as np

from pmnl.data.blocks import refuse_merged_chains
from pmnl.data.table import Table
from pmnl.errors import InputError
from pmnl.outcomes.base import BoundOutcome, Drawn
from pmnl.outcomes.data import Data
from pmnl.outcomes.markov.outcome import MarkovOutcome
from pmnl.outcomes.markov.predictive import (
    ChainTransform,
    Expectation,
    MixedEmissions,
    emission_means,
)
from pmnl.outcomes.markov.states import States
from pmnl.outcomes.markov.terms import ChainTerm, chain_term
from pmnl.outcomes.rows.predictive import RowPredictive
from pmnl.outcomes.rows.transforms import Observed, RowTransform
from pmnl.outcomes.sequences import places_among
from pmnl.outcomes.terms import Term


class Smoother:
    """The chain through the rows of `table`, which a known individual's earlier rows lead up to."""

    def __init__(self, outcome: MarkovOutcome, data: Data, table: Table | None):
        self.outcome, self.data, self.table = outcome, data, table or data.table
        joined, gather = data.with_history(table)
        self.term = chain_term(outcome, joined, whole=True, gather=gather)
        if not len(self.term.rows):
            raise InputError(f"To follow {outcome.name!r}, give each individual's first state.")

    def emissions(self, rows: np.ndarray) -> list[RowPredictive]:
        return [RowPredictive(self.data, e, rows, self.table) for e in self.outcome.distributions]

    def _by_row(self, values: np.ndarray, missing: float) -> np.ndarray:
        """From the term's rows to the table's, on the last axis."""
        result = np.full((*values.shape[:-1], self.table.rows), missing)
        asked = self.term.rows < self.table.rows
        result[..., self.term.rows[asked]] = values[..., asked]
        return result

    def probabilities(self, natural: np.ndarray) -> np.ndarray:
        chances = States(self.term, natural[:, None]).probabilities()
        if len(bad := np.flatnonzero(np.isnan(chances[:, 0]))):
            raise InputError(
                f"The model cannot produce the sequence of {self.outcome.name!r} "
                f"{self.table.place(self.term.rows[bad].min())}. Look there for a move or a value "
                "of probability 0."
            )
        return self._by_row(chances.T, np.nan)

    def forecasts(self, natural: np.ndarray) -> np.ndarray:
        """As `probabilities`, but given only the individual's earlier rows."""
        chances = np.exp(States(self.term, natural[:, None]).forecasts()[0].T)
        if not self.outcome.hidden:  # the first state is given
            chances[:, self.term.edges[:-1]] = np.nan
        return self._by_row(chances, np.nan)

    def best_path(self, natural: np.ndarray) -> np.ndarray:
        self.probabilities(natural)  # refuses a sequence that has no path
        return self._by_row(States(self.term, natural[:, None]).best_path(), -1)

    def curve(self, rows: np.ndarray, state: int) -> Expectation:
        indicator = np.eye(len(self.outcome.states))[state, :, None]
        emissions = self.emissions(rows)
        return Expectation(self.probabilities, emissions, lambda *_: indicator, self.table.rows)


class MarkovRows(BoundOutcome):
    outcome: MarkovOutcome

    def terms(self) -> list[Term]:
        return [chain_term(self.outcome, self.data)] if len(self.found.rows) else []

    @cached_property
    def _whole(self) -> ChainTerm:
        """With the rows after each individual's last observation."""
        return chain_term(self.outcome, self.data, whole=True)

    def decoder(self, table: Table | None) -> Smoother:
        return Smoother(self.outcome, self.data, table)

    def predictive(
        self, rows: np.ndarray, table: Table | None, natural: np.ndarray
    ) -> MixedEmissions:
        chain = self.decoder(table)
        return MixedEmissions(chain.emissions(rows), chain.probabilities(natural)[:, rows])

    def mean(self, rows: np.ndarray, table: Table | None, column: int) -> Expectation:
        chain = self.decoder(table)
        means = emission_means(column, self.outcome.levels, self.outcome.as_labels)
        return Expectation(chain.probabilities, chain.emissions(rows), means, chain.table.rows)

    def forecast(self, column: int) -> Expectation:
        chain, outcome = self.decoder(None), self.outcome
        means = emission_means(column, outcome.levels, lambda codes: outcome.as_numbers(codes)[0])
        emissions = chain.emissions(self.found.rows)
        return Expectation(chain.forecasts, emissions, means, chain.table.rows)

    def transform(
        self, seen: Observed, scenarios: int, thorough: bool, marginal: bool
    ) -> ChainTransform:
        each = (RowPredictive(self.data, e, seen.rows) for e in self.outcome.distributions)
        emissions = [RowTransform(emission, seen, scenarios, thorough) for emission in each]
        return ChainTransform(self._whole, emissions, places_among(self._whole.rows, seen.rows))

    def conditioned_rows(self) -> np.ndarray:
        return self.found.rows[:0] if self.outcome.hidden else self._whole.units

    @cached_property
    def _drawn(self) -> tuple[np.ndarray, Callable[[bytes], States]]:
        """The rows to draw, and the chains at a long vector, which is often the same as before."""
        term, found = self._whole, self.found
        if not len(term.rows):
            raise InputError(
                f"To simulate {self.outcome.name!r}, give each individual's first state."
            )
        is_design = len(found.rows) == len(self.conditioned_rows())
        chains = lru_cache(maxsize=1)(lambda stored: States(term, np.frombuffer(stored)[:, None]))
        return np.sort(term.rows) if is_design else found.rows, chains

    def draw(self, natural: np.ndarray, generator: np.random.Generator) -> Drawn:
        """Observed states keep each individual's first."""
        (rows, chains), outcome = self._drawn, self.outcome
        states = np.zeros(self.data.table.rows, int)
        states[self._whole.rows] = chains(natural.tobytes()).draw(generator, not outcome.hidden)
        drawn = np.empty((len(outcome.columns), len(rows)))
        for k, emission in enumerate(outcome.distributions):
            chosen = states[rows] == k
            each = RowPredictive(self.data, emission, rows[chosen])
            drawn[:, chosen] = each.draw(natural[:, None], generator)
        return rows, drawn

    def refuse_misread(self, source: Table | None) -> None:
        if self.data.time_col is not None:
            refuse_merged_chains(self.data.table, self.data.time_col, self.found.rows, source)
