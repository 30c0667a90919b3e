"""Pareto-smoothed importance weights (Vehtari et al. 2024), by ArviZ."""

import numpy as np

from pmnl.sampling.statistics import array_stats


def trusted_up_to(draws: int) -> float:
    """The largest Pareto k at which so many draws give reliable estimates."""
    return min(0.7, 1 - 1 / np.log10(draws))


def smoothed(log_ratios: np.ndarray) -> tuple[np.ndarray, float]:
    """Log weights that sum to 1, and the shape k of their tail; NaN if a ratio is undefined."""
    top = log_ratios.max()
    if not np.isfinite(top):
        return np.full(len(log_ratios), np.nan), np.nan
    try:
        with np.errstate(all="ignore"):
            weights, k = array_stats().psislw(top - log_ratios)  # it takes log-likelihoods
    except ValueError:  # the largest weights are equal, so there is no tail
        return log_ratios - top - np.log(np.exp(log_ratios - top).sum()), -np.inf
    return weights, float(k)
