"""Newton's method in a trust region, within a box.

SciPy's ``trust-exact`` has no bounds, fixes its scaling at the start, and spends longer on a step
than a small model spends on its Hessian. Here each step is measured against the coordinates'
current magnitudes, which makes the path independent of units.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from pmnl.backend.blocks import blas

# Takes a point, and optionally the highest order wanted, to the value and its derivatives.
Function = Callable[..., list[np.ndarray]]

TIGHT = 1e-15  # the squared Newton decrement at which to stop: a step of 3e-8 standard errors


class State(NamedTuple):
    point: np.ndarray
    value: float
    gradient: np.ndarray
    hessian: np.ndarray

    @property
    def finite(self) -> bool:
        return math.isfinite(self.value + self.gradient.sum() + self.hessian.sum())


def single_threaded_blas(size: int) -> AbstractContextManager:
    """BLAS starts threads for matrices too small to gain, and they spin if the cores are busy."""
    return blas().limit(limits=1) if 20 < size < 1000 else nullcontext()


def noise(value: float) -> float:
    """A change in the objective that rounding could explain."""
    return 1e-13 * (abs(value) + 100)


def equilibrated(hessian: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues of the Hessian scaled to unit diagonal, and its eigenvectors scaled back."""
    diagonal = np.sqrt(np.abs(hessian.diagonal()))
    diagonal[diagonal < 1e-150] = 1.0
    values, vectors = np.linalg.eigh(np.clip(hessian / diagonal / diagonal[:, None], -1e100, 1e100))
    return values, vectors / diagonal[:, None]


def newton_step(gradient: np.ndarray, hessian: np.ndarray) -> tuple[np.ndarray, float, bool]:
    """The step, the squared decrement, and whether the curvature is nowhere negative.

    Directions with no curvature to within rounding count as having that much.
    """
    factor, solution, failed = lapack.dposv(hessian, gradient)
    if not failed and min((factor.diagonal() ** 2 / hessian.diagonal()).tolist()) > 1e-8:
        return -solution, float(gradient @ solution), True
    values, vectors = equilibrated(hessian)
    slopes = gradient @ vectors
    lengths = slopes / np.maximum(np.abs(values), 1e-15)
    return -(vectors @ lengths), float(slopes @ lengths), bool(values[0] > -1e-11)


def _bounded_step(gradient: np.ndarray, hessian: np.ndarray, radius: float) -> np.ndarray:
    """Minimise the quadratic model within `radius` (Nocedal and Wright 2006, section 4.3)."""
    unit = max(np.abs(hessian).max(), np.abs(gradient).max(), 1e-300)
    values, vectors = np.linalg.eigh(hessian / unit)
    slopes = (gradient / unit) @ vectors
    pairs = list(zip(slopes.tolist(), (values - min(values[0], 0.0)).tolist(), strict=True))
    # From below the root, Newton's method on 1/length rises to it without overshooting.
    shift = max(1e-30, *(abs(slope) / radius - value for slope, value in pairs))
    length = 0.0
    for _ in range(30):
        squares = cubes = 0.0
        for slope, value in pairs:
            square = (slope / (value + shift)) ** 2
            squares += square
            cubes += square / (value + shift)
        length = math.sqrt(squares)
        if length < 1.02 * radius:
            break
        shift += squares / cubes * (length / radius - 1)
    step = np.array([-slope / (value + shift) for slope, value in pairs])
    if values[0] < -1e-13 and length < 0.9 * radius:  # at a saddle, the slope shows no way down
        step[0] += math.copysign(math.sqrt(radius**2 - length**2), step[0] or vectors[:, 0].sum())
    return vectors @ step


