"""The distribution of a new measurement, with the uncertainty in the parameters mixed in."""

from typing import Any

import numpy as np

from pmnl.analysis.uncertainty import Uncertainty
from pmnl.analysis.wald import Wald, normal_quantile
from pmnl.likelihood.data_model import DataModel
from pmnl.outcomes.predictive import Normal, Predictive

_DRAWS, _NODES, _FEW_NODES = 1000, 41, 7
_SIMULATIONS = 20_000
_NUMBERS_AT_ONCE = 2**20


def _normal_ends(wald: Wald, normal: Normal, probability: float) -> np.ndarray:
    """Normal noise about a normally uncertain centre, whose variances add."""
    (estimate, se), root = wald.summarise(normal.centre), normal.root(wald.natural[:, None])
    margin = normal_quantile(probability) * np.hypot.reduce([se, *root])
    ends = np.array([estimate - margin, estimate + margin])
    with np.errstate(over="ignore"):
        return np.exp(ends) if normal.is_log else ends


def _with_drawn_effects(dm: DataModel, wald: Wald, predictive: Predictive) -> np.ndarray:
    """Local vectors, shape (size, draws, rows), by a Latin hypercube along the covariance's root.

    Effects that vary as a new level's would come from their own distribution, if it is not normal.
    """
    from scipy.special import ndtri

    effects, generator, rates = dm.effects, np.random.default_rng(0), wald.root_rates
    assert effects is not None and predictive.gather.at is not None
    strata = np.tile(ndtri((np.arange(_DRAWS) + 0.5) / _DRAWS), (len(rates), 1))
    noise, first = generator.permuted(strata, axis=1).T, effects.fixed_size
    local = predictive.gather(wald.natural[:, None])[:, None] + noise @ predictive.gather(
        rates.T[..., None]
    )
    local[:first] = wald.displaced(noise[:, : wald.root.shape[1]]).T[..., None]
    if wald.first_fresh is not None and not all(
        e.is_normal for e in effects.graph.effects.values()
    ):
        drawn = effects.draw_new(local[:first, :, 0].T, generator).T[..., None]
        local[first:] = np.where(
            (predictive.gather.at >= wald.first_fresh)[:, None], drawn, local[first:]
        )
    return local


def scenarios(
    dm: DataModel, uncertainty: Uncertainty, predictive: Predictive, curve: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Parameter values, shape (size, scenarios, 1 or rows), and their weights."""
    if not isinstance(uncertainty, Wald):
        natural = uncertainty.thinned(_DRAWS).T[..., None]
    elif dm.effects is not None:
        natural = _with_drawn_effects(dm, uncertainty, predictive)
    else:
        # Gauss–Hermite nodes along the direction in which each row's mean is least certain. With
        # many observations for each parameter, that is small beside the noise and a few will do.
        slopes = curve.slopes(uncertainty.natural, uncertainty.root_rates)
        size = np.hypot.reduce(slopes, axis=0, initial=0.0)
        unit = np.divide(slopes, size, out=np.zeros_like(slopes), where=size > 0)
        plenty = min(dm.nobs, len(predictive.rows)) > 100 * len(slopes)
        nodes, weights = np.polynomial.hermite_e.hermegauss(_FEW_NODES if plenty else _NODES)
        natural = uncertainty.displaced(nodes[:, None, None] * unit.T)
        return np.moveaxis(natural, -1, 0), weights / weights.sum()
    return natural, np.full(natural.shape[1], 1 / natural.shape[1])


def observation_ends(
    dm: DataModel,
    uncertainty: Uncertainty,
    predictive: Predictive,
    curve: Any,
    column: int,
    probability: float,
) -> np.ndarray:
    """The lower and upper quantiles at each row, where `curve` is the mean."""
    if isinstance(uncertainty, Wald) and (normal := predictive.normal(column)):
        return _normal_ends(uncertainty, normal, probability)
    levels, ends = np.array([[1 - probability], [1 + probability]]) / 2, np.empty((2, curve.count))
    step = _NUMBERS_AT_ONCE // (_DRAWS if predictive.has_cdf else _SIMULATIONS)
    for span in (slice(k, k + step) for k in range(0, curve.count, step)):
        part = predictive.part(span)
        natural, weights = scenarios(dm, uncertainty, part, curve.part(span))
        if predictive.has_cdf:
            ends[:, span] = part.mixed_quantile(natural, weights, levels)
            continue
        generator = np.random.default_rng(0)  # a fit's predictions never change
        chosen = np.searchsorted(np.cumsum(weights), (np.arange(_SIMULATIONS) + 0.5) / _SIMULATIONS)
        drawn = part.draw(natural[:, chosen], generator)[column]
        ends[:, span] = np.quantile(drawn, levels[:, 0], axis=0, method="inverted_cdf")
    return ends
