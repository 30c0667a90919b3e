"""Turn a table's rows into the schedule that a system of differential equations follows."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from pmnl.data.doses import Doses, read_doses
from pmnl.data.layout import Layout
from pmnl.data.table import Table
from pmnl.dynamics import records
from pmnl.dynamics.ode import Solve
from pmnl.errors import DataError, listing
from pmnl.models.covariate import Feature


def _occasions(who: np.ndarray, times: np.ndarray, resets: np.ndarray) -> np.ndarray:
    """Number the runs of each individual's clock. It may start again at a reset, as in NONMEM,
    if the individual's rows are otherwise in time order."""
    order = np.argsort(who, kind="stable")
    back = np.append(False, (np.diff(times[order]) < 0) & (np.diff(who[order]) == 0))
    shuffled = np.isin(who[order], who[order][back & ~resets[order]])
    runs = np.empty(len(who), int)
    runs[order] = np.cumsum((back & ~shuffled) | np.append(True, np.diff(who[order]) != 0))
    return runs


def _carried(values: np.ndarray, who: np.ndarray, times: np.ndarray, how: str) -> list[np.ndarray]:
    """From values with gaps: at each record, just before it, and the slope on the way there."""
    known = pd.DataFrame({"value": values, "time": np.where(np.isnan(values), np.nan, times)})
    last, after = known.groupby(who).ffill(), known.groupby(who).bfill()
    last, after = last.fillna(after), after.fillna(last)
    before = last.groupby(who).shift().fillna(last)
    if how != "linear":
        own, lead = (last, before) if how == "previous" else (after, after)
        return [own["value"].to_numpy(), lead["value"].to_numpy(), np.zeros(len(who))]
    rise, run = (after - before).to_numpy().T
    slope = np.divide(rise, run, out=np.zeros(len(who)), where=run > 0)
    own = after["value"].to_numpy() + slope * (times - after["time"].to_numpy())
    return [own, own, slope]


