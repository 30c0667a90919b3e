"""The runner and the studies, on a straight line whose answers have closed forms."""

import os
import pickle
import time
import warnings

import joblib
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from cases import orange
from scipy import stats

import pmnl as nl
from pmnl import runner

Z = stats.norm.ppf(0.975)
TRUTH = {"a": 1.0, "b": 0.5}


@nl.model
def line(
    t=nl.Covariate(),
    a=nl.RealNumber(0.0, prior=pm.Uniform.dist(-50, 50)),
    b=nl.RealNumber(0.0, prior=pm.Normal.dist(0, 100)),
):
    return {"at_ten": a + 10 * b, "y": pm.Normal.dist(a + b * t, 1.0)}


def line_data(model=line):
    generator = np.random.default_rng(3)
    t = generator.permutation(12).astype(float)
    frame = pd.DataFrame({"t": t, "y": 1 + 0.5 * t + generator.normal(size=12)}, index=[7] * 12)
    return nl.DataModel(model, frame, time_col="t")


DM = line_data()


def least_squares(frame):
    """Estimates and standard errors of a, b and a + 10 b."""
    design = np.column_stack([np.ones(len(frame)), frame["t"]])
    weights, covariance = np.array([[1, 0], [0, 1], [1, 10]]), np.linalg.inv(design.T @ design)
    estimates = weights @ covariance @ design.T @ frame["y"].to_numpy()
    return estimates, np.sqrt(np.diag(weights @ covariance @ weights.T))


def test_the_runner_keeps_order_seeds_errors_and_warnings_on_any_number_of_workers():
    def work(task, seed):
        if task == 3:
            raise ArithmeticError("three")
        if task == 5:
            warnings.warn("five", stacklevel=1)
        return task, seed, os.getpid()

    one, two = (runner.run(work, range(60), "", random_seed=1, n_jobs=n) for n in (1, 2))
    for results in (one, two):
        assert {k: str(r.error) for k, r in enumerate(results) if r.error} == {3: "three"}
        assert {k: str(r.warned[0]) for k, r in enumerate(results) if r.warned} == {5: "five"}
    one, two = ([r.value for r in results if r.value] for results in (one, two))
    assert [value[:2] for value in one] == [value[:2] for value in two]
    assert len({seed for _, seed, _ in one}) == 59
    assert os.getpid() not in {process for *_, process in two}


def test_what_tasks_share_is_sent_once_a_batch():
    class Counter:
        calls = 0

        def __call__(self, task, seed):
            self.calls += 1
            return self.calls

    calls = [result.value for result in runner.run(Counter(), range(2400), "", n_jobs=2)]
    assert 2 <= calls.count(1) <= 24


def test_by_default_only_a_long_job_starts_workers(monkeypatch):
    def work(task, seed):
        time.sleep(0.005)
        return os.getpid()

    def at_home():
        return [result.value == os.getpid() for result in runner.run(work, range(30), "")]

    assert all(at_home())
    with joblib.parallel_config(n_jobs=2):
        assert not any(at_home())
    monkeypatch.setattr(runner, "_TRIAL_SECONDS", 0.01)
    monkeypatch.setattr(runner, "_WORTH_WORKERS_SECONDS", 0.01)
    found = at_home()
    assert (len(found), found[0], found[-1]) == (30, True, joblib.cpu_count() == 1)


def test_each_cutoff_matches_least_squares():
    study = nl.cutoff_study(DM, [11, 4], TRUTH, known="a", posterior=False)
    assert study.cutoffs == [4, 11]
    for cutoff, rows in study.table.groupby("cutoff"):
        frame = DM.frame.query("t <= @cutoff")
        estimates, errors = least_squares(frame)
        slope_alone = 1 / np.linalg.norm(frame["t"])
        expected = {
            "truth": [1, 0.5, 6],
            "nobs": [cutoff + 1] * 3,
            "mle": estimates,
            "lower": estimates - Z * errors,
            "upper": estimates + Z * errors,
            "cramer_rao_known": [0, slope_alone, 10 * slope_alone],
            **dict.fromkeys(["se", "profile_sd", "cramer_rao"], errors),
        }
        for column, values in expected.items():
            np.testing.assert_allclose(rows[column], values, rtol=1e-5, err_msg=column)
    assert repr(pickle.loads(pickle.dumps(study))) == repr(study)


