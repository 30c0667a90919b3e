"""Maximum likelihood."""

from dataclasses import dataclass

from pmnl.errors import check_count
from pmnl.estimators.base import Method, Optimum, Values
from pmnl.estimators.optimiser import MAX_ITERATIONS, minimise
from pmnl.likelihood.data_model import DataModel
from pmnl.likelihood.objective import Objective


@dataclass(frozen=True, kw_only=True)
class MLE(Method):
    """Maximise the likelihood within `lower` and `upper`. Priors and their supports are dropped.

    The maximum is the one that Newton's method reaches from the start values; a likelihood with
    several maxima may have a higher one elsewhere.
    """

    max_iterations: int = MAX_ITERATIONS

    def __post_init__(self) -> None:
        check_count("max_iterations", self.max_iterations)

    def estimate(self, dm: DataModel, start: Values, constants: Values) -> Optimum:
        self.refuse_effects(dm)
        objective = Objective(dm, priors=False, constants=constants)
        return minimise(objective, objective.starting_point(start), self.max_iterations)
