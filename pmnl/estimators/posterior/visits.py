"""Whether draws do justice to a posterior's modes, and the words that name those."""

import numpy as np

from pmnl.display import cell
from pmnl.estimators.posterior.modes import REAL_MASS, Modes
from pmnl.sampling.statistics import array_stats

_APART = 0.5  # of the variance of being in a mode, that lies between chains which do not mix
_MISSED = 0.1  # of a mode's mass; draws that give it less have missed it
_MOST_NAMED = 4  # modes, and elements of each


class Visits:
    """The modes in which `points` lie. Their shape is (chains, draws, coordinates)."""

    def __init__(self, modes: Modes, points: np.ndarray):
        self._modes, self._cells = modes, modes.cell(points)
        counts = [np.bincount(chain, minlength=len(modes.optima)) for chain in self._cells]
        self._by_chain = np.array(counts) / points.shape[1]
        self._shares = self._by_chain.mean(axis=0)
        visited = np.flatnonzero(self._shares >= REAL_MASS)
        self._named = np.array(list(dict.fromkeys([*modes.real, *visited])))
        self.several = len(self._named) > 1

    def missed(self) -> bool:
        modes = self._modes
        seen = np.bincount(modes.parents, self._shares, len(self._shares))
        return bool((seen < _MISSED * modes.shares)[modes.real].any())

    def unmixed(self, needed: float) -> bool:
        """Whether chains keep to different modes, miss one, or cross too rarely to weigh them.

        `needed` is the least effective size that more draws could still make good.
        """
        if not self.several:
            return False
        apart = self._by_chain.var(axis=0) > _APART * self._shares * (1 - self._shares)
        if self.missed() or apart[self._named].any():
            return True
        inside = (self._cells == self._named[:, None, None]).astype(float)
        return bool(array_stats().ess(inside, method="mean").min() < needed)

    def _places(self, among: np.ndarray) -> list[str]:
        """Optima, by the elements in which they lie the most SDs apart."""
        coordinates, first = self._modes.coordinates, self._modes.optima[among[0]]
        natural = coordinates.backward(np.array([self._modes.optima[k].point for k in among]))
        steps = coordinates.backward(first.point + first.root.T) - natural[0]
        gaps = np.ptp(natural, axis=0) / (np.linalg.norm(steps, axis=0) + 1e-300)
        most = np.argsort(-gaps.round(1), kind="stable")[:_MOST_NAMED]
        shown, names = (
            np.sort(most[gaps[most] >= min(1, gaps.max())]),
            coordinates.fixed.element_names,
        )
        return [", ".join(f"{names[k]} = {cell(row[k], 3)}" for k in shown) for row in natural]

    def _weight(self, k: int) -> str:
        if self._modes.is_twin[k]:
            return "the same fit as another"
        share = self._modes.shares[k]
        return f"about {share:.0%} of the mass" if share >= REAL_MASS else "almost no mass"

    def describe(self) -> str:
        """The real modes, and any others that the draws favour."""
        named, more = self._named[:_MOST_NAMED], len(self._named) - _MOST_NAMED
        texts = [
            f"{p} ({self._weight(k)})" for k, p in zip(named, self._places(named), strict=True)
        ]
        return "; ".join(texts) + (f"; and {more} more" if more > 0 else "")

    def facts(self, converged: bool) -> dict[str, str]:
        """For a summary. The verdict of a fit that has not converged names the modes instead."""
        facts = {"modes": self.describe()} if converged and self.several else {}
        if len(twins := np.setdiff1d(self._modes.twins, self._named)):
            place = self._places(np.array([self._modes.parents[twins[0]], twins[0]]))[1]
            facts["same fit, left out"] = place + (
                f"; and {len(twins) - 1} more" * (len(twins) > 1)
            )
        return facts
