"""Solve a system at many stops and inputs, in threads."""

import ctypes
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pmnl.backend.jit import compile_function
from pmnl.backend.kernel import compile_kernel, in_threads
from pmnl.backend.stepping import SPAN
from pmnl.dynamics import records
from pmnl.dynamics.equations import FRACTION, Equations, is_linear
from pmnl.dynamics.system import System, indices

_THREADED_STOPS = 200
# The right-hand side as CyRK calls it. Its arguments are the equations' address and their context.
_ADAPTER = f"""\
def kernel(out, fraction, y, arguments):
    equations, context = integers_at(arguments)[0], integers_at(arguments)[1]
    floats_at(context)[{FRACTION}] = fraction
    call_kernel(equations, context, y, out)
"""


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@cache
def _compiled(name: str) -> Any:
    """The loops are compiled from their own text, once for all models."""
    return compile_kernel(Path(__file__).with_name(f"{name}.py").read_text("utf-8"))


class Solver:
    """Takes stops, which are the addresses of records, and inputs to derivatives up to `order`.

    A stop of 0 gives zeros. A Markov outcome has those where it has no use for the states, as at
    the row before an individual's first.
    """

    def __init__(self, system: System, order: int):
        self.system, self.order, self.depth = system, order, len(indices(system.inputs, order))
        self._plans: dict[bool, np.ndarray] = {}

    @cached_property
    def _linear(self) -> bool:
        return is_linear(self.system)

    def _plan(self, exact: bool) -> np.ndarray:
        if exact not in self._plans:
            system = self.system
            equations = compile_kernel(Equations(system, self.order, exact).source())
            stepper = _compiled("exact_loop" if exact else "stepper_loop")
            signature = "void(int64, float64, int64, int64)"
            adapter = 0 if exact else compile_function(_ADAPTER, signature).address
            # After two places for a span of stops: each derivative's parent, and its last input.
            numbered = indices(system.inputs, self.order)
            family = [k for index in list(numbered)[1:] for k in (numbered[index[:-1]], index[-1])]
            sizes = [system.count, system.inputs, self.depth, self.order]
            plan = [_address(equations), _address(stepper), *sizes, 0, 0, adapter, *family]
            self._plans[exact] = np.array(plan, np.int64)
        return self._plans[exact]

    def native(self, stop: int) -> tuple[int, np.ndarray, int]:
        """The loop's address, its plan for the schedule of `stop`, and its results at each."""
        sloped = ctypes.c_double.from_address(stop + 8 * records.SLOPED).value
        plan = self._plan(self._linear and not sloped)
        return _address(_compiled("events_loop")), plan, self.system.count * self.depth

    def __call__(self, stops: Any, *inputs: Any) -> np.ndarray:
        stops, *columns = np.broadcast_arrays(stops, *inputs)
        shape, size = stops.shape, self.system.count * self.depth
        if not stops.any():
            return np.zeros((size, *shape))
        # In schedule order, one solve passes through all of an individual's stops.
        stops = stops.reshape(-1, shape[-1] if shape else 1)
        order = np.argsort(stops[0], kind="stable")
        order = order[stops[0, order] > 0]
        given = np.empty((len(stops), len(order), 1 + len(inputs)))
        for k, column in enumerate([stops, *columns]):
            given[..., k] = column.reshape(stops.shape)[:, order]
        plan, loop = self.native(int(given[0, 0, 0]))[1], _compiled("events_loop")
        solved, count = np.empty((*given.shape[:2], size)), given[..., 0].size

        def run(span: tuple[int, int]) -> None:
            task = plan.copy()
            task[SPAN : SPAN + 2] = span
            loop(task.ctypes.data, given.ctypes.data, solved.ctypes.data)

        in_threads(run, count, count * self.depth > _THREADED_STOPS)
        out = np.zeros((size, *stops.shape))
        out[..., order] = np.moveaxis(solved, -1, 0)
        return out.reshape(size, *shape)
