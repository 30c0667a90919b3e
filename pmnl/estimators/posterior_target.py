"""What a sampler explores, and where its chains start."""

import numpy as np

from pmnl.errors import InputError, listing
from pmnl.estimators.base import Optimum, Values
from pmnl.estimators.marginal.search import minimise_marginal
from pmnl.estimators.optimiser import minimise
from pmnl.likelihood.data_model import DataModel
from pmnl.likelihood.objective import Objective
from pmnl.mixed.integrals import Gaussian, Rule
from pmnl.mixed.joint_posterior import JointPosterior
from pmnl.mixed.marginal import Marginal
from pmnl.parameters.priors import family

_MODE_STEPS = 500
_MOST_NUMBERS = 500_000_000  # chains × draws × elements


def require_priors(objective: Objective) -> None:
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


def refuse_too_many(dm: DataModel, draws: int, chains: int) -> int:
    """Gives the most draws that each chain may hold."""
    width = dm.effects.long_size if dm.effects else dm.model.fixed_effects.size
    most = _MOST_NUMBERS // (chains * max(1, width))
    if draws > most:
        raise InputError(f"{draws:,} draws exceed the limit of {most:,} for this model.")
    return most


class PosteriorMode:
    """A first look at the parameters' posterior, on unconstrained coordinates.

    If the mode is `ordinary`, it is the `centre`, and `root` is a root of the covariance there.
    Otherwise they are the start and its scale. The joint density's mode has no spread in it, so any
    random effects are integrated out by `rule`.
    """

    def __init__(self, dm: DataModel, start: Values, constants: Values, rule: Rule):
        self.objective = Objective(dm, priors=True, constants=constants, sampling=True)
        require_priors(self.objective)
        self.centre = self.objective.starting_point(start)
        self.marginal = Marginal(dm, rule, True, constants, sampling=True) if dm.effects else None
        mode = self._search()
        self.ordinary = bool(
            mode and not (mode.problems or mode.limits or mode.flat.size or mode.held)
        )
        self.root = np.diag(np.where(self.centre == 0, 0.05, 0.05 * np.abs(self.centre)))
        if mode:
            _require_proper(mode)
            self.root = mode.spread if self.ordinary else np.diag(mode.typical) / 2
            self.centre = mode.point if self.ordinary else self.centre

    def _search(self) -> Optimum | None:
        if self.marginal is None:
            return minimise(self.objective, self.centre, _MODE_STEPS)
        self.objective.refuse_start(self.centre, self.objective(self.centre, 1))
        if not np.isfinite(self.marginal.evaluate(self.centre, None).value):
            return None
        return minimise_marginal(self.marginal, self.centre, _MODE_STEPS // 5)


class PosteriorTarget:
    """The posterior on unconstrained coordinates: the parameters', then any random effects'."""

    def __init__(self, dm: DataModel, start: Values, constants: Values):
        mode = PosteriorMode(dm, start, constants, Gaussian())
        self.objective, self._centre, self._spread = mode.objective, mode.centre, 2 * mode.root
        # The mode's last bits depend on whether its kernel is compiled yet; the draws must not.
        lengths = np.linalg.norm(np.linalg.inv(self._spread), axis=0)
        self._grid = 2.0 ** np.floor(np.log2(1e-2 / lengths) + 0.3)
        self._near, self._joint, self.log_density = None, None, self.objective.log_density
        if mode.marginal is not None:
            self._near = mode.marginal.evaluate(mode.centre, None)
            self._joint = JointPosterior(mode.marginal, self._near, adapt=mode.ordinary)
            self.log_density = self._joint.log_density
        self.size = self.log_density.outer.size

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
