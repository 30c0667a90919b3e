"""Compiled kernels on disk: reused when sound, and never trusted otherwise."""

import os
import subprocess
import sys

import numpy as np
import pymc as pm
import pytest
from cases import fit
from oracles import assert_moments

import pmnl as nl
from pmnl.backend import jit

SOURCE, SIGNATURE = "def kernel(x):\n    return 3.0 * x\n", "float64(float64)"
SCRIPT = f"""
from pmnl.backend.jit import compile_function
function = compile_function({SOURCE!r}, {SIGNATURE!r})
print(function.ctypes(2.0), function.cache_hits)
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PMNL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def compiled():
    """As a new process would: without what this one remembers."""
    return jit.compile_function.__wrapped__(SOURCE, SIGNATURE)


def test_processes_share_the_cache(cache):
    command = [sys.executable, "-c", SCRIPT]
    racing = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert [process.communicate()[0].split()[0] for process in racing] == ["6.0", "6.0"]
    again = compiled()
    assert (again.ctypes(2.0), again.cache_hits) == (6, 1)
    assert len(list(cache.iterdir())) == 1


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc", "kernel.py", "checksum"])
@pytest.mark.parametrize("damage", ["cut", "deleted"])
def test_a_damaged_entry_is_rebuilt(cache, pattern, damage):
    compiled()
    (path,) = cache.rglob(pattern)
    if damage == "cut":
        path.write_bytes(path.read_bytes()[:20])
    else:
        path.unlink()
    assert compiled().ctypes(2.0) == 6
    assert compiled().cache_hits == 1


def test_an_unusable_folder_is_done_without(cache):
    cache.write_text("a file is in the way")
    assert compiled().ctypes(2.0) == 6
    assert cache.read_text() == "a file is in the way"


@pytest.mark.skipif(sys.platform == "win32" or os.getuid() == 0, reason="Permissions do not bind.")
def test_a_read_only_cache_still_works(cache):
    compiled()
    folders = [cache, *(path for path in cache.rglob("*") if path.is_dir())]
    for folder in folders:
        folder.chmod(0o500)
    try:
        assert compiled().ctypes(2.0) == 6
    finally:
        for folder in folders:
            folder.chmod(0o700)


def test_other_library_versions_get_their_own_entry(cache, monkeypatch):
    compiled()
    monkeypatch.setattr(np, "__version__", "0.0")
    monkeypatch.setattr(jit, "_environment", jit._environment.__wrapped__)
    assert compiled().cache_hits == 0


def test_a_change_in_a_module_that_the_code_takes_in_gets_its_own_entry(cache, monkeypatch):
    source, text = f"from pmnl.dynamics.loops import series\n{SOURCE}", jit._module_text
    compile_afresh = jit.compile_function.__wrapped__
    compile_afresh(source, SIGNATURE)
    assert compile_afresh(source, SIGNATURE).cache_hits == 1
    # `series` imports this one.
    changed = {"pmnl.dynamics.loops.workspace": "# changed\n"}
    monkeypatch.setattr(jit, "_module_text", lambda name: changed.get(name, "") + text(name))
    assert compile_afresh(source, SIGNATURE).cache_hits == 0


def test_a_changed_closure_gets_its_own_kernel():
    for power in (2.5, 3.5):
        model = nl.Model(
            lambda x, m, power=power: {"y": pm.Normal.dist((m * x) ** power, 1)},
            x=nl.Covariate(),
            m=nl.RealNumber(10.0, prior=pm.HalfFlat.dist()),
        )
        draws = fit(model, {"x": [1.0], "y": [1e4]}, nl.MCMC(random_seed=1)).idata["posterior"]["m"]
        assert_moments(draws.to_numpy() ** power, 1e4, 1)
