"""Compile printed code with Numba, through a cache on disk.

An entry is a folder named by a hash of the code, of what the code calls and of the libraries'
versions. It is built in private and renamed into place, so processes can share the cache, and it
carries a checksum, so a damaged entry is rebuilt. The code that runs always comes from memory.
"""

import ast
import hashlib
import math
import os
import re
import secrets
import shutil
import sys
import threading
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from pmnl import collector

_compiling = threading.Lock()


def cache_directory() -> Path:
    return Path(os.environ.get("PMNL_CACHE_DIR") or platformdirs.user_cache_dir("pmnl"))


@cache
def _environment() -> bytes:
    libraries = [
        import_module(name).__version__ for name in ("numba", "llvmlite", "numpy", "scipy")
    ]
    codegen = import_module("numba.core.registry").cpu_target.target_context.codegen()
    return repr((sys.version, libraries, codegen.magic_tuple())).encode()


@cache
def _module_text(name: str) -> str:
    """Empty for a name that is no module, such as a package or a function."""
    path = Path(__file__).parents[2].joinpath(*name.split(".")).with_suffix(".py")
    return path.read_text("utf-8") if path.is_file() else ""


@cache
def _imports(source: str) -> list[str]:
    """The names in pmnl that `source` imports, or imports from."""
    nodes = ast.parse(source).body if "pmnl" in source else []
    sources = [x for x in nodes if isinstance(x, ast.ImportFrom) and x.module]
    names = [str(x.module) for x in sources]
    names += [f"{x.module}.{alias.name}" for x in sources for alias in x.names]
    return [name for name in names if name.startswith("pmnl.")]


def _imported(source: str) -> list[str]:
    """The text of each of pmnl's modules that compiled code takes in, directly or not."""
    found: dict[str, str] = {}
    waiting = [__name__, "pmnl.backend.intrinsics", *_imports(source)]
    while waiting:
        if (name := waiting.pop()) not in found:
            found[name] = _module_text(name)
            waiting += _imports(found[name])
    return list(found.values())


def _checksum(entry: Path) -> bytes:
    files = [entry / "kernel.py", *sorted(entry.rglob("*.nb[ic]"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).digest()


def _compile(source: str, signature: str, entry: Path | None) -> Any:
    import numba

    from pmnl.backend import intrinsics

    namespace = {**vars(intrinsics), "np": np, "math": math}
    for name in set(re.findall(r"special_(\w+)", source)):
        namespace[f"special_{name}"] = intrinsics.special(name)
    exec(compile(source, str(entry / "kernel.py") if entry else "<kernel>", "exec"), namespace)
    return numba.cfunc(
        signature, cache=entry is not None, error_model="numpy", fastmath={"contract"}
    )(namespace["kernel"])


def _build_entry(source: str, signature: str, entry: Path) -> Any:
    entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # On Windows, `tempfile` tries without end in a folder that it cannot write to.
    draft = entry.parent / f"draft-{secrets.token_hex(8)}"
    draft.mkdir(mode=0o700)
    try:
        (draft / "kernel.py").write_text(source, encoding="utf-8")
        function = _compile(source, signature, draft)
        with suppress(OSError):  # another process was first
            (draft / "checksum").write_bytes(_checksum(draft))
            draft.rename(entry)
        return function
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@cache
def compile_function(source: str, signature: str) -> Any:
    """Compile the function named ``kernel`` in `source` to a C function."""
    text = "\n".join([signature, source, *_imported(source)])
    key = hashlib.sha256(text.encode() + _environment()).hexdigest()
    entry = cache_directory() / key[:32]
    with _compiling, collector.paused():
        # Numba raises RuntimeError when it finds nowhere to keep a cache.
        with suppress(OSError, RuntimeError):
            if (entry / "checksum").read_bytes() == _checksum(entry):
                return _compile(source, signature, entry)
        with suppress(OSError, RuntimeError):
            shutil.rmtree(entry, ignore_errors=True)
            return _build_entry(source, signature, entry)
        return _compile(source, signature, None)
