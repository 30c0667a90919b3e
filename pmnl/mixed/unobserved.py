"""The levels of a random effect that no observation depends on, whatever the parameters."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from pmnl.backend import operations as ops
from pmnl.backend.expressions import DATA, PARAMETER, Expr, dependents, ordered, variable
from pmnl.backend.program import program
from pmnl.likelihood.data_model import DataModel
from pmnl.likelihood.effects import Group
from pmnl.models.random_effect import Effect
from pmnl.outcomes.data import Columns


def _rows_using(effect: Effect, outputs: Sequence[Expr], data: Columns, count: int) -> np.ndarray:
    """All rows, but those whose covariates multiply the effect by 0 or choose another branch."""
    sources = [variable(PARAMETER, k) for k in effect.positions]
    touched, uses = dependents(outputs, sources), dict.fromkeys(sources, np.ones(count, bool))

    def given(node: Expr) -> np.ndarray:
        return program((node,))((count,), (), data)[0]

    for node in (node for node in ordered(outputs) if node in touched and node.args):
        each: list[Any] = [uses.get(arg, False) for arg in node.args]
        by_data = node.args[0].depends == DATA
        if node.op is ops.MULTIPLY:
            factors = [given(arg) != 0 for arg in node.args if arg.depends == DATA]
            each = [reduce(np.logical_and, factors, own) for own in each]
        elif node.op is ops.SWITCH and by_data:
            each = [np.where(given(node.args[0]) != 0, each[1], each[2])]
        elif node.op is ops.TAKE and by_data:
            chosen = ops.positions(given(node.args[0]), len(each) - 1)
            each = [own & (chosen == k) for k, own in enumerate(each[1:])]
        uses[node] = reduce(np.logical_or, each)
    return reduce(np.logical_or, [uses.get(x, False) for x in outputs], np.zeros(count, bool))


def _reach_occasion(dm: DataModel, group: Group, column: Any, label: Any) -> np.ndarray:
    """Which individuals have a row of that occasion by the time of their last observation.

    The solver takes every occasion's effect, so the expressions do not show this.
    """
    codes, times = group.grouping.codes, dm.table.numbers(dm.time_col)
    observed = np.concatenate([term.rows for term in dm.terms])
    last = np.full(group.grouping.count + 1, -np.inf)  # the spare one is for rows of no level
    np.maximum.at(last, codes[observed], times[observed])
    unlabelled = dm.table.is_empty(column)
    within = (dm.table.column(column) == label).to_numpy(bool, na_value=False) | unlabelled
    return np.isin(np.arange(group.grouping.count), codes[within & (times <= last[codes])])


def unobserved_levels(dm: DataModel, group: Group, effect: Effect) -> np.ndarray:
    observed = np.zeros(group.grouping.count, bool)
    for term in dm.terms:
        using = _rows_using(effect, term.expressions, term.data, len(term.rows))
        observed[group.grouping.codes[term.rows[using]]] = True
    if occasion := dm.model.occasion_of(effect.name):
        observed &= _reach_occasion(dm, group, *occasion)
    return np.flatnonzero(~observed)
