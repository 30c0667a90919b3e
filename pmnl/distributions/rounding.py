"""Expressions of a distribution that take whole values, such as ``pt.floor(pm.Normal.dist())``.

PyTensor gives them a float type, and PyMC no distribution function. Here the probability of a
rounded value is that of the interval which rounds to it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.custom import CustomSymbolicDistRV
from pymc.distributions.mixture import MixtureRV
from pymc.pytensorf import rvs_in_graph
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import explicit_graph_inputs
from pytensor.tensor import TensorVariable

from pmnl.distributions.atoms import bounds_of, point_masses, scalar_op
from pmnl.parameters.priors import evaluate, is_distribution

# For each way to round, the point below which x rounds to k or less.
_EDGES: dict[str, Callable[[Any], Any]] = {
    "Floor": lambda k: k + 1,
    "IntDiv": lambda k: k + 1,
    "Ceil": lambda k: k,
    "RoundHalfToEven": lambda k: k + 0.5,
    "RoundHalfAwayFromZero": lambda k: k + 0.5,
    "Trunc": lambda k: k + pt.ge(k, 0),
    "Cast": lambda k: k + pt.ge(k, 0),
}
_KEEP_WHOLE = ("Add", "Sub", "Mul", "Neg", "Abs", "Cast", "Identity")


def _random_inputs(x: TensorVariable) -> list[TensorVariable]:
    return [part for part in x.owner.inputs if rvs_in_graph(part)]


def _is_constant(x: TensorVariable) -> bool:
    return not rvs_in_graph(x) and not list(explicit_graph_inputs([x]))


def is_whole(x: TensorVariable) -> bool:
    """Whether every value that it can take is a whole number."""
    if not x.dtype.startswith("float"):
        return True
    if _is_constant(x):
        return bool((np.floor(values := evaluate(x)) == values).all())
    op, name = x.owner and x.owner.op, scalar_op(x)
    if isinstance(op, CustomSymbolicDistRV):
        return is_whole(op.inner_outputs[x.index])
    if isinstance(op, CensoredRV | MixtureRV):
        return all(is_whole(part) for part in x.owner.inputs if is_distribution(part))
    if name == "Switch":
        return all(map(is_whole, x.owner.inputs[1:]))
    if bounded := bounds_of(x):
        ends = filter(_is_constant, map(pt.as_tensor_variable, bounded[1:]))
        return is_whole(bounded[0]) and all(map(is_whole, ends))
    return all(map(is_whole, x.owner.inputs)) if name in _KEEP_WHOLE else name in _EDGES


def _rounds(x: TensorVariable) -> bool:
    """Whether its last step rounds a continuous distribution."""
    if scalar_op(x) not in _EDGES or x.dtype == "bool" or not is_whole(x):
        return False
    return bool(rvs_in_graph(x.owner.inputs[0])) and not is_whole(x.owner.inputs[0])


def is_rounded(x: TensorVariable) -> bool:
    """Whether any step of it does."""
    return _rounds(x) or (bool(scalar_op(x)) and any(map(is_rounded, _random_inputs(x))))


def log_tail(x: TensorVariable, k: TensorVariable, upper: bool) -> TensorVariable:
    """The log-probability that a rounded `x` is at most the whole number `k`, or else above it."""
    if not rvs_in_graph(x):
        return pt.switch(pt.gt(x, k) if upper else pt.le(x, k), 0.0, -np.inf)
    if not is_rounded(x):
        return (pm.logccdf if upper else pm.logcdf)(x, k, warn_rvs=False)
    name, (first, *others) = scalar_op(x), x.owner.inputs
    if name == "Switch" and not rvs_in_graph(first):
        return pt.switch(first, *(log_tail(branch, k, upper) for branch in others))
    if len(random := _random_inputs(x)) != 1:
        raise NotImplementedError("it combines several distributions.")
    if _rounds(x):
        inner = first / others[0] if name == "IntDiv" else first
        if is_rounded(first) or point_masses(first):
            raise NotImplementedError("it rounds a distribution that is not continuous.")
        return (pm.logccdf if upper else pm.logcdf)(inner, _EDGES[name](k), warn_rvs=False)
    if bounded := bounds_of(x):
        inner, low, high = bounded
        below, above = (0.0, -np.inf) if upper else (-np.inf, 0.0)
        return pt.switch(k < low, below, pt.switch(k >= high, above, log_tail(inner, k, upper)))
    if name in ("Add", "Sub", "Mul", "Neg"):
        shift, once = (
            graph_replace(x, {random[0]: pt.constant(v, dtype=random[0].dtype)}) for v in (0, 1)
        )
        step = once - shift  # x is shift + step * random
        rising = log_tail(random[0], pt.floor((k - shift) / step), upper)
        falling = log_tail(random[0], pt.ceil((k - shift) / step) - 1, not upper)
        return pt.switch(step > 0, rising, falling)
    if name in {*_EDGES, "Identity"} - {"IntDiv"} and x.dtype != "bool":
        return log_tail(first, k, upper)
    raise NotImplementedError(
        "once rounded, a distribution can only be shifted, scaled or clipped."
    )


def log_probability(x: TensorVariable, k: TensorVariable) -> TensorVariable:
    """A difference of whichever tails are smaller, so that it stays accurate far out in both."""
    before, at = (log_tail(x, k - step, upper=False) for step in (1, 0))
    from_here, beyond = (log_tail(x, k - step, upper=True) for step in (1, 0))
    high = before > np.log(0.5)
    larger, smaller = pt.switch(high, from_here, at), pt.switch(high, beyond, before)
    rest = pt.switch(pt.isinf(smaller), 0.0, pt.log1mexp(smaller - larger))
    return larger + rest
