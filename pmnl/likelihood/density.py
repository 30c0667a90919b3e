"""A model's log-density as a function of free coordinates."""

from functools import lru_cache

from pmnl.backend.composite import Composite
from pmnl.backend.expressions import PARAMETER, ZERO, Expr, substitute, total, variables
from pmnl.likelihood.bound_model import BoundModel
from pmnl.parameters.coordinates import Coordinates


@lru_cache(maxsize=256)
def in_coordinates(expressions: tuple[Expr, ...], coordinates: Coordinates) -> tuple[Expr, ...]:
    """Restate expressions of the natural elements as expressions of the coordinates."""
    elements = variables(PARAMETER, len(coordinates.natural))
    return substitute(expressions, dict(zip(elements, coordinates.natural, strict=True)))


def log_density(
    dm: BoundModel, coordinates: Coordinates, priors: bool, sampling: bool
) -> Composite:
    """The log-likelihood with any random effects at their median, with the log-priors if `priors`
    and the coordinates' Jacobian if `sampling`."""
    fixed, base = dm.model.fixed_effects, ZERO
    if priors:
        log_prior = total([fixed.log_prior(name) for name in coordinates.free_parameters])
        base = in_coordinates((log_prior,), coordinates)[0]
    if sampling:
        base += coordinates.log_jacobian
    local = coordinates.natural + (ZERO,) * (dm.model.graph.size - fixed.size)
    return Composite(base, dm.sums, local, coordinates.size)
