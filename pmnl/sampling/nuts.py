"""Run nutpie's NUTS on an objective's own compiled gradient.

``nutpie.compile_pymc_model`` would spend seconds rewriting and compiling the graph for each model
and each change of prior. This builds the same object around a C function that exists already.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from pmnl import collector
from pmnl.backend.compiled.native import NativeGradient
from pmnl.backend.jit import compile_function
from pmnl.backend.kernel import thread_count
from pmnl.errors import InputError

_POLL = 15  # milliseconds
_COPY = """\
def kernel(size, expanded, point, out, context):
    for i in range(size):
        out[i] = point[i]
    return 0
"""
_COPY_SIGNATURE = "int64(uint64, uint64, CPointer(float64), CPointer(float64), int64)"
_STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "lp": "logp",
    "step_size": "step_size",
    "tree_depth": "depth",
    "n_steps": "n_steps",
    "acceptance_rate": "mean_tree_accept",
    "reached_max_treedepth": "maxdepth_reached",
}


def sample(
    gradient: NativeGradient,
    size: int,
    initial: Callable[[int], np.ndarray],
    report: Callable[..., None],
    *,
    chains: int,
    tune: int,
    draws: int,
    may_diverge: bool,
    **settings: Any,
) -> tuple[np.ndarray, dict[str, np.ndarray]] | None:
    """Give the draws, shape (chains, draws, size), and the statistics by ArviZ's names.

    Unless it `may_diverge`, a run is given up at its first divergence, and gives None. `report` is
    told how many draws are done, tuning included.
    """
    with collector.paused():
        import nutpie
        from nutpie.compile_pymc import CompiledPyMCModel

    model = CompiledPyMCModel(
        dims={},
        compiled_logp_func=SimpleNamespace(address=gradient.address),
        compiled_expand_func=compile_function(_COPY, _COPY_SIGNATURE),
        initial_point_func=initial,
        shared_data={},
        shared_var_keys={},
        user_data=gradient.context,
        n_expanded=size,
        shape_info=(["z"], [slice(0, size)], [(size,)]),
        logp_func=gradient,
        expand_func=None,
        _n_dim=size,
        _shapes={"z": (size,)},
        _coords={},
    )
    done, diverged = 0, False

    def count(progress: list[Any]) -> None:
        nonlocal done, diverged
        done = sum(chain.finished_draws for chain in progress)
        diverged = any(chain.divergences for chain in progress)

    sampler = nutpie.sample(
        model,
        chains=chains,
        tune=tune,
        draws=draws,
        cores=min(chains, thread_count()),
        progress_bar=False,
        progress_callback=count,
        progress_rate=_POLL,
        blocking=False,
        return_raw_trace=True,
        **settings,
    )
    trace = None
    try:
        while trace is None:
            try:
                trace = sampler.wait(timeout=_POLL / 1000)
            except TimeoutError:
                report(done)
                if diverged and not may_diverge:
                    sampler.cancel()
                    return None
    except BaseException as error:
        if type(error).__name__ == "PanicException":
            del sampler.__dict__["_sampler"]  # or its destructor would panic too
            if "adaptation" in settings:  # the low-rank one fails on some hard posteriors
                plain = {key: settings[key] for key in ("target_accept", "seed")}
                counts = {"chains": chains, "tune": tune, "draws": draws}
                return sample(
                    gradient, size, initial, report, may_diverge=may_diverge, **counts, **plain
                )
            raise InputError(
                "The sampler reached a region where the posterior has no slope. Tighten the priors."
            ) from error
        sampler.cancel()  # stop the threads before their memory goes
        raise
    import pyarrow

    def gather(batches: list[Any], name: str) -> np.ndarray:
        columns = [pyarrow.array(batch.column(name))[tune:] for batch in batches]
        flat = [c.flatten() if hasattr(c, "flatten") else c for c in columns]
        return np.array([column.to_numpy(zero_copy_only=False) for column in flat])

    points, statistics = trace.get_arrow_trace()
    found = {name: gather(statistics, source) for name, source in _STATISTICS.items()}
    if found["diverging"].any() and not may_diverge:
        return None
    return gather(points, "z").reshape(chains, draws, size), found
