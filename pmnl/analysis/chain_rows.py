"""The rows of a Markov outcome that a prediction follows."""

from dataclasses import replace

import numpy as np
import pandas as pd

from pmnl.data.table import Table
from pmnl.errors import InputError
from pmnl.likelihood.data_model import DataModel
from pmnl.likelihood.terms import ChainTerm
from pmnl.models.chain import ChainOutcome


def _earlier_rows(dm: DataModel, table: Table) -> np.ndarray:
    """Which fitted rows come before all that `table` has of the same individual."""
    named = dm.primary_id in table
    if dm.time_col not in table or not (named or len(dm.individuals) == 1):
        return np.zeros(dm.table.rows, bool)
    times = pd.Series(table.numbers(dm.time_col))
    if not named:
        return dm.table.numbers(dm.time_col) < times.min()
    firsts = times.groupby(table.column(dm.primary_id).to_numpy(object), sort=False).min()
    return dm.table.numbers(dm.time_col) < firsts.reindex(dm.table.column(dm.primary_id)).to_numpy()


def _new_chain(dm: DataModel, outcome: ChainOutcome, table: Table) -> ChainTerm:
    groups = dm.effects.groups if dm.effects else ()
    keys = {dm.primary_id, *(column for group in groups for column in group.grouping.columns)}
    absent = [key for key in keys if key is not None and key not in table]
    if dm.layout.outcome_col is not None:
        table.column(dm.layout.outcome_col)
    if (earlier := _earlier_rows(dm, table)).any():
        history = dm.table.frame[earlier].drop(columns=absent)
        table = Table(pd.concat([table.frame, history]), dm.primary_id, table.names.strict)
    frame = table.frame.copy()
    optional = [column for found in dm.observations.values() for column in found.columns]
    optional += dm.layout.censoring_columns(list(dm.observations)).values()
    for column in {column for column in optional if column not in table}:
        frame[column] = np.nan
    for key in absent:
        frame[key] = 0
    term = dm.with_data(frame).whole_chain(outcome)
    return replace(term, lift=dm.lift(term.rows, table))  # the levels are still the fit's


def chain_of(dm: DataModel, outcome: ChainOutcome, table: Table | None) -> ChainTerm:
    """The chain through the rows of `table`, or of the fitted data.

    A known individual's earlier fitted rows lead up to them, and are numbered after the table's.
    """
    own = table is None or table is dm.table
    term = dm.whole_chain(outcome) if own else _new_chain(dm, outcome, table or dm.table)
    if not len(term.rows):
        raise InputError(f"To follow {outcome.name!r}, give each individual's first state.")
    return term
