"""From the random effects of all levels to those of some rows.

A *long* vector is the natural elements, then the standardised effects U of every level, then one
more value of each effect for any level that the data do not have. A *local* vector, which is what
expressions take, is the natural elements and then one row's own effects. A model with no random
effects has no difference between them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Gather:
    """`at`, of shape (effects, rows), says where each row's effects lie in a long vector."""

    fixed_size: int
    at: np.ndarray | None = None

    @property
    def size(self) -> int:
        return self.fixed_size + (0 if self.at is None else len(self.at))

    def part(self, chosen: Any) -> "Gather":
        return self if self.at is None else Gather(self.fixed_size, self.at[:, chosen])

    def __call__(self, natural: np.ndarray) -> np.ndarray:
        """Take shape (long, ..., 1) to (local, ..., rows). Local vectors pass through."""
        if self.at is None or len(natural) == self.size:
            return natural
        own = np.moveaxis(natural[..., 0][self.at], 1, -1)
        common = np.broadcast_to(natural[: self.fixed_size], (self.fixed_size, *own.shape[1:]))
        return np.concatenate([common, own])
