"""Refuse formulas that try to summarise a column.

They see one row, so ``w - w.mean()`` would be 0 in every row and silently drop the covariate.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import graph_inputs, walk
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.elemwise import CAReduce, DimShuffle
from pytensor.tensor.extra_ops import CumOp, Unique
from pytensor.tensor.math import Argmax
from pytensor.tensor.reshape import JoinDims
from pytensor.tensor.shape import Reshape, Shape
from pytensor.tensor.sort import ArgSortOp, SortOp
from pytensor.tensor.special import LogSoftmax, LogSumExp, Softmax

from pmnl.models.advice import ONE_ROW, at_line
from pmnl.models.callers import is_users
from pmnl.models.graph import Graph

_ACROSS_ELEMENTS = (
    *(CAReduce, Argmax, CumOp, SortOp, ArgSortOp, Unique),
    *(LogSumExp, Softmax, LogSoftmax),
)


def _values(variable: Variable) -> Sequence[Variable]:
    """Its inputs, but for the conditions of assertions, which libraries reduce even if scalar."""
    if variable.owner is None:
        return ()
    return variable.owner.inputs[: 1 if isinstance(variable.owner.op, CheckAndRaise) else None]


def _is_one_number(variable: Variable) -> bool:
    """Whether it is a scalar, perhaps reshaped; or a scalar's shape, whose product is its size."""
    while variable.owner and isinstance(variable.owner.op, DimShuffle | Reshape | JoinDims | Shape):
        variable = variable.owner.inputs[0]
    return variable.ndim == 0


def _reductions(outputs: Sequence[Variable]) -> Iterator[Any]:
    for variable in walk(outputs, _values):
        node = variable.owner
        if node and isinstance(node.op, _ACROSS_ELEMENTS) and _is_one_number(node.inputs[0]):
            yield variable


def refuse_reductions(graph: Graph, outputs: Sequence[Variable]) -> None:
    same_in_every_row = set(graph.parameters.values())
    inner = [part for solve in graph.systems.values() for part in solve.graphs]
    for result in _reductions([*outputs, *inner]):
        if all(isinstance(v, Constant) or v in same_in_every_row for v in graph_inputs([result])):
            continue
        trace = next(iter(getattr(result.tag, "trace", ())), ())
        file, number, _, line = next((e for e in trace[::-1] if is_users(e[0])), ("", 0, "", ""))
        raise at_line(file, number, line, ONE_ROW)
