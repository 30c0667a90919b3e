"""Diffrax on the CPU, with the loop over subjects inside one compiled function."""

import diffrax
import jax
import numpy as np

from benchmarks.solvers.problems import ATOL, RTOL

jax.config.update("jax_enable_x64", True)


def prepare(system, route):
    rates = system.function()
    term = diffrax.ODETerm(lambda t, y, p: jax.numpy.stack(rates(y, p)))

    def one(row, times):
        return diffrax.diffeqsolve(
            term,
            getattr(diffrax, route)(),
            t0=0.0,
            t1=times[-1],
            dt0=None,
            y0=system.initial,
            args=row,
            saveat=diffrax.SaveAt(ts=times),
            stepsize_controller=diffrax.PIDController(rtol=RTOL, atol=ATOL),
            adjoint=diffrax.ForwardMode(),
            max_steps=None,
            throw=False,
        ).ys

    many = jax.jit(jax.vmap(one, in_axes=(0, None)))
    return lambda parameters, times: np.asarray(many(parameters, times))
