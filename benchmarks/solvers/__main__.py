"""Run each library on each system, in a new process with empty caches, and print a table."""

import json
import os
import subprocess
import sys
import tempfile
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from benchmarks.solvers.problems import systems

TOLERANCE = 1e-10
_HEADINGS = ["system", "solver", "first solve", "each solve", "error, states", "error, derivatives"]
# By package: the module, the route for stiff systems, and the one for the saturable model.
LIBRARIES = {
    "pmnl": ("with_pmnl", "default", "default"),
    "casadi": ("with_cvodes", "BDF", "Adams"),
    "pydiffsol": ("with_diffsol", "bdf", "tsit45"),
}


def _print(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def _measure(module: str, route: str, system: str) -> list[str]:
    path = os.pathsep.join([str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH", "")])
    with tempfile.TemporaryDirectory() as folder:
        settings = {"PMNL_CACHE_DIR": folder, "NUMBA_NUM_THREADS": "1", "PYTHONPATH": path}
        arguments = [module, route, system, str(TOLERANCE)]
        run = subprocess.run(
            [sys.executable, "-m", "benchmarks.solvers.measure", *arguments],
            env=os.environ | settings,
            cwd=folder,
            stdout=subprocess.PIPE,
            text=True,
        )
    if run.returncode:
        return ["failed", "", "", ""]
    found = json.loads(run.stdout.splitlines()[-1])
    times = [f"{found['setup']:.1f} s", f"{1e3 * found['solve']:.3g} ms"]
    return [*times, f"{found['states']:.0e}", f"{found['slopes']:.0e}"]


def main() -> None:
    chosen = sys.argv[1:] or list(LIBRARIES)
    if strange := set(chosen) - set(LIBRARIES):
        sys.exit(f"No library is named {', '.join(strange)}. Choose from {', '.join(LIBRARIES)}.")
    _print(_HEADINGS)
    _print(["---"] * len(_HEADINGS))
    for system in systems():
        for name in chosen:
            module, stiff, mild = LIBRARIES[name]
            route = mild if system == "saturable" else stiff
            try:
                title = f"{name} {version(name)}, {route}"
            except PackageNotFoundError:
                _print([system, name, "not installed", "", "", ""])
                continue
            _print([system, title, *_measure(module, route, system)])


if __name__ == "__main__":
    main()
