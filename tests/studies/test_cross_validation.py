"""Cross-validation, against refits and conditional densities in closed form."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from cases import fit, line, straight_line
from mixed_cases import exact_loglik, grouped, one_way, two_way
from oracles import conjugate, least_squares
from pytest import approx
from scipy import stats

import pmnl as nl

FRAME = grouped().sample(frac=1, random_state=0)


def design(frame):
    return np.column_stack([np.ones(len(frame)), frame["x"]])


def test_by_individual_is_least_squares_without_each():
    found = nl.cross_validate(nl.DataModel(line, FRAME, "id"), folds=12, random_seed=0)
    assert found.predictions.index.equals(FRAME.index)
    errors = []
    for label, rows in FRAME.groupby("id"):
        rest = FRAME.drop(rows.index)
        beta, _, sigma = least_squares(design(rest), rest["y"])
        mean = design(rows) @ beta
        assert found.pointwise[label] == approx(stats.norm.logpdf(rows["y"], mean, sigma).sum())
        assert list(found.predictions["predicted"][rows.index]) == approx(mean)
        errors += list(rows["y"] - mean)
    assert found.rmse["y"] == approx(np.sqrt(np.mean(np.square(errors))))


def test_the_folds_do_not_depend_on_the_order_of_the_rows():
    frames = (FRAME, FRAME.sort_index())
    one, two = (nl.cross_validate(fit(line, f, primary_id="id"), random_seed=0) for f in frames)
    assert one.elpd == approx(two.elpd)


def marginal(frame, p, *columns):
    scales = zip(columns, ("omega", "tau"), strict=False)
    effects = [(column, np.full(len(frame), p[name])) for column, name in scales]
    return exact_loglik(frame, p["a"], p["b"], p["sigma"], *effects)


def test_a_new_individual_s_effects_are_integrated_out():
    found = nl.cross_validate(nl.DataModel(one_way(), FRAME), folds=3, random_seed=0)
    for fold, rows in found.predictions.groupby("fold"):
        held, p = FRAME.loc[rows.index], fit(one_way(), FRAME.drop(rows.index), nl.Laplace()).params
        assert found.folds["elpd"][fold] == approx(marginal(held, p, "id"), abs=1e-4)
        assert list(rows["predicted"]) == approx(list(p["a"] + p["b"] * held["x"]), abs=1e-4)


@pytest.mark.parametrize("columns", [["id"], ["id", "rater"]])
def test_forward_in_time_conditions_on_each_individual_s_past(columns):
    model = two_way(*columns) if len(columns) > 1 else one_way()
    found = nl.cross_validate(nl.DataModel(model, FRAME, "id", "x"), by="time", cutoffs=[0.4, 0.7])
    assert found.folds[["fitted", "held out"]].to_numpy().tolist() == [[36, 12], [48, 24]]
    for elpd, (cutoff, end) in zip(found.folds["elpd"], [(0.4, 0.7), (0.7, 1)], strict=True):
        past, both = (FRAME[FRAME["x"] <= time] for time in (cutoff, end))
        p = fit(model, past, nl.Laplace()).params
        expected = marginal(both, p, *columns) - marginal(past, p, *columns)
        assert elpd == approx(expected, abs=1e-3)
    assert found.elpd == approx(found.folds["elpd"].sum())


def test_a_posterior_predicts_from_all_its_draws():
    frame = straight_line(10)
    dm, method = nl.DataModel(line, frame, time_col="x"), nl.MCMC(ess=2000)
    options = {"by": "time", "cutoffs": 1.5, "constants": {"sigma": 0.5}, "random_seed": 0}
    found = nl.cross_validate(dm, method, **options)
    mean, covariance = conjugate(design(frame[:5]), frame["y"][:5], 0.5, [0, 0], 100 * np.eye(2))
    x = design(frame[5:])
    sd = np.sqrt(0.25 + np.diag(x @ covariance @ x.T))
    expected = stats.norm.logpdf(frame["y"][5:], x @ mean, sd)
    assert list(found.pointwise) == approx(expected, abs=0.15)  # four errors, with 1,000 draws


def test_a_chain_with_text_states_goes_forward_from_its_last_state():
    states = np.cumsum(np.random.default_rng(0).uniform(size=60) < 0.3) % 2
    frame = pd.DataFrame({"t": range(60), "s": np.array(["well", "ill"])[states]})

    def switching(p=nl.RealNumber(0.5, scale="logit")):
        return {"s": nl.DiscreteTimeMarkovChain([[1 - p, p], [p, 1 - p]], states=["well", "ill"])}

    dm, moves = nl.DataModel(nl.model(switching), frame, time_col="t"), np.abs(np.diff(states))
    found = nl.cross_validate(dm, by="time", cutoffs=40)
    assert found.elpd == approx(stats.bernoulli.logpmf(moves[40:], moves[:40].mean()).sum())
    with pytest.raises(nl.InputError, match='Use by="time"'):
        nl.cross_validate(dm)


def test_a_failed_fold_leaves_no_total():
    def level(mu=nl.RealNumber(1.5), sigma=nl.RealNumber(1.0, scale="log")):
        return {"y": pm.Normal.dist(mu, sigma)}

    with pytest.warns(nl.ConvergenceWarning, match="1 of 3 folds failed"):
        found = nl.cross_validate(fit(nl.model(level), {"y": [1.0, 1.0, 2.0]}), random_seed=0)
    assert np.isnan([found.elpd, found.rmse["y"]]).all()
    assert "1 FAILED" in found.summary()


def test_bad_input(orange_fits):
    mle = orange_fits["MLE"]
    for source, options, message in [
        (mle, {"method": nl.MAP()}, "brings its method"),
        (mle, {"folds": 6}, "6 folds need as many of Tree, not 5"),
        (mle, {"cutoffs": [500]}, 'go with by="time"'),
        (mle, {"by": "time", "cutoffs": [50]}, "No observation has age ≤ 50"),
        (mle, {"by": "time", "cutoffs": [2000]}, "nothing to predict"),
        (mle, {"by": "time", "folds": 5}, "too few for 5 folds"),
        (mle.dm, {"constants": {"aa": 1}}, "Did you mean 'a'"),
        (nl.DataModel(line, FRAME), {"by": "time"}, "needs `time_col=`"),
        (nl.DataModel(two_way("id", "rater"), FRAME), {}, "crossed"),
    ]:
        with pytest.raises(nl.InputError, match=message):
            nl.cross_validate(source, **options)


def test_a_parameter_of_the_held_out_rows_alone_does_not_leak_in_through_the_start():
    def each(id=nl.Covariate(levels=range(12)), mu=nl.RealVector(np.zeros(12))):
        return {"y": pm.Normal.dist(mu[id], 1)}

    with pytest.raises(nl.InputError, match=r"held-out rows depend on 'mu\["):
        nl.cross_validate(fit(nl.model(each), FRAME, primary_id="id"), random_seed=0)


def test_a_direction_that_is_flat_in_all_the_data_does_no_harm():
    product = nl.Model(
        lambda x, a, b, c, sigma: {"y": pm.Normal.dist(a + b * c * x, sigma)},
        **line.declarations,
        c=nl.RealNumber(1.0),
    )
    one, two = (nl.cross_validate(fit(m, FRAME), folds=3, random_seed=0) for m in (line, product))
    assert two.elpd == approx(one.elpd)


def test_with_nothing_to_estimate_the_score_is_the_likelihood():
    u = nl.RandomEffect(lambda omega: pm.Gamma.dist(omega, omega), "id")
    constants = {"a": 0, "b": 2, "sigma": 1, "omega": 1}
    found = fit(one_way().replace(u=u), FRAME, nl.Laplace(), constants=constants)
    assert nl.cross_validate(found, folds=3).elpd == approx(found.loglik)
    assert found.sandwich_se["a"] == 0


def test_the_method_s_seed_serves_if_no_other_is_given():
    dm, method = nl.DataModel(line, FRAME), nl.Multistart(nl.MLE(), 2, random_seed=3)
    one, two = (nl.cross_validate(dm, method, folds=2).predictions for _ in range(2))
    pd.testing.assert_frame_equal(one, two)
