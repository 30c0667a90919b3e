"""An approximate posterior by variational inference, checked and corrected by its own weights."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pmnl.backend.kernel import always_compiled
from pmnl.errors import check_count
from pmnl.estimators import advi
from pmnl.estimators.base import Draws, Method, Values
from pmnl.estimators.pareto import smoothed, trusted_up_to
from pmnl.estimators.posterior_target import PosteriorMode, refuse_too_many
from pmnl.likelihood.data_model import DataModel
from pmnl.likelihood.objective import Objective
from pmnl.mixed.clusters import rule_for_draws
from pmnl.mixed.marginal import Marginal
from pmnl.progress import progress

# With these, about 60% of the draws stay effective on a normal posterior in any dimension.
_LEAST_FREEDOM, _WIDER = 4, 0.6
_LEAST_SHARE = 0.1  # of the draws, that the weights must leave effective


@dataclass(frozen=True, kw_only=True)
class VI(Method):
    """Fit a normal to the posterior on its unconstrained scale, by PyMC's ADVI.

    That normal is always too narrow, so the draws come from a wider t of the same shape, and are
    weighted by the posterior over that. If the weights' Pareto k is at most 0.7 (Yao et al. 2018),
    they are resampled by those weights, which removes the approximation's error; otherwise the fit
    has not converged. The check cannot see a distant second mode or a far, thin tail.

    Random effects are integrated out, and then drawn from the normal at their conditional modes.

    Parameters
    ----------
    draws
        How many to take from the approximation.
    max_iterations
        The most steps of ADVI. It stops sooner once the answer has settled.
    """

    draws: int = 4000
    max_iterations: int = 20_000
    random_seed: int | None = None
    progressbar: bool = True

    def __post_init__(self) -> None:
        check_count("draws", self.draws, 100)
        check_count("max_iterations", self.max_iterations, advi.ROUND)
        if self.random_seed is not None:
            check_count("random_seed", self.random_seed, 0)

    @np.errstate(all="ignore")
    def estimate(self, dm: DataModel, start: Values, constants: Values) -> Draws:
        refuse_too_many(dm, self.draws, 1)
        generator = np.random.default_rng(self.random_seed)
        with progress(self.progressbar) as report, always_compiled(True):
            mode = PosteriorMode(dm, start, constants, rule_for_draws(dm))
            target = mode.marginal or mode.objective
            normal, steps, settled = advi.fit_normal(
                lambda point: -target(point, 1)[1],
                advi.Normal(mode.centre, mode.root),
                self.max_iterations,
                int(generator.integers(2**30)),
                lambda steps: report(f"ADVI: step {steps}"),
            )
            noise, proposal = _heavy_tailed(self.draws, len(normal.centre), generator)
            parts: list[tuple[np.ndarray, np.ndarray]] = []
            for block in np.array_split(noise, 20):
                report("Checking the approximation", len(parts), 20)
                parts.append(_weigh(target, normal.centre + block @ normal.root.T, generator))
        long, density = map(np.concatenate, zip(*parts, strict=True))
        density[np.isnan(density)] = -np.inf
        log_weights, k = smoothed(density - proposal)
        weights = np.exp(log_weights)
        effective = np.nan_to_num(1 / (weights**2).sum())
        problems = self._problems(k, effective, settled)
        chosen = np.flatnonzero(np.isfinite(density) | ~np.isfinite(density).any())
        if not problems:  # systematic resampling, which repeats the fewest draws
            marks = (np.arange(self.draws) + generator.uniform()) / self.draws
            chosen = np.searchsorted(np.cumsum(weights) / weights.sum(), marks)
        settings = {"iterations": steps, "Pareto k": round(k, 2), "effective draws": int(effective)}
        statistics = {"lp": density[None, chosen]}
        found = (statistics, pd.DataFrame(), settings, tuple(problems))
        return Draws(mode.objective, long[None, chosen], *found)

    def _problems(self, k: float, effective: float, settled: bool) -> list[str]:
        limit, advice = trusted_up_to(self.draws), "Use MCMC()."
        if k <= limit and effective >= _LEAST_SHARE * self.draws:
            return []
        if not settled:
            advice = "ADVI had not settled: raise `max_iterations`, or use MCMC()."
        return [
            f"The approximation is poor: Pareto k is {k:.2f} (at most {limit:.2g} will do), and "
            f"{effective:,.0f} of {self.draws:,} draws are effective. {advice}"
        ]


def _heavy_tailed(
    count: int, size: int, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draws from a multivariate t, and their log-densities up to a constant."""
    freedom = max(_LEAST_FREEDOM, size)
    scales = np.sqrt(freedom / generator.chisquare(freedom, (count, 1)))
    noise = scales * generator.standard_normal((count, size))
    return (1 + _WIDER / np.sqrt(size)) * noise, -(freedom + size) / 2 * np.log1p(
        (noise**2).sum(axis=1) / freedom
    )


def _weigh(
    target: Objective, points: np.ndarray, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Long vectors for the points, and the log-posterior at each."""
    natural, effects = target.coordinates.backward(points), target.dm.effects
    if not isinstance(target, Marginal) or effects is None:
        return natural, -target(points, 0)[0]
    values, drawn = [], []
    for value, modes in map(target.value, points):
        values.append(value)
        drawn.append(modes.effects + modes.factor.colour(generator.standard_normal(effects.size)))
    return effects.long(natural, np.array(drawn)), target.log_base(points) - values
