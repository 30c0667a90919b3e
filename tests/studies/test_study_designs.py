"""The data sets that studies make from the user's."""

import numpy as np
import pandas as pd
import pytest
from cases import line

import pmnl as nl
from pmnl.studies.resampling import Resampler

TRUTH = {"a": 1.0, "b": 2.0, "sigma": 0.5}


def study(y, cutoffs):
    dm = nl.DataModel(line, {"x": np.arange(20.0), "y": y}, time_col="x")
    return nl.replicate_study(dm, cutoffs, TRUTH, 3, names="b", random_seed=1)


def test_empty_future_rows_are_simulated_as_observed_ones_are():
    whole = np.where(np.arange(20) == 3, np.nan, 1.0)
    partial = study(np.where(np.arange(20) < 8, whole, np.nan), [7, 13, 19])
    pd.testing.assert_frame_equal(partial.intervals, study(whole, [7, 13, 19]).intervals)
    widths = (partial.intervals.upper - partial.intervals.lower).groupby(partial.intervals.cutoff)
    assert widths.mean()[19] < widths.mean()[7] / 2
    again = partial.design.simulate(TRUTH, int(partial.intervals.seed[0])).dropna()
    assert len(again) == 19
    assert np.polyfit(again.x, again.y, 1)[0] == pytest.approx(partial.intervals.estimate[2])


def test_cutoffs_past_the_design_are_warned_of():
    with pytest.warns(UserWarning, match="last observation is at x 19.*19, 30 give one answer"):
        study(np.nan, [10, 19, 30])


@pytest.mark.parametrize("labels", [[101, 205, 309], ["ann", "bo", "cy"]])
def test_a_resampled_individual_keeps_its_name(labels):
    frame = pd.DataFrame({"id": np.repeat(labels, 2), "x": np.arange(6.0), "y": 1.0})
    draw, seen = Resampler(nl.DataModel(line, frame, "id"), None), set()
    for seed in range(10):
        dm = draw(np.random.default_rng(seed))
        assert len(dm.individuals) == 3
        for row, x in enumerate(dm.frame.x):
            assert dm.table.place(row).startswith(f"for id {frame.id[x]} (")
        seen |= set(dm.individuals)
    assert set(labels) < seen and any(f"{label} (copy 2)" in seen for label in labels)
