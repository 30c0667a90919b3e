"""The mean of each observation, with no interval, for diagnostics."""

from functools import lru_cache

import numpy as np

from pmnl.analysis.effects import with_effects
from pmnl.analysis.markov import Smoothed, as_labels
from pmnl.analysis.posterior import _BAND_DRAWS
from pmnl.analysis.prediction import Predicted, resolve
from pmnl.analysis.uncertainty import Function, Uncertainty, pieces
from pmnl.errors import InputError, listing
from pmnl.likelihood.data_model import DataModel
from pmnl.likelihood.states import States
from pmnl.models.chain import AnyOutcome, ChainOutcome


def outcome_columns(dm: DataModel, outcome: str | None) -> list[str]:
    """The column asked for, or those of a multivariate outcome, or else every outcome's."""
    outcomes = dm.model.outcomes
    every = [str(column) for found in outcomes.values() for column in found.columns]
    if outcome is None:
        return every
    if (
        whole := ", ".join(map(str, outcome)) if isinstance(outcome, tuple) else outcome
    ) in outcomes:
        return [str(column) for column in outcomes[whole].columns]
    if (name := resolve(dm, outcome).name) not in every:
        raise InputError(f"{name!r} is not observed. Choose an outcome: {listing(every)}.")
    return [name]


def as_numbers(outcome: AnyOutcome, values: np.ndarray) -> tuple[np.ndarray, bool]:
    """The data's own numbers; or if its labels are none, their positions and True."""
    try:
        return as_labels(outcome, values), False
    except InputError:
        return values, True


class Forecast(Smoothed):
    """A Markov outcome's mean at the data's rows, given only the individual's earlier rows."""

    def __init__(self, dm: DataModel, outcome: ChainOutcome, rows: np.ndarray, column: int):
        super().__init__(dm, outcome, rows, None, column, None)

        def ahead(point: tuple) -> np.ndarray:
            chances = np.full((outcome.chain.count, dm.table.rows), np.nan)
            logs = States(self.term, np.array(point)[:, None]).forecasts()[0]
            chances[:, self.term.rows] = np.exp(logs.T)
            if not outcome.hidden:  # the first state is given
                chances[:, self.term.units] = np.nan
            return chances

        self._smoothed = lru_cache(**self._smoothed.cache_parameters())(ahead)

    def _means(self, natural: np.ndarray) -> np.ndarray:
        outcome = self.term.outcome
        if outcome.levels is None:
            return super()._means(natural)
        codes = np.arange(len(outcome.levels), dtype=float)
        chances = [np.exp(law.log_density(natural[:, None], codes[:, None])) for law in self.laws]
        return as_numbers(outcome, codes)[0] @ np.array(chances)


def forecast(dm: DataModel, what: Predicted) -> Function:
    """The mean of each observation of one column."""
    assert what.outcome is not None
    rows = dm.observations[what.outcome.name].rows
    if isinstance(what.outcome, ChainOutcome):
        return Forecast(dm, what.outcome, rows, what.column)
    return what.curve(dm, None, rows)


@np.errstate(all="ignore")
def averaged(dm: DataModel, uncertainty: Uncertainty, curve: Function, level: str) -> np.ndarray:
    """The estimates that `predict` would give for a curve."""
    wider = with_effects(dm, uncertainty, level == "individual")
    points = wider.thinned(getattr(curve, "most_points", _BAND_DRAWS))
    return np.concatenate([piece(points).mean(axis=0) for piece in pieces(curve, len(points))])
