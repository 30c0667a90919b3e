"""Ordinary models that take an unusual route through the code."""

import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from cases import fit, line, straight_line
from oracles import Z, crossing, least_squares, maximise
from pytest import approx
from scipy import special, stats

import pmnl as nl

FRAME = straight_line()
WIDE = nl.RealNumber(1.0, prior=pm.Normal.dist(0, 1e4))
SLOPE = FRAME.x @ FRAME.y / (FRAME.x @ FRAME.x)


def test_binomial_trials_from_a_column():
    model = nl.Model(
        lambda n, p: {"y": pm.Binomial.dist(n, p)},
        n=nl.Covariate(),
        p=nl.RealNumber(0.5, scale="logit"),
    )
    found = fit(model, {"n": [10, 0, 300, 5], "y": [3, 0, 200, 5]})
    assert found.params["p"] == approx(208 / 315)
    assert nl.cramer_rao(found.dm, {"p": 0.5})["p"] == approx(0.5 / 315**0.5)
    assert abs(found.simulate(0).y.sum() - 208) < 4 * np.sqrt(208 * 107 / 315)


def test_the_band_of_a_probability_stays_below_one():
    model = nl.Model(lambda p: {"y": pm.Bernoulli.dist(p)}, p=nl.RealNumber(0.5, scale="logit"))
    found = fit(model, {"y": [True, False, True]})
    wald = special.expit(np.log(2) + Z * 1.5**0.5)
    exact = crossing(lambda p: 2 * np.log(p) + np.log1p(-p), found.loglik, 2 / 3, 1 - 1e-9)
    assert found.predict(method="wald").upper.to_numpy() == approx(wald)
    assert found.predict().upper.to_numpy() == approx(exact)


def test_an_impossible_row_has_no_observation_interval():
    model = nl.Model(lambda x, a: {"y": pm.Poisson.dist(a * x)}, x=nl.Covariate(), a=WIDE)
    found = fit(model, {"x": [1, 2], "y": [2, 3]})
    ends = found.predict(pd.DataFrame({"x": [-1.0, 0.0]}), "observation")[["lower", "upper"]]
    np.testing.assert_equal(ends.to_numpy(), [[np.nan, np.nan], [0, 0]])


@pytest.mark.parametrize(
    ("outcome", "mean", "variance"),
    [(pm.Poisson.dist, 1e9, 1e9), (lambda m: pm.NegativeBinomial.dist(m, 2), 1e5, 1e5 + 5e9)],
    ids=["Poisson", "NegativeBinomial"],
)
def test_information_in_large_counts(outcome, mean, variance):
    model = nl.Model(lambda m: {"y": outcome(m)}, m=nl.RealNumber(mean, scale="log"))
    dm = nl.DataModel(model, pd.DataFrame({"y": [np.nan]}))
    assert nl.cramer_rao(dm, {})["m"] == approx(variance**0.5, rel=1e-3)


def test_no_cramer_rao_bound_when_the_support_moves():
    model = nl.Model(lambda top: {"y": pm.Uniform.dist(0, top)}, top=WIDE)
    with pytest.raises(nl.InputError, match="'top'"):
        nl.cramer_rao(nl.DataModel(model, pd.DataFrame({"y": [np.nan] * 10})), {})


def test_a_laplace_prior_gives_the_soft_threshold():
    model = nl.Model(
        lambda b: {"y": pm.Normal.dist(b[0], 1), "z": pm.Normal.dist(b[1], 1)},
        b=nl.RealVector([1.0, 1.0], prior=pm.Laplace.dist(0, 1)),
    )
    assert fit(model, {"y": [0.5], "z": [3.0]}, nl.MAP()).params["b"] == approx([0, 2], abs=1e-4)


def test_two_variances_that_only_add_are_not_identified():
    model = nl.Model(
        lambda x, a, s, t: {"y": pm.Normal.dist(a * x, pt.sqrt(s**2 + t**2))},
        x=nl.Covariate(),
        a=WIDE,
        s=nl.RealNumber(1.0, scale="log"),
        t=nl.RealNumber(0.5, scale="log"),
    )
    found = fit(model, FRAME)
    assert "Not identified: s, t" in found.summary()
    assert found.se["s"] == found.se["t"] == np.inf


def test_one_row_determines_only_its_own_prediction():
    found = fit(line, FRAME[5:6], constants={"sigma": 1})
    assert found.se["a"] == found.se["b"] == np.inf
    assert found.predict().upper.item() == approx(FRAME.y[5] + Z)
    assert found.predict(FRAME[:1]).upper.item() == np.inf


