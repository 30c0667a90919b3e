"""Maximum likelihood."""

from dataclasses import dataclass

from pmnl.estimators.base import Optimiser, Optimum, Values
from pmnl.estimators.optimiser import minimise
from pmnl.likelihood.data_model import DataModel
from pmnl.likelihood.objective import Objective


@dataclass(frozen=True, kw_only=True)
class MLE(Optimiser):
    """Maximise the likelihood within `lower` and `upper`. Priors and their supports are dropped.

    By default the search is global, and among equal maxima the one nearest the start wins. With
    ``search="local"`` it finds the one that the start values lead to.
    """

    def estimate(self, dm: DataModel, start: Values, constants: Values) -> Optimum:
        self.refuse_effects(dm)
        objective = Objective(dm, priors=False, constants=constants)
        return minimise(
            objective, objective.starting_point(start), self.max_iterations, search=self.search
        )
