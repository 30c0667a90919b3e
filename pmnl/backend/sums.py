"""The sum of one expression over rows of data, with its derivatives.

The expression is cut in three. Whatever uses parameters alone (the *shared* values) is left to the
caller. Whatever uses data alone is computed once. The rest is a kernel, which sees the shared
values through *slots*. A slot is one shared value, or one that a row picks from a table, as in
``a[treatment]``; rows are sorted into blocks that pick alike, so a table's length costs nothing.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from pmnl.backend import operations as ops
from pmnl.backend.derivatives import directional, gradient, upper_hessian
from pmnl.backend.expressions import (
    DATA,
    PARAMETER,
    Expr,
    dependents,
    ordered,
    select,
    substitute,
    variables,
)
from pmnl.backend.kernel import Blocks, Kernel, kernel
from pmnl.backend.program import program
from pmnl.backend.rows import row_function

_BLOCK_ROWS = 4096
# With more slots than this, printing every second derivative makes too long a program.
_PRINTED_HESSIAN_SLOTS = 40


def without_tables(
    expressions: tuple[Expr, ...], affected: Callable[[Expr], bool] = lambda node: True
) -> tuple[Expr, ...]:
    """Spell out picks from tables of parameters as switches, where rows cannot be regrouped."""
    for node in ordered(expressions):
        if node.op is ops.TAKE and node.depends & PARAMETER and affected(node):
            spelled = substitute(expressions, {node: select(*node.args)})
            return without_tables(spelled, affected)
    return expressions


@dataclass(frozen=True)
class Derivatives:
    """A kernel that gives a value, first derivatives by slot, and second ones at `pairs`."""

    kernel: Kernel
    pairs: np.ndarray


class RowSum:
    """An expression of parameters and data, prepared for summing over any rows.

    `local` parameters take a value of their own in each block. They fill the last slots. The first
    expression is the one summed; any others are only restated in the same slots, in `rows`.
    """

    def __init__(self, expressions: tuple[Expr, ...], local: tuple[Expr, ...] = ()):
        if local:
            expressions = without_tables(
                expressions, lambda x: not set(local).isdisjoint(ordered([x]))
            )
        varying = dependents(expressions, local)

        def is_leaf(node: Expr) -> bool:
            return node not in varying and (node.depends != PARAMETER | DATA or node.op is ops.TAKE)

        leaves = list(filter(is_leaf, ordered(expressions, is_leaf)))
        slots = [node for node in leaves if node.depends & PARAMETER]
        self._columns = tuple(node for node in leaves if node.depends == DATA)
        self._indices = tuple(node.args[0] for node in slots if node.depends & DATA)
        tables = [node.args[1:] if node.depends & DATA else (node,) for node in slots]
        self.shared = tuple(dict.fromkeys(entry for table in tables for entry in table))
        position = {entry: k for k, entry in enumerate(self.shared)}
        self._tables = [np.array([position[entry] for entry in table]) for table in tables]
        self._picked = [k for k, node in enumerate(slots) if node.depends & DATA]
        self.slots = variables(PARAMETER, len(slots) + len(local))
        inputs = [*self.slots, *variables(DATA, len(self._columns))]
        renamed = dict(zip([*slots, *local, *self._columns], inputs, strict=True))
        self.rows = substitute(expressions, renamed)
        self.wide = len(self.slots) > _PRINTED_HESSIAN_SLOTS
        self._derivatives: dict[int, Derivatives] = {}

    def _differentiate(self, order: int) -> Derivatives:
        row, count = self.rows[0], len(self.slots)
        first = gradient(row, self.slots) if order else ()
        if order == 2 and self.wide:
            rates = variables(PARAMETER, count, first=count)
            outputs = directional(first, dict(zip(self.slots, rates, strict=True)))
            return Derivatives(kernel(outputs, 2 * count), np.transpose(np.triu_indices(count)))
        second = upper_hessian(first, self.slots) if order == 2 else {}
        pairs = np.array(list(second), int).reshape(-1, 2)
        return Derivatives(kernel((row, *first, *second.values()), count), pairs)

    def derivatives(self, order: int) -> Derivatives:
        if order not in self._derivatives:
            self._derivatives[order] = self._differentiate(order)
        return self._derivatives[order]

    def bind(
        self,
        data: Mapping[int, np.ndarray],
        rows: int,
        keys: Sequence[np.ndarray] = (),
        edges: np.ndarray | None = None,
    ) -> "BoundSum":
        """Attach `rows` rows, given as a column for each data input that the expression uses.

        No block mixes rows that differ in any of `keys`. `edges` fixes the blocks instead.
        """
        columns, picks = program(self._columns)((rows,), (), data), list(keys)
        if self._picked:
            pairs = zip(program(self._indices)((rows,), (), data), self._picked, strict=True)
            picks += [ops.positions(index, len(self._tables[slot])) for index, slot in pairs]
        firsts = edges
        if edges is None:
            firsts = edges = np.append(np.arange(0, rows, _BLOCK_ROWS), rows)
            if picks:
                order = np.lexsort(picks[::-1])
                columns = np.ascontiguousarray(columns[:, order])
                changes = 1 + np.flatnonzero(np.diff(np.array(picks)[:, order]).any(axis=0))
                edges = np.union1d(edges, changes)
                firsts = np.append(order[edges[:-1]], 0)
        assert firsts is not None
        picks = [pick[firsts[:-1]] for pick in picks]
        sources = np.empty((len(edges) - 1, len(self._tables)), np.intp)
        sources[:] = [table[0] for table in self._tables]
        for slot, pick in zip(self._picked, picks[len(keys) :], strict=True):
            sources[:, slot] = self._tables[slot][pick]
        blocks = Blocks(columns, edges.astype(np.int64))
        return BoundSum(self, blocks, self.shared, sources, picks[: len(keys)])


row_sum = lru_cache(maxsize=256)(RowSum)


class BoundSum:
    """A `RowSum` with its rows.

    `sources` says which of the `shared` values fills each slot of each block, and `keys` gives
    each block's value of each key.
    """

    def __init__(
        self,
        form: RowSum,
        blocks: Blocks,
        shared: tuple[Expr, ...],
        sources: np.ndarray,
        keys: Sequence[np.ndarray] = (),
    ):
        self.form, self.blocks, self.keys = form, blocks, keys
        self.shared, self.sources = shared, sources
        self._targets: dict[int, np.ndarray] = {}

    def by_block(self, parameters: np.ndarray, rates: np.ndarray | None = None) -> np.ndarray:
        """Each block's sum at a batch of parameters; or, at one, its slopes along `rates`."""
        shared = row_function(self.shared, parameters.shape[-1])
        slots = program(self.shared).at(parameters)[..., self.sources]
        if rates is None:
            return self.evaluate(slots, 0)[..., 0]
        slopes = shared.slopes(parameters[:, None], rates.T, {}, len(rates))[self.sources]
        return np.einsum("bs,bsr->rb", self.evaluate(slots, 1)[:, 1:], np.nan_to_num(slopes))

    def evaluate(self, slots: np.ndarray, order: int) -> np.ndarray:
        """By block: the value, then first derivatives by slot, then second ones at the pairs."""
        derivatives = self.form.derivatives(order)
        if order < 2 or not self.form.wide:
            return derivatives.kernel(slots, self.blocks)
        count = slots.shape[-1]
        both = np.empty((count, *slots.shape[:-1], 2 * count))
        both[..., :count] = slots
        both[..., count:] = np.eye(count).reshape(count, *[1] * (slots.ndim - 1), count)
        hessian = np.moveaxis(derivatives.kernel(both, self.blocks), 0, -1)
        upper = hessian[..., derivatives.pairs[:, 0], derivatives.pairs[:, 1]]
        return np.concatenate([self.evaluate(slots, 1), upper], axis=-1)

    def targets(self, order: int) -> np.ndarray:
        """Where each block's outputs belong among the value, gradient and flattened Hessian."""
        if order not in self._targets:
            size, sources = len(self.shared), self.sources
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
        sums = self.evaluate(shared[..., self.sources], order)
        flat = np.bincount(targets, sums.ravel(), points * length).reshape(*batch, length)
        results = [flat[..., 0], flat[..., 1 : 1 + size]]
        if order == 2:
            half = flat[..., 1 + 2 * size :].reshape(*batch, size, size)
            hessian = half + half.swapaxes(-1, -2)
            hessian.reshape(*batch, -1)[..., :: size + 1] += flat[..., 1 + size : 1 + 2 * size]
            results.append(hessian)
        return results[: order + 1]
