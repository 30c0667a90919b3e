"""An outcome: one row's distribution, and the expressions that follow from it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.distribution import support_point
from pytensor.tensor import TensorVariable

from pmnl.backend.expressions import DATA, PARAMETER, Expr, inputs_of
from pmnl.backend.log_gamma import pair_log_gammas
from pmnl.distributions import rounding
from pmnl.distributions.atoms import stretches_a_mass
from pmnl.errors import ModelError
from pmnl.models.counts import given_counts, with_rounded
from pmnl.models.graph import Graph
from pmnl.models.operators import plain_operators
from pmnl.parameters.priors import check_density, family, is_distribution

LEFT, RIGHT = 1, -1
_ROUNDING = 1e-12  # the relative error that a few products leave in a count


def is_fraction(count: Any) -> Any:
    return ~np.isclose(count, np.round(count), rtol=_ROUNDING, atol=_ROUNDING)


def _refuse_misplaced_masses(name: str, continuous: TensorVariable) -> None:
    """PyMC would treat their probabilities as densities."""
    if rounding.is_rounded(continuous):
        raise ModelError(
            f"{name!r} is rounded and then moved off the whole numbers. Put the column in units of "
            "its step: for steps of 0.5, double the values and write np.round(2 * distribution)."
        )
    if stretches_a_mass(continuous):
        raise ModelError(
            f"{name!r} is scaled or transformed after it is censored, clipped or given a hurdle. "
            "Transform it first, as in pm.Censored.dist(pm.LogNormal.dist(mu, sigma), low, high)."
        )


class Outcome:
    """The distribution of one column, or of several that form a vector.

    `latent` is the distribution before any ``pm.Censored`` around it.
    """

    levels = None  # its data are numbers, not labels

    def __init__(self, key: Any, distribution: TensorVariable, graph: Graph):
        self.variables = [distribution]
        self._counts = given_counts(distribution, graph)
        distribution = with_rounded(distribution, self._counts)
        self.columns = key if isinstance(key, tuple) else (key,)
        self.name = ", ".join(map(str, self.columns))
        self.distribution, self.graph = distribution, graph
        censored = isinstance(distribution.owner.op, CensoredRV)
        self.latent = distribution.owner.inputs[0] if censored else distribution
        self.family = f"Censored {family(self.latent)}" if censored else family(distribution)
        self.discrete = rounding.is_whole(self.latent)
        self._is_rounded = rounding.is_rounded(distribution)
        if not self.discrete:
            _refuse_misplaced_masses(self.name, distribution)
        shape = (len(key),) if isinstance(key, tuple) else ()
        own = distribution.type.shape
        if len(own) != len(shape) or own not in (shape, (None,)):
            raise ModelError(
                f"The distribution of {self.name!r} has shape {own}, but its key names "
                f"{len(self.columns)} column(s). Formulas describe one row: index a vector, as in "
                'beta[0], or key a multivariate outcome by a tuple of columns, as in ("x", "y").'
            )
        dtype = "int64" if distribution.dtype == "bool" else distribution.dtype
        self.value = pt.TensorType(dtype, shape)(self.name)
        self._expressions: dict[Any, Any] = {}
        self._density = self._derive(self._log_density, "log-density")
        for count, taker in self.counts():
            if not count.depends and is_fraction(count.value):
                raise ModelError(
                    f"In {self.name!r}, {taker} takes {count.value:g} as a count, which must be a "
                    "whole number."
                )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_expressions": {}}

    def _log_density(self) -> TensorVariable:
        if self._is_rounded:
            return rounding.log_probability(self.distribution, self.value)
        if self.distribution.dtype == "bool":  # PyMC would read every value but 0 as true
            density = pm.logp(self.distribution, self.value.astype("bool"), warn_rvs=False)
            return pt.switch((self.value >= 0) & (self.value <= 1), density, -np.inf)
        return pm.logp(self.distribution, self.value, warn_rvs=False)

    def _log_tail(self, censoring: int) -> TensorVariable:
        if self._is_rounded:
            right = censoring == RIGHT
            return rounding.log_tail(self.distribution, self.value - int(right), upper=right)
        ends = (self.value, None) if censoring == LEFT else (None, self.value)
        return pm.logp(pm.Censored.dist(self.latent, *ends), self.value, warn_rvs=False)

    def _derive(self, build: Callable[[], TensorVariable], needs: str) -> TensorVariable:
        try:
            with plain_operators():  # a CustomDist runs the user's code here
                density = build()
        except (NotImplementedError, RuntimeError) as error:
            raise ModelError(
                f"{self.name!r} contains a distribution, so it is an outcome, but PyMC cannot "
                f"derive its {needs}: {error}"
            ) from error
        check_density(density, self.name)
        return density.sum() if density.ndim else density

    def log_density_graph(self, censoring: int = 0) -> TensorVariable:
        """The log-density at `value`, or the log-probability of being at or beyond it."""
        if not censoring:
            return self._density
        if self.value.ndim or not (is_distribution(self.latent) or self._is_rounded):
            raise ModelError(f"{self.name!r} cannot be censored: it is not a plain distribution.")
        return self._derive(lambda: self._log_tail(censoring), "distribution function")

    def _cached(self, key: Any, build: Callable[[], TensorVariable], **options: Any) -> Any:
        if key not in self._expressions:
            try:
                lowered = tuple(self.graph.lower(build(), self.value, **options).flat)
            except NotImplementedError as error:
                if isinstance(key, int):
                    raise ModelError(f"{self.name!r} cannot be evaluated. {error}") from error
                lowered = None
            self._expressions[key] = lowered
        return self._expressions[key]

    def log_density(self, censoring: int = 0) -> Expr:
        (lowered,) = self._cached(int(censoring), lambda: self.log_density_graph(censoring))
        return pair_log_gammas(lowered)

    def counts(self) -> list[tuple[Expr, str]]:
        """What the data give as counts, each with the family that takes it."""
        if "counts" not in self._expressions:
            self._expressions["counts"] = [
                (element, count.family)
                for count in self._counts
                for element in self.graph.lower(count.value, stabilise=False).flat
            ]
        return self._expressions["counts"]

    def features(self) -> list[int]:
        """The features that the likelihood reads."""
        return [k for k in inputs_of([self.log_density()], DATA) if k < len(self.graph.features)]

    # Each of these has one expression for each column, or is None where PyMC offers no formula.

    def log_cdf(self) -> tuple[Expr, ...] | None:
        def build() -> TensorVariable:
            if self.value.ndim or self.distribution.dtype == "bool":
                raise NotImplementedError
            with plain_operators():
                if self._is_rounded:
                    return self._log_tail(LEFT)
                return pm.logcdf(self.distribution, self.value, warn_rvs=False)

        return self._cached("cdf", build)

    def draw(self) -> tuple[Expr, ...] | None:
        return self._cached("draw", lambda: self.distribution, stabilise=False)

    def mean(self) -> tuple[Expr, ...] | None:
        """The mean before censoring, or the centre of a distribution that has no mean."""
        from pymc.distributions.moments.means import mean
        from pymc.exceptions import UndefinedMomentException

        def build() -> TensorVariable:
            if not is_distribution(self.latent):
                raise NotImplementedError
            try:
                return mean(self.latent)
            except UndefinedMomentException:
                if self.discrete:  # PyMC declines to average categories
                    raise NotImplementedError from None
                return support_point(self.latent)

        return self._cached("mean", build)

    def limits(self) -> tuple[Expr, ...] | None:
        """The lower and upper limits of ``pm.Censored``."""

        def build() -> TensorVariable:
            if self.latent is self.distribution:
                raise NotImplementedError
            return pt.stack(self.distribution.owner.inputs[1:3])

        return self._cached("limits", build, stabilise=False)

    def gaussian(self, latent: bool = False) -> tuple[Expr, ...] | None:
        """If the value or its logarithm is normal: its mean, then a root of its covariance.

        With `latent`, that is asked of the value before any censoring.
        """

        def build() -> TensorVariable:
            distribution = self.latent if latent else self.distribution
            if family(distribution) not in ("Normal", "LogNormal", "MultivariateNormal"):
                raise NotImplementedError
            centre, spread = distribution.owner.op.dist_params(distribution.owner)
            root = pt.linalg.cholesky(spread) if self.value.ndim else spread
            return pt.concatenate([centre.ravel(), root.ravel()])

        return self._cached(("gaussian", latent), build)

    def location_elements(self) -> list[int] | None:
        """The elements that move the distribution's centre and not only its spread, if known."""

        def build() -> TensorVariable:
            if not is_distribution(self.latent):
                raise NotImplementedError
            return support_point(self.latent)

        centre = self._cached("centre", build, stabilise=False)
        return centre and [k for k in inputs_of(centre, PARAMETER) if k < self.graph.fixed.size]
