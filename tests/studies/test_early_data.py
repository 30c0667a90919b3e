"""The seven-cutoff logistic study, against quadrature and against profiles done in SciPy."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from arviz_stats.base import array_stats
from cases import load
from scipy import optimize, special, stats

import pmnl as nl

FRAME, CASE = load("early_data")
TRUTH = CASE["truth"]
REFERENCE = {f"{case['fraction']:.0%}": case for case in CASE["cutoffs"]}
CUTOFFS = {label: case["cutoff"] for label, case in REFERENCE.items()}
each_cutoff = pytest.mark.parametrize("label", CUTOFFS)


@nl.model
def logistic(
    t=nl.Covariate(),
    log_A=nl.RealNumber(0.0, prior=pm.Uniform.dist(-20, 20)),
    k=nl.RealNumber(1.0, prior=pm.Uniform.dist(0, 10)),
    log_L=nl.RealNumber(0.0, prior=pm.Uniform.dist(-10, np.log(1000))),
):
    log_curve = -pm.math.logaddexp(-(log_A + k * t), -log_L)
    return {"t0": (log_L - log_A) / k, "y": pm.LogNormal.dist(log_curve, 0.1)}


DM = nl.DataModel(logistic, FRAME, time_col="t")


@pytest.fixture(scope="module")
def study():
    return nl.cutoff_study(DM, CUTOFFS, TRUTH, known=["log_A", "k"], random_seed=0)


def row(study, label, name):
    return study.table.set_index(["label", "name"]).loc[label, name]


def chains(study, label, name):
    return study.posteriors[CUTOFFS[label]].idata.posterior[name].to_numpy()


def assert_share(event, expected):
    """The share of draws in `event` is within four Monte Carlo errors of `expected`."""
    effective = array_stats.ess(event.astype(float), method="mean")
    assert abs(event.mean() - expected) < 4 * np.sqrt(expected * (1 - expected) / effective)


@each_cutoff
def test_maxima_and_profiles(study, label):
    case = REFERENCE[label]
    for name, ends in case["profile_95"].items():
        found = row(study, label, name)
        assert (found["nobs"], found["converged"]) == (case["n"], True)
        assert found["loglik"] == pytest.approx(case["loglik"], abs=1e-4)
        for column, value in ends.items():
            assert found[column] == pytest.approx(np.inf if value is None else value, abs=1e-3)
        assert found["lower_status"] == "closed"
        assert found["upper_status"] == ("open" if ends["upper"] is None else "closed")


def test_no_profile_fails(study):
    assert study.table[["lower", "upper"]].notna().all(axis=None)


def test_a_maximum_at_infinity_is_named(study):
    assert "log_L → ∞: the data give only a lower bound" in study.fits[CUTOFFS["1%"]].summary()


@each_cutoff
def test_cramer_rao(study, label):
    found, expected = row(study, label, "log_L"), REFERENCE[label]["cramer_rao_sd_log_L"]
    assert found["cramer_rao"] == pytest.approx(expected["all_free"], abs=1e-6)
    assert found["cramer_rao_known"] == pytest.approx(expected["A_and_k_known"], abs=1e-6)


@each_cutoff
def test_posterior(study, label):
    expected = REFERENCE[label]["posterior"]
    for name, moments in expected.items():
        draws, found = chains(study, label, name), row(study, label, name)
        assert array_stats.ess(draws, method="bulk") >= found["posterior_ess"] >= 1000
        assert array_stats.ess(draws, method="tail", prob=(0.05, 0.95)) >= 1000
        assert array_stats.rhat(draws) <= found["posterior_r_hat"] <= 1.01
        for moment in ("mean", "sd"):
            error = array_stats.mcse(draws, method=moment)
            assert abs(found[f"posterior_{moment}"] - moments[moment]) < 4 * error
    draws, found = chains(study, label, "log_L"), row(study, label, "log_L")
    for level, quantile in expected["log_L"]["quantiles"].items():
        assert_share(draws <= quantile, float(level))
    reported = [found[f"posterior_{column}"] for column in ("lower", "median", "upper")]
    assert reported == pytest.approx(np.quantile(draws, [0.025, 0.5, 0.975]))


@pytest.mark.parametrize("label", ["10%", "20%"])
def test_the_long_tail_is_present(study, label):
    tail = chains(study, label, "log_L") > np.log(10)
    assert tail.any(axis=1).all()
    assert_share(tail, REFERENCE[label]["posterior"]["log_L"]["mass_above_log_10"])


@pytest.mark.parametrize("name", ["log_L", "t0"])
def test_the_prior_sets_the_early_upper_ends(study, name):
    rows = study.rows(name)
    assert list(rows["posterior_upper_status"]) == ["prior"] * 4 + ["closed"] * 3
    assert set(rows["posterior_lower_status"]) == {"closed"}


def test_only_an_end_that_the_prior_sets_follows_it():
    cutoffs = {label: CUTOFFS[label] for label in ("1%", "90%")}
    sweep = nl.prior_bound_study(
        DM, cutoffs, "log_L", np.log([1e3, 1e6]), posterior=nl.MCMC(ess=400), random_seed=0
    )
    following = sweep.shifts.query("upper_follows")
    assert list(zip(following["label"], following["name"], strict=True)) == [
        ("1%", "log_L"),
        ("1%", "t0"),
    ]
    assert not sweep.shifts["lower_follows"].any()


def squares(frame, log_A, k, log_L):
    return (np.log(frame["y"]) + np.logaddexp(-(log_A + k * frame["t"]), -log_L)).to_numpy() / 0.1


def scipy_profile(frame, name):
    """The maximum's log-likelihood, and the 95% ends, by least squares and root finding."""

    def cost(value):
        def residuals(x):
            return squares(frame, *x, value if name == "log_L" else x[0] + x[1] * value)

        return optimize.least_squares(residuals, [0.0, 1.0], method="lm").cost

    far = 40.0
    inner = optimize.minimize_scalar(cost, bounds=(-4, 6), method="bounded")
    least, best = min((inner.fun, inner.x), (cost(far), far))

    def excess(value):
        return 2 * (cost(value) - least) - stats.chi2.ppf(0.95, 1)

    upper = optimize.brentq(excess, best, far) if excess(far) > 0 else np.inf
    constant = np.log(frame["y"] * 0.1 * np.sqrt(2 * np.pi)).sum()
    return -least - constant, optimize.brentq(excess, -6, best), upper


