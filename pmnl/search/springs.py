"""Springs that hold quantities near chosen values while a search moves everything else."""

from typing import NamedTuple

import numpy as np

from pmnl.search.problem import Problem, States
from pmnl.search.quantities import Quantities

_PREFERRED = 1e12  # the weight of a coordinate that is solved for, so that it alone counts


class Pull(NamedTuple):
    """For each member, a penalty of ``stiffness * (q - target)**2 / 2`` on quantity `which`.

    However stiff it is, the minimum lies exactly on that quantity's profile. `states` are the
    quantities' own.
    """

    quantities: Quantities
    which: np.ndarray
    targets: np.ndarray
    stiffness: np.ndarray
    states: States

    def take(self, rows: np.ndarray) -> "Pull":
        parts = (self.which[rows], self.targets[rows], self.stiffness[rows], self.states.take(rows))
        return Pull(self.quantities, *parts)

    def at(self, points: np.ndarray) -> "Pull":
        return self._replace(states=States(points, *self.quantities(points, self.which, 2)))

    @property
    def energies(self) -> np.ndarray:
        return self.stiffness * (self.targets - self.states.values) ** 2 / 2

    def added_to(self, problem: Problem, states: States) -> States:
        points, values, slopes, bends = self.states
        forces = self.stiffness * (self.targets - values)
        hessians = states.hessians + (self.stiffness[:, None] * slopes)[:, None] * slopes[..., None]
        if self.quantities.coordinates is None:
            # The force that the spring will have once relaxed is the one that balances the
            # gradient, which it does exactly in the coordinates that are solved for.
            curvatures = np.abs(states.hessians.diagonal(0, 1, 2)) + problem.sizes(points) ** -2
            weights = slopes * np.where(problem.solved, _PREFERRED, 1.0) / curvatures
            weights[problem.pressed(points, states.gradients)] = 0.0
            balancing = (weights * states.gradients).sum(1) / (weights * slopes).sum(1)
            hessians -= np.where(np.isfinite(balancing), balancing, 0.0)[:, None, None] * bends
        gradients = states.gradients - forces[:, None] * slopes
        return States(points, states.values + self.energies, gradients, hessians)


def pull_on(
    quantities: Quantities,
    which: np.ndarray,
    points: np.ndarray,
    targets: np.ndarray,
    stiffness: np.ndarray,
) -> Pull:
    return Pull(
        quantities, which, targets, stiffness, States(points, *quantities(points, which, 2))
    )
