"""A Markov outcome, as expressions for one row of its recursion."""

from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import rvs_in_graph

from pmnl.backend import operations as ops
from pmnl.backend.expressions import (
    DATA,
    ONE,
    PARAMETER,
    ZERO,
    Expr,
    apply,
    inputs_of,
    substitute,
    total,
    variable,
)
from pmnl.distributions.atoms import point_masses
from pmnl.errors import DataError, ModelError
from pmnl.models.graph import Graph
from pmnl.models.row_distribution import RowDistribution
from pmnl.outcomes.base import BoundOutcome
from pmnl.outcomes.markov.forward import Product
from pmnl.outcomes.sequences import SequenceOutcome
from pmnl.parameters.priors import follows

_SUM_ERROR = 1e-6  # that probabilities may have, as when they are typed to six or seven digits


def _sums_to_one(entries: Any) -> Expr:
    return apply(ops.LESS, apply(ops.SQUARE, total(entries) - 1), _SUM_ERROR**2)


def _any(conditions: list[Expr]) -> Expr:
    return reduce(partial(apply, ops.OR), conditions, ZERO)


def _is_constant(emission: RowDistribution) -> bool:
    return follows(emission.distribution, pm.DiracDelta)


class MarkovOutcome(SequenceOutcome):
    """The declaration `chain`, traced. Its `distributions` are the states' emissions.

    After the features and the value, its data are: whether the value is there, the time since the
    row before, and then that row's features.
    """

    states: tuple
    is_mixture = True
    advice = " Its probabilities must sum to 1, and allow the observed sequence."

    def __init__(self, key: Any, chain: Any, graph: Graph, binding: type[BoundOutcome]):
        for emission in chain.emissions or ():
            if not (isinstance(emission, pt.TensorVariable) and rvs_in_graph(emission)):
                raise ModelError(f"An emission of {key!r} is {emission!r}, not a distribution.")
        given = chain.emissions or map(pm.DiracDelta.dist, np.arange(chain.count))
        emissions = [RowDistribution(key, emission, graph) for emission in given]
        super().__init__(type(chain).__name__, emissions, binding)
        self.chain, self.hidden = chain, chain.hidden
        self.states = chain.states or tuple(range(chain.count))
        if len({e.discrete for e in emissions if not _is_constant(e)}) > 1:
            raise ModelError(f"The emissions of {self.name!r} mix probabilities and densities.")
        categorical = any(
            follows(e.distribution, pm.Categorical)
            and e.distribution.owner.inputs[-1].type.shape[-1] in (None, chain.count)
            for e in emissions
        )
        self.levels = self.states if not self.hidden or (categorical and chain.states) else None
        parts = [chain.matrix, chain.initial, chain.delta_t, *(chain.emissions or ())]
        self.variables = [part for part in parts if part is not None]

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k != "product"}

    @property
    def first_extra(self) -> int:
        return len(self.graph.features) + len(self.columns)

    def _lower(self, variable: Any, shape: tuple[int, ...], what: str) -> np.ndarray:
        array = self.graph.lower(variable)
        if array.shape != shape:
            raise ModelError(f"In {self.name!r}, {what} has shape {array.shape}, not {shape}.")
        return array

    def _log_emissions(self) -> list[Expr]:
        """Where one state's value has a probability, another's mere density counts for nothing."""
        logs = [emission.log_density() for emission in self.distributions]
        if self.discrete or self.value.ndim:
            return logs
        value, masses = variable(DATA, len(self.graph.features)), []
        for emission, log in zip(self.distributions, logs, strict=True):
            points = [
                x for p in point_masses(emission.distribution) for x in self.graph.lower(p).flat
            ]
            met = [apply(ops.EQUAL, value, x) for x in points if x.depends or np.isfinite(x.value)]
            possible = apply(ops.LESS, -np.inf, log)
            masses.append(ONE if _is_constant(emission) else _any(met))
            masses[-1] = apply(ops.AND, masses[-1], possible)
        dense = [
            apply(ops.AND, _any(masses[:k] + masses[k + 1 :]), apply(ops.NOT, own))
            for k, own in enumerate(masses)
        ]
        return [apply(ops.SWITCH, d, -np.inf, log) for d, log in zip(dense, logs, strict=True)]

    @cached_property
    def product(self) -> Product:
        chain, count, features = self.chain, self.chain.count, range(len(self.graph.features))
        seen, gap = variable(DATA, self.first_extra), variable(DATA, self.first_extra + 1)
        earlier = {variable(DATA, k): variable(DATA, self.first_extra + 2 + k) for k in features}
        move = substitute(
            list(self._lower(chain.matrix, (count, count), "the matrix").flat), earlier
        )
        if chain.delta_t is not None:
            gap = self._lower(chain.delta_t, (), "`delta_t`").item()
            if gap.depends & PARAMETER:
                move, gap = tuple(rate * gap for rate in move), ONE
        if not chain.continuous:
            gap = ONE
            for k in range(count):
                gap = apply(ops.CHECK, _sums_to_one(move[k * count :][:count]), gap, np.nan)
        start = [ONE] * count  # weight 1 for every first state conditions on the one that is seen
        if self.hidden:
            initial = self._lower(chain.initial, (count,), "`initial`")
            start = [apply(ops.CHECK, _sums_to_one(initial), p, np.nan) for p in initial]
        logs = [apply(ops.SWITCH, seen, log, 0) for log in self._log_emissions()]
        return Product(tuple(start), move, tuple(logs), gap, chain.continuous)

    def expressions(self) -> tuple[Expr, ...]:
        product = self.product
        return (*product.start, *product.move, *product.log_diagonal, product.gap)

    def features(self) -> list[int]:
        """The features that the likelihood reads, at a row or at the one before."""
        count, shift = len(self.graph.features), self.first_extra + 2
        used = inputs_of(self.expressions(), DATA)
        return sorted({k % shift for k in used if k < count or k >= shift})

    def check_flags(self) -> None:
        raise DataError(f"`cens_col` cannot apply to {self.family}. Use pm.Censored emissions.")
