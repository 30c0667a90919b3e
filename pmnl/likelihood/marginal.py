"""The objective with the random effects integrated out."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from pmnl.backend.composite import Composite
from pmnl.backend.program import program
from pmnl.backend.rows import row_function
from pmnl.errors import InputError
from pmnl.likelihood.data_model import DataModel
from pmnl.likelihood.integrals import Gaussian, Quadrature
from pmnl.likelihood.modes import Joint, Modes
from pmnl.likelihood.objective import Objective, in_coordinates

_COMPILED_FROM = 3000  # observations, past which a fit's hundreds of evaluations repay compiling
_STEP = 3e-4  # conditional standard errors, for the Hessian by differences of the exact gradient
_SAME = 1e-4  # the squared distance in standard errors over which a firm Hessian is kept
_NEAR = 1e-2  # the squared Newton decrement within which those differences are central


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


class Marginal(Objective):
    """An `Objective` whose likelihood is an `integral` over the effects.

    Searches for the modes start from those of the best point so far, the `anchor`, until it is
    `frozen`; or from zero if `cold`.
    """

    def __init__(
        self,
        dm: DataModel,
        integral: Gaussian | Quadrature,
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
        self.frozen = self.cold = False
        self._best = np.inf
        self._steps: Any = None
        self._sizes: Any = None
        self._settled: tuple[np.ndarray, np.ndarray] | None = None
        if dm.nobs >= _COMPILED_FROM:
            for part in self.joint.parts[: len(dm.terms)]:
                part.compile()

    def __reduce__(self) -> tuple:
        state = {
            name: vars(self)[name]
            for name in ("anchor", "frozen", "cold", "_steps", "_sizes", "_settled")
        }
        return Marginal, (self.dm, self.integral, self.priors, self.constants, self.sampling), state

    def shared(self, point: np.ndarray) -> list[np.ndarray]:
        values = program(self._shared).at(point)
        return [values[span] for span in self._spans]

    @np.errstate(all="ignore")
    def evaluate(self, point: np.ndarray, near: Evaluation | None) -> Evaluation:
        joint, size, shared = self.joint, len(point), self.shared(point)
        modes = joint.search(shared, near and near.guess(point))
        scores, cross = np.zeros((joint.pattern.units + 1, size)), np.zeros((len(modes.step), size))
        integral = None if modes.failed.any() else self.integral(joint, shared, modes)
        if integral is None or not np.isfinite(integral.values).all():
            failed = modes.failed if integral is None else ~np.isfinite(integral.values[:-1])
            return Evaluation(point, np.inf, scores + np.nan, modes, cross, failed)
        rates = row_function(self._shared, size).slopes(point[:, None], np.eye(size), {}, size)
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
        value = integral.values.sum() + pull @ modes.step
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
        return found, prior

    def evaluation(self, point: np.ndarray) -> Evaluation:
        return self._at(point)[0]

    def restart(self, cold: bool) -> None:
        self.anchor, self._best, self._settled, self.cold = None, np.inf, None, cold

    def _column(self, centre: Evaluation, i: int, step: float) -> np.ndarray:
        point = centre.point.copy()
        point[i] += step
        low, high = self.box
        if not low[i] <= point[i] <= high[i]:
            return np.full(len(point), np.nan)
        change = self.evaluate(point, centre).scores.sum(axis=0) - centre.scores.sum(axis=0)
        return change / (point[i] - centre.point[i])

    def _hessian(self, centre: Evaluation, gradient: np.ndarray, prior: np.ndarray) -> np.ndarray:
        point, has_units = centre.point, self.coordinates.has_units
        if self._settled is not None:
            step, known = point - self._settled[0], self._settled[1]
            if step @ (known + prior) @ step < _SAME:
                return known
        if self._sizes is None:
            self._sizes = np.where(has_units & (point != 0), np.abs(point), 1.0)
            self._steps = 1e-5 * self._sizes
            self._sizes[has_units & (point == 0)] = 1e3
        steps, rows = self._steps.copy(), np.empty((len(point), len(point)))
        longest = np.where(has_units, 1e-3 * np.maximum(np.abs(point), self._sizes), 1e-4)
        taken = []
        for i in range(len(point)):
            for _ in range(4):
                rows[i] = self._column(centre, i, used := steps[i])
                if np.isnan(rows[i]).any():
                    rows[i] = self._column(centre, i, used := -used)
                ideal = np.fmin(_STEP / np.sqrt(np.abs(rows[i, i])), longest[i])
                steps[i] = max(ideal, 1e-11 * abs(point[i]))
                if 1 / 30 < abs(used) / steps[i] < 30 or np.isnan(rows[i]).any():
                    break
            taken.append(used)
        if not self.frozen:
            self._steps = steps
        scale = np.sqrt(np.abs((rows + prior).diagonal())) + 1e-300
        inside = (point > self.box[0]) & (point < self.box[1])
        if ((gradient / scale)[inside] ** 2).sum() < _NEAR:
            back = np.array([self._column(centre, i, -used) for i, used in enumerate(taken)])
            rows = np.where(np.isnan(back), rows, (rows + back) / 2)
            whole = (rows + rows.T) / 2 + prior
            firm = (
                np.isfinite(whole).all()
                and np.linalg.eigvalsh(whole / scale / scale[:, None])[0] > 1e-3
            )
            if firm and not self.frozen and (_STEP / scale < 10 * longest).all():
                self._settled = (point, (rows + rows.T) / 2)
        return (rows + rows.T) / 2

    @np.errstate(all="ignore")
    def __call__(self, point: np.ndarray, order: int = 2) -> list[np.ndarray]:
        if point.ndim > 1:
            return [np.array(part) for part in zip(*(self(p, order) for p in point), strict=True)]
        found, prior = self._at(point)
        results = [found.value + prior[0], found.scores.sum(axis=0) + prior[1], prior[2]]
        if order == 2 and np.isfinite(results[0] + results[1].sum()) and len(point):
            results[2] = prior[2] + self._hessian(found, results[1], prior[2])
        return results[: order + 1]

    def rough(self, point: np.ndarray) -> list[np.ndarray]:
        """The same with the units' squared scores for a Hessian (Berndt, Hall, Hall and Hausman
        1974), which costs nothing more and is close when units are many and the optimum is near."""
        found, prior = self._at(point)
        centred = found.scores[:-1] - found.scores[:-1].mean(axis=0) / 2
        return [
            found.value + prior[0],
            found.scores.sum(axis=0) + prior[1],
            centred.T @ centred + prior[2],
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