def other_data(seed):
    t = FRAME["t"].to_numpy()
    noise = np.random.default_rng(seed).normal(size=len(t))
    return pd.DataFrame({"t": t, "y": special.expit(t) * np.exp(0.1 * noise)})


@pytest.mark.parametrize("seed", [1, 2])
def test_other_seeds_match_scipy(seed):
    frame = other_data(seed)
    study = nl.cutoff_study(DM.with_data(frame), CUTOFFS, names=["log_L", "t0"], posterior=False)
    for found in study.table.itertuples():
        loglik, *ends = scipy_profile(frame[frame["t"] <= found.cutoff], found.name)
        assert found.loglik == pytest.approx(loglik, abs=1e-4)
        assert [found.lower, found.upper] == pytest.approx(ends, abs=1e-3)
        assert found.upper_status == ("open" if np.isinf(ends[1]) else "closed")


def test_another_seeds_posterior_matches_quadrature():
    frame = other_data(1).query("t <= @CUTOFFS['10%']")
    study = nl.cutoff_study(DM.with_data(frame), CUTOFFS["10%"], random_seed=1)
    # The grid is in k and the curve's height at the mean time, which are nearly independent.
    t, log_y = frame["t"].to_numpy(), np.log(frame["y"].to_numpy())
    height, k = np.meshgrid(log_y.mean() + np.linspace(-0.1, 0.2, 61), np.linspace(0.93, 1.1, 61))
    line = height[..., None] + k[..., None] * (t - t.mean())
    edges = np.linspace(-3, np.log(1000), 401)
    mass = [
        np.exp(-50 * ((log_y + np.logaddexp(-line, -log_L)) ** 2).sum(axis=-1)).sum()
        for log_L in (edges[1:] + edges[:-1]) / 2
    ]
    draws = study.posteriors[CUTOFFS["10%"]].idata.posterior["log_L"].to_numpy()
    for level in (0.025, 0.25, 0.5, 0.75, 0.975):
        assert_share(draws <= np.interp(level, np.cumsum(mass) / sum(mass), edges[1:]), level)


def test_with_no_truth_the_bound_is_at_the_maximum():
    study = nl.cutoff_study(DM, [CUTOFFS["1%"], CUTOFFS["50%"]], posterior=False)
    early, late = study.rows("log_L")["cramer_rao"]
    at, frame = np.array(list(study.fits[0.0].params.values())), FRAME.query("t <= 0")
    slopes = [squares(frame, *at + step) - squares(frame, *at - step) for step in 1e-6 * np.eye(3)]
    information = np.inner(slopes, slopes) / 2e-6**2
    assert early == np.inf
    assert late == pytest.approx(np.sqrt(np.linalg.inv(information)[2, 2]), rel=1e-6)
