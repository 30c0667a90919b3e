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
from pmnl.dynamics.timeline import carried, timeline
from pmnl.errors import DataError, listing
from pmnl.models.covariate import Feature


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
            whole, inherited = (table, 0) if table is self.fitted else self._inherit(table)
            schedule, places = self._build(whole, inherited)
            stops = schedule.ctypes.data + places[inherited:] * float(schedule.strides[0])
            table.schedules[self.solve] = (schedule, stops)
        stops = table.schedules[self.solve][1][rows]
        for column in (self.column, table.primary_id) if np.isnan(stops).any() else ():
            table.require(column, rows)
        return stops

    def _inherit(self, table: Table) -> tuple[Table, int]:
        """The table, after the fitted rows of each individual that it gives no doses of its own."""
        layout, fitted, key = self.layout, self.fitted, self.layout.primary_id
        read = [key, self.column, *(feature.column for feature in self.covariates.values())]
        frame = table.spelled_as(fitted, read)
        table.column(self.column)
        if key is not None and key not in table:
            only = fitted.individuals[1]
            frame = frame.copy()
            frame[key] = only[0] if len(only) == 1 else "new"
        ours, theirs = (
            f[key] if key is not None else pd.Series(0, f.index) for f in (frame, fitted.frame)
        )
        evid, unseen = layout.evid(table), ours[~ours.isin(theirs)].dropna().unique()
        if len(unseen) and layout.doses(fitted).any() and "AMT" not in layout.dose_columns(table):
            raise DataError(
                f"{key} {listing(unseen)} has no doses. Give dose rows, or the label of a fitted "
                "individual to keep its doses."
            )
        kept = fitted.frame[(theirs.isin(ours) & ~theirs.isin(ours[layout.doses(table)])).array]
        if len(kept):
            columns, given = layout.dose_columns(fitted), layout.dose_columns(table)
            frame = frame.rename(columns={given[r]: columns[r] for r in columns if r in given})
            if "EVID" in columns:
                frame[columns["EVID"]] = evid * 1.0
            elif "EVID" in given:
                kept = kept.copy()
                kept[given["EVID"]] = layout.evid(Table(kept)) * 1.0
            frame = pd.concat([kept, frame])
        return Table(frame, key, table.names.strict), len(kept)

    def _runs(self, table: Table, rows: pd.DataFrame, new: np.ndarray) -> np.ndarray:
        """Number the runs of each individual's clock, which may start again at a reset."""
        who, row = rows["who"], rows["row"].to_numpy()
        back = (rows["time"].groupby([who, new]).diff() < 0) & ~new
        remedy = "The rows of an individual with a reset must be in time order between resets."
        unsorted = back & ~rows["reset"] & who.isin(who[rows["reset"]])
        table.refuse(self.column, row[unsorted], "goes back to {value}", remedy)
        restarts = back & rows["reset"]
        runs = (who * len(rows) + restarts.groupby(who).cumsum()).mask(
            new & who.isin(who[restarts])
        )
        if runs.isna().any():  # a new row has a run only if it is a fitted row, label and all
            labels = pd.factorize(table.frame.index)[0][row]
            runs = runs.fillna(runs.groupby([who, rows["time"], labels]).transform("min"))
        remedy = "Its clock restarts at a reset, so give its dose and reset rows too."
        table.refuse(self.column, row[runs.isna()], "is ambiguous", remedy)
        return runs.to_numpy(int)

    def _rows(self, table: Table, doses: Doses, inherited: int) -> tuple[pd.DataFrame, np.ndarray]:
        """The rows as `timeline` takes them, and which of the table's join inherited ones."""
        for column in {self.column, table.primary_id} - {None}:
            table.require(column, np.flatnonzero(self.layout.events(table)))
        who = table.individuals[0]
        placed = np.flatnonzero((who >= 0) & ~table.is_empty(self.column))
        table.finite(self.column, placed)
        number, times = np.arange(table.rows), table.numbers(self.column)
        if (start := self.solve.start) is not None:
            remedy = f"The initial values are at start={start:g}, and no row can be earlier."
            table.refuse(self.column, placed[times[placed] < start], "holds {value}", remedy)
        joins = (number >= inherited) & np.isin(who, who[:inherited])
        columns = {"who": who, "time": times, "row": number, "tie": number * 1.0}
        columns |= {"observed": ~self.layout.events(table), **vars(doses)}
        rows = pd.DataFrame(columns).iloc[placed]
        rows = rows.assign(run=self._runs(table, rows, joins[placed]))
        return (self._join(rows, joins[placed]) if inherited else rows), joins

    def _join(self, rows: pd.DataFrame, new: np.ndarray) -> pd.DataFrame:
        """Place new rows among fitted ones, so that at a fitted time they give the fitted state."""
        who, run, times, old = rows["who"], rows["run"], rows["time"], ~new
        # A trough that was listed before its dose stays before it.
        twin = rows["tie"].where(old & rows["observed"]).groupby([run, times]).transform("min")
        rows = rows.assign(tie=rows["tie"].mask(new & twin.notna(), twin + 0.5))
        # What accumulates is counted between new rows, and for the first since a fitted one.
        first_new = times.where(new).groupby(run).transform("min")
        rows = rows.assign(observed=rows["observed"] & ~(old & (times >= first_new)))
        if self.solve.start is not None:
            return rows
        # Earlier rows do not move the start: they hold the initial values.
        first = rows[old].sort_values(["run", "time", "tie"]).drop_duplicates("who")
        early = times < times.where(old).groupby(who).transform("min")
        opens = rows["row"].isin(first["row"]) & who.isin(who[early])
        return rows.assign(reset=rows["reset"] | early | opens)

    def _course(
        self, table: Table, feature: Feature, events: pd.DataFrame, joins: np.ndarray
    ) -> np.ndarray:
        """A covariate at each event. New rows that contradict its fitted course replace it."""
        who, row, times = (events[name].to_numpy() for name in ("who", "row", "time"))
        if feature.column == self.column:
            return np.array([times, times, np.ones(len(times))])
        values = np.full(table.rows, np.nan)
        filled = np.unique(row[~table.is_empty(feature.column)[row]])
        values[filled] = table.feature(feature, filled)
        values, new = np.where(events["own"], values[row], np.nan), joins[row]
        course = carried(np.where(new, np.nan, values), events, feature.interpolation)
        differs = new & ~np.isnan(values) & ~np.isclose(values, course[0], rtol=1e-9, atol=0)
        if differs.any():
            values = np.where(new == np.isin(who, who[differs]), values, np.nan)
            course = carried(values, events, feature.interpolation)
        table.require(feature.column, np.unique(row[np.isnan(course[0])]))
        return course

    def _build(self, table: Table, inherited: int) -> tuple[np.ndarray, np.ndarray]:
        """The records, and the position of each row's own."""
        layout, solve = self.layout, self.solve
        doses = read_doses(table, layout.dose_columns(table), layout.evid(table), solve.names)
        if solve.start is None and not (doses.dose.any() or layout.doses(self.fitted).any()):
            raise DataError(
                "With no dose rows, nl.ode needs `start=`: the time of its initial values."
            )
        if table is self.fitted and solve.dosed and not doses.dose.any():
            raise DataError("`lag` and `bioavailability` act on dose rows, and the data have none.")
        if solve.accumulate and doses.steady.any():
            raise DataError("A state in `accumulate` has no steady state. Use ADDL in place of SS.")
        rows, joins = self._rows(table, doses, inherited)
        events = timeline(rows, solve)
        who, row, kind = (events[name].to_numpy() for name in ("who", "row", "kind"))
        width = records.FIELDS + 3 * (1 + max(self.covariates, default=-1))
        schedule, number = np.zeros((len(events), width)), np.arange(len(events))
        first = np.maximum.accumulate(number * (np.diff(who, prepend=-1) != 0))
        fields: dict[int, Any] = {
            records.KIND: kind,
            records.TIME: events["time"],
            records.BEHIND: number - first,
            records.WIDTH: width,
            records.STATE: events["state"],
            records.AMOUNT: events["amount"],
            records.RATE: events["rate"],
            records.INTERVAL: events["interval"],
        }
        for k, feature in self.covariates.items():
            course = self._course(table, feature, events, joins)
            fields |= dict(enumerate(course, records.FIELDS + 3 * k))
        for position, values in fields.items():
            schedule[:, position] = values
        schedule[:, records.SLOPED] = schedule[:, records.FIELDS + 2 :: 3].any()
        places = np.full(table.rows, np.nan)
        places[row[kind == records.STOP]] = number[kind == records.STOP]
        return schedule, places
