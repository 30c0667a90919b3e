"""The scalar operations that expressions are made of, and how each one is printed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

_LEAST_POLYGAMMA = -1e3  # SciPy takes a step for each integer between a negative x and 0


@dataclass(frozen=True, eq=False)
class Operation:
    """One scalar function.

    Attributes
    ----------
    source, compiled
        Format strings for a call on NumPy arrays and on scalars in Numba. Without `source` the
        printed text calls `function`; without `compiled` the operation never reaches Numba.
    boolean
        Whether the result is true or false.
    conditions
        How many leading arguments are true or false.
    origin
        The PyTensor scalar op that supplies the derivative rule, an `opaque.Origin`, or an object
        with its own ``partial(node, argument)``. The last kind has results without end, and its
        `function` is told which are `wanted`, and gives a dict of them.
    several
        Whether `function` returns several results, of which each expression picks one.
    """

    name: str
    function: Callable[..., Any]
    source: str | None = None
    compiled: str | None = None
    boolean: bool = False
    conditions: int = 0
    origin: Any = None
    several: bool = False


def _printed(name: str, source: str, compiled: str | None = None, **options: Any) -> Operation:
    arguments = ["a", "b", "c"][: sum(f"{{{i}}}" in source for i in range(3))]
    function = eval(f"lambda {', '.join(arguments)}: {source.format(*arguments)}", {"np": np})
    return Operation(name, function, source, compiled or source, **options)


def guarded_product(a: Any, b: Any) -> Any:
    """Multiply, letting an exact zero win over an infinity or NaN."""
    return np.where((a == 0) | (b == 0), 0.0, a * b)


def _polygamma(order: Any, x: Any) -> Any:
    return import_module("scipy.special").polygamma(
        order, np.where(x > _LEAST_POLYGAMMA, x, np.nan)
    )


CONSTANT = Operation("constant", float)
INPUT = Operation("input", float)

ADD = _printed("add", "{0} + {1}")
SUBTRACT = _printed("subtract", "{0} - {1}")
MULTIPLY = _printed("multiply", "{0} * {1}")
# The product in the chain rule. A branch that is not taken has weight zero, and whatever its
# derivative is must not reach the result.
CHAIN = _printed("chain", "{0} * {1}", "chain({0}, {1})")
DIVIDE = _printed("divide", "{0} / {1}")
NEGATE = _printed("negate", "-{0}")
SQUARE = _printed("square", "{0} * {0}")
POWER = _printed("power", "np.power({0}, {1})", "{0} ** {1}")
SQRT = _printed("sqrt", "np.sqrt({0})")
EXP = _printed("exp", "np.exp({0})")
LOG = _printed("log", "np.log({0})")
LOG1P = _printed("log1p", "np.log1p({0})")
SIGMOID = _printed("sigmoid", "1.0 / (1.0 + np.exp(-{0}))", "sigmoid({0})")
LOGADDEXP = _printed("logaddexp", "np.logaddexp({0}, {1})", "logaddexp({0}, {1})")
LOG1MEXP = _printed(
    "log1mexp",
    "np.where({0} < -0.7, np.log1p(-np.exp({0})), np.log(-np.expm1({0})))",
    "np.log1p(-np.exp({0})) if {0} < -0.7 else np.log(-np.expm1({0}))",
)
POLYGAMMA = Operation("polygamma", _polygamma, compiled="polygamma({0}, {1})")
TRUNCATE = _printed("truncate", "np.trunc({0})")

LESS = _printed("less", "{0} < {1}", boolean=True)
LESS_EQUAL = _printed("less_equal", "{0} <= {1}", boolean=True)
EQUAL = _printed("equal", "{0} == {1}", boolean=True)
NOT_EQUAL = _printed("not_equal", "{0} != {1}", boolean=True)
AND = _printed("and", "{0} & {1}", boolean=True, conditions=2)
OR = _printed("or", "{0} | {1}", boolean=True, conditions=2)
NOT = _printed("not", "np.logical_not({0})", "not {0}", boolean=True, conditions=1)
NUMBER = _printed("number", "{0} * 1.0", "1.0 if {0} else 0.0", conditions=1)
SWITCH = _printed("switch", "np.where({0}, {1}, {2})", "{1} if {0} else {2}", conditions=1)
# A switch whose second branch only marks an invalid point, so derivatives ignore the condition.
CHECK = _printed("check", "np.where({0}, {1}, {2})", "{1} if {0} else {2}", conditions=1)


def _take(index: Any, *table: Any) -> Any:
    position = positions(index, len(table))
    entries = np.stack(np.broadcast_arrays(*table), axis=-1)
    shape = np.broadcast_shapes(position.shape, entries.shape[:-1])
    entries = np.broadcast_to(entries, (*shape, len(table)))
    return np.take_along_axis(entries, np.broadcast_to(position, shape)[..., None], -1)[..., 0]


def positions(index: Any, length: int) -> np.ndarray:
    """Turn Python-style indices into positions, refusing any that fall outside a vector."""
    index = np.asarray(index)
    inside = (index >= -length) & (index < length)
    if not inside.all():
        raise IndexError(
            f"The formulas index a vector of length {length} at {index[~inside].flat[0]:g}. "
            "Positions count from 0; to index by the data's own labels, declare the covariate "
            "with `levels=[...]`."
        )
    return index.astype(np.intp) % length


# take(index, *table), where the index depends on data alone and the table not at all.
TAKE = Operation("take", _take)

_IN_MATH = {"erf": "erf", "erfc": "erfc", "gamma": "gamma", "gammaln": "lgamma"}


@cache
def named_function(path: str, arity: int, origin: Any = None) -> Operation:
    """Wrap a NumPy function, or one from ``scipy.special`` given by its full path."""
    module, _, name = path.rpartition(".")
    arguments = ", ".join(f"{{{i}}}" for i in range(arity))
    if not module:
        source = f"np.{name}({arguments})"
        compiled = source.replace("np.around", "np.rint")
        boolean = name in ("isnan", "isinf")
        return Operation(name, getattr(np, name), source, compiled, boolean, origin=origin)
    callee = f"math.{_IN_MATH[name]}" if name in _IN_MATH else f"special_{name}"
    function = getattr(import_module(module), name)
    return Operation(name, function, None, f"{callee}({arguments})", origin=origin)
