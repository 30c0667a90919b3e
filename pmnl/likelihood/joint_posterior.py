"""The posterior of the parameters and the random effects together, for a sampler."""

import numpy as np

from pmnl.backend import operations as ops
from pmnl.backend.arrays import symbolic
from pmnl.backend.composite import Composite
from pmnl.backend.expressions import (
    DATA,
    PARAMETER,
    Expr,
    apply,
    constant,
    substitute,
    total,
    variable,
    variables,
)
from pmnl.backend.program import program
from pmnl.backend.sums import BoundSum
from pmnl.likelihood.marginal import Evaluation, Marginal
from pmnl.likelihood.objective import in_coordinates

# A level is sampled centred if the data leave it less than this share of its prior variance.
_INFORMED = 0.4
_PLAUSIBLE = 3.0  # posterior SDs


def _largest_variances(marginal: Marginal, mode: Evaluation) -> np.ndarray:
    """The conditional variance of each entry of U, at its largest over plausible parameters. A
    level that is informed only at the mode would lie in a funnel when centred."""
    diagonal, covariance = marginal.joint.pattern.diagonal, np.linalg.inv(marginal(mode.point)[2])
    steps = _PLAUSIBLE * covariance / np.sqrt(np.abs(covariance.diagonal()))[:, None]
    largest = np.empty(len(diagonal))
    entries = mode.modes.factor.inverse()[diagonal]
    for step in (*steps, *-steps):
        factor = marginal.evaluate(mode.point + step, mode).modes.factor
        entries = np.fmax(entries, factor.inverse()[diagonal])
    largest[marginal.joint.pattern.rows[diagonal]] = entries
    return largest


class JointPosterior:
    """A log-density of the marginal's coordinates, then of one more for each entry of U.

    That is u itself, which is non-centred, unless the data pin the level's effect down. Then u and
    the variance lie on a narrow curved ridge, and the effect is the better coordinate. `near` is an
    evaluation close to the posterior's mode, which decides this.
    """

    def __init__(self, marginal: Marginal, near: Evaluation, adapt: bool):
        effects, coordinates = marginal.dm.effects, marginal.coordinates
        assert effects is not None
        graph, first = effects.graph, coordinates.size
        self.size = first + effects.size
        own = np.array(variables(PARAMETER, effects.size, first))
        # Each list goes one way between U and the sampled coordinates.
        standard, sampled = own.copy(), own.copy()
        jacobian: list[Expr] = []
        variance = _largest_variances(marginal, near) if adapt else np.ones(effects.size)
        for group in effects.groups:
            for effect in (effect for effect in group.effects if effect.affine is not None):
                index = group.index[[group.positions.index(k) for k in effect.positions]]
                affine = in_coordinates(graph.effect_expressions(effect, "affine"), coordinates)
                for level in np.flatnonzero(variance[index].max(axis=0) < _INFORMED):
                    data = {variable(DATA, k): constant(v[level]) for k, v in group.data.items()}
                    flat = symbolic(substitute(affine, data) if data else affine)
                    centre, root = flat[: effect.size], flat[effect.size :].reshape(effect.size, -1)
                    at = index[:, level]
                    for k, entry in enumerate(at):
                        earlier = total(root[k, :k] * standard[at[:k]])
                        standard[entry] = (own[entry] - centre[k] - earlier) / root[k, k]
                    sampled[at] = centre + root @ own[at]
                    jacobian += [-apply(ops.LOG, entry) for entry in root.diagonal()]
        self._standard, self._sampled = program(tuple(standard)), program(tuple(sampled))
        self._jacobian = program((total(jacobian),))
        sums = []
        for part in marginal.joint.parts:
            bound, entries = part.bound, variables(PARAMETER, effects.size, effects.fixed_size)
            sources = np.concatenate([bound.sources, len(bound.shared) + part.at], axis=1)
            sums.append(BoundSum(bound.form, bound.blocks, bound.shared + entries, sources))
        base = marginal.base + self._jacobian.outputs[0]
        self.log_density = Composite(base, sums, coordinates.natural + tuple(standard), self.size)

    def pack(self, point: np.ndarray, effects: np.ndarray) -> np.ndarray:
        return np.append(point, self._sampled.at(np.append(point, effects)))

    def effects(self, points: np.ndarray) -> np.ndarray:
        return self._standard.at(points)

    def log_jacobian(self, points: np.ndarray) -> np.ndarray:
        return self._jacobian.at(points)[..., 0]
