"""The mean of each observation, with no interval, for diagnostics."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from pmnl.analysis.effects import with_effects
from pmnl.analysis.markov import Smoothed, as_numbers
from pmnl.analysis.posterior import BAND_DRAWS
from pmnl.analysis.prediction import Predicted, resolve
from pmnl.analysis.uncertainty import Function, Uncertainty, pieces
from pmnl.errors import InputError, as_list, listing
from pmnl.likelihood.data_model import DataModel
from pmnl.likelihood.states import States
from pmnl.models.chain import ChainOutcome


def outcome_columns(dm: DataModel, outcome: str | Iterable[str] | None) -> list[str]:
    """The columns of the outcomes asked for, or else of every outcome."""
    outcomes, chosen = dm.model.outcomes, []
    columns = {name: list(map(str, found.columns)) for name, found in outcomes.items()}
    every = [column for own in columns.values() for column in own]
    for name in every if outcome is None else map(str, as_list(outcome)):
        chosen += columns.get(name) or [resolve(dm, name).name]
    if not chosen or (others := [name for name in chosen if name not in every]):
        problem = f"{listing(others)} is not observed" if chosen else "`outcome` is empty"
        raise InputError(f"{problem}. Choose an outcome: {listing(every)}.")
    return list(dict.fromkeys(chosen))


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

    def _numbers(self, codes: np.ndarray) -> np.ndarray:
        return as_numbers(self.term.outcome, codes)[0]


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
    points = wider.thinned(getattr(curve, "most_points", BAND_DRAWS))
    return np.concatenate([piece(points).mean(axis=0) for piece in pieces(curve, len(points))])
