"""Covariates that a distribution takes as counts, such as a Binomial's number of trials.

PyMC's densities accept a fraction there, and its draws round it down.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pytensor.graph.traversal import ancestors
from pytensor.scalar import Add, Sub
from pytensor.tensor import TensorVariable
from pytensor.tensor.basic import MakeVector
from pytensor.tensor.elemwise import DimShuffle

from pmnl.backend.opaque import COUNTED
from pmnl.models.graph import Graph
from pmnl.parameters.priors import family, is_distribution


@dataclass(frozen=True)
class Count:
    """Stands for a `Feature` whose column must hold whole numbers, because of `family`."""

    column: Any
    interpolation: str
    family: str
    levels: None = field(default=None, init=False)
    equals: None = field(default=None, init=False)

    def read(self, table: Any, rows: np.ndarray) -> np.ndarray:
        values = table.finite(self.column, rows)
        remedy = f"{self.family} takes it as a count, so it must be a whole number."
        table.refuse(self.column, rows[values != np.floor(values)], "holds {value}", remedy)
        return values


def _addends(count: TensorVariable) -> Iterator[TensorVariable]:
    """The inputs that are added to make `count`, as in ``successes + failures``."""
    if count.owner is None:
        yield count
    elif isinstance(
        getattr(count.owner.op, "scalar_op", count.owner.op), Add | Sub | DimShuffle | MakeVector
    ):
        for term in count.owner.inputs:
            yield from _addends(term)


def mark_counts(graph: Graph, distributions: Sequence[TensorVariable]) -> None:
    """Have each covariate that `distributions` take as a count checked whenever it is read."""
    features: list[Any] = graph.features
    for part in filter(is_distribution, ancestors(distributions)):
        if base := getattr(part.owner.op, "base_rv_op", None):  # it is truncated
            part = base.make_node(*part.owner.inputs[: 2 + len(base.ndims_params)]).default_output()
        op = part.owner.op
        counts = op.dist_params(part.owner)[: COUNTED[op.name]] if op.name in COUNTED else ()
        for symbol in (s for count in counts for s in _addends(count) if s.dtype == "float64"):
            for k in graph.covariates.get(symbol, ()):
                features[k] = Count(features[k].column, features[k].interpolation, family(part))
