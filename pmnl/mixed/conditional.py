"""The random effects given the data, from their modes and the curvature there."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pmnl.backend.blocks import Factor, Pattern
from pmnl.likelihood.criterion import Conditional, Sampled
from pmnl.likelihood.data_model import DataModel
from pmnl.likelihood.effects import Effects
from pmnl.mixed.importance import importance_sample
from pmnl.mixed.memory import Evaluation
from pmnl.mixed.modes import Joint, Modes

_EXACT_UP_TO = 400  # effects in several groupings, for which their whole covariance is used
_WARM_UP = 40  # rounds of three proposals
_TURN = 0.7  # of a small move, for one effect: half of the variance is then new


class _Sampler:
    """A Metropolis chain for the effects given the data, at an optimum.

    Each unit, a set of levels that no row links to others, accepts or rejects by itself. Random
    numbers go to levels by their sorted labels, so the order of the rows does not matter.
    """

    def __init__(self, effects: Effects, joint: Joint, shared: list[np.ndarray], modes: Modes):
        self.joint, self.shared = joint, shared
        pattern = joint.pattern
        self.modes, self.hessian = modes.effects, pattern.matrix(modes.hessian, slice(None))
        self.places = np.empty(effects.size, int)
        for group in effects.groups:
            order = np.argsort([str(label) for label in group.grouping.labels], stable=True)
            self.places[group.index[:, order]] = group.index
        cliques = [self.places[summand.at] for summand in self.joint.summands]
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


class AtModes(Conditional):
    """Laplace's normal gives the covariance, and proposes for draws that are exact."""

    def __init__(self, dm: DataModel, joint: Joint, shared: list[np.ndarray], at: Evaluation):
        assert dm.effects is not None
        self._dm, self._effects, self._joint, self._shared = dm, dm.effects, joint, shared
        self._modes, self.centre, self.drift = at.modes, at.modes.effects, at.drift

    def roots(self) -> np.ndarray:
        """One direction can move all levels of a grouping at once, since a row has only one of
        them. That omits the covariance between groupings, which is negative, so large designs err
        wide."""
        effects, factor = self._effects, self._modes.factor
        if len(effects.groups) > 1 and effects.size <= _EXACT_UP_TO:
            return factor.colour(np.eye(effects.size)).T
        covariance, roots = self._joint.pattern.matrix(factor.inverse(), slice(None)), []
        for group in effects.groups:
            i, j = np.broadcast_arrays(group.index.T[:, :, None], group.index.T[:, None])
            blocks = np.linalg.cholesky(covariance[i.ravel(), j.ravel()].reshape(i.shape))
            roots.append(np.zeros((len(group.index), effects.size)))
            roots[-1][:, group.index] = blocks.transpose(2, 1, 0)
        return np.concatenate(roots)

    def draws(self, generator: np.random.Generator) -> Iterator[np.ndarray]:
        sampler = _Sampler(self._effects, self._joint, self._shared, self._modes)
        for _ in range(_WARM_UP):
            sampler.advance(generator)
        while True:
            yield sampler.advance(generator)

    def log_likelihood(self, samples: int | None, generator: np.random.Generator) -> Sampled:
        return importance_sample(
            self._dm, self._joint, self._shared, self._modes, samples, generator
        )
