"""From a user's `random_seed` to a generator."""

from typing import Any

import numpy as np

from pmnl.errors import InputError


def generator_of(random_seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(random_seed)
    except (TypeError, ValueError):
        raise InputError(
            f"`random_seed` must be a whole number of at least 0, not {random_seed!r}."
        ) from None
