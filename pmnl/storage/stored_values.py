"""Python values as JSON, with their arrays' bytes beside it. Reading runs nothing from a file.

What JSON lacks is an object ``{"$": kind, "value": ...}``. docs/saved-fits.md lists the kinds.
"""

import datetime as dt
import json
import math
from collections.abc import Callable, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa


class Unstorable(TypeError):
    """A value of a type that the format does not have."""


def zone_name(zone: dt.tzinfo) -> str:
    return pa.timestamp("s", zone).tz


def _moment(value: dt.datetime) -> list:
    return [value.isoformat(), value.tzinfo and zone_name(value.tzinfo)]


def _timestamp(text: str, zone: str | None, unit: Any = "us") -> pd.Timestamp:
    moment = pd.Timestamp(text).as_unit(unit)
    return moment.tz_convert(zone) if zone else moment


# For each kind: its type, a simpler value for it, and the way back. Subclasses come first.
_KINDS: dict[str, tuple[Any, Callable, Callable]] = {
    "numpy": (np.generic, np.asarray, lambda array: array[()]),
    "float": (float, lambda v: repr(float(v)), float),
    "tuple": (tuple, list, tuple),
    "dict": (Mapping, lambda v: list(map(list, v.items())), dict),
    "NA": (type(pd.NA), lambda v: None, lambda _: pd.NA),
    "NaT": (type(pd.NaT), lambda v: None, lambda _: pd.NaT),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "complex": (complex, lambda v: [v.real, v.imag], lambda v: complex(*v)),
    "decimal": (Decimal, str, Decimal),
    "fraction": (Fraction, lambda v: [v.numerator, v.denominator], lambda v: Fraction(*v)),
    "uuid": (UUID, str, UUID),
    "timestamp": (pd.Timestamp, lambda v: [*_moment(v), v.unit], lambda v: _timestamp(*v)),
    "datetime": (dt.datetime, _moment, lambda v: _timestamp(*v).to_pydatetime()),
    "date": (dt.date, dt.date.isoformat, dt.date.fromisoformat),
    "time": (dt.time, dt.time.isoformat, dt.time.fromisoformat),
    "duration": (pd.Timedelta, pd.Timedelta.to_timedelta64, pd.Timedelta),
    "timedelta": (
        dt.timedelta,
        lambda v: [v.days, v.seconds, v.microseconds],
        lambda v: dt.timedelta(*v),
    ),
    "period": (
        pd.Period,
        lambda v: [v.ordinal, v.freqstr],
        lambda v: pd.Period(ordinal=v[0], freq=v[1]),
    ),
    "interval": (pd.Interval, lambda v: [v.left, v.right, v.closed], lambda v: pd.Interval(*v)),
}


def _encode(value: Any, arrays: bytearray) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if type(value) is float and math.isfinite(value):
        return value
    if isinstance(value, list):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, Mapping) and all(isinstance(k, str) and k != "$" for k in value):
        return {key: _encode(item, arrays) for key, item in value.items()}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufcmMSU":
        dtype, start = value.dtype.newbyteorder("<"), len(arrays)
        arrays += value.astype(dtype, copy=False).tobytes()
        return {"$": "array", "dtype": dtype.str, "shape": value.shape, "start": start}
    for kind, (holder, simpler, _) in _KINDS.items():
        if isinstance(value, holder):
            return {"$": kind, "value": _encode(simpler(value), arrays)}
    raise Unstorable(type(value).__name__)


def is_storable(value: Any) -> bool:
    try:
        _encode(value, bytearray())
    except (Unstorable, ValueError, RecursionError):
        return False
    return True


def dump(value: Any) -> tuple[bytes, bytearray]:
    """The JSON text, and the bytes of the arrays that it points into."""
    arrays = bytearray()
    text = json.dumps(_encode(value, arrays), allow_nan=False, separators=(",", ":"))
    return text.encode(), arrays


def load(text: bytes, arrays: Any) -> Any:
    def decode(entry: dict[str, Any]) -> Any:
        if "$" not in entry:
            return entry
        if entry["$"] != "array":
            return _KINDS[entry["$"]][2](entry["value"])
        flat = np.frombuffer(arrays, entry["dtype"], math.prod(entry["shape"]), entry["start"])
        return flat.reshape(entry["shape"]).copy()

    return json.loads(text, object_hook=decode)
