"""What printing a `DataModel` says of its rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pmnl.data.clocks import clock
from pmnl.data.layout import Layout, Observations
from pmnl.data.table import Table
from pmnl.display import Summary
from pmnl.models.outcome import LEFT, RIGHT


def summarise(
    title: str,
    table: Table,
    layout: Layout,
    observations: Mapping[str, Observations],
    of_model: Mapping[str, Any],
) -> Summary:
    """`of_model` holds the facts that depend on the model."""
    codes, labels = table.individuals
    rows = np.concatenate([found.rows for found in observations.values()])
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
            for found in observations.values()
        ],
        index=list(observations),
    )
    facts: dict[str, Any] = {
        "rows": table.rows,
        "individuals": len(labels),
        "observations": len(rows),
        "observations each": spread if np.ptp(each) else int(each[0]),
        "missing values": int(outcomes["missing"].sum()),
        "events": int(layout.events(table).sum()),
        **of_model,
    }
    if layout.interpolation is not None:
        facts["between rows"] = f"the {layout.interpolation} row's values"
    if not each.all():
        facts["individuals with no observation"] = int((each == 0).sum())
    if layout.time_col is not None and len(rows):
        times = table.numbers(layout.time_col)[rows]
        facts[f"time ({layout.time_col})"] = f"{times.min():g} to {times.max():g}"
    if dated := clock(table):
        facts["dates read as"] = dated
    outcomes = outcomes if layout.cens_col is not None else outcomes.iloc[:, :2]
    return Summary(title, facts=facts, tables={"Outcomes": outcomes})
