"""What a distribution takes as a count, such as a Binomial's number of trials.

PyMC's densities accept a fraction there, and its draws round it down.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.custom import CustomSymbolicDistRV
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from pmnl.backend.graphs.opaque import COUNTED
from pmnl.models.graph import Graph
from pmnl.parameters.priors import family, is_distribution

_ROUNDING = 1e-12  # the relative error that a few products leave in a count


def is_fraction(count: Any) -> Any:
    return ~np.isclose(count, np.round(count), rtol=_ROUNDING, atol=_ROUNDING)


class Count(NamedTuple):
    value: TensorVariable
    family: str


def _counts(distribution: TensorVariable) -> Iterator[Count]:
    for part in filter(is_distribution, ancestors([distribution])):
        node = part.owner
        if isinstance(node.op, CustomSymbolicDistRV):
            given = dict(zip(node.op.inner_inputs, node.inputs, strict=True))
            for inner in _counts(node.op.inner_outputs[part.index]):
                value = graph_replace(inner.value.copy(), given, strict=False)
                yield Count(value, inner.family)
            continue
        if base := getattr(node.op, "base_rv_op", None):  # it is truncated
            part = base.make_node(*node.inputs[: 2 + len(base.ndims_params)]).default_output()
        op = part.owner.op
        for value in op.dist_params(part.owner)[: COUNTED[op.name]] if op.name in COUNTED else ():
            yield Count(value, family(part))


def given_counts(distribution: TensorVariable, graph: Graph) -> list[Count]:
    """The counts that the data give and that could be fractions.

    One that is estimated, such as the size of a population, is free to take any value.
    """
    estimated = {*graph.parameters.values(), *(effect.symbol for effect in graph.effects.values())}
    return [
        count
        for count in dict.fromkeys(_counts(distribution))
        if count.value.dtype.startswith("float") and estimated.isdisjoint(ancestors([count.value]))
    ]


def with_rounded(distribution: TensorVariable, counts: list[Count]) -> TensorVariable:
    """0.29 × 100 falls short of 29 in floating point, and a draw would make it 28."""
    rounded = {count.value: pt.round(count.value) for count in counts}
    return graph_replace(distribution, rounded, strict=False) if rounded else distribution
