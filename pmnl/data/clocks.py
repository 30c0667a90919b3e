"""Whether two tables count their times from the same origin, in the same unit."""

from pmnl.data.table import Table
from pmnl.errors import DataError
from pmnl.tables.origins import ORIGINS, moved


def clock(table: Table) -> str:
    """How `read_table` made numbers of a table's dates, if it did."""
    time = table.frame.attrs.get("time")
    known = isinstance(time, dict) and {"unit", "origin"} <= set(time)
    return f"{time['unit']}s since {time['origin']}" if known else ""


def refuse_other_clock(fitted: Table, table: Table) -> None:
    ours, theirs = clock(fitted), clock(table)
    if ours and theirs and ours != theirs:
        raise DataError(
            f"The fitted times are in {ours}, but these are in {theirs}. Read both tables "
            "with the same `unit=` and `origin=`."
        )
    before, now = (each.frame.attrs.get(ORIGINS) for each in (fitted, table))
    if before and now and (key := now["column"]) in table and key in fitted:
        for label in moved(before, now, table.labels(key))[:1]:
            raise DataError(
                f"The times of {table.key(key)} {label} count from another first date than the "
                "fitted ones did. Include its fitted rows in the file."
            )
