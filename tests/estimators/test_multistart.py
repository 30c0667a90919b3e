"""Many starts, against a grid search."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from cases import fit, line, straight_line
from mixed_cases import grouped, one_way
from pytest import approx

import pmnl as nl

TIMES = np.linspace(0, 6, 50)
FRAME = pd.DataFrame({"t": TIMES, "y": np.random.default_rng(0).normal(np.sin(3 * TIMES), 0.3)})
GRID = np.linspace(0.01, 12, 120_000)
SQUARES = ((FRAME["y"].to_numpy() - np.sin(GRID[:, None] * TIMES)) ** 2).sum(axis=1)


def wave(w):
    return nl.Model(
        lambda t, w, sigma: {"y": pm.Normal.dist(pm.math.sin(w * t), sigma)},
        t=nl.Covariate(),
        w=w,
        sigma=nl.RealNumber(1.0, scale="log"),
    )


@pytest.mark.parametrize(
    ("w", "ranges"),
    [
        (nl.RealNumber(1.0), None),
        (nl.RealNumber(1.0, scale="log"), None),
        (nl.RealNumber(0.01, lower=0, upper=8), None),
        (nl.RealNumber(0.01, prior=pm.Normal.dist(4, 2)), None),
        (nl.RealNumber(11.0), {"w": (0.5, 8)}),
    ],
)
def test_it_finds_the_global_optimum_that_one_start_misses(w, ranges):
    found = fit(wave(w), FRAME, nl.Multistart(nl.MLE(), 40, ranges=ranges, random_seed=1))
    assert found.converged
    assert found.params["w"] == approx(GRID[SQUARES.argmin()], abs=1e-4)
    assert found.starts.loc[0, "objective"] > found.objective + 10


def test_each_distinct_optimum_is_a_local_minimum_and_every_start_is_counted():
    method = nl.Multistart(nl.MLE(), 40, ranges={"w": (1, 8)}, random_seed=1)
    found = fit(wave(nl.RealNumber(1.0)), FRAME, method)
    minima = GRID[1:-1][(SQUARES[1:-1] < SQUARES[:-2]) & (SQUARES[1:-1] < SQUARES[2:])]
    nearest = np.abs(found.optima["w"].to_numpy()[:, None] - minima)
    assert len(set(nearest.argmin(axis=1))) == len(nearest) > 4
    assert nearest.min(axis=1).max() < 1e-4
    assert found.optima["starts"].sum() + (found.starts["optimum"] == 0).sum() == 40
    assert f"{found.optima['starts'][1]} reached this optimum" in found.summary()
    (_, best, others) = nl.plot_waterfall(found).axes[0].lines
    assert len(best.get_ydata()) == found.optima["starts"][1]
    assert others.get_ydata().max() == approx(np.ptp(found.optima["objective"]), abs=1e-6)
    again = fit(found.dm.model, FRAME, nl.Multistart(**vars(method) | {"n_jobs": 2}))
    pd.testing.assert_frame_equal(again.starts, found.starts, check_exact=True)


def test_starts_that_cannot_begin_are_counted():
    root = nl.Model(
        lambda x, a, b, sigma: {"y": pm.Normal.dist(pm.math.sqrt(a) + b * x, sigma)},
        **line.declarations,
    )
    method = nl.Multistart(nl.MLE(), 11, ranges={"a": (-1, 1)}, random_seed=0)
    found = fit(root, straight_line(), method, start={"a": -1.0})
    assert found.converged
    assert found.starts["problem"].str.contains("At the start values").sum() == 6
    assert "5 reached this optimum and 6 failed" in found.summary()


def test_it_serves_every_optimiser_and_keeps_constants():
    frame, constants = grouped(), {"b": 2.0}
    for model, method in [(line, nl.MAP()), (one_way(), nl.Laplace())]:
        many = fit(model, frame, nl.Multistart(method, 4, random_seed=0), constants=constants)
        assert many.objective == approx(fit(model, frame, method, constants=constants).objective)
        assert set(many.starts["b"]) == {2.0}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nl.Multistart(nl.MCMC()), "needs an optimiser"),
        (lambda: nl.Multistart(nl.MLE), "needs an optimiser"),
        (lambda: nl.Multistart(nl.MLE(), 10**6), "exceed the limit"),
        (lambda: fit(one_way(), grouped(), nl.Multistart(nl.MLE())), "cannot fit random effects"),
        (lambda: fit(line, straight_line()).starts, "had one start"),
        *(
            (lambda r=r: fit(line, straight_line(), nl.Multistart(nl.MLE(), ranges=r)), text)
            for r, text in [
                ({"aa": (0, 1)}, "Did you mean 'a'"),
                ({"a": 1}, r"needs \(low, high\)"),
                ({"a": (2, 1)}, "must increase"),
                ({"sigma": (0, 1)}, "finite on its scale"),
            ]
        ),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(nl.InputError, match=message):
        call()
