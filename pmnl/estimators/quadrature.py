"""Quadrature over each level's effects: adaptive Gauss–Hermite, or on a fixed grid."""

from dataclasses import dataclass, replace

from pmnl.errors import InputError, check_count
from pmnl.estimators.base import Optimum, Values
from pmnl.estimators.marginal import MarginalMethod
from pmnl.likelihood.data_model import DataModel
from pmnl.likelihood.integrals import EvenGrid, Quadrature
from pmnl.likelihood.marginal import Marginal

MOST_HERMITE_NODES, MOST_POINTS = 100, 100_000
_DEFAULT_NODES = {1: 25, 2: 13, 3: 9, 4: 5, 5: 4}
_DEFAULT_EVEN_NODES = {1: 241, 2: 61}


def _choose_nodes(dm: DataModel, nodes: int | None, defaults: dict[int, int], most: int) -> int:
    assert dm.effects is not None
    if len(dm.effects.groups) > 1:
        raise InputError("Quadrature needs a single grouping. Use Laplace() or MCMC().")
    width = len(dm.effects.groups[0].positions)
    nodes = nodes or defaults.get(width, 3)
    if nodes > most or nodes**width > MOST_POINTS:
        raise InputError(
            f"{nodes} nodes for {width} effects exceed the limit of {most:,} nodes and "
            f"{MOST_POINTS:,} points. Use fewer nodes, or Laplace()."
        )
    return nodes


@dataclass(frozen=True)
class GHQuadrature(MarginalMethod):
    """Integrate each level's effects on a grid centred and scaled at their mode.

    There are `nodes` along each effect: by default 25 for one, 13 for two, 9 for three, 5 for four,
    4 for five and otherwise 3. One node is `Laplace`. A distant second mode is still missed;
    `GridQuadrature` covers it.
    """

    nodes: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nodes is not None:
            check_count("nodes", self.nodes)

    def integral(self, dm: DataModel) -> Quadrature:
        return Quadrature(_choose_nodes(dm, self.nodes, _DEFAULT_NODES, MOST_HERMITE_NODES))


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
        return EvenGrid(_choose_nodes(dm, self.nodes, _DEFAULT_EVEN_NODES, MOST_POINTS))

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
