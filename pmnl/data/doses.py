"""Dose and reset rows, in NONMEM's layout."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pmnl.data.table import Table
from pmnl.errors import DataError, listing

ROLES = ("AMT", "RATE", "CMT", "II", "ADDL", "SS")
MOST_DOSES = 10_000_000
# Columns that other programs read as dosing instructions, and pmnl does not.
_UNHONOURED = ("DUR", "TINF")
_ROUNDED_RATE = 1e-3  # the relative error allowed in a rate, which a file gives to a few digits


@dataclass(frozen=True)
class Doses:
    """Each array has an entry for each row of the table."""

    dose: np.ndarray
    reset: np.ndarray
    steady: np.ndarray
    state: np.ndarray
    amount: np.ndarray
    rate: np.ndarray
    interval: np.ndarray
    repeats: np.ndarray


def _compartments(
    table: Table, column: Hashable, rows: np.ndarray, names: Sequence[str]
) -> np.ndarray:
    state, rows = np.zeros(table.rows, int), rows[~table.is_empty(column)[rows]]
    known = {form: k for k in range(len(names)) for form in (k + 1, str(k + 1), f"{k + 1}.0")}
    known |= dict.fromkeys((0, "0", "0.0"), 0)  # NONMEM's default compartment
    known |= {str(name).casefold(): k for k, name in enumerate(names)}
    cells = (
        c.strip().casefold() if isinstance(c, str) else c for c in table.column(column).iloc[rows]
    )
    state[rows] = [known.get(cell, -1) for cell in cells]
    remedy = f"The compartments are {listing(names)}, or 1 to {len(names)}."
    table.refuse(column, rows[state[rows] < 0], "holds {value}", remedy)
    return state


def _recoding(code: float) -> str:
    """What to write for one of rxode2's further codes."""
    meanings = {5: "replaces an amount", 6: "multiplies an amount", 7: "gives a phantom dose"}
    if code in meanings:
        return f" In nlmixr2 it {meanings[int(code)]}, which pmnl cannot do."
    # The classic codes have two digits each for the kind of event and for the compartment.
    if 100 < code < 20_000 and code % 100 == 1 and (compartment := int(code) // 100 % 100):
        recoded = f"write EVID 1 and CMT {compartment}"
        if code < 10_000:
            return f" For this code of RxODE's, a bolus, {recoded}."
        return (
            f" RxODE starts and stops an infusion with this code, and has its rate in AMT. On the "
            f"first row {recoded}, that RATE, and the whole amount as AMT. Drop the second row."
        )
    return " Write a dose as EVID 1, with its compartment in CMT."


def read_doses(
    table: Table, columns: dict[str, Hashable], evid: np.ndarray, names: Sequence[str]
) -> Doses:
    """`columns` names the table's column for each role that it has. Empty cells are zeros."""
    amount, rate, interval, repeats, steady = (
        np.nan_to_num(table.numbers(columns[role]), posinf=-1.0, neginf=-1.0)
        if role in columns
        else np.zeros(table.rows)
        for role in ROLES
        if role != "CMT"
    )
    is_dose = (evid == 1) | (evid == 4)

    def refuse(role: str, bad: np.ndarray, remedy: str) -> None:
        if role not in columns and bad.any():
            raise DataError(
                f"The dose {table.place(np.argmax(bad))} needs a column {role}. {remedy}"
            )
        if role in columns:
            table.refuse(columns[role], np.flatnonzero(bad), "holds {value}", remedy)

    for code in evid[~np.isin(evid, range(5))][:1]:
        refuse("EVID", evid == code, "It must be 0, 1, 2, 3 or 4." + _recoding(code))
    refuse(
        "AMT",
        (amount != 0) & (evid == 2),
        "Only a dose row, with EVID 1 or 4, can have it. EVID 2 sets no state here, unlike in "
        "NoLimits.jl; EVID 4 resets every state and then gives the dose.",
    )
    if "AMT" in columns:
        table.require(columns["AMT"], np.flatnonzero(is_dose))
    refuse("AMT", is_dose & ("AMT" not in columns), "Name yours with `amt_col=`.")
    for role, values in {
        "AMT": amount,
        "RATE": rate,
        "II": interval,
        "ADDL": repeats,
        "SS": steady,
    }.items():
        refuse(role, (values != 0) & ~is_dose, "Only a dose row, with EVID 1 or 4, can have it.")
        modelled = " Rates and durations that the model estimates are not supported."
        refuse(
            role, values < 0, "It must be finite and not negative." + modelled * (role == "RATE")
        )
    refuse("SS", ~np.isin(steady, (0, 1)), "Only SS = 1 is supported.")
    refuse(
        "AMT", (amount == 0) & ((rate > 0) | (steady > 0)), "An infusion or steady state needs one."
    )
    refuse("ADDL", repeats != np.floor(repeats), "It must be a whole number.")
    refuse("II", (interval == 0) & (repeats + steady > 0), "ADDL and SS need an interval.")
    refuse("II", (interval > 0) & (repeats + steady == 0), "Without ADDL or SS it has no effect.")
    if repeats.sum() > MOST_DOSES:
        raise DataError(f"ADDL asks for {repeats.sum():,.0f} doses; the limit is {MOST_DOSES:,}.")
    for column in (table.find(name) for name in _UNHONOURED):
        if column is not None:
            duration = np.nan_to_num(table.numbers(column))
            differs = (
                is_dose & (duration != 0) & ~np.isclose(rate * duration, amount, _ROUNDED_RATE, 0)
            )
            remedy = "Give RATE = AMT / duration."
            table.refuse(column, np.flatnonzero(differs), "holds {value}", remedy)
    state = np.zeros(table.rows, int)
    if "CMT" in columns:
        cells = pd.to_numeric(table.column(columns["CMT"]).astype(object), errors="coerce")
        refuse("CMT", cells.to_numpy(float) < 0, "Compartments cannot be switched off.")
        state = _compartments(table, columns["CMT"], np.flatnonzero(is_dose), names)
    return Doses(is_dose, evid >= 3, steady > 0, state, amount, rate, interval, repeats.astype(int))
