"""The posterior part of a study: its method, its seed and its columns."""

from typing import Any

import numpy as np
import pandas as pd

from pmnl.analysis.targets import Scalars, select
from pmnl.errors import InputError
from pmnl.estimators.base import Draws, Method, Values
from pmnl.estimators.mcmc import MCMC
from pmnl.fit.fit import Fit
from pmnl.fit.fitting import check_request, fit_model
from pmnl.likelihood.data_model import DataModel

DEFAULT_SAMPLER = MCMC(ess=1000)


def root_seed(method: Any, random_seed: Any) -> Any:
    """The seed from which those of a study's fits are spawned."""
    own = method.random_seed if isinstance(method, Method) else None
    if own is not None and random_seed is not None:
        raise InputError("Give `random_seed` to the study or to its `posterior`, not to both.")
    return random_seed if own is None else own


def sample(dm: DataModel, method: Any, seed: int, start: Values, constants: Values) -> Fit:
    check_request(dm, method, start)
    fit = fit_model(dm, method.seeded(seed), start, constants)
    if not isinstance(fit.estimate, Draws):
        raise InputError(f"`posterior` must give draws, as nl.MCMC() does; {method!r} does not.")
    return fit


def draws_of(fit: Fit, names: list[str]) -> pd.DataFrame:
    """A column of draws for each element or named quantity, chain after chain."""
    assert isinstance(fit.estimate, Draws)
    size = fit.dm.model.fixed_effects.size
    function = Scalars(select(fit.dm.model, names), size)
    return pd.DataFrame(function(fit.estimate.natural.reshape(-1, size)), columns=names)


@np.errstate(all="ignore")
def describe(fit: Fit, names: list[str], level: float) -> pd.DataFrame:
    """Each name's posterior, with the least effective size and greatest R-hat of the whole fit.

    Both are NaN for draws that come from no chains.
    """
    assert isinstance(fit.estimate, Draws)
    draws = draws_of(fit, names)
    diagnostics = fit.estimate.diagnostics.reindex(columns=["ess_bulk", "ess_tail", "r_hat"])
    table = fit.conf_int(names, level).rename(columns={"estimate": "mean"})
    table.insert(1, "sd", draws.std())
    table.insert(2, "median", draws.median())
    return table.assign(
        ess=diagnostics[["ess_bulk", "ess_tail"]].min(skipna=False).min(skipna=False),
        r_hat=diagnostics["r_hat"].max(),
        converged=fit.converged,
    )
