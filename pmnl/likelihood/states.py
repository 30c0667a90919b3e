"""The states behind a Markov outcome: their probabilities, their best path, and draws of them."""

from functools import cached_property

import numpy as np

from pmnl.backend.rows import row_function
from pmnl.backend.sweeps import follow, sweep
from pmnl.errors import InputError
from pmnl.likelihood.terms import ChainTerm


def _exponentials(rates: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    from scipy.linalg import expm

    count = rates.shape[-1]
    generators = rates * (1 - np.eye(count)) * gaps[:, None, None]
    generators -= np.eye(count) * generators.sum(axis=2, keepdims=True)
    distinct, which = np.unique(generators, axis=0, return_inverse=True)
    reachable = np.linalg.matrix_power((distinct != 0) | np.eye(count, dtype=bool), count)
    return (np.maximum(expm(distinct), 0) * reachable)[which.ravel()]


class States:
    """The chains of a term at one set of natural elements, shaped (elements, 1 or rows)."""

    @np.errstate(all="ignore")
    def __init__(self, term: ChainTerm, natural: np.ndarray):
        count, rows = term.outcome.chain.count, len(term.rows)
        values = row_function(term.expressions, len(natural))(natural, term.data, rows).T
        start, moves, self.log_emissions, gaps = np.split(values, [count, -count - 1, -1], axis=1)
        self.first = np.zeros(rows, bool)
        self.first[term.edges[:-1]] = True
        moves, later = moves.reshape(rows, count, count).copy(), ~self.first
        # Whatever came before, an individual's first row is drawn from the initial distribution.
        moves[self.first] = start[self.first, None]
        if not ((gaps[later] >= 0).all() and np.isfinite(moves).all()):
            raise InputError(f"At these parameters, the chain of {term.outcome.name!r} is invalid.")
        if term.outcome.chain.continuous and later.any():
            moves[later] = _exponentials(moves[later], gaps[later, 0])
        self.moves = moves

    @cached_property
    def _steps(self) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.moves) + self.log_emissions[:, None]

    def _future(self, best: bool) -> np.ndarray:
        """For each state at each row, the log-probability of the individual's later rows."""
        last = np.append(self.first[1:], True)
        following = np.where(last[:, None, None], 0.0, np.roll(self._steps, -1, axis=0))
        return sweep(following[::-1].transpose(0, 2, 1), last[::-1], best)[::-1]

    @np.errstate(all="ignore")
    def probabilities(self) -> np.ndarray:
        """Shape (rows, states), given all of each individual's observations."""
        logs = sweep(self._steps, self.first) + self._future(best=False)
        weights = np.exp(logs - logs.max(axis=1, keepdims=True))
        return weights / weights.sum(axis=1, keepdims=True)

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
