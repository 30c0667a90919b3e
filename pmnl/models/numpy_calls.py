"""What NumPy's functions mean on symbolic values.

Left alone, NumPy wraps a symbolic matrix as one object, and ``np.dot(M, M)`` is then ``M * M``.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt

_SAME_NAME = (
    *("dot", "outer", "transpose", "trace", "diag", "stack", "concatenate", "diff"),
    *("sum", "prod", "mean", "max", "min", "cumsum", "cumprod", "clip", "where"),
)
FUNCTIONS: dict[Callable, Callable] = {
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
