"""How far the objective may rise within a confidence region."""

import math
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from pmnl.estimators.base import Optimum


class Threshold(NamedTuple):
    """For n `observations` that leave n - p degrees of `freedom` to an estimated dispersion.

    The height is ``n/2 log(1 + F(level; 1, n - p) / (n - p))``. For normal errors with one SD that
    is R's rule on the residual sum of squares, which is exact for a linear mean. With no dispersion
    to estimate, `freedom` is infinite and the height is half the χ² quantile.
    """

    observations: int
    freedom: float

    def height(self, level: float) -> float:
        if math.isinf(self.freedom):
            return NormalDist().inv_cdf((1 + level) / 2) ** 2 / 2
        from scipy.special import stdtrit

        ratio = stdtrit(self.freedom, (1 + level) / 2) ** 2 / self.freedom
        return self.observations / 2 * math.log1p(ratio)

    def radius(self, rise: Any) -> Any:
        """The standard errors by which a linear mean moves, for this rise of the objective."""
        count = self.observations
        return np.sqrt(2 * rise if math.isinf(self.freedom) else count * np.expm1(2 * rise / count))


def threshold_of(optimum: Optimum) -> Threshold:
    objective = optimum.objective
    count, dispersions = objective.dm.nobs, objective.dispersions
    # What is flat only beside a limit, such as the place of a sheer step, was still estimated.
    flat = 0 if optimum.limits else optimum.flat[~dispersions].any(axis=0).sum()
    aliased = flat + len(optimum.held)
    freedom = count - int((~dispersions).sum() - aliased)
    # With random effects it is the number of levels, not of rows, that can be small.
    estimated = dispersions.any() and objective.dm.effects is None and freedom > 0
    return Threshold(count, freedom if estimated else math.inf)
