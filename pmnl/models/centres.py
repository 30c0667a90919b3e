"""The centres of a model's outcomes, in their plainest form."""

import math
from functools import lru_cache

import numpy as np

from pmnl.backend import operations as ops
from pmnl.backend.expressions import (
    PARAMETER,
    Expr,
    constant,
    dependents,
    inputs_of,
    ordered,
    substitute,
    variable,
)
from pmnl.models.outcome import Outcome

_DEPTH, _WIDTH = 6, 20  # how far PyMC buries a mean in its own parameters, and among how many nodes
_LARGE = 5.0  # a constant past this, or under its reciprocal, could hide a term
_ORDINARY, _PROBES = (0.2, 0.8), (0.3, 0.7)  # valid as a probability, a rate and a scale alike
_ROUNDING = 1e-12  # the relative error that a few operations leave
_EXTREME, _SATURATED = 1e4, 15.0  # a value, and an exponent, beside which a term could go unseen
_ARITHMETIC = (ops.ADD, ops.SUBTRACT, ops.MULTIPLY, ops.DIVIDE, ops.NEGATE, ops.SQUARE, ops.POWER)
_ANALYTIC = (*_ARITHMETIC, ops.SQRT, ops.EXP, ops.LOG, ops.LOG1P, ops.SIGMOID)


def _is_ordinary(node: Expr, values: dict[Expr, float]) -> bool:
    if node.op in (ops.EXP, ops.SIGMOID) and not abs(values[node.args[0]]) < _SATURATED:
        return False
    return not node.depends or 1 / _EXTREME < abs(values[node]) < _EXTREME


def _probed(mean: Expr, part: Expr) -> list[float]:
    """The `mean` when `part` is each probe, and all else is arbitrary; NaN if that proves nothing.

    An identity between analytic functions that holds at random holds everywhere. So whatever is not
    analytic, such as ``t > 10``, counts as an unknown of its own, as does an extreme constant.
    """
    if any(node.op not in _ANALYTIC for node in dependents([mean], [part]) - {part}):
        return [math.nan] * len(_PROBES)

    def is_leaf(node: Expr) -> bool:
        if not node.depends:
            return node.value != 0 and not 1 / _LARGE < abs(node.value) < _LARGE
        return node is part or node.op not in _ANALYTIC

    def is_check(node: Expr) -> bool:
        """PyMC multiplies by the sign of a Gamma's sigma, so that a negative one is refused."""
        return node.op.name == "sign" and node.args[0] in spare

    spare = {variable(PARAMETER, k) for k in inputs_of([mean], PARAMETER)} - set(ordered([part]))
    generator, nodes, means = np.random.default_rng(0), list(ordered([mean], is_leaf)), []
    numbers = {
        x: constant(1.0 if is_check(x) else generator.uniform(*_ORDINARY))
        for x in filter(is_leaf, nodes)
    }
    for probe in _PROBES:
        found = substitute(nodes, numbers | {part: constant(probe)})
        values = {node: x.value for node, x in zip(nodes, found, strict=True)}
        is_proof = all(is_leaf(node) or _is_ordinary(node, values) for node in nodes)
        means.append(values[mean] if is_proof else math.nan)
    return means


@lru_cache(maxsize=256)
def unwrapped(mean: Expr) -> Expr:
    """The mean that a user wrote, if `mean` only rebuilds it from PyMC's own parameters.

    For a negative binomial that is ``n (1 - p) / p`` with ``p = n / (mu + n)``, which hides that it
    does not depend on n, and loses its digits as n grows.
    """
    layer = [mean]
    near: dict[Expr, None] = {}
    for _ in range(_DEPTH):
        layer = [a for node in layer if not node.op.several for a in node.args if a.depends]
        near |= dict.fromkeys(layer := list(dict.fromkeys(layer))[:_WIDTH])
    for part in reversed([node for node in near if not node.op.boolean]):
        if np.allclose(_probed(mean, part), _PROBES, rtol=_ROUNDING, atol=0.0):
            return part
    return mean


def _moves(mean: Expr, element: int) -> bool:
    return not math.isclose(*_probed(mean, variable(PARAMETER, element)), rel_tol=_ROUNDING)


def centre_of_mean(mean: Expr) -> Expr:
    """The curve that a mean follows where it exists, as Student's t's does for nu over 1."""
    is_guarded = mean.op in (ops.SWITCH, ops.CHECK) and not mean.args[2].depends
    return unwrapped(mean.args[1] if is_guarded else mean)


@lru_cache(maxsize=64)
def dispersion_elements(outcomes: tuple[Outcome, ...]) -> frozenset[int]:
    """The natural elements, such as a residual SD, that matter but move no outcome's centre."""
    used: set[int] = set()
    located: set[int] = set()
    for outcome in outcomes:
        own, centre = inputs_of(outcome.expressions(), PARAMETER), outcome.centre()
        if centre is not None and outcome.gaussian(latent=True):
            elements = inputs_of([centre], PARAMETER)
        elif means := (centre,) if centre is not None else outcome.mean():
            elements = inputs_of(means, PARAMETER)
            if len(elements) <= _WIDTH:
                elements = [k for k in elements if any(_moves(mean, k) for mean in means)]
        else:
            elements = outcome.location_elements() or own
        used, located = used | set(own), located | set(elements)
    return frozenset(used - located)
