"""The two test systems, as text that both Python and DiffSL can read."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

RTOL, ATOL = 1e-8, 1e-10


@dataclass(frozen=True)
class System:
    parameters: tuple[str, ...]
    terms: dict[str, str]
    rates: dict[str, str]
    start: dict[str, float]
    times: np.ndarray

    @property
    def initial(self) -> np.ndarray:
        return np.array([self.start.get(state, 0.0) for state in self.rates])

    def function(self, in_place: bool = False) -> Callable:
        """The right-hand side: `f(y, p)`, or `f(out, t, y, p)` if in place."""
        lines = [f"{name} = y[{i}]" for i, name in enumerate(self.rates)]
        lines += [f"{name} = p[{i}]" for i, name in enumerate(self.parameters)]
        lines += [f"{name} = {term}" for name, term in self.terms.items()]
        if in_place:
            lines += [f"out[{i}] = {rate}" for i, rate in enumerate(self.rates.values())]
        else:
            lines.append(f"return [{', '.join(self.rates.values())}]")
        arguments = "out, t, y, p" if in_place else "y, p"
        scope: dict[str, Callable] = {}
        exec("\n    ".join([f"def f({arguments}):", *lines]), scope)
        return scope["f"]


# a is the amount in the depot, c the concentration and g = c / (km + c). A suffix k, v or m is a
# derivative by ka, vmax or km. The depot's seven sensitivities that are always zero are left out.
MICHAELIS_MENTEN = System(
    parameters=("ka", "vmax", "km", "volume"),
    terms={
        "w": "1 / volume",
        "r": "1 / (km + c)",
        "g": "c * r",
        "gc": "km * r * r",
        "gcc": "-2 * gc * r",
        "gcm": "(c - km) * r * r * r",
        "totalm": "gc * cm - g * r",
        "totalcm": "gcc * cm + gcm",
    },
    rates={
        "a": "-ka * a",
        "ak": "-a - ka * ak",
        "akk": "-2 * ak - ka * akk",
        "c": "w * (ka * a - vmax * g)",
        "ck": "w * (a + ka * ak - vmax * gc * ck)",
        "cv": "-w * (g + vmax * gc * cv)",
        "cm": "-w * vmax * totalm",
        "ckk": "w * (2 * ak + ka * akk - vmax * (gc * ckk + gcc * ck * ck))",
        "ckv": "-w * (gc * ck + vmax * (gc * ckv + gcc * ck * cv))",
        "ckm": "-w * vmax * (gc * ckm + totalcm * ck)",
        "cvv": "-w * (2 * gc * cv + vmax * (gc * cvv + gcc * cv * cv))",
        "cvm": "-w * (totalm + vmax * (gc * cvm + totalcm * cv))",
        "cmm": "-w * vmax * (gc * cmm + (totalcm + gcm) * cm + 2 * g * r * r)",
    },
    start={"a": 320.0},
    times=np.array([0.25, 0.5, 1, 2, 3.5, 5, 7, 9, 12, 24]),
)

ROBERTSON = System(
    parameters=("slow", "fast", "medium"),
    terms={},
    rates={
        "a": "medium * b * c - slow * a",
        "b": "slow * a - medium * b * c - fast * b * b",
        "c": "fast * b * b",
    },
    start={"a": 1.0},
    times=np.logspace(-2, 6, 9),
)
ROBERTSON_RATES = np.array([[0.04, 3e7, 1e4]])


def population(subjects: int) -> np.ndarray:
    """Log-normal ka, vmax, km and volume, a row for each subject."""
    normal = np.random.RandomState(20240601).standard_normal((subjects, 4))
    return np.exp([0.4, 3.0, 1.4, 3.45] + normal * [0.5, 0.3, 0.3, 0.2])
