"""Profile likelihood: intervals that follow the objective's own shape."""

import math
import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pmnl.analysis.contour import solve_ends
from pmnl.analysis.sandwich import Sandwich
from pmnl.analysis.targets import CORRELATION, Target
from pmnl.analysis.uncertainty import FAILED, End, Uncertainty, unclosed
from pmnl.analysis.wald import Wald, normal_quantile
from pmnl.analysis.walk import BetterOptimumError, Station, Walk
from pmnl.backend import operations as ops
from pmnl.backend.expressions import PARAMETER, Expr, apply, inputs_of, variable
from pmnl.display import Summarised, Summary
from pmnl.errors import ConvergenceWarning, InputError
from pmnl.estimators.base import Optimum
from pmnl.estimators.newton import single_threaded_blas
from pmnl.likelihood.objective import in_coordinates
from pmnl.progress import progress

_STATIONS, _FEW_STATIONS = 20, 10  # on each side of a drawn profile
_BEYOND = 1.3  # how far it goes, in radii of the interval


@dataclass(frozen=True, repr=False)
class Profile(Summarised):
    """The profile of one parameter or quantity.

    Attributes
    ----------
    curve
        Columns `value` and `deviance` (twice the objective's rise), and the best values of the
        parameters there.
    threshold
        The deviance at the interval's ends.
    better
        Parameter values that beat the fit's, if the search met any. The ends have then failed.
    """

    name: str
    estimate: float
    lower: float
    upper: float
    lower_status: str
    upper_status: str
    level: float
    threshold: float
    curve: pd.DataFrame
    better: dict[str, Any] | None = None

    def summary(self) -> Summary:
        facts = {
            "estimate": self.estimate,
            "lower": f"{self.lower:.6g} ({self.lower_status})",
            "upper": f"{self.upper:.6g} ({self.upper_status})",
        }
        verdict = () if self.better is None else (f"A better optimum lies near {self.better}.",)
        return Summary(f"Profile of {self.name}, {100 * self.level:g}% interval", verdict, facts)


def _unwrapped(expression: Expr, ends: tuple[float, float]) -> tuple[Expr, Any]:
    """Split off a last step that confines the value, so that the profile runs on the whole line."""
    if expression.op is ops.EXP and ends == (0, 1):  # a probability, whose logarithm stops at 0
        (log,) = expression.args
        expression = apply(ops.SIGMOID, log - apply(ops.LOG1MEXP, log))
    if expression.op in (ops.EXP, ops.SIGMOID):
        return expression.args[0], np.errstate(all="ignore")(expression.op.function)
    return expression, lambda value: value


