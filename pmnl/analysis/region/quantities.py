"""Named quantities and the rows of a prediction, as functions whose range a region can give."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from pmnl.backend import operations as ops
from pmnl.backend.composite import Composite
from pmnl.backend.derivatives import gradient, upper_hessian
from pmnl.backend.expressions import PARAMETER, Expr, apply, variables
from pmnl.backend.program import Program, program
from pmnl.backend.rows import row_function
from pmnl.backend.work import spend
from pmnl.errors import InputError
from pmnl.likelihood.objective import Objective
from pmnl.outcomes.curves import Curve, Function

_WORK_OF_A_CALL = 2e-4  # seconds, for Python's part in a function that is no expression
_CURVED_UP_TO = 30  # coordinates, past which a row's Hessian is not worth printing


def unwrapped(expression: Expr, ends: tuple[float, float]) -> tuple[Expr, Any]:
    """Split off a last step that confines the value, so that the profile runs on the whole line.

    Gives the rest, and that step as a function, or None.
    """
    if expression.op is ops.EXP and ends == (0, 1):  # a probability, whose logarithm stops at 0
        (log,) = expression.args
        expression = apply(ops.SIGMOID, log - apply(ops.LOG1MEXP, log))
    if expression.op in (ops.EXP, ops.SIGMOID):
        return expression.args[0], np.errstate(all="ignore")(expression.op.function)
    return expression, None


def _empty(points: np.ndarray, which: np.ndarray, order: int) -> list[np.ndarray]:
    shape, size = np.broadcast_shapes(points.shape[:-1], which.shape), points.shape[-1]
    return [np.zeros((*shape, *[size] * k)) for k in range(order + 1)]


class Expressions:
    """Expressions of the coordinates."""

    coordinates, is_costly = None, False

    def __init__(self, expressions: Sequence[Expr], is_log: Sequence[bool], size: int):
        self._functions = [Composite(expression, [], (), size) for expression in expressions]
        self.count, self.is_log = len(expressions), np.array(is_log, bool)

    def __call__(self, points: np.ndarray, which: np.ndarray, order: int) -> list[np.ndarray]:
        results = _empty(points, which, order)
        points = np.broadcast_to(points, (*results[0].shape, points.shape[-1]))
        for k in np.unique(which):
            own = np.broadcast_to(which == k, results[0].shape)
            for whole, part in zip(results, self._functions[k](points[own], order), strict=True):
                whole[own] = part
        return results


@lru_cache(maxsize=64)
def _derivatives(expression: Expr, size: int, order: int) -> tuple[Program, np.ndarray]:
    sources = variables(PARAMETER, size)
    first = gradient(expression, sources) if order else ()
    second = upper_hessian(first, sources) if order == 2 and size <= _CURVED_UP_TO else {}
    pairs = np.array(list(second), int).reshape(-1, 2).T
    return program((expression, *first, *second.values())), pairs


class Rows:
    """A function with a result for each row, at some of its rows, with any random effects at their
    median. One confined to `ends` is taken on the log or logit scale, which `natural` undoes."""

    coordinates = None

    def __init__(
        self, objective: Objective, function: Function, rows: np.ndarray, ends: tuple[float, float]
    ):
        self._objective, self._function, self._rows = objective, function, rows
        self.count, self._low, self._high = len(rows), *ends
        self._expression, self._last_step = None, None
        if isinstance(function, Curve):
            restated = objective.restate((function.expression,))[0]
            self._expression, self._last_step = unwrapped(restated, ends)
        self.is_costly = self._expression is None
        self.is_log = np.full(self.count, self._last_step is not None or np.isfinite(self._low))

    def at(self, chosen: np.ndarray) -> "Rows":
        return Rows(self._objective, self._function, self._rows[chosen], (self._low, self._high))

    @np.errstate(all="ignore")
    def natural(self, values: np.ndarray) -> np.ndarray:
        if self._last_step is not None or np.isinf(self._low):
            return self._last_step(values) if self._last_step else values
        if np.isinf(self._high):
            return self._low + np.exp(values)
        return self._low + (self._high - self._low) / (1 + np.exp(-values))

    def _by_expression(self, points: np.ndarray, which: np.ndarray, order: int) -> list[np.ndarray]:
        assert isinstance(self._function, Curve) and self._expression is not None
        size, shape = points.shape[-1], np.broadcast_shapes(points.shape[:-1], which.shape)
        function, (i, j) = _derivatives(self._expression, size, order)
        data = {k: column[self._rows[which]] for k, column in self._function.data.items()}
        out = np.moveaxis(function(shape, np.moveaxis(points, -1, 0), data), 0, -1)
        results = [out[..., 0], out[..., 1 : 1 + size]][: order + 1]
        if order == 2:
            results.append(np.zeros((*shape, size, size)))
            results[2][..., i, j] = results[2][..., j, i] = out[..., 1 + size :]
        return results

    def _at_point(self, point: np.ndarray, which: np.ndarray, order: int) -> list[np.ndarray]:
        coordinates, effects = self._objective.coordinates, self._objective.dm.effects
        natural, part = coordinates.backward(point), self._function.part(self._rows[which])
        natural = effects.long(natural) if effects else natural
        spend(_WORK_OF_A_CALL * (1 + 2 * len(point) * (order > 0)))
        if not order:
            return [part(natural[None])[0]]
        # Short rates, as some functions take differences along them.
        steps = 1e-2 * np.where(coordinates.has_units & (point != 0), np.abs(point), 1.0)
        rates = row_function(coordinates.natural, len(point)).jacobian(point).T * steps[:, None]
        rates = np.pad(rates, ((0, 0), (0, len(natural) - rates.shape[1])))
        return [part(natural[None])[0], part.slopes(natural, rates).T / steps]

    def _one_by_one(self, points: np.ndarray, which: np.ndarray, order: int) -> list[np.ndarray]:
        results = _empty(points, which, order)
        which = np.broadcast_to(which, results[0].shape)
        for k, point in enumerate(points.reshape(len(points), -1)):
            try:
                for whole, part in zip(
                    results, self._at_point(point, np.ravel(which[k]), order), strict=False
                ):
                    whole[k] = part.reshape(whole[k].shape)
            except InputError:  # such as a sequence that these values cannot produce
                results[0][k] = np.nan
        return results

    @np.errstate(all="ignore")
    def __call__(self, points: np.ndarray, which: np.ndarray, order: int) -> list[np.ndarray]:
        evaluate = self._one_by_one if self._expression is None else self._by_expression
        results = evaluate(points, which, order)
        if self._last_step is not None or np.isinf(self._low):
            return results
        above, below = results[0] - self._low, self._high - results[0]
        results[0] = np.log(above) - (np.log(below) if np.isfinite(self._high) else 0.0)
        rate = (1 / above + 1 / below)[..., None]
        if order:
            results[1] = results[1] * rate
        if order == 2:
            bend = ((1 / below - 1 / above)[..., None] / rate * results[1])[..., None]
            results[2] = results[2] * rate[..., None] + bend * results[1][..., None, :]
        return results
