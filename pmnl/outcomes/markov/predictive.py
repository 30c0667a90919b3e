"""What a Markov outcome predicts: its emissions, mixed by the probabilities of its states."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np

from pmnl.errors import InputError
from pmnl.outcomes.markov.states import States
from pmnl.outcomes.markov.terms import ChainTerm
from pmnl.outcomes.predictive import Predictive
from pmnl.outcomes.rows.means import row_mean
from pmnl.outcomes.rows.predictive import RowPredictive
from pmnl.outcomes.rows.transforms import RowTransform, Transformed

_KEPT_NUMBERS = 2**25  # state probabilities, over all the points whose results are kept
_STEP = 1e-4  # of a standard error, for differences through the smoother

Emissions = Sequence[RowPredictive]
# Takes a long vector to the states' probabilities, shape (states, rows of the table).
Chances = Callable[[np.ndarray], np.ndarray]
# Takes the emissions at some rows and a long vector to a value for each state and row.
Worth = Callable[[Emissions, np.ndarray], np.ndarray]


def emission_means(
    column: int, levels: tuple | None, numbers: Callable[[np.ndarray], np.ndarray]
) -> Worth:
    """Values that are positions among `levels` stand for their `numbers`."""

    def means(emissions: Emissions, natural: np.ndarray) -> np.ndarray:
        if levels is None:
            return np.array([row_mean(each, column)(natural[None])[0] for each in emissions])
        codes = np.arange(len(levels), dtype=float)
        logs = [each.log_density(natural[:, None], codes[:, None]) for each in emissions]
        return numbers(codes) @ np.exp(logs)

    return means


class Expectation:
    """At the emissions' rows, the mean of `worth` over the states, in a table of `length` rows."""

    most_points: ClassVar[int] = 200  # of a posterior's draws, as each takes a pass of the chains

    def __init__(self, chances: Chances, emissions: Emissions, worth: Worth, length: int):
        # Parts share this, or each would pass over the whole chain again.
        self._chances = lru_cache(_KEPT_NUMBERS // (length * len(emissions)))(
            lambda point: chances(np.array(point))
        )
        self._worth = worth
        self._place(emissions)

    def _place(self, emissions: Emissions) -> None:
        self._emissions, self.rows, self.gather = emissions, emissions[0].rows, emissions[0].gather
        self.count = len(self.rows)

    def part(self, span: Any) -> Self:
        other = copy(self)
        other._place([each.part(span) for each in self._emissions])
        return other

    def _at(self, natural: np.ndarray) -> np.ndarray:
        weights = self._chances(tuple(natural))[:, self.rows]
        return (weights * self._worth(self._emissions, natural)).sum(axis=0)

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


class MixedEmissions(Predictive):
    """A new measurement at each row, with the states' `weights` held: shape (states, rows)."""

    def __init__(self, emissions: Emissions, weights: np.ndarray):
        self.emissions, self.weights, first = emissions, weights, emissions[0]
        self.outcome, self.rows, self.gather = first.outcome, first.rows, first.gather

    @property
    def has_cdf(self) -> bool:
        return all(each.has_cdf for each in self.emissions)

    def part(self, chosen: Any) -> Self:
        return type(self)([each.part(chosen) for each in self.emissions], self.weights[:, chosen])

    def cdf(self, natural: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        pairs = list(zip(self.weights, [each.cdf(natural) for each in self.emissions], strict=True))
        return lambda value: np.sum([weight * cdf(value) for weight, cdf in pairs], axis=0)

    @np.errstate(all="ignore")
    def log_density(self, natural: np.ndarray, value: np.ndarray) -> np.ndarray:
        pairs = zip(np.log(self.weights), self.emissions, strict=True)
        return np.logaddexp.reduce([w + each.log_density(natural, value) for w, each in pairs])

    def draw(self, natural: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        options = np.array([each.draw(natural, generator) for each in self.emissions])
        chance = generator.uniform(size=(*options.shape[2:], 1))
        states = (np.cumsum(self.weights.T, axis=1)[:, :-1] <= chance).sum(axis=-1)
        return np.take_along_axis(options, states[None, None], axis=0)[0]


class ChainTransform:
    """The emissions' tails, mixed as the individual's earlier rows forecast the state.

    `places` says where the emissions' rows lie among the term's.
    """

    def __init__(self, term: ChainTerm, emissions: Sequence[RowTransform], places: np.ndarray):
        self.term, self.emissions, self.places = term, emissions, places

    @np.errstate(all="ignore")
    def __call__(self, natural: np.ndarray) -> Transformed:
        each = (States(self.term, point).forecasts() for point in natural.swapaxes(0, 1))
        forecasts, before = (np.array(part)[:, self.places] for part in zip(*each, strict=True))
        found = [emission(natural) for emission in self.emissions]
        weights = np.array([(forecasts[..., k] + f.given) for k, f in enumerate(found)])
        weights = weights.reshape(len(found), 1, -1, *before.shape)
        total = np.logaddexp.reduce(weights)
        mixed = np.logaddexp.reduce(weights + np.array([f.tails for f in found])) - total
        return Transformed(mixed, before + total[0])
