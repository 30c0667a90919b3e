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
_LARGE = 5.0  # a constant past this may be an offset, such as a year
_ORDINARY, _PROBES = (0.2, 0.8), (0.3, 0.7)  # valid as a probability, a rate and a scale alike
_ROUNDING = 1e-12  # the relative error that a few operations leave
_BRANCHING = ("take", "maximum", "minimum", "abs", "sign", "floor", "ceil", "truncate", "around")


def _probed(mean: Expr, part: Expr) -> list[tuple[float, float]]:
    """Pairs of values of `part` and of the `mean`, with all else the same and arbitrary.

    Large constants change too, or a term such as ``exp(year - 1990)`` would seem not to matter.
    """

    def is_leaf(node: Expr) -> bool:
        is_large = not node.depends and _LARGE < abs(node.value) < math.inf
        return node is part or is_large or node.op in (ops.INPUT, ops.TAKE) or node.op.several

    generator = np.random.default_rng(0)
    numbers = {
        x: constant(generator.uniform(*_ORDINARY)) for x in ordered([mean], is_leaf) if is_leaf(x)
    }
    return [(x, substitute([mean], numbers | {part: constant(x)})[0].value) for x in _PROBES]


def _is_smooth(mean: Expr, part: Expr) -> bool:
    """Whether no branch lies between them, so that what holds at some values holds at all."""
    return not any(
        node.op.boolean or node.op.name in _BRANCHING
        for node in dependents([mean], [part]) - {part}
    )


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
        if _is_smooth(mean, part) and all(
            math.isclose(*pair, rel_tol=_ROUNDING) for pair in _probed(mean, part)
        ):
            return part
    return mean


def _moves(mean: Expr, element: int) -> bool:
    part = variable(PARAMETER, element)
    if any(node.op.several for node in dependents([mean], [part])) or not _is_smooth(mean, part):
        return True
    (_, one), (_, other) = _probed(mean, part)
    return not math.isclose(one, other, rel_tol=_ROUNDING)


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
