"""The size that each coordinate must have to matter, from the graph and the data's own scales.

It is dimensional analysis by least squares on logarithms: the terms of a sum are alike in size, and
the argument of an exponential is near 1. A coordinate that is subtracted from a column, or compared
with one, is a location among that column's values.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pmnl.backend import operations as ops
from pmnl.backend.expressions import DATA, PARAMETER, Expr, dependents, ordered, variable
from pmnl.backend.program import program
from pmnl.likelihood.objective import Objective

_ROWS, _MOST_COORDINATES = 500, 200
_FROM_START, _FROM_LOG = 0.01, 0.1  # weights of the start's size, and of a logarithm's argument
_RADIANS = math.log(15.0)  # a wave is seen over a few cycles
_SUMS = {"add", "subtract", "maximum", "minimum", "less", "less_equal"}
_SATURATING = {"exp", "expm1", "sigmoid", "tanh", "arctan", "erf", "erfc", "log1p", "logaddexp"}
_POWERS = {"negate": 1.0, "abs": 1.0, "square": 2.0, "sqrt": 0.5}

# The logarithm of a size, as a sum of unknowns and known numbers with these coefficients. A key is
# a coordinate, a column with whether its size or its spread is meant, or None for the number 1.
Form = dict[int | tuple[Expr, bool] | None, float]
_CONSTANT = 1e-12  # a column's spread, as a share of its size, that is only rounding
_UNKNOWN = 0.9  # a size that owes this share to the start value is not known from the data


def _mix(*pairs: tuple[float, Form | None]) -> Form | None:
    mixed: Form = {}
    for weight, form in pairs:
        if form is None:
            return None
        for key, coefficient in form.items():
            mixed[key] = mixed.get(key, 0.0) + weight * coefficient
    return mixed


class _Analysis:
    """Equations for one expression, whose observed value is the column `value`."""

    def __init__(self, roots: tuple[Expr, ...], centre: Expr | None, value: Expr):
        self.equations: list[Form] = []
        self.logged: set[int] = set()
        self.locations: list[tuple[int, Expr, bool, bool]] = []  # coordinate, column, log, mirrored
        self.forms: dict[Expr, Form | None] = {}
        roots += () if centre is None else (centre,)
        self._observed = dependents(roots, [value])
        for node in ordered(roots, lambda node: not node.depends & PARAMETER):
            self.forms[node] = self._form(node)
        if centre is not None:
            self._equate(self.forms[centre], {(value, False): 1.0})

    def _equate(self, a: Form | None, b: Form | None, weight: float = 1.0) -> None:
        if form := _mix((weight, a), (-weight, b)):
            self.equations.append(form)

    def _sum(self, node: Expr) -> Form | None:
        column, other = sorted(node.args, key=lambda arg: arg.depends != DATA)
        own = [self.forms[arg] for arg in node.args]
        if node in self._observed and not (
            column.depends == DATA and column in self._observed and node.op is not ops.ADD
        ):
            return None  # the terms of a log-density need not be alike
        self._equate(own[0], own[1])
        if column.depends == DATA and (other.depends == PARAMETER or node in self._observed):
            is_log = other.op is ops.EXP
            if (z := other.args[0] if is_log else other).op is ops.INPUT:
                self.locations.append((z.value, column, is_log, node.op is ops.ADD))
            return {(column, node.op is not ops.ADD): 1.0}
        return _mix((0.5, own[0]), (0.5, own[1])) or own[0] or own[1]

    def _exponential(self, argument: Expr) -> Form:
        """In ``exp(z + ...)``, the coordinate z is itself the logarithm of a size."""
        terms = list(argument.args) if argument.op is ops.ADD else [argument]
        if z := next(
            (term for term in terms if term.op is ops.INPUT and term.depends == PARAMETER), None
        ):
            self.logged.add(z.value)
            terms.remove(z)
        for term in terms if z else [argument]:
            self._equate(self.forms.get(term), {})
        return {z.value: 1.0} if z else {}

    def _form(self, node: Expr) -> Form | None:
        if not node.depends:
            return (
                {None: math.log(abs(node.value))}
                if node.value and math.isfinite(node.value)
                else None
            )
        if not node.depends & PARAMETER:
            return None if node.op.boolean else {(node, False): 1.0}
        if node.op is ops.INPUT:
            return {node.value: 1.0}
        name, own = node.op.name, [self.forms[arg] for arg in node.args]
        if name in _SUMS:
            return self._sum(node)
        if name in ("multiply", "divide"):
            return _mix((1.0, own[0]), (1.0 if name == "multiply" else -1.0, own[1]))
        if name in _POWERS or (name == "power" and not node.args[1].depends):
            if (
                node in self._observed
                and name in ("square", "abs")
                and node.args[0].op is not ops.SUBTRACT
            ):
                self._equate(own[0], {})  # a standardised residual
            return _mix((_POWERS.get(name) or node.args[1].value, own[0]))
        if node in self._observed:
            return None
        if name == "power":
            self._equate(own[1], {})
            return own[0]
        if name == "exp":
            return self._exponential(node.args[0])
        if name in _SATURATING or name in ("sin", "cos"):
            self._equate(own[-1], {} if name in _SATURATING else {None: _RADIANS})
            return {}
        if name == "log" and node.depends & DATA:
            self._equate(own[0], {}, _FROM_LOG)
            return {}
        if name == "take":
            for form in own[2:]:
                self._equate(own[1], form)
        return own[1] or own[-1] if name in ("switch", "check", "take") else None


_analysis = lru_cache(maxsize=64)(_Analysis)


class Magnitudes(NamedTuple):
    """For each coordinate: the logarithm of its size, or its value if it is `logged`; whether the
    data say so; and for a location, the sorted values that it could take."""

    logs: np.ndarray
    logged: np.ndarray
    known: np.ndarray
    locations: dict[int, np.ndarray]


@lru_cache(maxsize=64)
def _system(
    analyses: tuple[_Analysis, ...], size: int
) -> tuple[np.ndarray, np.ndarray, list[list[Expr]]]:
    """The matrix that takes the known numbers and then the starts to the solution; which
    coordinates are logged; and each analysis's columns."""
    columns = [
        list(
            dict.fromkeys(
                [
                    *(k[0] for form in a.equations for k in form if isinstance(k, tuple)),
                    *(at[1] for at in a.locations),
                ]
            )
        )
        for a in analyses
    ]
    first, width = size + 1, size + 1 + 2 * sum(map(len, columns))
    rows = [np.zeros(width)]
    for analysis, own in zip(analyses, columns, strict=True):
        for form in analysis.equations:
            rows.append(row := np.zeros(width))
            for key, coefficient in form.items():
                at = (
                    size
                    if key is None
                    else key
                    if isinstance(key, int)
                    else first + 2 * own.index(key[0]) + key[1]
                )
                row[at] += coefficient
        first += 2 * len(own)
    left, right = np.split(np.array(rows), [size], axis=1)
    pull = _FROM_START**2 * np.eye(size)
    solution = np.linalg.solve(left.T @ left + pull, np.hstack([-left.T @ right, pull]))
    return solution, np.isin(np.arange(size), [k for a in analyses for k in a.logged]), columns


