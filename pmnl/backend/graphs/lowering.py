"""Lower a PyTensor graph of small tensors to arrays of scalar expressions."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce, singledispatch
from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import TypeCastingOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar.basic import ScalarOp
from pytensor.tensor import basic, subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Reshape, Shape, SpecifyShape
from pytensor.tensor.special import LogAddExp, LogSumExp

from pmnl.backend import operations as ops
from pmnl.backend.expressions import DATA, ONE, PARAMETER, ZERO, Expr, apply, select
from pmnl.backend.graphs import matrices, opaque
from pmnl.backend.graphs.arrays import elementwise, is_fixed, numbers, symbolic
from pmnl.backend.graphs.scalars import scalar_function

# Each value is an object array of expressions, or None for a generator or an absent argument.
Values = list[Any]


def lower(outputs: Sequence[Variable], inputs: Mapping[Variable, Any]) -> list[np.ndarray]:
    """Give each output as an array of expressions, given one such array for each input.

    A failed assertion in the graph gives NaN. Raises `NotImplementedError` for a graph that draws
    random numbers in a loop, or whose shapes depend on its inputs' values.
    """
    known = {key: None if value is None else symbolic(value) for key, value in inputs.items()}

    def value_of(variable: Variable) -> Any:
        if variable not in known:
            if not isinstance(variable, Constant | SharedVariable):
                raise ValueError(f"The graph uses {variable}, which is not one of its inputs.")
            data = variable.data if isinstance(variable, Constant) else variable.get_value()
            known[variable] = symbolic(data) if hasattr(variable.type, "dtype") else None
        return known[variable]

    for node in toposort(outputs, blockers=list(inputs)):
        results = _lower(node.op, node, [value_of(variable) for variable in node.inputs])
        for variable, result in zip(node.outputs, results, strict=True):
            known.setdefault(variable, None if result is None else symbolic(result))
    return [value_of(variable) for variable in outputs]


@singledispatch
def _lower(op: Any, node: Apply, values: Values) -> Values:
    rule = matrices.RULES.get(type(op).__name__)
    return (rule and rule(op, *values)) or opaque.call(node, values)


register = _lower.register


@_lower.register(Elemwise)
@_lower.register(ScalarOp)
def _elementwise(op: Any, node: Apply, values: Values) -> Values:
    function = scalar_function(getattr(op, "scalar_op", op), node.outputs[0].type.dtype)
    if function is None or len(node.outputs) > 1:
        return opaque.call(node, values)
    return [elementwise(function, *values)]


def _fold(function: Callable, start: Any, array: np.ndarray, axis: Any) -> np.ndarray:
    axes = tuple(range(array.ndim)) if axis is None else tuple(np.atleast_1d(axis))
    moved = np.moveaxis(array, axes, range(-len(axes), 0))
    result = np.empty(moved.shape[: array.ndim - len(axes)], object)
    for index in np.ndindex(result.shape):
        entries = list(symbolic(moved[index]).flat)
        result[index] = reduce(function, entries) if entries else start
    return result


@_lower.register(CAReduce)
def _reduce(op: Any, node: Apply, values: Values) -> Values:
    function = scalar_function(op.scalar_op, node.outputs[0].type.dtype)
    if function is None:
        return opaque.call(node, values)
    empty = ONE if type(op.scalar_op).__name__ in ("Mul", "AND") else ZERO
    return [_fold(function, empty, values[0], op.axis)]


def _logaddexp(*terms: Expr) -> Expr:
    return reduce(lambda a, b: apply(ops.LOGADDEXP, a, b), terms)


@_lower.register(LogSumExp)
def _log_sum_exp(op: Any, node: Apply, values: Values) -> Values:
    return [_fold(_logaddexp, -np.inf, values[0], op.axis)]


@_lower.register(LogAddExp)
def _log_add_exp(op: Any, node: Apply, values: Values) -> Values:
    return [elementwise(_logaddexp, *values)]


@_lower.register(CumOp)
def _running(op: Any, node: Apply, values: Values) -> Values:
    return [(np.cumsum if op.mode == "add" else np.cumprod)(values[0], op.axis)]


@_lower.register(OpFromGraph)
def _inner_graph(op: Any, node: Apply, values: Values) -> Values:
    return lower(op.inner_outputs, dict(zip(op.inner_inputs, values, strict=True)))


@_lower.register(CheckAndRaise)
def _check(op: Any, node: Apply, values: Values) -> Values:
    holds = reduce(lambda a, b: apply(ops.AND, a, b), [c.item() for c in values[1:]], ONE)
    return [elementwise(lambda x: apply(ops.CHECK, holds, x, np.nan), values[0])]


@_lower.register(TypeCastingOp)
@_lower.register(SpecifyShape)
@_lower.register(basic.ScalarFromTensor)
@_lower.register(basic.TensorFromScalar)
def _same(op: Any, node: Apply, values: Values) -> Values:
    return values[:1]


_lower.register(Shape, lambda op, node, values: [np.array(values[0].shape)])
_lower.register(Dot, lambda op, node, values: [np.dot(*values)])
_lower.register(basic.MakeVector, lambda op, node, values: [[v.item() for v in values]])
_lower.register(basic.Join, lambda op, node, values: [np.concatenate(values, axis=op.axis)])
_lower.register(RandomVariable, lambda op, node, values: [None, opaque.draw(node, values)])


@_lower.register(basic.Alloc)
def _alloc(op: Any, node: Apply, values: Values) -> Values:
    return [np.broadcast_to(values[0], [int(numbers(size, "int64")) for size in values[1:]])]


@_lower.register(DimShuffle)
@_lower.register(Reshape)
@_lower.register(basic.ExtractDiag)
@_lower.register(basic.Split)
def _rearrange(op: Any, node: Apply, values: Values, moved: int = 1) -> Values:
    """Run an op that only moves elements about on the expressions themselves."""
    pairs = zip(values[moved:], node.inputs[moved:], strict=True)
    rest = [numbers(value, variable.type.dtype)[()] for value, variable in pairs]
    return opaque.perform(node, [*values[:moved], *rest])


@_lower.register(subtensor.IncSubtensor)
@_lower.register(subtensor.AdvancedIncSubtensor)
def _assign(op: Any, node: Apply, values: Values) -> Values:
    if not all(map(is_fixed, values[2:])):
        return opaque.call(node, values)
    source = values[1] if values[1].ndim else values[1].item()
    return _rearrange(op, node, [values[0], source, *values[2:]], moved=2)


@_lower.register(subtensor.Subtensor)
@_lower.register(subtensor.AdvancedSubtensor)
def _index(op: Any, node: Apply, values: Values) -> Values:
    array, *indices = values
    varying = next((i for i, index in enumerate(indices) if not is_fixed(index)), None)
    if varying is None:
        return _rearrange(op, node, values)
    if varying not in op.idx_list or node.inputs[1 + varying].type.dtype == "bool":
        raise NotImplementedError(
            "The length of a vector in the formulas depends on data or parameters. Multiply by a "
            "condition, or use pm.math.where, instead of a mask or a slice."
        )
    # Index at every possible position, then choose among the results.
    index, axis = indices[varying], op.idx_list.index(varying)

    def indexed_at(positions: np.ndarray) -> np.ndarray:
        fixed = [*indices[:varying], symbolic(positions), *indices[varying + 1 :]]
        return symbolic(_index(op, node, [array, *fixed])[0])

    options = [indexed_at(np.full(index.shape, k)) for k in range(array.shape[axis])]
    if index.size > 1:
        index = _as_indexed(op, node, values, varying, axis)
    return [elementwise(_choose, index if index.size > 1 else index.reshape(()), *options)]


def _as_indexed(op: Any, node: Apply, values: Values, varying: int, axis: int) -> np.ndarray:
    """Lay out an array of indices as the result of indexing with it is laid out."""
    array, *indices = values
    index = indices[varying]
    shape = [index.size if k == axis else size for k, size in enumerate(array.shape)]
    along = index.reshape([-1 if k == axis else 1 for k in range(array.ndim)])
    fixed = [i if is_fixed(i) else symbolic(np.zeros(i.shape)) for i in indices]
    fixed[varying] = symbolic(np.arange(index.size).reshape(index.shape))
    return _rearrange(op, node, [np.broadcast_to(along, shape), *fixed])[0]


def _choose(index: Expr, *table: Expr) -> Expr:
    if index.depends & ~DATA == 0 and all(entry.depends & ~PARAMETER == 0 for entry in table):
        return apply(ops.TAKE, index, *table)
    return select(index, *table)


@_lower.register(Blockwise)
def _blockwise(op: Any, node: Apply, values: Values) -> Values:
    depth = op.batch_ndim(node)
    batch = np.broadcast_shapes(*(value.shape[:depth] for value in values))
    values = [np.broadcast_to(value, batch + value.shape[depth:]) for value in values]
    pairs = zip(node.inputs, values, strict=True)
    core = op.core_op.make_node(*(v.type.clone(shape=a.shape[depth:])() for v, a in pairs))
    results = [
        _lower(core.op, core, [symbolic(value[index]) for value in values])
        for index in np.ndindex(batch)
    ]
    stacks = [np.stack([symbolic(part) for part in parts]) for parts in zip(*results, strict=True)]
    return [stack.reshape(batch + stack.shape[1:]) for stack in stacks]
