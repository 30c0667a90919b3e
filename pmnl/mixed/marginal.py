"""The objective with the random effects integrated out."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from pmnl.backend.composite import Composite
from pmnl.backend.kernel import always_compiled
from pmnl.backend.program import program
from pmnl.backend.rows import row_function
from pmnl.backend.work import spend
from pmnl.errors import InputError
from pmnl.likelihood.data_model import DataModel
from pmnl.likelihood.density import in_coordinates
from pmnl.likelihood.objective import Objective
from pmnl.mixed.differences import DifferencedHessian
from pmnl.mixed.integrals import Rule
from pmnl.mixed.modes import Joint, Modes

_WIDEST = 25.0  # a standard normal effect's variance given the data, which should shrink it
_LARGE = 3000  # observations, past which a fit's hundreds of evaluations repay compiling
_WORK = 6e-4  # seconds, for Python's part in an evaluation


@dataclass(frozen=True)
class Evaluation:
    """The negative log-likelihood at `point`, with its gradient's share from each unit.

    `drift` is the derivative of the modes by the coordinates. If any unit has failed, the value is
    infinite.
    """

    point: np.ndarray
    value: float
    scores: np.ndarray
    modes: Modes
    drift: np.ndarray
    failed: np.ndarray

    def guess(self, point: np.ndarray) -> np.ndarray:
        return self.modes.effects + np.clip(self.drift @ (point - self.point), -2, 2)


class HoleError(Exception):
    """Where a unit's mode is about to vanish, its curvature falls to 0 and Laplace's approximation
    to the likelihood rises without limit. That draws a search in, and is no optimum."""

    def __init__(self, units: np.ndarray):
        self.units = units


class Marginal(Objective):
    """An `Objective` whose likelihood is an `integral` over the effects.

    Searches for the modes start from those of the best point so far, the `anchor`, until it is
    `frozen`; or from zero if `cold`. If `wary`, a best point in a hole raises `HoleError`.
    """

    has_hessian = False

    def __init__(
        self,
        dm: DataModel,
        integral: Rule,
        priors: bool,
        constants: Mapping[str, Any] | None = None,
        sampling: bool = False,
    ):
        super().__init__(dm, priors, constants, sampling)
        self.integral, self.joint = integral, Joint(dm, integral.expected)
        self.approximation = integral.name
        shared = [part.bound.shared for part in self.joint.parts]
        self._shared = in_coordinates(sum(shared, ()), self.coordinates)
        self._spans = [slice(*ends) for ends in pairwise(accumulate(map(len, shared), initial=0))]
        # Most parts fill every block's slots alike, and then one row of sources serves.
        sources = [part.bound.sources for part in self.joint.parts]
        self._sources = [s[:1] if (s == s[0]).all() else s for s in sources]
        self._prior = Composite(self.base, [], (), self.coordinates.size)
        self.anchor: Evaluation | None = None
        self.troubled: np.ndarray | None = None  # the units that failed since the anchor was set
        self.frozen = self.cold = self.wary = False
        self._best = np.inf
        self.is_large = dm.nobs >= _LARGE
        self._hessian = DifferencedHessian(self.box, self.coordinates.has_units, self.is_large)

    def __reduce__(self) -> tuple:
        state = {name: vars(self)[name] for name in ("anchor", "frozen", "cold", "_hessian")}
        return Marginal, (self.dm, self.integral, self.priors, self.constants, self.sampling), state

    def afresh(self) -> "Marginal":
        """The same function, with no memory of any search."""
        return Marginal(self.dm, self.integral, self.priors, self.constants, self.sampling)

    def shared(self, point: np.ndarray) -> list[np.ndarray]:
        values = program(self._shared).at(point)
        return [values[span] for span in self._spans]

    def evaluate(self, point: np.ndarray, near: Evaluation | None) -> Evaluation:
        """Search for the modes from those of a `near` evaluation, or else from zero."""
        spend(_WORK)
        with (
            np.errstate(all="ignore"),
            self.joint.pattern.threads(),
            always_compiled(self.is_large),
        ):
            return self._evaluate(point, None if near is None else near.guess(point))

    def _evaluate(self, point: np.ndarray, guess: np.ndarray | None) -> Evaluation:
        joint, size, shared = self.joint, len(point), self.shared(point)
        modes = joint.search(shared, guess)
        scores, cross = np.zeros((joint.pattern.units + 1, size)), np.zeros((len(modes.step), size))
        integral = None if modes.failed.any() else self.integral(joint, shared, modes)
        if integral is None or not np.isfinite(integral.values).all():
            failed = modes.failed if integral is None else ~np.isfinite(integral.values[:-1])
            return Evaluation(point, np.inf, scores + np.nan, modes, cross, failed)
        rates = row_function(self._shared, size).jacobian(point)
        pull = np.zeros(len(modes.step))
        for k, part in enumerate(joint.parts):
            weights = integral.weights[joint.pattern.places[k]]
            slots = part.slots(shared[k], modes.effects)
            slopes, second = part.outer(slots, float(integral.slopes is None), weights)
            slopes = slopes if integral.slopes is None else slopes + integral.slopes[k]
            chain, count = rates[self._spans[k]][self._sources[k]], second.shape[2]
            scores += joint.to_units[k] @ _through(slopes[:, None, :count], chain)
            cross += joint.to_effects[k] @ _through(second, chain)
            pull += joint.to_effects[k] @ slopes[:, count:].ravel()
        # The modes move with the parameters as the implicit function theorem says.
        drift = -modes.factor.solve(cross) if size else cross
        scores += joint.effects_to_units @ (pull[:, None] * drift)
        scores[~joint.seen] = 0.0
        value = integral.values[joint.seen].sum() + pull @ modes.step
        return Evaluation(point.copy(), float(value), scores, modes, drift, modes.failed)

    def _at(self, point: np.ndarray) -> tuple[Evaluation, list[np.ndarray]]:
        """The evaluation, and the negative log prior with its derivatives."""
        found, prior = self.anchor, [-part for part in self._prior(point, 2)]
        if found is None or not np.array_equal(found.point, point):
            found = self.evaluate(point, None if self.cold else self.anchor)
        if not self.frozen and found.failed.any():
            self.troubled = found.failed
        if not self.frozen and found.value + prior[0] < self._best:
            self.anchor, self._best, self.troubled = found, found.value + prior[0], None
            if self.wary and (variances := self._variances(found)).max() > _WIDEST:
                raise HoleError(self.joint.pattern.by_unit(variances > _WIDEST) > 0)
        return found, prior

    def _variances(self, at: Evaluation) -> np.ndarray:
        """Of each entry of U, given the data."""
        pattern, variances = self.joint.pattern, np.empty(len(at.modes.effects))
        inverse = self.joint.curved(at.modes).inverse()
        variances[pattern.rows[pattern.diagonal]] = inverse[pattern.diagonal]
        return variances

    def value(self, point: np.ndarray) -> tuple[float, Modes]:
        """The negative log-likelihood alone, and the modes."""
        joint, shared = self.joint, self.shared(point)
        with np.errstate(all="ignore"), joint.pattern.threads(), always_compiled(self.is_large):
            modes = joint.search(shared, self.anchor.guess(point) if self.anchor else None)
            values = self.integral(joint, shared, modes, order=0).values[joint.seen]
        return np.inf if modes.failed.any() else float(values.sum()), modes

    def evaluation(self, point: np.ndarray) -> Evaluation:
        return self._at(point)[0]

    def restart(self, anchor: Evaluation | None) -> None:
        """Forget the modes found so far. With no `anchor` to go on from, stay `cold`."""
        self.anchor, self._best, self.cold = anchor, np.inf, anchor is None
        self._hessian.settled = None

    def forget(self) -> None:
        """Be as before any evaluation."""
        self.restart(None)
        self.cold = False

    @np.errstate(all="ignore")
    def __call__(self, point: np.ndarray, order: int = 2) -> list[np.ndarray]:
        if point.ndim > 1:
            return [np.array(part) for part in zip(*(self(p, order) for p in point), strict=True)]
        found, prior = self._at(point)
        results = [found.value + prior[0], found.scores.sum(axis=0) + prior[1], prior[2]]
        if order == 2 and np.isfinite(results[0] + results[1].sum()) and len(point):
            centre = found.scores.sum(axis=0)

            def change(to: np.ndarray) -> np.ndarray:
                return self.evaluate(to, found).scores.sum(axis=0) - centre

            results[2] = self._hessian(change, found.point, results[1], prior[2], not self.frozen)
        return results[: order + 1]

    def rough(self, points: np.ndarray, order: int = 2) -> list[np.ndarray]:
        """The same with the units' squared scores for a Hessian (Berndt, Hall, Hall and Hausman
        1974), which costs nothing more and is close when units are many and the optimum is near."""
        return [np.array(part) for part in zip(*map(self._rough, points), strict=True)][: order + 1]

    def _rough(self, point: np.ndarray) -> list[np.ndarray]:
        found, prior = self._at(point)
        centred = found.scores[:-1] - found.scores[:-1].mean(axis=0) / 2
        return [
            found.value + prior[0],
            found.scores.sum(axis=0) + prior[1],
            np.einsum("ui,uj->ij", centred, centred) + prior[2],
        ]

    def log_likelihood(self, point: np.ndarray) -> float:
        return -self._at(point)[0].value

    def describe(self, units: np.ndarray) -> str:
        """Name the first few of some units, each by one of its levels."""
        assert self.dm.effects is not None
        entries = [
            np.flatnonzero(self.joint.pattern.unit == k)[0] for k in np.flatnonzero(units)[:5]
        ]
        others = f" and {units.sum() - 5:,} more" if units.sum() > 5 else ""
        return "; ".join(map(self.dm.effects.describe, entries)) + others

    def refuse_start(self, point: np.ndarray, parts: list[np.ndarray]) -> None:
        if all(np.isfinite(part).all() for part in parts):
            return
        failed = self.evaluate(point, None).failed
        at_zero = super().__call__(point)
        if failed.any() and all(np.isfinite(part).all() for part in at_zero):
            raise InputError(
                f"At the start values, the random effects of {self.describe(failed)} have no mode "
                "at which the density is smooth and curved. Check their distribution's parameters, "
                "start elsewhere, or use MCMC()."
            )
        super().refuse_start(point, at_zero if failed.any() else parts)


def _through(slopes: np.ndarray, chain: np.ndarray) -> np.ndarray:
    """From (blocks, k, slots) by (1 or blocks, slots, coordinates) to (blocks × k, coordinates)."""
    rows = slopes.shape[0] * slopes.shape[1]
    if len(chain) == 1:
        return slopes.reshape(rows, slopes.shape[2]) @ chain[0]
    return (slopes @ chain).reshape(rows, chain.shape[2])
