"""The expected Fisher information in independent rows."""

from collections.abc import Iterator, Mapping
from itertools import product

import numpy as np

from pmnl.errors import InputError, listing
from pmnl.outcomes.rows.expectation import rules
from pmnl.outcomes.rows.predictive import RowPredictive

_SIMULATIONS, _LEAST_PER_ROW = 200_000, 200  # for a multivariate outcome that is not normal
_MOST_COLUMNS = 6  # of a normal, past which three nodes on each axis are more than the draws
_NUMBERS_AT_ONCE = 2**21
# A score whose squared mean is this share of its mean square is not centred, unless both are nil.
_OFF_CENTRE, _NIL = 1e-2, 1e-20

Rule = tuple[slice, RowPredictive, np.ndarray, np.ndarray]


def is_simulated(predictive: RowPredictive) -> bool:
    outcome = predictive.outcome
    return bool(outcome.value.ndim) and (
        outcome.gaussian() is None or len(outcome.columns) > _MOST_COLUMNS
    )


def _direct_rules(
    predictive: RowPredictive, natural: np.ndarray, directions: int
) -> Iterator[Rule]:
    """For normal outcomes, three Gauss–Hermite nodes on each axis, which is exact; else draws."""
    width, generator = len(predictive.outcome.columns), np.random.default_rng(0)
    if is_simulated(predictive):
        count = max(_LEAST_PER_ROW, _SIMULATIONS // len(predictive.rows))
        weights = np.full(count, 1 / count)
    else:
        nodes = np.array(list(product([-(3**0.5), 0, 3**0.5], repeat=width)))
        weights = np.where(nodes == 0, 2 / 3, 1 / 6).prod(axis=1)
    step = max(1, _NUMBERS_AT_ONCE // (len(weights) * max(1, directions)))
    for span in (slice(k, k + step) for k in range(0, len(predictive.rows), step)):
        part = predictive.part(span)
        if is_simulated(predictive):
            values = part.draw(np.repeat(natural[:, None], len(weights), axis=1), generator)
        else:
            centre, root = np.split(part.evaluate(predictive.outcome.gaussian(), natural), [width])
            values = centre[:, None] + np.einsum(
                "ijr,nj->inr", root.reshape(width, width, -1), nodes
            )
            values = np.exp(values) if predictive.outcome.is_log_normal else values
        yield span, part, values if predictive.outcome.value.ndim else values[0], weights[:, None]


def _require_regular(
    predictive: RowPredictive, scores: np.ndarray, masses: np.ndarray, names: list[str]
) -> None:
    """A score has mean zero, unless its parameter moves the edge of the support."""
    mean, square = (scores * masses).sum(axis=1), (scores**2 * masses).sum(axis=1)
    if len(moving := np.flatnonzero((mean**2 - _OFF_CENTRE * square).sum(axis=1) > _NIL)):
        raise InputError(
            f"{listing(names[k] for k in moving)} moves the range of {predictive.outcome.name!r}, "
            "so the Cramér–Rao bound does not hold for it. Pass it as `known`."
        )


def weighted_scores(
    predictive: RowPredictive,
    limits: Mapping[int, np.ndarray],
    natural: np.ndarray,
    rates: np.ndarray,
    names: list[str],
) -> Iterator[np.ndarray]:
    """Rows of a matrix S for which S'S is the information, with censoring at `limits` by side."""
    direct = predictive.outcome.value.ndim or (
        predictive.outcome.gaussian() is not None and not limits
    )
    chosen = (
        _direct_rules(predictive, natural, rates.shape[1])
        if direct
        else rules(predictive, natural, list(limits.values()))
    )
    for span, part, values, masses in chosen:
        for side, limit in limits.items():
            limit = limit[span]
            masses = np.where(side * (limit - values) >= 0, 0.0, masses)
            known = np.flatnonzero(np.isfinite(limit))
            tail = part.part(known)
            chance = np.exp(tail.log_density(natural, limit[known], side))
            scores = tail.scores(natural, rates[..., None], limit[known], side)
            yield np.where(chance > 0, np.sqrt(chance) * scores, 0.0).T
        scores = part.scores(natural, rates[..., None, None], values)
        if not (limits or direct):
            _require_regular(predictive, np.where(masses > 0, scores, 0.0), masses, names)
        yield np.where(masses > 0, np.sqrt(masses) * scores, 0.0).reshape(len(scores), -1).T
