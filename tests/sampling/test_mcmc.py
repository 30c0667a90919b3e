"""The sampler: exact posteriors, its budget and verdict, and ArviZ on its results."""

import io
import os
import sys

import arviz as az
import numpy as np
import pymc as pm
import pytest
from cases import fit, line, orange, straight_line
from matplotlib import pyplot
from oracles import assert_moments
from pytest import approx
from scipy import stats

import pmnl as nl
from pmnl import progress

SEEDED = nl.MCMC(random_seed=1)


def constant_mean(parameter, sd=1.0):
    return nl.Model(lambda m: {"twice": 2 * m, "y": pm.Normal.dist(m, sd)}, m=parameter)


@pytest.mark.parametrize("scale", ["identity", "log", "logit"])
def test_a_prior_is_a_density_of_the_natural_value_on_any_scale(scale):
    p = nl.RealNumber(0.5, scale=scale, prior=pm.Beta.dist(2, 3))
    model, frame = nl.Model(lambda p: {"y": pm.Bernoulli.dist(p)}, p=p), {"y": [1, 0, 0, 0]}
    exact = stats.beta(3, 6)
    assert_moments(fit(model, frame, SEEDED).idata["posterior"]["p"], exact.mean(), exact.std())
    assert fit(model, frame, nl.MAP()).params["p"] == approx(2 / 7)


PRIORS = {
    "Exponential": (pm.Exponential.dist(2), stats.expon(scale=0.5)),
    "Gamma": (pm.Gamma.dist(3, 2), stats.gamma(3, scale=0.5)),
    "Weibull": (pm.Weibull.dist(2, 3), stats.weibull_min(2, scale=3)),
    "HalfStudentT": (pm.HalfStudentT.dist(1e4, 2), stats.halfnorm(scale=2)),
    "Pareto": (pm.Pareto.dist(20, 0.7), stats.pareto(20, scale=0.7)),
    "Triangular": (pm.Triangular.dist(0, 3, 1), stats.triang(1 / 3, 0, 3)),
    "Laplace": (pm.Laplace.dist(1, 2), stats.laplace(1, 2)),
    "TruncatedNormal": (pm.TruncatedNormal.dist(0, 1, upper=1), stats.truncnorm(-np.inf, 1)),
    "Truncated": (pm.Truncated.dist(pm.Exponential.dist(1), upper=2), stats.truncexpon(2)),
    "Mixture": (
        pm.Mixture.dist([0.5, 0.5], [pm.Exponential.dist(1), pm.Gamma.dist(1, 1)]),
        stats.expon(),
    ),
}


@pytest.mark.parametrize(("prior", "exact"), PRIORS.values(), ids=PRIORS)
def test_uninformative_data_return_the_prior(prior, exact):
    model = constant_mean(nl.RealNumber(0.8, prior=prior), sd=1e4)
    draws = fit(model, {"y": [0.0]}, SEEDED).idata["posterior"]["m"]
    assert_moments(draws, exact.mean(), exact.std())
    assert model.fixed_effects.logprior({"m": 0.9}) == approx(exact.logpdf(0.9), rel=1e-4)


def test_a_sampled_logit_is_not_clamped():
    p = nl.RealNumber(0.5, scale="logit", prior=pm.Beta.dist(1, 1))
    model = nl.Model(lambda p: {"y": pm.Poisson.dist(1e12 * p)}, p=p)
    assert_moments(fit(model, {"y": [3]}, SEEDED).idata["posterior"]["p"] * 1e12, 4, 2)


@pytest.mark.parametrize(
    ("options", "statuses"),
    [
        ({"lower": -1, "upper": 20}, ["prior", "closed"]),
        ({"prior": pm.Uniform.dist(-20, 1)}, ["closed", "prior"]),
        ({"prior": pm.Uniform.dist(-20, 20)}, ["closed", "closed"]),
        ({"prior": pm.Flat.dist()}, ["closed", "closed"]),
    ],
)
def test_an_end_that_the_priors_edge_sets(options, statuses):
    found = fit(constant_mean(nl.RealNumber(0.5, **options)), {"y": [0.0]}, SEEDED)
    table, draws = found.conf_int(), found.idata["posterior"]["m"]
    assert table.iloc[:, 3:].to_numpy().tolist() == [statuses, statuses]
    assert list(table.loc["m", ["lower", "upper"]]) == approx(np.quantile(draws, [0.025, 0.975]))
    assert found.derive(lambda m: -m).iloc[0, 4:].tolist() == statuses[::-1]


@pytest.mark.parametrize("options", [{}, {"lower": 0}, {"scale": "log", "lower": 0.1, "upper": 9}])
def test_a_parameter_with_no_prior_is_refused_by_name(options):
    with pytest.raises(nl.InputError, match="needs a prior for 'b'"):
        fit(line.replace(b=nl.RealNumber(1.0, **options)), straight_line(), SEEDED)


@pytest.mark.parametrize(
    "options",
    [{"draws": 0}, {"chains": 1}, {"ess": 2.5}, {"target_accept": 1}, {"random_seed": "one"}],
    ids=str,
)
def test_bad_settings_are_refused(options):
    with pytest.raises(nl.InputError, match=next(iter(options))):
        nl.fit_model(orange(), nl.MCMC(**options))


