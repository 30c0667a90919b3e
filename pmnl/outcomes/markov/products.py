"""Products of vectors and matrices of the expansions that `plan` describes, for compiled code.

A vector has one expansion for each state. A matrix is its `entries` with their `pattern`, and each
entry is multiplied by that of `weights`, a dense matrix of plain numbers.
"""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

# The logarithm of a weight is held below this, so that a product of two cannot overflow.
LARGEST_LOG_WEIGHT = 300.0


@register_jitable
def second_place(i: int, j: int, variables: int) -> int:
    """Where the derivative by i and j, for i <= j, lies in an expansion."""
    return 1 + variables + (j * (j + 1) >> 1) + i


@register_jitable
def _add_slopes(old: Any, new: Any, weights: Any, entries: Any, pattern: Any) -> None:
    """Add to `new` the terms of old @ matrix that hold the matrix's derivatives."""
    states, variables, size = pattern.states, pattern.variables, pattern.size
    sources, targets, places = pattern.source, pattern.target, pattern.place
    for e in range(pattern.count if size > 1 else 0):
        source, target, place = sources[e], targets[e], places[e]
        weight = weights[source * states + target]
        if place == 0 or weight == 0.0 or entries[e] == 0.0:
            continue
        factor, a, b = weight * entries[e], source * size, target * size
        new[b + place] += factor * old[a]
        if place <= variables and size > 1 + variables:
            i = place - 1
            at, m = b + second_place(0, i, variables), 0
            while m <= i:  # down column i
                new[at + m] += factor * old[a + 1 + m]
                m += 1
            at, m = at + i, i
            while m < variables:  # along row i, so that the diagonal counts twice
                new[at] += factor * old[a + 1 + m]
                m += 1
                at += m


@register_jitable
def multiply(old: Any, new: Any, weights: Any, entries: Any, pattern: Any) -> None:
    """new = old @ matrix."""
    states, size = pattern.states, pattern.size
    sources, targets, places = pattern.source, pattern.target, pattern.place
    for d in range(states * size):
        new[d] = 0.0
    for e in range(pattern.count):
        source, target = sources[e], targets[e]
        weight = weights[source * states + target]
        if places[e] == 0 and entries[e] != 0.0 and weight != 0.0:
            factor, a, b = weight * entries[e], source * size, target * size
            for d in range(size):
                new[np.uint64(b + d)] += factor * old[np.uint64(a + d)]
    _add_slopes(old, new, weights, entries, pattern)


@register_jitable
def multiply_diagonal(vector: Any, old: Any, weights: Any, entries: Any, pattern: Any) -> None:
    """`multiply` in place, with `old` as room. Most of the matrix's weighted values are 1."""
    states, size, sources, places = pattern.states, pattern.size, pattern.source, pattern.place
    kept = min(size, 1 + pattern.variables)
    for state in range(states):
        for d in range(kept):
            old[state * size + d] = vector[state * size + d]
    for e in range(pattern.count):
        state = sources[e]
        factor = weights[state * (states + 1)] * entries[e]
        if places[e] == 0 and factor != 1.0:
            for d in range(state * size, (state + 1) * size):
                vector[d] = vector[d] * factor if factor else 0.0
    _add_slopes(old, vector, weights, entries, pattern)


@register_jitable
def weigh(
    vector: Any, scales: Any, new_scales: Any, weights: Any, entries: Any, pattern: Any
) -> None:
    """Choose each target's log-scale, and the weight that brings each source to it."""
    states, sources, targets, places = pattern.states, pattern.source, pattern.target, pattern.place
    size = pattern.size
    for target in range(states):
        new_scales[target] = -np.inf
    for e in range(pattern.count):
        source, target = sources[e], targets[e]
        if places[e] == 0 and entries[e] != 0.0 and vector[source * size] > 0.0:
            new_scales[target] = max(new_scales[target], scales[source])
    for target in range(states):
        new_scales[target] = new_scales[target] if new_scales[target] > -np.inf else 0.0
        for source in range(states):
            at = source * states + target
            lead = min(scales[source] - new_scales[target], LARGEST_LOG_WEIGHT)
            if target and new_scales[target] == new_scales[target - 1]:
                weights[at] = weights[at - 1]
            else:
                weights[at] = 1.0 if lead == 0.0 else math.exp(lead)
