"""`DataModel`: a model paired with data that have been checked against it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pmnl.backend.expressions import PARAMETER, Expr
from pmnl.backend.program import program
from pmnl.data.doses import ROLES
from pmnl.data.layout import Layout
from pmnl.data.table import Table
from pmnl.display import Summarised, Summary
from pmnl.errors import DataError, InputError, listing, unknown
from pmnl.likelihood.dynamics import by_occasion, refuse_unused_doses, with_stops
from pmnl.likelihood.effects import Effects
from pmnl.likelihood.lift import Lift
from pmnl.likelihood.terms import (
    ChainTerm,
    Columns,
    Term,
    chain_term,
    independent_terms,
    read_columns,
)
from pmnl.models.chain import ChainOutcome
from pmnl.models.model import Model
from pmnl.models.outcome import LEFT, RIGHT
from pmnl.seeds import generator_of

if TYPE_CHECKING:
    import pymc as pm


class DataModel(Summarised):
    """A model with its data.

    Parameters
    ----------
    frame
        One row for each occasion. It is copied. A row with no outcome is counted and left out of
        the likelihood. A pandas or Polars frame, an Arrow table or a dict of columns will do.
        Column names match in any letter case, and an exact match wins.
    primary_id, time_col
        The columns that name the individual and hold the time.
    evid_col, mdv_col
        Columns whose nonzero rows are events, or are to count as missing. Columns named EVID and
        MDV, in any letter case, serve by default.
    cens_col
        A column that flags rows censored at their value: 1 if the truth is at or below it, -1 if
        at or above. With several outcomes in wide format, a dict from outcome to column.
    outcome_col, value_col, outcomes
        For long format: the column that labels each row's outcome, the column of values, and a
        dict from labels to the model's outcomes if they differ.
    amt_col, rate_col, cmt_col, ii_col, addl_col, ss_col
        The columns that describe doses to `nl.ode`, if they do not have NONMEM's names.
    """

    def __init__(
        self,
        model: Model,
        frame: Any,
        primary_id: Hashable | None = None,
        time_col: Hashable | None = None,
        evid_col: Hashable | None = None,
        *,
        mdv_col: Hashable | None = None,
        cens_col: Hashable | Mapping[str, Hashable] | None = None,
        outcome_col: Hashable | None = None,
        value_col: Hashable | None = None,
        outcomes: Mapping[Any, str] | None = None,
        amt_col: Hashable | None = None,
        rate_col: Hashable | None = None,
        cmt_col: Hashable | None = None,
        ii_col: Hashable | None = None,
        addl_col: Hashable | None = None,
        ss_col: Hashable | None = None,
    ) -> None:
        if not isinstance(model, Model):
            raise InputError(f"Expected a Model, not {model!r}. Decorate it with @nl.model.")
        named = zip(ROLES, (amt_col, rate_col, cmt_col, ii_col, addl_col, ss_col), strict=True)
        dosing = {role: column for role, column in named if column is not None}
        columns = (primary_id, time_col, evid_col, mdv_col, cens_col, outcome_col, value_col)
        self._pair(model, Layout(*columns, outcomes, dosing), Table(frame, primary_id))

    def _pair(self, model: Model, layout: Layout, table: Table) -> None:
        if layout.dosing and not model.graph.systems:
            raise DataError(
                f"{listing(layout.dosing.values())} is for doses, which only nl.ode takes."
            )
        dosing = (layout.dosing or {}) if model.graph.systems else None
        self._layout = layout = replace(layout, dosing=dosing)
        if model.graph.systems:
            model = by_occasion(model, layout, table)
        else:
            refuse_unused_doses(model, layout, table)
        self.model = model
        # Text compared by == takes its levels from these data, so that a typo raises.
        self._features = list(model.graph.features)
        for k, feature in enumerate(self._features):
            if feature.equals is not None and feature.levels is None:
                labels = table.labels(feature.column)
                if feature.equals not in labels:
                    where = f"in column {feature.column!r}, though the formulas compare with it"
                    hint = " If these data just lack it, declare the covariate with `levels=[...]`."
                    raise DataError(unknown("value", feature.equals, labels, where) + hint)
                self._features[k] = replace(feature, levels=labels)
        if not any(outcome.family.startswith("Censored") for outcome in model.outcomes.values()):
            layout.refuse_unread_censoring(table, [c for names in self._names() for c in names])
        self._read(table)

    def _names(self) -> tuple[list[Hashable], list[Hashable]]:
        """The columns that the model reads, and those it explains, in the model's spelling."""
        read = [feature.column for feature in self._features]
        read += [
            column for effect in self.model.graph.effects.values() for column in effect.columns
        ]
        wide = self.model.outcomes.values() if self._layout.value_col is None else ()
        return read, [column for outcome in wide for column in outcome.columns]

    def _read(self, table: Table) -> None:
        """`layout`, `features` and all that follows use the table's own names for its columns."""
        read, explained = self._names()
        table.refuse_shared([*read, *explained])
        table.refuse_shared([*self._layout.columns, *explained])
        self.table, self.layout = table, self._layout.spelled_as(table)
        features = [replace(f, column=table.key(f.column)) for f in self._features]
        self.features = with_stops(self.model, self.layout, features, table)
        self.observations = self.layout.read(table, self.model.outcomes)
        self.nobs = sum(len(found.rows) for found in self.observations.values())
        self.terms: list[Term | ChainTerm] = []
        for name, found in self.observations.items():
            outcome = self.model.outcomes[name]
            if not isinstance(outcome, ChainOutcome):
                self.terms += independent_terms(outcome, found, self.features, table)
            elif len(found.rows):
                self.terms.append(chain_term(outcome, found, self.features, table, self.time_col))
        self.effects = Effects(self) if self.model.graph.effects else None
        self._lift = self.effects.lift(None) if self.effects else Lift(self.model.graph.size)
        if self.effects:
            self.terms = [replace(term, lift=self.lift(term.rows)) for term in self.terms]
        try:
            self.sums = [term.bind() for term in self.terms]
        except IndexError as error:
            raise DataError(str(error)) from None

    def whole_chain(self, outcome: ChainOutcome) -> ChainTerm:
        """A Markov outcome's rows, with those after each individual's last observation."""
        found = self.observations[outcome.name]
        term = chain_term(outcome, found, self.features, self.table, self.time_col, whole=True)
        return replace(term, lift=self.lift(term.rows))

    def lift(self, rows: np.ndarray, table: Table | None = None) -> Lift:
        """Finds the random effects of `rows` of these data, or of another table."""
        own = table is None or table is self.table
        return (self._lift if own or self.effects is None else self.effects.lift(table)).part(rows)

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("model", "_layout", "_features", "table")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._read(self.table)

    def _table(self, frame: Any) -> Table:
        # If these data have both t and T, neither may stand in for the other in new rows.
        return Table(frame, self._layout.primary_id, self.table.names.twins)

    def table_of(self, frame: Any) -> Table:
        """Rows to predict, with their columns spelled as in these data, which None stands for."""
        if frame is None:
            return self.table
        table, (read, explained) = self._table(frame), self._names()
        ours, theirs = self.table.clock, table.clock
        if ours and theirs and ours != theirs:
            raise DataError(
                f"The fitted times are in {ours}, but these are in {theirs}. Read both tables "
                "with the same `unit=` and `origin=`."
            )
        frame = table.spelled_as(self.table, [*self._layout.columns, *read, *explained])
        groups = self.effects.groups if self.effects else []
        table = Table(frame, self.primary_id, table.names.strict)
        keys = {self.primary_id, *(c for group in groups for c in group.grouping.columns)}
        for key in (key for key in keys if key in table and key in self.table):
            frame[key] = table.relabelled(key, self.table)
        return Table(frame, self.primary_id, table.names.strict)

    def with_data(self, frame: Any) -> DataModel:
        """The same model and layout on other rows, such as a subset or a simulation."""
        other = object.__new__(DataModel)
        other.__setstate__(self.__getstate__() | {"table": self._table(frame)})
        return other

    def without(self, hidden: np.ndarray) -> DataModel:
        """The same rows, with the outcomes of those marked `hidden` counted as missing."""
        frame, flag = self.frame, "pmnl hidden"
        frame[flag] = hidden | self.layout.ignored(self.table)
        other, layout = object.__new__(DataModel), replace(self._layout, mdv_col=flag)
        other.__setstate__(self.__getstate__() | {"table": self._table(frame), "_layout": layout})
        return other

    def with_model(self, model: Model) -> DataModel:
        """The same data and layout under another model."""
        other = object.__new__(DataModel)
        other._pair(model, self._layout, self._table(self.table.frame))
        return other

    def thinned(self, rows: int) -> DataModel:
        """A stand-in whose likelihood has a fixed random choice of about `rows` observations."""
        generator, other = np.random.default_rng(0), object.__new__(DataModel)
        vars(other).update(vars(self))
        other.terms = [term.sample(rows / self.nobs, generator) for term in self.terms]
        other.nobs = sum(len(term.rows) for term in other.terms)
        other.sums = [term.bind() for term in other.terms]
        return other

    @property
    def frame(self) -> pd.DataFrame:
        return self.table.frame.copy()

    @property
    def primary_id(self) -> Hashable | None:
        return self.layout.primary_id

    @property
    def time_col(self) -> Hashable | None:
        return self.layout.time_col

    @property
    def individuals(self) -> list:
        """The individuals' labels, in order of appearance."""
        return list(self.table.individuals[1])

    def columns(
        self, expressions: Iterable[Expr], rows: np.ndarray, table: Table | None = None
    ) -> Columns:
        """The covariates that `expressions` use, at `rows` of these data or of another table."""
        return read_columns(tuple(expressions), self.features, table or self.table, rows)

    def censoring(self, name: str) -> np.ndarray:
        """For each observation of an outcome, 1 or -1 if censored on the left or right, else 0."""
        found, outcome = self.observations[name], self.model.outcomes[name]
        limits = None if isinstance(outcome, ChainOutcome) else outcome.limits()
        if limits is None or any(limit.depends & PARAMETER for limit in limits):
            return found.censoring
        low, high = program(limits)(found.rows.shape, (), self.columns(limits, found.rows))
        own = LEFT * (found.values[0] <= low) + RIGHT * (found.values[0] >= high)
        return np.where(found.censoring, found.censoring, own)

    @cached_property
    def fingerprint(self) -> tuple:
        """Equal for the same observations, in any order and under any model."""
        marks = [
            pd.util.hash_array(values + 0.0).astype(np.uint64) * (2 + found.censoring).astype("u8")
            for found in self.observations.values()
            for values in found.values
        ]
        discrete = {outcome.discrete for outcome in self.model.outcomes.values()}
        return int(np.concatenate(marks).sum()), sum(map(len, marks)), frozenset(discrete)

    def to_pymc(self, priors: bool = True) -> pm.Model:
        """An ordinary PyMC model. Without `priors`, every parameter is flat within its bounds."""
        from pmnl.likelihood.pymc_model import build

        return build(self, priors)

    def simulate(
        self, params: Mapping[str, Any] | None = None, random_seed: Any = None
    ) -> pd.DataFrame:
        """A copy of the data with outcomes drawn from the model at `params`.

        Omitted parameters take their initial values, and random effects are drawn afresh.
        Missing outcomes stay missing, unless every
        one is, which marks a design to fill in. With `cens_col`, each censored row keeps its
        limit, and each other row is given one from among those beyond its value.
        """
        from pmnl.likelihood.simulation import simulations

        natural = self.model.fixed_effects.flatten(params, "params", interior=False)[0]
        return next(simulations(self, natural, generator_of(random_seed)))

    def summary(self) -> Summary:
        codes, labels = self.table.individuals
        rows = np.concatenate([found.rows for found in self.observations.values()])
        each = np.bincount(codes[rows], minlength=max(1, len(labels)))
        spread = f"{each.min()} to {each.max()} (median {np.median(each):g})"
        outcomes = pd.DataFrame(
            [
                {
                    "observed": len(found.rows),
                    "missing": len(found.planned) - len(found.rows),
                    "left-censored": int((found.censoring == LEFT).sum()),
                    "right-censored": int((found.censoring == RIGHT).sum()),
                }
                for found in self.observations.values()
            ],
            index=list(self.observations),
        )
        facts: dict[str, Any] = {
            "rows": self.table.rows,
            "individuals": len(labels),
            "observations": self.nobs,
            "observations each": spread if np.ptp(each) else int(each[0]),
            "missing values": int(outcomes["missing"].sum()),
            "events": int(self.layout.events(self.table).sum()),
        }
        read, explained = self._names()
        names = dict.fromkeys([*self._layout.columns, *read, *explained])
        if loose := [f"{n!r} is {key!r}" for n in names if (key := self.table.key(n)) != n]:
            facts["columns matched"] = ", ".join(loose)
        facts |= self.effects.facts() if self.effects else {}
        facts |= self.model.summary().facts
        if not each.all():
            facts["individuals with no observation"] = int((each == 0).sum())
        if self.time_col is not None and self.nobs:
            times = self.table.numbers(self.time_col)[rows]
            facts[f"time ({self.time_col})"] = f"{times.min():g} to {times.max():g}"
        if self.table.clock:
            facts["dates read as"] = self.table.clock
        outcomes = outcomes if self.layout.cens_col is not None else outcomes.iloc[:, :2]
        return Summary(f"Data for {self.model.name}", facts=facts, tables={"Outcomes": outcomes})


def check_data_model(dm: Any) -> None:
    if not isinstance(dm, DataModel):
        raise InputError(
            "The first argument must be a DataModel, from nl.DataModel(model, frame) or `fit.dm`; "
            f"not {type(dm).__name__}."
        )
