"""What parameters share when constraints tie their elements together."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pmnl.errors import ModelError
from pmnl.parameters.base import Parameter, as_numbers, element_names
from pmnl.parameters.priors import is_flat


def as_square(value: Any, kind: str) -> np.ndarray:
    matrix = as_numbers(value, "The initial value")
    if matrix.ndim != 2 or not matrix.size or matrix.shape[0] != matrix.shape[1]:
        raise ModelError(f"{kind} takes a square matrix, not one of shape {matrix.shape}.")
    return matrix


def scatter(entries: Any, where: np.ndarray) -> TensorVariable:
    """An array of zeros, with `entries` in row order at the places marked in `where`."""
    zeros = pt.constant(np.zeros(where.shape))
    return pt.specify_shape(zeros[np.nonzero(where)].set(entries), where.shape)


def check_pattern(value: np.ndarray, allowed: np.ndarray, what: str, interior: bool) -> None:
    """Raise unless `value` is zero where it is not `allowed`, and elsewhere positive or zero."""
    rules = [
        (value < 0, "cannot be negative"),
        ((value != 0) & ~allowed, "must be 0, because the declaration has a structural zero there"),
        ((value == 0) & allowed & interior, "must be positive, because it is free"),
    ]
    for broken, rule in rules:
        if broken.any():
            at = np.argwhere(broken)[0].tolist()
            raise ModelError(f"{what} has {value[tuple(at)]:g} at {at}, which {rule}.")


class Structured(Parameter):
    """A parameter with fewer coordinates than elements.

    Its prior is a density of the elements that `named` marks, which fix all the others.
    """

    named: np.ndarray

    @abstractmethod
    def draw_prior(self) -> TensorVariable:
        """A whole value, as a graph of fresh random variables."""

    def sampling_prior(self) -> Any:
        if self.prior is None or is_flat(self.prior):
            return None if self.prior is None else pm.Flat.dist()
        core = "(m,n)" if self.value.ndim == 2 else "(n)"
        return pm.CustomDist.dist(
            self.value,
            dist=lambda initial, size: self.draw_prior(),
            logp=lambda value, initial: self.log_prior(value).sum(),
            support_point=lambda variable, size, initial: initial,
            signature=f"{core}->{core}",
            class_name=f"{type(self).__name__}Prior",
        )

    def coordinate_names(self, name: str, labels: Sequence[Sequence[Any]]) -> list[str]:
        names = element_names(name, labels)
        return [names[k] for k in np.flatnonzero(self.named)]
