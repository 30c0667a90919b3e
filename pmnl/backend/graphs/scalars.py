"""PyTensor's scalar ops as functions of expressions."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from pytensor.scalar import math as special

from pmnl.backend import operations as ops
from pmnl.backend.expressions import ZERO, Expr, apply

_DIRECT = {
    "Sub": ops.SUBTRACT,
    "TrueDiv": ops.DIVIDE,
    "Neg": ops.NEGATE,
    "Sqr": ops.SQUARE,
    "Pow": ops.POWER,
    "Sqrt": ops.SQRT,
    "Exp": ops.EXP,
    "Log": ops.LOG,
    "Sigmoid": ops.SIGMOID,
    "PolyGamma": ops.POLYGAMMA,
    "Trunc": ops.TRUNCATE,
    "LT": ops.LESS,
    "LE": ops.LESS_EQUAL,
    "EQ": ops.EQUAL,
    "NEQ": ops.NOT_EQUAL,
    "XOR": ops.NOT_EQUAL,
    "Invert": ops.NOT,
    "Switch": ops.SWITCH,
}
_VARIADIC = {"Add": ops.ADD, "Mul": ops.MULTIPLY, "AND": ops.AND, "OR": ops.OR}


def _clip(x: Expr, low: Expr, high: Expr) -> Expr:
    capped = apply(ops.SWITCH, apply(ops.LESS, high, x), high, x)
    return apply(ops.SWITCH, apply(ops.LESS, x, low), low, capped)


def _round_away(x: Expr) -> Expr:
    return apply(ops.TRUNCATE, x + apply(ops.SWITCH, apply(ops.LESS, x, 0), -0.5, 0.5))


def _complement(p: Expr) -> Expr | None:
    """1 - p for a distribution function that has a complement of its own."""
    swapped = {"gammainc": special.gammaincc, "gammaincc": special.gammainc}.get(p.op.name)
    if p.op.name == "betainc":
        return apply(p.op, p.args[1], p.args[0], 1 - p.args[2])
    return swapped and apply(ops.named_function(*swapped.nfunc_spec[:2], swapped), *p.args)


def _log1mexp(x: Expr) -> Expr:
    """PyMC gets upper tails as log(1 - exp(log cdf)), which is -inf once the cdf rounds to 1."""
    if x.op is ops.LOG1MEXP:
        return x.args[0]
    if x.op in (ops.SWITCH, ops.CHECK):
        return apply(x.op, x.args[0], *map(_log1mexp, x.args[1:]))
    other = _complement(x.args[0]) if x.op is ops.LOG else None
    return apply(ops.LOG, other) if other else apply(ops.LOG1MEXP, x)


def _log1p(x: Expr) -> Expr:
    other = _complement(x.args[0]) if x.op is ops.NEGATE else None
    return apply(ops.LOG, other) if other else apply(ops.LOG1P, x)


_COMPOSED: dict[str, Callable[..., Expr]] = {
    "GT": lambda a, b: apply(ops.LESS, b, a),
    "GE": lambda a, b: apply(ops.LESS_EQUAL, b, a),
    "Reciprocal": lambda x: 1 / x,
    "Softplus": lambda x: apply(ops.LOGADDEXP, ZERO, x),
    "TriGamma": lambda x: apply(ops.POLYGAMMA, 1, x),
    "Identity": lambda x: x,
    "Second": lambda _, x: x,
    "Clip": _clip,
    "Log1p": _log1p,
    "Log1mexp": _log1mexp,
    "RoundHalfAwayFromZero": _round_away,
}


def scalar_function(op: Any, dtype: str) -> Callable[..., Expr] | None:
    """The function of expressions that `op` computes, if it has one. `dtype` is its result's."""
    name = type(op).__name__
    if name in ("AND", "OR", "XOR", "Invert") and dtype != "bool":
        return None
    if name == "Cast":
        if dtype == "bool":
            return lambda x: apply(ops.NOT_EQUAL, x, 0)
        return (lambda x: x) if dtype.startswith("float") else partial(apply, ops.TRUNCATE)
    if name in _DIRECT:
        return partial(apply, _DIRECT[name])
    if name in _VARIADIC:
        pairwise = partial(apply, ops.OR if (name, dtype) == ("Add", "bool") else _VARIADIC[name])
        # Terms that do not vary by row come together first, so that they leave the row loop.
        return lambda *terms: reduce(pairwise, sorted(terms, key=lambda term: term.depends))
    if name in _COMPOSED:
        return _COMPOSED[name]
    specification = getattr(op, "nfunc_spec", None)
    return specification and partial(apply, ops.named_function(*specification[:2], op))
