"""Limits that the surroundings set: joblib's settings, Dask's threads, and Windows' errors."""

import errno
import io
import os
from pathlib import Path

import joblib
import numba
import pytest

from pmnl import runner
from pmnl.backend.kernel import thread_count
from pmnl.cli import console, main


def test_an_enclosing_joblib_setting_of_one_job_keeps_a_long_job_here(monkeypatch):
    monkeypatch.setattr(runner, "_TRIAL_SECONDS", -1.0)
    monkeypatch.setattr(runner, "_WORTH_WORKERS_SECONDS", -1.0)
    monkeypatch.setattr(joblib._parallel_backends, "cpu_count", lambda *args, **options: 4)
    with joblib.parallel_config(n_jobs=1):
        results = runner.run(lambda task, seed: os.getpid(), range(4), "")
    assert {result.value for result in results} == {os.getpid()}


def test_a_task_on_dask_uses_no_more_threads_than_its_worker_has(monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 8)
    options = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": None}
    with distributed.Client(processes=False, **options), joblib.parallel_config(backend="dask"):
        results = runner.run(lambda task, seed: thread_count(), range(3), "")
    assert [result.value for result in results] == [2, 2, 2]
    assert thread_count() == 8


@pytest.mark.parametrize("code", [errno.EINVAL, errno.EPIPE, errno.ENOSPC])
def test_only_a_closed_pipe_is_passed_over(code, tmp_path, monkeypatch):
    class Closed(io.TextIOWrapper):
        def flush(self):
            if codes:
                raise OSError(codes.pop(), "refused")

    codes = [code]
    with Closed((tmp_path / "out").open("wb"), write_through=True) as stream:
        monkeypatch.setattr("sys.stdout", stream)
        if code == errno.ENOSPC:
            with pytest.raises(OSError, match="refused"):
                console.show("text")
        else:
            console.show("text")
            assert os.path.samestat(os.fstat(stream.fileno()), os.stat(os.devnull))


def test_a_read_only_folder_is_tried_once(tmp_path, monkeypatch, capsys):
    tries, real = [], os.open

    def refusing(path, *args, **options):
        if not Path(path).is_relative_to(tmp_path):
            return real(path, *args, **options)
        tries.append(path)
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(os, "open", refusing)
    assert main(["demo", "--out", str(tmp_path)]) == console.BAD_INPUT
    assert len(tries) == 1
    assert "Permission denied" in capsys.readouterr().err
