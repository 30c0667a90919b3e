"""The bootstrap, against closed forms and its own coverage; and on any number of workers."""

import joblib
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from cases import fit, line, straight_line
from mixed_cases import grouped, one_way, two_way
from pytest import approx
from scipy import stats

import pmnl as nl
from pmnl.studies.resampling import Resampler

FRAME = grouped(20)


@nl.model
def level(mu=nl.RealNumber(1.0), sigma=nl.RealNumber(1.0, scale="log")):
    return {"y": pm.Normal.dist(mu, sigma)}


def test_by_individual_a_mean_varies_as_the_individuals_means_do():
    found = nl.bootstrap(fit(level, FRAME, primary_id="id"), 1000, random_seed=0)
    means = FRAME.groupby("id")["y"].mean()
    assert found.se["mu"] == approx(means.std(ddof=0) / np.sqrt(20), rel=4 / np.sqrt(2000))
    assert (found.failed, found.units) == (0, 20)


def test_parametric_intervals_are_the_exact_ones_for_a_small_normal_sample():
    y = np.random.default_rng(0).normal(size=12)
    found = nl.bootstrap(fit(level, {"y": y}), 4000, kind="parametric", random_seed=0)
    ends = found.conf_int(level=0.8)[["lower", "upper"]]
    t = (ends.loc["mu"] - y.mean()) / stats.sem(y)
    squares = 12 * y.var() / ends.loc["sigma"] ** 2
    # With the bias estimated too, a tail area of 0.1 has a Monte Carlo error of about 0.009.
    assert list(stats.t.cdf(t, 11)) == approx([0.1, 0.9], abs=0.036)
    assert list(stats.chi2.sf(squares, 11)) == approx([0.1, 0.9], abs=0.036)


def test_bca_is_scipy_s_for_a_skewed_mean():
    y = np.random.default_rng(0).exponential(size=200) ** 2
    found = nl.bootstrap(fit(level, {"y": y}, constants={"sigma": 1}), 2000, random_seed=0)
    theirs = stats.bootstrap([y], np.mean, n_resamples=50_000, rng=0)
    ends = found.conf_int("mu")[["lower", "upper"]].to_numpy()[0]
    assert ends == approx(theirs.confidence_interval, abs=0.35 * theirs.standard_error)


def test_each_copy_of_an_individual_is_new_to_every_grouping():
    frame = FRAME.assign(id=FRAME["id"].map("s{}".format), arm=FRAME["id"] < 5)
    dm = nl.DataModel(two_way("id", ["id", "visit"]), frame.sample(frac=1, random_state=0))
    other = Resampler(dm, "arm")(np.random.default_rng(0))
    assert [group.grouping.count for group in other.effects.groups] == [40, 20]
    originals = {tuple(sorted(rows)) for _, rows in frame.groupby("id")["y"]}
    copies = [tuple(sorted(rows)) for _, rows in other.frame.groupby("id")["y"]]
    assert set(copies) < originals
    assert other.frame["arm"].sum() == 30


def test_a_mixed_model_s_replicates_spread_as_its_standard_errors_say():
    original = fit(one_way(), grouped(40), nl.Laplace())
    found = nl.bootstrap(original, 150, kind="parametric", random_seed=0)
    assert dict(found.se) == approx(original.se, rel=4 / np.sqrt(300))


def test_what_is_not_identified_gets_no_interval():
    product = nl.Model(
        lambda x, a, b, c, sigma: {"y": pm.Normal.dist(a + b * c * x, sigma)},
        **line.declarations,
        c=nl.RealNumber(1.0),
    )
    found = nl.bootstrap(fit(product, straight_line()), 20, random_seed=0)
    assert list(found.table.loc["c"])[1:] == [np.inf, -np.inf, np.inf, "open", "open"]
    assert 0 < found.se["a"] < 1
    assert "Not identified: 'b', 'c'" in found.summary()


def test_failed_replicates_are_counted():
    original = fit(level, {"y": [1.0, 1.0, 2.0]})  # one resample in three has no spread
    with pytest.warns(nl.ConvergenceWarning, match=r"\d+ of 60 replicates failed"):
        found = nl.bootstrap(original, 60, random_seed=0)
    assert 8 < found.failed < 34
    assert list(found.estimates["mu"].isna()) == list(found.problems != "")
    assert "FAILED" in found.summary()


