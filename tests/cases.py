"""Reference data and the models that several test files fit."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import pmnl as nl
from examples.orange import growth

DATA = Path(__file__).parent.parent / "data"


def load(name):
    """A reference case's table, and its description with other programs' answers."""
    return pd.read_csv(DATA / name / "data.csv"), json.loads(
        (DATA / name / "case.json").read_text()
    )


def orange(model=growth, frame=None):
    frame = nl.datasets.orange() if frame is None else frame
    return nl.DataModel(model, frame, primary_id="Tree", time_col="age")


def straight_line(count=30, seed=0):
    """Rows of y = 1 + 2x, with noise of SD 0.5."""
    x = np.linspace(0, 3, count)
    return pd.DataFrame({"x": x, "y": np.random.default_rng(seed).normal(1 + 2 * x, 0.5)})


@nl.model
def line(
    x=nl.Covariate(),
    a=nl.RealNumber(0.5, prior=pm.Normal.dist(0, 10)),
    b=nl.RealNumber(1.0, prior=pm.Normal.dist(0, 10)),
    sigma=nl.RealNumber(1.0, scale="log", prior=pm.HalfNormal.dist(2)),
):
    return {"mu": a + b * x, "root": -a / b, "y": pm.Normal.dist(a + b * x, sigma)}


def fit(model, frame, method=None, start=None, constants=None, **layout):
    """Fit by `method`, or by maximum likelihood."""
    dm = nl.DataModel(model, pd.DataFrame(frame), **layout)
    return nl.fit_model(dm, method or nl.MLE(), start, constants)