def test_a_quadratic_in_calendar_years():
    model = nl.Model(
        lambda x, b, sigma: {"y": pm.Normal.dist(b[0] + b[1] * x + b[2] * x**2, sigma)},
        x=nl.Covariate(),
        b=nl.RealVector([0.0] * 3),
        sigma=nl.RealNumber(1.0, scale="log"),
    )
    _, covariance, sigma = least_squares(np.vander(3 * FRAME.x, 3), FRAME.y)
    found = fit(model, FRAME.assign(x=3 * FRAME.x + 2015))
    assert found.params["sigma"] == approx(sigma)
    assert found.se["b"][2] == approx(covariance[0, 0] ** 0.5, rel=1e-2)


def test_a_step_does_not_pass_for_converged():
    model = nl.Model(
        lambda x, a, c: {"y": pm.Normal.dist(a * (x > c), 1)}, x=nl.Covariate(), a=WIDE, c=WIDE
    )
    with pytest.warns(nl.ConvergenceWarning, match="'c'"):
        fit(model, FRAME.assign(y=5.0 * (FRAME.x > 2) + np.sin(np.arange(30))))


@pytest.mark.parametrize("method", [nl.MLE(), nl.MCMC(random_seed=1)], ids=["MLE", "MCMC"])
def test_an_infinite_constant(method):
    model = nl.Model(
        lambda x, a, k: {"y": pm.Normal.dist(a * x / (1 + x / k), 1)},
        x=nl.Covariate(),
        a=WIDE,
        k=nl.RealNumber(1.0, scale="log"),
    )
    found = fit(model, FRAME, method, constants={"k": np.inf})
    assert (found.params["k"], found.se["k"]) == (np.inf, 0)
    assert found.params["a"] == approx(SLOPE, abs=4 * found.se["a"] / 400**0.5)


@pytest.mark.parametrize("name", ["CL/F", "row", "draw", "value", "model"])
def test_awkward_parameter_names(name):
    model = nl.Model(
        lambda x, a: {"mu": a * x, "y": pm.Normal.dist(a * x, 1)},
        x=nl.Covariate(),
        a=nl.RealNumber(1.0, prior=pm.Flat.dist(), name=name),
    )
    found = fit(model, FRAME, nl.MAP())
    assert found.params[name] == approx(SLOPE)
    (variable,) = (v for key, v in found.idata["posterior"].data_vars.items() if key != "mu")
    assert variable.item() == approx(SLOPE)


def test_an_outcome_that_is_also_a_covariate_is_simulated_first():
    model = nl.Model(
        lambda x, a: {"y": pm.Normal.dist(a * x, 0.01), "x": pm.Normal.dist(a, 1)},
        x=nl.Covariate(),
        a=WIDE,
    )
    drawn = nl.DataModel(model, FRAME).simulate(random_seed=0)
    assert abs(drawn.y - drawn.x).max() < 5 * 0.01


def test_a_custom_distribution_survives_pickling():
    def formulas(x, a):
        return {"y": pm.CustomDist.dist(a * x, logp=lambda y, m: -((y - m) ** 2) / 2)}

    found = fit(nl.Model(formulas, x=nl.Covariate(), a=WIDE), FRAME)
    assert pickle.loads(pickle.dumps(found)).params["a"] == approx(SLOPE)


def test_a_scan():
    def step(size, rate):
        return rate * size * (1 - size / 10)

    def formulas(x, a):
        sizes = pytensor.scan(step, None, x + 0.1, a, n_steps=3, return_updates=False)
        return {"y": pm.Normal.dist(sizes[-1], 1)}

    def log_likelihood(a):
        return stats.norm.logpdf(FRAME.y, step(step(step(FRAME.x + 0.1, a[0]), a[0]), a[0])).sum()

    found = fit(nl.Model(formulas, x=nl.Covariate(), a=nl.RealNumber(1.5)), FRAME)
    assert found.loglik == approx(maximise(log_likelihood, [1.5])[1])


def test_factors_that_disagree_cannot_index_one_vector():
    with pytest.raises(nl.ModelError, match="levels"):
        nl.Model(
            lambda home, away, a: {"y": pm.Normal.dist(a[home] - a[away], 1)},
            home=nl.Covariate(levels=["p", "q"]),
            away=nl.Covariate(levels=["q", "p"]),
            a=nl.RealVector([0.0, 0.0]),
        )


