"""NumPy object arrays of expressions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pmnl.backend.expressions import Expr, constant


def elementwise(function: Callable[..., Expr], *arrays: Any) -> np.ndarray:
    together = np.broadcast_arrays(*(np.asarray(array, object) for array in arrays))
    result = np.empty(together[0].size, object)
    result[:] = [function(*entries) for entries in zip(*(a.flat for a in together), strict=True)]
    return result.reshape(together[0].shape)


def symbolic(array: Any) -> np.ndarray:
    """Turn numbers, expressions or a mix of them into an array of expressions."""
    return elementwise(lambda x: x if isinstance(x, Expr) else constant(x), array)


def is_fixed(array: np.ndarray) -> bool:
    return not any(entry.depends for entry in array.flat)


def numbers(array: np.ndarray, dtype: str = "float64") -> np.ndarray:
    """The values of an array of constants."""
    if not is_fixed(array):
        raise NotImplementedError("A shape in the formulas depends on data or parameters.")
    return np.array([entry.value for entry in array.flat]).astype(dtype).reshape(array.shape)
