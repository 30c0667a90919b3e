"""Factorise sparse symmetric matrices whose leading part is block diagonal.

The first `width × count` unknowns form `count` small blocks, with unknown k of block b at position
``k * count + b``. They are eliminated together, vectorised over the blocks. What is left, the Schur
complement, falls apart into connected components, each of which is factorised densely. With no
unknowns left over, that is a batch of small problems; with nested blocks, two batches.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from threadpoolctl import ThreadpoolController

MOST_COUPLED = 10_000  # unknowns in one dense component
_VECTORISED = 24  # the largest order at which a loop over columns beats LAPACK on a batch
_THREADED_FROM = 1500  # the order of a dense factorisation
_TOO_FEW_FOR_THREADS = 50  # unknowns; BLAS starts no threads for so few, so needs no limit
_NUMBERS_AT_ONCE = 2**23


@cache
def blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@np.errstate(all="ignore")
def inverse_roots(matrices: np.ndarray) -> np.ndarray:
    """For matrices A of shape (n, n, batch), lower triangular X with X'X = inv(A).

    A matrix that is not positive definite gives NaN.
    """
    size, inverse = len(matrices), np.zeros_like(matrices)
    if size > _VECTORISED:
        for b in range(matrices.shape[2]):
            factor, failed = lapack.dpotrf(matrices[..., b], lower=True)
            inverse[..., b] = np.nan if failed else lapack.dtrtri(factor, lower=True)[0]
        return inverse
    factor = np.zeros_like(matrices)
    for j in range(size):
        column = matrices[j:, j] - (factor[j:, :j] * factor[j, :j]).sum(axis=1)
        inverse[j, j] = np.where(column[0] > 0, column[0], np.nan) ** -0.5
        factor[j:, j] = column * inverse[j, j]
        inverse[j, :j] = -(factor[j, :j, None] * inverse[:j, :j]).sum(axis=0) * inverse[j, j]
    return inverse


class Pattern:
    """Where a matrix can be nonzero: wherever two unknowns share a row of one of `cliques`.

    A matrix is a vector of entries, the small blocks' first. `places` says, for each array of
    cliques, where the entry for each pair lies. A *unit* is a connected component.
    """

    def __init__(self, size: int, width: int, count: int, cliques: Sequence[np.ndarray]):
        self.size, self.width, self.count, self.lead = size, width, count, width * count
        k, other, block = np.indices((width, width, count)).reshape(3, -1)
        pairs = [np.broadcast_arrays(at[:, :, None], at[:, None]) for at in cliques]
        inside = [np.maximum(i, j) < self.lead for i, j in pairs]
        keys = [(i * size + j)[~mask] for (i, j), mask in zip(pairs, inside, strict=True)]
        rest = np.unique(np.concatenate(keys))
        self.rows = np.append(k * count + block, rest // size)
        self.columns = np.append(other * count + block, rest % size)
        self.places = []
        for (i, j), mask, key in zip(pairs, inside, keys, strict=True):
            place = (i // count * width + j // count) * count + i % count
            place[~mask] = len(block) + np.searchsorted(rest, key)
            self.places.append(place)
        self.diagonal = np.flatnonzero(self.rows == self.columns)
        self.units, self.unit = count, np.arange(size) % count
        self.batches: list[np.ndarray] = []
        if size > self.lead:
            self._find_components()

    def _find_components(self) -> None:
        from scipy.sparse.csgraph import connected_components

        graph = self.matrix(np.ones(len(self.rows)), np.ones(len(self.rows), bool))
        self.units, self.unit = connected_components(graph, directed=False)
        owners = self.unit[self.lead :]
        sizes = np.bincount(owners)[owners]
        if sizes.max() > MOST_COUPLED:
            raise MemoryError(sizes.max())
        order = np.lexsort([owners, sizes])
        # The leftover unknowns of each component, a row each, in batches of equal size.
        self.batches = [order[sizes[order] == n].reshape(-1, n) for n in np.unique(sizes)]

    def threads(self) -> AbstractContextManager:
        """Keep BLAS to one thread unless a component is large. Its idle threads spin, and slow the
        kernels that run between its calls."""
        large = self.batches and self.batches[-1].shape[1] >= _THREADED_FROM
        return (
            nullcontext() if large or self.size < _TOO_FEW_FOR_THREADS else blas().limit(limits=1)
        )

    def matrix(self, entries: np.ndarray, chosen: Any) -> sparse.csr_array:
        at = (self.rows[chosen], self.columns[chosen])
        return sparse.csr_array((entries[chosen], at), (self.size, self.size))

    def by_unit(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.unit, values, self.units)

    def largest(self, values: np.ndarray) -> np.ndarray:
        """Each unit's largest magnitude."""
        if self.size == self.lead:
            return np.abs(values).reshape(self.width, -1).max(axis=0)
        result = np.zeros(self.units)
        np.maximum.at(result, self.unit, np.abs(values))
        return result