def test_bounds_and_a_prior_that_leave_no_room():
    with pytest.raises(nl.InputError, match="prior"):
        b = nl.RealNumber(1.0, lower=1, upper=2, prior=pm.Uniform.dist(0, 1))
        fit(line.replace(b=b), FRAME, nl.MCMC(random_seed=1))


def test_a_dict_cannot_look_up_a_symbol():
    with pytest.raises(nl.ModelError, match="dict or set"):
        nl.Model(lambda x: {"y": pm.Normal.dist({1: 2.0}.get(x, 0.0), 1)}, x=nl.Covariate())


def test_single_precision_values_meet_their_limit():
    model = nl.Model(lambda a: {"y": pm.Censored.dist(pm.Normal.dist(a, 1), 0.1, None)}, a=WIDE)
    found = fit(model, {"y": np.array([0.1, 1.5], "float32")}, constants={"a": 1.0})
    assert found.loglik == approx(stats.norm.logcdf(-0.9) + stats.norm.logpdf(0.5))


def test_censoring_times_that_vary_apply_to_every_row():
    generator = np.random.default_rng(0)
    event, limit = generator.exponential(100, 4000), generator.uniform(10, 150, 4000)
    model = nl.Model(lambda m: {"y": pm.Exponential.dist(1 / m)}, m=nl.RealNumber(50, scale="log"))
    frame = pd.DataFrame({"y": np.minimum(event, limit), "cens": -1 * (event > limit)})
    dm = nl.DataModel(model, frame, cens_col="cens")
    events = 4000 * (1 - (np.exp(-0.1) - np.exp(-1.5)) / 1.4)
    assert nl.cramer_rao(dm, {"m": 100})["m"] == approx(100 / events**0.5, rel=0.02)
    assert abs((dm.simulate({"m": 100}, 1).cens == 0).sum() - events) < 4 * 4000**0.5 / 2


def test_a_new_individual_varies_as_its_effect_does():
    model = nl.Model(
        lambda a, eta: {"y": pm.Normal.dist(a * pt.exp(eta), 0.1 * a * pt.exp(eta))},
        a=nl.RealNumber(10.0),
        eta=nl.RandomEffect(pm.Normal.dist(0, 0.7), column="ID"),
    )
    found = fit(model, {"ID": [1, 2], "y": [9.0, 12.0]}, nl.Laplace(), constants={"a": 10})
    ends = found.predict(pd.DataFrame({"ID": [3]}), "observation").iloc[0]
    mean = 10 * np.exp(0.7 * stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000))
    chances = [stats.norm.cdf(end, mean, 0.1 * mean).mean() for end in (ends.lower, ends.upper)]
    assert chances == approx([0.025, 0.975], abs=5e-4)


def test_a_parameter_dragged_to_infinity_claims_no_bound():
    model = nl.Model(
        lambda x, a, b: {"y": pm.Bernoulli.dist(logit_p=a + b * x)},
        x=nl.Covariate(),
        a=nl.RealNumber(0.0),
        b=nl.RealNumber(1.0),
    )
    summary = fit(model, {"x": np.linspace(-3, 3, 30), "y": np.zeros(30)}).summary()
    assert "b → " not in summary
    assert "Not identified: b" in summary


def shares():
    model = nl.Model(
        lambda p: {"y": pm.Categorical.dist(p)}, p=nl.ProbabilityVector([0.3, 0.3, 0.4])
    )
    return nl.DataModel(model, pd.DataFrame({"y": [0, 0, 1, 1, 0]}))


def test_a_fit_that_ended_on_an_edge_serves_as_a_start():
    first = nl.fit_model(shares(), nl.MLE())
    again = nl.fit_model(shares(), nl.MLE(), start=first.params)
    assert again.params["p"] == approx([0.6, 0.4, 0], abs=1e-7)
    assert again.params["p[1]"] == again.params.get("p[1]") == approx(0.4)


@pytest.mark.parametrize("p", [[0.6, 0.4, 0], [1, 0, 0]])
def test_the_bound_at_an_edge_is_the_binomial_one(p):
    bound = nl.cramer_rao(shares(), {"p": p})
    assert bound.table["value"].to_numpy() == approx(p)
    assert np.nan_to_num(bound["p"][0]) == approx(np.sqrt(p[0] * (1 - p[0]) / 5))
    assert "Not identified" not in bound.summary()
