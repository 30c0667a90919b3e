"""Functions whose weights are parameters."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.tensor import TensorVariable

from pmnl.backend.expressions import DATA, PARAMETER, variables
from pmnl.backend.graphs.lowering import lower
from pmnl.backend.program import Program, program
from pmnl.errors import ModelError
from pmnl.parameters.base import as_numbers
from pmnl.parameters.real import Real


def _is_symbolic(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_symbolic, value))
    return isinstance(value, Variable)


def _as_tensor(value: Any) -> TensorVariable:
    if isinstance(value, list | tuple) and _is_symbolic(value):
        return pt.stack([_as_tensor(part) for part in value])
    given = value if isinstance(value, Variable) else as_numbers(value, "A function's argument")
    return pt.as_tensor_variable(given).astype("float64")


class Learned(Real):
    """A vector of weights, and the function that they define. A subclass supplies `apply`.

    Parameters
    ----------
    initial, weights
        The weights to start from by default, and those that the user chose instead, or None.
    """

    input_shape: tuple[int, ...]

    def __init__(self, initial: np.ndarray, weights: Any, *options: Any):
        value = as_numbers(initial if weights is None else weights, "`weights`")
        if value.shape != initial.shape:
            raise ModelError(f"`weights` has shape {value.shape}, but needs {initial.shape}.")
        super().__init__(value, "identity", *options)

    @abstractmethod
    def apply(self, x: TensorVariable, weights: TensorVariable) -> TensorVariable:
        """The function at one input."""

    @property
    def weights(self) -> np.ndarray:
        """The initial weights."""
        return self.value

    def __call__(self, x: Any, weights: Any = None) -> Any:
        """The function at `x`, by default with the initial weights.

        Numbers give numbers and tensors give a tensor. Leading axes of `x` and of `weights`
        broadcast, so one call covers a grid of inputs or a sample of weights.
        """
        weights = self.value if weights is None else weights
        symbolic = _is_symbolic([x, weights])
        x, weights = (
            _as_tensor(given) if symbolic else as_numbers(given, what)
            for given, what in [(x, "The input"), (weights, "`weights`")]
        )
        if not x.ndim and self.input_shape == (1,):
            x = x[None]
        for given, core, what in [
            (x, self.input_shape, "inputs"),
            (weights, self.value.shape, "weights"),
        ]:
            shape = given.type.shape if symbolic else given.shape
            if core and shape[-1:] not in (core, (None,)):
                raise ModelError(
                    f"This {type(self).__name__} takes {core[0]} {what} on the last axis, not "
                    f"shape {shape}."
                )
        if not symbolic:
            return self._evaluate(x, weights)
        inputs = self._symbols()
        given = [
            pt.specify_shape(v, (*[None] * (v.ndim - 1), *s.type.shape)) if s.ndim else v
            for s, v in zip(inputs, (x, weights), strict=True)
        ]
        return vectorize_graph(self.apply(*inputs), dict(zip(inputs, given, strict=True)))

    def _symbols(self) -> list[TensorVariable]:
        return [pt.tensor(shape=s, dtype="float64") for s in (self.input_shape, self.value.shape)]

    def _evaluate(self, x: np.ndarray, weights: np.ndarray) -> Any:
        function, shape = _numeric(self)
        x = x if self.input_shape else x[..., None]
        batch = np.broadcast_shapes(x.shape[:-1], weights.shape[:-1])
        results = function(batch, np.moveaxis(weights, -1, 0), np.moveaxis(x, -1, 0))
        return np.moveaxis(results, 0, -1).reshape((*batch, *shape))[()]

    def argument(self, variable: TensorVariable) -> "LearnedFunction":
        return LearnedFunction(self, variable)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.describe()['form']}; {self.value.size} weights)"


@lru_cache(maxsize=64)
def _numeric(declaration: Learned) -> tuple[Program, tuple[int, ...]]:
    """The graph that the formulas use, as a function of numbers; and its result's shape."""
    x, weights = declaration._symbols()
    inputs = {
        symbol: np.array(variables(kind, int(np.prod(shape)))).reshape(shape)
        for symbol, kind in [(x, DATA), (weights, PARAMETER)]
        for shape in [symbol.type.shape]
    }
    (result,) = lower([declaration.apply(x, weights)], inputs)
    return program(tuple(result.flat)), result.shape


@dataclass(frozen=True, eq=False)
class LearnedFunction:
    """What the formulas receive: the function, with the weights that are being estimated."""

    declaration: Learned
    weights: Any

    def __call__(self, x: Any, weights: Any = None) -> Any:
        return self.declaration(x, self.weights if weights is None else weights)
