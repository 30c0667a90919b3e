"""Summaries of posterior draws, and the prior's part in them."""

from functools import cached_property
from typing import Any

import numpy as np

from pmnl.analysis.targets import Scalars, Target
from pmnl.analysis.uncertainty import FAILED, End, Function, Uncertainty, pieces
from pmnl.estimators.base import Draws

BAND_DRAWS = 8000
# An end is the prior's when more than this share of the posterior lies in the last tenth of the
# way from the median to the prior's edge.
_EDGE_SHARE = 0.005


class Posterior(Uncertainty):
    interval_methods = ("quantile",)

    def __init__(self, draws: Draws):
        self.objective = draws.objective
        self.long = draws.long.reshape(-1, draws.long.shape[-1])
        self.natural = self.long[:, : draws.objective.fixed.size]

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

    @cached_property
    def _at_edges(self) -> dict[tuple[int, int], np.ndarray]:
        """For each element and side that the prior's edge holds in, which draws are near that edge.

        Distance is on the declared scale, so the 0 of a positive parameter is no edge.
        """
        objective = self.objective
        declared = objective.fixed.coordinates(True, False, objective.constants)
        points, found = declared.forward(self.natural), {}
        for side, limit in zip((-1, 1), declared.limits, strict=True):
            edges = declared.forward(limit)
            for k in np.flatnonzero(np.isfinite(edges) & (declared.elements >= 0)):
                median = np.median(points[:, k])
                near = (points[:, k] - median) / (edges[k] - median) > 0.9
                if near.mean() > _EDGE_SHARE:
                    found[declared.elements[k], side] = near
        return found

    def _status(self, target: Target, side: int, tail: np.ndarray) -> str:
        if target.element in self.objective.coordinates.elements:
            return "prior" if (target.element, side) in self._at_edges else "closed"
        # A quantity inherits the verdict if its tail and the draws near an edge mostly coincide.
        edges = self._at_edges.values()
        follows = any((tail & near).sum() > 0.5 * min(tail.sum(), near.sum()) for near in edges)
        return "prior" if follows else "closed"

    @np.errstate(all="ignore")
    def _ends(self, targets: list[Target], level: float, method: str) -> tuple[Any, list]:
        values = Scalars(targets, self.natural.shape[1])(self.natural)
        pairs = [
            [
                FAILED
                if np.isnan(end)
                else End(end, self._status(target, side, side * (v - end) > 0))
                for side, end in zip((-1, 1), _quantiles(v, level), strict=True)
            ]
            for target, v in zip(targets, values.T, strict=True)
        ]
        return _moments(values)[0], pairs


def _quantiles(values: np.ndarray, level: float) -> np.ndarray:
    return np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0)


def _moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # About the first draw, so that a constant has exactly its value and no spread.
    with np.errstate(invalid="ignore"):
        deviations = np.where(values == values[0], 0.0, values - values[0])
    return values[0] + deviations.mean(axis=0), deviations.std(axis=0, ddof=1)
