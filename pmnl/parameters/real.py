"""Real numbers and vectors, each element on the identity, log or logit scale."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike

from pmnl.display import cell
from pmnl.errors import ModelError, unknown
from pmnl.parameters.base import Parameter, Transform, as_numbers
from pmnl.parameters.priors import support

LOGIT_CLAMP = 20.0
_RANGES = {"identity": (-np.inf, np.inf), "log": (0.0, np.inf), "logit": (0.0, 1.0)}


class Ranged(Transform):
    """Maps the real line onto each element's range (low, high).

    A range with no end gives the identity, one end a logarithm and two a logit, so the declared
    scales and the transforms that a sampler needs for bounds are one family.
    """

    name = "ranged"

    def __init__(self, low: np.ndarray, high: np.ndarray):
        self.low, self.high, self.shape = low, high, low.shape

    def _by_ends(self, x: Any, *rules: Callable[[Any, Any, Any], Any]) -> Any:
        """Apply the rules for no end, a low end, a high end and both, each to its elements."""
        ends = np.isfinite(self.low) + 2 * np.isfinite(self.high)
        if np.ptp(ends) == 0:
            return rules[ends.flat[0]](x, self.low, self.high)
        for kind in np.unique(ends):
            at = np.flatnonzero(ends == kind)
            x = pt.set_subtensor(x[..., at], rules[kind](x[..., at], self.low[at], self.high[at]))
        return x

    def backward(self, value: Any, *inputs: Any) -> Any:
        return self._by_ends(
            value,
            lambda z, low, high: z,
            lambda z, low, high: low + pt.exp(z),
            lambda z, low, high: high - pt.exp(-z),
            lambda z, low, high: low + (high - low) * pt.sigmoid(z),
        )

    def forward(self, value: Any, *inputs: Any) -> Any:
        return self._by_ends(
            value,
            lambda x, low, high: x,
            lambda x, low, high: pt.log(x - low),
            lambda x, low, high: -pt.log(high - x),
            lambda x, low, high: pt.log(x - low) - pt.log(high - x),
        )

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return self._by_ends(
            value,
            lambda z, low, high: pt.zeros_like(z),
            lambda z, low, high: z,
            lambda z, low, high: -z,
            lambda z, low, high: np.log(high - low) + z - 2 * pt.softplus(z),
        ).sum()


class Real(Parameter):
    """An array whose elements are free of each other, each with its scale and bounds."""

    def __init__(self, value: np.ndarray, scale: Any, lower: Any, upper: Any, *common: Any) -> None:
        def each(given: np.ndarray, what: str) -> np.ndarray:
            if given.shape not in ((), value.shape):
                raise ModelError(f"`{what}` has {given.size} entries for {value.size} elements.")
            return np.broadcast_to(given, value.shape)

        self.scale = each(np.array(scale, object), "scale")
        for entry in self.scale.flat:
            if entry not in _RANGES:
                raise ModelError(unknown("scale", entry, _RANGES))
        ranges = np.array([_RANGES[entry] for entry in self.scale.flat]).T
        self._scale = Ranged(*(end.reshape(value.shape) for end in ranges))
        # None, alone or in a list, becomes NaN and means no bound.
        lower, upper = (each(as_numbers(b, w), w) for b, w in [(lower, "lower"), (upper, "upper")])
        self.lower = np.fmax(lower, self._scale.low)
        self.upper = np.fmin(upper, self._scale.high)
        if (self.lower >= self.upper).any():
            raise ModelError(
                f"The bounds and scale leave no room: from {self.lower} to {self.upper}. To hold "
                "a parameter at one value, pass `constants=` to fit_model."
            )
        super().__init__(value, *common)
        self._support = support(self.prior)

    def check(self, value: np.ndarray, what: str, interior: bool = True) -> None:
        super().check(value, what, interior)
        for k, x in enumerate(value.flat):
            which = f"{what} {x:g}" + (f" (element {k})" if value.ndim else "")
            low, high = _RANGES[self.scale.flat[k]]
            if not (low < x < high if interior else low <= x <= high):
                needs = "positive" if high == np.inf else "strictly between 0 and 1"
                raise ModelError(f"{which} must be {needs} on the {self.scale.flat[k]} scale.")
            low, high = self.lower.flat[k], self.upper.flat[k]
            if not low <= x <= high:
                raise ModelError(f"{which} is outside the bounds [{low:g}, {high:g}].")

    def transform(self) -> Transform:
        return self._scale

    def elements(self) -> np.ndarray:
        return np.arange(self.value.size)

    def limits(self, priors: bool) -> tuple[np.ndarray, np.ndarray]:
        low, high = self._support if priors else (-np.inf, np.inf)
        return np.maximum(self.lower, low), np.minimum(self.upper, high)

    def unconstrained(self, priors: bool) -> Transform:
        low, high = map(np.asarray, self.limits(priors))
        if (low >= high).any():
            raise ModelError(f"The bounds and the prior leave no room: from {low} to {high}.")
        return Ranged(low, high)

    def scale_range(self) -> tuple[np.ndarray, np.ndarray]:
        return self._scale.low, self._scale.high

    def clamp(self) -> np.ndarray:
        return np.where(self.scale == "logit", LOGIT_CLAMP, np.inf)

    def has_units(self) -> np.ndarray:
        return np.asarray(self.scale == "identity")

    def sampling_prior(self) -> Any:
        bounded = np.isfinite(self.lower) & np.isfinite(self.upper) & self.has_units()
        if self.prior is None and bounded.all():
            return pm.Uniform.dist(self.lower, self.upper)
        return self.prior

    def describe(self) -> dict[str, str]:
        def text(values: np.ndarray) -> str:
            distinct = dict.fromkeys(map(cell, values.flat))
            return next(iter(distinct)) if len(distinct) == 1 else "mixed"

        bounded = (self.lower > self._scale.low) | (self.upper < self._scale.high)
        bounds = f"{text(self.lower)} to {text(self.upper)}" if bounded.any() else ""
        return {"scale": text(self.scale), "bounds": bounds}


class RealNumber(Real):
    """One real parameter.

    Parameters
    ----------
    value
        The initial value, on the natural scale.
    scale
        "identity", "log" (positive) or "logit" (between 0 and 1): the scale on which optimisers
        work and Wald intervals are built. A logit is clamped to ±20, except when sampling.
    lower, upper
        Bounds on the natural value, which bind every method.
    prior
        A PyMC ``.dist`` for the natural value, whatever the scale.
    calculate_se
        Whether summaries report its uncertainty, which is always accounted for.
    name
        The name to report, if not the argument's.
    """

    def __init__(
        self,
        value: float,
        *,
        scale: str = "identity",
        lower: float | None = None,
        upper: float | None = None,
        prior: Any = None,
        calculate_se: bool = True,
        name: str | None = None,
    ) -> None:
        number = as_numbers(value, "The initial value")
        if number.ndim:
            raise ModelError(f"RealNumber takes one number, not {value!r}. Use RealVector.")
        super().__init__(number, scale, lower, upper, prior, calculate_se, name)


class RealVector(Real):
    """A vector of real parameters, with the options of `RealNumber`.

    `scale`, `lower` and `upper` take one entry or one for each element. The prior is either
    multivariate, or univariate and applied to each element.
    """

    def __init__(
        self,
        values: ArrayLike,
        *,
        scale: str | Sequence[str] = "identity",
        lower: ArrayLike | None = None,
        upper: ArrayLike | None = None,
        prior: Any = None,
        calculate_se: bool = True,
        name: str | None = None,
    ) -> None:
        vector = as_numbers(values, "The initial value")
        if vector.ndim != 1 or not vector.size:
            raise ModelError(f"RealVector takes a list of one or more numbers, not {values!r}.")
        super().__init__(vector, scale, lower, upper, prior, calculate_se, name)
