"""A compiled kernel for rows that read an operation which steps through a block's rows in order.

Such an operation, like an ODE's solution, takes a *stop* from the data and inputs from the slots.
Its origin's ``native(wanted, stops)`` gives a C function ``f(plan, given, results)`` and its plan.
For each stop, that takes the stop and the inputs, and gives the results that are wanted. A plan
begins with the first stop to do, and the one after the last.
"""

from functools import lru_cache

import numpy as np

from pmnl.backend import operations as ops
from pmnl.backend.expressions import DATA, Expr, ordered, substitute, variable
from pmnl.backend.kernel import TASK_HEAD, Blocks, Kernel
from pmnl.backend.program import wanted_results

FIRST_STOP, LAST_STOP = range(2)  # of a plan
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
        self._wanted = wanted_results(nodes)
        first = {call: _FIRST + k * _STRIDE for k, call in enumerate(self._wanted)}
        results = {
            x: variable(DATA, first[x.op, x.args] + self._wanted[x.op, x.args].index(x.value))
            for x in nodes
        }
        super().__init__(substitute(outputs, results), slot_count)
        self.given = tuple(each for _, arguments in self._wanted for each in arguments[1:])

    def _read(self, column: int) -> str:
        if column < _FIRST:
            return super()._read(column)
        k, result = divmod(column - _FIRST, _STRIDE)
        return f"results{k}[(task[ranks{k} + row] - start) * size{k} + {result}]"

    def _before_rows(self, given: list[str]) -> list[str]:
        lines = [f"start, at = bounds[block], {TASK_HEAD}", "count = bounds[block + 1] - start"]
        names = iter(given)
        for k, ((_, (stop, *inputs)), wanted) in enumerate(self._wanted.items()):
            fields = [super()._read(stop.value), *(next(names) for _ in inputs)]
            lines += [
                "function, length, begins = task[at], task[at + 1], at + 2",
                f"size{k}, ranks{k} = {len(wanted)}, begins + length",
                "plan = np.empty(length, np.int64)",
                "for i in range(length):",
                "    plan[i] = task[begins + i]",
                f"plan[{FIRST_STOP}], plan[{LAST_STOP}] = 0, count",
                f"given, results{k} = np.empty(count * {len(fields)}), np.empty(count * size{k})",
                "for row in range(start, start + count):",
                f"    place = (task[ranks{k} + row] - start) * {len(fields)}",
                *(f"    given[place + {j}] = {field}" for j, field in enumerate(fields)),
                "call_kernel(function, np.int64(plan.ctypes.data), np.int64(given.ctypes.data),"
                f" np.int64(results{k}.ctypes.data))",
                "plan[0] = np.int64(given[0])  # keeps both alive until here",
                f"at = ranks{k} + rows",
            ]
        return lines

    def task(self, blocks: Blocks, first: int, last: int) -> np.ndarray:
        """Then for each operation: its function, its plan's length, its plan, each row's turn."""
        parts = [super().task(blocks, first, last)]
        owners = np.repeat(np.arange(blocks.count), np.diff(blocks.bounds))
        for (operation, arguments), wanted in self._wanted.items():
            stops = blocks.columns[arguments[0].value]
            address, plan = operation.origin.native(wanted, stops)
            ranks = np.argsort(np.lexsort([stops, owners]))
            parts += [np.array([address, len(plan)]), plan, ranks]
        return np.concatenate(parts).astype(np.int64)


@lru_cache(maxsize=64)
def for_c(kernel: Kernel) -> Kernel:
    """A kernel with the same sums that, if possible, has a compiled form."""
    if kernel.program.compilable or type(kernel) is not Kernel:
        return kernel
    return SteppingKernel(kernel.program.outputs, kernel.slot_count)
