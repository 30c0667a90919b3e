"""The chain rule on scalar expressions.

The rules for arithmetic are written here, in the forms that share the most work. Every other
operation takes its rule from PyTensor. Where PyTensor has none that can be differentiated again
(the shape arguments of the incomplete gamma and beta functions, and loops), five-point differences
of that one operation stand in.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError, pullback
from pytensor.graph.traversal import ancestors
from pytensor.graph.utils import MethodNotDefined
from pytensor.scalar.loop import ScalarLoop
from pytensor.scan.op import Scan
from pytensor.tensor.elemwise import Elemwise

from pmnl.backend import operations as ops
from pmnl.backend.expressions import (
    ONE,
    PARAMETER,
    ZERO,
    Expr,
    apply,
    ordered,
    substitute,
    total,
    variables,
)
from pmnl.backend.graphs.lowering import lower
from pmnl.backend.graphs.opaque import Origin, unflatten
from pmnl.backend.operations import Operation

_STEP = 1e-3  # of a difference of fourth order: near the fifth root of the rounding error


def chain(a: Expr, b: Expr) -> Expr:
    return apply(ops.CHAIN, a, b)


def _power(out: Expr, i: int, base: Expr, exponent: Expr) -> Expr:
    if i == 0:
        return chain(exponent, apply(ops.POWER, base, exponent - 1))
    return chain(out, apply(ops.LOG, base))


def _switch(out: Expr, i: int, condition: Expr, *_: Expr) -> Expr:
    return ZERO if i == 0 else apply(ops.NUMBER, condition if i == 1 else apply(ops.NOT, condition))


# Each rule takes the result, the position of the argument to differentiate by, and the arguments.
_RULES: dict[Operation, Callable[..., Expr]] = {
    ops.ADD: lambda out, i, a, b: ONE,
    ops.SUBTRACT: lambda out, i, a, b: -ONE if i else ONE,
    ops.MULTIPLY: lambda out, i, a, b: a if i else b,
    ops.CHAIN: lambda out, i, a, b: a if i else b,
    ops.DIVIDE: lambda out, i, a, b: -chain(out, 1 / b) if i else 1 / b,
    ops.NEGATE: lambda out, i, x: -ONE,
    ops.SQUARE: lambda out, i, x: 2 * x,
    ops.POWER: _power,
    ops.SQRT: lambda out, i, x: 0.5 / out,
    ops.EXP: lambda out, i, x: out,
    ops.LOG: lambda out, i, x: 1 / x,
    ops.LOG1P: lambda out, i, x: 1 / (1 + x),
    ops.SIGMOID: lambda out, i, x: out * (1 - out),
    ops.LOGADDEXP: lambda out, i, a, b: apply(ops.SIGMOID, -(a - b) if i else a - b),
    ops.LOG1MEXP: lambda out, i, x: -apply(ops.EXP, x - out),
    ops.POLYGAMMA: lambda out, i, n, x: apply(ops.POLYGAMMA, n + 1, x) if i else ZERO,
    ops.TRUNCATE: lambda out, i, x: ZERO,
    ops.NUMBER: lambda out, i, x: ZERO,
    ops.SWITCH: _switch,
    ops.CHECK: lambda out, i, *_: ONE if i == 1 else ZERO,
    ops.TAKE: lambda out, i, index, *_: apply(ops.EQUAL, index, i - 1) * 1 if i else ZERO,
}


def _pullback(outputs: list[Any], source: Any, weights: list[Any]) -> Any:
    """PyTensor's derivative graph, or None if it has none that can be differentiated again."""
    pairs = [(y, w) for y, w in zip(outputs, weights, strict=True) if y.dtype.startswith("float")]
    if not pairs or not source.dtype.startswith("float"):
        return pt.zeros_like(source, dtype="float64")
    try:
        graph = pullback(
            [y for y, _ in pairs], source, [w for _, w in pairs], disconnected_inputs="ignore"
        )
    except (NotImplementedError, NullTypeGradError, MethodNotDefined):
        return None
    inner = (getattr(v.owner.op, "scalar_op", v.owner.op) for v in ancestors([graph]) if v.owner)
    return None if any(isinstance(op, ScalarLoop | Scan) for op in inner) else graph


