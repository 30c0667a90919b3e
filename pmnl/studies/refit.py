"""A fit's settings, applied again to other data."""

from dataclasses import dataclass

import numpy as np

from pmnl.analysis.wald import Wald
from pmnl.estimators.base import Method, Values
from pmnl.fit.fit import Fit
from pmnl.fit.fitting import check_request, fit_model
from pmnl.likelihood.data_model import DataModel


def _forget(start: dict, found: Wald) -> None:
    """Take out what is at infinity, which no search would leave, and learned weights, which would
    remember the rows that they were fitted to. The rest keep a refit near the same optimum."""
    coordinates = found.coordinates
    afresh = np.isinf(found.extended) | coordinates.redundant
    afresh[[limit.coordinate for limit in found.limits if limit.path is not None]] = True
    owners = np.array(coordinates.owners)
    for name in dict.fromkeys(owners[afresh]):
        del start[name]
        if (coordinates.elements[owners == name] >= 0).all():
            kept = coordinates.elements[(owners == name) & ~afresh]
            start |= {coordinates.fixed.element_names[k]: found.natural[k] for k in kept}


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
        start = fit.params
        if isinstance(fit.uncertainty, Wald):
            _forget(start, fit.uncertainty)
        return cls.checked(fit.dm, fit.method, start, fit.estimate.objective.constants)

    def __call__(self, dm: DataModel, seed: int) -> Fit | None:
        """None if it did not converge, of which it has then warned."""
        fit = fit_model(dm, self.method.seeded(seed), self.start, self.constants)
        return fit if fit.converged else None