class Profiled(Wald):
    """The uncertainty about an optimum, whose objective can be explored."""

    interval_methods: tuple[str, ...] = ("profile", "wald", "sandwich")

    def __init__(self, optimum: Optimum):
        coordinates = optimum.objective.coordinates
        super().__init__(coordinates, optimum.point, optimum.spread, optimum.flat, optimum.limits)
        self.optimum = optimum
        if coordinates.redundant.any():  # a profile would wander among the weights' many optima
            self.interval_methods = ("wald", "profile", "sandwich")
        loose = {coordinates.owners[k] for k in optimum.held}
        self.undetermined = coordinates.elements[[name in loose for name in coordinates.owners]]
        self._alternatives: dict[float, list] = {}

    @cached_property
    def sandwich(self) -> Sandwich:
        return Sandwich(self.optimum, self.undetermined)

    def _split(self, targets: list[Target]) -> list[tuple[Expr, Any]]:
        expressions = in_coordinates(tuple(t.expression for t in targets), self.coordinates)
        return list(map(_unwrapped, expressions, (t.range for t in targets)))

    def _walk(self, target: Target, inner: Expr, estimate: float, radius: float) -> Walk:
        """A quantity that runs away with a parameter can be too large out there to step from. So
        its walk starts where that parameter's profile has just begun to rise."""
        if inner.op is not ops.INPUT and estimate in target.range:
            used = inputs_of([inner], PARAMETER)
            for limit in (limit for limit in self.limits if limit.coordinate in used):
                own = Walk(self.optimum, variable(PARAMETER, limit.coordinate))
                if limit.path is not None and own.end(-limit.side, min(0.005, radius**2 / 40))[1]:
                    return Walk(self.optimum, inner, own.last)
        return Walk(self.optimum, inner)

    def _end(self, target: Target, estimate: float, side: int, radius: float) -> End:
        ((inner, outer),) = self._split([target])
        limit = self.limits_of(target)[side > 0]
        if not inner.depends:
            return End(estimate, "closed")
        if estimate == limit or (target.range == CORRELATION and abs(estimate - limit) < 1e-9):
            return unclosed(limit)
        walk = self._walk(target, inner, estimate, radius)
        value, closed = walk.end(side, radius**2 / 2)
        if np.isnan(value):
            return FAILED
        if closed:
            return End(float(outer(value)), "closed")
        at_edge = walk.is_coordinate and value == self.coordinates.box[side > 0][walk.index]
        return unclosed(limit if at_edge and target.element is not None else float(outer(value)))

    def _report(self, target: Target, station: Station) -> dict[str, Any]:
        better = self.coordinates.fixed.unflatten(self.coordinates.backward(station.point))
        warnings.warn(
            f"Profiling {target.name!r} found a better optimum, by at least {-station.rise:.3g}. "
            f"Fit again with start={better}.",
            ConvergenceWarning,
            stacklevel=6,
        )
        return better

    def _profile_ends(self, targets: list[Target], level: float) -> tuple[Any, list, Any]:
        estimates, radius, better = self.of(targets)[0], normal_quantile(level), None
        split = self._split(targets)
        quick = solve_ends(self.optimum, [inner for inner, _ in split], radius).values
        pairs = []
        with progress() as report, single_threaded_blas(len(self.point)):
            for k, (target, (_, outer)) in enumerate(zip(targets, split, strict=True)):
                report(f"Profiling {target.name}", k, len(targets))
                try:
                    pairs.append(
                        [
                            self._end(target, estimates[k], side, radius)
                            if np.isnan(value)
                            else End(float(outer(value)), "closed")
                            for side, value in zip((-1, 1), quick[k], strict=True)
                        ]
                    )
                except BetterOptimumError as found:
                    better = self._report(target, found.station)
                    return estimates, [[FAILED, FAILED]] * len(targets), better
        return estimates, pairs, better

    def _ends(self, targets: list[Target], level: float, method: str) -> tuple[Any, list]:
        if method == "profile":
            return self._profile_ends(targets, level)[:2]
        if method == "sandwich":
            return self.sandwich.ends(targets, level)
        return super()._ends(targets, level, method)

    def alternatives(self, level: float) -> list[tuple[Uncertainty, float]]:
        """A band at a limit is conditional on it. Fits along its profile undo that: each has
        the part of the likelihood ratio that it has not used to spend on the other parameters."""
        if level not in self._alternatives:
            found, radius = [], normal_quantile(level)
            unusable = self.optimum.problems or self.optimum.objective.dm.effects
            for limit in () if unusable else self.limits:
                walk = Walk(self.optimum, variable(PARAMETER, limit.coordinate))
                for share in (0.3, 0.6, 0.85, 0.999):
                    with suppress(BetterOptimumError):
                        if walk.end(-limit.side, (share * radius) ** 2 / 2)[1]:
                            rest = math.erf(radius * math.sqrt((1 - share**2) / 2))
                            found.append((self.moved_to(walk.last.point), rest))
            self._alternatives[level] = found
        return self._alternatives[level]

    def moved_to(self, point: np.ndarray) -> Wald:
        return Wald(self.coordinates, point, self.spread, self.flat)

    def profile(self, target: Target, level: float) -> Profile:
        ((inner, outer),) = self._split([target])
        if not inner.depends:
            raise InputError(f"{target.name!r} is constant in this fit, so it has no profile.")
        (estimate,), (ends,), better = self._profile_ends([target], level)
        radius, stations = normal_quantile(level), []
        try:
            if better is None:
                stations = _quick_trace(self.optimum, inner, radius) or _trace(
                    self._walk(target, inner, estimate, radius), radius, estimate, target.range
                )
        except BetterOptimumError as found:
            better, ends = self._report(target, found.station), [FAILED, FAILED]
        points = np.reshape([station.point for station in stations], (-1, len(self.point)))
        curve = pd.DataFrame(
            self.coordinates.backward(points), columns=self.coordinates.fixed.element_names
        )
        curve = curve.drop(columns=["value", "deviance"], errors="ignore")
        curve.insert(0, "deviance", [max(0.0, 2 * station.rise) for station in stations])
        curve.insert(0, "value", outer(np.array([station.value for station in stations])))
        (lower, lower_status), (upper, upper_status) = ends
        return Profile(
            target.name,
            estimate,
            lower,
            upper,
            lower_status,
            upper_status,
            level,
            radius**2,
            curve,
            better,
        )


def _quick_trace(optimum: Optimum, quantity: Expr, radius: float) -> list[Station]:
    """The ends of ever wider intervals, if all are found and they lie in order."""
    count = _STATIONS if optimum.objective.has_hessian else _FEW_STATIONS
    radii = np.linspace(0, _BEYOND * radius, count + 1)[1:]
    values, points = solve_ends(optimum, [quantity] * count, radii)
    centre = Walk(optimum, quantity).start
    low, high = (
        [
            Station(value, rise, np.nan, point)
            for value, rise, point in zip(values[:, k], radii**2 / 2, points[:, k], strict=True)
        ]
        for k in (0, 1)
    )
    stations = [*low[::-1], centre, *high]
    return stations if (np.diff([station.value for station in stations]) > 0).all() else []


@np.errstate(all="ignore")
def _trace(walk: Walk, radius: float, estimate: float, ends: tuple[float, float]) -> list[Station]:
    """Stations across the stretch where the profile changes, to a little past the interval."""
    centre, height = walk.start, (_BEYOND * radius) ** 2 / 2
    reaches = [
        (side * np.inf, False) if estimate == end else walk.end(side, height)
        for side, end in zip((-1, 1), ends, strict=True)
    ]
    for k, side in enumerate((-1, 1)):
        if np.isfinite(reaches[k][0]):
            continue
        # On a side that stays low, go to where the profile has all but levelled off.
        other = reaches[1 - k][0]
        if walk.optimum.limits and np.isfinite(other):
            foot = walk.end(-side, 0.01)[0]
            if np.isfinite(foot):
                centre = walk.go(walk.start, foot, abs(foot - walk.start.value) or 1.0, True)
        width = 3 * abs(centre.value - other) if np.isfinite(other) else walk.scale
        reaches[k] = (centre.value + side * width / (3 if centre is not walk.start else 1), False)
    stations = [centre]
    for reach, _ in reaches:
        station, span = centre, abs(reach - centre.value) / _STATIONS
        for value in np.linspace(centre.value, reach, _STATIONS + 1)[1:] if span else ():
            station = walk.go(station, value, span, thorough=True)
            if not np.isfinite(station.rise):
                break
            stations.append(station)
    return sorted(stations, key=lambda station: station.value)