@lru_cache(maxsize=4096)
def _templates(op: Operation, arity: int, result: int) -> tuple[Expr | None, ...]:
    """The partial derivatives of one result of `op`, in terms of placeholder arguments."""
    if op.origin is None:
        return (None,) * arity
    origin = op.origin
    if not isinstance(origin, Origin):
        node = Elemwise(origin).make_node(*(pt.dscalar() for _ in range(arity)))
        origin = Origin(node, ((),) * arity, ((),))
    placeholders = unflatten(np.array(variables(PARAMETER, arity)), origin.input_shapes)
    inputs = dict(zip(origin.node.inputs, placeholders, strict=True))
    size = sum(int(np.prod(shape)) for shape in origin.output_shapes)
    weights = [pt.constant(w) for w in unflatten(np.eye(1, size, result)[0], origin.output_shapes)]
    templates: list[Expr | None] = []
    for source, entries in inputs.items():
        graph = _pullback(origin.node.outputs, source, weights)
        if graph is None:
            templates += [None] * entries.size
        else:
            flat = list(lower([graph], inputs)[0].flat)
            templates += substitute(flat, {}, {ops.MULTIPLY: ops.CHAIN})
    return tuple(templates)


def _differences(node: Expr, i: int) -> Expr:
    x = node.args[i]
    size = apply(ops.SWITCH, apply(ops.LESS, x, 0), -x, x)
    step = _STEP * (size / apply(ops.SQRT, 1 + size) + apply(ops.EQUAL, x, 0))

    def at(k: int) -> Expr:
        args = (*node.args[:i], x + k * step, *node.args[i + 1 :])
        return apply(node.op, *args, result=node.value)

    return (8 * (at(1) - at(-1)) - (at(2) - at(-2))) / (12 * step)


def partial_derivative(node: Expr, i: int) -> Expr:
    """The derivative of `node` by its argument number `i`."""
    if node.op.boolean:
        return ZERO
    if node.op in _RULES:
        return _RULES[node.op](node, i, *node.args)
    if hasattr(node.op.origin, "partial"):
        return node.op.origin.partial(node, i)
    template = _templates(node.op, len(node.args), node.value)[i]
    if template is None:
        return _differences(node, i)
    placeholders = variables(PARAMETER, len(node.args))
    return substitute([template], dict(zip(placeholders, node.args, strict=True)))[0]


def _active(outputs: Sequence[Expr], sources: Any) -> list[Expr]:
    """The nodes between `sources` and `outputs`, arguments first."""
    active = dict.fromkeys(sources)
    for node in ordered(outputs, active.__contains__):
        if not node.op.boolean and any(arg in active for arg in node.args):
            active[node] = None
    return [node for node in active if node not in sources]


def gradient(output: Expr, sources: Sequence[Expr]) -> tuple[Expr, ...]:
    """Differentiate one output by many sources, in reverse mode."""
    between = _active([output], dict.fromkeys(sources))
    live = {*sources, *between}
    weights = {output: ONE}
    for node in reversed(between):
        weight = weights.get(node, ZERO)
        for i, arg in enumerate(node.args):
            if weight is not ZERO and arg in live:
                weights[arg] = weights.get(arg, ZERO) + chain(weight, partial_derivative(node, i))
    return tuple(weights.get(source, ZERO) for source in sources)


def _forward(outputs: Sequence[Expr], seeds: dict[Expr, dict[int, Expr]]) -> list[dict[int, Expr]]:
    tangents = dict(seeds)
    for node in _active(outputs, seeds):
        moving = [(i, tangents[arg]) for i, arg in enumerate(node.args) if tangents.get(arg)]
        directions = sorted({k for _, tangent in moving for k in tangent})
        if node.op is ops.TAKE:
            table = [tangents.get(entry, {}) for entry in node.args[1:]]
            rates = [
                apply(ops.TAKE, node.args[0], *(t.get(k, ZERO) for t in table)) for k in directions
            ]
        else:
            terms: dict[int, list[Expr]] = {k: [] for k in directions}
            for i, tangent in moving:
                slope = partial_derivative(node, i)
                for k, rate in tangent.items():
                    terms[k].append(chain(slope, rate))
            rates = [total(terms[k]) for k in directions]
        tangents[node] = {k: r for k, r in zip(directions, rates, strict=True) if r is not ZERO}
    return [tangents.get(output, {}) for output in outputs]


def jacobian(outputs: Sequence[Expr], sources: Sequence[Expr]) -> dict[tuple[int, int], Expr]:
    """The entries (output, source) of the Jacobian that are not identically zero."""
    rows = _forward(outputs, {source: {k: ONE} for k, source in enumerate(sources)})
    return {(i, k): entry for i, row in enumerate(rows) for k, entry in row.items()}


def upper_hessian(first: Sequence[Expr], sources: Sequence[Expr]) -> dict[tuple[int, int], Expr]:
    """The nonzero entries on and above the diagonal, given the first derivatives."""
    return {(i, k): entry for (i, k), entry in jacobian(first, sources).items() if i <= k}


def directional(outputs: Sequence[Expr], rates: Mapping[Expr, Expr]) -> tuple[Expr, ...]:
    """How fast each output changes when each source changes at the given rate."""
    rows = _forward(outputs, {source: {0: rate} for source, rate in rates.items()})
    return tuple(row.get(0, ZERO) for row in rows)
