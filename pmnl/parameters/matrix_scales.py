"""Two maps from n(n+1)/2 free numbers onto the positive definite matrices."""

from functools import reduce
from itertools import combinations
from math import comb, factorial
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pmnl.parameters.base import Transform
from pmnl.parameters.structured import scatter

_SQUARINGS = 6
# The series of log(sinh(d/2) / (d/2)), by power of d.
_LOG_SINHC = {2: 1 / 24, 4: -1 / 2880, 6: 1 / 181440, 8: -1 / 9676800}


def half_log_det(matrix: Any) -> Any:
    return pt.log(pt.diagonal(pt.linalg.cholesky(matrix))).sum()


class _Triangle(Transform):
    """Has a coordinate for each place that `named` marks, in row order."""

    def __init__(self, named: np.ndarray):
        self.named, self.order, self.shape = named, len(named), (int(named.sum()),)
        positions = np.zeros(named.shape, int)
        positions[named] = np.arange(named.sum())
        self._positions = np.maximum(positions, positions.T)
        self._diagonal = positions.diagonal().copy()

    def _product(self, left: Any, right: Any) -> Any:
        """A product known to be symmetric. Mirroring makes it exactly so, at half the cost."""
        return pt.dot(left, right)[np.nonzero(self.named)][self._positions]


class LogCholesky(_Triangle):
    """Σ = LL', with the lower triangle of L as coordinates and its diagonal on the log scale."""

    name = "cholesky"

    def __init__(self, order: int):
        super().__init__(np.tri(order, dtype=bool))

    def backward(self, value: Any, *inputs: Any) -> Any:
        factor = scatter(value[self._diagonal].set(pt.exp(value[self._diagonal])), self.named)
        return self._product(factor, factor.T)

    def forward(self, value: Any, *inputs: Any) -> Any:
        entries = pt.linalg.cholesky(value)[np.nonzero(self.named)]
        return entries[self._diagonal].set(pt.log(entries[self._diagonal]))

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        powers = self.order + 1.0 - np.arange(self.order)
        return self.order * np.log(2) + (powers * value[self._diagonal]).sum()


class MatrixLogarithm(_Triangle):
    """Σ = exp(S), with the upper triangle of the symmetric matrix S as coordinates.

    The exponential is a Taylor polynomial of S/64, squared six times. Unlike an eigensystem, that
    is smooth where eigenvalues meet, as all do at the identity; and unlike ``expm``, it compiles.
    """

    name = "expm"

    def __init__(self, order: int):
        super().__init__(np.tri(order, dtype=bool).T)

    def _powers(self, value: Any) -> tuple[Any, list[Any]]:
        """The mean eigenvalue of S, and powers 0 to 4 of what is left of S, scaled down."""
        mean, identity = value[self._diagonal].sum() / self.order, np.eye(self.order)
        powers = [pt.constant(identity), (value[self._positions] - mean * identity) / 2**_SQUARINGS]
        for _ in range(3):
            powers.append(self._product(powers[-1], powers[1]))
        return mean, powers

    def _squares(self, powers: list[Any]) -> list[Any]:
        """The exponential of the first power, to degree 12, and then its repeated squares."""
        blocks = [sum(powers[k] / factorial(4 * j + k) for k in range(4)) for j in (2, 1, 0)]
        blocks[0] += powers[4] / factorial(12)
        squares = [reduce(lambda inner, block: self._product(inner, powers[4]) + block, blocks)]
        for _ in range(_SQUARINGS):
            squares.append(self._product(squares[-1], squares[-1]))
        return squares

    def backward(self, value: Any, *inputs: Any) -> Any:
        mean, powers = self._powers(value)
        return pt.exp(mean) * self._squares(powers)[-1]

    def forward(self, value: Any, *inputs: Any) -> Any:
        eigenvalues, vectors = pt.linalg.eigh(value)
        return pt.dot(vectors * pt.log(eigenvalues), vectors.T)[np.nonzero(self.named)]

    def _pair_means(self, matrix: Any) -> Any:
        """A matrix whose eigenvalues are the means of every pair of eigenvalues of `matrix`."""
        i, j = np.array(list(combinations(range(self.order), 2))).T
        k, m = i[:, None], j[:, None]
        same = matrix[k, i] * (m == j) + matrix[m, j] * (k == i)
        return (same - matrix[k, j] * (m == i) - matrix[m, i] * (k == j)) / 2

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        """(n+1)/2 tr S + Σ log(sinh(d/2) / (d/2)), over the gaps d between pairs of eigenvalues.

        Each squaring splits a factor cosh off every term, and their product is a determinant. What
        remains is a series in the gaps, whose sums of powers follow from traces.
        """
        mean, powers = self._powers(value)
        total = self.order * (self.order + 1) / 2 * mean
        if self.order == 1:
            return total
        traces = [(powers[k // 2] * powers[k - k // 2]).sum() for k in range(9)]
        for power, factor in _LOG_SINHC.items():
            for k in range(power + 1):
                total += factor / 2 * (-1) ** k * comb(power, k) * traces[k] * traces[power - k]
        return total + 2 * sum(
            half_log_det(self._pair_means(x)) for x in self._squares(powers)[:-1]
        )
