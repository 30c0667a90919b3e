"""What a model's differential equations ask of its data."""

from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph.traversal import ancestors

from pmnl.data.groups import Grouping
from pmnl.data.layout import Layout
from pmnl.data.schedule import Stops
from pmnl.data.table import Table
from pmnl.errors import DataError
from pmnl.models.model import Model

MOST_OCCASIONS = 20


def by_occasion(model: Model, layout: Layout, table: Table) -> Model:
    """Restate effects that change within an individual, where a differential equation uses them.

    A row then depends on earlier occasions' effects too. So each individual gets one effect for
    each occasion, and keeps one block.
    """
    occasions, key = {}, layout.primary_id
    used = {symbol for solve in model.graph.systems.values() for symbol in solve.used}
    for effect in (effect for effect in model.graph.effects.values() if effect.symbol in used):
        columns = tuple(key if column is None else column for column in effect.columns)
        if None in columns:
            continue
        codes, who = Grouping(table, columns).codes, table.individuals[0]
        both = (codes >= 0) & (who >= 0)
        if pd.Series(codes[both]).groupby(who[both]).nunique().max() <= 1:
            continue
        within = [column for column in columns if column != key]
        labels = table.labels(within[0])
        if len(columns) != 2 or len(within) != 1 or len(labels) > MOST_OCCASIONS:
            raise DataError(
                f"A differential equation uses {effect.name!r}, which changes within an individual. "
                f"Declare it with column=[{key!r}, occasion], and number each individual's "
                f"occasions alike, at most {MOST_OCCASIONS}."
            )
        occasions[effect.name] = (within[0], tuple(sorted(labels, key=str)))
    return model.with_occasions(occasions) if occasions else model


def with_stops(model: Model, layout: Layout, features: list[Any], table: Table) -> list[Any]:
    """The features, with each system's stop reading from a schedule of `table`'s doses."""
    graph, features = model.graph, list(features)
    if graph.systems and layout.time_col is None:
        raise DataError("A model with nl.ode needs `time_col=` in its DataModel.")
    if len(graph.systems) > 1 and layout.events(table).any():
        raise DataError("With dose rows, put all the states in one call of nl.ode.")
    for position, solve in graph.systems.items():
        effects = [effect for effect in graph.effects.values() if effect.symbol in solve.used]
        used = set(ancestors([*solve.used, *(effect.value for effect in effects)]))
        covariates = {k: features[k] for s, at in graph.covariates.items() if s in used for k in at}
        features[position] = Stops(solve, layout, covariates, table)
    return features


def refuse_unused_doses(model: Model, layout: Layout, table: Table) -> None:
    """Dose rows act only on differential equations, unless the formulas read AMT themselves."""
    column = layout.dose_columns(table).get("AMT")
    if column is not None and all(feature.column != column for feature in model.graph.features):
        rows = np.flatnonzero(layout.events(table) & (np.nan_to_num(table.numbers(column)) != 0))
        remedy = "Only nl.ode can take a dose. Use it, or drop the column."
        table.refuse(column, rows, "holds the dose {value}", remedy)