@dataclass
class Stops:
    """The feature that gives each row its record in a schedule, as an address.

    A schedule lives as long as its table. `covariates` are the features that the system reads, by
    position, and `fitted` is the table whose doses other tables inherit.
    """

    solve: Solve
    layout: Layout
    covariates: dict[int, Feature]
    fitted: Table
    levels: None = field(default=None, init=False)

    @property
    def column(self) -> Any:
        return self.layout.time_col

    def read(self, table: Table, rows: np.ndarray) -> np.ndarray:
        if self.solve not in table.schedules:
            whole, silent = self._with_doses(table)
            schedule, places = self._build(whole, silent)
            stops = schedule.ctypes.data + places[silent:] * float(schedule.strides[0])
            table.schedules[self.solve] = (schedule, stops)
        stops = table.schedules[self.solve][1][rows]
        for column in (self.column, table.primary_id) if np.isnan(stops).any() else ():
            table.require(column, rows)
        return stops

    def _with_doses(self, table: Table) -> tuple[Table, int]:
        """The table, after the fitted rows of each individual that it gives no doses of its own."""
        layout, fitted = self.layout, self.fitted
        if table is fitted:
            return table, 0
        key, frame, dosed = layout.primary_id, table.frame, layout.events(fitted).any()
        table.column(self.column)
        if key is not None and key not in frame.columns:
            only = fitted.individuals[1]
            frame = frame.assign(**{str(key): only[0] if len(only) == 1 else "new"})
        ours, theirs = (
            f[key] if key is not None else pd.Series(0, f.index) for f in (frame, fitted.frame)
        )
        events = layout.events(table)
        if dosed and "AMT" not in layout.dose_columns(table) and not ours.isin(theirs).all():
            raise DataError(
                f"{key} {listing(ours[~ours.isin(theirs)].unique())} has no doses. Give dose rows, "
                "or the label of a fitted individual to keep its doses."
            )
        kept = fitted.frame[(theirs.isin(ours) & ~theirs.isin(ours[events])).to_numpy()]
        # Covariates that the new rows give replace the fitted ones.
        given = {f.column for f in self.covariates.values()} & set(frame.columns) - {
            self.column,
            key,
        }
        whole = pd.concat([kept.drop(columns=list(given)), frame]) if len(kept) else frame
        return Table(whole, key), len(kept)

    def _events(self, table: Table, doses: Doses, rows: np.ndarray, silent: int) -> pd.DataFrame:
        """Everything that happens, in order. Rows at one time act in the table's order, and the
        doses that ADDL implies come after them."""
        who, times = table.individuals[0][rows], table.numbers(self.column)[rows]
        base = pd.DataFrame(
            {"run": _occasions(who, times, doses.is_reset[rows]), "who": who, "time": times}
        )
        base = base.assign(
            tie=rows.astype(float), row=rows, kind=records.STOP, state=doses.state[rows]
        )
        given = base[doses.is_dose[rows]]
        again = given.loc[given.index.repeat(doses.repeats[given["row"]])]
        later = again["time"] + doses.interval[again["row"]] * (
            1 + again.groupby(level=0).cumcount()
        )
        starts = base.sort_values(["run", "time", "tie"]).drop_duplicates("who")
        if self.solve.start is not None:
            remedy = (
                f"The initial values are at start={self.solve.start:g}, and no row can be earlier."
            )
            table.refuse(self.column, rows[times < self.solve.start], "holds {value}", remedy)
            starts = starts.assign(time=self.solve.start)
        seen = base[~self.layout.events(table)[rows] & (rows >= silent)].drop_duplicates(
            ["run", "time"]
        )
        kinds = np.where(doses.is_steady[given["row"]], records.STEADY, records.DOSE)
        parts = [
            starts.assign(kind=records.RESET, tie=-1.0),
            base[doses.is_reset[rows]].assign(kind=records.RESET),
            given.assign(kind=kinds),
            base,
            again.assign(kind=records.DOSE, time=later, tie=np.inf),
            *(
                seen.assign(kind=records.CLEAR, tie=table.rows, state=self.solve.names.index(name))
                for name in self.solve.accumulate
            ),
        ]
        events = pd.concat(parts, ignore_index=True).sort_values(
            ["run", "time", "tie"], kind="stable"
        )
        # A reset or a steady state ends the repeats of earlier doses.
        era = events["kind"].isin([records.RESET, records.STEADY]).cumsum()
        began = era[events["kind"] == records.STOP].set_axis(
            events["row"][events["kind"] == records.STOP]
        )
        return events[
            np.isfinite(events["tie"]) | (era.to_numpy() == began[events["row"]].to_numpy())
        ]

    def _build(self, table: Table, silent: int) -> tuple[np.ndarray, np.ndarray]:
        """The records, and the position of each row's own."""
        layout, solve = self.layout, self.solve
        doses = read_doses(table, layout.dose_columns(table), layout.evid(table), solve.names)
        if solve.start is None and not (doses.is_dose.any() or layout.events(self.fitted).any()):
            raise DataError(
                "With no dose rows, nl.ode needs `start=`: the time of its initial values."
            )
        if table is self.fitted and solve.dosed and not doses.is_dose.any():
            raise DataError("`lag` and `bioavailability` act on dose rows, and the data have none.")
        placed = (table.individuals[0] >= 0) & ~table.is_empty(self.column)
        for column in {self.column, table.primary_id} - {None}:
            table.require(column, np.flatnonzero(layout.events(table)))
        rows = np.flatnonzero(placed)
        table.finite(self.column, rows)
        events = self._events(table, doses, rows, silent)
        who, row, kind, times = (events[name].to_numpy() for name in ("who", "row", "kind", "time"))
        width = records.FIELDS + 3 * (1 + max(self.covariates, default=-1))
        schedule, number = np.zeros((len(events), width)), np.arange(len(events))
        fields = {
            records.KIND: kind,
            records.TIME: times,
            records.BEHIND: number
            - np.maximum.accumulate(number * (np.diff(who, prepend=-1) != 0)),
            records.WIDTH: width,
            records.STATE: events["state"],
            records.AMOUNT: doses.amount[row],
            records.RATE: doses.rate[row],
            records.INTERVAL: doses.interval[row],
        }
        for k, feature in self.covariates.items():
            carried = [times, times, np.ones(len(times))]
            if feature.column != self.column:
                values, filled = (
                    np.full(table.rows, np.nan),
                    rows[~table.is_empty(feature.column)[rows]],
                )
                values[filled] = table.feature(feature, filled)
                own = np.where(events["tie"] == row, values[row], np.nan)
                carried = _carried(own, who, times, feature.interpolation)
                table.require(feature.column, np.unique(row[np.isnan(carried[0])]))
            fields |= dict(enumerate(carried, records.FIELDS + 3 * k))
            fields[records.SLOPED] = fields.get(records.SLOPED, False) or bool(carried[2].any())
        for position, values in fields.items():
            schedule[:, position] = values
        places = np.full(table.rows, np.nan)
        places[row[kind == records.STOP]] = number[kind == records.STOP]
        return schedule, places
