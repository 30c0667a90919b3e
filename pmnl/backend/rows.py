"""Expressions evaluated row by row, for a batch of parameter values."""

from collections.abc import Mapping
from functools import cached_property, lru_cache

import numpy as np

from pmnl.backend.derivatives import directional
from pmnl.backend.expressions import DATA, PARAMETER, Expr, inputs_of, variables
from pmnl.backend.program import Program, program

_CHUNK_ELEMENTS = 2**21  # of NumPy temporaries alive at once

Data = Mapping[int, np.ndarray]


class RowFunction:
    """Expressions of `size` parameters and of data.

    Arguments broadcast against each other with rows on the last axis: parameters have shape
    ``(size, ..., 1 or rows)`` and each data column ``(..., rows)``. Results have shape
    ``(outputs, ..., rows)``.
    """

    def __init__(self, outputs: tuple[Expr, ...], size: int):
        self.outputs, self.size = outputs, size
        self.columns = inputs_of(outputs, DATA)

    @cached_property
    def _slopes(self) -> Program:
        sources = variables(PARAMETER, self.size)
        rates = variables(PARAMETER, self.size, first=self.size)
        return program(directional(self.outputs, dict(zip(sources, rates, strict=True))))

    def _run(
        self,
        function: Program,
        groups: list[np.ndarray],
        data: Data,
        rows: int,
        generator: np.random.Generator | None = None,
    ) -> np.ndarray:
        shapes = [group.shape[1:] for group in groups] + [data[k].shape for k in self.columns]
        shape = np.broadcast_shapes((rows,), *shapes)
        out = np.empty((len(function.outputs), *shape))
        # A draw's value must not depend on how long its program is.
        budget = 2**16 if generator else max(4096, _CHUNK_ELEMENTS // (1 + function.length))
        step = max(1, budget // max(1, int(np.prod(shape[:-1]))))
        for start in range(0, rows, step):
            span = slice(start, start + step)
            cut = [group[..., span] if group.shape[-1] > 1 else group for group in groups]
            columns = {k: data[k][..., span] if data[k].shape[-1] > 1 else data[k] for k in data}
            part = out[..., span]
            parameters = cut[0] if len(cut) == 1 else [entry for group in cut for entry in group]
            part[...] = function(part.shape[1:], parameters, columns, generator)
        return out

    def __call__(
        self,
        parameters: np.ndarray,
        data: Data,
        rows: int,
        generator: np.random.Generator | None = None,
    ) -> np.ndarray:
        return self._run(program(self.outputs), [parameters], data, rows, generator)

    def slopes(
        self, parameters: np.ndarray, rates: np.ndarray, data: Data, rows: int
    ) -> np.ndarray:
        """Derivatives in the directions `rates`, which are shaped as parameters are."""
        return self._run(self._slopes, [parameters, rates], data, rows)

    def jacobian(self, point: np.ndarray) -> np.ndarray:
        """Shape (outputs, size), for expressions that use no data."""
        return self.slopes(point[:, None], np.eye(self.size), {}, self.size)


row_function = lru_cache(maxsize=256)(RowFunction)
