"""One row's PyMC distribution, and the expressions that follow from it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.distribution import support_point
from pytensor.tensor import TensorVariable

from pmnl.backend.derivatives import gradient
from pmnl.backend.expressions import PARAMETER, Expr, inputs_of, variables
from pmnl.backend.graphs.log_gamma import pair_log_gammas
from pmnl.distributions import families, rounding
from pmnl.errors import ModelError
from pmnl.models.centres import centre_of_mean
from pmnl.models.counts import given_counts, is_fraction, with_rounded
from pmnl.models.graph import Graph
from pmnl.models.operators import plain_operators
from pmnl.models.outcome import LEFT, RIGHT, Outcome
from pmnl.parameters.priors import check_density, family, follows, is_distribution


class RowDistribution(Outcome):
    """A distribution as an outcome of independent rows, or as a part of another kind.

    `latent` is the distribution before any ``pm.Censored`` around it. It may use scalar symbols,
    `given`, whose values at each row that other kind supplies; their data follow the value's.
    """

    independent = True

    def __init__(
        self,
        key: Any,
        distribution: TensorVariable,
        graph: Graph,
        given: Sequence[TensorVariable] = (),
    ):
        super().__init__(key, graph)
        self.variables, self.distributions, self.given = [distribution], [self], tuple(given)
        self._counts = given_counts(distribution, graph)
        distribution = with_rounded(distribution, self._counts)
        self.distribution = distribution
        censored = isinstance(distribution.owner.op, CensoredRV)
        self.latent = distribution.owner.inputs[0] if censored else distribution
        self.family = f"Censored {family(self.latent)}" if censored else family(distribution)
        self.discrete = rounding.is_whole(self.latent)
        self.is_mixture = follows(self.latent, pm.Mixture)
        self.is_log_normal = follows(self.latent, pm.LogNormal)
        self.has_relative_errors = families.has_relative_errors(self.latent)
        self.mean_range = families.mean_range(self.latent)
        self._is_rounded = rounding.is_rounded(distribution)
        if not self.discrete:
            families.refuse_misplaced_masses(self.name, distribution)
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

    def lower(self, variable: TensorVariable, stabilise: bool = True) -> np.ndarray:
        return self.graph.lower(variable, self.value, stabilise, self.given)

    def _cached(self, key: Any, build: Callable[[], TensorVariable], **options: Any) -> Any:
        if key not in self._expressions:
            try:
                lowered = tuple(self.lower(build(), **options).flat)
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
                for element in self.lower(count.value, stabilise=False).flat
            ]
        return self._expressions["counts"]

    def expressions(self) -> tuple[Expr, ...]:
        return (self.log_density(),)

    def check_flags(self) -> None:
        """Any row may be flagged."""

    def before_censoring(self) -> "RowDistribution":
        if self.limits() is None:
            return self
        if "latent" not in self._expressions:
            latent = RowDistribution(self.columns[0], self.latent, self.graph, self.given)
            self._expressions["latent"] = latent
        return self._expressions["latent"]

    @property
    def has_mean(self) -> bool:
        return not self.value.ndim or self.mean() is not None

    def categories(self) -> tuple | None:
        if not follows(self.distribution, pm.Bernoulli, pm.Categorical):
            return None
        return tuple(range(max(2, self.lower(self.distribution.owner.inputs[-1]).size)))

    def is_normal(self) -> bool:
        """Whether the value, or its logarithm, is normal with its random effects mixed in."""
        expressions, graph = self.gaussian(), self.graph
        if expressions is None or not all(effect.is_normal for effect in graph.effects.values()):
            return False
        width, first = len(self.columns), graph.fixed.size
        own = variables(PARAMETER, graph.size - first, first)
        slopes = [slope for centre in expressions[:width] for slope in gradient(centre, own)]
        return all(k < first for k in inputs_of([*slopes, *expressions[width:]], PARAMETER))

    def centre(self) -> Expr | None:
        if self.value.ndim or self.is_mixture:
            return None
        if normal := self.gaussian(latent=True):
            return normal[0]
        return centre_of_mean(mean[0]) if (mean := self.mean()) else None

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
        def build() -> TensorVariable:
            if self.latent is self.distribution:
                raise NotImplementedError
            return pt.stack(self.distribution.owner.inputs[1:3])

        return self._cached("limits", build, stabilise=False)

    def gaussian(self, latent: bool = False) -> tuple[Expr, ...] | None:
        def build() -> TensorVariable:
            distribution = self.latent if latent else self.distribution
            if not follows(distribution, pm.Normal, pm.LogNormal, pm.MvNormal):
                raise NotImplementedError
            centre, scale = distribution.owner.op.dist_params(distribution.owner)
            root = pt.linalg.cholesky(scale) if self.value.ndim else scale
            return pt.concatenate([centre.ravel(), root.ravel()])

        return self._cached(("gaussian", latent), build)

    def location_elements(self) -> list[int] | None:
        def build() -> TensorVariable:
            if not is_distribution(self.latent):
                raise NotImplementedError
            return support_point(self.latent)

        centre = self._cached("centre", build, stabilise=False)
        return centre and [k for k in inputs_of(centre, PARAMETER) if k < self.graph.fixed.size]
