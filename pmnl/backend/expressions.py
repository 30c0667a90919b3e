"""Scalar expressions, in which equal expressions are one object.

That sharing merges common subexpressions, and lets compiled code be cached by expression: two
models reach the same kernel exactly when they compute the same thing with the same constants.
"""

from __future__ import annotations

import math
import struct
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from pmnl.backend import operations as ops
from pmnl.backend.operations import Operation

# Kinds of input. `Expr.depends` is the union of the kinds that an expression uses.
PARAMETER, DATA, NOISE = 1, 2, 4

_known: WeakValueDictionary[tuple, Expr] = WeakValueDictionary()


class Expr:
    """A node of the scalar graph. Build one with `constant`, `variable` or `apply`."""

    __slots__ = ("__weakref__", "args", "depends", "digest", "op", "value")

    op: Operation
    args: tuple[Expr, ...]
    value: Any  # a constant's number, an input's position, or which of several results
    depends: int
    digest: int  # the same in every process, so that printed code is too

    def __add__(self, other: Expr | float) -> Expr:
        return apply(ops.ADD, self, other)

    def __sub__(self, other: Expr | float) -> Expr:
        return apply(ops.SUBTRACT, self, other)

    def __rsub__(self, other: float) -> Expr:
        return apply(ops.SUBTRACT, other, self)

    def __mul__(self, other: Expr | float) -> Expr:
        return apply(ops.MULTIPLY, self, other)

    def __truediv__(self, other: Expr | float) -> Expr:
        return apply(ops.DIVIDE, self, other)

    def __rtruediv__(self, other: float) -> Expr:
        return apply(ops.DIVIDE, other, self)

    def __neg__(self) -> Expr:
        return apply(ops.NEGATE, self)

    __radd__ = __add__
    __rmul__ = __mul__


def _node(op: Operation, args: tuple[Expr, ...], value: Any, tag: int, depends: int) -> Expr:
    key = (op, args, tag)
    node = _known.get(key)
    if node is None:
        node = _known[key] = Expr()
        node.op, node.args, node.value, node.depends = op, args, value, depends
        node.digest = hash((zlib.crc32(op.name.encode()), tag, *[arg.digest for arg in args]))
    return node


def constant(value: float) -> Expr:
    value = float(value) + 0.0  # one zero, not two
    return _node(ops.CONSTANT, (), value, struct.unpack("q", struct.pack("d", value))[0], 0)


def variable(kind: int, position: int) -> Expr:
    return _node(ops.INPUT, (), position, 8 * position + kind, kind)


def variables(kind: int, count: int, first: int = 0) -> tuple[Expr, ...]:
    return tuple(variable(kind, first + i) for i in range(count))


ZERO, ONE = constant(0), constant(1)


def apply(op: Operation, *arguments: Expr | float, result: int = 0) -> Expr:
    """Apply an operation, folding constants and simplifying."""
    args = tuple(_coerce(arg, i < op.conditions) for i, arg in enumerate(arguments))
    depends = 0
    for arg in args:
        depends |= arg.depends
    if not depends:
        numbers = [
            np.bool_(arg.value) if i < op.conditions else np.float64(arg.value)
            for i, arg in enumerate(args)
        ]
        with np.errstate(all="ignore"):
            folded = op.function(*numbers)
        return constant(folded[result] if op.several else folded)
    if op in _COMMUTATIVE and _rank(args[0]) > _rank(args[1]):
        args = (args[1], args[0])
    rule = _RULES.get(op)
    return (rule and rule(*args)) or _node(op, args, result, result, depends)


def _coerce(arg: Expr | float, condition: bool) -> Expr:
    if not isinstance(arg, Expr):
        return constant(arg)
    if arg.op.boolean == condition or not arg.depends:
        return arg
    if not condition:
        return apply(ops.NUMBER, arg)
    return arg.args[0] if arg.op is ops.NUMBER else apply(ops.NOT_EQUAL, arg, ZERO)


def _rank(node: Expr) -> tuple[int, int]:
    return node.depends, node.digest


def _add(a: Expr, b: Expr) -> Expr | None:
    if a is ZERO:
        return b
    if b.op is ops.NEGATE:
        return a - b.args[0]
    return b - a.args[0] if a.op is ops.NEGATE else None


def _subtract(a: Expr, b: Expr) -> Expr | None:
    if b is ZERO:
        return a
    if a is ZERO:
        return -b
    if a is ONE and b.op is ops.SIGMOID:
        return apply(ops.SIGMOID, -b.args[0])
    return a + b.args[0] if b.op is ops.NEGATE else None


def _product(op: Operation) -> Callable[[Expr, Expr], Expr | None]:
    def rule(a: Expr, b: Expr) -> Expr | None:
        if a is ZERO:
            return a
        if a is ONE:
            return b
        # Signs move outward, where sums absorb them.
        if b.op is ops.NEGATE:
            return -apply(op, a, b.args[0])
        if a.op is ops.NEGATE:
            return -apply(op, a.args[0], b)
        if a.depends or not math.isfinite(a.value):
            return None
        if a.value < 0:
            return -(-a * b)
        if b.op is ops.MULTIPLY and not b.args[0].depends:
            return (a * b.args[0]) * b.args[1]
        return a * b if op is ops.CHAIN else None

    return rule