@dataclass
class Search:
    """A function to minimise in a box, and the steps left to spend on it.

    `typical` is each coordinate's least magnitude. One that `has_units` is measured against its
    own size when that is larger. A `typical` of 0 is left to `calibrate`, which needs the number of
    `observations`.
    """

    function: Function
    lower: np.ndarray
    upper: np.ndarray
    has_units: np.ndarray
    typical: np.ndarray
    observations: int
    steps_left: int
    on_step: Callable[[], None] = lambda: None
    # Far along the way to a known limit, a level ridge is no sign that a direction is flat.
    past_ridges: bool = False

    def __post_init__(self) -> None:
        self.boxed = bool(np.isfinite(self.lower).any() or np.isfinite(self.upper).any())
        self._unscaled = self.typical == 0
        self.typical = self.typical + self._unscaled

    def calibrate(self, state: State) -> None:
        """Scale coordinates that began at 0 by the step that shifts the fit by its own noise."""
        if self._unscaled.any():
            curvature = np.abs(state.hessian.diagonal()) / self.observations
            known = self._unscaled & (curvature > 1e-200)
            self.typical[known] = curvature[known] ** -0.5
            self._unscaled &= ~known

    def clip(self, point: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(point, self.lower), self.upper) if self.boxed else point

    def at(self, point: np.ndarray) -> State:
        value, gradient, hessian = self.function(point)
        return State(point, float(value), gradient, hessian)

    def magnitudes(self, point: np.ndarray) -> np.ndarray:
        return np.maximum(np.abs(point) * self.has_units, self.typical)

    def pressed(self, state: State) -> np.ndarray:
        """Which coordinates the slope holds against a bound."""
        low, high = state.point <= self.lower, state.point >= self.upper
        return (low & (state.gradient > 0)) | (high & (state.gradient < 0))

    @np.errstate(all="ignore")
    def descend(
        self, state: State, free: np.ndarray, tolerance: float = TIGHT, most: int = 10**9
    ) -> State:
        """Move the `free` coordinates downhill until the decrement is small or progress stops."""
        radius, previous, drifting, history = 0.3, math.inf, 0, [state.value]
        everything = not self.boxed and free.all()
        for _ in range(most):
            gradient, hessian, sizes = state.gradient, state.hessian, self.magnitudes(state.point)
            moving: np.ndarray | slice = slice(None)
            if not everything:
                moving = np.flatnonzero(free & ~self.pressed(state))
                gradient, hessian, sizes = (
                    gradient[moving],
                    hessian[moving][:, moving],
                    sizes[moving],
                )
            if not len(gradient) or self.steps_left <= 0:
                break
            full, decrement, convex = newton_step(gradient, hessian)
            reach = math.hypot(*(full / sizes).tolist())
            # Long steps that gain almost nothing lead to infinity, where rounding takes over.
            drifting = drifting + 1 if convex and decrement < 1e-5 and reach > 0.02 else 0
            polishing = convex and decrement < 1e3 * noise(state.value)
            if convex and (decrement < max(tolerance, 1e-3 * noise(state.value)) or drifting > 2):
                break
            if polishing and decrement > previous / 2:
                break
            previous = decrement if polishing else math.inf
            while radius > 1e-15:
                whole = convex and reach <= radius
                step = full
                if not whole:
                    scaled = hessian * sizes * sizes[:, None]
                    step = sizes * _bounded_step(gradient * sizes, scaled, radius)
                point = state.point.copy()
                point[moving] += step
                if self.boxed:
                    point = self.clip(point)
                    step = (point - state.point)[moving]
                expected = -float(step @ (gradient + hessian @ step / 2))
                length = reach if whole else radius
                if expected > 0:
                    trial = self.at(point)
                    gain = state.value - trial.value if trial.finite else -math.inf
                    if gain > 0.05 * expected or (polishing and gain > -10 * noise(state.value)):
                        break
                    if expected < noise(state.value) / 100:
                        return state
                radius = length / 4
            else:
                break
            if gain > 0.75 * expected:
                radius = max(radius, min(2 * length, 64.0))
            elif gain < 0.25 * expected and not polishing:
                radius = length / 2
            state = trial
            self.steps_left -= 1
            self.on_step()
            history.append(state.value)
            if len(history) > 30 and history[-30] - state.value < 1e-4:
                break
        return state
