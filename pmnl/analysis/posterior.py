"""Summaries of posterior draws, and the prior's part in them."""

from typing import Any

import numpy as np

from pmnl.analysis.prior_share import PriorShare
from pmnl.analysis.targets import Scalars, Target
from pmnl.analysis.uncertainty import FAILED, End, Uncertainty, pieces
from pmnl.estimators.base import Draws
from pmnl.outcomes.curves import Function

BAND_DRAWS = 8000
_PRIORS = 0.5  # the share past which an end owes more to the prior than to the data


class Posterior(Uncertainty):
    interval_methods = ("quantile",)

    def __init__(self, draws: Draws):
        self.objective = draws.objective
        self.long = draws.long.reshape(-1, draws.long.shape[-1])
        self.natural = self.long[:, : draws.objective.fixed.size]
        self._prior_share = PriorShare(self.objective, self.natural)

    def thinned(self, most: int) -> np.ndarray:
        return self.natural[:: -(-len(self.natural) // most)]

    @np.errstate(all="ignore")
    def summarise(self, function: Function) -> tuple[np.ndarray, np.ndarray]:
        values = (piece(self.natural) for piece in pieces(function, len(self.natural)))
        means, errors = map(np.concatenate, zip(*map(_moments, values), strict=True))
        return means, errors

    def elements(self) -> tuple[np.ndarray, np.ndarray]:
        return _moments(self.natural)

    @np.errstate(all="ignore")
    def band(self, function: Function, level: float, ends: tuple[float, float]) -> np.ndarray:
        natural = self.thinned(getattr(function, "most_points", BAND_DRAWS))
        values = (piece(natural) for piece in pieces(function, len(natural)))
        return np.hstack([[v.mean(axis=0), *_quantiles(v, level)] for v in values])

    def choose(self, generator: np.random.Generator | None) -> np.ndarray:
        return self.elements()[0] if generator is None else generator.choice(self.natural)

    def _statuses(self, values: np.ndarray, level: float, step: int = 1) -> np.ndarray:
        return np.where(self._prior_share(values, level, step) > _PRIORS, "prior", "closed")

    @np.errstate(all="ignore")
    def statuses(self, function: Function, level: float) -> np.ndarray:
        """Whether each of a band's ends is "closed" or "prior": shape (2, `function.count`)."""
        step = -(-len(self.natural) // getattr(function, "most_points", BAND_DRAWS))
        natural = self.natural[::step]
        values = (piece(natural) for piece in pieces(function, len(natural)))
        return np.hstack([self._statuses(v, level, step) for v in values])

    @np.errstate(all="ignore")
    def _ends(self, targets: list[Target], level: float, method: str) -> tuple[Any, list]:
        values = Scalars(targets, self.natural.shape[1])(self.natural)
        ends, statuses = _quantiles(values, level).T, self._statuses(values, level).T.tolist()
        pairs = [
            [FAILED if np.isnan(end) else End(end, s) for end, s in zip(*pair, strict=True)]
            for pair in zip(ends, statuses, strict=True)
        ]
        return _moments(values)[0], pairs


def _quantiles(values: np.ndarray, level: float) -> np.ndarray:
    return np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0)


def _moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # About the first draw, so that a constant has exactly its value and no spread.
    with np.errstate(invalid="ignore"):
        deviations = np.where(values == values[0], 0.0, values - values[0])
    return values[0] + deviations.mean(axis=0), deviations.std(axis=0, ddof=1)