def test_one_seed_gives_one_result_on_one_worker_two_and_dask():
    from distributed import Client, LocalCluster

    mixed, dm = fit(one_way(), FRAME, nl.Laplace()), nl.DataModel(line, straight_line(), None, "x")
    truth = {"a": 1, "b": 2, "sigma": 0.5}

    def jobs(**options):
        options["random_seed"] = 1
        many = nl.fit_model(dm, nl.Multistart(nl.MLE(), 6, **options))
        return [
            nl.bootstrap(mixed, 12, **options).estimates,
            nl.bootstrap(many, 4, kind="parametric", **options).estimates,
            nl.cross_validate(mixed, folds=4, **options).predictions,
            nl.replicate_study(dm, [2, 3], truth, 6, **options).intervals,
            many.starts,
        ]

    one, two = jobs(n_jobs=1), jobs(n_jobs=2)
    local = {"n_workers": 2, "threads_per_worker": 2, "dashboard_address": None}
    with LocalCluster(**local) as cluster, Client(cluster) as client:
        with joblib.parallel_config(backend="dask"):
            spread = jobs()
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    for expected, *others in zip(one, two, spread, strict=True):
        for other in others:
            pd.testing.assert_frame_equal(other, expected, check_exact=True)


def test_bad_input(orange_fits):
    mle, crossed = orange_fits["MLE"], fit(two_way("id", "rater"), FRAME, nl.Laplace())
    each = nl.Model(
        lambda id, mu: {"y": pm.Normal.dist(mu[id], 1)},
        id=nl.Covariate(levels=range(20)),
        mu=nl.RealVector(np.zeros(20)),
    )
    for found, options, message in [
        (mle.dm, {}, "Expected one Fit"),
        (orange_fits["MCMC"], {}, "Draws already"),
        (mle, {"kind": "parametrik"}, "Did you mean 'parametric'"),
        (mle, {"stratify": "age"}, "constant within Tree"),
        (mle, {"stratify": "Tree"}, "none would vary"),
        (mle, {"stratify": "Tree", "kind": "parametric"}, "takes no `stratify`"),
        (mle, {"replicates": 10**7}, "exceed the limit"),
        (crossed, {}, "crossed random effects"),
        (fit(each, FRAME, primary_id="id"), {}, "use id as a covariate"),
    ]:
        with pytest.raises(nl.InputError, match=message):
            nl.bootstrap(found, **options)


def test_a_variance_of_zero_does_not_send_the_refits_to_another_optimum():
    def wave(x, w, sigma, u):
        return {"y": pm.Normal.dist(pm.math.sin(w * x) + u, sigma)}

    x, noise = np.tile(np.arange(10) * 0.6, 12), np.random.default_rng(0).normal(0, 0.2, (12, 10))
    y = np.sin(4 * x) + (noise - noise.mean(axis=1, keepdims=True)).ravel()
    declared = {k: v for k, v in one_way().declarations.items() if k not in ("a", "b")}
    frame = {"id": np.repeat(range(12), 10), "x": x, "y": y}
    model = nl.Model(wave, **declared, w=nl.RealNumber(1.0))
    found = nl.bootstrap(fit(model, frame, nl.Laplace(), start={"w": 4}), 10, random_seed=0)
    error = 0.2 / np.linalg.norm(x * np.cos(4 * x))
    assert list(found.estimates["w"]) == approx([4] * 10, abs=6 * error)
    assert np.isnan(found.se["omega"])
    assert list(found.table.loc["omega"])[-2:] == ["bound", "failed"]


def test_a_group_with_no_events_is_not_proved_to_have_none():
    def counts(arm=nl.Covariate(levels=[0, 1]), b=nl.RealVector([0.0, 0.0])):
        return {"y": pm.Poisson.dist(pm.math.exp(b[arm]))}

    arm = np.arange(40) % 2
    frame = {"arm": arm, "y": arm * np.random.default_rng(0).poisson(3, 40)}
    found = nl.bootstrap(fit(nl.model(counts), frame), 20, random_seed=0)
    assert list(found.table["upper_status"]) == ["failed", "closed"]
    assert "Too few replicates leave the limit to bound 'b[0]'" in found.summary()
