"""The general route: ops with no scalar form run through their own Python implementations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.tensor.basic import ARange

from pmnl.backend.expressions import NOISE, Expr, apply, variable
from pmnl.backend.graphs.arrays import is_fixed, numbers, symbolic
from pmnl.backend.operations import Operation
from pmnl.backend.work import spend

Shape = tuple[int, ...]

_POINT_SECONDS = 5e-5  # a call of an op's own Python implementation
# The input that draws depend on. Its value is a generator and the shape of the batch to draw.
GENERATOR = variable(NOISE, 0)
# How many leading parameters of these distributions are counts.
COUNTED = dict.fromkeys(["binomial", "beta_binomial", "multinomial", "dirichlet_multinomial"], 1)
COUNTED |= {"hypergeometric": 3, "integers": 2}


@dataclass(frozen=True)
class Origin:
    """The PyTensor node behind an opaque operation, with the shapes that it was met at."""

    node: Apply
    input_shapes: tuple[Shape, ...]
    output_shapes: tuple[Shape, ...]


def perform(node: Apply, values: Sequence[Any]) -> list[Any]:
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    node.op.perform(node, list(values), storage)
    return [cell[0] for cell in storage]


def unflatten(flat: np.ndarray, shapes: Sequence[Shape]) -> list[np.ndarray]:
    """Cut the last axis of `flat` into arrays of the given shapes."""
    ends = np.cumsum([int(np.prod(shape)) for shape in shapes])
    parts = np.split(flat, ends[:-1], axis=-1)
    return [p.reshape(flat.shape[:-1] + shape) for p, shape in zip(parts, shapes, strict=True)]


def pointwise(name: str, function: Callable, size: int, origin: Origin | None = None) -> Operation:
    """Make an operation from a function of one vector that returns `size` numbers."""

    def batched(*args: Any) -> np.ndarray:
        points = np.stack(np.broadcast_arrays(*args), axis=-1).astype(float)
        results = np.full((*points.shape[:-1], size), np.nan)
        spend(_POINT_SECONDS * results[..., 0].size)
        for index in np.ndindex(points.shape[:-1]):
            try:
                results[index] = function(points[index])
            except (ValueError, ArithmeticError):
                continue  # such as a singular matrix: NaN rejects the point
        return np.moveaxis(results, -1, 0)

    return Operation(name, batched, origin=origin, several=True)


@lru_cache(maxsize=256)
def _operation(op: Any, types: tuple, shapes: tuple[Shape, ...], sample: tuple) -> Operation:
    node = op.make_node(*(kind() for kind in types))

    def run(point: np.ndarray) -> list[Any]:
        pairs = zip(unflatten(point, shapes), types, strict=True)
        return perform(node, [array.astype(kind.dtype) for array, kind in pairs])

    results = tuple(getattr(output.type, "shape", ()) for output in node.outputs)
    if any(None in shape for shape in results):
        if isinstance(op, ARange):
            raise NotImplementedError("The length of a range depends on the data.")
        results = tuple(np.shape(result) for result in run(np.array(sample)))
    return pointwise(
        type(op).__name__,
        lambda point: np.concatenate([np.ravel(result) for result in run(point)]),
        sum(int(np.prod(shape)) for shape in results),
        Origin(node, shapes, results),
    )


def _results(operation: Operation, args: list[Expr], shapes: Sequence[Shape]) -> list[np.ndarray]:
    size = sum(int(np.prod(shape)) for shape in shapes)
    return unflatten(symbolic([apply(operation, *args, result=k) for k in range(size)]), shapes)


def call(node: Apply, values: list[Any]) -> list[np.ndarray]:
    if any(value is None for value in values):
        raise NotImplementedError(f"{node.op} takes an argument that is not an array.")
    pairs = list(zip(node.inputs, values, strict=True))
    if all(map(is_fixed, values)):
        return perform(node, [numbers(value, source.type.dtype) for source, value in pairs])
    types = tuple(v.type.clone(shape=a.shape) if a.ndim else v.type for v, a in pairs)
    args = [entry for value in values for entry in value.flat]
    sample = tuple(1.0 if arg.depends else arg.value for arg in args)
    operation = _operation(node.op, types, tuple(value.shape for value in values), sample)
    return _results(operation, args, operation.origin.output_shapes)


def draw(node: Apply, values: list[Any]) -> np.ndarray:
    """A random variable's value, drawn afresh for each element of a batch."""
    op, (_, size, *parameters) = node.op, values
    shapes = [parameter.shape for parameter in parameters]
    depth = op.batch_ndim(node)
    if size is None:
        own = np.broadcast_shapes(*(shape[:depth] for shape in shapes))
    else:
        own = tuple(numbers(size, "int64"))
    shape = own + node.outputs[1].type.shape[depth:]
    if None in shape:
        raise NotImplementedError(f"The shape of a draw from {op.name} is not known.")
    if "default_not_implemented" in getattr(getattr(op, "_random_fn", None), "__qualname__", ""):
        raise NotImplementedError("This CustomDist has no `random=`.")
    dtypes = [source.type.dtype for source in node.inputs[2:]]

    def sample(noise: tuple[np.random.Generator, Shape], *args: Any) -> np.ndarray:
        generator, batch = noise
        flat = np.empty((*batch, len(args)))
        for k, arg in enumerate(args):
            flat[..., k] = arg
        arrays = [
            array.astype(dtype if "int" in dtype else float)
            for array, dtype in zip(unflatten(flat, shapes) if shapes else [], dtypes, strict=True)
        ]
        if op.name in COUNTED:  # covariates are floats, and NumPy wants its counts as integers
            arrays[: COUNTED[op.name]] = [a.astype(np.int64) for a in arrays[: COUNTED[op.name]]]
        if op.name == "categorical":  # PyTensor's own loops over the draws in Python
            chance = generator.uniform(size=batch + own)[..., None]
            drawn = (arrays[0].cumsum(axis=-1) < chance).sum(axis=-1, dtype=float)
        else:
            drawn = np.asarray(op.rng_fn(generator, *arrays, batch + own), float)
        return np.moveaxis(drawn.reshape(*batch, -1), -1, 0)

    args = [GENERATOR, *(entry for parameter in parameters for entry in parameter.flat)]
    return _results(Operation(f"draw_{op.name}", sample, several=True), args, [shape])[0]
