"""Factorisations of small matrices, unrolled so that they vectorise over rows and compile."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pmnl.backend import operations as ops
from pmnl.backend.expressions import ZERO, apply, total
from pmnl.backend.graphs.arrays import is_fixed

_LARGEST = 12


def _cholesky(op: Any, matrix: np.ndarray) -> list[np.ndarray] | None:
    size = len(matrix)
    if is_fixed(matrix) or size > _LARGEST:
        return None
    matrix = matrix if op.lower else matrix.T
    factor = np.full((size, size), ZERO, object)
    for i, j in zip(*np.tril_indices(size), strict=True):
        rest = matrix[i, j] - total(factor[i, :j] * factor[j, :j])
        factor[i, j] = apply(ops.SQRT, rest) if i == j else rest / factor[j, j]
    return [factor if op.lower else factor.T]


def _solve_triangular(op: Any, matrix: np.ndarray, right: np.ndarray) -> list[np.ndarray]:
    solution = right.reshape(len(right), -1).copy()
    order = list(range(len(matrix)))[:: 1 if op.lower else -1]
    for step, i in enumerate(order):
        earlier = [j for j in order[:step] if matrix[i, j] is not ZERO]
        for k in range(solution.shape[1]):
            rest = solution[i, k] - total(matrix[i, j] * solution[j, k] for j in earlier)
            solution[i, k] = rest if op.unit_diagonal else rest / matrix[i, i]
    return [solution.reshape(right.shape)]


RULES: dict[str, Callable[..., list[np.ndarray] | None]] = {
    "Cholesky": _cholesky,
    "SolveTriangular": _solve_triangular,
}
