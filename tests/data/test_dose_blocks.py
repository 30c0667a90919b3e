"""Rows may come in any order, but two courses under one ID are never read as one."""

from itertools import permutations

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from ode_cases import oral, solved

import pmnl as nl

BOLUS = {"tlag": 0.0, "f": 1.0, "ka": 0.3}  # the depot then decays like one compartment


def study(generator, people, doses, samples):
    """Doses 12 hours apart, with samples at random times after the first."""
    rows = []
    for who in range(people):
        rows += [(who, 12.0 * k, generator.uniform(50, 150), np.nan) for k in range(doses)]
        rows += [(who, t, 0.0, 1.0) for t in generator.uniform(0, 12 * doses, samples)]
    frame = pd.DataFrame(rows, columns=["ID", "TIME", "AMT", "DV"])
    return frame.sort_values(["ID", "TIME"], ignore_index=True)


def paired(frame):
    return nl.DataModel(oral(False), frame, "ID", "TIME")


def assert_one_course(frame):
    """Each observation is the sum of the individual's earlier doses, as they have decayed."""
    who, times, amounts = (frame[name].to_numpy() for name in ("ID", "TIME", "AMT"))
    since = times[:, None] - times
    expected = (np.exp(-0.3 * since) * (since > 0) * (who[:, None] == who)) @ amounts
    found = solved(paired(frame), "depot", **BOLUS)
    assert_allclose(found[amounts == 0], expected[amounts == 0], rtol=1e-9)


ORDERS = {
    "shuffled": lambda frame, seed: frame.sample(frac=1, random_state=seed),
    "reversed": lambda frame, _: frame[::-1],
    "doses first": lambda frame, _: frame.sort_values("DV", na_position="first", kind="stable"),
    "doses last": lambda frame, _: frame.sort_values("DV", kind="stable"),
    "by time alone": lambda frame, _: frame.sort_values("TIME"),
    "later days first": lambda frame, _: frame.iloc[np.lexsort([frame.TIME, -(frame.TIME // 12)])],
    "a second analyte": lambda frame, _: pd.concat([frame, frame[frame.AMT == 0]]),
}


@pytest.mark.parametrize("order", ORDERS)
def test_one_course_in_any_order(order):
    for seed in range(40 if order == "shuffled" else 4):
        generator = np.random.default_rng(seed)
        frame = study(generator, *generator.integers(1, [30, 5, 9]))
        if seed % 2 and len(frame) > 20 and order != "a second analyte":  # two doses at one time
            frame = pd.concat([frame, frame[frame.TIME == 0]]).sort_values(["ID", "TIME"])
        assert_one_course(ORDERS[order](frame, seed))


def test_every_order_of_a_tiny_table():
    frame = pd.DataFrame({"ID": 1, "TIME": [0, 12, 14, 20], "AMT": [5, 7, 0, 0], "DV": 1.0})
    for order in permutations(range(4)):
        assert_one_course(frame.iloc[list(order)])


def test_a_trough_that_was_taken_a_little_after_its_dose():
    frame = pd.DataFrame({"TIME": [0, 2, 24.1, 24, 26, 48.2, 48, 72], "DV": 1.0})
    frame["AMT"] = 10.0 * (frame.TIME % 24 == 0) * (frame.TIME < 72)
    assert_one_course(pd.concat(frame.assign(ID=who) for who in range(20)))


@pytest.mark.parametrize("seed", range(30))
def test_two_blocks_of_one_id_are_refused(seed):
    generator = np.random.default_rng(seed)
    people, doses, samples = generator.integers(1, [12, 4, 8])
    blocks = [study(generator, people, doses, samples) for _ in range(generator.integers(2, 4))]
    blocks[1] = blocks[1][generator.integers(people) <= blocks[1].ID]  # some IDs are not reused
    frame = pd.concat(blocks, ignore_index=True)
    for layout in (frame, frame.sort_values("ID", kind="stable"), frame[::-1]):
        with pytest.raises(nl.DataError, match=r"ID \d+ has two blocks of rows that overlap"):
            paired(layout)
    for mixed in (frame.sort_values(["ID", "TIME"]), frame.sample(frac=1, random_state=seed)):
        with pytest.raises(nl.DataError, match=r"ID \d+ has (two blocks|doses at one time.*'arm')"):
            paired(
                mixed.assign(
                    arm=pd.Series(np.repeat(list("abc")[: len(blocks)], list(map(len, blocks))))
                )
            )


def test_two_studies_of_one_design_that_were_sorted_together():
    once = study(np.random.default_rng(0), 4, 1, 5)
    twice = pd.concat([once, once.assign(AMT=2 * once.AMT)], ignore_index=True)
    for mixed in (twice.sort_values(["ID", "TIME"]), twice.sample(frac=1, random_state=0)):
        with pytest.raises(nl.DataError, match=r"two doses at one time .*come in twos"):
            paired(mixed)
    loading = twice.assign(RATE=np.where(twice.index < len(once), 0, twice.AMT))
    assert paired(loading.sort_values(["ID", "TIME"])).nobs == 40


def test_the_refusal_names_the_rows_and_its_remedies_work():
    first = study(np.random.default_rng(0), 3, 1, 8).assign(EVID=lambda f: 1 * (f.AMT > 0))
    second = first.assign(TIME=first.TIME + 0.5)  # so the doses do not coincide
    both = pd.concat([first, second], ignore_index=True)
    message = r"ID 0 .*rows 0 to 8, and rows 27 to 35\), as do 2 more.*own ID.*EVID 3"
    dm = paired(first)
    fit = nl.fit_model(dm, nl.MLE(), constants={"k": 0.2, **BOLUS})
    for call in (paired, dm.with_data, fit.predict):
        with pytest.raises(nl.DataError, match=message):
            call(both)
    once = np.tile(solved(dm, "depot", **BOLUS), 2)
    for mended in (second.assign(ID=second.ID + 3), second.assign(EVID=4 * second.EVID)):
        assert_allclose(solved(paired(pd.concat([first, mended])), "depot", **BOLUS), once)
    assert_one_course(both.sort_values("TIME"))


def test_rows_drawn_from_a_shuffle_are_no_blocks_whatever_their_order():
    block = study(np.random.default_rng(1), 1, 2, 12)
    lucky = pd.concat([block[block.index % 2 == 0], block[block.index % 2 == 1]])
    lucky = lucky.assign(AMT=np.where(np.arange(14) % 7, 0, 10.0))
    others = study(np.random.default_rng(2), 30, 2, 12).sample(frac=1, random_state=0)
    frame = pd.concat([lucky.assign(ID=-1), others], ignore_index=True)
    with pytest.raises(nl.DataError, match="two blocks"):
        paired(frame[:14])
    assert paired(frame).with_data(frame[:14]).individuals == [-1]


def test_two_studies_of_a_markov_chain():
    model = nl.Model(
        lambda Q: {"y": nl.ContinuousTimeDiscreteStatesHMM(Q, pm.Normal.dist([0, 1]), [0.5, 0.5])},
        Q=nl.ContinuousTransitionMatrix([[-1.0, 1.0], [1.0, -1.0]]),
    )
    generator = np.random.default_rng(0)
    frames = [study(generator, 5, 1, 6).query("AMT == 0").rename(columns={"DV": "y"}) for _ in "ab"]
    both = pd.concat(frames)
    with pytest.raises(nl.DataError, match="ID 0 has two blocks"):
        nl.DataModel(model, both, "ID", "TIME")
    assert nl.DataModel(model, both.sample(frac=1, random_state=0), "ID", "TIME").nobs == 60