def test_a_constant_is_known_and_needs_no_truth():
    study = nl.cutoff_study(DM, 11, {"b": 0.5}, constants={"a": 1.0}, posterior=False)
    t, y = DM.frame["t"], DM.frame["y"]
    found = study.rows("b").iloc[0]
    assert found["mle"] == pytest.approx(t @ (y - 1) / (t @ t))
    assert found["cramer_rao"] == pytest.approx((t @ t) ** -0.5)


def test_without_priors_the_posterior_is_skipped_and_the_summary_says_so():
    dm = line_data(line.replace(b=nl.RealNumber(0.0)))
    study = nl.cutoff_study(dm, [4, 11])
    assert "The posterior is skipped: there is no prior for 'b'." in study.summary()
    with pytest.raises(nl.InputError, match="no prior for 'b'"):
        study.draws(4)
    with pytest.raises(nl.InputError, match="MCMC needs a prior for 'b'"):
        nl.cutoff_study(dm, [4, 11], posterior=nl.MCMC())


def test_a_fit_that_does_not_converge_warns_with_its_cutoff():
    with pytest.warns(nl.ConvergenceWarning, match="At cutoff late: MCMC did not converge"):
        study = nl.cutoff_study(DM, {"late": 11}, posterior=nl.MCMC(draws=20, random_seed=0))
    assert not study.converged
    assert "At cutoff late, MCMC has NOT CONVERGED" in study.summary()


def test_replicates_are_the_same_on_one_worker_and_two():
    one, two = (nl.replicate_study(DM, [4, 11], TRUTH, 8, random_seed=5, n_jobs=n) for n in (1, 2))
    pd.testing.assert_frame_equal(one.intervals, two.intervals, rtol=1e-9)
    other = nl.replicate_study(DM, [4, 11], TRUTH, 8, random_seed=6)
    assert set(other.intervals["seed"]).isdisjoint(one.intervals["seed"])


def test_a_seed_fixes_the_draws_on_one_worker_and_two():
    dm = orange()
    for _ in range(300):  # enough work for this process to compile what a new worker has not
        nl.fit_model(dm, nl.MLE()).conf_int()
    options = {"posterior": nl.MCMC(random_seed=5), "names": "sigma"}
    one, two = (nl.cutoff_study(dm, [1400, 1600], n_jobs=n, **options) for n in (1, 2))
    for cutoff in one.cutoffs:
        pd.testing.assert_frame_equal(one.draws(cutoff), two.draws(cutoff), check_exact=True)


def test_exact_intervals_cover_at_their_level():
    study = nl.replicate_study(DM, 6, TRUTH, 400, level=0.8, random_seed=0, n_jobs=1)
    error = np.sqrt(0.8 * 0.2 / 400)
    assert (abs(study.table["covers"] - 0.8) < 4 * error).all()
    assert list(study.table["covers_se"]) == pytest.approx([error] * 3, rel=0.15)
    assert (study.table["closes"] == 1).all()
    last = study.intervals.tail(3)
    again = DM.simulate(TRUTH, int(last["seed"].iloc[0])).query("t <= 6")
    np.testing.assert_allclose(last["estimate"], least_squares(again)[0], rtol=1e-6)


def test_an_interval_is_open_as_often_as_every_count_is_zero():
    @nl.model
    def counts(log_rate=nl.RealNumber(0.0)):
        return {"n": pm.Poisson.dist(pm.math.exp(log_rate))}

    design = nl.DataModel(counts, pd.DataFrame({"t": range(1, 7), "n": np.nan}), time_col="t")
    table = nl.replicate_study(design, [2, 6], {"log_rate": -1.0}, 100, random_seed=0).table
    expected = 1 - np.exp(-np.exp(-1.0) * np.array([2, 6]))
    assert (abs(table["closes"] - expected) < 4 * np.sqrt(expected * (1 - expected) / 100)).all()
    assert table["finite"].equals(table["closes"])


