"""Adaptive Gauss–Hermite quadrature."""

from dataclasses import dataclass

from pmnl.errors import InputError, check_count
from pmnl.estimators.marginal import MarginalMethod
from pmnl.likelihood.data_model import DataModel
from pmnl.likelihood.integrals import Quadrature

MOST_NODES, MOST_POINTS = 100, 100_000
_DEFAULT_NODES = {1: 25, 2: 13, 3: 9, 4: 5, 5: 4}


@dataclass(frozen=True)
class GHQuadrature(MarginalMethod):
    """Integrate each level's effects on a grid centred and scaled at their mode.

    There are `nodes` along each effect: by default 25 for one, 13 for two, 9 for three, 5 for four,
    4 for five and otherwise 3. One node is `Laplace`. A distant second mode is still missed.
    """

    nodes: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nodes is not None:
            check_count("nodes", self.nodes)

    def integral(self, dm: DataModel) -> Quadrature:
        assert dm.effects is not None
        if len(dm.effects.groups) > 1:
            raise InputError("Quadrature needs a single grouping. Use Laplace() or MCMC().")
        width = len(dm.effects.groups[0].positions)
        nodes = self.nodes or _DEFAULT_NODES.get(width, 3)
        if nodes > MOST_NODES or nodes**width > MOST_POINTS:
            raise InputError(
                f"{nodes} nodes for {width} effects exceed the limit of {MOST_NODES} nodes and "
                f"{MOST_POINTS:,} points. Use fewer nodes, or Laplace()."
            )
        return Quadrature(nodes)
