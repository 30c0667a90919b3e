"""What residuals show: trends, departures from the normal, and autocorrelation."""

import numpy as np
import pandas as pd
from scipy.special import betaincinv, ndtri

_MOST_QUANTILES = 1000
_BEYOND = 0.05  # the chance that a right model leaves an envelope
# A trend's bins grow as the cube root of the rows, as a histogram's do, until they are clutter.
_BINS_PER_ROOT, _MOST_BINS = 1.5, 25


def equal_count_edges(x: np.ndarray, count: int) -> np.ndarray:
    """Edges of at most `count` bins, as equally filled as ties allow. Inner ones lie in gaps."""
    values, counts = np.unique(x, return_counts=True)
    cuts = np.arange(len(values) - 1)
    if len(values) > count:
        filled = np.cumsum(counts)[:-1]
        nearest = np.interp(len(x) * np.arange(1, count) / count, filled, cuts)
        cuts = np.unique(np.round(nearest)).astype(int)
    return np.concatenate([values[:1], (values[cuts] + values[cuts + 1]) / 2, values[-1:]])


def trend(x: np.ndarray, y: np.ndarray) -> pd.DataFrame:
    """The `mean` and `sd` of y in bins of x, indexed by each bin's median."""
    count = int(np.clip(_BINS_PER_ROOT * np.cbrt(len(x)), 2, _MOST_BINS))
    bins = np.searchsorted(equal_count_edges(x, count)[1:-1], x, "right")
    groups = pd.DataFrame({"x": x, "y": y}).groupby(bins)
    return groups.agg(x=("x", "median"), mean=("y", "mean"), sd=("y", "std")).set_index("x")


def normal_quantiles(scores: np.ndarray) -> pd.DataFrame:
    """Sorted scores, `observed`, by their medians under the standard normal, with an envelope.

    The envelope is simultaneous: it holds all of n independent normal scores about 95 times in 100.
    Each order statistic is tested at 0.05 / (1 + log(n)²), a level calibrated by simulation. Long
    samples are thinned evenly along the axis, which keeps both tails whole.
    """
    n = len(scores)
    ranks = np.arange(1, n + 1)
    if n > _MOST_QUANTILES:
        along = ndtri((ranks - 0.5) / n)
        ranks = 1 + np.unique(along.searchsorted(np.linspace(along[0], along[-1], _MOST_QUANTILES)))
    tail = _BEYOND / (1 + np.log(n) ** 2) / 2
    lower, median, upper = ndtri(betaincinv(ranks, n + 1 - ranks, [[tail], [0.5], [1 - tail]]))
    columns = {"observed": np.sort(scores)[ranks - 1], "lower": lower, "upper": upper}
    return pd.DataFrame(columns, median)


@np.errstate(all="ignore")
def autocorrelation(scores: np.ndarray, individuals: np.ndarray, lags: int) -> pd.DataFrame:
    """By lag, the `correlation` of an individual's scores, which are given in time order, and the
    `bound` that independent ones stay within 95 times in 100. Lags with no pair are left out."""
    order = np.argsort(individuals, kind="stable")
    scores, individuals = (scores[order] - scores.mean()) / scores.std(), individuals[order]
    found = {}
    for lag in range(1, min(lags, len(scores) - 1) + 1):
        same = individuals[lag:] == individuals[:-lag]
        if not (pairs := same.sum()):
            break
        products = (scores[lag:] * scores[:-lag])[same]
        found[lag] = (products.mean(), ndtri(1 - _BEYOND / 2) / np.sqrt(pairs))
    return pd.DataFrame.from_dict(found, "index", float, ["correlation", "bound"])
