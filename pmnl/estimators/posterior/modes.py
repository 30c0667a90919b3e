"""A posterior's distinct modes, and the mass of each."""

from collections.abc import Callable, Iterable

import numpy as np
from scipy import special

from pmnl.backend.composite import Composite
from pmnl.estimators.base import Optimum
from pmnl.estimators.posterior.relabelling import Relabelling, relabel, relabellings, swaps_labels
from pmnl.sampling.proposal import Proposal, weigh
from pmnl.search.optima import SAME

# A lighter mode cannot hold either end of a 95% interval, and chains that began there would stay.
REAL_MASS = 0.01
# A lower optimum may make up in width what it lacks in height, but hardly by more than these, in
# log-density: once for all, and for each coordinate.
_DEPTH, _DEPTH_EACH = 20.0, 2.0
_MOST_POLISHED = 16
_SAME_PLACE = 0.5  # SDs apart
_ALIKE = 0.02  # in each of two twins' marks, which allows for where their searches stopped
_NEGLIGIBLE = 1e-5  # a share by Laplace's approximation that no correction would make real
_WEIGHING_DRAWS = 500  # for each mode, which give its mass to about 5% of itself


def _distance(optimum: Optimum, point: np.ndarray) -> float:
    return float(np.linalg.norm(np.linalg.solve(optimum.root, point - optimum.point)))


def _marks(optimum: Optimum) -> np.ndarray:
    """What twins share: the posterior's height, and each observation's log-likelihood.

    The sampler's Jacobian is no part of the prior, so one Newton step takes out its pull.
    """
    objective, point = optimum.objective, optimum.point
    jacobian, slope = Composite(objective.coordinates.log_jacobian, [], (), len(point))(point, 1)
    step = optimum.root @ (slope @ optimum.root)
    height = optimum.value + jacobian - slope @ step / 2
    return np.append(height, objective.terms((point - step)[None])[0, :-1])


def _distinct(
    best: Optimum, start: np.ndarray, polish: Callable[[np.ndarray], Optimum | None]
) -> list[list[Optimum]]:
    """Each mode that may matter, followed by its twins, which lie further from the start."""
    optima = best.optima
    high = optima.values < best.value + _DEPTH + _DEPTH_EACH * len(start)
    rows = [k for k in np.argsort(optima.twins, kind="stable") if k and high[k]]
    families = [[best]]
    for row in rows[:_MOST_POLISHED]:
        found = polish(optima.points[row])
        if found is None or not found.is_ordinary:
            continue
        if any(_distance(o, found.point) < _SAME_PLACE for family in families for o in family):
            continue
        marks = _marks(found)
        same = (
            f
            for f in families
            if np.abs(_marks(f[0]) - marks).max() < _ALIKE or swaps_labels(f[0], found.point)
        )
        if family := next(same, None):
            family.append(found)
        else:
            families.append([found])
    for family in families:
        if family[0] is not best or np.ptp([o.value for o in family]) > SAME:  # or the search chose
            family.sort(key=lambda o: float(np.linalg.norm((o.point - start) / best.typical)))
            heights = np.array([_marks(o)[0] for o in family])  # the prior may prefer a labelling
            family.insert(0, family.pop(int(np.argmax(heights < heights.min() + _ALIKE))))
    return families


class Modes:
    """The modes that a search found, given its `best`, which must be ordinary.

    A twin counts as another mode. It has that mode's labels swapped, or else the same fitted
    distributions and prior density.

    Attributes
    ----------
    optima
        Every mode and twin. Each has a cell: the region where its approximation is the highest.
    parents
        For each, the position of the mode that it counts as.
    shares
        Each cell's share of the posterior, and 0 for a twin's.
    real
        The positions of the modes that hold real mass, heaviest first.
    """

    @np.errstate(all="ignore")
    def __init__(
        self, best: Optimum, start: np.ndarray, polish: Callable[[np.ndarray], Optimum | None]
    ):
        families, self.coordinates = _distinct(best, start, polish), best.objective.coordinates
        rough = special.softmax([np.linalg.slogdet(f[0].root)[1] - f[0].value for f in families])
        kept = np.flatnonzero(rough > _NEGLIGIBLE)
        sizes = [len(families[k]) for k in kept]
        self.optima = [optimum for k in kept for optimum in families[k]]
        self.real = np.cumsum([0, *sizes[:-1]])
        self.parents = np.repeat(self.real, sizes)
        self.is_twin = self.parents != np.arange(len(self.optima))
        self._cells = Proposal(_normals(self.optima), np.repeat(rough[kept], sizes))
        self._relabellings, self.shares = self._find_relabellings(), 1.0 - self.is_twin
        if len(kept) > 1:
            self.shares = self._weigh()
            order = np.argsort(-self.shares, kind="stable")
            self.real = order[self.shares[order] >= REAL_MASS]
            self._relabellings = self._find_relabellings()

    def cell(self, points: np.ndarray) -> np.ndarray:
        if len(self.optima) == 1:
            return np.zeros(points.shape[:-1], int)
        return self._cells.log_parts(points).argmax(axis=-1)

    def _weigh(self) -> np.ndarray:
        """By importance sampling, as Laplace's approximation can be far out on weak data."""
        modes, generator = [self.optima[k] for k in self.real], np.random.default_rng(0)
        proposal = Proposal(_normals(modes), np.ones(len(modes)))
        parts = proposal.draw(_WEIGHING_DRAWS * len(modes), generator)
        density = [weigh(m.objective, p, generator)[1] for m, p in zip(modes, parts, strict=True)]
        points = np.concatenate(parts)
        ratios = np.concatenate(density) - proposal.log_density(points)
        weights = special.softmax(np.where(self.in_twin(points), -np.inf, ratios))
        # Truncated (Ionides 2008), so that one lucky draw cannot decide.
        weights = np.minimum(weights, 1 / np.sqrt(len(weights)))
        return np.bincount(self.cell(points), weights / weights.sum(), len(self.optima))

    @property
    def twins(self) -> np.ndarray:
        """The positions of the real modes' twins."""
        return np.flatnonzero(self.is_twin & np.isin(self.parents, self.real))

    def _find_relabellings(self) -> list[Relabelling]:
        if self.optima[0].objective.dm.effects:  # they would have to be relabelled too
            return []
        return relabellings((self.optima[self.parents[k]], self.optima[k]) for k in self.twins)

    @np.errstate(all="ignore")
    def relabelled(self, points: np.ndarray) -> np.ndarray:
        """Draws that have strayed into a twin, brought back if a relabelling does that."""
        if not self._relabellings:
            return points
        own = Proposal(_normals(self.optima[k] for k in self.real), self._cells.weights[self.real])
        forward, natural = self.coordinates.forward, self.coordinates.backward(points)
        moved = relabel(natural, self._relabellings, lambda x: own.log_density(forward(x)))
        return np.where((moved != natural).any(axis=-1, keepdims=True), forward(moved), points)

    def in_twin(self, points: np.ndarray) -> np.ndarray:
        return self.is_twin[self.cell(points)] | (self.relabelled(points) != points).any(axis=-1)


def _normals(optima: Iterable[Optimum]) -> list[tuple[np.ndarray, np.ndarray]]:
    return [(optimum.point, optimum.root) for optimum in optima]
