"""A mixture of multivariate t distributions, to draw from and weigh against a posterior."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from pmnl.likelihood.objective import Objective
from pmnl.mixed.marginal import Marginal

# With these, about 60% of the draws stay effective on a normal posterior in any dimension.
_LEAST_FREEDOM, _WIDER = 4, 0.6


class Proposal:
    """Each part is a little wider than the normal with its centre and root of the covariance."""

    def __init__(self, normals: Sequence[tuple[np.ndarray, np.ndarray]], weights: np.ndarray):
        self.centres, roots = map(np.array, zip(*normals, strict=True))
        self.size, self.weights = self.centres.shape[1], weights / weights.sum()
        self._roots = (1 + _WIDER / np.sqrt(self.size)) * roots
        self._inverses = np.linalg.inv(self._roots)
        self._heights = np.log(self.weights) - np.linalg.slogdet(self._roots)[1]
        self._freedom = max(_LEAST_FREEDOM, self.size)

    def draw(self, count: int, generator: np.random.Generator) -> list[np.ndarray]:
        """Each part's points, in proportion to its weight."""
        scales = np.sqrt(self._freedom / generator.chisquare(self._freedom, (count, 1)))
        noise = scales * generator.standard_normal((count, self.size))
        blocks = np.split(noise, np.round(count * self.weights.cumsum()[:-1]).astype(int))
        return [c + b @ r.T for c, b, r in zip(self.centres, blocks, self._roots, strict=True)]

    def log_parts(self, points: np.ndarray) -> np.ndarray:
        """Each weighted part's log-density up to one constant, on a new last axis."""
        squares = [
            (((points - centre) @ inverse.T) ** 2).sum(axis=-1)
            for centre, inverse in zip(self.centres, self._inverses, strict=True)
        ]
        falls = (self._freedom + self.size) / 2 * np.log1p(np.stack(squares, -1) / self._freedom)
        return self._heights - falls

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return special.logsumexp(self.log_parts(points), axis=-1)


def weigh(
    target: Objective, points: np.ndarray, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Long vectors for the points, and the log-posterior at each: -inf where it is undefined."""
    long, effects = target.coordinates.backward(points), target.dm.effects
    if isinstance(target, Marginal) and effects is not None:
        values, drawn = [], []
        for value, modes in map(target.value, points):
            noise = generator.standard_normal(effects.size)
            values.append(value)
            drawn.append(modes.effects + modes.factor.colour(noise))
        long, density = effects.long(long, np.array(drawn)), target.log_base(points) - values
    else:
        density = -target(points, 0)[0]
    return long, np.where(np.isnan(density), -np.inf, density)
