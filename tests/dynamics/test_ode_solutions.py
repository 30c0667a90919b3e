"""Solutions and their derivatives, against SciPy, closed forms and finite differences."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from ode_cases import STATES, VALUES, by_scipy, integrate, oral, random_schedule, solved, table
from scipy.integrate import solve_ivp
from scipy.interpolate import CubicSpline
from scipy.linalg import expm

import pmnl as nl


def paired(frame, saturation=None):
    return nl.DataModel(oral(saturation is not None), frame.assign(S=saturation), "ID", "TIME")


def both(dm, **values):
    return np.column_stack([solved(dm, name, **values) for name in STATES])


@pytest.mark.parametrize("saturation", [None, 0.0005])
@pytest.mark.parametrize(("seed", "tlag"), [(0, 0.7), (1, 0.0), (2, 7.3), (3, 1.0)])
def test_random_schedules(seed, tlag, saturation):
    frame, values = random_schedule(seed), VALUES | {"tlag": tlag}
    expected = by_scipy(frame, **values, saturation=saturation)
    assert_allclose(both(paired(frame, saturation), **values), expected, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("ka", [1.3, 0.2, 0.2 + 1e-9, 300.0, 1e6])
def test_the_exact_route_agrees_with_the_stepper(ka):
    frame = random_schedule(4, 12)
    exact, stepped = (both(paired(frame, saturation), ka=ka) for saturation in (None, 0.0))
    assert_allclose(exact, stepped, rtol=1e-7, atol=1e-8)


def test_equal_rates_in_closed_form():
    t = np.array([1.0, 5.0, 40.0, 900.0])
    dm = paired(table({"TIME": 0.0, "AMT": 100.0}, times=t + 0.7))
    assert_allclose(solved(dm, "central", ka=0.2)[1:], 80 * 0.2 * t * np.exp(-0.2 * t), rtol=1e-12)


@pytest.mark.parametrize("ka", [1e4, 1e8, 1e12])
def test_a_slow_rate_keeps_its_digits_beside_a_fast_one(ka):
    dm = paired(table({"TIME": 0.0, "AMT": 100.0}, times=[24.7]))
    level = 80 * ka / (ka - 0.2) * np.exp(-4.8)
    assert solved(dm, "central", ka=ka)[1] == pytest.approx(level, rel=1e-12)
    slope = solved(dm, "central", 1, ka=ka)[1, 1]
    assert slope == pytest.approx(level * (1 / (ka - 0.2) - 24), rel=1e-12)


@pytest.mark.parametrize("unit", [1.0, 1e9])
@pytest.mark.parametrize("w", [0.9, 25.0])
def test_a_linear_system_that_oscillates(w, unit):
    """Three states in a ring, so that no pair of them shows the rotation."""

    def ring(w, unit):
        def rates(t, a, b, c):
            return {"a": -w * (c + a / 2), "b": w * (unit * a - b / 2), "c": w * (b / unit - c / 2)}

        x = nl.ode(rates, {"a": 1.0, "b": 0.0, "c": 0.0}, start=0)
        return {"a": x.a, "y": pm.Normal.dist(x.a, 1.0)}

    t = np.array([0.5, 3.0, 60.0])
    model = nl.Model(ring, w=nl.RealNumber(w), unit=nl.RealNumber(unit))
    matrix = w * np.array([[-0.5, 0, -1], [1, -0.5, 0], [0, 1, -0.5]])
    found = solved(nl.DataModel(model, {"t": t, "y": t}, time_col="t"), "a")
    assert_allclose(found, [expm(matrix * time)[0, 0] for time in t], atol=1e-10, rtol=0)


def test_robertson():
    def kinetics(k, a, b, c):
        return [-k * a + 1e4 * b * c, k * a - 1e4 * b * c - 3e7 * b * b, 3e7 * b * b]

    def formulas(k):
        def rates(t, a, b, c):
            return dict(zip("abc", kinetics(k, a, b, c), strict=True))

        a, b, c = nl.ode(rates, {"a": 1, "b": 0, "c": 0}, start=0)
        return {"a": a, "b": b, "c": c, "y": pm.Normal.dist(a, 0.01)}

    t = 10.0 ** np.arange(-2, 9)
    dm = nl.DataModel(nl.Model(formulas, k=nl.RealNumber(0.04)), {"t": t, "y": t}, time_col="t")
    expected = solve_ivp(
        lambda t, y: kinetics(0.04, *y), (0, 1e8), [1, 0, 0], "Radau", t, rtol=1e-11, atol=1e-22
    )
    assert_allclose([solved(dm, name) for name in "abc"], expected.y, rtol=1e-7)


@pytest.mark.parametrize("saturation", [None, 0.002])
@pytest.mark.parametrize("tlag", [0.7, 0.0])
@pytest.mark.parametrize("order", [1, 2, 3])
def test_derivatives_match_differences(order, tlag, saturation):
    """Differences are one-sided, as a lag cannot be negative, and of third order."""
    frame = random_schedule(5)
    # Where a lagged dose meets another row, the states have a kink in the lag.
    later = 0.13 * (frame["DV"] > 0) + 0.06 * ((frame["CMT"] == 2) & (frame["EVID"] == 1))
    frame = frame.assign(TIME=frame["TIME"] + later, RUN=(frame["EVID"] == 4).cumsum())
    frame = frame.sort_values(["ID", "RUN", "TIME"], kind="stable")
    dm, values = paired(frame, saturation), VALUES | {"tlag": tlag}
    seen = (frame["DV"] > 0).to_numpy()
    found = solved(dm, "central", order, **values)[seen]
    for k, name in enumerate(VALUES):
        step = 1e-4 if name == "f" else 1e-3  # more would move an infusion's end past a row
        moved = [values | {name: values[name] + n * step} for n in range(4)]
        lower = [solved(dm, "central", order - 1, **point)[seen] for point in moved]
        expected = np.tensordot([-11, 18, -9, 2], lower, 1) / (6 * step)
        assert_allclose(found[..., k], expected, rtol=1e-5, atol=1e-6 * np.abs(expected).max())


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_units_of_the_states_do_not_matter(unit):
    frame = random_schedule(6)
    scaled = frame.assign(AMT=frame["AMT"] * unit, RATE=frame["RATE"] * unit)
    for order in (0, 1):
        expected = solved(paired(frame, 0.002), "central", order)
        found = solved(paired(scaled, 0.002 / unit), "central", order) / unit
        assert_allclose(found, expected, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("saturation", [None, 0.002])
def test_times_in_epoch_seconds(saturation):
    frame = random_schedule(7)
    seconds = frame.assign(
        TIME=1.7e9 + 3600 * frame["TIME"], II=3600 * frame["II"], RATE=frame["RATE"] / 3600
    )
    found = both(paired(seconds, saturation), ka=1.3 / 3600, k=0.2 / 3600, tlag=0.7 * 3600)
    assert_allclose(found, both(paired(frame, saturation)), rtol=1e-8, atol=1e-7)


def test_compartments_by_name_and_columns_by_other_names():
    frame = random_schedule(0)
    other = frame.assign(CMT=frame["CMT"].map({1: "Depot", 2: "central"}))
    other = other.rename(columns={"CMT": "into", "AMT": "dose", "II": "ii"})
    dm = nl.DataModel(oral(False), other, "ID", "TIME", amt_col="dose", cmt_col="into")
    assert_allclose(both(dm), both(paired(frame)), rtol=1e-14)


def test_shuffled_rows():
    frame = random_schedule(8, 6).query("ID % 2 == 0 and EVID != 3")
    frame = frame.drop_duplicates(["ID", "TIME"]).reset_index(drop=True)
    shuffled = frame.sample(frac=1, random_state=0)
    shuffled["ID"] = "subject " + shuffled["ID"].astype(str)
    assert_allclose(both(paired(shuffled)), both(paired(frame))[shuffled.index], rtol=1e-14)


def test_the_rule_for_ties():
    bolus = {"TIME": 0.7, "AMT": 10.0, "CMT": 2, "II": 0.1, "ADDL": 1}  # 0.7 + 0.1 < 0.8
    dm = paired(table({"TIME": 0.7, "DV": 1.0}, bolus, times=[0.7, 0.8, 0.9]))
    assert_allclose(solved(dm, "central", k=0.0), [0, 10, 10, 10, 20])


def test_mdv_rows_leave_the_likelihood():
    frame = table({"TIME": 0.0, "AMT": 10.0, "DV": 0.0}, times=[1, 2, 3])
    assert paired(frame).nobs == 3
    assert paired(frame.assign(MDV=[1, 0, 1, 0])).nobs == 2


def driven(interpolation, start=0):
    """One state, whose loss and supply follow a covariate, a factor and a text column."""

    def formulas(k, w, arm, food):
        def rates(t, x):
            return {"x": -k[arm] * w * x + 2.0 * (food == "yes")}

        x = nl.ode(rates, {"x": 5 * w}, start=start).x
        return {"x": x, "DV": pm.Normal.dist(x, 1.0)}

    return nl.Model(
        formulas,
        k=nl.RealVector([0.1, 0.3]),
        w=nl.Covariate(interpolation=interpolation),
        arm=nl.Covariate(levels=["a", "b"]),
        food=nl.Covariate(),
    )


@pytest.mark.parametrize("interpolation", ["previous", "next", "linear"])
def test_covariates_with_gaps(interpolation):
    t, known, w = np.arange(1.0, 9.0), np.array([2.0, 5.0, 6.0]), np.array([1.0, 2.5, 0.5])
    frame = pd.DataFrame({"TIME": t, "DV": 1.0, "w": pd.Series(w, known).reindex(t).to_numpy()})
    frame["arm"] = ["a", None, None, "b", None, None, "a", None]
    frame["food"] = ["no", None, "yes", None, None, None, None, "no"]
    y, expected = [5 * w[0]], []
    for end in t:
        steps = {
            "previous": w[max(np.searchsorted(known, end - 0.5) - 1, 0)],
            "next": w[min(np.searchsorted(known, end - 0.5), 2)],
        }

        def rates(s, y, end=end, steps=steps):
            weight = steps.get(interpolation, np.interp(s, known, w))
            return -(0.3 if 4 < end <= 7 else 0.1) * weight * y + 2.0 * (end > 3)

        y = integrate(rates, y, end - 1, end)
        expected.append(y[0])
    dm = nl.DataModel(driven(interpolation), frame, time_col="TIME")
    assert_allclose(solved(dm, "x"), expected, rtol=1e-9)


def test_a_steady_state_takes_its_own_rows_covariates():
    rows = [{"TIME": 0.0, "DV": 1.0, "w": 1.0}, {"TIME": 9.0, "AMT": 7.0, "II": 4, "SS": 1, "w": 2}]
    frame = table(*rows, times=[10.0]).assign(arm="a", food=["yes", "no", "no"])
    found = solved(nl.DataModel(driven("previous"), frame, "ID", "TIME"), "x")
    assert_allclose(found[1:], 7 / (1 - np.exp(-0.8)) * np.exp([0, -0.2]), rtol=1e-9)


def test_derivatives_at_an_equilibrium_that_an_input_of_zero_would_disturb():
    """The state never moves, so only the derivative's own tolerance can set the steps."""

    def formulas(b):
        x = nl.ode(lambda t, x: {"x": 1 + b * pm.math.cos(5 * t) - x * x}, {"x": 1.0}, start=0).x
        return {"x": x, "DV": pm.Normal.dist(x, 1.0)}

    t = np.array([1.0, 8.0, 30.0])
    dm = nl.DataModel(nl.Model(formulas, b=nl.RealNumber(0.0)), table(times=t), "ID", "TIME")
    expected = (2 * np.cos(5 * t) + 5 * np.sin(5 * t) - 2 * np.exp(-2 * t)) / 29
    assert_allclose(solved(dm, "x", 1)[:, 0], expected, atol=1e-8, rtol=0)


