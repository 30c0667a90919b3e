"""What pmnl knows of PyMC's families of distributions, and what it refuses to build on them."""

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

from pmnl.distributions import rounding
from pmnl.distributions.atoms import stretches_a_mass
from pmnl.errors import ModelError
from pmnl.parameters.priors import follows

_RELATIVE = (pm.Gamma, pm.InverseGamma, pm.Weibull, pm.Exponential, pm.Wald)
_COUNTS = (pm.Poisson, pm.NegativeBinomial, pm.Binomial, pm.BetaBinomial, pm.Geometric)
_MEAN_RANGES = {
    (*_COUNTS, *_RELATIVE, pm.LogNormal, pm.HalfNormal): (0.0, np.inf),
    (pm.Bernoulli, pm.Beta, pm.Kumaraswamy): (0.0, 1.0),
}


def has_relative_errors(distribution: TensorVariable) -> bool:
    return follows(distribution, *_RELATIVE)


def mean_range(distribution: TensorVariable) -> tuple[float, float]:
    ranges = (ends for own, ends in _MEAN_RANGES.items() if follows(distribution, *own))
    return next(ranges, (-np.inf, np.inf))


def refuse_misplaced_masses(name: str, continuous: TensorVariable) -> None:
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