def test_failed_replicates_are_counted():
    @nl.model
    def waiting(top=nl.RealNumber(0.9), rate=nl.RealNumber(1.0, scale="log")):
        return {"y": pm.Uniform.dist(0, top), "z": pm.Exponential.dist(rate)}

    frame = pd.DataFrame({"t": range(4), "y": np.nan, "z": np.nan})
    design, truth = nl.DataModel(waiting, frame, time_col="t"), {"top": 1.0, "rate": 1.0}
    with pytest.warns(nl.ConvergenceWarning, match="of 30 replicates failed"):
        study = nl.replicate_study(
            design, 3, truth, 30, names="rate", constants={"top": 0.9}, random_seed=0
        )
    # A value above the assumed top has no likelihood.
    impossible = [design.simulate(truth, int(s))["y"].max() > 0.9 for s in study.intervals["seed"]]
    assert 0 < sum(impossible) < 30
    assert list(study.intervals["problem"] != "") == impossible
    assert (study.table["failed"].item(), study.table["replicates"].item()) == (sum(impossible), 30)
    assert "FAILED" in study.summary()


def test_a_moved_bound_truncates_the_posterior():
    study = nl.prior_bound_study(DM, 4, "b", [-20, -0.01], side="lower", names="b", random_seed=0)
    (_, centre, _), (_, spread, _) = least_squares(DM.frame.query("t <= 4"))
    assert list(study.table["bound"]) == [-0.01, -20]
    for found in study.table.itertuples():
        exact = stats.truncnorm((found.bound - centre) / spread, np.inf, centre, spread)
        for end, level in [(found.lower, 0.025), (found.median, 0.5), (found.upper, 0.975)]:
            assert abs(exact.cdf(end) - level) < 4 * np.sqrt(level * (1 - level) / found.ess)
    assert list(study.table["lower_status"]) == ["prior", "closed"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cutoffs": []}, "one or more times"),
        ({"cutoffs": [4, np.nan]}, "one or more times"),
        ({"cutoffs": "11"}, "one or more times"),
        ({"cutoffs": [4, 4.0]}, "must differ"),
        ({"cutoffs": [-1, 4]}, "No observation has t ≤ -1"),
        ({"truth": {"a": 1.0}}, "needs a value for 'b'"),
        ({"truth": {**TRUTH, "c": 1}}, "no parameter 'c' for `truth`"),
        ({"known": "bb"}, "Did you mean 'b'"),
        ({"names": "at_tem"}, "Did you mean 'at_ten'"),
        ({"posterior": nl.MAP()}, "must give draws"),
        ({"posterior": "yes"}, "must be True, False"),
        ({"posterior": nl.MCMC(random_seed=1), "random_seed": 2}, "not to both"),
        ({"random_seed": -1}, "`random_seed` must be"),
        ({"n_jobs": 0}, "`n_jobs` must be"),
        ({"dm": nl.DataModel(line, DM.frame)}, "needs `time_col=`"),
    ],
)
def test_bad_input_raises(options, message):
    with pytest.raises(nl.InputError, match=message):
        nl.cutoff_study(**{"dm": DM, "cutoffs": [4], "posterior": False} | options)


@pytest.mark.parametrize(
    ("bounds", "message"), [([5, 5], "two or more"), ([-1, 5], "shuts out the initial value")]
)
def test_bad_bounds_raise(bounds, message):
    with pytest.raises(nl.InputError, match=message):
        nl.prior_bound_study(DM, 4, "a", bounds)


def test_replicates_that_all_fail_are_still_counted():
    with pytest.warns(nl.ConvergenceWarning, match="3 of 3 replicates failed"):
        study = nl.replicate_study(DM, [11], TRUTH, 3, constants={"b": 1e200})
    assert set(study.table["failed"]) == {3}
