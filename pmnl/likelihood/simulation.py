"""New outcomes for the rows of a `DataModel`."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from itertools import batched
from typing import NamedTuple

import numpy as np
import pandas as pd

from pmnl.errors import InputError, listing
from pmnl.likelihood.data_model import DataModel
from pmnl.likelihood.law import Law
from pmnl.likelihood.states import States
from pmnl.models.chain import ChainOutcome
from pmnl.models.outcome import LEFT, RIGHT, Outcome

_NUMBERS_AT_ONCE = 2**20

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


def _law(dm: DataModel, name: str, outcome: Outcome) -> Law:
    found = dm.observations[name]
    return Law(dm, outcome, found.rows if dm.nobs else found.planned)


def _drawer(dm: DataModel, name: str) -> Drawer:
    outcome = dm.model.outcomes[name]
    if isinstance(outcome, ChainOutcome):
        return _chain_drawer(dm, outcome)
    law = _law(dm, name, outcome)
    return lambda natural, generator: (law.rows, law.draw(natural[:, None], generator))


def _stages(dm: DataModel) -> list[tuple[str, ...]]:
    """The outcomes in an order that draws any which is a covariate before those that use it."""
    sorter: TopologicalSorter = TopologicalSorter()
    for name, outcome in dm.model.outcomes.items():
        used = {dm.features[k].column for k in outcome.features()}
        sorter.add(name, *(k for k, found in dm.observations.items() if used & set(found.columns)))
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = listing(dict.fromkeys(error.args[1]))
        raise InputError(f"{cycle} cannot be simulated: an outcome is its own covariate.") from None
    stages = []
    while sorter.is_active():
        stages.append(sorter.get_ready())
        sorter.done(*stages[-1])
    return stages


def simulations(
    dm: DataModel, natural: np.ndarray, generator: np.random.Generator
) -> Iterator[pd.DataFrame]:
    """Copies of the data with new random effects and outcomes, without end."""
    stages, drawers = _stages(dm), {name: _drawer(dm, name) for name in dm.observations}
    while True:
        long = natural if dm.effects is None else dm.effects.draw(natural, generator)
        yield _frame(dm, stages, drawers, long, generator)


def _frame(
    dm: DataModel,
    stages: list[tuple[str, ...]],
    drawers: dict[str, Drawer],
    long: np.ndarray,
    generator: np.random.Generator,
) -> pd.DataFrame:
    frame = _fill(dm, {name: drawers[name](long, generator) for name in stages[0]})
    for stage in stages[1:]:
        other = dm.with_data(frame)
        frame = _fill(other, {name: _drawer(other, name)(long, generator) for name in stage})
    return frame


class Replicated(NamedTuple):
    """Sets of one outcome: `values` is (columns, sets, rows), and `censoring` (sets, rows).

    Labels are given by position, and a censored value is at its limit.
    """

    rows: np.ndarray
    values: np.ndarray
    censoring: np.ndarray


def replicates(
    dm: DataModel, long: Iterable[np.ndarray], generator: np.random.Generator
) -> Iterator[dict[str, Replicated]]:
    """A set of outcomes for each of some long vectors, as arrays, a batch at a time."""
    stages, drawers = _stages(dm), {name: _drawer(dm, name) for name in dm.observations}
    laws = {
        name: _law(dm, name, outcome)
        for name, outcome in dm.model.outcomes.items()
        if isinstance(outcome, Outcome)
    }
    flagged = {name: found for name, found in dm.observations.items() if found.censoring.any()}
    limits = {name: (found.limit(LEFT), found.limit(RIGHT)) for name, found in flagged.items()}

    def draw(name: str, points: np.ndarray) -> Replicated:
        if name not in laws:
            rows, each = zip(*(drawers[name](point, generator) for point in points), strict=True)
            return Replicated(rows[0], np.stack(each, 1), np.zeros((len(each), len(rows[0])), int))
        law, natural = laws[name], points.T[..., None]
        _require_finite(dm, name, law.rows, drawn := law.draw(natural, generator))
        censoring = law.censoring(natural, drawn[0])
        if name in limits:
            low, high = limits[name]
            censoring = np.select([drawn[0] <= low, drawn[0] >= high], [LEFT, RIGHT], censoring)
            drawn = np.clip(drawn, low, high)
        return Replicated(law.rows, drawn, censoring)

    for points in batched(
        long, max(1, _NUMBERS_AT_ONCE // dm.table.rows) if len(stages) == 1 else 1
    ):
        if len(stages) == 1:
            yield {name: draw(name, np.array(points)) for name in dm.observations}
            continue
        other = dm.with_data(_frame(dm, stages, drawers, points[0], generator))
        yield {
            name: Replicated(found.rows, found.values[:, None], other.censoring(name)[None])
            for name, found in other.observations.items()
        }


def _require_finite(dm: DataModel, name: str, rows: np.ndarray, drawn: np.ndarray) -> None:
    if not (finite := np.isfinite(drawn)).all():
        at = np.unravel_index(finite.argmin(), drawn.shape)
        raise InputError(
            f"At these parameters, {name!r} is drawn as {drawn[at]} {dm.table.place(rows[at[-1]])}."
        )


def _fill(dm: DataModel, draws: dict[str, tuple[np.ndarray, np.ndarray]]) -> pd.DataFrame:
    columns: dict = {}
    labelled: dict = {}
    flags = dm.layout.censoring_columns(list(dm.observations))

    def column(name: object) -> np.ndarray:
        return columns.setdefault(name, dm.table.numbers(name).copy())

    for name, (rows, drawn) in draws.items():
        outcome, found = dm.model.outcomes[name], dm.observations[name]
        if outcome.levels is not None:
            (key,) = found.columns
            labelled[key] = labelled.get(key, dm.table.column(key).to_numpy(object).copy())
            labelled[key][rows] = np.array(outcome.levels, object)[drawn[0].astype(int)]
            continue
        _require_finite(dm, name, rows, drawn)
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
