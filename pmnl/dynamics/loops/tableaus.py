"""The coefficients of the two Runge–Kutta methods, by the names of the fields of `Workspace`."""

from functools import cache

import numpy as np
from numpy.polynomial import legendre
from scipy.integrate import DOP853

from pmnl.dynamics.loops.workspace import IMPLICIT_STAGES, STAGES


def _explicit() -> dict[str, np.ndarray]:
    """Dormand and Prince's method of order 8. A row of weights for each stage is followed by those
    of the solution, and of its error estimates of orders 5 and 3."""
    weights = np.vstack([DOP853.A, DOP853.B, DOP853.E5[:STAGES], DOP853.E3[:STAGES]])
    return {"nodes": np.append(DOP853.C, 1.0), "weights": weights}


def _implicit() -> dict[str, np.ndarray]:
    """Radau IIA (Hairer and Wanner, 1996, IV.5 and IV.8). With an even number of stages, the
    inverse of its matrix has only conjugate pairs of eigenvalues, and one of each is kept."""
    difference = legendre.Legendre([0] * (IMPLICIT_STAGES - 1) + [-1, 1])
    roots = np.sort(difference.roots().real)
    nodes = (roots - difference(roots) / difference.deriv()(roots) + 1) / 2
    nodes[-1] = 1.0
    # The slopes, at 0 and at the nodes, of the polynomial through values there.
    points = np.append(0.0, nodes)
    gaps = points[:, None] - points + np.eye(len(points))
    slopes = gaps.prod(axis=1)[:, None] / gaps.prod(axis=1) / gaps
    slopes -= np.diag(slopes.sum(axis=1))
    values, vectors = np.linalg.eig(slopes[1:, 1:])
    kept = values.imag > 0
    # A mode is two real rows: its real part, then its imaginary part.
    to_modes, from_modes = np.linalg.inv(vectors)[kept].T, 2 * vectors[:, kept].conj()
    to_modes, from_modes = (np.ascontiguousarray(x).view(float) for x in (to_modes, from_modes))
    return {
        "implicit_nodes": nodes,
        "implicit_defect": slopes[0, 1:],
        "eigenvalues": values[kept],
        "to_modes": to_modes.T,
        "residuals": to_modes.T @ slopes[1:, 1:],
        "from_modes": from_modes,
    }


@cache
def tableaus() -> dict[str, np.ndarray]:
    return {name: np.ascontiguousarray(x) for name, x in (_explicit() | _implicit()).items()}
