"""A data frame as storable values, and back, with its dtypes and labels.

Arrow's own conversion cannot serve: it refuses columns of mixed objects, sparse and complex ones,
and repeated names, and it changes others.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pmnl.storage.stored_values import is_storable, zone_name

Record = dict[str, Any]
_MASKED: dict[str, Any] = {
    "b": pd.arrays.BooleanArray,
    "f": pd.arrays.FloatingArray,
} | dict.fromkeys("iu", pd.arrays.IntegerArray)


def _objects(values: Iterable[Any], odd: set[str]) -> list:
    """Objects of a type that the format lacks become their text, and the type joins `odd`."""
    kept = list(values)
    for k, value in enumerate(kept):
        if not is_storable(value):
            kept[k] = str(value)
            odd.add(type(value).__name__)
    return kept


def _arrow_stream(array: Any) -> np.ndarray:
    table, sink = pa.table({"values": pa.array(array)}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as stream:
        stream.write_table(table)
    return np.frombuffer(sink.getvalue(), np.uint8)


def _column(values: pd.Series | pd.Index, odd: set[str]) -> Record:
    dtype, array = values.dtype, values.array
    if isinstance(dtype, np.dtype) and is_storable(np.empty(0, dtype)):
        return {"kind": "array", "values": values.to_numpy()}
    if isinstance(dtype, pd.StringDtype):
        texts = array.to_numpy(object, na_value=None).tolist()
        return {"kind": "text", "values": texts, "storage": dtype.storage, "na": dtype.na_value}
    if isinstance(dtype, pd.CategoricalDtype):
        levels = {"categories": _index(dtype.categories, odd), "ordered": bool(dtype.ordered)}
        if not odd:  # as text, two categories could be one
            return {"kind": "categorical", "values": array.codes, **levels}
    if type(array) in _MASKED.values():
        filled = array.to_numpy(dtype.numpy_dtype, na_value=0)
        return {"kind": "nullable", "values": filled, "missing": array.isna()}
    if isinstance(dtype, pd.DatetimeTZDtype):
        utc = array.tz_convert(None).to_numpy()
        return {"kind": "zoned", "values": utc, "zone": zone_name(dtype.tz)}
    if isinstance(dtype, pd.PeriodDtype):
        return {"kind": "period", "values": array.asi8, "freq": array.freqstr}
    if isinstance(dtype, pd.IntervalDtype):
        ends = [_column(end, odd) for end in (array.left, array.right)]
        return {"kind": "interval", "values": ends, "closed": array.closed}
    if isinstance(dtype, pd.SparseDtype):
        dense = _column(pd.Series(array.to_dense(), dtype=dtype.subtype), odd)
        return {"kind": "sparse", "values": dense, "fill": dtype.fill_value}
    if isinstance(dtype, pd.ArrowDtype):
        return {"kind": "arrow", "values": _arrow_stream(array)}
    return {"kind": "objects", "values": _objects(values.to_numpy(object), odd)}


def _read_column(column: Record) -> Any:
    values = column["values"]
    match column["kind"]:
        case "array":
            return values
        case "text":
            return pd.array(values, pd.StringDtype(column["storage"], column["na"]))
        case "categorical":
            categories = _read_index(column["categories"])
            return pd.Categorical.from_codes(values, categories, column["ordered"])
        case "nullable":
            return _MASKED[values.dtype.kind](values, column["missing"])
        case "zoned":
            return pd.array(values).tz_localize("UTC").tz_convert(column["zone"])
        case "period":
            return pd.arrays.PeriodArray(values, dtype=pd.PeriodDtype(column["freq"]))
        case "interval":
            return pd.arrays.IntervalArray.from_arrays(*map(_read_column, values), column["closed"])
        case "sparse":
            dense = _read_column(values)
            return pd.arrays.SparseArray(dense, dtype=pd.SparseDtype(dense.dtype, column["fill"]))
        case "arrow":
            return pd.arrays.ArrowExtensionArray(pa.ipc.open_stream(values).read_all()["values"])
        case "objects":
            return np.fromiter(values, object, len(values))
    raise ValueError(column["kind"])


def _index(index: pd.Index, odd: set[str]) -> Record:
    record: Record = {"names": _objects(index.names, odd)}
    if isinstance(index, pd.RangeIndex):
        return record | {"range": [int(index.start), int(index.stop), int(index.step)]}
    if isinstance(index, pd.MultiIndex):
        levels = (index.get_level_values(k) for k in range(index.nlevels))
        return record | {"levels": [_index(level, odd) for level in levels]}
    if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex) and index.freq is not None:
        # A frequency with its own calendar has no name that says all of it.
        named = pd.tseries.frequencies.to_offset(index.freqstr) == index.freq
        record |= {"freq": index.freqstr} if named else {}
    return record | {"labels": _column(index, odd)}


def _read_index(index: Record) -> pd.Index:
    if "levels" in index:
        return pd.MultiIndex.from_arrays([_read_index(level) for level in index["levels"]])
    (name,) = index["names"]
    if "range" in index:
        return pd.RangeIndex(*index["range"], name=name)
    labels = _read_column(index["labels"])
    plain = pd.Index(labels, dtype=labels.dtype, name=name, tupleize_cols=False)
    return type(plain)(plain, freq=index["freq"]) if "freq" in index else plain


def store(frame: pd.DataFrame) -> tuple[Record, dict[int | str, set[str]]]:
    """The record, and the types that became text: by a column's position, or the part's name."""
    parts = [*range(frame.shape[1]), "index", "column names", "attrs"]
    odd: dict[Any, set[str]] = {part: set() for part in parts}
    record = {
        "index": _index(frame.index, odd["index"]),
        "names": _index(frame.columns, odd["column names"]),
        "columns": [_column(column, odd[k]) for k, (_, column) in enumerate(frame.items())],
        "attrs": [_objects(pair, odd["attrs"]) for pair in frame.attrs.items()],
    }
    return record, {part: types for part, types in odd.items() if types}


def restore(record: Record) -> pd.DataFrame:
    index = _read_index(record["index"])
    # With the dtype given, pandas leaves a column of objects as it is.
    columns = [pd.Series(c, dtype=c.dtype) for c in map(_read_column, record["columns"])]
    frame = pd.DataFrame(dict(enumerate(columns)), pd.RangeIndex(len(index)))
    frame.index, frame.columns = index, _read_index(record["names"])
    frame.attrs = dict(record["attrs"])
    return frame
