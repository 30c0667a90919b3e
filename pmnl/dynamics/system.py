"""A system of differential equations as an operation of the backend.

Its arguments are a row's stop in a schedule, and the *inputs*: whatever the equations compute from
parameters alone. Its results are the states and their derivatives by the inputs, to any order. The
derivative of one result is another, so the chain rule needs nothing more.
"""

from functools import cache, lru_cache
from itertools import combinations_with_replacement
from typing import Any

from pmnl.backend.derivatives import jacobian
from pmnl.backend.expressions import (
    DATA,
    PARAMETER,
    ZERO,
    Expr,
    apply,
    inputs_of,
    ordered,
    substitute,
    variable,
    variables,
)
from pmnl.backend.operations import Operation
from pmnl.backend.sums import without_tables

MOST_STATES = 100
# Time and the states are data inputs at positions that no model's features reach.
_OWN = 1_000_000
TIME = variable(DATA, _OWN)


def states(count: int) -> tuple[Expr, ...]:
    return variables(DATA, count, _OWN + 1)


@cache
def indices(inputs: int, order: int) -> dict[tuple[int, ...], int]:
    """Number the derivatives up to `order`, lower orders first."""
    found = (c for k in range(order + 1) for c in combinations_with_replacement(range(inputs), k))
    return {index: position for position, index in enumerate(found)}


class System:
    """Equations in terms of `inputs` parameters, time, the states and features.

    `moved_by` says which inputs each state can depend on.
    """

    def __init__(self, expressions: tuple[Expr, ...], inputs: int):
        self.count, self.inputs = len(expressions) // 4, inputs
        self.rates, self.settings = expressions[: self.count], expressions[self.count :]
        self.jacobian = jacobian(self.rates, states(self.count))
        self.features = [k for k in inputs_of(expressions, DATA) if k < _OWN]
        # Lags and bioavailabilities move the times at which doses start and stop.
        self.timing = set(inputs_of(self.settings[self.count :], PARAMETER))
        own = zip(self.rates, self.settings, strict=False)
        self.moved_by = [self.timing | set(inputs_of(pair, PARAMETER)) for pair in own]
        for _ in range(self.count):
            for i, j in self.jacobian:
                self.moved_by[i] |= self.moved_by[j]
        self.operation = Operation("solve", self._function, several=True, origin=self)
        self._solvers: dict[int, Any] = {}

    def _key(self, result: int) -> tuple[tuple[int, ...], int]:
        position, order = result // self.count, 0
        while position >= len(indices(self.inputs, order)):
            order += 1
        return list(indices(self.inputs, order))[position], result % self.count

    def partial(self, node: Expr, argument: int) -> Expr:
        index, state = self._key(node.value)
        if argument - 1 not in self.moved_by[state]:
            return ZERO
        index = tuple(sorted((*index, argument - 1)))
        position = indices(self.inputs, len(index))[index]
        return apply(self.operation, *node.args, result=position * self.count + state)

    def _solver(self, last: int) -> Any:
        """One to the order that result number `last` needs."""
        from pmnl.dynamics.solver import Solver

        order = len(self._key(last)[0])
        if order not in self._solvers:
            self._solvers[order] = Solver(self, order)
        return self._solvers[order]

    def _function(self, *arguments: Any, last: int) -> Any:
        return self._solver(last)(*arguments)

    def native(self, last: int, stops: Any) -> tuple[int, Any, int]:
        """The solver as `backend.stepping` calls it."""
        return self._solver(last).native(int(stops[0]))


_system = lru_cache(maxsize=64)(System)


def solution(stop: Expr, expressions: list[Expr]) -> list[Expr]:
    """The states at `stop`, given their derivatives, initial values, lags and bioavailabilities."""

    def is_leaf(node: Expr) -> bool:
        return not node.depends & DATA

    spelled = without_tables(tuple(expressions))
    inputs = [node for node in ordered(spelled, is_leaf) if node.depends == PARAMETER]
    renamed = substitute(spelled, dict(zip(inputs, variables(PARAMETER, len(inputs)), strict=True)))
    system = _system(renamed, len(inputs))
    return [apply(system.operation, stop, *inputs, result=k) for k in range(system.count)]
