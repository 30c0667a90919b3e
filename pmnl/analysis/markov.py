"""Decoding and prediction for Markov outcomes.

Each conditions on all of an individual's observations in the table at hand, and on the fitted ones
before them, so a row with no value gets an interpolation or a forecast.
"""

from collections.abc import Callable
from copy import copy
from functools import lru_cache
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from pmnl.analysis.chain_rows import chain_of
from pmnl.analysis.curves import outcome_mean
from pmnl.analysis.uncertainty import Uncertainty
from pmnl.data.table import Table
from pmnl.errors import InputError, check_single, listing, unknown
from pmnl.likelihood.data_model import DataModel
from pmnl.likelihood.law import Law
from pmnl.likelihood.states import States
from pmnl.likelihood.terms import ChainTerm
from pmnl.models.chain import AnyOutcome, ChainOutcome

_MOST_DRAWS = 200
_KEPT_NUMBERS = 2**25
_STEP = 1e-4  # of a standard error, for differences through the smoother


def state_names(outcome: ChainOutcome) -> list[str]:
    return [f"{outcome.name}[{state}]" for state in outcome.states]


def as_labels(outcome: AnyOutcome, values: np.ndarray) -> np.ndarray:
    """Turn positions among an outcome's labels into the labels, which must be in numeric order."""
    if outcome.levels is None:
        return values
    if (
        not all(isinstance(level, Real) for level in outcome.levels)
        or min(np.diff(outcome.levels)) < 0
    ):
        assert isinstance(outcome, ChainOutcome)
        raise InputError(
            f"The labels of {outcome.name!r} are not increasing numbers, so it has no mean. "
            f"Predict a state's probability with `outcome=`: {listing(state_names(outcome))}."
        )
    return np.array(outcome.levels, float)[np.clip(values.astype(int), 0, len(outcome.levels) - 1)]


def as_numbers(outcome: AnyOutcome, values: np.ndarray) -> tuple[np.ndarray, bool]:
    """The data's own numbers; or if its labels are none, their positions and True."""
    try:
        return as_labels(outcome, values), False
    except InputError:
        return values, True


def _smooth(term: ChainTerm, natural: np.ndarray, table: Table) -> np.ndarray:
    """Shape (states, rows of the table); NaN for a row outside every chain."""
    chances = States(term, natural[:, None]).probabilities()
    if len(bad := np.flatnonzero(np.isnan(chances[:, 0]))):
        raise InputError(
            f"The model cannot produce the sequence of {term.outcome.name!r} "
            f"{table.place(term.rows[bad].min())}. Look there for a move or a value of "
            "probability 0."
        )
    result = np.full((term.outcome.chain.count, table.rows), np.nan)
    asked = term.rows < table.rows
    result[:, term.rows[asked]] = chances[asked].T
    return result


class Smoothed:
    """At some rows, the probability of one `state`, or else the mean of the outcome."""

    most_points: ClassVar[int] = _MOST_DRAWS

    def __init__(
        self,
        dm: DataModel,
        outcome: ChainOutcome,
        rows: np.ndarray,
        table: Table | None,
        column: int,
        state: int | None,
    ):
        self.term, table = chain_of(dm, outcome, table), table or dm.table
        # Parts share this, or each would smooth the whole chain again.
        self._smoothed = lru_cache(_KEPT_NUMBERS // (table.rows * outcome.chain.count))(
            lambda point, term=self.term: _smooth(term, np.array(point), table)
        )
        self.rows, self.count, self.column, self.state = rows, len(rows), column, state
        self.laws = [Law(dm, emission, rows, table) for emission in outcome.emissions]
        self.lift = self.laws[0].lift

    def part(self, span: slice) -> "Smoothed":
        other = copy(self)
        other.rows, other.laws = self.rows[span], [law.part(span) for law in self.laws]
        other.count, other.lift = len(other.rows), other.laws[0].lift
        return other

    def _numbers(self, codes: np.ndarray) -> np.ndarray:
        return as_labels(self.term.outcome, codes)

    def _means(self, natural: np.ndarray) -> np.ndarray:
        outcome = self.term.outcome
        if outcome.levels is None:
            means = (outcome_mean(law, self.column) for law in self.laws)
            return np.array([mean(natural[None])[0] for mean in means])
        codes = np.arange(len(outcome.levels), dtype=float)
        chances = [np.exp(law.log_density(natural[:, None], codes[:, None])) for law in self.laws]
        return self._numbers(codes) @ np.array(chances)

    def _at(self, natural: np.ndarray) -> np.ndarray:
        weights = self._smoothed(tuple(natural))[:, self.rows]
        if self.state is not None:
            return weights[self.state]
        return (weights * self._means(natural)).sum(axis=0)

    def __call__(self, natural: np.ndarray) -> np.ndarray:
        return np.array([self._at(point) for point in natural])

    def slopes(self, natural: np.ndarray, rates: np.ndarray) -> np.ndarray:
        slopes = np.zeros((len(rates), self.count))
        for k, rate in enumerate(rates):
            try:
                ends = self(natural + _STEP * np.outer([-1, 1], rate))
            except InputError:
                continue  # off a bound, where the standard errors are conditional anyway
            slopes[k] = np.nan_to_num(ends[1] - ends[0]) / (2 * _STEP)
        return slopes


