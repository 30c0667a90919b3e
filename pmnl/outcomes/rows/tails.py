"""The log-probabilities below and above an observation, which stay accurate far into each tail.

Results have a first axis of two, for below and above. Parameters have shape (long, scenarios, 1).
"""

from collections.abc import Callable

import numpy as np

from pmnl.models.outcome import LEFT, RIGHT
from pmnl.models.row_distribution import RowDistribution
from pmnl.outcomes.quantiles import LARGEST_WHOLE, first_true
from pmnl.outcomes.rows.expectation import rules
from pmnl.outcomes.rows.predictive import RowPredictive

_DROP = 40.0  # in the log-density, past which the rest of a tail does not matter
_NODES = 512  # along a tail, which are then 8% apart
# The tails that still have several digits: from a distribution function or a sum, and from a
# quadrature whose total may be off by a third of this.
_EXACT_TAIL, _QUADRATURE_TAIL = 1e-9, 3e-4
_JUMP = 1e-6  # in a log-probability across one value; less is rounding, and no atom
_LONGEST_TAIL = 1e300  # just short of overflow


def far_tail(outcome: RowDistribution) -> float:
    """The log-probability under which a tail is known only roughly, unless it is integrated."""
    if outcome.before_censoring().gaussian() is not None:
        return -np.inf
    return np.log(_EXACT_TAIL if outcome.log_cdf() or outcome.discrete else _QUADRATURE_TAIL)


def normal_tails(scores: np.ndarray) -> np.ndarray:
    from scipy.special import log_ndtr

    small = log_ndtr(-np.abs(scores))
    large = np.log1p(-np.exp(small))
    return np.where(scores < 0, [small, large], [large, small])


def between(low: np.ndarray, high: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """The tails a share `chance` of the way through the probability between two pairs of them."""
    return np.logaddexp(low + np.log1p(-chance), high + np.log(chance))


def randomised(
    low: np.ndarray, high: np.ndarray, censoring: np.ndarray, chance: np.ndarray
) -> np.ndarray:
    """From the tails just before a value and at it, spread whatever probability it stands for."""
    nothing_below = np.array([-np.inf, 0.0]).reshape(2, *[1] * (low.ndim - 1))
    if censoring.any():
        low, high = (
            np.where(censoring == LEFT, nothing_below, low),
            np.where(censoring == RIGHT, nothing_below[::-1], high),
        )
    if low is high:
        return high
    return np.where((np.abs(low - high) > _JUMP).any(axis=0), between(low, high, chance), high)


def _integrated(
    density: Callable[[np.ndarray], np.ndarray], value: np.ndarray, side: int, discrete: bool
) -> np.ndarray:
    """The log-probability above `value` if `side` is 1, or else at and below it, from a density
    that falls away on that side. Nodes are spaced geometrically, which suits any weight of tail."""
    start = value + (discrete and side > 0)
    level = density(start) - _DROP
    reach = first_true(
        lambda distance: ~(density(start + side * distance) > level),
        np.zeros(level.shape),
        np.full(level.shape, LARGEST_WHOLE if discrete else _LONGEST_TAIL),
    )
    total, near, step = np.full(level.shape, -np.inf), np.zeros(level.shape), _DROP / _NODES
    for k in range(1, _NODES + 1):
        if discrete:
            far = np.maximum(near + 1, np.floor((reach + 1) ** (k / _NODES)))
            distance, width, near = np.floor((near + far) / 2), far - near, far
        else:
            distance = reach * np.exp((0.5 - k) * step)
            width = distance * step
        total = np.logaddexp(
            total, np.fmax(density(start + side * distance), -np.inf) + np.log(width)
        )
    return total


def _from_density(predictive: RowPredictive, natural: np.ndarray, values: np.ndarray) -> np.ndarray:
    sums = np.empty((2, len(values), natural.shape[1], len(predictive.rows)))
    for k in range(natural.shape[1]):
        for span, _, nodes, masses in rules(
            predictive, predictive.gather(natural[:, k]), [values[-1, 0]]
        ):
            below = nodes <= values[..., span]
            sums[:, :, k, span] = (masses * below).sum(axis=1), (masses * ~below).sum(axis=1)
    return np.log(sums / sums.sum(axis=0))


@np.errstate(all="ignore")
def around(
    predictive: RowPredictive, natural: np.ndarray, value: np.ndarray, thorough: bool
) -> np.ndarray:
    """The tails just before each value and at it, shape (2, 2, scenarios, rows).

    A distribution function near 1 has rounded its upper tail away, and near 0 it can underflow. If
    `thorough`, such tails are integrated from the density.
    """
    discrete = predictive.outcome.discrete
    before = np.ceil(value) - 1 if discrete else np.nextafter(value, -np.inf)
    values = np.array([before, value])[:, None]
    if (log_cdf := predictive.outcome.log_cdf()) is None:
        tails = _from_density(predictive, natural, values)
    else:
        below = np.minimum(predictive.of_value(log_cdf[0], natural)(values), 0.0)
        tails = np.array([below, np.log(-np.expm1(below))])
    for k, side in enumerate((-1, 1)) if thorough else ():
        far = ~(tails[k] > far_tail(predictive.outcome))
        if len(rows := np.flatnonzero(far.any(axis=(0, 1)))):
            density = predictive.part(rows).of_value(predictive.outcome.log_density(), natural)
            own = _integrated(density, values[..., rows], side, discrete)
            own = np.array([own, np.log(-np.expm1(own))])[::-side]
            better = far[..., rows] & np.isfinite(own).all(axis=0)
            tails[..., rows] = np.where(better, own, tails[..., rows])
    return tails.swapaxes(0, 1)
