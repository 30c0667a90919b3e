"""Whether two tables count their times from the same origin, in the same unit."""

from pmnl.data.table import Table
from pmnl.errors import DataError
from pmnl.tables.origins import ORIGINS, moved


def refuse_other_clock(fitted: Table, table: Table) -> None:
    ours, theirs = fitted.clock, table.clock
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