@np.errstate(all="ignore")
def magnitudes(objective: Objective, start: np.ndarray, effects: float = 0.0) -> Magnitudes:
    """With standardised `effects` of 1, their SDs get sizes too."""
    size, has_units = len(start), objective.coordinates.has_units
    value = variable(DATA, len(objective.dm.features))
    terms = objective.dm.terms if size <= _MOST_COORDINATES else []
    analyses = []
    for term in terms:
        centre = term.outcome.centre()
        if centre is not None and term.outcome.is_log_normal:
            centre = centre.args[0] if centre.op is ops.LOG else None
        analyses.append(
            _analysis(
                objective.restate(term.expressions, effects),
                centre and objective.restate((centre,), effects)[0],
                value,
            )
        )
    solution, logged, columns = _system(tuple(analyses), size)
    numbers = [np.ones(1)]
    locations: dict[int, np.ndarray] = {}
    for term, analysis, own in zip(terms, analyses, columns, strict=True):
        rows = slice(None, None, 1 + len(term.rows) // _ROWS)
        data = {k: column[rows] for k, column in term.data.items()}
        values = program(tuple(own))(term.rows[rows].shape, (), data)
        usable = np.isfinite(values)
        counts = np.maximum(usable.sum(1), 1)
        values = np.where(usable, values, (np.where(usable, values, 0.0).sum(1) / counts)[:, None])
        sizes, spreads = np.abs(values).mean(1), values.std(1)
        sizes = np.where(sizes > 0, sizes, 1.0)
        numbers.append(
            np.log(
                np.column_stack([sizes, np.where(spreads > _CONSTANT * sizes, spreads, sizes)])
            ).ravel()
        )
        for k, column, is_log, mirrored in analysis.locations:
            places = np.unique(values[own.index(column)])
            if mirrored:
                places = np.unique(np.abs(places) if is_log else np.append(places, -places))
            places = np.log(places[places > 0]) if is_log else places
            if len(places) > 1 and (is_log or not logged[k]):
                locations.setdefault(k, places)
    starts = np.where(logged, start, np.log(np.where(start == 0, 1.0, np.abs(start))))
    known = (solution[:, -size:].diagonal() < _UNKNOWN) & (logged | has_units) if size else logged
    logs = solution @ np.concatenate([*numbers, starts])
    return Magnitudes(np.where(known, logs, starts), logged, known, locations)
