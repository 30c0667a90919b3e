"""Give Python's operators their plain meaning on symbolic values, while formulas run.

PyTensor's ``==`` tests identity, so ``sex == 1`` is False whatever the data, and its sum of two
conditions is their "or". A proxy class would lose the repair at the first ``pt.abs(x)``, so the
operators of `TensorVariable` itself are replaced. Libraries and other threads keep the originals.
"""

import operator
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pmnl.errors import ModelError
from pmnl.models.numpy_calls import FUNCTIONS, apply_ufunc, stacked

# Compares a covariate with a label; gives None if the pair is no such thing.
CompareLabel = Callable[[TensorVariable, Any], TensorVariable | None]

_LIBRARIES = {"pytensor", "pymc", "pmnl", "weakref", "collections", "functools", "cachetools"}
_ARITHMETIC = ("__add__", "__radd__", "__sub__", "__rsub__", "__neg__")
_LOGIC = ("__and__", "__rand__", "__or__", "__ror__", "__invert__")
_RELAYS = ("numpy.", "scipy.", f"{__name__}.")
_tracing = threading.RLock()


def _is_formula(thread: int) -> bool:
    """Whether the user's code is calling, directly or through NumPy."""
    frame = sys._getframe(1)
    while frame.f_back and f"{frame.f_globals.get('__name__')}.".startswith(_RELAYS):
        frame = frame.f_back
    module = str(frame.f_globals.get("__name__"))
    bundled_model = module.startswith("pmnl.cli")
    return threading.get_ident() == thread and (
        bundled_model or module.partition(".")[0] not in _LIBRARIES
    )


def _comparison(name: str, compare_label: CompareLabel, thread: int) -> Callable:
    original = getattr(TensorVariable, name)

    def compare(self: TensorVariable, other: Any) -> Any:
        if other is None or not _is_formula(thread):
            return original(self, other)
        equal = compare_label(self, other)
        if equal is None and isinstance(other, str):
            raise ModelError(
                f"Only a covariate itself can be compared with text such as {other!r}."
            )
        equal = pt.eq(self, other) if equal is None else equal
        return equal if name == "__eq__" else operator.invert(equal)

    return compare


def _arithmetic(name: str, thread: int) -> Callable:
    original = getattr(TensorVariable, name)

    def calculate(self: TensorVariable, *other: Any) -> Any:
        counted = self.dtype == "bool" and _is_formula(thread)
        return original(self.astype("int64") if counted else self, *other)

    return calculate


def _logic(name: str, thread: int) -> Callable:
    original = getattr(TensorVariable, name)

    def combine(*operands: Any) -> Any:
        # A column of True and False arrives as floats. `x & 1` is not logic, and still fails.
        if _is_formula(thread) and all(isinstance(v, TensorVariable) for v in operands):
            operands = tuple(pt.neq(v, 0) if v.dtype == "float64" else v for v in operands)
        return original(*operands)

    return combine


def _numpy_protocols(thread: int) -> dict[str, Callable]:
    def as_array(self: TensorVariable, dtype: Any = None, copy: Any = None) -> np.ndarray:
        if self.ndim and _is_formula(thread):
            raise TypeError("NumPy cannot read a symbolic vector or matrix")
        wrapped = np.empty((), object)
        wrapped[()] = self
        return wrapped

    def function(self: TensorVariable, called: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if called in FUNCTIONS and _is_formula(thread):
            return FUNCTIONS[called](*map(stacked, args), **kwargs)
        return called.__wrapped__(*args, **kwargs)

    def ufunc(self: TensorVariable, called: np.ufunc, method: str, *inputs: Any, **kw: Any) -> Any:
        if called in (np.equal, np.not_equal) and method == "__call__":
            other = inputs[inputs[0] is self]
            return self == other if called is np.equal else self != other
        return apply_ufunc(called, method, inputs, kw)

    return {"__array__": as_array, "__array_function__": function, "__array_ufunc__": ufunc}


def _hash(thread: int) -> Callable:
    original = TensorVariable.__hash__

    def by_identity(self: TensorVariable) -> int:
        if _is_formula(thread) and "site-packages" not in sys._getframe(1).f_code.co_filename:
            raise ModelError(
                "A dict or set cannot look up a symbol. Declare the covariate with `levels=[...]` "
                "and index a vector, or compare it with ==."
            )
        return original(self)

    return by_identity


@contextmanager
def plain_operators(compare_label: CompareLabel = lambda variable, label: None) -> Iterator[None]:
    with _tracing:
        thread = threading.get_ident()
        methods = {name: _comparison(name, compare_label, thread) for name in ("__eq__", "__ne__")}
        methods |= {name: _arithmetic(name, thread) for name in _ARITHMETIC}
        methods |= {name: _logic(name, thread) for name in _LOGIC} | _numpy_protocols(thread)
        methods["__hash__"] = _hash(thread)
        own = {name: vars(TensorVariable).get(name) for name in methods}
        try:
            for name, method in methods.items():
                setattr(TensorVariable, name, method)
            yield
        finally:
            for name, original in own.items():
                if original is None:
                    delattr(TensorVariable, name)
                else:
                    setattr(TensorVariable, name, original)
