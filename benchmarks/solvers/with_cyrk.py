"""CyRK's C++ solvers, called from a Numba loop that does not hold the GIL."""

import numba
import numpy as np
from CyRK import MAX_SIZE, cyjit, find_ode_method_int, nbsolve2_ivp
from CyRK.nb.numba_solver import c_free, c_get_success, c_get_y_ptr, c_numba_cysolve_ivp

from benchmarks.solvers.problems import ATOL, RTOL


@numba.njit(nogil=True)
def _through_wrapper(address, method, initial, parameters, times, out):
    for i in range(len(parameters)):
        span = (0.0, times[-1])
        result = nbsolve2_ivp(
            address, span, initial, method, times, args=parameters[i], rtol=RTOL, atol=ATOL
        )
        _copy(result.y.T, result.success, out[i])
        result.free()


@numba.njit(nogil=True)
def _through_pointer(address, method, initial, parameters, times, out, rtol, atol):
    """Call the undocumented C function behind `nbsolve2_ivp`, which saves compiling the wrapper."""
    for i in range(len(parameters)):
        row = parameters[i]
        result = c_numba_cysolve_ivp(
            address, 0.0, times[-1], initial.ctypes.data, initial.size, method, 0, 0,
            row.ctypes.data, 8 * row.size, 0, 2000, False, times.ctypes.data, times.size, 0, 0, 0,
            rtol.ctypes.data, 1, atol.ctypes.data, 1, float(MAX_SIZE), 0.0, True,
        )  # fmt: skip
        _copy(numba.carray(c_get_y_ptr(result), out.shape[1:]), c_get_success(result), out[i])
        c_free(result)


@numba.njit(inline="always")
def _copy(states, success, out):
    # Slice assignment would take Numba seconds to compile.
    for j in range(out.shape[0]):
        for k in range(out.shape[1]):
            out[j, k] = states[j, k] if success else np.nan


def prepare(system, route):
    method, _, entry = route.partition(", ")
    rates = cyjit(system.function(in_place=True))
    tolerances = np.array([RTOL]), np.array([ATOL])

    def solve(parameters, times):
        out = np.empty((len(parameters), len(times), len(system.rates)))
        arrays = system.initial, parameters, times, out
        if entry == "C pointer":
            _through_pointer(rates.address, find_ode_method_int(method), *arrays, *tolerances)
        else:
            _through_wrapper(rates.address, method, *arrays)
        return out

    return solve
