"""The best optimum from many start values."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pmnl.errors import InputError, check_count
from pmnl.estimators.base import Method, Optimum, Values
from pmnl.estimators.starts import spread_starts
from pmnl.likelihood.data_model import DataModel
from pmnl.likelihood.objective import Objective
from pmnl.runner import Result, check_jobs, run

MOST_STARTS = 100_000
_SAME = 2e-3  # in the objective: twice what the verdict on one search allows


@dataclass(frozen=True)
class _Search:
    method: Method
    dm: DataModel
    constants: Values

    def optimum(self, start: Values) -> Optimum:
        found = self.method.estimate(self.dm, start, self.constants)
        assert isinstance(found, Optimum)
        return found

    def __call__(self, start: Values, seed: int) -> tuple[float, str, np.ndarray]:
        found = self.optimum(start)
        natural = found.objective.coordinates.backward(found.point)
        return found.value, " ".join(found.problems), natural


def _table(results: list[Result], objective: Objective) -> pd.DataFrame:
    """A row for each start, from the best to the worst. Equal optima share a number."""
    blank = np.full(objective.fixed.size, np.nan)
    values, problems, natural = zip(
        *(r.value or (np.nan, r.problem, blank) for r in results), strict=True
    )
    table = pd.DataFrame({"objective": values, "optimum": 0, "problem": problems})
    number, level = 0, -np.inf
    for start, value in table["objective"][table["problem"] == ""].sort_values().items():
        if value > level + _SAME:
            number, level = number + 1, value
        table.loc[start, "optimum"] = number
    estimates = pd.DataFrame(np.array(natural), columns=objective.fixed.element_names)
    table = table.join(estimates.rename(columns=lambda k: k + "_" * (k in table))).rename_axis(
        "start"
    )
    # Within an optimum the order is the starts' own, as the values differ only by rounding.
    levels = table.groupby("optimum")["objective"].transform("min")
    return table.loc[
        levels.where(table["optimum"] > 0, table["objective"]).sort_values(kind="stable").index
    ]


@dataclass(frozen=True)
class Multistart(Method):
    """Run an optimising `method` from several starts, and keep the best optimum.

    The first start is the usual one. The others form a Latin hypercube around it, at reaches from a
    fifth of each value to tens of times it; every second one is drawn from the priors or between
    the bounds instead, where a parameter has them. No number of starts proves an optimum global:
    trust one that several starts reach.

    Parameters
    ----------
    ranges
        For any parameters or elements, the ``(low, high)`` that all other starts are spread over,
        evenly on the declared scale.
    n_jobs
        The number of processes. By default every core is used if the job proves long.
    """

    method: Method
    starts: int = 20
    _: KW_ONLY
    ranges: Mapping[str, Any] | None = None
    random_seed: int | None = None
    n_jobs: int | None = None
    progressbar: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.method, Method) or self.method.is_random:
            raise InputError(
                f"Multistart needs an optimiser, such as nl.MLE(), not {self.method!r}."
            )
        check_count("starts", self.starts, 2)
        if self.starts > MOST_STARTS:
            raise InputError(f"{self.starts:,} starts exceed the limit of {MOST_STARTS:,}.")
        if self.ranges is not None and not isinstance(self.ranges, Mapping):
            raise InputError(
                f"`ranges` must be a dict from names to (low, high), not {self.ranges!r}."
            )
        if self.random_seed is not None:
            check_count("random_seed", self.random_seed, 0)
        check_jobs(self.n_jobs)

    @property
    def name(self) -> str:
        return f"Multistart {self.method.name}"

    def estimate(self, dm: DataModel, start: Values, constants: Values) -> Optimum:
        objective = Objective(dm, self.method.priors, constants)
        generator, search = (
            np.random.default_rng(self.random_seed),
            _Search(self.method, dm, constants),
        )
        point = objective.starting_point(start)
        natural = spread_starts(objective, point, self.starts, self.ranges or {}, generator)
        free = objective.coordinates.free_parameters
        starts = [
            start,
            *(
                {k: v for k, v in objective.fixed.unflatten(n).items() if k in free}
                for n in natural[1:]
            ),
        ]
        results = run(
            search, starts, "Multistart", n_jobs=self.n_jobs, progressbar=self.progressbar
        )
        if all(result.error for result in results):
            raise results[0].error or AssertionError
        table = _table(results, objective)
        converged = table[table["optimum"] == 1]
        best = (converged if len(converged) else table).index[0]
        # Its search is repeated here, as a worker would otherwise send the data back with each one.
        return replace(search.optimum(starts[best]), starts=table)
