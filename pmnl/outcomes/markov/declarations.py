"""Outcomes that follow a Markov chain within each individual, in time order."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable

from pmnl.errors import ModelError
from pmnl.models.graph import Graph
from pmnl.models.outcome import Outcome, OutcomeDeclaration
from pmnl.outcomes.markov.binding import MarkovRows
from pmnl.outcomes.markov.outcome import MarkovOutcome
from pmnl.parameters.priors import follows, is_distribution

MOST_STATES = 30  # the printed derivatives grow with a high power of their number


def _tensor(value: Any, what: str) -> TensorVariable:
    try:
        if isinstance(value, list | tuple):  # PyTensor takes no nested list that holds a formula
            return pt.stack([_tensor(part, what) for part in value])
        return pt.as_tensor_variable(value).astype("float64")
    except (TypeError, ValueError, NotImplementedError):
        raise ModelError(f"{what} must be numbers or formulas, not {value!r}.") from None


def _by_state(emissions: Any, count: int) -> list[TensorVariable]:
    """A list with one distribution for each state, from such a list or a batch of them."""
    if isinstance(emissions, Sequence):
        return list(emissions)
    op = is_distribution(emissions) and emissions.owner.op
    if not isinstance(op, RandomVariable) or emissions.ndim != op.ndim_supp + 1:
        raise ModelError("Give `emissions` as a list, with a PyMC distribution for each state.")
    parameters, rng = op.dist_params(emissions.owner), op.rng_param(emissions.owner)
    each = (
        [p[0 if p.type.shape[0] == 1 else k] for p in parameters]
        for k in range(emissions.type.shape[0] or count)
    )
    return [op(*own, rng=rng, return_next_rng=True)[1] for own in each]


class MarkovDeclaration(OutcomeDeclaration):
    """What the four forms share. `emissions` and `initial` are None if the states are observed."""

    continuous: ClassVar[bool]
    hidden: ClassVar[bool]

    def __init__(self, matrix: Any, emissions: Any, initial: Any, delta_t: Any, states: Any):
        what = "Q" if self.continuous else "P"
        self.matrix = _tensor(matrix, what)
        if self.matrix.ndim != 2:
            raise ModelError(
                f"{what} must be a square matrix, not of shape {self.matrix.type.shape}."
            )
        self.delta_t = None if delta_t is None else _tensor(delta_t, "`delta_t`")
        if states is not None and np.ndim(states) != 1:
            raise ModelError(f"`states` must be a list with each state's label, not {states!r}.")
        self.states = None if states is None else tuple(np.asarray(states, object).tolist())
        sizes = {
            f"{what}'s {k}": n
            for k, n in zip(("rows", "columns"), self.matrix.type.shape, strict=True)
        }
        sizes["`states`"] = None if self.states is None else len(self.states)
        self.emissions, self.initial = None, None
        if self.hidden:
            if follows(initial, pm.Categorical):
                (initial,) = initial.owner.op.dist_params(initial.owner)
            self.initial = _tensor(initial, "`initial`")
            if self.initial.ndim != 1:
                raise ModelError("`initial` must be a vector of probabilities, one for each state.")
            self.emissions = _by_state(emissions, self.matrix.type.shape[0] or 0)
            sizes |= {"`initial`": self.initial.type.shape[0], "`emissions`": len(self.emissions)}
        known = {name: size for name, size in sizes.items() if size is not None}
        if len(set(known.values())) != 1:
            counts = ", ".join(f"{size} in {name}" for name, size in known.items())
            raise ModelError(f"The number of states is unclear: {counts or 'give `states=`'}.")
        self.count = next(iter(known.values()))
        if not 2 <= self.count <= MOST_STATES:
            raise ModelError(f"A chain needs 2 to {MOST_STATES} states, not {self.count}.")
        if self.states is not None and len(set(self.states)) < self.count:
            raise ModelError(f"`states` must be distinct, not {list(self.states)}.")

    def trace(self, key: Any, graph: Graph) -> Outcome:
        return MarkovOutcome(key, self, graph, MarkovRows)


class DiscreteTimeDiscreteStatesHMM(MarkovDeclaration):
    """A hidden Markov model that steps once a row, whatever the time between rows.

    Parameters
    ----------
    P
        The transition probabilities, from row to column. A step uses the covariates of the row
        that it leaves.
    emissions
        A PyMC distribution for each state, or one whose parameters are vectors over the states.
    initial
        The states' probabilities at an individual's first row. No step comes before it.
    states
        The states' labels. If an emission is Categorical over as many categories as there are
        states, they are the labels of the data too.
    """

    continuous, hidden = False, True

    def __init__(self, P: Any, emissions: Any, initial: Any, *, states: Sequence | None = None):
        super().__init__(P, emissions, initial, None, states)


class ContinuousTimeDiscreteStatesHMM(MarkovDeclaration):
    """A hidden Markov model that moves by ``expm(Q * delta_t)`` between rows.

    `Q` holds the rates; its diagonal is derived from the rest of each row. `delta_t` is the time
    since the row before, by default from the time column. The other arguments are those of
    `DiscreteTimeDiscreteStatesHMM`.
    """

    continuous, hidden = True, True

    def __init__(
        self,
        Q: Any,
        emissions: Any,
        initial: Any,
        delta_t: Any = None,
        *,
        states: Sequence | None = None,
    ):
        super().__init__(Q, emissions, initial, delta_t, states)


class DiscreteTimeMarkovChain(MarkovDeclaration):
    """Observed states that step once a row, conditional on each individual's first.

    The data hold `states`, by default 0, 1, ... A missing state is summed out.
    """

    continuous, hidden = False, False

    def __init__(self, P: Any, *, states: Sequence | None = None):
        super().__init__(P, None, None, None, states)


class ContinuousTimeMarkovChain(MarkovDeclaration):
    """States observed at arbitrary times, conditional on each individual's first.

    A row says what the state was then, not that it changed then; this holds for death too.
    """

    continuous, hidden = True, False

    def __init__(self, Q: Any, delta_t: Any = None, *, states: Sequence | None = None):
        super().__init__(Q, None, None, delta_t, states)
