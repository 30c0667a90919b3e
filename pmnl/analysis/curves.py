"""Functions of the parameters with one result for each row."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from pmnl.backend.expressions import Expr
from pmnl.backend.rows import row_function
from pmnl.likelihood.centres import unwrapped
from pmnl.likelihood.expectation import rules
from pmnl.likelihood.law import Law
from pmnl.likelihood.lift import Lift


class Curve:
    """An expression of parameters and covariates, at `count` rows."""

    def __init__(self, expression: Expr, lift: Lift, data: dict[int, np.ndarray], count: int):
        self.expression, self.lift, self.data, self.count = expression, lift, data, count
        self._function = row_function((expression,), lift.size)

    def part(self, span: Any) -> "Curve":
        data = {k: column[span] for k, column in self.data.items()}
        count = len(range(self.count)[span] if isinstance(span, slice) else span)
        return Curve(self.expression, self.lift.part(span), data, count)

    def __call__(self, natural: np.ndarray) -> np.ndarray:
        return self._function(self.lift(natural.T[..., None]), self.data, self.count)[0]

    def slopes(self, natural: np.ndarray, rates: np.ndarray) -> np.ndarray:
        at, along = self.lift(natural[:, None]), self.lift(rates.T[..., None])
        return self._function.slopes(at, along, self.data, self.count)[0]


@dataclass
class IntegratedMean:
    """The mean of an outcome for which PyMC has no formula."""

    law: Law
    most_points: ClassVar[int] = 200

    def __post_init__(self) -> None:
        self.count, self.lift = len(self.law.rows), self.law.lift

    def part(self, span: slice) -> "IntegratedMean":
        return replace(self, law=self.law.part(span))

    def __call__(self, natural: np.ndarray) -> np.ndarray:
        law = self.law.part(np.tile(np.arange(self.count), len(natural)))
        means = np.empty(len(law.rows))
        local = self.lift(natural.T[..., None])
        local = np.broadcast_to(local, (*local.shape[:2], self.count)).reshape(len(local), -1)
        for span, _, values, masses in rules(law, local):
            means[span] = (values * masses).sum(axis=0)
        return means.reshape(len(natural), self.count)

    def slopes(self, natural: np.ndarray, rates: np.ndarray) -> np.ndarray:
        """The covariance of the value with its score."""
        slopes = np.empty((len(rates), self.count))
        for span, law, values, masses in rules(self.law, natural[:, None]):
            scores = law.scores(natural[:, None], rates.T[..., None, None], values)
            slopes[:, span] = (scores * masses * (values - (values * masses).sum(0))).sum(axis=1)
        return slopes


def outcome_mean(law: Law, column: int) -> Curve | IntegratedMean:
    """The mean of one column of an outcome, before any censoring."""
    mean = law.outcome.mean()
    if mean is None:
        return IntegratedMean(law)
    expression = unwrapped(mean[column])
    return Curve(expression, law.lift, law.bind((expression,))[1], len(law.rows))
