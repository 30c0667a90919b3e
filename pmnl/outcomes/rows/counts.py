"""Check that the counts which the data give an outcome, such as a Binomial's `n`, are whole."""

from collections.abc import Mapping, Sequence

import numpy as np

from pmnl.backend.expressions import DATA, inputs_of
from pmnl.backend.program import program
from pmnl.data.table import Table
from pmnl.errors import listing
from pmnl.models.counts import is_fraction
from pmnl.models.covariate import Feature
from pmnl.models.row_distribution import RowDistribution


def check_counts(
    outcome: RowDistribution,
    data: Mapping[int, np.ndarray],
    features: Sequence[Feature],
    table: Table,
    rows: np.ndarray,
) -> None:
    """Check each count whose covariates are among `data`, which were read at `rows`."""
    for count, family in outcome.counts():
        used = inputs_of([count], DATA)
        if not used or not set(used) <= data.keys():
            continue
        values = program((count,))(rows.shape, (), data)[0]
        if len(bad := np.flatnonzero(is_fraction(values))):
            blamed = next((k for k in used if data[k][bad[0]] % 1), used[0])
            columns = listing(dict.fromkeys(features[k].column for k in used))
            remedy = (
                f"The count that {family} takes from {columns} is {values[bad[0]]:.10g} there, "
                "and must be a whole number. Correct the data, or round it with np.round."
            )
            table.refuse(features[blamed].column, rows[bad], "holds {value}", remedy)