def _power(base: Expr, exponent: Expr) -> Expr | None:
    power = None if exponent.depends else exponent.value
    if power in (-1, -2, -3, -4):
        return 1 / apply(ops.POWER, base, -power)
    if power == 0.5:
        return apply(ops.SQRT, base)
    if power in (2, 3, 4):
        return apply(ops.SQUARE, base) * apply(ops.POWER, base, power - 2)
    return ONE if power == 0 else base if power == 1 else None


def _log(x: Expr) -> Expr | None:
    if x.op is ops.SIGMOID:
        return -apply(ops.LOGADDEXP, ZERO, -x.args[0])
    return x.args[0] if x.op is ops.EXP else None


def _log1p(x: Expr) -> Expr | None:
    negated_sigmoid = x.op is ops.NEGATE and x.args[0].op is ops.SIGMOID
    return apply(ops.LOG, 1 + x) if negated_sigmoid else None


def _switch(condition: Expr, a: Expr, b: Expr) -> Expr | None:
    if not condition.depends:
        return a if condition.value else b
    return a if a is b else None


def _take(index: Expr, *table: Expr) -> Expr | None:
    if not index.depends:
        return table[int(ops.positions(index.value, len(table)))]
    return ZERO if all(entry is ZERO for entry in table) else None


_COMMUTATIVE = {ops.ADD, ops.MULTIPLY, ops.CHAIN, ops.AND, ops.OR, ops.EQUAL, ops.NOT_EQUAL}
_RULES: dict[Operation, Callable[..., Expr | None]] = {
    ops.ADD: _add,
    ops.SUBTRACT: _subtract,
    ops.MULTIPLY: _product(ops.MULTIPLY),
    ops.CHAIN: _product(ops.CHAIN),
    ops.DIVIDE: lambda a, b: a if b is ONE or a is ZERO else None,
    ops.NEGATE: lambda a: a.args[0] if a.op is ops.NEGATE else None,
    ops.POWER: _power,
    ops.LOG: _log,
    ops.LOG1P: _log1p,
    ops.EQUAL: lambda a, b: ONE if a is b else None,
    ops.AND: lambda a, b: None if a.depends else (b if a.value else ZERO),
    ops.OR: lambda a, b: None if a.depends else (ONE if a.value else b),
    ops.SWITCH: _switch,
    ops.CHECK: _switch,
    ops.TAKE: _take,
}


def total(terms: Iterable[Expr]) -> Expr:
    return sum(terms, ZERO)


def select(index: Expr, *table: Expr) -> Expr:
    """``table[index]`` as a chain of switches; NaN if the index is out of range."""
    position = apply(ops.SWITCH, apply(ops.LESS, index, 0), index + len(table), index)
    chosen = constant(math.nan)
    for k, entry in enumerate(table):
        chosen = apply(ops.SWITCH, apply(ops.EQUAL, position, k), entry, chosen)
    return chosen


def ordered(outputs: Iterable[Expr], stop: Callable[[Expr], bool] | None = None) -> list[Expr]:
    """List the nodes behind `outputs`, arguments first, not looking behind those that `stop`."""
    order: list[Expr] = []
    seen: set[Expr] = set()
    stack = [(node, False) for node in reversed(list(outputs))]
    while stack:
        node, ready = stack.pop()
        if ready:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            if stop is None or not stop(node):
                stack.extend((arg, False) for arg in reversed(node.args))
    return order


def dependents(outputs: Iterable[Expr], sources: Iterable[Expr]) -> set[Expr]:
    """The `sources`, and every node behind `outputs` that uses one of them."""
    found = set(sources)
    for node in ordered(outputs) if found else ():
        if not found.isdisjoint(node.args):
            found.add(node)
    return found


def inputs_of(outputs: Iterable[Expr], kind: int) -> list[int]:
    """The positions of the inputs of one kind that `outputs` use."""
    nodes = ordered(outputs, lambda node: not node.depends & kind)
    return sorted(node.value for node in nodes if node.op is ops.INPUT and node.depends == kind)


def substitute(
    outputs: Sequence[Expr],
    replacements: Mapping[Expr, Expr],
    operations: Mapping[Operation, Operation] | None = None,
) -> tuple[Expr, ...]:
    """Rebuild `outputs` with some nodes, and perhaps some operations, exchanged."""
    new = dict(replacements)
    for node in ordered(outputs, replacements.__contains__):
        if node not in new:
            op = operations.get(node.op, node.op) if operations else node.op
            args = [new[arg] for arg in node.args]
            new[node] = apply(op, *args, result=node.value) if args else node
    return tuple(new[node] for node in outputs)
