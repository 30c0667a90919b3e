"""The free coordinates of a set of parameters, and the maps to and from natural values."""

from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pmnl.backend.expressions import PARAMETER, ZERO, Expr, total, variables
from pmnl.backend.graphs.arrays import symbolic
from pmnl.backend.graphs.lowering import lower
from pmnl.backend.program import Program, program
from pmnl.errors import InputError, listing

_WITHIN = 1e-3  # of a value or its range: clear of a limit, yet much the same start


class Coordinates:
    """A vector z of free coordinates for a `FixedEffects`.

    They are on the declared scales, inside a box, or else `unconstrained`. With `priors`, each
    prior's support counts as bounds. `constants` maps positions of natural elements to values.

    Attributes
    ----------
    natural
        Every natural element, as an expression of z.
    owners
        The parameter that each coordinate belongs to.
    elements
        The natural element that each coordinate alone determines, or -1.
    redundant
        Which coordinates are weights that only together have a meaning.
    limits
        The range of each natural element.
    """

    def __init__(self, fixed: Any, priors: bool, unconstrained: bool, constants: dict[int, float]):
        self.fixed, self.priors, self.constants = fixed, priors, constants
        self.names: list[str] = []
        self.owners: list[str] = []
        self._pieces: dict[str, tuple[Any, np.ndarray, np.ndarray]] = {}
        natural: list[Expr] = []
        elements: list[int] = []
        for name, parameter in fixed.parameters.items():
            positions = range(fixed.size)[fixed.spans[name]]
            held = np.array([k in constants for k in positions])
            values = symbolic([constants.get(k, 0.0) for k in positions])
            if not held.all():
                transform = (
                    parameter.unconstrained(priors) if unconstrained else parameter.transform()
                )
                own = np.ravel(parameter.elements())
                if not np.isin(np.flatnonzero(held), own).all():
                    alone = [fixed.element_names[positions[k]] for k in own if k >= 0]
                    others = f", or in {listing(alone)}" if alone else ""
                    raise InputError(f"{name!r} can be held constant only as a whole{others}.")
                free = ~held[own]
                z = np.full(free.size, ZERO)
                z[free] = variables(PARAMETER, int(free.sum()), first=len(self.names))
                self._pieces[name] = (transform, z.reshape(transform.shape), free)
                values[~held] = _apply(transform.backward, self._pieces[name][1])[~held]
                if held.any():
                    values = _apply(parameter.complete, values.reshape(parameter.value.shape))
                names = parameter.coordinate_names(name, fixed.labels[name])
                self.names += [names[k] for k in np.flatnonzero(free)]
                self.owners += [name] * int(free.sum())
                elements += [positions[k] if k >= 0 else -1 for k in own[free]]
            natural += list(values)
        self.size, self.natural = len(self.names), tuple(natural)
        self.elements = np.array(elements, int)
        ranges = [parameter.limits(priors) for parameter in fixed.parameters.values()]
        self.limits = tuple(np.concatenate([[], *(np.ravel(r[k]) for r in ranges)]) for k in (0, 1))
        self.redundant = np.array([fixed.parameters[k].redundant for k in self.owners], bool)
        self.clamp = self._gather("clamp")
        self.has_units = self._gather("has_units").astype(bool)
        self._backward = program(self.natural)

    def _gather(self, method: str) -> np.ndarray:
        parts = [
            np.ravel(getattr(self.fixed.parameters[name], method)())[free]
            for name, (_, _, free) in self._pieces.items()
        ]
        return np.concatenate([[], *parts])

    @property
    def free_parameters(self) -> list[str]:
        return list(self._pieces)

    @cached_property
    def log_jacobian(self) -> Expr:
        return total(_apply(t.log_jac_det, z)[0] for t, z, _ in self._pieces.values())

    @cached_property
    def _forward(self) -> Program:
        elements, outputs = np.array(variables(PARAMETER, self.fixed.size)), []
        for name, (transform, _, free) in self._pieces.items():
            value = elements[self.fixed.spans[name]].reshape(
                self.fixed.parameters[name].value.shape
            )
            outputs += list(_apply(transform.forward, value)[free])
        return program(tuple(outputs))

    def forward(self, natural: np.ndarray) -> np.ndarray:
        return self._forward.at(natural)

    def backward(self, point: np.ndarray) -> np.ndarray:
        return self._backward.at(point)

    def split(self, point: np.ndarray) -> dict[str, Any]:
        """Each free parameter's coordinates."""
        owners = np.array(self.owners)
        return {
            name: point[owners == name] if transform.shape else float(point[owners == name][0])
            for name, (transform, _, _) in self._pieces.items()
        }

    def inside(self, natural: np.ndarray) -> np.ndarray:
        """Move elements that lie on a limit just within it, where a sampler can start."""
        low, high = self.limits
        with np.errstate(invalid="ignore"):
            step = _WITHIN * np.fmin(high - low, np.where(natural == 0, 1.0, np.abs(natural)))
            return natural + np.where(natural <= low, step, np.where(natural >= high, -step, 0))

    @cached_property
    def box(self) -> tuple[np.ndarray, np.ndarray]:
        """Bounds on the coordinates, whose natural values lie within the limits after rounding."""
        single, ends = self.elements >= 0, []
        for sign, limit in zip((-1, 1), self.limits, strict=True):
            end = np.where(single, self.forward(limit), sign * np.inf)
            end = np.clip(end, -self.clamp, self.clamp)
            for ulps in (1, 4, 16, 64):
                outside = single & (sign * self.backward(end) > sign * limit)[self.elements]
                end[outside] -= sign * ulps * np.spacing(np.maximum(np.abs(end[outside]), 1))
            ends.append(end)
        return ends[0], ends[1]


def _apply(method: Any, argument: np.ndarray) -> np.ndarray:
    symbol = pt.tensor(shape=argument.shape, dtype="float64")
    return lower([method(symbol)], {symbol: argument})[0].ravel()
