"""A small nonlinear fit, where nearly all of the time is overhead."""

from collections.abc import Iterator
from typing import Any

import pymc as pm

import pmnl as nl
from benchmarks import logistic
from benchmarks.harness import Row, first, job, likelihood_row, load, refit

FRAME, CASE = load("orange_nls")
_ESS_NOISE = 0.8  # the share of the peer's effective size that counts as equal


def pmnl_mle() -> float:
    return -logistic.fit(logistic.declare(), FRAME, nl.MLE()).objective


def pmnl_map() -> float:
    return -logistic.fit(logistic.declare(), FRAME, nl.MAP()).objective


def _find_map(priors: bool) -> float:
    """The peer is spared the standard errors, which would need a second compilation."""
    start = logistic.START | {"sigma": logistic.SIGMA}
    with logistic.in_pymc(FRAME, priors):
        _, result = pm.find_MAP(initvals=start, jitter=False, return_raw=True, progressbar=False)
    return -float(result.fun)


def pymc_mle() -> float:
    return _find_map(priors=False)


def pymc_map() -> float:
    return _find_map(priors=True)


@job
def mle_first() -> Iterator[Row]:
    ours, theirs = first(pmnl_mle), first(pymc_mle)
    yield likelihood_row("Orange MLE with SEs, first", "PyMC `find_MAP`", ours, theirs, 10)


@job
def map_first() -> Iterator[Row]:
    ours, theirs = first(pmnl_map), first(pymc_map)
    yield likelihood_row("Orange MAP, first", "PyMC `find_MAP`", ours, theirs, 3)


@job
def mle_refit() -> Iterator[Row]:
    model = logistic.declare()
    ours, theirs = refit(
        lambda: logistic.fit(model, FRAME, nl.MLE(search="local")).loglik,
        lambda: logistic.maximum(logistic.in_lmfit(FRAME)[1].chisqr, len(FRAME)),
    )
    yield likelihood_row("Orange MLE, local search, refit", "lmfit", ours, theirs, 1)


@job
def nuts_refit() -> Iterator[Row]:
    import arviz as az

    def sample() -> Any:
        pm.set_data({name: FRAME[name].to_numpy(float) for name in ("age", "circumference")}, peer)
        return pm.sample(chains=4, random_seed=1, progressbar=False, model=peer)

    model, peer = logistic.declare(), logistic.in_pymc(FRAME, priors=True)
    method = nl.MCMC(random_seed=1, progressbar=False)
    ours, theirs = refit(lambda: logistic.fit(model, FRAME, method).idata, sample)
    means = CASE["bayes"]["posterior"]["mean"]
    own, other = (az.summary(x.answer, list(means), round_to="none") for x in (ours, theirs))
    error = ((own["mean"] - list(means.values())) / own["mcse_mean"]).abs().max()
    sizes = own["ess_bulk"].min(), other["ess_bulk"].min()
    evidence = f"ESS {sizes[0]:,.0f} against {sizes[1]:,.0f}; means within {error:.1f} MCSE"
    as_good = error < 4 and sizes[0] >= _ESS_NOISE * sizes[1]
    yield Row("Orange NUTS, refit", "`pm.sample`", ours, theirs, 4, as_good, evidence)
