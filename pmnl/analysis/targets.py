"""The numbers that get estimates and intervals: parameters' elements and functions of them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pmnl.backend import operations as ops
from pmnl.backend.expressions import PARAMETER, Expr, apply, variable
from pmnl.backend.graphs.arrays import symbolic
from pmnl.backend.graphs.opaque import pointwise
from pmnl.backend.program import program
from pmnl.backend.rows import row_function
from pmnl.errors import InputError, as_list, unknown
from pmnl.models.model import Model
from pmnl.models.operators import plain_operators
from pmnl.parameters.arguments import wanted_by
from pmnl.parameters.base import element_names
from pmnl.parameters.learned import Learned

CORRELATION = (-1.0, 1.0)


def link_range(expression: Expr) -> tuple[float, float]:
    """The range that an expression's last step confines it to."""
    return {ops.EXP: (0.0, np.inf), ops.SIGMOID: (0.0, 1.0)}.get(expression.op, (-np.inf, np.inf))


@dataclass(frozen=True)
class Target:
    """An expression of the natural elements. `element` is its position if it is one of them."""

    name: str
    expression: Expr
    range: tuple[float, float]
    element: int | None = None


class Scalars:
    """Targets as one function, of the form that `Uncertainty` propagates through."""

    def __init__(self, targets: Iterable[Target], size: int):
        self.targets, self.size = list(targets), size
        self.count = len(self.targets)
        self._function = row_function(tuple(t.expression for t in self.targets), size)

    def part(self, span: slice) -> "Scalars":
        return Scalars(self.targets[span], self.size)

    def __call__(self, natural: np.ndarray) -> np.ndarray:
        return program(self._function.outputs).at(natural)

    def slopes(self, natural: np.ndarray, rates: np.ndarray) -> np.ndarray:
        return self._function.slopes(natural[:, None], rates.T, {}, len(rates)).T


def _parameter_targets(model: Model, name: str, span: slice) -> list[Target]:
    fixed = model.fixed_effects
    low, high = map(np.ravel, fixed.parameters[name].scale_range())
    first = fixed.spans[name].start
    return [
        Target(fixed.element_names[k], variable(PARAMETER, k), (low[k - first], high[k - first]), k)
        for k in range(span.start, span.stop)
    ]


def select(model: Model, names: str | Iterable[str] | None) -> list[Target]:
    """The elements of the parameters and quantities in `names`; by default, those reported."""
    fixed = model.fixed_effects
    if names is None:
        reported = [k for k, parameter in fixed.parameters.items() if parameter.calculate_se]
        forms = fixed.coordinates().natural  # a structural zero is no estimate
        every = select(model, [*reported, *model.derived])
        return [t for t in every if t.element is None or forms[t.element].depends]
    targets = []
    for name in as_list(names):
        whole = str(name).partition("[")[0] if name not in model.quantities else name
        if whole in model.derived:
            elements = model.elements(whole)
            if name != whole and name not in elements:
                raise InputError(unknown("element", name, elements))
            chosen = elements if name == whole else {name: elements[name]}
            correlations = (f"{k}_corr" for k, u in model.graph.effects.items() if u.size > 1)
            own = CORRELATION if whole in correlations else None
            targets += [Target(k, e, own or link_range(e)) for k, e in chosen.items()]
        elif whole in model.quantities:
            raise InputError(f"{name!r} varies with the data. Use predict(outcome={name!r}).")
        else:
            try:
                targets += _parameter_targets(model, *fixed.locate(name))
            except InputError:
                known = [*fixed.names, *model.derived, *fixed.element_names]
                raise InputError(
                    unknown("parameter or quantity", name, dict.fromkeys(known))
                ) from None
    return targets


def _caller(function: Callable, known: list[str]) -> Callable[[Mapping[str, Any]], Any]:
    """Call `function` with the values that its arguments name, or with all of them as a dict."""
    names = wanted_by(function, known)
    if all(name in known for name in names):
        return lambda values: function(**{name: values[name] for name in names})

    def with_dict(values: Mapping[str, Any]) -> Any:
        try:
            return function(dict(values))
        except KeyError as error:
            raise InputError(unknown("parameter or quantity", error.args[0], known)) from None
        except TypeError:
            if any(isinstance(value, pt.TensorVariable) for value in values.values()):
                raise
        raise InputError(unknown("parameter or quantity", stranger, known))

    stranger = next(name for name in names if name not in known)
    if len(names) > 1:
        raise InputError(unknown("parameter or quantity", stranger, known))
    return with_dict


def _as_in_formulas(model: Model, values: Mapping[str, Any]) -> dict[str, Any]:
    """Turn the weights of learned functions into the functions."""
    learned = {k: p for k, p in model.fixed_effects.parameters.items() if isinstance(p, Learned)}
    return {k: learned[k].argument(v) if k in learned else v for k, v in values.items()}


def _named(result: Any, name: str) -> dict[str, Any]:
    return dict(result) if isinstance(result, Mapping) else {name: result}


def _numerically(model: Model, call: Callable, name: str, at: np.ndarray) -> dict[str, np.ndarray]:
    """Wrap a function that needs real numbers, such as one that calls SciPy."""
    fixed = model.fixed_effects
    derived = {k: model.quantity(k) for k in model.derived}

    def results(natural: np.ndarray) -> dict[str, Any]:
        values = {
            k: program(tuple(a.flat)).at(natural).reshape(a.shape)[()] for k, a in derived.items()
        }
        return _named(call(_as_in_formulas(model, fixed.unflatten(natural)) | values), name)

    shapes = {key: np.shape(value) for key, value in results(at).items()}
    sizes = [int(np.prod(shape)) for shape in shapes.values()]
    operation = pointwise(
        name, lambda x: np.concatenate([np.ravel(v) for v in results(x).values()]), sum(sizes)
    )
    elements = [variable(PARAMETER, k) for k in range(fixed.size)]
    flat = symbolic([apply(operation, *elements, result=k) for k in range(sum(sizes))])
    parts = np.split(flat, np.cumsum(sizes)[:-1])
    return {key: part.reshape(shapes[key]) for key, part in zip(shapes, parts, strict=True)}


def of_function(model: Model, function: Callable, at: np.ndarray) -> list[Target]:
    """The elements of what `function` makes of the parameters. It must work at `at`."""
    if not callable(function):
        raise InputError(f"derive takes a function, such as lambda a, b: a - b; not {function!r}.")
    symbols = model.graph.parameters | {k: model.quantities[k] for k in model.derived}
    symbols = _as_in_formulas(model, symbols)
    call = _caller(function, list(symbols))
    name = getattr(function, "__name__", "<lambda>").replace("<lambda>", "derived")
    try:
        with plain_operators():
            traced = {k: pt.as_tensor_variable(v) for k, v in _named(call(symbols), name).items()}
        arrays = {key: model.graph.lower(value) for key, value in traced.items()}
    except (TypeError, ValueError, NotImplementedError, AttributeError):
        arrays = _numerically(model, call, name, at)
    return [
        Target(label, expression, link_range(expression))
        for key, array in arrays.items()
        for label, expression in zip(
            element_names(key, map(range, array.shape)), array.flat, strict=True
        )
    ]
