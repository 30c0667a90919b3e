"""Invert distribution functions, for whole arrays at once."""

from collections.abc import Callable
from typing import Any

import numpy as np

Function = Callable[[np.ndarray], np.ndarray]
_WIDENINGS, _ACCURACY = 8, 1e-7  # the second as a share of the bracket
_SIGN = np.int64(-(2**63))
FARTHEST = 1e150  # that a search goes, as a distribution function may square its argument
LARGEST_WHOLE = 2.0**53  # past which floats skip whole numbers
TINY = 1e-300  # bisection on the bits ends at such a number where it means 0
_BITS = 64  # of a float, each of which takes one halving
_LEAST_CHANCE = 1e-15  # keeps a normal score finite


def _rank(x: np.ndarray) -> np.ndarray:
    """Number the floats in order. The map is its own inverse on the bits."""
    bits = x.view(np.int64)
    return np.where(bits < 0, _SIGN - bits, bits)


def first_true(holds: Any, low: np.ndarray, high: np.ndarray, whole: bool = False) -> np.ndarray:
    """The least float in (low, high] at which a monotone condition holds, by bisection.

    Halving the count of floats rather than the distance needs no bracket and no scale. If the
    condition changes only at `whole` numbers, it stops once that number is known.
    """
    below, above = _rank(np.array(low, float)), _rank(np.array(high, float))
    for _ in range(_BITS):
        middle = (below >> 1) + (above >> 1) + (below & above & 1)
        if (middle == below).all():
            break
        if (
            whole
            and (np.diff(np.floor(_rank(np.array([below, above])).view(float)), axis=0) <= 1).all()
        ):
            return np.floor(_rank(above).view(float))
        found = holds(_rank(middle).view(float))
        below, above = np.where(found, below, middle), np.where(found, middle, above)
    return _rank(above).view(float)


def anywhere(cdf: Function, level: np.ndarray, shape: tuple[int, ...], whole: bool) -> np.ndarray:
    """The least values at which `cdf` reaches `level`; NaN if it never does."""
    edge = np.full(shape, LARGEST_WHOLE if whole else FARTHEST)
    found = first_true(lambda value: cdf(value) >= level, -edge, edge, whole)
    return np.select([np.abs(found) < TINY, found == edge], [0.0, np.nan], found)


def near(
    cdf: Function, level: np.ndarray, low: np.ndarray, high: np.ndarray, whole: bool
) -> np.ndarray:
    """The same in far fewer evaluations, given a stretch that is likely to hold each."""
    from scipy.optimize import elementwise
    from scipy.special import ndtri

    low = low - np.maximum(whole, _ACCURACY * np.abs(low) * (low == high) + TINY)
    for _ in range(_WIDENINGS):
        above, below, width = cdf(low) >= level, ~(cdf(high) >= level), high - low
        if not (above | below).any():
            break
        low, high = low - 3 * width * above, high + 3 * width * below
    else:
        return anywhere(cdf, level, low.shape, whole)
    if whole:
        while (high - low > 1).any():
            found = cdf(middle := np.ceil((low + high) / 2)) >= level
            low, high = np.where(found, low, middle), np.where(found, middle, high)
        return high + 0.0  # not -0
    shares = np.zeros(low.shape)

    def excess(share: np.ndarray, active: np.ndarray) -> np.ndarray:
        """On the normal scale, most distribution functions are nearly straight."""
        shares.flat[active] = share
        chances = np.clip(cdf(low + shares * width), _LEAST_CHANCE, 1 - _LEAST_CHANCE)
        return (ndtri(chances) - ndtri(level)).flat[active]

    every, tolerances = np.arange(low.size), {"xatol": _ACCURACY, "fatol": _ACCURACY}
    root = elementwise.find_root(excess, (0.0, 1.0), args=(every,), tolerances=tolerances)
    # At a jump, the end that has reached the level is the upper one.
    share = np.where(np.abs(root.f_x) <= _ACCURACY, root.x, root.bracket[1])
    return low + share.reshape(low.shape) * width
