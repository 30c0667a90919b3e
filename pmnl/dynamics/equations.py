"""Print a system with its sensitivity equations.

Each stretch between two events is solved on s from 0 to 1, with ``t = start + s * span``. The start
and the span have derivatives like any state, which is all that an estimated lag needs.
"""

from pmnl.backend.derivatives import chain, directional
from pmnl.backend.expressions import (
    DATA,
    ONE,
    PARAMETER,
    ZERO,
    Expr,
    dependents,
    inputs_of,
    substitute,
    total,
    variable,
    variables,
)
from pmnl.backend.program import Listing
from pmnl.dynamics import records
from pmnl.dynamics.system import TIME, System, indices, states
from pmnl.errors import ModelError

MOST_EQUATIONS = 5000
# The function's context holds these, then the inputs, the infusion rates, the start and the span.
MODE, RECORD, FRACTION, UNIT, HEAD = range(5)
RATES, JACOBIAN, SETTINGS = range(3)  # the modes


def is_linear(system: System) -> bool:
    """Whether the coefficients depend on neither states nor time."""
    zeros = dict.fromkeys(states(system.count), ZERO)
    parts = [*system.jacobian.values(), *substitute(system.rates, zeros)]
    switched = any(
        node.op.boolean or node.op.name in ("floor", "ceil", "truncate", "sign")
        for node in dependents(system.rates, zeros)
    )
    return not switched and all(k < TIME.value for k in inputs_of(parts, DATA))


class Equations:
    """The source of ``kernel(context, y, out)``, for derivatives up to `order`.

    If `exact`, the rates are ``A y + unit * b``, so that they can be applied again and again.
    """

    def __init__(self, system: System, order: int, exact: bool):
        self.system, self.indices, count = system, indices(system.inputs, order), system.count
        if count * len(self.indices) > MOST_EQUATIONS:
            raise ModelError(
                f"{count} states with derivatives of order {order} by {system.inputs} values make "
                f"more than {MOST_EQUATIONS:,} equations. FOCEI needs a lower order than Laplace."
            )
        self._places: dict[Expr, str] = {}
        self._next: list[dict[Expr, Expr]] = [{} for _ in range(system.inputs)]
        for k, x in enumerate(variables(PARAMETER, system.inputs)):
            self._places[x], self._next[k][x] = f"context[{HEAD + k}]", ONE
        first, depth = HEAD + system.inputs + count, len(self.indices)
        y = [self._jet("y", k, count, system.moved_by[k]) for k in range(count)]
        start, span = (self._jet("context", first + k * depth, 1, system.timing) for k in (0, 1))
        time, unit = (
            start + self._read(f"context[{FRACTION}]") * span,
            self._read(f"context[{UNIT}]"),
        )
        here, between = {}, {TIME: time}
        for k in system.features:
            own, end, slope = (
                self._read(f"record[{records.FIELDS + 3 * k + i}]") for i in range(3)
            )
            elapsed = ZERO if exact else time - self._read(f"record[{records.TIME}]")
            here[variable(DATA, k)], between[variable(DATA, k)] = own, end + slope * elapsed
        between |= dict(zip(states(count), y, strict=True))
        slopes = dict(
            zip(system.jacobian, substitute(list(system.jacobian.values()), between), strict=True)
        )
        infused = [self._read(f"context[{first - count + k}]") for k in range(count)]
        rates = [a + b for a, b in zip(substitute(system.rates, between), infused, strict=True)]
        if exact:
            forcing = substitute(rates, dict.fromkeys(y, ZERO))
            terms = [
                [chain(x, y[j]) for (i, j), x in slopes.items() if i == k] for k in range(count)
            ]
            rates = [total(own) + unit * b for own, b in zip(terms, forcing, strict=True)]
        square = [span * slopes.get(divmod(k, count), ZERO) for k in range(count * count)]
        settings = substitute(system.settings, here)
        self._modes = [
            self._derivatives([span * rate for rate in rates]),
            square,
            [x for k in range(3) for x in self._derivatives(list(settings[k * count :][:count]))],
        ]

    def _read(self, place: str) -> Expr:
        if place not in self._places.values():
            self._places[variable(PARAMETER, len(self._places))] = place
        return next(x for x, own in self._places.items() if own == place)

    def _jet(self, array: str, offset: int, stride: int, moved_by: set[int]) -> Expr:
        """A value in memory, followed at `stride` by its derivatives."""
        entries = {}
        for index, position in self.indices.items():
            if moved_by.issuperset(index):
                entries[index] = variable(PARAMETER, len(self._places))
                self._places[entries[index]] = f"{array}[{offset + stride * position}]"
                for k in set(index):
                    lower = index[: index.index(k)] + index[index.index(k) + 1 :]
                    self._next[k][entries[lower]] = entries[index]
        return entries[()]

    def _derivatives(self, values: list[Expr]) -> list[Expr]:
        found: dict[tuple[int, ...], tuple[Expr, ...]] = {(): tuple(values)}
        for index in list(self.indices)[1:]:
            found[index] = directional(found[index[:-1]], self._next[index[-1]])
        return [x for part in found.values() for x in part]

    def source(self) -> str:
        lines = [
            "def kernel(context_address, y_address, out_address):",
            "    context, y = floats_at(context_address), floats_at(y_address)",
            f"    record, out = floats_at(np.int64(context[{RECORD}])), floats_at(out_address)",
        ]
        for mode, outputs in enumerate(self._modes):
            listing = Listing(outputs, compiled=True, guarded=True)
            if listing.functions:
                raise ModelError("The equations use an operation that cannot be compiled.")
            body = [f"{name} = {self._places[x]}" for x, name in listing.inputs]
            body += [text for _, text in listing.statements]
            body += [f"for k in range({len(outputs)}):", "    out[k] = 0.0"]
            body += [f"out[{k}] = {x}" for k, x in enumerate(listing.results) if x != "0.0"]
            lines += [f"    if context[{MODE}] == {mode}:", *(f"        {line}" for line in body)]
        return "\n".join([*lines, ""])
