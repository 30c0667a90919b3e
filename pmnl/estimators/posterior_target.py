"""What a sampler explores, and where its chains start."""

import numpy as np

from pmnl.errors import InputError, listing
from pmnl.estimators.base import Optimum, Values
from pmnl.estimators.marginal import minimise_marginal
from pmnl.estimators.optimiser import minimise
from pmnl.likelihood.data_model import DataModel
from pmnl.likelihood.integrals import Gaussian
from pmnl.likelihood.joint_posterior import JointPosterior
from pmnl.likelihood.marginal import Marginal
from pmnl.likelihood.objective import Objective
from pmnl.parameters.priors import family

_MODE_STEPS = 500


def _require_priors(objective: Objective) -> None:
    free = objective.coordinates.free_parameters
    if not free:
        raise InputError("There is nothing to sample: every parameter is constant.")
    if bare := [k for k in free if objective.fixed.parameters[k].sampling_prior() is None]:
        raise InputError(
            f"MCMC needs a prior for {listing(bare)}. Give one, or finite bounds on the identity "
            "scale, or pm.Flat.dist() if you know that the posterior can be normalised."
        )


def _require_proper(mode: Optimum) -> None:
    coordinates = mode.objective.coordinates
    endless = [limit.coordinate for limit in mode.limits] + [*np.flatnonzero(mode.flat.any(axis=1))]
    priors = {k: mode.objective.fixed.priors[coordinates.owners[k]] for k in endless}
    if improper := [
        k for k, prior in priors.items() if prior is not None and "Flat" in family(prior)
    ]:
        raise InputError(
            "The posterior cannot be normalised: neither the data nor the flat prior limit "
            f"{listing(coordinates.names[k] for k in improper)}. Give it a proper prior."
        )


class PosteriorTarget:
    """The posterior on unconstrained coordinates: the parameters', then any random effects'."""

    def __init__(self, dm: DataModel, start: Values, constants: Values):
        self.objective = Objective(dm, priors=True, constants=constants, sampling=True)
        _require_priors(self.objective)
        self._centre = self.objective.starting_point(start)
        self._near, self._joint, self.log_density = None, None, self.objective.log_density
        mode: Optimum | None
        if dm.effects is None:
            mode = minimise(self.objective, self._centre, _MODE_STEPS)
        else:
            marginal = Marginal(dm, Gaussian(), True, constants, sampling=True)
            mode = self._marginal_mode(marginal)
        ordinary = mode and not (mode.problems or mode.limits or mode.flat.size or mode.held)
        self._spread = np.diag(np.where(self._centre == 0, 0.1, 0.1 * np.abs(self._centre)))
        if mode:
            _require_proper(mode)
            self._spread = 2 * mode.spread if ordinary else np.diag(mode.typical)
            self._centre = mode.point if ordinary else self._centre
        # The mode's last bits depend on whether its kernel is compiled yet; the draws must not.
        lengths = np.linalg.norm(np.linalg.inv(self._spread), axis=0)
        self._grid = 2.0 ** np.floor(np.log2(1e-2 / lengths) + 0.3)
        if dm.effects is not None:
            self._near = marginal.evaluate(self._centre, None)
            self._joint = JointPosterior(marginal, self._near, adapt=bool(ordinary))
            self.log_density = self._joint.log_density
        self.size = self.log_density.outer.size

    def _marginal_mode(self, marginal: Marginal) -> Optimum | None:
        """The joint density's mode has no spread in it, so Laplace's approximation stands in."""
        self.objective.refuse_start(self._centre, self.objective(self._centre, 1))
        if not np.isfinite(marginal.evaluate(self._centre, None).value):
            return None
        return minimise_marginal(marginal, self._centre, _MODE_STEPS // 5)

    def _point(self, step: np.ndarray, noise: np.ndarray) -> np.ndarray:
        point = np.round((self._centre + step) / self._grid) * self._grid
        if self._joint is None or self._near is None:
            return point
        effects = noise / 2
        if not self._near.failed.any():
            effects = self._near.guess(point) + self._near.modes.factor.colour(noise)
        return self._joint.pack(point, np.round(effects * 2**14) / 2**14)

    def initial(self, seed: int) -> np.ndarray:
        """A start about twice as dispersed as the posterior looks from its mode."""
        noise = np.random.default_rng(seed).standard_normal(self.size)
        step, rest = self._spread @ noise[: len(self._centre)], noise[len(self._centre) :]
        floor = self.log_density(self._point(0 * step, 0 * rest), 0)[0] - 50 - 10 * self.size
        for _ in range(60):
            if self.log_density(self._point(step, rest), 0)[0] > floor:
                break
            step, rest = step / 2, rest / 2
        return self._point(step, rest)

    def unpack(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Long vectors, and the part of the log-density that is only the effects' Jacobian."""
        effects = self.objective.dm.effects
        natural = self.objective.coordinates.backward(points[..., : len(self._centre)])
        if self._joint is None or effects is None:
            return natural, np.zeros(points.shape[:-1])
        return effects.long(natural, self._joint.effects(points)), self._joint.log_jacobian(points)
