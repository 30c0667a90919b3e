"""Functions of the coordinates, whose range over a region is wanted."""

from typing import Protocol

import numpy as np


class Quantities(Protocol):
    """`count` functions. If they are coordinates, `coordinates` says which. One that `is_log`, as
    a logarithm or a logit, has no units. If they are costly, fewer searches are made for them."""

    count: int
    is_log: np.ndarray
    is_costly: bool

    @property
    def coordinates(self) -> np.ndarray | None: ...

    def __call__(self, points: np.ndarray, which: np.ndarray, order: int) -> list[np.ndarray]:
        """Quantity ``which[...]`` at ``points[..., :]``, with its derivatives up to `order`. The
        two broadcast. A Hessian only steers a search, and may be given as zero."""


class Axes:
    """Some of the coordinates themselves."""

    is_costly = False

    def __init__(self, coordinates: np.ndarray, has_units: np.ndarray):
        self.count, self.is_log = len(coordinates), ~has_units[coordinates]
        self.coordinates = coordinates

    def __call__(self, points: np.ndarray, which: np.ndarray, order: int) -> list[np.ndarray]:
        size = points.shape[-1]
        chosen = self.coordinates[which][..., None] == np.arange(size)
        values = np.where(chosen, points, 0.0).sum(-1)
        if not order:
            return [values]
        slopes = chosen + np.zeros((*values.shape, 1))
        return [values, slopes, np.zeros((*slopes.shape, size))][: order + 1]
