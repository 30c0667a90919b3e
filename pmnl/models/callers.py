"""Tell the code of formulas from the code that builds graphs, by the folder that it lies in.

Whatever is not known to be one of the two kinds below is a formula: a script, a notebook, an
installed package of models, or a curve that comes with pmnl.
"""

import sysconfig
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import FrameType

_PMNL = Path(__file__).parents[1]
_STANDARD = Path(sysconfig.get_path("stdlib"))


def _folders(*packages: str) -> list[Path]:
    found = (find_spec(package) for package in packages)
    return [Path(spec.origin).parent for spec in found if spec and spec.origin]


# These are written for PyTensor's own operators.
_BUILDERS = _folders("pytensor", "pymc") + [
    _PMNL / package
    for package in ("_compat", "backend", "distributions", "dynamics", "models", "parameters")
]
# These, and the standard library, act for whoever called them.
_RELAYS = _folders("numpy", "scipy", "pandas", "cachetools")


@cache
def builds_graphs(file: str) -> bool:
    return any(map(Path(file).is_relative_to, _BUILDERS))


@cache
def is_installed(file: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)


@cache
def relays(file: str) -> bool:
    standard = Path(file).is_relative_to(_STANDARD) and not is_installed(file)
    return standard or any(map(Path(file).is_relative_to, _RELAYS))


def is_users(file: str) -> bool:
    """Whether a line in it is one that the user can change."""
    return not (builds_graphs(file) or relays(file) or Path(file).is_relative_to(_PMNL))


def file_of(frame: FrameType) -> str:
    """Its module's file, which a generated method such as a dataclass's also has."""
    return str(frame.f_globals.get("__file__"))
