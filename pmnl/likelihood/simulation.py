"""New outcomes for the rows of a `DataModel`."""

import numpy as np
import pandas as pd

from pmnl.errors import InputError
from pmnl.likelihood.data_model import DataModel
from pmnl.likelihood.law import Law
from pmnl.models.outcome import LEFT, RIGHT


def simulate(dm: DataModel, natural: np.ndarray, generator: np.random.Generator) -> pd.DataFrame:
    columns: dict = {}
    flags = dm.layout.censoring_columns(list(dm.observations))

    def column(name: object) -> np.ndarray:
        return columns.setdefault(name, dm.table.numbers(name).copy())

    for name, found in dm.observations.items():
        rows = found.rows if dm.nobs else found.planned
        drawn = Law(dm, dm.model.outcomes[name], rows).draw(natural[:, None], generator)
        if len(bad := np.flatnonzero(~np.isfinite(drawn).all(axis=0))):
            raise InputError(
                f"At these parameters, {name!r} is drawn as {drawn[0, bad[0]]} "
                f"{dm.table.place(rows[bad[0]])}."
            )
        if found.censoring.any():
            low, high = found.limit(LEFT), found.limit(RIGHT)
            column(flags[name])[rows] = LEFT * (drawn[0] <= low) + RIGHT * (drawn[0] >= high)
            drawn = np.clip(drawn, low, high)
        for key, values in zip(found.columns, drawn, strict=True):
            column(key)[rows] = values
    frame = dm.frame
    for key, values in columns.items():
        whole = frame[key].dtype.kind in "iu" and (values == np.round(values)).all()
        frame[key] = values.astype(np.int64) if whole else values
    return frame
