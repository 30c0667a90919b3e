"""Functions of the parameters with one result for each row."""

from typing import Any, Protocol

import numpy as np

from pmnl.backend.expressions import Expr
from pmnl.backend.rows import row_function
from pmnl.outcomes.data import take
from pmnl.outcomes.gather import Gather


class Function(Protocol):
    """`count` numbers that depend on the natural elements."""

    count: int

    def part(self, span: Any) -> "Function": ...

    def __call__(self, natural: np.ndarray) -> np.ndarray:
        """Take shape (points, elements) to (points, count)."""

    def slopes(self, natural: np.ndarray, rates: np.ndarray) -> np.ndarray:
        """At one point, take directions of shape (directions, elements) to (directions, count)."""


class Curve:
    """An expression of parameters and covariates, at `count` rows."""

    def __init__(self, expression: Expr, gather: Gather, data: dict[int, np.ndarray], count: int):
        self.expression, self.gather, self.data, self.count = expression, gather, data, count
        self._function = row_function((expression,), gather.size)

    def part(self, span: Any) -> "Curve":
        data = take(self.data, span)
        count = len(range(self.count)[span] if isinstance(span, slice) else span)
        return Curve(self.expression, self.gather.part(span), data, count)

    def __call__(self, natural: np.ndarray) -> np.ndarray:
        return self._function(self.gather(natural.T[..., None]), self.data, self.count)[0]

    def slopes(self, natural: np.ndarray, rates: np.ndarray) -> np.ndarray:
        at, along = self.gather(natural[:, None]), self.gather(rates.T[..., None])
        return self._function.slopes(at, along, self.data, self.count)[0]
