"""Estimates or standard errors, keyed by name."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from pmnl.analysis.targets import Scalars, select
from pmnl.analysis.uncertainty import Uncertainty
from pmnl.errors import unknown
from pmnl.models.model import Model


class Named(dict):
    """A dict of the parameters, in which their elements and named quantities can be looked up too.

    They are not among its keys, so it can serve as `start=` or `constants=`.
    """

    def __init__(
        self,
        parameters: dict[str, Any],
        elements: dict[str, float],
        derived: list[str],
        find: Callable[[str], Any],
    ):
        super().__init__(parameters)
        self._elements, self._derived, self._find = elements, derived, find

    def __missing__(self, name: str) -> Any:
        if name not in self._derived and name not in self._elements:
            raise KeyError(unknown("parameter or quantity", name, [*self, *self._derived]))
        return self._elements[name] if name in self._elements else self._find(name)

    def get(self, name: str, default: Any = None) -> Any:
        known = name in self or name in self._derived or name in self._elements
        return self[name] if known else default

    def __reduce__(self) -> tuple:
        found = {name: self[name] for name in self._derived}
        return Named, (dict(self), self._elements, self._derived, found.__getitem__)


def estimate_table(
    model: Model, uncertainty: Uncertainty, reported_only: bool = True
) -> pd.DataFrame:
    """`estimate` and `se` for each element of the parameters and of the quantities they derive."""
    fixed, derived = model.fixed_effects, select(model, model.derived)
    own = [uncertainty.elements()[0], _errors(model, uncertainty, reported_only)]
    values = np.hstack([own, uncertainty.summarise(Scalars(derived, fixed.size))])
    names = [*fixed.element_names, *(target.name for target in derived)]
    shown = [bool(form.depends) for form in fixed.coordinates().natural] + [True] * len(derived)
    return pd.DataFrame(values.T, names, ["estimate", "se"])[np.array(shown, bool)]


def _errors(model: Model, uncertainty: Uncertainty, reported_only: bool) -> np.ndarray:
    fixed, errors = model.fixed_effects, uncertainty.elements()[1]
    for name, parameter in fixed.parameters.items():
        if reported_only and not parameter.calculate_se:
            errors[fixed.spans[name]] = np.nan
    return errors


def by_name(
    model: Model, uncertainty: Uncertainty, which: int, reported_only: bool = True
) -> Named:
    """The estimates if `which` is 0, or the standard errors if it is 1."""
    fixed = model.fixed_effects
    flat = _errors(model, uncertainty, reported_only) if which else uncertainty.elements()[0]

    def find(name: str) -> Any:
        values = uncertainty.summarise(Scalars(select(model, name), fixed.size))[which]
        shape = model.quantity(name).shape
        return values.reshape(shape) if shape else float(values[0])

    elements = dict(zip(fixed.element_names, flat.tolist(), strict=True))
    return Named(fixed.unflatten(flat), elements, model.derived, find)


def off_edges(model: Model, estimates: Named) -> dict[str, Any]:
    """Leave out the estimates that no search can start from, such as a variance of 0."""
    kept = dict(estimates)
    for name in kept.keys() & model.fixed_effects.names:
        parameter = model.fixed_effects.parameters[name]
        if np.shape(kept[name]) == parameter.value.shape:
            try:
                parameter.check(np.asarray(kept[name]), name, True)
            except ValueError:
                del kept[name]
    return kept
