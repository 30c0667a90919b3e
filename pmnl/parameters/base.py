"""What every type of parameter provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any, ClassVar

import numpy as np
from pymc.logprob.transforms import Transform as PyMCTransform
from pytensor.tensor import TensorVariable

from pmnl.errors import ModelError
from pmnl.parameters.priors import check_prior


class Transform(PyMCTransform):
    """A map from coordinates of shape `shape` to a parameter's natural value.

    `backward` gives the natural value, `forward` the coordinates, and `log_jac_det` one number.
    """

    shape: tuple[int, ...]


def as_numbers(value: Any, what: str) -> np.ndarray:
    try:
        array = np.array(value, dtype=float)
    except (TypeError, ValueError):
        raise ModelError(f"{what} must be numeric, not {value!r}.") from None
    array.flags.writeable = False
    return array


class Parameter(ABC):
    """A declared fixed effect. A new type of parameter is one subclass."""

    # Whether each coordinate is one element of the natural value, which can then be held alone.
    elementwise: ClassVar[bool] = False
    # Whether many values give the same function, so that only predictions have a meaning.
    redundant: ClassVar[bool] = False

    def __init__(self, value: np.ndarray, prior: Any, calculate_se: bool, name: str | None):
        if name is not None and not (isinstance(name, str) and name):
            raise ModelError(f"`name` must be text, not {name!r}.")
        self.value, self.prior, self.calculate_se, self.name = value, prior, calculate_se, name
        self.check(value, "The initial value")
        if prior is not None:
            check_prior(prior, value.shape)

    def check(self, value: np.ndarray, what: str, interior: bool = True) -> None:
        """Raise unless `value` is allowed. A constant need not be `interior` to its scale."""
        if value.shape != self.value.shape:
            raise ModelError(f"{what} has shape {value.shape}, but needs {self.value.shape}.")
        if np.isnan(value).any() or (interior and np.isinf(value).any()):
            raise ModelError(f"{what} must be finite, not {value}.")

    @abstractmethod
    def transform(self) -> Transform:
        """The declared scale, on which optimisers work and Wald intervals are built."""

    def unconstrained(self, priors: bool) -> Transform:
        """A transform whose every coordinate respects the bounds and, if asked, the prior."""
        return self.transform()

    def limits(self, priors: bool) -> tuple[np.ndarray, np.ndarray]:
        """The range of each natural element."""
        return np.full(self.value.shape, -np.inf), np.full(self.value.shape, np.inf)

    def scale_range(self) -> tuple[np.ndarray, np.ndarray]:
        """The range of each natural element when no bounds or priors apply."""
        return self.limits(priors=False)

    def clamp(self) -> np.ndarray:
        """The size past which a coordinate is as good as infinite."""
        return np.full(self.transform().shape, np.inf)

    def has_units(self) -> np.ndarray:
        """Which coordinates change with the data's units, as a logarithm does not."""
        return np.zeros(self.transform().shape, bool)

    def sampling_prior(self) -> Any:
        """The declared prior, or the one that bounds imply; None if there is neither."""
        return self.prior

    def argument(self, variable: TensorVariable) -> Any:
        """What the formulas receive."""
        return variable

    def coordinate_names(self, name: str, labels: Sequence[Sequence[Any]]) -> list[str]:
        return element_names(name, labels)

    def describe(self) -> dict[str, str]:
        return {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.value.tolist()})"


def element_names(name: str, labels: Iterable[Sequence[Any]]) -> list[str]:
    """Name each element of an array as ArviZ does, given the labels along each axis."""
    return [f"{name}[{', '.join(map(str, at))}]" if at else name for at in product(*labels)]
