"""Curves and future observations, with their intervals."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pmnl.analysis.curves import Curve, outcome_mean
from pmnl.analysis.effects import with_effects
from pmnl.analysis.markov import ChainLaw, Smoothed, as_labels, state_names
from pmnl.analysis.observations import observation_ends, scenarios
from pmnl.analysis.targets import link_range
from pmnl.analysis.uncertainty import Function, Uncertainty
from pmnl.backend.expressions import DATA, ZERO, Expr, inputs_of
from pmnl.data.table import Table
from pmnl.errors import InputError, listing, unknown
from pmnl.likelihood.data_model import DataModel
from pmnl.likelihood.law import Law
from pmnl.likelihood.objective import in_coordinates
from pmnl.models.chain import AnyOutcome, ChainOutcome


@dataclass(frozen=True)
class Predicted:
    """What to predict: an expression, a column of an outcome, or the chance of one `state`."""

    name: str
    expression: Expr | None
    outcome: AnyOutcome | None = None
    column: int = 0
    state: int | None = None

    def law(self, dm: DataModel, table: Table, rows: np.ndarray, natural: np.ndarray) -> Any:
        if isinstance(self.outcome, ChainOutcome):
            return ChainLaw(dm, self.outcome, rows, table, natural)
        return self.outcome and Law(dm, self.outcome, rows, table)

    def curve(self, dm: DataModel, table: Table | None, rows: np.ndarray) -> Function:
        if isinstance(self.outcome, ChainOutcome):
            return Smoothed(dm, self.outcome, rows, table, self.column, self.state)
        if self.outcome is not None:
            return outcome_mean(Law(dm, self.outcome, rows, table), self.column)
        assert self.expression is not None
        data = dm.columns([self.expression], rows, table)
        return Curve(self.expression, dm.lift(rows, table), data, len(rows))

    def range(self, dm: DataModel) -> tuple[float, float]:
        if self.expression is not None:
            declared = dm.model.fixed_effects.coordinates()
            return link_range(in_coordinates((self.expression,), declared)[0])
        return (-np.inf, np.inf) if self.state is None else (0.0, 1.0)

    def covariates(self, dm: DataModel) -> list:
        """The columns that the prediction may read."""
        used = (
            self.outcome.features() if self.outcome else inputs_of([self.expression or ZERO], DATA)
        )
        return list(dict.fromkeys(dm.features[k].column for k in used))

    def axis(self, dm: DataModel, x: Hashable | None) -> Hashable | None:
        """The column to set it against: `x`, or the time, or the only numeric covariate."""
        if x is not None or dm.time_col is not None:
            return dm.time_col if x is None else dm.table.key(x)
        factors = {feature.column for feature in dm.features if feature.levels is not None}
        numeric = [column for column in self.covariates(dm) if column not in factors]
        alone = len(numeric) == 1 and not isinstance(self.outcome, ChainOutcome)
        return numeric[0] if alone else None


def resolve(dm: DataModel, name: str | None) -> Predicted:
    model = dm.model
    columns = {str(c): (o, k) for o in model.outcomes.values() for k, c in enumerate(o.columns)}
    if name is None and len(columns) > 1:
        raise InputError(f"The model has outcomes {listing(columns)}. Choose one with `outcome=`.")
    name = next(iter(columns)) if name is None else str(name)
    if name not in model.quantities:  # an outcome also answers to the data's name for it
        name = next((c for c in columns if dm.table.key(c) == name), name)
    if name in columns:
        outcome, k = columns[name]
        mean = None if isinstance(outcome, ChainOutcome) else outcome.mean()
        return Predicted(name, mean[k] if mean else None, outcome, k)
    for chain in (o for o in model.outcomes.values() if isinstance(o, ChainOutcome)):
        if name in (states := state_names(chain)):
            return Predicted(name, None, chain, state=states.index(name))
    whole = name if name in model.quantities else name.partition("[")[0]
    if whole not in model.quantities:
        raise InputError(unknown("outcome or quantity", name, [*columns, *model.quantities]))
    if name not in (elements := model.elements(whole)):
        raise InputError(f"Choose one element of {whole!r}: {listing(elements)}.")
    return Predicted(name, elements[name])


def _band(
    dm: DataModel,
    uncertainty: Uncertainty,
    what: Predicted,
    table: Table,
    rows: np.ndarray,
    interval: str,
    probability: float,
    individual: bool,
) -> np.ndarray:
    curve = what.curve(dm, table, rows)
    band = with_effects(dm, uncertainty, individual).band(curve, probability, what.range(dm))
    if interval == "observation":
        uncertainty = with_effects(dm, uncertainty, individual, fresh=True)
        if what.outcome is None or what.state is not None:
            raise InputError(f"{what.name!r} is not an outcome, so it has no observation interval.")
        known = np.flatnonzero(np.isfinite(band).all(axis=0))
        law = what.law(dm, table, rows[known], uncertainty.choose(None))
        curve = what.curve(dm, table, rows[known])
        band[1:, known] = observation_ends(uncertainty, law, curve, what.column, probability)
        band[1:, known] = as_labels(what.outcome, band[1:, known])
    return band


def predict(
    dm: DataModel,
    uncertainty: Uncertainty,
    frame: pd.DataFrame | None,
    outcome: str | None,
    interval: str,
    probability: float,
    level: str,
) -> pd.DataFrame:
    table = dm.table_of(frame)
    groups: dict[Any, np.ndarray] = {outcome: np.arange(table.rows)}
    if outcome is None and dm.layout.outcome_col in table:
        groups = dm.layout.labelled(table, groups[None], list(dm.model.outcomes))
    result = np.full((3, table.rows), np.nan)
    for name, rows in groups.items():
        what = resolve(dm, name)
        for column in what.covariates(dm) if frame is None else ():
            rows = rows[~table.is_empty(column)[rows]]  # such rows were not fitted either
        if len(rows):
            try:
                cases = [(uncertainty, probability), *uncertainty.alternatives(probability)]
                bands = np.array(
                    [
                        _band(dm, u, what, table, rows, interval, p, level == "individual")
                        for u, p in cases
                    ]
                )
                result[:, rows] = bands[0, 0], bands[:, 1].min(axis=0), bands[:, 2].max(axis=0)
            except IndexError as error:
                raise InputError(str(error)) from None
        if dm.model.graph.systems and len(bad := rows[np.isnan(result[0, rows])]):
            raise InputError(
                f"{what.name!r} is undefined {table.place(bad[0])}: a solve may have failed."
            )
    predicted = pd.DataFrame(result.T, table.frame.index, ["estimate", "lower", "upper"])
    if dm.effects is not None:
        known = [(g.grouping.find(table) >= 0) & (level == "individual") for g in dm.effects.groups]
        used = np.any(known, axis=0).astype(int) + np.all(known, axis=0)
        predicted["level"] = np.array(["population", "partial", "individual"])[used]
    return predicted


def density(
    dm: DataModel, uncertainty: Uncertainty, outcome: str | None, row: int
) -> tuple[np.ndarray, np.ndarray]:
    """Values across one row's predictive distribution, and the density or probability of each."""
    what, rows = resolve(dm, outcome), np.array([row])
    uncertainty = with_effects(dm, uncertainty)
    if what.outcome is None or what.outcome.value.ndim:
        raise InputError(
            f"{what.name!r} is not a univariate outcome, so it has no density to draw."
        )
    law, curve = (
        what.law(dm, dm.table, rows, uncertainty.choose(None)),
        what.curve(dm, dm.table, rows),
    )
    low, high = observation_ends(uncertainty, law, curve, 0, 0.998)[:, 0]
    # Just inside the ends, where censoring may put a probability that is no density.
    values = np.linspace(low, high, 301) + (high - low) * np.linspace(1e-9, -1e-9, 301)
    values = np.unique(np.round(values)) if what.outcome.discrete else values
    natural, weights = scenarios(uncertainty, law, curve)
    each = np.exp(law.log_density(natural[:, :, None], values[:, None]))[..., 0]
    with suppress(InputError):  # labels that are no numbers stay as positions
        values = as_labels(what.outcome, values)
    return values, weights @ np.nan_to_num(each, posinf=0.0)
