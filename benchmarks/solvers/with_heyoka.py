"""heyoka's Taylor method, with as many subjects in a batch as fill the vector registers."""

import heyoka
import numpy as np

from benchmarks.solvers.problems import RTOL

heyoka.llvm_state.set_diskcache_enabled(False)
# Its tolerance is relative to the largest state, so small ones need a tighter one than elsewhere.
TOLERANCE = RTOL / 1000


def prepare(system, route):
    states = heyoka.make_vars(*system.rates)
    rates = system.function()(states, [heyoka.par[i] for i in range(len(system.parameters))])
    width = heyoka.recommended_simd_size()
    initial = np.tile(system.initial[:, None], width)
    solver = heyoka.taylor_adaptive_batch(
        list(zip(states, rates, strict=True)), initial, tol=TOLERANCE
    )

    def solve(parameters, times):
        grid, out = np.tile(np.r_[0.0, times][:, None], width), []
        padded = np.resize(parameters, (-(-len(parameters) // width), width, parameters.shape[1]))
        for batch in padded:
            solver.set_time(0.0)
            solver.state[:], solver.pars[:] = initial, batch.T
            out.append(solver.propagate_grid(grid)[-1][1:].transpose(2, 0, 1))
        return np.concatenate(out)[: len(parameters)]

    return solve