class ChainLaw(Law):
    """A new measurement at each row: the emissions, mixed as the states are at `natural`."""

    def __init__(
        self,
        dm: DataModel,
        outcome: ChainOutcome,
        rows: np.ndarray,
        table: Table,
        natural: np.ndarray,
    ):
        super().__init__(dm, outcome.emissions[0], rows, table)
        self.weights = _smooth(chain_of(dm, outcome, table), natural, table)[:, rows]
        self.laws = [Law(dm, emission, rows, table) for emission in outcome.emissions]
        self.has_cdf = all(law.has_cdf for law in self.laws)

    def part(self, chosen: Any) -> "ChainLaw":
        other = copy(self)
        other.rows, other.weights = self.rows[chosen], self.weights[:, chosen]
        other.laws, other.lift = [law.part(chosen) for law in self.laws], self.lift.part(chosen)
        return other

    def cdf(self, natural: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        pairs = list(zip(self.weights, [law.cdf(natural) for law in self.laws], strict=True))
        return lambda value: np.sum([weight * cdf(value) for weight, cdf in pairs], axis=0)

    @np.errstate(all="ignore")
    def log_density(self, natural: np.ndarray, value: np.ndarray, censoring: int = 0) -> np.ndarray:
        pairs = zip(np.log(self.weights), self.laws, strict=True)
        return np.logaddexp.reduce([w + law.log_density(natural, value) for w, law in pairs])

    def draw(self, natural: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        options = np.array([law.draw(natural, generator) for law in self.laws])
        chance = generator.uniform(size=(*options.shape[2:], 1))
        states = (np.cumsum(self.weights.T, axis=1)[:, :-1] <= chance).sum(axis=-1)
        return np.take_along_axis(options, states[None, None], axis=0)[0]


def _prepare(
    dm: DataModel, frame: pd.DataFrame | None, name: str | None
) -> tuple[Table, ChainTerm]:
    check_single("outcome", name)
    chains = {k: o for k, o in dm.model.outcomes.items() if isinstance(o, ChainOutcome)}
    if name is None and len(chains) != 1:
        choose = f"Choose one of {listing(chains)} with `outcome=`."
        raise InputError(choose if chains else "The model has no Markov outcome.")
    if name is not None and name not in chains:
        raise InputError(unknown("Markov outcome", name, chains))
    table = dm.table_of(frame)
    return table, chain_of(dm, chains[name or next(iter(chains))], table)


def probabilities(
    dm: DataModel, uncertainty: Uncertainty, frame: pd.DataFrame | None, name: str | None
) -> pd.DataFrame:
    table, term = _prepare(dm, frame, name)
    points = uncertainty.thinned(_MOST_DRAWS)
    mean = sum(_smooth(term, natural, table) / len(points) for natural in points)
    return pd.DataFrame(np.transpose(mean), table.frame.index, list(term.outcome.states))


def best_path(
    dm: DataModel, uncertainty: Uncertainty, frame: pd.DataFrame | None, name: str | None
) -> pd.Series:
    table, term = _prepare(dm, frame, name)
    labels, natural = np.full(table.rows, None), uncertainty.choose(None)
    _smooth(term, natural, table)  # refuses a sequence that has no path
    path = States(term, natural[:, None]).best_path()
    asked = term.rows < table.rows
    labels[term.rows[asked]] = np.array(term.outcome.states, object)[path[asked]]
    return pd.Series(labels, table.frame.index, name=term.outcome.name).infer_objects()
