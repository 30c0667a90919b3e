"""New outcomes for the rows of a `DataModel`."""

from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np
import pandas as pd

from pmnl.errors import InputError
from pmnl.likelihood.data_model import DataModel
from pmnl.likelihood.law import Law
from pmnl.likelihood.states import States
from pmnl.models.chain import ChainOutcome
from pmnl.models.outcome import LEFT, RIGHT

# Takes a long vector and a generator to an outcome's rows and their new values.
Drawer = Callable[[np.ndarray, np.random.Generator], tuple[np.ndarray, np.ndarray]]


def _chain_drawer(dm: DataModel, outcome: ChainOutcome) -> Drawer:
    """Observed states keep each individual's first."""
    term, found = dm.whole_chain(outcome), dm.observations[outcome.name]
    if not len(term.rows):
        raise InputError(f"To simulate {outcome.name!r}, give each individual's first state.")
    design = len(found.rows) == (0 if outcome.hidden else len(term.units))
    rows, states = np.sort(term.rows) if design else found.rows, np.zeros(dm.table.rows, int)
    chains = lru_cache(maxsize=1)(lambda stored: States(term, np.frombuffer(stored)[:, None]))

    def draw(natural: np.ndarray, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        states[term.rows] = chains(natural.tobytes()).draw(generator, keep_first=not outcome.hidden)
        drawn = np.empty((len(outcome.columns), len(rows)))
        for k, emission in enumerate(outcome.emissions):
            chosen = states[rows] == k
            drawn[:, chosen] = Law(dm, emission, rows[chosen]).draw(natural[:, None], generator)
        return rows, drawn

    return draw


def _drawer(dm: DataModel, name: str) -> Drawer:
    outcome, found = dm.model.outcomes[name], dm.observations[name]
    if isinstance(outcome, ChainOutcome):
        return _chain_drawer(dm, outcome)
    law = Law(dm, outcome, found.rows if dm.nobs else found.planned)
    return lambda natural, generator: (law.rows, law.draw(natural[:, None], generator))


def simulations(
    dm: DataModel, natural: np.ndarray, generator: np.random.Generator
) -> Iterator[pd.DataFrame]:
    """Copies of the data with new random effects and outcomes, without end."""
    drawers = {name: _drawer(dm, name) for name in dm.observations}
    while True:
        long = natural if dm.effects is None else dm.effects.draw(natural, generator)
        yield _fill(dm, {name: draw(long, generator) for name, draw in drawers.items()})


def _fill(dm: DataModel, draws: dict[str, tuple[np.ndarray, np.ndarray]]) -> pd.DataFrame:
    columns: dict = {}
    labelled: dict = {}
    flags = dm.layout.censoring_columns(list(dm.observations))

    def column(name: object) -> np.ndarray:
        return columns.setdefault(name, dm.table.numbers(name).copy())

    for name, found in dm.observations.items():
        outcome, (rows, drawn) = dm.model.outcomes[name], draws[name]
        if outcome.levels is not None:
            (key,) = found.columns
            labelled[key] = labelled.get(key, dm.table.column(key).to_numpy(object).copy())
            labelled[key][rows] = np.array(outcome.levels, object)[drawn[0].astype(int)]
            continue
        if len(bad := np.flatnonzero(~np.isfinite(drawn).all(axis=0))):
            raise InputError(
                f"At these parameters, {name!r} is drawn as {drawn[0, bad[0]]} "
                f"{dm.table.place(rows[bad[0]])}."
            )
        if found.censoring.any():
            low, high = found.limit(LEFT), found.limit(RIGHT)
            column(flags[name])[rows] = LEFT * (drawn[0] <= low) + RIGHT * (drawn[0] >= high)
            drawn = np.clip(drawn, low, high)
        for key, values in zip(found.columns, drawn, strict=True):
            column(key)[rows] = values
    frame = dm.frame
    for key, values in columns.items():
        whole = frame[key].dtype.kind in "iu" and (values == np.round(values)).all()
        frame[key] = values.astype(np.int64) if whole else values
    for key, labels in labelled.items():
        if key in columns:  # in long format, other outcomes share the column
            labels = np.where(columns[key] != dm.table.numbers(key), columns[key], labels)
        frame[key] = pd.Series(labels, frame.index).infer_objects()
    return frame
