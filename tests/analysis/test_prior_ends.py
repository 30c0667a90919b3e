"""Which credible ends are the prior's, on posteriors whose answer is known."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from cases import fit, line
from mixed_cases import grouped, one_way
from pytest import approx
from scipy import stats

import pmnl as nl
from pmnl.analysis.effects import with_effects
from pmnl.analysis.posterior import Posterior
from pmnl.analysis.prediction import resolve
from pmnl.analysis.prior_share import PriorShare
from pmnl.analysis.targets import Scalars, select
from pmnl.estimators.base import Draws
from pmnl.likelihood.objective import Objective

SEEDED = nl.MCMC(random_seed=1)
normal = pm.Normal.dist
CLOSED, PRIOR = ["closed", "closed"], ["prior", "prior"]


def objective_of(model):
    return Objective(nl.DataModel(model, {"y": [0.0]}), priors=True, sampling=True)


def mean_under(**options):
    """One observation with an SD of 1."""
    return nl.Model(lambda m: {"y": normal(m, 1.0)}, m=nl.RealNumber(0.5, **options))


def exact_posterior(model, draws):
    long = draws.reshape(1, len(draws), -1)
    return Posterior(Draws(objective_of(model), long, {}, pd.DataFrame(), {}, ()))


def statuses(table):
    return {name: [row.lower_status, row.upper_status] for name, row in table.iterrows()}


def ends(posterior, level=0.95):
    return statuses(posterior.intervals(select(posterior.objective.dm.model, None), level, None))


@pytest.mark.parametrize("level", [0.5, 0.95, 0.999])
@pytest.mark.parametrize("share", [0.01, 0.3, 0.7, 0.99])
def test_the_share_is_that_of_the_precision_for_a_normal_mean(share, level):
    objective = objective_of(mean_under(prior=normal(0, np.sqrt(1 / share - 1))))
    draws = stats.norm(0, np.sqrt(1 - share)).ppf((np.arange(4000)[:, None] + 0.5) / 4000)
    assert PriorShare(objective, draws)(draws, level).ravel() == approx([share] * 2, rel=0.02)


@pytest.mark.parametrize(
    ("prior_sd", "y", "expected"),
    [(100, 3, CLOSED), (2, 0, CLOSED), (0.6, 0, PRIOR), (0.1, 30, PRIOR), (3, 25, PRIOR)],
    ids=["vague", "mild", "strong", "strong and in conflict", "mild but in conflict"],
)
def test_conjugate_ends_are_the_same_for_every_seed(prior_sd, y, expected):
    model, variance = mean_under(prior=normal(0, prior_sd)), 1 / (1 + prior_sd**-2)
    for seed in range(20):
        draws = np.random.default_rng(seed).normal(variance * y, np.sqrt(variance), 4000)
        assert ends(exact_posterior(model, draws)) == {"m": expected}


@pytest.mark.parametrize("scale", ["identity", "log"])
@pytest.mark.parametrize(("count", "expected"), [(0, ["prior", "closed"]), (8, CLOSED)])
def test_no_events_give_a_rate_only_an_upper_end(count, expected, scale):
    rate = nl.RealNumber(1.0, scale=scale, prior=pm.Gamma.dist(1, 0.01))
    model = nl.Model(lambda rate: {"y": pm.Poisson.dist(rate)}, rate=rate)
    draws = np.random.default_rng(0).gamma(1 + count, 1 / 1.01, 4000)
    assert ends(exact_posterior(model, draws)) == {"rate": expected}


def test_many_parameters_left_to_their_priors_do_not_taint_one_that_the_data_set():
    model = nl.Model(
        lambda m, idle: {"total": idle.sum(), "y": normal(m + 1e-9 * idle.sum(), 1.0)},
        m=nl.RealNumber(0.0, prior=normal(0, 100)),
        idle=nl.RealVector(np.zeros(100), prior=normal(0, 1)),
    )
    for seed in range(3):
        found = ends(exact_posterior(model, np.random.default_rng(seed).normal(size=(4000, 101))))
        assert found.pop("m") == CLOSED
        assert list(found.values()) == [PRIOR] * 101


def test_the_data_set_a_product_but_not_its_factors():
    wide = nl.RealNumber(1.0, scale="log", prior=pm.LogNormal.dist(0, 2))
    model = nl.Model(lambda a, b: {"ab": a * b, "y": normal(a * b, 0.2)}, a=wide, b=wide)
    found = fit(model, {"y": [3.0]}, SEEDED)
    assert statuses(found.conf_int()) == {"a": PRIOR, "b": PRIOR, "ab": CLOSED}
    derived = found.derive(lambda a, b: {"ratio": a / b, "log": np.log(a * b), "one": 1 + 0 * a})
    assert statuses(derived) == {"ratio": PRIOR, "log": CLOSED, "one": CLOSED}
    assert "lower prior, upper prior" in found.summary()


@nl.model
def outbreak(
    day=nl.Covariate(),
    size=nl.RealNumber(1e4, scale="log", prior=pm.LogNormal.dist(10, 2)),
    first=nl.RealNumber(5.0, scale="log", prior=pm.LogNormal.dist(2, 3)),
    rate=nl.RealNumber(0.2, scale="log", prior=pm.LogNormal.dist(-1.5, 1)),
):
    return {"total": pm.LogNormal.dist(-np.log(np.exp(-rate * day) / first + 1 / size), 0.1)}


def test_a_smooth_prior_sets_a_limit_until_the_curve_turns():
    day = np.arange(60.0)
    noise = np.random.default_rng(0).lognormal(0, 0.1, 60)
    frame = {"day": day, "total": noise / (np.exp(-0.2 * day) / 5 + 1 / 2e4)}
    dm = nl.DataModel(outbreak, frame, time_col="day")
    study = nl.cutoff_study(dm, [20, 59], posterior=nl.MCMC(), random_seed=0)
    assert list(study.rows("size")["posterior_upper_status"]) == ["prior", "closed"]
    assert set(
        study.rows("rate")[["posterior_lower_status", "posterior_upper_status"]].stack()
    ) == {"closed"}
    early = study.posteriors[20]
    table = early.dm.table_of(pd.DataFrame({"day": [10, 100]}))
    curve = resolve(early.dm, None).curve(early.dm, table, np.arange(2))
    assert list(early.uncertainty.statuses(curve, 0.95)[1]) == ["closed", "prior"]


@pytest.mark.parametrize(("spread", "expected"), [(0.0, ["prior", "closed"]), (2.0, CLOSED)])
def test_the_prior_keeps_an_absent_effects_sd_from_zero(spread, expected):
    frame, generator = grouped(20), np.random.default_rng(0)
    noise = generator.normal(0, 0.5, (20, 6))
    noise += spread * generator.normal(size=(20, 1)) - noise.mean(axis=1, keepdims=True) / 2
    frame["y"] = 1 + 2 * frame["x"] + noise.ravel()
    declared = {k: line.declarations[k] for k in ("a", "b", "sigma")}
    model = one_way(**declared, omega=nl.RealNumber(1.0, scale="log", prior=pm.HalfNormal.dist(5)))
    found = fit(model, frame, SEEDED)
    assert statuses(found.conf_int()) == dict.fromkeys(declared, CLOSED) | {"omega": expected}
    curve = resolve(found.dm, None).curve(found.dm, found.dm.table, np.arange(120))
    bands = with_effects(found.dm, found.uncertainty).statuses(curve, 0.95)
    assert bands.tolist() == [["closed"] * 120] * 2


def test_a_long_sample_is_thinned_in_step_with_its_slopes():
    model = mean_under(prior=normal(0, 0.1))
    posterior = exact_posterior(model, np.random.default_rng(0).normal(0, 101**-0.5, 30_001))
    assert posterior.statuses(Scalars(select(model, None), 1), 0.95).tolist() == [["prior"]] * 2
