"""The mean of a distribution at each row, as a function of the parameters."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from pmnl.models.centres import unwrapped
from pmnl.outcomes.curves import Curve
from pmnl.outcomes.rows.expectation import rules
from pmnl.outcomes.rows.predictive import RowPredictive


@dataclass
class IntegratedMean:
    """The mean of an outcome for which PyMC has no formula."""

    predictive: RowPredictive
    most_points: ClassVar[int] = (
        200  # of a posterior's draws, as each takes an integral for each row
    )

    def __post_init__(self) -> None:
        self.count, self.gather = len(self.predictive.rows), self.predictive.gather

    def part(self, span: slice) -> "IntegratedMean":
        return replace(self, predictive=self.predictive.part(span))

    def __call__(self, natural: np.ndarray) -> np.ndarray:
        predictive = self.predictive.part(np.tile(np.arange(self.count), len(natural)))
        means = np.empty(len(predictive.rows))
        local = self.gather(natural.T[..., None])
        local = np.broadcast_to(local, (*local.shape[:2], self.count)).reshape(len(local), -1)
        for span, _, values, masses in rules(predictive, local):
            means[span] = (values * masses).sum(axis=0)
        return means.reshape(len(natural), self.count)

    def slopes(self, natural: np.ndarray, rates: np.ndarray) -> np.ndarray:
        """The covariance of the value with its score."""
        slopes = np.empty((len(rates), self.count))
        for span, predictive, values, masses in rules(self.predictive, natural[:, None]):
            scores = predictive.scores(natural[:, None], rates.T[..., None, None], values)
            slopes[:, span] = (scores * masses * (values - (values * masses).sum(0))).sum(axis=1)
        return slopes


def row_mean(predictive: RowPredictive, column: int) -> Curve | IntegratedMean:
    """The mean of one column of an outcome, before any censoring."""
    mean = predictive.outcome.mean()
    if mean is None:
        return IntegratedMean(predictive)
    return predictive.curve(unwrapped(mean[column]))
