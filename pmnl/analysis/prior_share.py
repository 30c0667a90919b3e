"""How much of each credible end is the prior's doing, from the draws alone.

On the sampler's unconstrained scale a prior's edge is a slope like any other. Beyond an end, the
log-posterior falls at an average rate that equals the hazard there, and that rate is the prior's
slope plus the likelihood's. As shares of it, with slopes taken along the path that the parameters
follow as the quantity nears the end:

- the prior's slope beyond the end is its part in holding the end in;
- its average slope over all draws is how far it has pulled the whole posterior;
- their difference is how far the end moves when the prior is moved by one unit.

The prior's share is the largest of the three. For a normal mean under a normal prior that agrees
with the data, it is the prior's share of the precision. A quantity enters only by its ranks, so
K and log K get the same answer. The likelihood is never evaluated, so random effects count as
integrated out.
"""

from functools import cached_property

import numpy as np
from scipy import sparse

from pmnl.backend.composite import Composite
from pmnl.likelihood.objective import Objective

_LEAST_TAIL = 40  # draws; an end with fewer beyond it is judged a little further in
_SCORES = np.linspace(-4, 4, 81)  # the normal scores at which sorted draws are cut into bins
_NUMBERS_AT_ONCE = 2**22
# The path's direction at an end is a slope over the draws whose normal scores are within each of
# these reaches of the end's, in turn. A narrower one has less bias and more noise.
_REACHES = (np.inf, 1.0, 0.35)
# So it counts only past this many of its standard errors, which take the draws as independent.
_EVIDENCE = 4.0


class PriorShare:
    """For draws of the natural elements, shape (draws, elements)."""

    def __init__(self, objective: Objective, natural: np.ndarray):
        self._objective, self._natural = objective, natural

    @cached_property
    @np.errstate(all="ignore")
    def _columns(self) -> np.ndarray:
        """Shape (draws, 3, coordinates): the point, its square, and the prior's downward slope."""
        coordinates = self._objective.coordinates
        points = coordinates.forward(self._natural)
        # A draw that rounds to the end of its range stands with the last that does not.
        finite = np.where(np.isfinite(points), points, np.median(points, axis=0))
        points = np.clip(points, finite.min(axis=0), finite.max(axis=0))
        slopes = -Composite(self._objective.base, [], (), coordinates.size)(points, 1)[1]
        points = points - points.mean(axis=0)
        return np.nan_to_num(np.stack([points, points**2, slopes], axis=1), posinf=0, neginf=0)

    def __call__(self, values: np.ndarray, level: float, step: int = 1) -> np.ndarray:
        """Shape (2, quantities), given the quantities' `values` at every `step`-th draw."""
        columns = self._columns[::step]
        width = max(1, _NUMBERS_AT_ONCE // (len(_SCORES) * columns[0].size))
        parts = np.split(values, range(width, values.shape[1], width), axis=1)
        return np.hstack([_shares(part, columns, level) for part in parts])


def _shares(values: np.ndarray, columns: np.ndarray, level: float) -> np.ndarray:
    from scipy import special  # slow to import, and not needed for a first fit

    count = len(values)
    tail = min(max(round(count * (1 - level) / 2), _LEAST_TAIL), count // 2)
    end = -special.ndtri(tail / count)
    hazard = np.exp(-(end**2) / 2) / np.sqrt(2 * np.pi) * count / tail
    cuts = np.round(count * special.ndtr(_SCORES)).astype(int)
    cuts = np.unique([0, tail, *cuts, count - tail, count])
    sizes, scores = np.diff(cuts), special.ndtri((cuts[1:] + cuts[:-1]) / (2 * count))
    points, squares, slopes = _bin_means(values, cuts, columns)
    variances, overall, shares = squares - points**2, columns[:, 2].mean(axis=0), []
    for side in (-1, 1):
        path = _direction(points, variances, sizes, side * scores - end)
        beyond = sizes * (side * scores > end) / tail
        held, pulled = ((beyond @ slopes) * path).sum(axis=1), path @ overall
        shares.append(np.abs([held, pulled, held - pulled]).max(axis=0) / hazard)
    return np.where(values.min(axis=0) < values.max(axis=0), shares, 0.0)


def _bin_means(values: np.ndarray, cuts: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Shape (3, quantities, bins, coordinates), with the draws sorted by each quantity."""
    (count, width), sizes = values.shape, np.diff(cuts)
    order = np.argsort(np.ascontiguousarray(values.T), axis=1).ravel()
    starts = np.append(count * np.arange(width)[:, None] + cuts[:-1], count * width)
    weights = np.tile(np.repeat(1 / sizes, sizes), width)
    bins = sparse.csr_array((weights, order, starts), (len(starts) - 1, count))
    means = bins @ columns.reshape(count, -1)
    return np.moveaxis(means.reshape(width, len(sizes), *columns.shape[1:]), 2, 0)


def _direction(
    means: np.ndarray, variances: np.ndarray, sizes: np.ndarray, scores: np.ndarray
) -> np.ndarray:
    """The slope of the bins' `means` against their `scores` at 0: (quantities, coordinates)."""
    path = np.zeros_like(means[:, 0])
    for reach in _REACHES:
        counts = sizes * (np.abs(scores) <= reach)
        if np.count_nonzero(counts) < 2:
            break
        centred = scores - counts @ scores / counts.sum()
        squares = counts @ centred**2
        change = (counts * centred / squares) @ means - path
        if np.isfinite(reach):
            noise = _EVIDENCE**2 * np.maximum(counts @ variances, 0) / (counts.sum() * squares)
            change *= 1 - noise / np.maximum(change**2, noise + np.finfo(float).tiny)
        path += change
    return path
