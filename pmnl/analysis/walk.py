"""The sure way to a profile: step outward from the optimum, re-optimising everything else."""

from dataclasses import dataclass, replace

import numpy as np

from pmnl.backend import operations as ops
from pmnl.backend.composite import Composite
from pmnl.backend.expressions import PARAMETER, Expr, variable
from pmnl.estimators.base import Optimum
from pmnl.estimators.kinks import simplex_search
from pmnl.estimators.newton import State
from pmnl.estimators.optimiser import new_search
from pmnl.estimators.probes import jitter, push, settle

_STIFFNESS = 100.0
_MOST_STEPS = 150


@dataclass(frozen=True)
class Station:
    """A point of the profile: the quantity's value, the objective's rise, and its slope."""

    value: float
    rise: float
    slope: float
    point: np.ndarray


class BetterOptimumError(Exception):
    """The walk came upon a point better than the supposed optimum."""

    def __init__(self, station: Station):
        self.station = station


class Walk:
    """The profile of one expression q of the coordinates.

    A coordinate is simply held. Any other quantity is tied to an extra coordinate c by a spring,
    ``stiffness * (q - c)**2 / 2``. Whatever the stiffness, the minimum lies exactly on the profile,
    though at a value of q a little short of c. The walk starts at the optimum, or else at `origin`.
    """

    def __init__(self, optimum: Optimum, quantity: Expr, origin: Station | None = None):
        self.optimum, size = optimum, len(optimum.point)
        self.search = new_search(optimum.objective, optimum.typical)
        self.search.past_ridges = bool(optimum.limits)
        for limit in optimum.limits:  # beyond the point that stands for infinity is only rounding
            if quantity is not variable(PARAMETER, limit.coordinate):
                ends = [self.search.lower.copy(), self.search.upper.copy()]
                ends[limit.side > 0][limit.coordinate] = optimum.point[limit.coordinate]
                self.search = replace(self.search, lower=ends[0], upper=ends[1])
        self.is_coordinate = quantity.op is ops.INPUT
        self._quantity = Composite(quantity, [], (), size)
        point, rise = (origin.point, origin.rise) if origin else (optimum.point, 0.0)
        value, gradient = self._quantity(point, 1)
        self.start = self.last = Station(float(value), rise, 0.0, point)
        self.index = quantity.value if self.is_coordinate else size
        se = np.linalg.norm(gradient @ optimum.spread)
        magnitude = float(np.abs(gradient) @ self.search.magnitudes(point)) or 1.0
        loose = [*optimum.flat.T, *(np.eye(size)[limit.coordinate] for limit in optimum.limits)]
        self.scale = magnitude
        self.first_step = min(se, magnitude) if se > 0 else magnitude / 8
        if any(gradient @ direction != 0 for direction in loose):
            self.first_step = max(self.first_step, magnitude / 16)
        self._stiffness, self.blur = 1.0, 0.0
        if not self.is_coordinate:
            old = self.search
            extended = zip(
                (old.lower, old.upper, old.has_units, old.typical),
                (-np.inf, np.inf, True, magnitude),
                strict=True,
            )
            lower, upper, has_units, typical = (np.append(*pair) for pair in extended)
            self.search = replace(
                old,
                function=self._sprung,
                lower=lower,
                upper=upper,
                has_units=has_units,
                typical=typical,
            )
        self._others = np.arange(len(self.search.lower)) != self.index

    def _sprung(self, point: np.ndarray, order: int = 2) -> list[np.ndarray]:
        value, gradient, hessian = self.optimum.objective(point[:-1])
        quantity, slope, bend = self._quantity(point[:-1], 2)
        gap, slope = quantity - point[-1], np.append(slope, -1.0)
        whole = self._stiffness * np.outer(slope, slope)
        whole[:-1, :-1] += hessian + self._stiffness * gap * bend
        pull = self._stiffness * gap
        return [value + pull * gap / 2, np.append(gradient, 0.0) + pull * slope, whole]

    def _station(self, state: State) -> Station:
        point, rise = state.point[: len(self.optimum.point)], state.value - self.optimum.value
        value, slope = float(self._quantity(point, 0)[0]), float(state.gradient[self.index])
        if not self.is_coordinate:
            rise -= slope * slope / self._stiffness / 2
        station = Station(value, rise if state.finite else np.inf, slope, point)
        if station.rise < -1e-3 - 20 * self.blur:
            raise BetterOptimumError(station)
        return station

    def go(self, origin: Station, value: float, span: float, thorough: bool = False) -> Station:
        """The station near `value`, from `origin`. `span` is the length of the steps being taken.

        Being `thorough` also recalls other parameters from plateaus, where no slope would.
        """
        point, search = origin.point, self.search
        search.steps_left = 5000
        if not self.is_coordinate:
            self._stiffness = _STIFFNESS / span**2
            lag = origin.slope / self._stiffness
            point, value = np.append(point, origin.value + lag), value + lag
        state = search.at(point)
        if value != point[self.index]:
            state = push(search, state, self.index, value, self._others)
        if self.optimum.kinked and state.finite:
            axes = np.pad(self.optimum.spread, ((0, len(point) - len(origin.point)), (0, 0)))
            if self.is_coordinate:  # the directions that leave it alone
                axes = axes @ np.linalg.svd(axes[[self.index]])[2][1:].T
                axes[self.index] = 0.0
            state = simplex_search(search, state, axes, patience=1)
        elif thorough and state.finite:
            state = settle(search, state, self._others).state
        self.blur = 0.0
        if state.finite and (
            abs(value - self.start.value) > 4 * self.scale
            or state.value < self.optimum.value - 1e-3
        ):
            self.blur = max(jitter(search, state, i) for i in range(len(point)))
        self.last = self._station(state)
        return self.last

    def _longest(self, value: float, side: int) -> float:
        """On the way back from a limit, doubling strides would leap the middle of the range."""
        if not (self.optimum.limits and self.is_coordinate):
            return np.inf
        if self.search.has_units[self.index]:
            return 0.75 * abs(value) if side * value < -self.search.typical[self.index] else np.inf
        return max(3.0, abs(value) / 2)

    def _edge(self, side: int) -> float:
        return float((self.search.upper if side > 0 else self.search.lower)[self.index])

    @np.errstate(all="ignore")
    def end(self, side: int, height: float) -> tuple[float, bool]:
        """Where the profile first rises by `height`, and True; or how far it can go, and False.

        That is NaN if the search fails.
        """
        inside, outside, step, level = self.start, None, self.first_step, 0
        retries = 3
        for _ in range(_MOST_STEPS):
            origin = inside
            if outside is None:
                if inside.value == self._edge(side):
                    return inside.value, False
                step = min(step, max(self._advance(inside, side, height), step / 4))
                step = min(step, self._longest(inside.value, side))
                value = side * min(side * inside.value + step, side * self._edge(side))
            else:
                value = _between(inside, outside, height, smooth=not self.optimum.kinked)
                # The lag follows the slope at the end, best known at the nearer station.
                if abs(outside.rise - height) < abs(inside.rise - height):
                    origin = replace(inside, slope=outside.slope)
                # A spring as soft as the first strides were long would barely move the quantity.
                if outside.slope and np.isfinite(outside.slope):
                    reach = abs(outside.value - inside.value) + height / abs(outside.slope)
                    step = min(step, reach)
            found = self.go(origin, value, step)
            outward = outside is None and side * found.value > abs(self.start.value)
            if outward and self.blur > 1e-4 and found.rise < height + 20 * self.blur:
                return self._edge(side), False  # as far as arithmetic can follow it, it stays low
            if outside is None and found.rise > inside.rise + 4 * height + 4:
                # So steep a rise may only mean that the other parameters lost their way.
                if step > 1e-12 * max(abs(inside.value), self.first_step):
                    step /= 4
                    continue
                return inside.value if np.isinf(found.rise) else np.nan, False  # the density ends
            narrow = outside is not None and abs(outside.value - inside.value) < 1e-9 * step
            if narrow and abs(found.rise - height) >= 1e-2 and found.rise < height and retries:
                # The outer station had lost its way: reached from here, the profile is lower.
                inside, outside, retries = found, None, retries - 1
                continue
            # The inner search's own tolerance can keep the last steps from moving at all.
            stalled = any(s and abs(found.rise - s.rise) < 1e-10 for s in (inside, outside))
            if abs(found.rise - height) < (1e-5 if stalled else 1e-7) or narrow:
                checked = self.go(found, found.value, step, thorough=True)
                if checked.rise > found.rise - 1e-5:
                    return (
                        (found.value, True) if abs(found.rise - height) < 1e-2 else (np.nan, False)
                    )
                found, outside = checked, None
            if found.rise > height:
                outside = found
                continue
            if outside is None:
                moved = side * (found.value - inside.value)
                stuck = moved < 1e-3 * step and not self.is_coordinate
                if stuck and moved < 1e-9 * max(abs(found.value), self.first_step):
                    return found.value, False
                far = (
                    side * found.value > 0 and abs(found.value - self.start.value) > 8 * self.scale
                )
                level = level + 1 if far and abs(found.rise - inside.rise) < 1e-4 else 0
                if level == 3:
                    return self._edge(side), False
                step = step / 2 if stuck or moved < step / 4 else 2 * step
            inside = found
        return np.nan, False

    @staticmethod
    def _advance(station: Station, side: int, height: float) -> float:
        """A little more than the distance to `height`, if the profile's root is linear."""
        if not (side * station.slope > 0 and station.rise > 0):
            return np.inf
        return 2.1 * (np.sqrt(height * station.rise) - station.rise) / (side * station.slope)


def _between(inside: Station, outside: Station, height: float, smooth: bool) -> float:
    """Newton's step from the nearer station if it stays between them, and otherwise the middle."""
    low, high = sorted((inside.value, outside.value))
    for station in sorted((inside, outside), key=lambda station: abs(station.rise - height)):
        if smooth and station.slope and station.rise > 0:
            value = (
                station.value + 2 * (np.sqrt(height * station.rise) - station.rise) / station.slope
            )
            if low < value < high:
                return float(value)
    return (low + high) / 2
