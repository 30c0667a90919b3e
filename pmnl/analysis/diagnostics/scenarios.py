"""Values of the random effects to condition on, or to integrate over."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pmnl.analysis.effects import prior_sds
from pmnl.analysis.posterior import Posterior
from pmnl.analysis.profile import Profiled
from pmnl.analysis.uncertainty import Uncertainty
from pmnl.backend.blocks import Factor, Pattern
from pmnl.backend.rows import row_function
from pmnl.likelihood.effects import Effects
from pmnl.mixed.marginal import Marginal
from pmnl.seeds import generator_of

_WARM_UP = 40  # rounds of three proposals
_TURN = 0.7  # of a small move, for one effect: half of the variance is then new


def own_stream(random_seed: Any) -> np.random.Generator:
    """Not the seed's own stream of numbers, which may have simulated the data to be checked."""
    return np.random.default_rng(generator_of(random_seed).integers(2**63))


class _Sampler:
    """A Metropolis chain for the effects given the data, at an optimum.

    Each unit, a set of levels that no row links to others, accepts or rejects by itself. Random
    numbers go to levels by their sorted labels, so the order of the rows does not matter.
    """

    def __init__(self, effects: Effects, objective: Marginal, point: np.ndarray):
        self.joint, self.shared = objective.joint, objective.shared(point)
        modes, pattern = objective.evaluation(point).modes, self.joint.pattern
        self.modes, self.hessian = modes.effects, pattern.matrix(modes.hessian, slice(None))
        self.places = np.empty(effects.size, int)
        for group in effects.groups:
            order = np.argsort([str(label) for label in group.grouping.labels], stable=True)
            self.places[group.index[:, order]] = group.index
        cliques = [self.places[part.at] for part in self.joint.parts]
        fixed, back = (
            Pattern(pattern.size, pattern.width, pattern.count, cliques),
            self.places.argsort(),
        )
        self.factor = Factor(fixed, self.hessian[back[fixed.rows], back[fixed.columns]])
        self.firsts = np.full(pattern.units, effects.size)
        np.minimum.at(self.firsts, pattern.unit, self.places)
        self.stride = np.bincount(pattern.unit)[pattern.unit] ** -0.5
        self.offsets, self.logs = np.zeros(effects.size), -modes.values[:-1]

    def _spent(self, offsets: np.ndarray) -> np.ndarray:
        """The negative log-density under Laplace's normal, by unit."""
        return self.joint.pattern.by_unit(offsets * (self.hessian @ offsets)) / 2

    @np.errstate(all="ignore")
    def _propose(self, trial: np.ndarray, bonus: Any, generator: np.random.Generator) -> None:
        logs = -self.joint.values(self.shared, (self.modes + trial)[None])[0, :-1]
        accepted = logs + bonus > self.logs - generator.exponential(size=len(trial))[self.firsts]
        self.offsets = np.where(accepted[self.joint.pattern.unit], trial, self.offsets)
        self.logs = np.where(accepted, logs, self.logs)

    def advance(self, generator: np.random.Generator) -> np.ndarray:
        """Propose a fresh draw from Laplace's normal, which is exact for a linear Gaussian model;
        a small move about it, which a large unit can accept; and a step on the scale of the
        effects' own distribution, which reaches a long tail."""
        noise = generator.standard_normal((len(self.modes), 3))
        shaped = self.factor.colour(noise[:, :2])[self.places]
        turns = np.ones(len(noise)), _TURN * np.sqrt(self.stride)
        for turn, column in zip(turns, shaped.T, strict=True):
            trial = np.sqrt(1 - turn**2) * self.offsets + turn * column
            self._propose(trial, self._spent(trial) - self._spent(self.offsets), generator)
        self._propose(self.offsets + self.stride * noise[self.places, 2], 0.0, generator)
        return self.modes + self.offsets


def conditional_draws(
    effects: Effects, uncertainty: Uncertainty, generator: np.random.Generator
) -> Iterator[np.ndarray]:
    """Long vectors whose effects are drawn given the data, without end."""
    while isinstance(uncertainty, Posterior):
        yield generator.choice(uncertainty.long)
    assert isinstance(uncertainty, Profiled) and isinstance(uncertainty.optimum.objective, Marginal)
    sampler = _Sampler(effects, uncertainty.optimum.objective, uncertainty.point)
    for _ in range(_WARM_UP):
        sampler.advance(generator)
    while True:
        yield effects.long(uncertainty.natural, sampler.advance(generator))


class Population:
    """A rule for integrating the effects out, with `count` nodes, a power of two.

    The nodes are Sobol' points of a t distribution, which reach far into the tails. Every level
    takes the same node, since a row has only one level of each grouping.
    """

    def __init__(self, effects: Effects, uncertainty: Uncertainty, count: int):
        from scipy import stats  # slow to import

        self.effects, size = effects, effects.graph.size - effects.fixed_size
        cells = np.floor(stats.qmc.Sobol(size, rng=0).random(count) * count)
        proposal = stats.t(max(3, size), scale=prior_sds(effects, uncertainty.choose(None)))
        nodes = proposal.ppf((cells + 0.5) / count)
        self.natural = np.resize(uncertainty.thinned(count), (count, effects.fixed_size))
        self.nodes, self._proposal = nodes, proposal.logpdf(nodes).sum(axis=1)

    def long(self, span: slice) -> np.ndarray:
        return np.hstack([self.natural[span], self.nodes[span][:, self.effects.coordinate]])

    def log_weights(self, span: slice, rows: np.ndarray) -> np.ndarray:
        """Shape (nodes, rows), up to a constant for each row."""
        local = np.hstack([self.natural[span], self.nodes[span]]).T[..., None]
        total = -self._proposal[span, None]
        for group in self.effects.groups:
            count = group.grouping.count if group.data else 1
            each = row_function((group.density,), len(local))(local, group.data, count)[0]
            total = total + (each[:, group.grouping.codes[rows]] if group.data else each)
        return total
