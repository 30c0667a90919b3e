"""What NumPy's functions mean on symbolic values.

Left alone, NumPy wraps a symbolic matrix as one object, and ``np.dot(M, M)`` is then ``M * M``.
"""

import inspect
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np
import pytensor.tensor as pt

_SAME_NAME = (
    *("dot", "outer", "transpose", "trace", "diag", "stack", "concatenate", "diff"),
    *("sum", "prod", "mean", "std", "var", "max", "min", "cumsum", "cumprod", "clip", "where"),
)
# They take an axis, but only to say where to put copies.
_SPREADING = {"expand_dims", "squeeze", "repeat", "append", "insert", "linspace", "logspace"}


def _round(a: Any, decimals: int = 0) -> Any:
    return pt.round(a * 10.0**decimals) / 10.0**decimals if decimals else pt.round(a)


FUNCTIONS: dict[Callable, Callable] = {
    np.round: _round,
    np.around: _round,
    **{getattr(np, name): getattr(pt, name) for name in _SAME_NAME},
    **{getattr(np.linalg, name): getattr(pt.linalg, name) for name in ("inv", "solve", "det")},
}
_RENAMED = {
    "subtract": "sub",
    "multiply": "mul",
    "divide": "true_div",
    "floor_divide": "floor_div",
    "remainder": "mod",
    "negative": "neg",
    "absolute": "abs",
    "fabs": "abs",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
}


def summarises(function: Callable) -> bool:
    """Whether a function of NumPy's works across its argument's elements, as `np.median` does."""
    return function.__name__ not in _SPREADING and "axis" in inspect.signature(function).parameters


def is_summarising(frame: FrameType, value: Any) -> bool:
    """The same for a call under way, such as SciPy's, that has `value` as its first argument."""
    names = frame.f_code.co_varnames[: frame.f_code.co_argcount + frame.f_code.co_kwonlyargcount]
    across = "axis" in names and frame.f_code.co_name not in _SPREADING
    return across and frame.f_locals.get(names[0]) is value


def stacked(value: Any) -> Any:
    """Turn ``np.array([a, b])`` of symbols into a symbolic vector."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        return pt.stack(list(value.flat)).reshape(value.shape)
    return value


def apply_ufunc(ufunc: np.ufunc, method: str, inputs: tuple, options: dict[str, Any]) -> Any:
    twin = getattr(pt, _RENAMED.get(ufunc.__name__, ufunc.__name__), None)
    if twin is None or method != "__call__" or options:
        raise TypeError(f"The ufunc {ufunc.__name__} takes no symbols in this form")
    return twin(*map(stacked, inputs))
