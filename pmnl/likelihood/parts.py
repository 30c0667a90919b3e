"""The terms of the joint density, by block of rows that share their random effects.

Values here are negative log-densities. A block's *slots* are its shared values, then its effects.
"""

from functools import cached_property, lru_cache
from itertools import product

import numpy as np

from pmnl.backend import operations as ops
from pmnl.backend.derivatives import chain, gradient, jacobian, upper_hessian
from pmnl.backend.expressions import (
    DATA,
    ONE,
    PARAMETER,
    ZERO,
    Expr,
    apply,
    total,
    variable,
    variables,
)
from pmnl.backend.kernel import Kernel, kernel
from pmnl.backend.products import RowProduct, row_product
from pmnl.backend.sums import BoundSum, RowSum, row_sum
from pmnl.likelihood.data_model import DataModel
from pmnl.likelihood.effects import Group
from pmnl.likelihood.terms import ChainTerm, Term
from pmnl.models.outcome import Outcome

_STEP = 1e-4  # conditional SDs, for third derivatives by differences of the second


class _Kernels:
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


_kernels = lru_cache(maxsize=64)(_Kernels)


class Part:
    """One term. `at`, of shape (blocks, effects), says where each block's effects lie in U."""

    def __init__(self, bound: BoundSum, at: np.ndarray, moments: bool):
        self.moments = moments
        self.bound, self.at, self.width = bound, at, at.shape[1]
        self.upper = np.triu_indices(self.width)
        self._square = np.zeros((self.width, self.width), int)
        self._square[self.upper] = self._square.T[self.upper] = np.arange(len(self.upper[0]))
        self._twice = 2.0 - (self.upper[0] == self.upper[1])

    @cached_property
    def _printed(self) -> _Kernels:
        return _kernels(self.bound.form, self.width, self.moments)

    def compile(self) -> None:
        self._printed.inner.compile()
        self._printed.outer.compile()

    def slots(self, shared: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """`effects` is U, or a batch of them on the last axis."""
        count = self.bound.sources.shape[1]
        slots = np.empty((*effects.shape[:-1], len(self.at), count + self.width))
        slots[..., :count], slots[..., count:] = shared[self.bound.sources], effects[..., self.at]
        return slots

    def values(self, slots: np.ndarray, order: int) -> np.ndarray:
        """By block: the value and, if `order` is 1, its slopes by the slots."""
        function = self._printed.slopes if order else self._printed.values
        return function(slots, self.bound.blocks)

    def inner(self, slots: np.ndarray) -> tuple[np.ndarray, ...]:
        """The value, and by the effects its gradient, its Hessian and the chosen curvature."""
        out, width = self._printed.inner(slots, self.bound.blocks), self.width
        curvature = out[:, out.shape[1] - len(self._twice) + self._square]
        return out[:, 0], out[:, 1 : 1 + width], out[:, 1 + width + self._square], curvature

    def outer(
        self, slots: np.ndarray, own: float, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The slopes of ``own * value + trace(weights @ curvature)`` by the slots, and the value's
        second derivatives by effects and shared values."""
        count, packed = slots.shape[1], weights[:, *self.upper] * self._twice
        extended = np.concatenate([slots, np.full((len(slots), 1), own), packed], axis=1)
        out = self._printed.outer(extended, self.bound.blocks)
        return out[:, :count], out[:, count:].reshape(len(out), self.width, count - self.width)


class RecursivePart(Part):
    """A term that offers derivatives to second order only, as a Markov likelihood does."""

    def compile(self) -> None:
        """It compiles on first use in any case."""

    def values(self, slots: np.ndarray, order: int) -> np.ndarray:
        return -self.bound.evaluate(slots, order)

    def _second(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        out, count = self.values(slots, 2), slots.shape[-1]
        i, j = self.bound.form.derivatives(2).pairs.T
        hessian = np.zeros((*slots.shape, count))
        hessian[..., i, j] = hessian[..., j, i] = out[..., 1 + count :]
        return out[..., 0], out[..., 1 : 1 + count], hessian[..., count - self.width :, :]

    def inner(self, slots: np.ndarray) -> tuple[np.ndarray, ...]:
        value, slopes, hessian = self._second(slots)
        own = slice(slots.shape[1] - self.width, None)
        return value, slopes[:, own], hessian[..., own], hessian[..., own]

    def outer(
        self, slots: np.ndarray, own: float, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        first = slots.shape[1] - self.width
        _, slopes, hessian = self._second(slots)
        slopes = own * slopes
        sizes, axes = np.linalg.eigh(weights)
        for size, axis in zip(sizes.T, axes.transpose(2, 0, 1), strict=True):
            step = _STEP * np.maximum(np.sqrt(np.abs(size)), 1e-2)[:, None]
            shifted = np.array([slots, slots])
            shifted[..., first:] += [step * axis, -step * axis]
            above, below = np.einsum("bd,kbds->kbs", axis, self._second(shifted)[2])
            slopes += size[:, None] * (above - below) / (2 * step)
        return slopes, hessian[..., :first]


def _part(bound: BoundSum, groups: list[Group], moments: bool = False) -> Part:
    places = [group.index[:, key] for group, key in zip(groups, bound.keys, strict=True)]
    at = np.concatenate([np.zeros((0, bound.blocks.count), int), *places]).T
    return (RecursivePart if isinstance(bound.form, RowProduct) else Part)(bound, at, moments)


def _local(groups: list[Group]) -> tuple[Expr, ...]:
    return tuple(variable(PARAMETER, k) for group in groups for k in group.positions)


def _moments(outcome: Outcome) -> tuple[Expr, ...]:
    uncensored = ONE
    if limits := outcome.limits():
        (low, high), value = limits, variable(DATA, len(outcome.graph.features))
        uncensored = apply(ops.AND, apply(ops.LESS, low, value), apply(ops.LESS, value, high))
    return (*(outcome.gaussian(latent=True) or ()), apply(ops.NUMBER, uncensored))


def _term_part(dm: DataModel, term: Term | ChainTerm, expected: bool) -> Part:
    assert dm.effects is not None
    groups = dm.effects.used_by(term.expressions)
    keys = [group.grouping.codes[term.rows] for group in groups]
    if isinstance(term, ChainTerm):
        form = row_product(term.outcome.product, _local(groups))
        return _part(form.bind(term.data, len(term.rows), keys, term.edges), groups)
    moments = _moments(term.outcome) if expected and not term.censoring else ()
    flows = [
        value
        for effect in (effect for group in groups for effect in group.effects if effect.is_flow)
        for value in dm.model.graph.effect_expressions(effect, "value")
    ]
    sums = row_sum((*term.expressions, *moments, *flows), _local(groups))
    return _part(sums.bind(term.data, len(term.rows), keys), groups, bool(moments))


def parts(dm: DataModel, expected: bool = False) -> list[Part]:
    """The outcomes' terms, then each grouping's density. `expected` chooses FOCEI's curvature."""
    assert dm.effects is not None
    found = [_term_part(dm, term, expected) for term in dm.terms]
    for group in dm.effects.groups:
        count = group.grouping.count
        form = row_sum((group.density,), _local([group]))
        found.append(_part(form.bind(group.data, count, [np.arange(count)]), [group]))
    return found
