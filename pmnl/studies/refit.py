"""A fit's settings, applied again to other data."""

from dataclasses import dataclass, replace
from typing import Any

from pmnl.estimators.base import Method, Values
from pmnl.fit.fit import Fit, check_request, fit_model
from pmnl.likelihood.data_model import DataModel


def seeded(method: Any, seed: int) -> Any:
    """The method with a task's own seed, if it takes one."""
    takes_one = isinstance(method, Method) and hasattr(method, "random_seed")
    return replace(method, random_seed=seed) if takes_one else method


@dataclass(frozen=True)
class Refit:
    method: Method
    start: Values
    constants: Values

    @classmethod
    def checked(cls, dm: DataModel, method: Method, start: Values, constants: Values) -> "Refit":
        return cls(method, check_request(dm, method, start), constants)

    @classmethod
    def like(cls, fit: Fit) -> "Refit":
        """From its estimates, unless some are at a limit, which no search would leave."""
        endless = any(limit.path is not None for limit in getattr(fit.estimate, "limits", ()))
        start = None if endless else fit.params
        return cls.checked(fit.dm, fit.method, start, fit.estimate.objective.constants)

    def __call__(self, dm: DataModel, seed: int) -> Fit | None:
        """None if it did not converge, of which it has then warned."""
        fit = fit_model(dm, seeded(self.method, seed), self.start, self.constants)
        return fit if fit.converged else None
