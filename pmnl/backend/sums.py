"""The sum of one expression over rows of data, with its derivatives.

The expression is cut in three. Whatever uses parameters alone (the *shared* values) is left to the
caller. Whatever uses data alone is computed once. The rest is a kernel, which sees the shared
values through *slots*. A slot is one shared value, or one that a row picks from a table, as in
``a[treatment]``; rows are sorted into blocks that pick alike, so a table's length costs nothing.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from pmnl.backend import operations as ops
from pmnl.backend.derivatives import directional, gradient, upper_hessian
from pmnl.backend.expressions import DATA, PARAMETER, Expr, ordered, substitute, variables
from pmnl.backend.kernel import Blocks, Kernel, kernel
from pmnl.backend.program import program

_BLOCK_ROWS = 4096
# With more slots than this, printing every second derivative makes too long a program.
_PRINTED_HESSIAN_SLOTS = 40


def _is_leaf(node: Expr) -> bool:
    return node.depends != PARAMETER | DATA or node.op is ops.TAKE


@dataclass(frozen=True)
class Derivatives:
    """A kernel that gives a value, first derivatives by slot, and second ones at `pairs`."""

    kernel: Kernel
    pairs: np.ndarray


class RowSum:
    """An expression of parameters and data, prepared for summing over any rows."""

    def __init__(self, expression: Expr):
        leaves = [node for node in ordered([expression], _is_leaf) if _is_leaf(node)]
        slots = [node for node in leaves if node.depends & PARAMETER]
        self._columns = tuple(node for node in leaves if node.depends == DATA)
        self._indices = tuple(node.args[0] for node in slots if node.depends & DATA)
        tables = [node.args[1:] if node.depends & DATA else (node,) for node in slots]
        self.shared = tuple(dict.fromkeys(entry for table in tables for entry in table))
        position = {entry: k for k, entry in enumerate(self.shared)}
        self._tables = [np.array([position[entry] for entry in table]) for table in tables]
        self._picked = [k for k, node in enumerate(slots) if node.depends & DATA]
        self.slots = variables(PARAMETER, len(slots))
        inputs = [*self.slots, *variables(DATA, len(self._columns))]
        renamed = dict(zip([*slots, *self._columns], inputs, strict=True))
        (self.row,) = substitute([expression], renamed)
        self.wide = len(slots) > _PRINTED_HESSIAN_SLOTS
        self._derivatives: dict[int, Derivatives] = {}

    def derivatives(self, order: int) -> Derivatives:
        if order not in self._derivatives:
            first = gradient(self.row, self.slots) if order else ()
            second, slot_count = {}, len(self.slots)
            if order == 2 and self.wide:
                rates = variables(PARAMETER, slot_count, first=slot_count)
                outputs = directional(first, dict(zip(self.slots, rates, strict=True)))
                pairs = np.transpose(np.triu_indices(slot_count))
                slot_count *= 2
            else:
                second = upper_hessian(first, self.slots) if order == 2 else {}
                outputs = (self.row, *first, *second.values())
                pairs = np.array(list(second), int).reshape(-1, 2)
            self._derivatives[order] = Derivatives(kernel(outputs, slot_count), pairs)
        return self._derivatives[order]

    def bind(self, data: Mapping[int, np.ndarray], rows: int) -> "BoundSum":
        """Attach `rows` rows, given as a column for each data input that the expression uses."""
        columns = program(self._columns)((rows,), (), data)
        edges = np.array([0, rows])
        picks = np.zeros((len(self._picked), rows), np.intp)
        if self._picked:
            indices = program(self._indices)((rows,), (), data)
            for k, slot in enumerate(self._picked):
                picks[k] = ops.positions(indices[k], len(self._tables[slot]))
            order = np.lexsort(picks)
            columns, picks = np.ascontiguousarray(columns[:, order]), picks[:, order]
            edges = np.append(edges, 1 + np.flatnonzero(np.diff(picks).any(axis=0)))
        if self._picked or rows > _BLOCK_ROWS:
            edges = np.union1d(edges, np.arange(0, rows, _BLOCK_ROWS))
        sources = np.empty((len(edges) - 1, len(self.slots)), np.intp)
        sources[:] = [table[0] for table in self._tables]
        for k, slot in enumerate(self._picked):
            sources[:, slot] = self._tables[slot][picks[k, edges[:-1]]]
        return BoundSum(self, Blocks(columns, edges.astype(np.int64)), sources)


@lru_cache(maxsize=256)
def row_sum(expression: Expr) -> RowSum:
    return RowSum(expression)


class BoundSum:
    """A `RowSum` with its rows. `sources` says which shared value fills each slot of each block."""

    def __init__(self, form: RowSum, blocks: Blocks, sources: np.ndarray):
        self.form, self.blocks, self.sources = form, blocks, sources
        self._targets: dict[int, np.ndarray] = {}

    def _by_block(self, slots: np.ndarray, order: int) -> np.ndarray:
        derivatives = self.form.derivatives(order)
        if order < 2 or not self.form.wide:
            return derivatives.kernel(slots, self.blocks)
        count = slots.shape[-1]
        both = np.empty((count, *slots.shape[:-1], 2 * count))
        both[..., :count] = slots
        both[..., count:] = np.eye(count).reshape(count, *[1] * (slots.ndim - 1), count)
        hessian = np.moveaxis(derivatives.kernel(both, self.blocks), 0, -1)
        upper = hessian[..., derivatives.pairs[:, 0], derivatives.pairs[:, 1]]
        return np.concatenate([self._by_block(slots, 1), upper], axis=-1)

    def targets(self, order: int) -> np.ndarray:
        """Where each block's outputs belong among the value, gradient and flattened Hessian."""
        if order not in self._targets:
            size, sources = len(self.form.shared), self.sources
            i, j = self.form.derivatives(order).pairs.T
            parts = [np.zeros((len(sources), 1), np.intp), 1 + sources]
            # Second derivatives by one slot go to the diagonal; the rest to be mirrored.
            mirrored = 1 + 2 * size + sources[:, i] * size + sources[:, j]
            parts.append(np.where(i == j, 1 + size + sources[:, i], mirrored))
            self._targets[order] = np.concatenate(parts[: order + 1], axis=1).ravel()
        return self._targets[order]

    def __call__(self, shared: np.ndarray, order: int) -> list[np.ndarray]:
        """The sum and its derivatives up to `order` by the shared values, on the last axis."""
        batch, size = shared.shape[:-1], shared.shape[-1]
        length = (1, 1 + size, 1 + size * (size + 2))[order]
        targets, points = self.targets(order), shared[..., 0].size if size else int(np.prod(batch))
        if batch:
            targets = (targets + length * np.arange(points)[:, None]).ravel()
        sums = self._by_block(shared[..., self.sources], order)
        flat = np.bincount(targets, sums.ravel(), points * length).reshape(*batch, length)
        results = [flat[..., 0], flat[..., 1 : 1 + size]]
        if order == 2:
            half = flat[..., 1 + 2 * size :].reshape(*batch, size, size)
            hessian = half + half.swapaxes(-1, -2)
            hessian.reshape(*batch, -1)[..., :: size + 1] += flat[..., 1 + size : 1 + 2 * size]
            results.append(hessian)
        return results[: order + 1]
