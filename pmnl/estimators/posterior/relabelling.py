"""Swaps of labels and changes of sign that leave a posterior as it is (Stephens 2000)."""

from collections.abc import Callable, Iterable

import numpy as np
from scipy.optimize import linear_sum_assignment

from pmnl.estimators.base import Optimum

_MOST = 720  # relabellings: every order of six labels
_CHECKS, _EQUAL = 8, 1e-6  # points at which the log-posterior must agree, and how closely
# What may stand for x, as (sign, offset): x itself, -x, and for a probability 1 - x.
_FORMS = np.array([(1, 0), (-1, 0), (-1, 1)])

# Element i becomes ``sign * natural[source] + offset``, for the i-th (source, sign, offset).
Relabelling = tuple[tuple[int, int, int], ...]


def _apply(relabelling: Relabelling, natural: np.ndarray) -> np.ndarray:
    sources, signs, offsets = np.array(relabelling).T
    return signs * natural[..., sources] + offsets


def _between(mode: Optimum, twin: np.ndarray, with_prior: bool = True) -> Relabelling | None:
    """The one that takes `mode` to `twin`, if there is one and it holds around them too."""
    objective = mode.objective
    coordinates = objective.coordinates
    here, there = coordinates.backward(mode.point), coordinates.backward(twin)
    noise = np.random.default_rng(0).standard_normal((_CHECKS, len(mode.point)))
    points = mode.point + noise @ mode.root.T
    around = coordinates.backward(points)
    misses = np.abs(there[:, None, None] - (here[:, None] * _FORMS[:, 0] + _FORMS[:, 1]))
    misses /= around.std(axis=0)[:, None] + _EQUAL * np.abs(here)[:, None] + 1e-100
    misses += 0.01  # of an SD, so that an element stays itself unless another fits better
    misses[np.arange(len(here)), np.arange(len(here)), 0] -= 0.01
    targets, sources = linear_sum_assignment(misses.min(axis=2))
    forms = _FORMS[misses[targets, sources].argmin(axis=1)]
    found = tuple(map(tuple, np.column_stack([sources, forms]).tolist()))
    images = coordinates.forward(_apply(found, around))
    before, after = (
        objective(x, 0)[0] + (0.0 if with_prior else objective.log_base(x))
        for x in (points, images)
    )
    return found if np.allclose(before, after, rtol=1e-10, atol=_EQUAL) else None


def swaps_labels(mode: Optimum, point: np.ndarray) -> bool:
    """Whether elements only change places, with the same likelihood, whatever the prior says."""
    found = _between(mode, point, with_prior=False) or ()
    return any(source != k for k, (source, _, _) in enumerate(found))


def relabellings(pairs: Iterable[tuple[Optimum, Optimum]]) -> list[Relabelling]:
    """Those that take a mode to its twin, and all that follow by doing one after another."""
    steps = [step for mode, twin in pairs if (step := _between(mode, twin.point))]
    found = list(dict.fromkeys(steps))
    for first in found:  # which grows
        for step in steps:
            both = tuple((first[k][0], s * first[k][1], s * first[k][2] + o) for k, s, o in step)
            if len(found) < _MOST and both not in found:
                found.append(both)
    return found


def relabel(
    natural: np.ndarray, choices: list[Relabelling], score: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Each draw under the relabelling that gives it the highest `score`."""
    best, highest = natural, score(natural)
    for choice in choices:
        scores = score(image := _apply(choice, natural))
        best = np.where((scores > highest)[..., None], image, best)
        highest = np.fmax(highest, scores)
    return best
