"""A search without derivatives, for minima at corners."""

from collections.abc import Callable

import numpy as np

_RESTARTS = 60
# For one run: its tolerances in standard errors and in the objective, and its evaluations for each
# dimension. Then the least gain that makes it worth another.
_NEAR, _LEVEL, _EVALUATIONS, _GAIN = 1e-6, 1e-9, 1000, 1e-8


def simplex_search(
    function: Callable[[np.ndarray], float], point: np.ndarray, axes: np.ndarray, patience: int
) -> np.ndarray:
    """Nelder–Mead in the span of `axes`, restarted until `patience` runs in a row gain nothing."""
    from scipy.optimize import minimize

    generator, size, calm = np.random.default_rng(0), axes.shape[1], 0
    value = function(point)
    for _ in range(_RESTARTS if size else 0):
        # A simplex collapses onto a ridge, so each restart turns it another way.
        turned = axes @ np.linalg.qr(generator.standard_normal((size, size)))[0]

        def height(
            step: np.ndarray, origin: np.ndarray = point, turned: np.ndarray = turned
        ) -> float:
            found = function(origin + turned @ step)
            return np.inf if np.isnan(found) else found

        options = {"initial_simplex": np.eye(size + 1, size) / 3**calm, "adaptive": size > 2}
        options |= {"xatol": _NEAR, "fatol": _LEVEL, "maxfev": _EVALUATIONS * size}
        result = minimize(height, np.zeros(size), method="Nelder-Mead", options=options)
        calm = calm + 1 if result.fun > value - _GAIN else 0
        if result.fun < value:
            point, value = point + turned @ result.x, float(result.fun)
        if calm == patience:
            break
    return point
