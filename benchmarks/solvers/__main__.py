"""Run each library's routes, each in a new process with empty caches, and print a table."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, files, version

SOLVES, CORES = 100_000, 2
_HEADINGS = [
    "library", "route", "import + compile", "solve", "error", "projected", "Robertson",
    "from C or Numba, no GIL", "size",
]  # fmt: skip


@dataclass(frozen=True)
class Library:
    module: str
    routes: tuple[str, ...]
    without_gil: str = "no"
    companions: tuple[str, ...] = ()


LIBRARIES = {
    "CyRK": Library(
        "with_cyrk",
        ("LSODA", "LSODA, C pointer", "Tsit5, C pointer", "Vern7, C pointer"),
        without_gil="yes",
    ),
    "scikit-sundae": Library("with_sundae", ("BDF", "Adams"), "only its bundled SUNDIALS"),
    "pydiffsol": Library("with_diffsol", ("bdf", "tsit45"), "exported C symbols"),
    "heyoka": Library("with_heyoka", ("Taylor, batch",)),
    "diffrax": Library("with_diffrax", ("Kvaerno5", "Tsit5"), companions=("jax", "jaxlib")),
}


def _print(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def _megabytes(names: list[str]) -> float:
    paths = [file.locate() for name in names for file in files(name) or ()]
    return sum(os.path.getsize(path) for path in paths) / 1e6


def _measure(module: str, route: str) -> list[str]:
    with tempfile.TemporaryDirectory() as cache:
        run = subprocess.run(
            [sys.executable, "-m", "benchmarks.solvers.measure", module, route],
            env={**os.environ, "NUMBA_CACHE_DIR": cache, "XDG_CACHE_HOME": cache},
            stdout=subprocess.PIPE,
            text=True,
        )
    lines = [json.loads(line) for line in run.stdout.splitlines() if line.startswith("{")]
    if not lines:
        return ["FAILED", *[""] * 4]
    timed, *stiff = lines
    if stiff:
        error = stiff[0]["error"]
        robertson = f"yes, {error:.0e}" if error < 1e-4 else "no, wrong"
    else:
        robertson = "no, too slow" if run.returncode == -signal.SIGPROF else "no, error"
    return [
        f"{timed['setup']:.1f} s",
        f"{1e6 * timed['solve']:,.0f} µs",
        f"{timed['error']:.0e}",
        f"{timed['setup'] + SOLVES * timed['solve'] / CORES:.1f} s",
        robertson,
    ]


def main() -> None:
    chosen = sys.argv[1:] or list(LIBRARIES)
    if strange := set(chosen) - set(LIBRARIES):
        sys.exit(f"No library is named {', '.join(strange)}. Choose from {', '.join(LIBRARIES)}.")
    _print(_HEADINGS)
    _print(["---"] * len(_HEADINGS))
    for name in chosen:
        library = LIBRARIES[name]
        try:
            title = f"{name} {version(name)}"
        except PackageNotFoundError:
            _print([name, "not installed", *[""] * 7])
            continue
        size = f"{_megabytes([name, *library.companions]):.0f} MB"
        for route in library.routes:
            cells = _measure(library.module, route)
            _print([title, route, *cells, library.without_gil, size])


if __name__ == "__main__":
    main()
