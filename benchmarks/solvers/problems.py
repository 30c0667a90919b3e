"""The systems, as text, and their solutions by SciPy.

PMNL_SYSTEMS_DIR may name a folder of problems from the PEtab benchmark collection. Each is a
folder with `data.csv`, and a `problem.json` that has `rhs`, `initial`, `parameters` and `settings`.
"""

import csv
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.integrate import solve_ivp

_PUBLISHED = ("boehm", "crauste", "sneyd")
_TINY = 1e-100  # an imaginary step, which gives derivatives with no cancellation


@dataclass(frozen=True)
class System:
    rates: dict[str, str]
    initial: dict[str, float]
    parameters: dict[str, float]
    times: np.ndarray

    def evaluate(self, functions: Any, t: Any, states: Any, parameters: Any) -> list[Any]:
        """The rates, for any kind of number whose `exp` and `log` are in `functions`."""
        scope = {"t": t, "exp": functions.exp, "log": functions.log}
        scope |= dict(zip([*self.rates, *self.parameters], [*states, *parameters], strict=True))
        return [eval(rate, scope) for rate in self.rates.values()]

    def points(self, count: int) -> np.ndarray:
        return np.tile(list(self.parameters.values()), (count, 1))

    def reference(self) -> np.ndarray:
        """At the first point, the states and their derivatives by the parameters' logs."""
        point, count = self.points(1)[0], len(self.rates)
        moved = point[:, None] * (1 + 1j * _TINY * np.eye(len(point)))

        def rates(t: float, y: np.ndarray) -> np.ndarray:
            y = y.reshape(-1, count)
            found = np.array(self.evaluate(np, t, (y[0] + 1j * _TINY * y[1:]).T, moved)).T
            return np.append(found[0].real, found.imag / _TINY)

        start = np.append(list(self.initial.values()), np.zeros(count * len(point)))
        span, options = (0, self.times[-1]), {"rtol": 3e-14, "atol": 1e-15 * start.max()}
        solved = solve_ivp(rates, span, start, "LSODA", self.times, **options)
        return solved.y.T.reshape(len(self.times), -1, count)


def _published(folder: Path) -> System:
    """Under its first condition."""
    problem = json.loads((folder / "problem.json").read_text())
    rates = problem["rhs"]
    for name, value in next(iter(problem["settings"].values())).items():
        rates = {state: re.sub(rf"\b{name}\b", value, rate) for state, rate in rates.items()}
    used = set(re.findall(r"\w+", " ".join(rates.values())))
    with (folder / "data.csv").open() as file:
        times = np.unique([float(row["time"]) for row in csv.DictReader(file)])
    return System(
        rates,
        {state: float(problem["initial"][state]) for state in rates},
        {name: p["published"] for name, p in problem["parameters"].items() if name in used},
        times[times > 0],
    )


def systems() -> dict[str, System]:
    found = {
        "saturable": System(
            {"depot": "-ka * depot", "central": "ka * depot - vmax * central / (km + central)"},
            {"depot": 320.0, "central": 0.0},
            {"ka": 1.5, "vmax": 20.0, "km": 130.0},
            np.array([0.25, 0.5, 1, 2, 3.5, 5, 7, 9, 12, 24]),
        ),
        "robertson": System(
            {
                "a": "medium * b * c - slow * a",
                "b": "slow * a - medium * b * c - fast * b * b",
                "c": "fast * b * b",
            },
            {"a": 1.0, "b": 0.0, "c": 0.0},
            {"slow": 0.04, "fast": 3e7, "medium": 1e4},
            np.logspace(-2, 6, 9),
        ),
    }
    if folder := os.environ.get("PMNL_SYSTEMS_DIR"):
        found |= {name: _published(Path(folder) / name) for name in _PUBLISHED}
    return found
