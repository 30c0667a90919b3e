"""A frame comes back from its record as it was."""

import datetime as dt
from decimal import Decimal
from fractions import Fraction
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pmnl.storage import stored_frames, stored_values

DAYS = pd.date_range("2024-03-30", periods=3, tz="Europe/Zurich")
COLUMNS = {
    "int8": np.array([1, -2, 3], np.int8),
    "uint64": np.array([2**64 - 1, 0, 2**53 + 1], np.uint64),
    "float32": np.array([0.1, np.nan, -np.inf], np.float32),
    "bool": [True, False, True],
    "complex": [1j, 2, np.nan],
    "str": ["007", None, "nul\0 \U0001f333"],
    "string": pd.array(["", None, "NA"], "string[python]"),
    "object text": pd.Series(["007", None, np.nan], dtype=object),
    "object times": pd.Series([DAYS[0], pd.NaT, dt.datetime(1500, 1, 1, 3)], dtype=object),
    "mixed": pd.Series([1, "1", (1.0, True)], dtype=object),
    "numbers": pd.Series([Decimal("1.10"), Fraction(1, 3), np.float32(2)], dtype=object),
    "others": pd.Series([UUID(int=5), dt.date(2020, 1, 2), b"\xff"], dtype=object),
    "spans": pd.Series([dt.timedelta(1, 2), pd.Timedelta(5), dt.time(3, 4)], dtype=object),
    "ranges": pd.Series([pd.Period("2020-03"), pd.Interval(1, 2), pd.NA], dtype=object),
    "Int64": pd.array([2**62 + 1, None, 0], "Int64"),
    "Float32": pd.array([0.1, None, 0], "Float32"),
    "boolean": pd.array([True, None, False]),
    "category": pd.Categorical(["b", None, "007"], ["z", "b", "007"], ordered=True),
    "cut": pd.cut([1, 5, 9], 2),
    "zoned": DAYS,
    "offset": DAYS.tz_convert(dt.timezone(dt.timedelta(hours=-3.5))),
    "seconds": np.array(["2020-01-01", "NaT", "1500-01-01"], "M8[s]"),
    "durations": pd.to_timedelta([1, None, 3], unit="h"),
    "period": pd.PeriodIndex(["2020Q1", None, "2021Q3"], freq="Q"),
    "sparse": pd.arrays.SparseArray([0, 0, 4]),
    "arrow": pd.array([[1], None, [2, 3]], pd.ArrowDtype(pa.list_(pa.int16()))),
}
INDEXES = {
    "range": pd.RangeIndex(10, 4, -2, name=0),
    "repeated": pd.Index([5, 5, 2]),
    "tuples": pd.Index([(1, 2), (1, 3), "a"], tupleize_cols=False),
    "object": pd.Index(["a", "b", "c"], dtype=object),
    "levels": pd.MultiIndex.from_arrays([["a", None, "b"], DAYS], names=["x", None]),
    "days": DAYS,
    "category": pd.CategoricalIndex(["a", "b", "a"], ["b", "a", "c"]),
}


def again(value):
    return stored_values.load(*stored_values.dump(value))


def assert_survives(frame):
    record, odd = stored_frames.store(frame)
    back = stored_frames.restore(again(record))
    assert not odd
    pd.testing.assert_frame_equal(back, frame, check_exact=True, check_index_type=True)
    assert back.attrs == frame.attrs
    for (_, before), (_, after) in zip(frame.items(), back.items(), strict=True):
        assert list(map(type, after)) == list(map(type, before))


@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.parametrize("rows", [3, 0])
def test_a_column(name, rows):
    assert_survives(pd.DataFrame({name: COLUMNS[name]}).iloc[:rows])


@pytest.mark.parametrize("name", INDEXES)
def test_labels_of_rows_and_columns(name):
    frame = pd.DataFrame(np.arange(9).reshape(3, 3), INDEXES[name], INDEXES[name])
    frame.attrs = {"origin": DAYS[0], 1: {"$": "array"}}
    assert_survives(frame)


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
scalars |= st.dates() | st.datetimes() | st.times() | st.timedeltas() | st.decimals(allow_nan=False)
values = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text("$a") | scalars, inner)
    ),
    max_leaves=8,
)


@given(st.lists(values, min_size=1))
def test_any_nesting_of_plain_values(cells):
    frame = pd.DataFrame({"a": np.fromiter(cells, object)}, dtype=object)
    back = stored_frames.restore(again(stored_frames.store(frame)[0]))
    assert repr(back["a"].tolist()) == repr(cells).replace(", fold=1", "")


def test_odd_objects_become_text_and_are_told():
    loop = []
    loop.append(loop)
    frame = pd.DataFrame({"x": [1, 2, 3], "odd": [range(2), 1.5, loop]})
    record, odd = stored_frames.store(frame)
    assert odd == {1: {"range", "list"}}
    assert stored_frames.restore(again(record))["odd"].tolist() == ["range(0, 2)", 1.5, "[[...]]"]


def test_an_array_of_pointers_is_never_read():
    with pytest.raises(ValueError, match=r"(?i)object"):
        stored_values.load(b'{"$":"array","dtype":"O","shape":[1],"start":0}', bytes(8))