def test_the_requested_effective_size_is_reached():
    found = nl.fit_model(orange(), nl.MCMC(ess=3000, random_seed=1))
    table = az.summary(found.idata, var_names=["a", "k", "t0", "sigma"], round_to="none")
    assert table[["ess_bulk", "ess_tail"]].min(axis=None) >= 3000
    assert table.r_hat.max() <= 1.01


def test_given_draws_are_honoured_and_judged():
    with pytest.warns(nl.ConvergenceWarning, match="effective size"):
        found = nl.fit_model(orange(), nl.MCMC(draws=30, chains=3, random_seed=1))
    assert found.idata["posterior"]["a"].shape == (3, 30)
    assert found.summary().verdict[0].startswith("NOT CONVERGED")


def test_an_improper_posterior_is_refused():
    model = nl.Model(
        lambda b: {"y": pm.Bernoulli.dist(logit_p=b)}, b=nl.RealNumber(0.0, prior=pm.Flat.dist())
    )
    with pytest.raises(nl.InputError, match=r"cannot be normalised.*'b'"):
        fit(model, {"y": [1, 1]}, SEEDED)


def test_a_posterior_that_is_too_hard_fails_within_the_budget():
    wide = nl.RealNumber(1.0, prior=pm.Normal.dist(0, 10))
    ring = nl.Model(lambda u, v: {"y": pm.Normal.dist(u**2 + v**2, 1e-5)}, u=wide, v=wide)
    with pytest.warns(nl.ConvergenceWarning, match="within its budget"):
        found = fit(ring, {"y": [1.0]}, nl.MCMC(max_draws=100, tune=100, random_seed=1))
    assert found.idata["posterior"]["u"].shape[1] <= 100
    assert found.summary().verdict[0].startswith("NOT CONVERGED")


def test_a_seed_fixes_the_draws_on_any_number_of_threads(orange_fits, monkeypatch):
    monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", 1)
    assert nl.fit_model(orange(), SEEDED).params == orange_fits["MCMC"].params
    assert nl.fit_model(orange(), nl.MCMC(random_seed=2)).params != orange_fits["MCMC"].params


def test_arviz_works_on_the_result(orange_fits, tmp_path):
    idata, frame = orange_fits["MCMC"].idata, nl.datasets.orange()
    a, k, t0, sigma = (idata["posterior"][n].values[..., None] for n in ("a", "k", "t0", "sigma"))
    mu = a / (1 + np.exp(-k * (frame.age.to_numpy() - t0)))
    pointwise = stats.norm.logpdf(frame.circumference.to_numpy(), mu, sigma)
    np.testing.assert_allclose(idata["posterior"]["mu"], mu)
    np.testing.assert_allclose(idata["log_likelihood"]["circumference"], pointwise)
    assert list(idata["observed_data"]["circumference"]) == list(frame.circumference)
    assert az.summary(idata, round_to="none").loc["a", "mean"] == approx(a.mean())
    assert az.loo(idata).elpd == approx(-np.log(np.exp(-pointwise).mean((0, 1))).sum(), abs=0.2)
    figure = az.plot_trace(idata, var_names=["a", "k"]).viz["figure"].item()
    pyplot.close(figure)
    assert len(figure.axes) == 2
    ours = orange_fits["MCMC"].prior_sensitivity()
    theirs = az.psense_summary(idata, var_names=list(ours.index), round_to=6)
    assert ours.to_numpy() == approx(theirs.loc[ours.index, ours.columns].to_numpy(float), abs=2e-3)
    idata.to_netcdf(tmp_path / "fit.nc")
    assert az.from_netcdf(tmp_path / "fit.nc")["posterior"]["a"].mean() == approx(a.mean())


def test_the_pointwise_likelihood_can_be_left_out():
    found = nl.fit_model(orange(), nl.MCMC(log_likelihood=False, random_seed=1))
    assert "log_likelihood" not in found.idata.children


def test_posterior_predictions_are_the_closed_form():
    model = constant_mean(nl.RealNumber(0.0, prior=pm.Flat.dist()))
    found = fit(model, {"y": [1.0, 3.0]}, nl.MCMC(draws=2000, random_seed=1))
    error = 4 * 2.7 * 0.5**0.5 / np.sqrt(found.estimate.diagnostics.ess_tail.min())
    for interval, variance in [("curve", 0.5), ("observation", 1.5)]:
        ends = found.predict(interval=interval).iloc[0, 1:3]
        assert list(ends) == approx(stats.norm.interval(0.95, 2, variance**0.5), abs=error)


def test_progress_is_silent_off_a_terminal(monkeypatch, capfd):
    monkeypatch.setattr(progress, "_DELAY", 0.0)
    for method in (nl.MLE(), nl.MAP(), SEEDED):
        nl.fit_model(orange(), method).conf_int()
    assert capfd.readouterr() == ("", "")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no pseudo-terminals.")
@pytest.mark.parametrize("wanted", [True, False])
def test_progress_shows_on_a_terminal(monkeypatch, wanted):
    monkeypatch.setattr(progress, "_DELAY", 0.0)
    monkeypatch.setenv("TERM", "xterm")
    screen, device = os.openpty()
    os.set_blocking(screen, False)
    with io.FileIO(screen) as output, open(device, "w") as terminal:
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stderr", terminal)
            nl.fit_model(orange(), nl.MCMC(draws=20_000, random_seed=1, progressbar=wanted))
        shown = output.read(2**16) or b""
    assert b"Sampling" in shown if wanted else shown == b""
