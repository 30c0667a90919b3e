"""The values that have a probability of their own in an otherwise continuous distribution."""

from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.censored import CensoredRV
from pymc.distributions.custom import CustomSymbolicDistRV
from pymc.distributions.mixture import MixtureRV
from pymc.pytensorf import rvs_in_graph
from pytensor.graph.replace import graph_replace
from pytensor.tensor import TensorVariable, as_tensor_variable
from pytensor.tensor.elemwise import Elemwise

from pmnl._compat.distributions import HURDLE
from pmnl.parameters.priors import follows, is_distribution

_RIGID = ("Add", "Sub", "Neg", "Switch", "Clip", "Maximum", "Minimum", "Cast", "Identity")


def scalar_op(x: TensorVariable) -> str:
    """The name of the elementwise operation that made it, if one did."""
    elementwise = x.owner is not None and isinstance(x.owner.op, Elemwise)
    return type(x.owner.op.scalar_op).__name__ if elementwise else ""


def bounds_of(x: TensorVariable) -> tuple[TensorVariable, Any, Any] | None:
    """If it holds a distribution within bounds: that distribution, and the lower and upper."""
    name = scalar_op(x)
    if name == "Clip" or (x.owner and isinstance(x.owner.op, CensoredRV)):
        inner, low, high = x.owner.inputs[:3]
        return inner, -np.inf if low is inner else low, np.inf if high is inner else high
    if name in ("Maximum", "Minimum"):
        inner, bound = sorted(x.owner.inputs, key=lambda part: not rvs_in_graph(part))
        return (inner, bound, np.inf) if name == "Maximum" else (inner, -np.inf, bound)
    return None


def point_masses(x: TensorVariable) -> list[TensorVariable]:
    """Those of censoring, hurdles and `pm.DiracDelta`. Some may be infinite, and so never met."""
    if not rvs_in_graph(x):
        return []
    node = x.owner
    if bounded := bounds_of(x):
        return [*point_masses(bounded[0]), *map(as_tensor_variable, bounded[1:])]
    if scalar_op(x):  # a function of a distribution moves its points
        unknown = {p: as_tensor_variable(np.nan) for p in node.inputs if rvs_in_graph(p)}
        return [
            node.op(*(point if p is part else unknown.get(p, p) for p in node.inputs))
            for part in node.inputs
            for point in point_masses(part)
        ]
    if isinstance(node.op, CustomSymbolicDistRV):
        given = dict(zip(node.op.inner_inputs, node.inputs, strict=True))
        points = point_masses(node.op.inner_outputs[x.index])
        return [graph_replace(point.copy(), given, strict=False) for point in points]
    if follows(x, pm.DiracDelta):
        return list(node.op.dist_params(node))
    if follows(x, MixtureRV, HURDLE):
        return [p for part in filter(is_distribution, node.inputs) for p in point_masses(part)]
    return []


def stretches_a_mass(x: TensorVariable) -> bool:
    """Whether it is a function of a distribution with point masses, whose slope may not be ±1.

    PyMC would divide those probabilities by the slope, as is right only for a density.
    """
    if x.owner and isinstance(x.owner.op, CustomSymbolicDistRV):
        return stretches_a_mass(x.owner.op.inner_outputs[x.index])
    if not scalar_op(x):
        return False
    check = stretches_a_mass if scalar_op(x) in _RIGID else point_masses
    return any(check(part) for part in x.owner.inputs if rvs_in_graph(part))
