"""Fit a normal distribution to a log-density by PyMC's ADVI (Kucukelbir et al. 2017).

ADVI's steps have a fixed size, so it fails when one parameter is 0.01 and another 500. Here it runs
in rounds, each in the coordinates that make the last round's answer a standard normal.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op

from pmnl.likelihood.pymc_op import interpreted

ROUND = 400  # steps
_MOST_FULL_RANK = 40  # coordinates; past this, a whole covariance's steps are mostly noise
# The learning rate while travelling and once there. Rounds are averaged over their second half.
_FAR, _NEAR = 0.03, 0.01
# How far a round may move the answer and count as settled, as a root mean square in SDs.
_SETTLED = 0.25
_STEEPEST = 10.0  # slope, in SDs; one wild draw would otherwise stall Adam for a whole round

Slope = Callable[[np.ndarray], np.ndarray]


class Normal(NamedTuple):
    """The distribution of ``centre + root @ z``, for standard normal z."""

    centre: np.ndarray
    root: np.ndarray


class _Standardised(Op):
    """The log-density's gradient by z, where the point is ``centre + root @ z``."""

    def __init__(self, slope: Slope, normal: Normal):
        self.slope, self.normal = slope, normal

    def make_node(self, z: Any) -> Apply:
        return Apply(self, [z], [z.type()])

    def perform(self, node: Apply, inputs: list, outputs: list) -> None:
        (z,), (centre, root) = inputs, self.normal
        slope = self.slope(centre + root @ z) @ root
        # Where the density is undefined, a normal's own slope leads back.
        outputs[0][0] = (
            np.clip(slope, -_STEEPEST, _STEEPEST) if np.isfinite(slope).all() else -2 * z
        )


def _stepper(gradient: _Standardised, rate: Any, seed: int) -> tuple[Any, Callable]:
    size = len(gradient.normal.centre)
    with pm.Model(model=None):
        z = pm.Flat("z", shape=size)
        # ADVI's steps need only the gradient, and this has the right one.
        pm.Potential("density", z @ pytensor.gradient.disconnected_grad(gradient(z)))
        inference = (pm.FullRankADVI if size <= _MOST_FULL_RANK else pm.ADVI)(random_seed=seed)
    # Without `score`, PyMC does not advance the random generator, and every step has the same draw.
    step = inference.objective.step_function(obj_optimizer=pm.adam(learning_rate=rate), score=True)
    return inference.approx.groups[0], step


def fit_normal(
    slope: Slope, normal: Normal, steps: int, seed: int, report: Callable[[int], None]
) -> tuple[Normal, int, bool]:
    """Start from `normal`. Gives the answer, the steps taken, and whether it had settled."""
    gradient, rate = _Standardised(slope, normal), pytensor.shared(_FAR)
    size, unit = (
        len(normal.centre),
        np.log(np.expm1(1)),
    )  # PyMC keeps each SD as its inverse softplus
    with interpreted():
        family, step = _stepper(gradient, rate, seed)
        mean, spread = family.shared_params["mu"], family.shared_params.get("L_tril")
        full, spread = spread is not None, family.shared_params.get("rho", spread)
        root_of = pytensor.function([], family.L if full else pt.diag(family.std))
    calm = 0
    for taken in range(ROUND, steps + 1, ROUND):
        mean.set_value(np.zeros(size))
        spread.set_value(unit * (np.eye(size)[np.tril_indices(size)] if full else np.ones(size)))
        rate.set_value(_NEAR if calm else _FAR)
        path = []
        for _ in range(ROUND):
            step()
            path.append((mean.get_value(), spread.get_value()))
        shift, average = (np.mean(part[ROUND // 4 :], axis=0) for part in zip(*path, strict=True))
        spread.set_value(average)
        factor, (centre, root) = root_of(), gradient.normal
        gradient.normal = Normal(centre + root @ shift, root @ factor)
        change = np.append(shift, np.log(factor.diagonal()))
        calm = calm + 1 if np.sqrt(np.mean(change**2)) < _SETTLED else 0
        report(taken)
        if calm == 2:
            break
    return gradient.normal, taken, calm > 0
