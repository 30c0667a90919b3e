"""A term's derivatives by its random effects, with the curvature that each method defines."""

from functools import cached_property, lru_cache
from itertools import product
from operator import mul, sub

import numpy as np

from pmnl.backend import operations as ops
from pmnl.backend.derivatives import chain, gradient, jacobian, upper_hessian
from pmnl.backend.expressions import PARAMETER, ZERO, apply, substitute, total, variables
from pmnl.backend.kernel import Kernel, kernel
from pmnl.backend.sums import Derivatives, RowSum
from pmnl.outcomes.terms import Recursion


class Kernels:
    """The derivatives that the approximations need, for a form with `width` effects.

    The form's first expression is the log-density, and by default the `curvature` is its Hessian.
    The values of any flows come last, and it omits their own second derivatives: a flow can bend so
    as to cancel the rest, which would give Laplace's approximation no maximum. With `moments`, a
    normal's mean and SD and whether the row is uncensored come between, and the curvature of such
    a row is its expected information.
    """

    def __init__(self, form: RowSum, width: int, moments: bool):
        self.slots, self.value, self.count = form.slots, -form.rows[0], len(form.slots)
        self.shared, self.own = self.slots[: self.count - width], self.slots[self.count - width :]
        self.first = gradient(self.value, self.own)
        self.pairs = [(i, j) for i, j in product(range(width), repeat=2) if i <= j]
        second = upper_hessian(self.first, self.own)
        self.second = self.curvature = tuple(second.get(pair, ZERO) for pair in self.pairs)
        flows = form.rows[4 if moments else 1 :]
        for flow, slope in zip(flows, gradient(self.value, flows), strict=True):
            bends = upper_hessian(gradient(flow, self.own), self.own)
            pairs = zip(self.curvature, self.pairs, strict=True)
            self.curvature = tuple(x - chain(slope, bends.get(pair, ZERO)) for x, pair in pairs)
        if moments:
            mean, sd, uncensored = form.rows[1:4]
            a, b = ([chain(x, 1 / sd) for x in gradient(f, self.own)] for f in (mean, sd))
            self.curvature = tuple(
                apply(ops.SWITCH, uncensored, chain(a[i], a[j]) + 2 * chain(b[i], b[j]), exact)
                for exact, (i, j) in zip(self.curvature, self.pairs, strict=True)
            )

    @cached_property
    def inner(self) -> Kernel:
        extra = () if self.curvature is self.second else self.curvature
        return kernel((self.value, *self.first, *self.second, *extra), self.count)

    @cached_property
    def outer(self) -> Kernel:
        weights = variables(PARAMETER, 1 + len(self.pairs), first=self.count)
        weighted = total(map(chain, weights, (self.value, *self.curvature)))
        cross = jacobian(self.first, self.shared)
        entries = (cross.get(at, ZERO) for at in np.ndindex(len(self.own), len(self.shared)))
        return kernel((*gradient(weighted, self.slots), *entries), self.count + len(weights))

    @cached_property
    def slopes(self) -> Kernel:
        return kernel((self.value, *gradient(self.value, self.slots)), self.count)

    @cached_property
    def values(self) -> Kernel:
        return kernel((self.value,), self.count)


kernels = lru_cache(maxsize=64)(Kernels)


@lru_cache(maxsize=64)
def straightened(form: Recursion, width: int) -> Derivatives:
    """Second derivatives of a recursion in which each flow f(u) is ``f(a) + f'(a) (u - a)``.

    The point a fills `width` more slots. At a = u the value and slopes are unchanged, and the
    Hessian by u alone omits the flows' second derivatives, as `Kernels` does.
    """
    own, anchors = form.slots[-width:], variables(PARAMETER, width, first=len(form.slots))
    lines = {}
    for flow in form.others:
        value, *slopes = substitute(
            (flow, *gradient(flow, own)), dict(zip(own, anchors, strict=True))
        )
        lines[flow] = value + total(map(mul, slopes, map(sub, own, anchors)))
    return form.variant(lines, width, 2)
