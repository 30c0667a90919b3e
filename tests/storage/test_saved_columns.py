"""A saved fit holds the columns that it reads, and others only if asked."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from cases import growth, orange
from cli_cases import MODEL, status
from ode_cases import VALUES, oral, random_schedule

import pmnl as nl
from pmnl.cli import contents
from pmnl.data.table import Table

USED = ["Tree", "age", "circumference"]


@pytest.fixture(scope="module")
def fit():
    frame = nl.datasets.orange().assign(owner="Ann Secret", site=lambda f: f.Tree % 2, AMT=0, SS=7)
    return nl.fit_model(orange(frame=frame), nl.MLE())


def saved(fit, folder, **options):
    fit.save(folder / "fit.nc", **options)
    return nl.load_fit(folder / "fit.nc", fit.dm.model)


def test_no_part_of_the_file_holds_an_unused_column(fit, tmp_path):
    for columns, stored in ((None, False), ("all", True)):
        loaded = saved(fit, tmp_path, columns=columns)
        assert list(loaded.dm.frame) == (list(fit.dm.frame) if stored else USED)
        with xr.open_datatree(tmp_path / "fit.nc") as tree:
            parts = [v.values for node in tree.subtree for v in node.variables.values()]
        text = b"".join(p.tobytes() if p.dtype == np.uint8 else str(p).encode() for p in parts)
        assert (b"Secret" in text, b"owner" in text) == (stored, stored)


def test_a_column_that_was_left_out_is_explained(fit, tmp_path):
    loaded = saved(saved(fit, tmp_path), tmp_path, columns="all")
    for call in (nl.bootstrap, nl.plot_vpc):
        with pytest.raises(nl.DataError, match=r"saved without.*columns=\['site'\]"):
            call(loaded, stratify="site")
    loaded = saved(fit, tmp_path, columns=["SITE"])
    assert list(loaded.dm.frame) == [*USED, "site"]
    assert len(nl.plot_vpc(loaded, stratify="site", random_seed=0).axes) == 2
    with pytest.raises(nl.DataError, match="Did you mean 'site'"):
        fit.save(tmp_path / "fit.nc", columns="sight")


def test_columns_that_count_by_their_names_are_kept(tmp_path):
    frame = random_schedule(0).assign(mdv=lambda f: 1 * (f.index % 3 == 0))
    dm = nl.DataModel(oral(False), frame.assign(name="x"), "ID", "TIME")
    fit = nl.fit_model(dm, nl.MLE(), constants=VALUES)
    loaded = saved(fit, tmp_path)
    pd.testing.assert_frame_equal(loaded.dm.frame, frame)
    assert (loaded.nobs, loaded.loglik) == (fit.nobs, fit.loglik)


def test_letter_case_still_matters_when_a_twin_is_left_out(tmp_path):
    model = nl.Model(
        lambda t, a: {"y": pm.Normal.dist(a * t)}, t=nl.Covariate(), a=nl.RealNumber(1)
    )
    fit = nl.fit_model(nl.DataModel(model, {"t": [1, 2], "T": [20, 30], "y": [1, 2]}), nl.MLE())
    with pytest.raises(nl.DataError, match="no column 't'"):
        saved(fit, tmp_path).predict({"T": [25]})


def test_the_command_follows_the_same_rule(fit, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(contents, "figures", lambda *_: [])
    monkeypatch.setattr(contents, "shared_figures", lambda *_: [])
    fit.dm.frame.to_csv(data := tmp_path / "trees.csv", index=False)
    out = tmp_path / "out"
    command = ["fit", MODEL, data, "--id", "Tree", "--time", "age", "--out", out, "--overwrite"]
    assert status(*command) == 0
    assert list(nl.load_fit(out / "mle.nc", growth).dm.frame) == USED
    assert not any(b"Secret" in path.read_bytes() for path in out.iterdir())
    for asked, kept in (("site", [*USED, "site"]), ("all", list(fit.dm.frame))):
        assert status(*command, "--save-columns", asked) == 0
        assert list(nl.load_fit(out / "mle.nc", growth).dm.frame) == kept
    assert status(*command, "--save-columns", "sight") == 2
    assert "Did you mean 'site'" in capsys.readouterr().err


def test_a_file_opens_though_its_table_would_now_be_refused(tmp_path):
    once = pd.DataFrame({"ID": 1, "TIME": [0, 1, 2], "AMT": [5, 0, 0], "DV": 1.0})
    reading = nl.DataModel(oral(False), once, "ID", "TIME").reading
    frame = pd.concat([once, once], ignore_index=True).assign(LIMIT=0.0)
    unchecked = nl.DataModel(oral(False), replace(reading, table=Table(frame, "ID")))
    fit = nl.fit_model(unchecked, nl.MLE(), constants=VALUES)
    loaded = saved(fit, tmp_path, columns="all")
    pd.testing.assert_frame_equal(loaded.dm.frame, frame)
    pd.testing.assert_frame_equal(loaded.predict(), fit.predict())
