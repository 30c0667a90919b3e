"""Quadrature over each level's effects: adaptive Gauss–Hermite, or on a fixed grid."""

from dataclasses import dataclass, replace

import numpy as np

from pmnl.errors import InputError, check_count
from pmnl.estimators.base import Optimum, Values
from pmnl.estimators.marginal import MarginalMethod
from pmnl.likelihood.clusters import has_one_long_tail
from pmnl.likelihood.data_model import DataModel
from pmnl.likelihood.integrals import EvenGrid, Quadrature
from pmnl.likelihood.marginal import Marginal
from pmnl.likelihood.nodes import LONG_TAIL_NODES

MOST_POINTS = 100_000
_DEFAULT_NODES = {1: 25, 2: 13, 3: 9, 4: 5, 5: 4}
# By the number of effects, the nodes to move on to when fewer prove too few.
_FINER_NODES = {1: (101, 201, 401, 801), 2: (25, 101, 201), 3: (17, 33), 4: (9, 13), 5: (6, 9)}
# A change in the log-likelihood that is too small to move an interval's end by 1% of its width.
_SETTLED = 0.02
_DEFAULT_EVEN_NODES = {1: 241, 2: 61}


def _choose_nodes(dm: DataModel, nodes: int | None, defaults: dict[int, int]) -> int:
    assert dm.effects is not None
    if len(dm.effects.groups) > 1:
        raise InputError("Quadrature needs a single grouping. Use Laplace() or MCMC().")
    width = len(dm.effects.groups[0].positions)
    nodes = nodes or defaults.get(width, 3)
    if nodes**width > MOST_POINTS:
        raise InputError(
            f"{nodes} nodes for {width} effects exceed the limit of {MOST_POINTS:,} points. Use "
            "fewer nodes, or Laplace()."
        )
    return nodes


@np.errstate(all="ignore")
def _change_with(nodes: int, found: Optimum) -> float:
    """How far another number of nodes moves the log-likelihood at an optimum."""
    objective = found.objective
    assert isinstance(objective, Marginal)
    joint, at = objective.joint, objective.evaluation(found.point)
    other = Quadrature(nodes)(joint, objective.shared(found.point), at.modes, order=0)
    return abs(other.values[joint.seen].sum() - at.value)


def _onward(found: Optimum, start: Values) -> Values:
    """Where to fit again from. No search would leave a limit, such as a variance of 0."""
    if found.limits or found.problems:
        return start
    objective = found.objective
    return objective.fixed.unflatten(objective.coordinates.backward(found.point))


@dataclass(frozen=True)
class GHQuadrature(MarginalMethod):
    """Integrate each level's effects on a grid centred and scaled at their mode.

    There are `nodes` along each effect, and one node is `Laplace`. Up to 100 are Gauss–Hermite's;
    more reach far into the tails. By default it starts with 25 for one effect (101 if that is not
    normal), 13 for two, 9 for three, 5 for four, 4 for five and otherwise 3. With up to five, it
    then fits again with more for as long as more change the log-likelihood by over 0.02.

    A distant second mode can still be missed; `GridQuadrature` covers it.
    """

    nodes: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nodes is not None:
            check_count("nodes", self.nodes)

    def integral(self, dm: DataModel) -> Quadrature:
        defaults = {1: LONG_TAIL_NODES} if has_one_long_tail(dm) else _DEFAULT_NODES
        return Quadrature(_choose_nodes(dm, self.nodes, defaults))

    def estimate(self, dm: DataModel, start: Values, constants: Values) -> Optimum:
        found = super().estimate(dm, start, constants)
        if self.nodes is not None or not isinstance(found.objective, Marginal):
            return found
        first, width = self.integral(dm).nodes, found.objective.joint.pattern.width
        finer = [nodes for nodes in _FINER_NODES.get(width, ()) if nodes > first]
        for nodes in finer:
            if not (gap := _change_with(nodes, found)) > _SETTLED:
                break
            if nodes == finer[-1]:
                unsettled = (
                    f"The quadrature has not settled: {nodes} nodes change the log-likelihood by "
                    f"{gap:.2g}. Raise `nodes`, or use MCMC()."
                )
                return replace(found, problems=(unsettled, *found.problems))
            found = replace(self, nodes=nodes).estimate(dm, _onward(found, start), constants)
        return found


@dataclass(frozen=True)
class GridQuadrature(MarginalMethod):
    """Integrate one or two normal or flow effects on an even grid, 6 SDs either side of the centre.

    It covers every mode. There are `nodes` along each effect: by default 241 for one and 61 for
    two. If the data pin an effect down more finely than the nodes are spaced, the fit is not
    converged.
    """

    nodes: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nodes is not None:
            check_count("nodes", self.nodes, 13)

    def integral(self, dm: DataModel) -> EvenGrid:
        effects = dm.model.graph.effects.values()
        if sum(e.size for e in effects) > 2 or not all(e.is_normal for e in effects):
            raise InputError(
                "GridQuadrature serves one or two effects that are normal, log-normal or flows. "
                "Use GHQuadrature() or MCMC()."
            )
        return EvenGrid(_choose_nodes(dm, self.nodes, _DEFAULT_EVEN_NODES))

    def estimate(self, dm: DataModel, start: Values, constants: Values) -> Optimum:
        found = super().estimate(dm, start, constants)
        if not isinstance(objective := found.objective, Marginal):
            return found
        needed = EvenGrid.nodes_needed(objective.joint, objective.evaluation(found.point).modes)
        if needed <= self.integral(dm).nodes:
            return found
        coarse = (
            f"The grid is too coarse for what the data say about the effects: it needs at least "
            f"{needed:,} nodes. Raise `nodes`, or use GHQuadrature() if each level has one mode."
        )
        return replace(found, problems=(coarse, *found.problems))
