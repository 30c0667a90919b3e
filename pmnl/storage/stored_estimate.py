"""A method and its estimate as storable values, keyed by names and not by positions."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import fields, replace
from types import SimpleNamespace
from typing import Any

import numpy as np

import pmnl
from pmnl.errors import InputError, ModelError, listing
from pmnl.estimators.base import Draws, Estimate, Method, Optimum
from pmnl.likelihood.data_model import DataModel
from pmnl.likelihood.objective import Objective
from pmnl.mixed.integrals import EvenGrid, Gaussian, Quadrature, Rule, Stretched
from pmnl.mixed.marginal import Marginal
from pmnl.search.limits import Limit
from pmnl.search.optima import Optima
from pmnl.storage import stored_frames
from pmnl.storage.stored_frames import Record
from pmnl.storage.stored_values import is_storable

_GRIDS: dict[str, Any] = {
    "stretched": Stretched,
    "gauss-hermite": Quadrature,
    "even grid": EvenGrid,
}


def _setting(value: Any) -> Any:
    """Whatever stood for an array, such as a Series, becomes a list."""
    if is_storable(value):
        return value
    if isinstance(value, Mapping):
        return {key: _setting(item) for key, item in value.items()}
    return [_setting(item) for item in value] if isinstance(value, Collection) else value


def store_method(method: Method) -> Record:
    names = [field.name for field in fields(method) if field.init]  # type: ignore[arg-type]
    values = {name: getattr(method, name) for name in names}
    return {
        "name": type(method).__name__,
        "built in": type(method).__module__.startswith("pmnl."),
        "settings": {k: _setting(v) for k, v in values.items() if not isinstance(v, Method)},
        "methods": {k: store_method(v) for k, v in values.items() if isinstance(v, Method)},
    }


def _descendants(kind: Any) -> Iterator[Any]:
    for child in kind.__subclasses__():
        yield child
        yield from _descendants(child)


def restore_method(record: Record) -> Method:
    name = record["name"]
    if record["built in"] and name in pmnl.__all__:  # type: ignore[attr-defined]
        getattr(pmnl, name)  # it is imported on first use
    kinds = [
        kind
        for kind in _descendants(Method)
        if kind.__name__ == name and kind.__module__.startswith("pmnl.") == record["built in"]
    ]
    if not kinds:
        remedy = "Upgrade pmnl." if record["built in"] else "Import that class first."
        raise InputError(f"The fit was made by a method {name!r}, which is not defined. {remedy}")
    inner = {key: restore_method(value) for key, value in record["methods"].items()}
    return kinds[-1](**record["settings"], **inner)


def _places(dm: DataModel) -> dict[str, np.ndarray]:
    """Where each parameter lies in a long vector; and each effect, by level and coordinate."""
    fixed = dm.model.fixed_effects
    places = {
        name: np.arange(fixed.size)[span].reshape(fixed.parameters[name].value.shape)
        for name, span in fixed.spans.items()
    }
    for group in dm.effects.groups if dm.effects else ():
        for effect in group.effects:
            own = [group.positions.index(k) for k in effect.positions]
            places[effect.name] = fixed.size + group.index[own].T
    return places


def by_name(dm: DataModel, long: np.ndarray) -> dict[str, np.ndarray]:
    """Split the last axis into the parameters and the standardised effects."""
    return {name: long[..., at] for name, at in _places(dm).items()}


def as_long(dm: DataModel, values: dict[str, np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    long = np.zeros((*shape, dm.effects.long_size if dm.effects else dm.model.fixed_effects.size))
    for name, at in _places(dm).items():
        long[..., at] = values[name]
    return long


def centre(optimum: Optimum) -> np.ndarray:
    """The long vector at an optimum, with any effects at the modes that the fit found."""
    objective = optimum.objective
    natural = objective.coordinates.backward(optimum.point)
    if not isinstance(objective, Marginal) or objective.dm.effects is None:
        return natural
    return objective.dm.effects.long(natural, objective.evaluation(optimum.point).modes.effects)


def _store_integral(objective: Marginal) -> Record:
    rule, hessian = objective.integral, objective._hessian
    if isinstance(rule, Gaussian):
        record: Record = {"rule": "focei" if rule.expected else "laplace"}
    else:
        name = next(name for name, kind in _GRIDS.items() if isinstance(rule, kind))
        record = {"rule": name, "nodes": int(rule.nodes)}
    hints = {"cold": objective.cold, "steps": hessian._steps, "sizes": hessian._sizes}
    return record | {"hints": hints | {"hessian": hessian.settled}}


def store(estimate: Estimate) -> Record:
    objective, dm = estimate.objective, estimate.objective.dm
    record: Record = {
        "priors": bool(objective.priors),
        "jacobian": objective.sampling,
        "constants": objective.constants,
        "problems": list(estimate.problems),
    }
    if isinstance(estimate, Draws):
        return record | {
            "kind": "draws",
            "shape": list(estimate.long.shape[:2]),
            "values": by_name(dm, estimate.long),
            "statistics": estimate.statistics,
            "diagnostics": stored_frames.store(estimate.diagnostics)[0],
            "settings": estimate.settings,
            "log_likelihood": estimate.log_likelihood,
        }
    names, starts = objective.coordinates.names, estimate.starts
    return record | {
        "kind": "optimum",
        "values": by_name(dm, centre(estimate)),
        "integral": _store_integral(objective) if isinstance(objective, Marginal) else None,
        "coordinates": names,
        **{key: getattr(estimate, key) for key in ("point", "spread", "flat", "typical")},
        "value": float(estimate.value),
        "limits": [
            {"coordinate": names[limit.coordinate], "side": int(limit.side), "path": limit.path}
            for limit in estimate.limits
        ],
        "search": {
            "centre": estimate.centre,
            "optima": estimate.optima._asdict(),
            "tried": int(estimate.tried),
            "work": float(estimate.work),
        },
        "held": [names[k] for k in estimate.held],
        "iterations": int(estimate.iterations),
        "kinked": bool(estimate.kinked),
        "starts": None if starts is None else stored_frames.store(starts)[0],
    }


def _objective(dm: DataModel, record: Record) -> Objective:
    options = (record["priors"], record["constants"] or None, record["jacobian"])
    if not (integral := record.get("integral")):
        return Objective(dm, *options)
    name = integral["rule"]
    rule: Rule = _GRIDS[name](integral["nodes"]) if name in _GRIDS else Gaussian(name == "focei")
    return Marginal(dm, rule, *options)


def _settle(
    objective: Marginal, point: np.ndarray, modes: np.ndarray, hints: Record, order: list[int]
) -> None:
    """Leave the objective as the fit did. If effects have two modes, a new search could differ."""
    near: Any = SimpleNamespace(guess=lambda _: modes)
    objective.anchor = objective.evaluate(point, near)
    objective.frozen, objective.cold, hessian = True, hints["cold"], objective._hessian
    if len(hints["sizes"]):
        hessian._steps, hessian._sizes = hints["steps"][order], hints["sizes"][order]
    if hints["hessian"] is not None:
        at, matrix = hints["hessian"]
        hessian.settled = (at[order], matrix[np.ix_(order, order)])


def restore(dm: DataModel, record: Record) -> Estimate:
    objective, problems = _objective(dm, record), tuple(record["problems"])
    if record["kind"] == "draws":
        return Draws(
            objective,
            as_long(dm, record["values"], record["shape"]),
            record["statistics"],
            stored_frames.restore(record["diagnostics"]),
            record["settings"],
            problems,
            record["log_likelihood"],
        )
    names, long = objective.coordinates.names, as_long(dm, record["values"], ())
    if strangers := sorted(set(names) ^ set(record["coordinates"])):
        raise ModelError(f"Only one of the two has {listing(strangers)} free.")
    order, size = [record["coordinates"].index(name) for name in names], objective.fixed.size
    point, spread, flat, typical = (
        record[k][order] for k in ("point", "spread", "flat", "typical")
    )
    if isinstance(objective, Marginal) and dm.effects:
        modes = long[size : size + dm.effects.size]
        _settle(objective, point, modes, record["integral"]["hints"], order)
    limits = tuple(
        Limit(names.index(limit["coordinate"]), limit["side"], path)
        for limit in record["limits"]
        for path in [None if limit["path"] is None else limit["path"][:, order]]
    )
    starts = None if record["starts"] is None else stored_frames.restore(record["starts"])
    found = Optimum(
        objective=objective,
        point=point,
        value=record["value"],
        spread=spread,
        flat=flat,
        limits=limits,
        centre=np.zeros(len(point)),
        typical=typical,
        iterations=record["iterations"],
        problems=problems,
        optima=Optima.only(point, record["value"]),
        tried=1 if starts is None else len(starts),
        kinked=record["kinked"],
        held=tuple(map(names.index, record["held"])),
        starts=starts,
    )
    if not (search := record.get("search")):  # it is optional, and then there was one search
        return found
    optima = Optima(**search["optima"])
    optima = optima._replace(points=optima.points[:, order])
    return replace(found, **search | {"centre": search["centre"][order], "optima": optima})
