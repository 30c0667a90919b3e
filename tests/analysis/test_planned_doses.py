"""New doses and covariates continue a fitted history, against sums of exponentials."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from ode_cases import normal, oral, positive

import pmnl as nl

K = 0.1
GIVEN = [(0.0, 100.0), (12.0, 50.0), (24.0, 50.0)]


@nl.model
def bolus(k=positive(K), w=nl.Covariate()):
    x = nl.ode(lambda t, x: {"x": -k * w * x}, {"x": 0.0}).x
    return {"DV": pm.Normal.dist(x, 1.0)}


def left(doses, times):
    """What is left of `doses`, leaving out any at that very time."""
    return [sum(a * np.exp(-K * (t - at)) for at, a in doses if at < t) for t in times]


def rows(doses, times, **columns):
    """Observations come before the doses at their time."""
    seen = [{"TIME": t, "AMT": 0.0, "EVID": 0} for t in times]
    given = [{"TIME": t, "AMT": amount, "EVID": 1} for t, amount in doses]
    frame = pd.DataFrame(seen + given).sort_values("TIME", kind="stable", ignore_index=True)
    return frame.assign(**{"ID": 1} | columns)


def held(frame, model=bolus, **options):
    dm = nl.DataModel(model, frame.assign(DV=1.0), "ID", "TIME", **options)
    return nl.fit_model(dm, nl.MLE(), constants=dict(model.fixed_effects.initial))


def predicted(fit, frame):
    return fit.predict(frame)["estimate"].to_numpy()[frame["EVID"] == 0]


@pytest.fixture(scope="module")
def fit():
    return held(pd.concat([rows(GIVEN, [2, 12, 30], w=1.0), rows([], [0, 5], w=1.0, ID=2)]))


@pytest.mark.parametrize("seed", range(12))
def test_later_doses_add_to_the_fitted_ones(fit, seed):
    generator = np.random.default_rng(seed)
    planned = [(t, generator.uniform(10, 90)) for t in generator.choice(np.arange(25.0, 40), 3)]
    times = np.unique(generator.choice(np.arange(25.0, 45), 8))
    frame = pd.concat([rows(planned, times, ID=who) for who in (1, 2, "new")])
    expected = left(GIVEN + planned, times) + 2 * left(planned, times)
    assert_allclose(predicted(fit, frame.assign(w=1.0)), expected, rtol=1e-9)
    apart = rows(planned, times + 0.5).sample(frac=1, random_state=seed)
    assert_allclose(predicted(fit, apart), left(GIVEN + planned, apart.TIME[apart.EVID == 0]))


def test_a_trough_and_a_peak_at_the_time_of_a_fitted_observation(fit):
    frame = pd.DataFrame({"ID": 1, "TIME": 30.0, "AMT": [0, 40.0, 0], "EVID": [0, 1, 0]})
    assert_allclose(predicted(fit, frame), np.add(left(GIVEN, [30]), [0, 40]))


@pytest.mark.parametrize("start", [0.0, -6.0])
def test_a_whole_regimen_replaces_the_fitted_one(fit, start):
    regimen, times = [(start, 70.0), (18.0, 70.0)], [5, 20, 40]
    assert_allclose(predicted(fit, rows(regimen, times, w=1.0)), left(regimen, times))


@pytest.mark.parametrize("end", [20, 25, 50])
@pytest.mark.parametrize("planned", [[], [(18.0, 5.0)], [(60.0, 80.0)]])
def test_fitted_doses_that_are_given_again_count_once(fit, end, planned):
    if planned and planned[0][0] > end:
        end = 70
    again, times = [dose for dose in GIVEN[1:] if dose[0] < end], [6, 12, 13, end]
    frame = rows(again + planned, times)
    assert_allclose(predicted(fit, frame), left(GIVEN + planned, times))


def test_a_whole_regimen_keeps_an_earlier_start():
    def formulas(k):
        return {"DV": pm.Normal.dist(nl.ode(lambda t, x: {"x": -k * x}, {"x": 40.0}).x, 1.0)}

    fit = held(rows(GIVEN, [-7, 30]), nl.Model(formulas, k=positive(K)))
    assert_allclose(predicted(fit, rows([(0.0, 70.0)], [20])), left([(-7, 40), (0, 70)], [20]))


def test_a_reset_or_steady_state_ends_the_history(fit):
    frame = rows([(18.0, 70.0)], [15, 40])
    before, after = left(GIVEN, [15]), left([(18, 70)], [40])[0]
    assert_allclose(predicted(fit, frame.assign(EVID=[0, 4, 0])), [*before, after])
    steady = frame.assign(SS=[0, 1, 0], II=[0, 12, 0])
    assert_allclose(predicted(fit, steady), [*before, after / (1 - np.exp(-12 * K))])


def test_a_planned_period_may_restart_the_clock(fit):
    second = rows([(0.0, 70.0)], [3]).assign(EVID=[4, 0])
    frame = pd.concat([rows([(36.0, 20.0)], [40]), second])
    assert_allclose(predicted(fit, frame), left([*GIVEN, (36, 20)], [40]) + left([(0, 70)], [3]))


@pytest.mark.parametrize("doses", [[(18.0, 50.0)], [(24.0, 80.0)], [(12.0, 50.0)]])
def test_any_other_overlap_is_refused(fit, doses):
    message = r"among the fitted ones.*for ID 1.*after 24 add.*from 0 on.*EVID 4"
    with pytest.raises(nl.DataError, match=message):
        fit.predict(rows(doses, [40]))


def test_the_doses_that_addl_implies_are_history_too():
    fit = held(rows([(0.0, 50.0)], [5], w=1.0, II=[12, 0], ADDL=[2, 0]))
    with pytest.raises(nl.DataError, match="Doses after 24 add"):
        fit.predict(rows([(20.0, 10.0)], [40]))
    doses = [(0, 50), (12, 50), (24, 50), (36.0, 10.0)]
    assert_allclose(predicted(fit, rows(doses[-1:], [40])), left(doses, [40]))


def test_a_fitted_clock_that_restarts_needs_all_its_doses():
    period = rows(GIVEN, [30], w=1.0)
    frame = pd.concat([period, period.assign(EVID=[4, 1, 1, 0])], ignore_index=True)
    fit = held(frame)
    assert_allclose(predicted(fit, frame), left(GIVEN, [30, 30]))
    assert_allclose(predicted(fit, frame[4:]), left(GIVEN, [30]))
    with pytest.raises(nl.DataError, match="restarts at a reset"):
        fit.predict(frame[5:])


def test_a_covariate_that_changes_with_a_planned_dose_leaves_the_past(fit):
    at_dose = left(GIVEN, [36])[0] + 20
    frame = rows([(36.0, 20.0)], [40], w=2.0)
    assert_allclose(predicted(fit, frame), at_dose * np.exp(-2 * K * 4))
    throughout = rows([(36.0, 20.0)], [1, 40], w=2.0)
    doubled = [(2 * t, amount) for t, amount in [*GIVEN, (36, 20)]]
    assert_allclose(predicted(fit, throughout), left(doubled, [2, 80]))


def test_later_rows_that_were_held_out_give_what_the_whole_table_does():
    frame = rows(GIVEN, [2, 26, 30, 35, 40], w=np.linspace(1, 2, 8))
    early, late = frame[frame.TIME <= 26], frame[frame.TIME > 26]
    exposure = np.append(0, np.cumsum(np.diff(frame.TIME) * frame.w[:-1]))
    doses = list(zip(exposure, frame.AMT, strict=True))
    assert_allclose(predicted(held(early), late), left(doses, exposure[-3:]))


def test_a_planned_dose_needs_the_compartment_that_the_fitted_ones_had():
    fit = held(rows(GIVEN, [30], CMT=2), oral(False))
    with pytest.raises(nl.DataError, match="would enter 'depot', which no fitted dose did"):
        fit.predict(rows([(36.0, 20.0)], [40]))


@pytest.mark.parametrize(
    ("interpolation", "exposure"), [(None, 6 * 1 + 4 * 2), ("next", 2 * 1 + 8 * 2)]
)
def test_covariates_and_occasions_can_be_carried_backward(interpolation, exposure, tmp_path):
    frame = rows([(0.0, 100.0)], [2, 6, 10], w=[1, 1, 2, 2], OCC=[1, 1, 2, 2], DV=1.0)
    expected = 100 * np.exp(-K * exposure)
    held(frame, interpolation=interpolation).save(tmp_path / "fit.nc")
    assert_allclose(nl.load_fit(tmp_path / "fit.nc", bolus).predict()["estimate"][3], expected)
    own = held(frame, bolus.replace(w=nl.Covariate(interpolation="previous")), interpolation="next")
    assert_allclose(own.predict()["estimate"][3], 100 * np.exp(-K * 14))

    def formulas(s1, kappa):
        x = nl.ode(lambda t, x: {"x": -K * (1 + kappa) * x}, {"x": 0.0}).x
        return {"DV": pm.Normal.dist(x, 1.0)}

    model = nl.Model(formulas, s1=positive(0.3), kappa=normal("s1", column=["ID", "OCC"]))
    frame["DV"] = [np.nan, 80, 45, 22]
    dm = nl.DataModel(model, frame, "ID", "TIME", interpolation=interpolation)
    fit = nl.fit_model(dm, nl.Laplace(), constants={"s1": 0.3})
    first, second = (fit.random_effects[f"kappa_OCC{k}"]["estimate"].item() for k in (1, 2))
    early = 20 - exposure  # the hours under the first occasion
    decay = K * (early * (1 + first) + (10 - early) * (1 + second))
    assert_allclose(fit.predict()["estimate"][3], 100 * np.exp(-decay))
    assert abs(first - second) > 0.05


def test_interpolation_is_for_differential_equations():
    model = nl.Model(lambda a: {"DV": pm.Normal.dist(a, 1.0)}, a=nl.RealNumber(0.0))
    with pytest.raises(nl.DataError, match="`interpolation` is for"):
        nl.DataModel(model, {"DV": [1.0]}, interpolation="next")
    with pytest.raises(nl.InputError, match="no interpolation 'linear'"):
        nl.DataModel(bolus, rows(GIVEN, [1]), interpolation="linear")