def test_the_time_column_means_t():
    def formulas(k, TIME):
        x = nl.ode(lambda t, x: {"x": -k * (TIME + t) * x}, {"x": 1.0}, start=1).x
        return {"x": x, "DV": pm.Normal.dist(x, 1.0)}

    t, model = np.array([2.0, 3.5]), nl.Model(formulas, k=nl.RealNumber(0.3), TIME=nl.Covariate())
    found = solved(nl.DataModel(model, {"TIME": t, "DV": t}, time_col="TIME"), "x")
    assert_allclose(found, np.exp(-0.3 * (t**2 - 1)), rtol=1e-9)


def test_learned_functions_in_the_right_hand_side():
    def formulas(net, spline, u):
        x = nl.ode(lambda t, x: {"x": net([x])[0] - spline(t) * x}, {"x": 1.0}, start=0).x
        named = {"x": x, "supply": net([u])[0], "loss": spline(u)}
        return named | {"DV": pm.Normal.dist(x, 1.0)}

    model = nl.Model(
        formulas,
        net=nl.NNParameters([1, 2, 1]),
        spline=nl.SplineParameters.from_breaks([0.0, 2.0, 4.0], degree=2),
        u=nl.Covariate("TIME"),
    )
    generator, initial = np.random.default_rng(0), model.fixed_effects.initial
    values = {name: generator.uniform(0.2, 1, np.shape(value)) for name, value in initial.items()}
    grid = np.linspace(0, 4, 2001)
    dm = nl.DataModel(model, {"TIME": grid, "DV": 1.0}, time_col="TIME")
    supply, loss = (CubicSpline(grid, solved(dm, name, **values)) for name in ("supply", "loss"))
    dm = dm.with_data(pd.DataFrame({"TIME": [1.0, 3.7], "DV": 1.0}))
    expected = [integrate(lambda t, x: supply(x) - loss(t) * x, [1.0], 0, t)[0] for t in (1, 3.7)]
    assert_allclose(solved(dm, "x", **values), expected, rtol=1e-8)
