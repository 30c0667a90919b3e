"""The states behind an outcome that has some: their probabilities, and their most likely path."""

import numpy as np
import pandas as pd

from pmnl.analysis.uncertainty import Uncertainty
from pmnl.errors import InputError, check_single, listing, unknown
from pmnl.likelihood.data_model import DataModel
from pmnl.models.outcome import Outcome

_MOST_DRAWS = 200  # of a posterior, as each takes a pass over every row


def _choose(dm: DataModel, name: str | None) -> Outcome:
    check_single("outcome", name)
    choices = {k: outcome for k, outcome in dm.model.outcomes.items() if outcome.states}
    if name is None and len(choices) != 1:
        choose = f"Choose one of {listing(choices)} with `outcome=`."
        raise InputError(choose if choices else "The model has no Markov outcome.")
    if name is not None and name not in choices:
        raise InputError(unknown("Markov outcome", name, choices))
    return choices[name or next(iter(choices))]


def probabilities(
    dm: DataModel, uncertainty: Uncertainty, frame: pd.DataFrame | None, name: str | None
) -> pd.DataFrame:
    outcome, table = _choose(dm, name), dm.table_of(frame)
    decoder, points = dm.bound(outcome).decoder(table), uncertainty.thinned(_MOST_DRAWS)
    mean = sum(decoder.probabilities(natural) / len(points) for natural in points)
    return pd.DataFrame(np.transpose(mean), table.frame.index, list(outcome.states or ()))


def best_path(
    dm: DataModel, uncertainty: Uncertainty, frame: pd.DataFrame | None, name: str | None
) -> pd.Series:
    outcome, table = _choose(dm, name), dm.table_of(frame)
    path = dm.bound(outcome).decoder(table).best_path(uncertainty.choose(None))
    labels = np.array([*(outcome.states or ()), None], object)[path]
    return pd.Series(labels, table.frame.index, name=outcome.name).infer_objects()
