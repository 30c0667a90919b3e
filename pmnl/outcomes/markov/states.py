"""The states behind a Markov outcome: their probabilities, their best path, and draws of them."""

from functools import cached_property

import numpy as np

from pmnl.backend.rows import row_function
from pmnl.errors import InputError
from pmnl.outcomes.markov.sweeps import follow, sweep
from pmnl.outcomes.markov.terms import ChainTerm
from pmnl.outcomes.sequences import log_density_before


def _exponentials(rates: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """exp(Q gap) for each row's off-diagonal `rates`, by the likelihood's own compiled code."""
    from pmnl.outcomes.markov import plan  # imports Numba

    rows, states = rates.shape[:2]
    sources, targets = np.nonzero(rates.any(axis=0))
    entries = [(a, b, -1, -1) for a, b in zip(sources.tolist(), targets.tolist(), strict=True)]
    columns = np.vstack([gaps, np.zeros((states, rows)), rates[:, sources, targets].T])
    nothing, out = plan.pattern([], states, 0, 0), np.zeros(rates.shape)
    moves = plan.Record(
        plan.PLAN,
        states=states,
        size=1,
        outputs=len(columns),
        continuous=True,
        start=nothing,
        move=plan.pattern(entries, states, 0, 0),
        emission=nothing,
        **plan.exponential_fields(entries, states, 0, 0)[1],
    )
    block = {"bounds": np.array([0, rows], np.int64), "columns": np.ascontiguousarray(columns)}
    task = plan.Record(
        plan.TASK, last=1, blocks=1, rows=rows, **block, plan=moves, stage=plan.MOVES
    )
    plan.forward_loop()(task.address, 0, out.ctypes.data)
    return out


class States:
    """The chains of a term at one set of natural elements, shaped (elements, 1 or rows)."""

    @np.errstate(all="ignore")
    def __init__(self, term: ChainTerm, natural: np.ndarray):
        count, rows, natural = term.outcome.chain.count, len(term.rows), term.gather(natural)
        values = row_function(term.expressions, len(natural))(natural, term.data, rows).T
        start, moves, self.log_emissions, gaps = np.split(values, [count, -count - 1, -1], axis=1)
        self.first = np.zeros(rows, bool)
        self.first[term.edges[:-1]] = True
        moves, later = moves.reshape(rows, count, count).copy(), ~self.first
        if continuous := term.outcome.chain.continuous:
            moves[:, range(count), range(count)] = 0.0
        # Whatever came before, an individual's first row is drawn from the initial distribution.
        moves[self.first] = start[self.first, None]
        if not all(((x >= 0) & (x < np.inf)).all() for x in (gaps[later], moves)):
            raise InputError(
                f"At these parameters, the chain of {term.outcome.name!r} is invalid. Its "
                "probabilities must sum to 1, and no probability, rate or time step be negative."
            )
        if continuous and later.any():
            moves[later] = _exponentials(moves[later], gaps[later, 0])
        self.moves = moves

    @cached_property
    def _steps(self) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.moves) + self.log_emissions[:, None]

    @property
    def _filtered(self) -> np.ndarray:
        return sweep(self._steps, self.first)

    def _future(self, best: bool) -> np.ndarray:
        """For each state at each row, the log-probability of the individual's later rows."""
        last = np.append(self.first[1:], True)
        following = np.where(last[:, None, None], 0.0, np.roll(self._steps, -1, axis=0))
        return sweep(following[::-1].transpose(0, 2, 1), last[::-1], best)[::-1]

    @np.errstate(all="ignore")
    def probabilities(self) -> np.ndarray:
        """Shape (rows, states), given all of each individual's observations."""
        logs = self._filtered + self._future(best=False)
        weights = np.exp(logs - logs.max(axis=1, keepdims=True))
        return weights / weights.sum(axis=1, keepdims=True)

    @np.errstate(all="ignore")
    def forecasts(self) -> tuple[np.ndarray, np.ndarray]:
        """Given the individual's earlier rows: the log-probabilities of the states, shape
        (rows, states), and the log-density of those rows."""
        before = np.where(self.first[:, None], 1.0, np.exp(np.roll(self._filtered, 1, axis=0)))
        ahead = np.einsum("ri,rij->rj", before, self.moves)
        logs = np.log(ahead / ahead.sum(axis=1, keepdims=True))
        each = np.logaddexp.reduce(logs + self.log_emissions, axis=1)
        return logs, log_density_before(each, self.first)

    def best_path(self) -> np.ndarray:
        """The Viterbi path."""
        return follow((self._steps + self._future(best=True)[:, None]).argmax(axis=2))

    def draw(self, generator: np.random.Generator, keep_first: bool) -> np.ndarray:
        """A path that ignores the observations, or all but each individual's first."""
        moves = self.moves
        if keep_first:
            moves = np.where(self.first[:, None, None], np.exp(self.log_emissions)[:, None], moves)
        sums = np.cumsum(moves, axis=2)
        chance = generator.uniform(size=(len(sums), 1, 1)) * sums[..., -1:]
        return follow((sums <= chance).sum(axis=2))