class Factor:
    """A factorised matrix. A unit that is not positive definite has NaN in `log_determinants`."""

    @np.errstate(all="ignore")
    def __init__(self, pattern: Pattern, entries: np.ndarray):
        self.pattern, width, lead = pattern, pattern.width, pattern.lead
        self.root = inverse_roots(entries[: width * lead].reshape(width, width, -1))
        logs = np.empty(pattern.size)
        logs[:lead] = np.log(self.root.diagonal().T).ravel()
        self._roots = []
        if pattern.batches:
            whole = pattern.matrix(entries, slice(width * lead, None))
            coupling = whole[:lead, lead:]
            small = pattern.matrix(self._small.ravel(), slice(width * lead))[:lead, :lead]
            self._eliminated = small @ coupling
            schur = whole[lead:, lead:] - coupling.T @ self._eliminated
            for batch in pattern.batches:
                part, size = schur[batch.ravel()][:, batch.ravel()].tocoo(), batch.shape[1]
                dense = np.zeros((size, size, len(batch)))
                dense[part.row % size, part.col % size, part.row // size] = part.data
                self._roots.append(inverse_roots(dense).transpose(2, 0, 1))
                logs[lead + batch] = np.log(self._roots[-1].diagonal(axis1=1, axis2=2))
        self.log_determinants = -2 * pattern.by_unit(logs)

    @cached_property
    def _small(self) -> np.ndarray:
        return np.einsum("kib,kjb->ijb", self.root, self.root)

    def _back(self, first: np.ndarray, rest: np.ndarray, whole: bool) -> np.ndarray:
        """Apply the Schur complement's inverse, or if not `whole` its root, and substitute back."""
        if not self._roots:
            return first
        solved = np.empty_like(rest)
        for batch, root in zip(self.pattern.batches, self._roots, strict=True):
            solved[batch] = root.swapaxes(1, 2) @ (root @ rest[batch] if whole else rest[batch])
        return np.concatenate([first - self._eliminated @ solved, solved])

    def _split(self, right: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        first, rest = np.split(right.reshape(len(right), -1), [self.pattern.lead])
        return first, first.reshape(self.pattern.width, self.pattern.count, -1), rest

    def solve(self, right: np.ndarray) -> np.ndarray:
        first, blocks, rest = self._split(right)
        solved = np.einsum("ijb,jbs->ibs", self._small, blocks).reshape(first.shape)
        rest = rest - self._eliminated.T @ first if self._roots else rest
        return self._back(solved, rest, whole=True).reshape(right.shape)

    def colour(self, noise: np.ndarray) -> np.ndarray:
        """Multiply by a root of the inverse, so that white columns get it as their covariance."""
        first, blocks, rest = self._split(noise)
        coloured = np.einsum("kib,kbs->ibs", self.root, blocks).reshape(first.shape)
        return self._back(coloured, rest, whole=False).reshape(noise.shape)

    def _schur_inverse(self) -> Any:
        batches, size = self.pattern.batches, self.pattern.size - self.pattern.lead
        inverses = [root.swapaxes(1, 2) @ root for root in self._roots]
        if batches[0].shape[1] == size:
            return inverses[0][0]
        pairs = [np.broadcast_arrays(batch[:, :, None], batch[:, None]) for batch in batches]
        values, rows, columns = (
            np.concatenate([a.ravel() for a in arrays])
            for arrays in (inverses, *zip(*pairs, strict=True))
        )
        return sparse.csr_array((values, (rows, columns)), (size, size))

    def inverse(self) -> np.ndarray:
        """The entries of the inverse that lie in the pattern."""
        pattern, lead = self.pattern, self.pattern.lead
        if not self._roots:
            return self._small.ravel()
        rows, columns, schur = pattern.rows, pattern.columns, self._schur_inverse()
        entries, low, high = (
            np.zeros(len(rows)),
            np.minimum(rows, columns),
            np.maximum(rows, columns),
        )
        late = low >= lead
        entries[late] = schur[rows[late] - lead, columns[late] - lead]
        mixed = np.flatnonzero((low < lead) & (high >= lead))
        step = lead if sparse.issparse(schur) else max(1, _NUMBERS_AT_ONCE // len(schur))
        for start in range(0, lead, step):
            at = mixed[(low[mixed] >= start) & (low[mixed] < start + step)]
            if len(at):
                product = self._eliminated[start : start + step] @ schur
                entries[at] = -product[low[at] - start, high[at] - lead]
        across, count = pattern.matrix(entries, mixed)[:lead, lead:], pattern.count
        small = self._small.copy()
        for i, j in np.ndindex(small.shape[:2]):
            left = across[i * count : (i + 1) * count]
            small[i, j] -= left.multiply(self._eliminated[j * count : (j + 1) * count]).sum(axis=1)
        entries[: small.size] = small.ravel()
        return entries
