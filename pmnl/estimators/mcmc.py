"""The posterior, by NUTS, drawn until the diagnostics pass."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pmnl.backend.native import NativeGradient
from pmnl.errors import InputError, check_count, check_fraction, listing
from pmnl.estimators import nuts, redundancy
from pmnl.estimators.base import Draws, Method, Values
from pmnl.estimators.optimiser import minimise
from pmnl.likelihood.data_model import DataModel
from pmnl.likelihood.objective import Objective
from pmnl.parameters.priors import family
from pmnl.progress import progress

MAX_R_HAT = 1.01
MAX_RUNS = 6
_TARGETS = (0.85, 0.99, 0.999)
_MOST_NUMBERS = 500_000_000  # chains × draws × elements
_LONG_TAIL = 5.0  # a kurtosis; the normal distribution's is 3


@dataclass(frozen=True, kw_only=True)
class MCMC(Method):
    """Sample the posterior with nutpie's NUTS.

    With no `draws`, runs are repeated with a higher `target_accept` and more draws until R-hat is
    at most 1.01, bulk and tail effective sizes reach `ess`, and nothing diverges. The budget is six
    runs of at most `max_draws` for each chain. Chains start around the mode nearest the start
    values, so the diagnostics cannot show a distant second mode.

    Parameters
    ----------
    draws
        Draws for each chain, in one run. The same verdict applies.
    target_accept
        The acceptance rate to aim for; where the first run begins, if there can be several.
    log_likelihood
        Whether `idata` holds the pointwise log-likelihood. By default it does unless it is large.
    """

    draws: int | None = None
    tune: int = 1000
    chains: int = 4
    ess: int = 400
    target_accept: float | None = None
    max_draws: int = 50_000
    log_likelihood: bool | None = None
    random_seed: int | None = None
    progressbar: bool = True

    def __post_init__(self) -> None:
        for name, least in {"tune": 20, "chains": 2, "ess": 1, "max_draws": 10}.items():
            check_count(name, getattr(self, name), least)
        if self.draws is not None:
            check_count("draws", self.draws, 10)
        if self.random_seed is not None:
            check_count("random_seed", self.random_seed, 0)
        if self.target_accept is not None:
            check_fraction("target_accept", self.target_accept)

    def estimate(self, dm: DataModel, start: Values, constants: Values) -> Draws:
        objective = Objective(dm, priors=True, constants=constants, sampling=True)
        _require_priors(objective)
        most = _MOST_NUMBERS // (self.chains * objective.fixed.size)
        if (self.draws or 0) > most:
            raise InputError(f"{self.draws:,} draws exceed the limit of {most:,} for this model.")
        most = min(most, self.max_draws)
        generator = np.random.default_rng(self.random_seed)
        point = objective.starting_point(start)
        size, gradient = objective.coordinates.size, NativeGradient(objective.log_density)
        # Correlations are worth learning while there are far more tuning draws than dimensions.
        adaptation = {"adaptation": "low_rank", "mass_matrix_eigval_cutoff": 2.0}
        draws = self.draws or min(most, max(1000, 5 * self.ess // 2))
        target = self.target_accept or _TARGETS[0]
        plain = ~objective.coordinates.redundant
        with progress(self.progressbar) as report:
            initial = _initial_points(objective, point)
            for run in range(1, MAX_RUNS + 1):
                points, statistics = nuts.sample(
                    gradient,
                    size,
                    initial,
                    lambda done, total, run=run: report(f"Sampling, run {run}", done, total),  # type: ignore[misc]
                    chains=self.chains,
                    tune=self.tune,
                    draws=draws,
                    target_accept=target,
                    seed=int(generator.integers(2**63)),
                    **(adaptation if 10 * size <= self.tune else {}),
                )
                natural = objective.coordinates.backward(points)
                diagnostics = _diagnose(objective, natural)
                divergences = int(statistics["diverging"].sum())
                settings = {"runs": run, "target_accept": target, "divergences": divergences}
                wanted = min(most, int(draws * self._shortfall(diagnostics, points[..., plain])))
                higher = (
                    next((t for t in _TARGETS if t > target), target) if divergences else target
                )
                # More draws do not cure divergences.
                if self.draws or (higher == target and (wanted <= draws or divergences)):
                    break
                draws, target = max(draws, wanted) if higher == target else draws, higher
        problems = self._problems(diagnostics, divergences)
        if problems and not self.draws:
            problems.append(
                f"Sampling failed within its budget: {run} runs, ending with {natural.shape[1]:,} "
                f"draws a chain at target_accept {settings['target_accept']:g}. Tighten the priors "
                "or reparameterise."
            )
        return Draws(
            objective,
            natural,
            statistics,
            diagnostics,
            settings,
            tuple(problems),
            self.log_likelihood,
        )

    def _shortfall(self, diagnostics: pd.DataFrame, points: np.ndarray) -> float:
        """By what factor to multiply the draws: 1 if there are enough."""
        from arviz_stats.base import array_stats

        least = diagnostics[["ess_bulk", "ess_tail"]].to_numpy().min()
        factors = [self.ess / least, (diagnostics["r_hat"].max() - 1) / (MAX_R_HAT - 1)]
        # A short run can pass every test while it has barely seen a long, thin tail.
        centred = points - points.mean(axis=(0, 1))
        with np.errstate(all="ignore"):
            kurtosis = ((centred / centred.std(axis=(0, 1))) ** 4).mean(axis=(0, 1))
        if (long := kurtosis > _LONG_TAIL).any():
            spread = array_stats.ess(np.moveaxis(points[..., long], -1, 0), method="sd").min()
            factors += [self.ess / spread, 5 * self.ess / points.shape[1]]
        worst = float(np.max(np.nan_to_num(factors, nan=10.0)))
        return 1.0 if worst <= 1 else min(10.0, max(2.0, 1.6 * worst))

    def _problems(self, diagnostics: pd.DataFrame, divergences: int) -> list[str]:
        problems = []
        if divergences:
            problems.append(f"{divergences:,} transitions diverged, so the draws may be biased.")
        if len(bad := diagnostics["r_hat"][~(diagnostics["r_hat"] <= MAX_R_HAT)]):
            problems.append(f"R-hat is up to {bad.max():.3f}, over 1.01, for {listing(bad.index)}.")
        least = diagnostics[["ess_bulk", "ess_tail"]].min(axis=1, skipna=False)
        if len(bad := least[~(least >= self.ess)]):
            problems.append(
                f"The effective size is as low as {bad.min():.0f}, under {self.ess}, for "
                f"{listing(bad.index)}."
            )
        return problems


def _require_priors(objective: Objective) -> None:
    free = objective.coordinates.free_parameters
    if not free:
        raise InputError("There is nothing to sample: every parameter is constant.")
    if bare := [k for k in free if objective.fixed.parameters[k].sampling_prior() is None]:
        raise InputError(
            f"MCMC needs a prior for {listing(bare)}. Give one, or finite bounds on the identity "
            "scale, or pm.Flat.dist() if you know that the posterior can be normalised."
        )


def _initial_points(objective: Objective, start: np.ndarray) -> Any:
    """Starts about twice as dispersed as the posterior looks from its mode."""
    mode = minimise(objective, start, max_iterations=500)
    endless = [limit.coordinate for limit in mode.limits] + [*np.flatnonzero(mode.flat.any(axis=1))]
    priors = {k: objective.fixed.priors[objective.coordinates.owners[k]] for k in endless}
    if improper := [k for k, p in priors.items() if p is not None and "Flat" in family(p)]:
        raise InputError(
            f"The posterior cannot be normalised: neither the data nor the flat prior limit "
            f"{listing(objective.coordinates.names[k] for k in improper)}. Give it a proper prior."
        )
    ordinary = not (mode.problems or mode.limits or mode.flat.size or mode.held)
    centre, spread = (mode.point, 2 * mode.spread) if ordinary else (start, np.diag(mode.typical))
    # The mode's last bits depend on whether its kernel is compiled yet; the draws must not.
    grid = 2.0 ** np.floor(np.log2(1e-2 / np.linalg.norm(np.linalg.inv(spread), axis=0)) + 0.3)
    ceiling = objective(centre, 0)[0] + 50 + 10 * len(start)

    def initial(seed: int) -> np.ndarray:
        step = spread @ np.random.default_rng(seed).standard_normal(len(start))
        for _ in range(60):
            if objective(centre + step, 0)[0] < ceiling:
                break
            step /= 2
        return np.round((centre + step) / grid) * grid

    return initial


def _diagnose(objective: Objective, natural: np.ndarray) -> pd.DataFrame:
    from arviz_stats.base import array_stats

    watched = redundancy.watched(objective, natural)
    draws = np.array(list(watched.values()))
    with np.errstate(all="ignore"):
        columns = {
            "r_hat": array_stats.rhat(draws),
            "ess_bulk": array_stats.ess(draws, method="bulk"),
            "ess_tail": array_stats.ess(draws, method="tail", prob=(0.05, 0.95)),
        }
    return pd.DataFrame(columns, index=list(watched))
