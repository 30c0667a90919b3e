"""A compiled kernel for rows that read an operation which steps through a block's rows in order.

Such an operation, like an ODE's solution, takes a *stop* from the data and inputs from the slots.
Its origin's ``native(last, stops)`` gives a C function ``f(plan, given, results)``, its plan, and
the number of results for each stop. The plan's entries at `SPAN` say which stops to do.
"""

from functools import lru_cache

import numpy as np

from pmnl.backend import operations as ops
from pmnl.backend.expressions import DATA, Expr, ordered, substitute, variable
from pmnl.backend.kernel import Blocks, Kernel

SPAN = 6
_FIRST = 2_000_000  # results stand in as data inputs, at positions that no column reaches
_STRIDE = 1_000_000


def _is_stepped(node: Expr) -> bool:
    if not hasattr(node.op.origin, "native"):
        return False
    stop, *inputs = node.args
    return stop.op is ops.INPUT and not any(each.depends & DATA for each in inputs)


class SteppingKernel(Kernel):
    """Before each block's rows, it has every such operation write the results that they read."""

    def __init__(self, outputs: tuple[Expr, ...], slot_count: int):
        nodes = [node for node in ordered(outputs) if _is_stepped(node)]
        self._last = {(x.op, x.args): x.value for x in sorted(nodes, key=lambda x: x.value)}
        first = {call: _FIRST + k * _STRIDE for k, call in enumerate(self._last)}
        results = {x: variable(DATA, first[x.op, x.args] + x.value) for x in nodes}
        super().__init__(substitute(outputs, results), slot_count)
        self.given = tuple(each for _, arguments in self._last for each in arguments[1:])

    def _read(self, column: int) -> str:
        if column < _FIRST:
            return super()._read(column)
        k, result = divmod(column - _FIRST, _STRIDE)
        return f"results{k}[(task[ranks{k} + row] - start) * size{k} + {result}]"

    def _before_rows(self, given: list[str]) -> list[str]:
        lines = ["start, at = bounds[block], 6", "count = bounds[block + 1] - start"]
        names = iter(given)
        for k, (_, (stop, *inputs)) in enumerate(self._last):
            fields = [super()._read(stop.value), *(next(names) for _ in inputs)]
            lines += [
                f"size{k}, ranks{k} = task[at + 1], at + 3 + task[at + 2]",
                "plan = np.empty(task[at + 2], np.int64)",
                "for i in range(len(plan)):",
                "    plan[i] = task[at + 3 + i]",
                f"plan[{SPAN}], plan[{SPAN + 1}] = 0, count",
                f"given, results{k} = np.empty(count * {len(fields)}), np.empty(count * size{k})",
                "for row in range(start, start + count):",
                f"    place = (task[ranks{k} + row] - start) * {len(fields)}",
                *(f"    given[place + {j}] = {field}" for j, field in enumerate(fields)),
                "call_kernel(task[at], np.int64(plan.ctypes.data), np.int64(given.ctypes.data),"
                f" np.int64(results{k}.ctypes.data))",
                "plan[0] = np.int64(given[0])  # keeps both alive until here",
                f"at = ranks{k} + rows",
            ]
        return lines

    def task(self, blocks: Blocks, first: int, last: int) -> np.ndarray:
        """Then for each operation: its function, two sizes, its plan, and each row's turn."""
        parts = [super().task(blocks, first, last)]
        owners = np.repeat(np.arange(blocks.count), np.diff(blocks.bounds))
        for (operation, arguments), result in self._last.items():
            stops = blocks.columns[arguments[0].value]
            address, plan, size = operation.origin.native(result, stops)
            ranks = np.argsort(np.lexsort([stops, owners]))
            parts += [np.array([address, size, len(plan)]), plan, ranks]
        return np.concatenate(parts).astype(np.int64)


@lru_cache(maxsize=64)
def for_c(kernel: Kernel) -> Kernel:
    """A kernel with the same sums that, if possible, has a compiled form."""
    if kernel.program.compilable or type(kernel) is not Kernel:
        return kernel
    return SteppingKernel(kernel.program.outputs, kernel.slot_count)
