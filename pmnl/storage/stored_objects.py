"""A method, a criterion or a rule of integration, as its class's name and its settings.

A file holds no code, so the class must be defined in the program that loads it.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import fields
from typing import Any

import pmnl
from pmnl.errors import InputError
from pmnl.estimators.base import Method
from pmnl.likelihood.data_model import DataModel
from pmnl.likelihood.objective import Objective
from pmnl.mixed.integrals import Rule
from pmnl.storage.stored_frames import Record
from pmnl.storage.stored_values import is_storable

_BASES = {"method": Method, "criterion": Objective, "rule": Rule}
_KEYS = {"kind", "name", "module", "settings"}
_OWN = "pmnl"  # for any of pmnl's modules, so that a class may move between them


def _module(cls: type) -> str:
    return _OWN if cls.__module__.startswith("pmnl.") else cls.__module__


def _setting(value: Any) -> Any:
    """Whatever stood for an array, such as a Series, becomes a list."""
    if isinstance(value, Method | Rule):
        return store(value)
    if is_storable(value):
        return value
    if isinstance(value, Mapping):
        return {key: _setting(item) for key, item in value.items()}
    return [_setting(item) for item in value] if isinstance(value, Collection) else value


def store(thing: Any) -> Record:
    if isinstance(thing, Objective):
        settings = thing.arguments
    else:
        settings = {f.name: getattr(thing, f.name) for f in fields(thing) if f.init}
    return {
        "kind": next(kind for kind, base in _BASES.items() if isinstance(thing, base)),
        "name": type(thing).__name__,
        "module": _module(type(thing)),
        "settings": _setting(settings),
    }


def _family(cls: Any) -> Iterator[Any]:
    yield cls
    for child in cls.__subclasses__():
        yield from _family(child)


def _class_of(record: Record) -> Any:
    """Of several with its name, the latest from its module, or else the latest from any."""
    kind, name, is_own = record["kind"], record["name"], record["module"] == _OWN
    if is_own and name in pmnl.__all__:  # type: ignore[attr-defined]
        getattr(pmnl, name)  # it is imported on first use
    named = [cls for cls in _family(_BASES[kind]) if cls.__name__ == name]
    found = [cls for cls in named if _module(cls) == record["module"]]
    found = found or [cls for cls in named if not is_own and _module(cls) != _OWN]
    if not found:
        remedy = "Upgrade pmnl." if is_own else "Import that class first."
        raise InputError(f"The fit was made by a {kind} {name!r}, which is not defined. {remedy}")
    return found[-1]


def restore(value: Any) -> Any:
    """Settings, with the methods and rules among them made again."""
    if isinstance(value, dict) and value.keys() == _KEYS:
        return _class_of(value)(**restore(value["settings"]))
    if isinstance(value, dict):
        return {key: restore(item) for key, item in value.items()}
    return list(map(restore, value)) if isinstance(value, list) else value


def restore_criterion(dm: DataModel, record: Record) -> Objective:
    return _class_of(record).rebuilt(dm, restore(record["settings"]))
