"""The result of fitting a model.

What is slow to import, and not needed for a first fit, is imported by the method that uses it.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pmnl.analysis import effects, inference_data, prediction, states
from pmnl.analysis.posterior import Posterior
from pmnl.analysis.region.profile import Profile, Profiled
from pmnl.analysis.targets import Scalars, of_function, select
from pmnl.analysis.values import by_name
from pmnl.analysis.wald import Wald
from pmnl.display import Summarised, Summary
from pmnl.errors import InputError, check_choice, check_count, check_fraction, listing
from pmnl.estimators.base import Estimate, Method, Optimum
from pmnl.findings import Finding
from pmnl.fit import report
from pmnl.likelihood.criterion import Sampled
from pmnl.likelihood.data_model import DataModel
from pmnl.likelihood.simulation import simulations
from pmnl.seeds import generator_of

if TYPE_CHECKING:
    from xarray import DataTree

    from pmnl.analysis.diagnostics.leave_out import LOO

_FEWEST_SAMPLES = 16  # two replicates of eight, the least that give a Monte Carlo error


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Summarised):
    """What `fit_model` returns. It never changes: each attribute gives a fresh copy."""

    dm: DataModel
    method: Method
    estimate: Estimate

    def __reduce__(self) -> tuple:
        return Fit, (self.dm, self.method, self.estimate)

    @cached_property
    def uncertainty(self) -> Profiled | Posterior:
        return (
            Profiled(self.estimate)
            if isinstance(self.estimate, Optimum)
            else Posterior(self.estimate)
        )

    @property
    def converged(self) -> bool:
        return not self.estimate.problems

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The summary's verdict as values with a `code`: first any problems, then statements."""
        return self._report.findings

    @property
    def params(self) -> dict[str, Any]:
        """Estimates on the natural scale; posterior means for draws."""
        return by_name(self.dm.model, self.uncertainty, 0)

    @property
    def se(self) -> dict[str, Any]:
        """Standard errors from the exact Hessian; posterior SDs for draws.

        One is ``inf`` if the data do not determine the value, NaN on a bound or with
        ``calculate_se=False``, and 0 for a constant.
        """
        return by_name(self.dm.model, self.uncertainty, 1)

    @property
    def sandwich_se(self) -> dict[str, Any]:
        """Standard errors clustered by individual, which allow for a wrong error model."""
        return by_name(self.dm.model, self._sandwich(), 1)

    def _sandwich(self) -> Wald:
        if not isinstance(self.uncertainty, Profiled):
            raise InputError("Draws have no sandwich standard errors. Fit by an optimiser.")
        return self.uncertainty.sandwich.wald()

    @property
    def transformed_params(self) -> dict[str, Any]:
        """The estimates on their declared scales."""
        coordinates = self.dm.model.fixed_effects.coordinates()
        point = coordinates.forward(self.uncertainty.elements()[0])
        return coordinates.split(np.clip(point, -coordinates.clamp, coordinates.clamp))

    @property
    def nobs(self) -> int:
        return self.dm.nobs

    @property
    def objective(self) -> float:
        """What was minimised: the negative log-likelihood or log-posterior. NaN for draws."""
        return self.estimate.value if isinstance(self.estimate, Optimum) else math.nan

    @cached_property
    def loglik(self) -> float:
        """The log-likelihood at the optimum, with every constant. NaN for draws."""
        found = self.estimate
        if isinstance(found, Optimum) and not found.objective.is_likelihood:
            return found.objective.log_likelihood(found.point)
        return -self.objective

    @property
    def degrees_of_freedom(self) -> float:
        """For a maximum of the likelihood, the free parameters less the flat directions."""
        found = self.estimate
        if isinstance(found, Optimum) and found.objective.is_likelihood:
            return len(found.point) - found.flat.shape[1] - len(found.held)
        return math.nan

    @property
    def aic(self) -> float:
        return 2 * self.degrees_of_freedom - 2 * self.loglik

    @property
    def bic(self) -> float:
        return math.log(self.nobs) * self.degrees_of_freedom - 2 * self.loglik

    @property
    def starts(self) -> pd.DataFrame:
        """For `Multistart`, each search from best to worst: its `objective`, the number of its
        `optimum` (0 if it failed, with the `problem`), and its estimates."""
        if not isinstance(self.estimate, Optimum) or self.estimate.starts is None:
            raise InputError(
                "This fit had one start of yours. See `fit.optima`, or use nl.Multistart."
            )
        return self.estimate.starts.copy()

    @property
    def optima(self) -> pd.DataFrame:
        """Each distinct optimum that the search found, and how many `starts` reached it."""
        if not isinstance(self.estimate, Optimum):
            raise InputError("Draws have no optima. Fit by an optimiser, such as MAP().")
        return report.optima(self.estimate)

    def conf_int(
        self,
        names: str | Iterable[str] | None = None,
        level: float = 0.95,
        method: str | None = None,
    ) -> pd.DataFrame:
        """Intervals for parameters, their elements and named quantities, with each end's status.

        `method` is "profile" (the default), "wald" or "sandwich" for an optimum, and "quantile" for
        draws. The middle two are symmetric on the declared scale, and mislead where the likelihood
        is not.
        """
        check_fraction("level", level)
        return self.uncertainty.intervals(select(self.dm.model, names), level, method)

    def profile(self, name: str, level: float = 0.95) -> Profile:
        """The objective, minimised over all else, along one parameter, element or quantity."""
        check_fraction("level", level)
        if not isinstance(self.uncertainty, Profiled):
            raise InputError("Draws have no profile. Use conf_int(), or fit by MLE() or MAP().")
        targets = select(self.dm.model, name)
        if len(targets) != 1:
            raise InputError(f"Choose one to profile: {listing(t.name for t in targets)}.")
        return self.uncertainty.profile(targets[0], level)

    def derive(
        self, function: Callable, level: float = 0.95, method: str | None = None
    ) -> pd.DataFrame:
        """Any function of the parameters, with its `se` and the columns of `conf_int`.

        Its arguments name parameters or named quantities, as in ``lambda a, k: a * k / 4``, or it
        takes them all as one dict. It returns a number, an array, or a dict of these.
        """
        check_fraction("level", level)
        model = self.dm.model
        targets = of_function(model, function, self.uncertainty.choose(None))
        table = self.uncertainty.intervals(targets, level, method)
        source = self._sandwich() if method == "sandwich" else self.uncertainty
        table.insert(1, "se", source.summarise(Scalars(targets, model.fixed_effects.size))[1])
        return table

    def predict(
        self,
        frame: pd.DataFrame | None = None,
        interval: str = "curve",
        *,
        outcome: str | None = None,
        level: str = "individual",
        probability: float = 0.95,
        method: str | None = None,
    ) -> pd.DataFrame:
        """`estimate`, `lower`, `upper` and the ends' statuses for each row of `frame`, by default
        the fitted data.

        Parameters
        ----------
        interval
            "curve" for the mean itself, or "observation" for a new measurement.
        outcome
            An outcome, whose mean before any censoring is predicted, or a named quantity.
        level
            With random effects, "individual" uses each known level's own, and "population" puts
            them at their median, as for any unseen level. A column `level` says which was used.
            An observation interval then includes the variation between levels.
        method
            For an optimum, "profile" (the default) reads the band from the likelihood region, and
            "wald" is the delta method, which is quicker and misleads on weak data.
        """
        if not isinstance(level, str):
            raise InputError(
                f"For a {level!r} interval, pass `probability=`; `level` picks effects."
            )
        check_choice("level", level, ["individual", "population"])
        check_choice("interval", interval, ["curve", "observation"])
        check_fraction("probability", probability)
        return prediction.predict(
            self.dm, self.uncertainty, frame, outcome, interval, probability, level, method
        )

    def simulate(self, random_seed: Any = None) -> pd.DataFrame:
        """New data, as from `DataModel.simulate`, at the estimates or at one random draw."""
        generator = generator_of(random_seed)
        return next(simulations(self.dm, self.uncertainty.choose(generator), generator))

    def residuals(
        self, outcome: str | None = None, *, level: str = "individual", random_seed: Any = 0
    ) -> pd.DataFrame:
        """Quantile residuals (Dunn and Smyth 1996): standard normal if the model is right.

        For each row: `outcome`, `observed`, `predicted`, `raw` (their difference), `pit` (the
        distribution function at the observation) and `residual` (its normal quantile). Discrete
        and censored values are randomised over their probability. With random effects, `level` is
        "individual" or "population".
        """
        from pmnl.analysis.diagnostics import residuals

        return residuals.table(self.dm, self.uncertainty, outcome, level, random_seed)

    def posterior_predictive(self, draws: int = 500, random_seed: Any = None) -> DataTree:
        """`idata` with replicated data in a ``posterior_predictive`` group, for ArviZ's checks."""
        from pmnl.fit import predictive

        return predictive.posterior(self.dm, self.uncertainty, self.idata, draws, random_seed)

    def save(self, path: str | os.PathLike, *, columns: Any = None) -> None:
        """Write one netCDF file, which ArviZ can open and `load_fit` restores.

        It holds the data's index, the columns that the fit reads, and any further `columns`: a
        list of names, or "all". A file already there is replaced, but only by a whole one.
        """
        from pmnl.storage import saving

        saving.save(path, self.dm, self.method, self.estimate, self.uncertainty, columns)

    @property
    def random_effects(self) -> dict[str, pd.DataFrame]:
        """For each random effect, or element of one, a table by level.

        `estimate` is the conditional mode and `sd` its conditional SD, or the posterior mean and
        SD. `shrinkage` is the share of a new level's variance that the level's data leave: near 1,
        the estimate says little about that level.
        """
        return effects.by_level(self.dm, self.uncertainty)

    def marginal_likelihood(self, samples: int | None = None, random_seed: Any = 0) -> Sampled:
        """The true log-likelihood at the estimates by importance sampling: `loglik`, and its Monte
        Carlo `se`. By default `samples` is 4,000, or fewer on large data."""
        found = self.estimate
        if not isinstance(found, Optimum) or self.dm.effects is None:
            raise InputError("Only a fit by Laplace, FOCEI or quadrature has an integral to check.")
        if samples is not None:
            check_count("samples", samples, _FEWEST_SAMPLES)
        return found.conditional().log_likelihood(samples, generator_of(random_seed))

    def loo(self) -> LOO:
        """Leave-one-out cross-validation of a posterior: by row or, in a Markov or mixed model, by
        individual, with the random effects integrated out."""
        from pmnl.analysis.diagnostics.leave_out import leave_out

        if isinstance(self.estimate, Optimum):
            raise InputError("LOO needs draws. Fit by MCMC(), or use nl.cross_validate.")
        return leave_out(self.estimate)[0]

    def state_probabilities(
        self, frame: pd.DataFrame | None = None, *, outcome: str | None = None
    ) -> pd.DataFrame:
        """For a Markov outcome, each state's probability at each row, given all of the individual's
        observations in `frame` (by default the fitted data). Rows with no value are forecasts."""
        return states.probabilities(
            self.dm, effects.with_effects(self.dm, self.uncertainty), frame, outcome
        )

    def most_likely_states(
        self, frame: pd.DataFrame | None = None, *, outcome: str | None = None
    ) -> pd.Series:
        """The Viterbi path of each individual, at the estimates."""
        return states.best_path(
            self.dm, effects.with_effects(self.dm, self.uncertainty), frame, outcome
        )

    @property
    def idata(self) -> DataTree:
        """The fit as an ArviZ ``DataTree``; an optimum is a single draw."""
        return self._idata.copy(deep=True)

    @cached_property
    def _idata(self) -> DataTree:
        return inference_data.build(self.dm, self.estimate, self.uncertainty)

    def prior_sensitivity(self) -> pd.DataFrame:
        """ArviZ's power-scaling sensitivity of each posterior to the prior and the likelihood.

        A value above 0.05 is sensitive (Kallioinen et al. 2023). A uniform prior does not change
        when raised to a power; the status ``prior`` in `conf_int` speaks for those.
        """
        if isinstance(self.estimate, Optimum):
            raise InputError("Prior sensitivity needs draws. Fit by MCMC(), or use nl.compare.")
        return inference_data.power_scaling(self.dm, self.estimate)

    def summary(self) -> Summary:
        """The verdict, then the estimates with 95% intervals."""
        return deepcopy(self._report.summary)

    @cached_property
    def _report(self) -> report.Report:
        plain = report.summarise(self.method, self.estimate, self.uncertainty, self.criteria())
        if self.dm.effects is None:
            return plain
        check = self.marginal_likelihood() if self.estimate.objective.approximation else None
        return report.add_effects(plain, self.dm, self.random_effects, self.loglik, check)

    def criteria(self) -> dict[str, float]:
        """The objective, log-likelihood, AIC and BIC, each where it is defined."""
        values = {
            "objective": self.objective,
            "loglik": self.loglik,
            "AIC": self.aic,
            "BIC": self.bic,
        }
        return {name: value for name, value in values.items() if not math.isnan(value)}


def check_fit(fit: Any) -> None:
    if not isinstance(fit, Fit):
        raise InputError(f"Expected one Fit, from nl.fit_model, not {type(fit).__name__}.")
