"""A system of differential equations, as expressions of its inputs, time, states and features.

The *inputs* are what the equations compute from parameters alone. A derivative by them is named by
its *index*: the inputs' numbers, in order, each as often as it is differentiated by.
"""

from collections.abc import Iterable
from functools import cached_property

from pmnl.backend.derivatives import jacobian
from pmnl.backend.expressions import DATA, PARAMETER, Expr, inputs_of, variable, variables

MOST_STATES = 100
Index = tuple[int, ...]

# The solver's own symbols are data inputs, at positions that no model's features reach.
_OWN, _STATES, _INFUSIONS, _SIDES, _COURSES = (1_000_000 + 100_000 * k for k in range(5))
# CLOCK is the size of the numbers that the time is computed from, and ENDS the next record's time.
# INSTANT is the least time to tell apart, which matters at time 0, where rounding sets none.
TIME, CLOCK, ENDS, INSTANT = variables(DATA, 4, _OWN)


def states(count: int) -> tuple[Expr, ...]:
    return variables(DATA, count, _STATES)


def infusions(count: int) -> tuple[Expr, ...]:
    """The rate at which doses flow into each state."""
    return variables(DATA, count, _INFUSIONS)


def side(latch: int) -> Expr:
    """The value that a latch holds."""
    return variable(DATA, _SIDES + latch)


def course(feature: int) -> tuple[Expr, ...]:
    """A feature's value at the end of a stretch, and its slope on the way there."""
    return variables(DATA, 2, _COURSES + 2 * feature)


def states_in(expressions: Iterable[Expr]) -> list[int]:
    return [k - _STATES for k in inputs_of(expressions, DATA) if _STATES <= k < _INFUSIONS]


def without(index: Index, k: int) -> Index:
    """The derivative that gives `index` when it is differentiated by input `k`."""
    return index[: index.index(k)] + index[index.index(k) + 1 :]


class System:
    """Holds, for each state in turn, the rates, initial values, lags and bioavailabilities.

    `read` are the states that the model's formulas use, and `tolerance` is relative.
    """

    def __init__(
        self,
        expressions: tuple[Expr, ...],
        inputs: int,
        names: tuple[str, ...],
        read: frozenset[int],
        tolerance: float,
    ):
        self.inputs, self.names, self.read, self.tolerance = inputs, names, read, tolerance
        count = self.count = len(names)
        self.rates, self.initial, self.lags, self.shares = (
            expressions[k * count :][:count] for k in range(4)
        )
        self.features = [k for k in inputs_of(expressions, DATA) if k < _OWN]
        # These inputs move the times at which doses start and stop.
        self.timing = set(inputs_of(self.lags + self.shares, PARAMETER))

    @cached_property
    def moved_by(self) -> list[set[int]]:
        """The inputs that each state can depend on."""
        pairs = zip(self.rates, self.initial, strict=True)
        found = [self.timing | set(inputs_of(pair, PARAMETER)) for pair in pairs]
        links = [(i, j) for i, rate in enumerate(self.rates) for j in states_in([rate])]
        for _ in range(self.count):
            for i, j in links:
                found[i] |= found[j]
        return found

    @cached_property
    def passive(self) -> set[int]:
        """States that nothing reads, and that act on the rates only in a constant proportion.

        Once such a state has died away it cannot come to matter again, as a depot cannot.
        """
        slopes = jacobian(self.rates, states(self.count))
        varying = {j for (_, j), slope in slopes.items() if slope.depends & DATA}
        return set(range(self.count)) - varying - self.read
