"""The command, as a user runs it."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from cases import DATA, load
from cli_cases import status
from matplotlib.image import imread
from scipy.special import expit

import pmnl as nl

FIGURES = {"curves", "pairs", "intervals", "spread"}


@pytest.mark.parametrize("command", [[], ["early-data"], ["fit"]])
def test_help_imports_nothing_heavy(command):
    call = [sys.executable, "-X", "importtime", "-m", "pmnl.cli", *command, "--help"]
    done = subprocess.run(call, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.stdout.startswith("usage: pmnl")
    assert "pmnl.cli" in imported
    assert imported.isdisjoint({"pymc", "numpy", "pandas", "matplotlib"})


def test_demo_replaces_only_its_own_files_and_only_if_asked(tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "kept.txt").write_text("mine too")
    (tmp_path / "fits.png").symlink_to(tmp_path / "kept.txt")
    (tmp_path / "profiles.svg").write_text("stale")
    assert status("demo", "--out", tmp_path) == 2
    assert "already holds 'fits.png', 'profiles.svg'" in capsys.readouterr().err
    assert status("demo", "--out", tmp_path, "--overwrite") == 0
    assert "Comparison of fits" in capsys.readouterr().out
    assert {path.read_text() for path in tmp_path.glob("*.txt")} == {"mine", "mine too"}
    assert len(list(tmp_path.iterdir())) == 6
    assert all(imread(tmp_path / f"{k}.png").std() for k in ("fits", "observations", "profiles"))
    table = pd.read_csv(tmp_path / "comparison.csv", index_col="name")
    assert list(table.loc["a", ["MLE", "MAP"]]) == pytest.approx([192.6876, 175.4267], abs=1e-3)


def test_early_data_reproduces_the_reference(tmp_path):
    assert status("early-data", "--out", tmp_path) == 0
    assert {path.stem for path in tmp_path.iterdir()} == {*FIGURES, "data", "table"}
    assert (tmp_path / "data.csv").read_bytes() == (DATA / "early_data/data.csv").read_bytes()
    table = pd.read_csv(tmp_path / "table.csv").query("name == 'log_L'")
    expected = pd.DataFrame(load("early_data")[1]["cutoffs"])
    np.testing.assert_allclose(
        table[["cutoff", "loglik"]], expected[["cutoff", "loglik"]], atol=1e-4
    )


def test_early_data_honours_its_options(tmp_path):
    options = "--seed 4 --noise 0.05 --density 4 --cutoffs 0.8 --prior-bound 1.01 --format svg"
    options += " --replicates 3 --prior-sweep 1.01,1000"
    assert status("early-data", "--out", tmp_path, *options.split()) == 0
    assert {path.stem for path in tmp_path.glob("*.svg")} == FIGURES
    data, table, replicates, sweep = (
        pd.read_csv(tmp_path / f"{name}.csv")
        for name in ("data", "table", "replicates", "prior_sweep")
    )
    t = np.arange(-9, 1.3, 0.25)
    y = expit(t) * np.exp(0.05 * np.random.default_rng(4).normal(size=len(t)))
    np.testing.assert_allclose(data, np.column_stack([t, y]))
    limit = table.set_index("name").loc["L"]
    assert limit["posterior_upper"] < 1.01 < limit["upper"]
    assert set(replicates["replicates"]) == {3}
    assert list(sweep["bound"].unique()) == pytest.approx(np.log([1.01, 1000]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--noise 0", "--noise: must be between 0 and 10, not '0'"),
        ("--noise nan", "--noise"),
        ("--seed 1.5", "--seed: must be a whole number"),
        ("--cutoffs 0.1 10", "--cutoffs: must be between 0 and 1, not '10'"),
        ("--cutoffs 0.00001", "leaves fewer observations"),
        ("--density 0.1", "leaves fewer observations"),
        ("--prior-bound 0.5", "--prior-bound"),
        ("--prior-sweep 10", "two or more"),
        ("--jobs 2", "--replicates"),
        ("--colour red", "unrecognized arguments"),
    ],
)
def test_bad_input_is_one_line_and_writes_nothing(tmp_path, capsys, options, message):
    assert status("early-data", "--out", tmp_path / "new", *options.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


def test_a_file_is_no_folder(tmp_path, capsys):
    (path := tmp_path / "file").write_text("mine")
    assert status("demo", "--out", path) == 2
    assert capsys.readouterr().err.startswith(f"pmnl: Cannot write to {path}: a file stands")
    assert path.read_text() == "mine"


def test_early_data_overwrites_nothing_unasked(tmp_path, capsys):
    (tmp_path / "data.csv").write_text("mine")
    assert status("early-data", "--out", tmp_path) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_non_convergence_has_its_own_status(tmp_path, monkeypatch, capsys):
    hasty = nl.MCMC(draws=20, random_seed=1)
    monkeypatch.setattr(nl, "MCMC", lambda **options: hasty)
    assert status("demo", "--out", tmp_path, "--format", "svg") == 3
    assert "pmnl: MCMC did not converge" in capsys.readouterr().err
    assert (tmp_path / "fits.svg").exists()
