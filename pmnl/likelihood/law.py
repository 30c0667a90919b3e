"""One outcome's distribution at some rows, as numbers: densities, draws, quantiles and means."""

from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from pmnl.backend.expressions import (
    DATA,
    PARAMETER,
    Expr,
    dependents,
    ordered,
    substitute,
    variable,
    variables,
)
from pmnl.backend.rows import RowFunction, row_function
from pmnl.data.table import Table
from pmnl.errors import InputError, ModelError
from pmnl.likelihood import quantiles
from pmnl.likelihood.counts import check_counts
from pmnl.likelihood.data_model import DataModel
from pmnl.likelihood.terms import Columns
from pmnl.models.outcome import LEFT, RIGHT, Outcome


def _apart_from(outputs: tuple[Expr, ...], value: Expr) -> tuple[tuple[Expr, ...], ...]:
    """The largest parts that do not involve `value`, and `outputs` with those as parameters."""
    varying = dependents(outputs, [value])
    arguments = (arg for node in ordered(outputs) if node in varying for arg in node.args)
    fixed = tuple(dict.fromkeys(arg for arg in arguments if arg.depends and arg not in varying))
    stand_ins = dict(zip(fixed, variables(PARAMETER, len(fixed)), strict=True))
    return fixed, substitute(outputs, stand_ins)


class Law:
    """The distribution of `outcome` at `rows` of the fitted data, or of another `table`.

    Methods take long or local vectors, shaped ``(elements, ..., 1 or rows)``, and values shaped
    ``(..., rows)``; a multivariate outcome's values have a first axis for its columns.
    """

    def __init__(
        self, dm: DataModel, outcome: Outcome, rows: np.ndarray, table: Table | None = None
    ):
        self.dm, self.outcome, self.rows, self.table = dm, outcome, rows, table
        self.lift = dm.lift(rows, table)
        self._data: dict[tuple, Columns] = {}
        self._whole: tuple[Law, Any] | None = None

    def part(self, chosen: Any) -> "Law":
        other = copy(self)
        other.rows, other.lift, other._data = self.rows[chosen], self.lift.part(chosen), {}
        other._whole = self, chosen
        return other

    def _columns(self, outputs: tuple[Expr, ...]) -> Columns:
        """A part may repeat rows, which a table cannot read, so it takes them from the whole."""
        if outputs not in self._data and self._whole is not None:
            whole, chosen = self._whole
            self._data[outputs] = {k: x[chosen] for k, x in whole._columns(outputs).items()}
        elif outputs not in self._data:
            data = self._data[outputs] = self.dm.columns(outputs, self.rows, self.table)
            table = self.table or self.dm.table
            check_counts(self.outcome, data, self.dm.features, table, self.rows)
        return self._data[outputs]

    def bind(self, outputs: tuple[Expr, ...], value: Any = None) -> tuple[RowFunction, Columns]:
        values = [] if value is None else value if self.outcome.value.ndim else [value]
        data = self._columns(outputs) | dict(enumerate(values, len(self.dm.features)))
        return row_function(outputs, self.lift.size), data

    def evaluate(
        self, outputs: Any, natural: np.ndarray, value: Any = None, generator: Any = None
    ) -> Any:
        function, data = self.bind(outputs, value)
        return function(self.lift(natural), data, len(self.rows), generator)

    def log_density(self, natural: np.ndarray, value: np.ndarray, censoring: int = 0) -> np.ndarray:
        return self.evaluate((self.outcome.log_density(censoring),), natural, value)[0]

    def scores(
        self, natural: np.ndarray, rates: np.ndarray, value: np.ndarray, censoring: int = 0
    ) -> np.ndarray:
        """Derivatives of the log-density, in the directions `rates`."""
        function, data = self.bind((self.outcome.log_density(censoring),), value)
        return function.slopes(self.lift(natural), self.lift(rates), data, len(self.rows))[0]

    @cached_property
    def has_cdf(self) -> bool:
        return self.outcome.log_cdf() is not None

    def of_value(self, output: Expr, natural: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """A function of the value. What that leaves unchanged, such as an ODE, is computed once."""
        position = len(self.dm.features)
        fixed, rest = _apart_from((output,), variable(DATA, position))
        held, function = self.evaluate(fixed, natural), row_function(rest, len(fixed))

        def result(value: np.ndarray) -> np.ndarray:
            value = np.floor(value) if self.outcome.discrete else value
            return function(held, {position: value}, len(self.rows))[0]

        return result

    def cdf(self, natural: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        (output,) = self.outcome.log_cdf() or ()
        log_cdf = self.of_value(output, natural)
        return lambda value: np.exp(log_cdf(value))

    def censoring(self, natural: np.ndarray, value: np.ndarray) -> np.ndarray:
        """1 or -1 where a value is at the lower or upper limit of ``pm.Censored``, else 0."""
        if (limits := self.outcome.limits()) is None:
            return np.zeros(value.shape, np.int8)
        low, high = self.evaluate(limits, natural)
        return np.select([value <= low, value >= high], [LEFT, RIGHT]).astype(np.int8)

    def quantile(self, natural: np.ndarray, level: np.ndarray) -> np.ndarray:
        shape, cdf = (*level.shape[:-1], len(self.rows)), self.cdf(natural)
        return quantiles.anywhere(cdf, level, shape, self.outcome.discrete)

    def mixed_quantile(
        self, natural: np.ndarray, weights: np.ndarray, level: np.ndarray
    ) -> np.ndarray:
        """Quantiles, shape (levels, rows), of the mixture over the parameters' second axis."""
        each = self.cdf(natural[:, :, None])

        @np.errstate(all="ignore")
        def cdf(value: np.ndarray) -> np.ndarray:
            chances = each(value)
            if not (undefined := np.isnan(chances)).any():
                return np.tensordot(weights, chances, 1)
            valid = np.tensordot(weights, ~undefined, 1)
            return np.tensordot(weights, np.nan_to_num(chances), 1) / valid * (valid > 0.5)

        # The mixture's quantiles lie near those of its heaviest members, which are cheap to find.
        members = np.argsort(-weights, kind="stable")[: 1 + len(weights) // 100]
        tail = np.minimum(level, 1 - level)
        ends = np.array([level - tail / 2, level + tail / 2])[:, None].repeat(len(members), 1)
        low, high = self.quantile(natural[:, members, None], ends)
        return quantiles.near(cdf, level, low.min(axis=0), high.max(axis=0), self.outcome.discrete)

    @cached_property
    def can_draw(self) -> bool:
        outputs = self.outcome.draw()
        return self.has_cdf or outputs is not None

    def draw(self, natural: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """Values, with a first axis for the columns."""
        name, outputs = self.outcome.name, self.outcome.draw()
        if not self.can_draw:
            raise ModelError(
                f"{name!r} cannot be simulated. Give its CustomDist `random=` or `dist=`."
            )
        if outputs is None:
            shape = (*natural.shape[1:-1], len(self.rows))
            drawn = self.quantile(natural, generator.uniform(size=shape))[None]
        else:
            try:
                drawn = self.evaluate(outputs, natural, generator=generator)
            except ValueError as error:
                if isinstance(error, InputError):
                    raise
                raise InputError(f"{name!r} cannot be drawn at these parameters: {error}") from None
        return drawn
