"""Standard errors that hold when the model has the noise or the dependence wrong."""

import numpy as np

from pmnl.analysis.targets import Target
from pmnl.analysis.wald import Wald, normal_quantile, student_quantile
from pmnl.estimators.base import Optimum
from pmnl.mixed.clusters import ClusterLikelihood, Clusters, individuals

_STEP = 1e-3  # standard errors
_NO_SCORE = 1e-5  # for each standard error


def _scores(optimum: Optimum, clusters: Clusters) -> np.ndarray:
    """Each cluster's slope along each column of the covariance's root: (clusters, columns)."""
    objective, steps = optimum.objective, _STEP * optimum.root.T
    modes = optimum.conditional().centre if objective.integral else None
    likelihood = ClusterLikelihood(objective.dm, clusters, objective.integral)
    above, below = (
        likelihood(objective.coordinates.backward(optimum.point + side * steps), modes)
        for side in (1, -1)
    )
    return (above - below).T / (2 * _STEP)


@np.errstate(all="ignore")
def _private(optimum: Optimum, scores: np.ndarray) -> np.ndarray:
    """A direction for each coordinate that only one cluster depends on. That cluster's score is
    zero at the optimum, whatever its noise, so the scores say nothing of the error."""
    se = np.linalg.norm(optimum.root, axis=1)
    varies = np.flatnonzero(np.isfinite(se) & (se > 0))
    by_coordinate = scores @ np.linalg.pinv(optimum.root[varies] / se[varies, None])
    lone = varies[np.sort(np.abs(by_coordinate), axis=0)[-2] < _NO_SCORE]
    return np.eye(len(se))[:, lone] * se[lone]


class Sandwich:
    """The covariance ``H⁻¹ (Σ s s') H⁻¹ G / (G - 1)`` over G clusters' scores s (Liang and Zeger
    1986). Intervals use Student's t on G - 1 degrees of freedom. Both run small below about 20
    clusters. A parameter that only one cluster informs has an infinite error."""

    def __init__(self, optimum: Optimum, undetermined: np.ndarray):
        dm = optimum.objective.dm
        clusters = Clusters(dm, individuals(dm))
        clusters.require_several("A sandwich standard error")
        self._optimum, self._undetermined, self.count = optimum, undetermined, clusters.count
        scores = _scores(optimum, clusters)
        # With priors, the scores do not sum to zero.
        centred = (scores - scores.mean(axis=0)) * np.sqrt(self.count / (self.count - 1))
        self._root = optimum.root @ np.linalg.qr(centred, mode="r").T
        self._flat = np.hstack([optimum.flat, _private(optimum, scores)])

    def wald(self, widened: float = 1.0) -> Wald:
        at, root = self._optimum, widened * self._root
        found = Wald(at.objective.coordinates, at.point, root, self._flat, at.limits)
        found.undetermined = self._undetermined
        return found

    def ends(self, targets: list[Target], level: float) -> tuple[np.ndarray, list]:
        widened = student_quantile(level, self.count - 1) / normal_quantile(level)
        return self.wald(widened)._ends(targets, level, "wald")
