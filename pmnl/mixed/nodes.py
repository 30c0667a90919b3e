"""Quadrature nodes for a density that has been centred at its mode and scaled by its curvature.

Gauss–Hermite nodes reach only twice the root of their number. Stretched ones also cover a long
tail, such as that of a Gamma effect's logarithm or of Student's t.
"""

from functools import lru_cache
from itertools import product

import numpy as np

_REACH_PER_SQUARED_NODE = 0.05  # SDs: 500 for 101 nodes, which are then 0.14 apart at the mode


def _line(nodes: int, stretched: bool) -> tuple[np.ndarray, np.ndarray]:
    if not stretched:
        line, weights = np.polynomial.hermite_e.hermegauss(nodes)
        return line, np.log(weights / weights.sum()) + line**2 / 2
    # The trapezoid rule in t, where z = sinh t. More nodes make it both finer and longer.
    end = np.arcsinh(_REACH_PER_SQUARED_NODE * nodes**2)
    t, step = np.linspace(-end, end, nodes, retstep=True)
    return np.sinh(t), np.log(step * np.cosh(t) / np.sqrt(2 * np.pi))


@lru_cache(maxsize=8)
def standard_grid(nodes: int, width: int, stretched: bool) -> tuple[np.ndarray, np.ndarray]:
    """Points, and the logs of weights under which ``exp(-z'z / 2)`` sums to 1."""
    line, log_weights = _line(nodes, stretched)
    index = np.array(list(product(range(nodes), repeat=width)))
    return line[index], log_weights[index].sum(axis=1)
