"""Right-hand sides that switch, pulse, empty or nearly vanish, against closed forms.

A closed form is written as a formula with no ODE, so its derivatives of each order are the oracle.
"""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from ode_cases import solved, table
from scipy.integrate import solve_ivp
from scipy.special import gammainc

import pmnl as nl

exp, log, where, clip = pt.exp, pt.log, pt.where, pt.clip
SEEDS = range(6)


def paired(rhs, initial, closed, times, names):
    """`rhs` gives the rate of x, or a dict of rates. Parameters come last, in order."""

    def formulas(TIME, **named):
        p = [named[name] for name in names]

        def rates(t, **x):
            found = rhs(t, *x.values(), *p)
            return found if isinstance(found, dict) else {"x": found}

        start = initial(*p) if callable(initial) else initial
        x = nl.ode(rates, start if isinstance(start, dict) else {"x": start}, start=0).x
        return {"x": x, "closed": closed(TIME, *p) if closed else x, "DV": pm.Normal.dist(x, 1.0)}

    model = nl.Model(formulas, TIME=nl.Covariate(), **dict.fromkeys(names, nl.RealNumber(1.0)))
    return nl.DataModel(model, {"TIME": np.array(times, float), "DV": 1.0}, time_col="TIME")


def check(rhs, initial, closed, times, orders=3, **ranges):
    """Each parameter is a number, or a range to draw from. Derivatives are by their logs."""
    dm = paired(rhs, initial, closed, times, list(ranges))
    for seed in SEEDS:
        generator = np.random.default_rng(seed)
        values = {k: generator.uniform(*np.broadcast_to(x, 2)) for k, x in ranges.items()}
        size, sizes = np.abs(solved(dm, "closed", **values)), np.array(list(values.values()))
        assert_allclose(solved(dm, "x", **values), solved(dm, "closed", **values), rtol=2e-8)
        for order in range(1, orders + 1):
            scale = np.prod(np.meshgrid(*[sizes] * order), axis=0)
            found, expected = (
                (solved(dm, name, order, **values) * scale).reshape(len(size), -1)
                for name in ("x", "closed")
            )
            own = np.maximum(np.abs(expected).max(axis=1), np.where(size, size, size.max()))
            assert np.max(np.abs(found - expected) / own[:, None]) < 10.0 ** (order - 8), values


WINDOWS = {
    "comparisons": lambda t, a, w: (t > a) & (t <= a + w),
    "abs": lambda t, a, w: abs(t - a - w / 2) < w / 2,
    "a product": lambda t, a, w: (t - a) * (t - a - w) < 0,
    "signs": lambda t, a, w: (pt.sign(t - a) - pt.sign(t - a - w)) / 2,
    "floor": lambda t, a, w: pt.eq(pt.floor(clip((t - a) / w, -0.5, 1.5)), 0),
    "a bell": lambda t, a, w: exp(-(((t - a) * 2 / w - 1) ** 2)) > np.exp(-1),
}


@pytest.mark.parametrize("kind", WINDOWS)
def test_a_short_window_between_rows(kind):
    check(
        lambda t, x, k, a, w: 0.02 * x - WINDOWS[kind](t, a, w) * k * x,
        100.0,
        lambda t, k, a, w: 100 * exp(0.02 * t - k * clip(t - a, 0, w)),
        [7, 14, 21, 28],
        k=(0.2, 9),
        a=(1, 26),
        w=(0.01, 1),
    )


CYCLES = {
    "remainder": lambda t, period, on: t % period < on * period,
    "quotient": lambda t, period, on: t - period * (t // period) < on * period,
    "ceil": lambda t, period, on: pt.ceil(t / period) - t / period > 1 - on,
    "round": lambda t, period, on: (
        abs(t / period - on / 2 - pt.round(t / period - on / 2)) < on / 2
    ),
    "angle": lambda t, period, on: (
        pt.arctan2(-pt.sin(2 * np.pi * t / period), -pt.cos(2 * np.pi * t / period))
        < np.pi * (2 * on - 1)
    ),
    "cosine": lambda t, period, on: pt.cos(np.pi * (2 * t / period - on)) > pt.cos(np.pi * on),
}


@pytest.mark.parametrize("kind", CYCLES)
def test_many_cycles_between_rows(kind):
    def closed(t, k, period, on):
        whole = pt.floor(t / period)
        return 10 + k * (whole * on * period + pt.minimum(t - whole * period, on * period))

    check(
        lambda t, x, k, period, on: where(CYCLES[kind](t, period, on), k, 0.0),
        10.0,
        closed,
        [168, 336, 700],
        orders=2,
        k=0.1,
        period=(20, 28),
        on=(0.01, 0.95),
    )


def test_rows_that_fall_on_the_switches():
    check(
        lambda t, x, k: where(t % 24 < 12, k, 0.0),
        10.0,
        lambda t, k: 10 + k * pt.ceil(t / 24) * 12,
        [12, 24, 36, 168, 336],
        k=0.1,
    )


def test_a_long_polynomial_with_four_roots():
    check(
        lambda t, x, k: k * ((t - 1) * (t - 2) * (t - 3) * (t - 3.5) < 0),
        0.0,
        lambda t, k: 1.5 * k + 0 * t,
        [100],
        k=2,
    )


def test_a_table_of_rates_by_week():
    check(
        lambda t, x, a, b: -pt.stack([a, b, 0.3])[pt.minimum(t // 7, 2).astype(int)] * x,
        1.0,
        lambda t, a, b: exp(-7 * a - 7 * b - 0.3 * (t - 14)),
        [20, 50],
        a=(0.1, 1),
        b=(0.1, 1),
    )


def test_two_switches_at_one_estimated_time_keep_their_own_derivatives():
    check(
        lambda t, x, a, b: -(0.1 * (t > a) + 0.3 * (t > b) + 0.2 * (t > 4)) * x,
        1.0,
        lambda t, a, b: exp(-0.1 * (t - a) - 0.3 * (t - b) - 0.2 * (t - 4)),
        [9],
        a=4,
        b=4,
    )


@pytest.mark.parametrize("shape", [0.5, 1.0, 1.6, 9.0])
def test_an_input_that_starts_into_an_empty_state(shape):
    check(
        lambda t, x, k, a: where(t > a, k * (t - a) ** shape, 0.0),
        0.0,
        lambda t, k, a: where(t > a, k * (t - a) ** (shape + 1) / (shape + 1), 0.0),
        [2, 4, 6, 8, 24],
        orders=1,
        k=(1e-9, 1e9),
        a=(0, 7),
    )


def test_a_threshold_on_a_state():
    def closed(t, k, top, slope):
        return where(t < log(top) / k, exp(k * t), top * exp(slope * (t - log(top) / k)))

    check(
        lambda t, x, k, top, slope: where(x < top, k * x, slope * x),
        1.0,
        closed,
        np.arange(1, 13),
        k=(0.2, 2),
        top=(1.5, 9),
        slope=(0.01, 0.1),
    )


def test_a_corner_on_a_state():
    check(
        lambda t, x, k, most: -pt.minimum(k * x, most),
        100.0,
        lambda t, k, most: where(
            t < 100 / most - 1 / k, 100 - most * t, most / k * exp(k * (100 / most - t) - 1)
        ),
        [1, 5, 20, 50],
        k=(0.5, 2),
        most=(5, 30),
    )


def test_the_time_that_a_peak_spends_above_a_threshold():
    """The peak, of 1, passes the threshold for much less than one step."""
    check(
        lambda t, c, x, a, gap: {"c": 2 * a * (1 - a * t), "x": 1.0 * (c > 1 - gap)},
        {"c": 0.0, "x": 0.0},
        lambda t, a, gap: 2 * pt.sqrt(gap) / a + 0 * t,
        [30],
        a=(0.1, 2),
        gap=(1e-5, 1e-3),
    )


def test_a_state_that_empties_stays_at_zero():
    check(
        lambda t, x, k, full: where(x > 0, -k, 0.0),
        lambda k, full: full,
        lambda t, k, full: pt.maximum(full - k * t, 0),
        [1, 5, 20, 500],
        k=(1, 9),
        full=(10, 100),
    )


@pytest.mark.parametrize("guard", [lambda x: x, lambda x: pt.maximum(x, 0)])
def test_a_tank_that_drains_in_finite_time(guard):
    check(
        lambda t, x, k: -k * pt.sqrt(guard(x)),
        4.0,
        lambda t, k: pt.maximum(2 - k * t / 2, 0) ** 2,
        [1, 3, 50],
        orders=1,
        k=(0.2, 1),
    )


def test_a_state_that_both_sides_push_onto_a_threshold():
    """It rises to the cap, stays there while the supply exceeds the loss, then falls away."""

    def closed(t, supply, cap, fade):
        leaves = (supply - 1) / fade
        free = (supply - 1) * t - fade * t**2 / 2
        return where(t < leaves, pt.minimum(free, cap), cap - fade * (t - leaves) ** 2 / 2)

    check(
        lambda t, x, supply, cap, fade: where(x < cap, supply - fade * t, 0.0) - 1,
        0.0,
        closed,
        [0.1, 2, 5, 15, 19],
        supply=(2.5, 3),
        cap=(1, 2),
        fade=(0.14, 0.15),
    )


def test_zero_order_loss_of_a_dose_that_is_still_arriving():
    def formulas(ka, loss):
        def rates(t, gut, blood, gone):
            out = where(blood > 0, loss, 0.0)
            return {"gut": -ka * gut, "blood": ka * gut - out, "gone": out}

        x = nl.ode(rates, {"gut": 0.0, "blood": 0.0, "gone": 0.0})
        return {"blood": x.blood, "gone": x.gone, "DV": pm.Normal.dist(x.blood, 1.0)}

    t = np.array([1.0, 3, 9, 20, 31, 45])
    model = nl.Model(formulas, ka=nl.RealNumber(0.8), loss=nl.RealNumber(7.0))
    frame = table({"TIME": 0.0, "AMT": 40.0, "II": 30, "ADDL": 1}, times=t)
    dm, since = nl.DataModel(model, frame, "ID", "TIME"), t % 30
    blood = np.maximum(40 * (1 - np.exp(-0.8 * since)) - 7 * since, 0)
    assert_allclose(solved(dm, "blood")[1:], blood, rtol=1e-8)
    gone = 40 * (1 + t // 30 - np.exp(-0.8 * since)) - blood
    assert_allclose(solved(dm, "gone")[1:], gone, rtol=1e-8)
    assert_allclose(solved(dm, "gone", 1)[1:, 1], since * (blood > 0), atol=1e-7)


def test_a_threshold_on_an_interpolated_covariate():
    def formulas(base, heat):
        x = nl.ode(lambda t, x: {"x": pt.maximum(heat - base, 0)}, {"x": 0.0}, start=0).x
        return {"x": x, "DV": pm.Normal.dist(x, 1.0)}

    model = nl.Model(formulas, base=nl.RealNumber(9.0), heat=nl.Covariate(interpolation="linear"))
    frame = pd.DataFrame({"TIME": [0.0, 10, 20], "heat": [0.0, 10, 0], "DV": 1.0})
    dm = nl.DataModel(model, frame, time_col="TIME")
    for order, expected in enumerate([1.0, -2.0, 2.0]):
        assert solved(dm, "x", order)[-1].item() == pytest.approx(expected, rel=1e-10)


PULSES = {
    "normal": (lambda z: exp(-(z**2) / 2), np.sqrt(2 * np.pi)),
    "two sigmoids": (lambda z: pt.sigmoid(z) - pt.sigmoid(z - 3), 3.0),
    "two tanh": (lambda z: (1 + pt.tanh(z)) * (1 - pt.tanh(z)), 2.0),
    "Laplace": (lambda z: exp(-abs(z)), 2.0),
    "Gumbel": (lambda z: exp(-z - exp(-z)), 1.0),
    "rational": (lambda z: 1 / (1 + z**8), np.pi / 4 / np.sin(np.pi / 8)),
}


@pytest.mark.parametrize("kind", PULSES)
def test_a_narrow_smooth_pulse(kind):
    shape, area = PULSES[kind]
    check(
        lambda t, x, at, w: shape((t - at) / w) / w + 0.01,
        5.0,
        lambda t, at, w: 5 + area + 0.01 * t + 0 * at * w,
        [100],
        orders=0,
        at=(5, 95),
        w=(1e-4, 1e-2),
    )


@pytest.mark.parametrize(
    "pulse",
    [
        lambda t, k: k * (k * t) ** 5 * exp(-k * t) / 120,
        lambda t, k: k * exp(5 * log(k * t) - k * t) / 120,
        lambda t, k: 2 * k * (exp(-k * t) - exp(-2 * k * t)),
    ],
)
def test_a_brief_input_at_the_start(pulse):
    check(
        lambda t, x, k: pulse(t, k), 1.0, lambda t, k: 2 + 0 * t * k, [1e3], orders=1, k=(1e2, 1e5)
    )


def test_a_narrow_pulse_on_a_state():
    check(
        lambda t, age, x, at, w: {"age": 2.0, "x": exp(-(((age - at) / w) ** 2)) / w},
        {"age": 0.0, "x": 1.0},
        lambda t, at, w: 1 + np.sqrt(np.pi) / 2 + 0 * t * at * w,
        [100],
        orders=0,
        at=(5, 195),
        w=(1e-3, 1e-2),
    )


@pytest.mark.parametrize("decades", [18, 30, 200])
def test_regrowth_from_a_trough(decades):
    check(
        lambda t, x, kill, grow: (grow - kill * exp(-0.2 * t)) * x,
        1e6,
        lambda t, kill, grow: 1e6 * exp(grow * t - 5 * kill * (1 - exp(-0.2 * t))),
        [1, 20, 72, 96],
        orders=2,
        kill=(0.65 * decades, 0.7 * decades),
        grow=(0.03 * decades, 0.035 * decades),
    )


def test_a_trough_in_a_state_that_no_formula_reads():
    """Only the sum of the population is read, and a fast state beside it makes the system stiff."""

    def rhs(t, n, fast, x, kill):
        return {
            "n": (0.8 * (1 - n / 1e9) - kill * exp(-0.2 * t)) * n,
            "fast": 1e7 * (n - fast),
            "x": fast,
        }

    def logged(t, y):
        return [0.8 * (1 - np.exp(y[0]) / 1e9) - 20 * np.exp(-0.2 * t), np.exp(y[0])]

    dm = paired(rhs, {"n": 1e6, "fast": 1e6, "x": 0.0}, None, [160], ["kill"])
    total = solve_ivp(logged, (0, 160), [np.log(1e6), 0], "DOP853", rtol=1e-12, atol=1e-12).y[1, -1]
    assert solved(dm, "x", kill=20)[0] == pytest.approx(total, rel=1e-7)


def test_a_long_chain_of_empty_states():
    names = [f"a{k}" for k in range(19)] + ["x"]

    def rhs(t, *rest):
        *x, k = rest
        flows = [1 + 1e-300 * t, *(k * each for each in x[:-1]), 0]
        return {name: flows[i] - flows[i + 1] for i, name in enumerate(names[:-1])} | {
            "x": flows[-2] - k * x[-1]
        }

    t = np.array([0.5, 5.0, 30.0])
    dm = paired(rhs, dict.fromkeys(names, 0.0), None, t, ["k"])
    assert_allclose(solved(dm, "x", k=1.5), gammainc(20, 1.5 * t) / 1.5, rtol=1e-8)


@pytest.mark.parametrize("km", [1e-6, 1e-12, 1e-30])
def test_saturable_loss_does_not_leap_over_zero(km):
    dm = paired(lambda t, x, km: 1 - 3 * x / (km + x), 10.0, None, [4, 6, 50], ["km"])
    assert_allclose(solved(dm, "x", km=km), [2, km / 2, km / 2], rtol=1e-5)


def test_the_time_above_a_baseline_that_is_left_gently():
    def rhs(t, a, b, c, level, x, k):
        return {"a": k, "b": a, "c": b, "level": c, "x": 1.0 * (level > 100)}

    initial = {"a": 0.0, "b": 0.0, "c": 0.0, "level": 100.0, "x": 0.0}
    assert_allclose(solved(paired(rhs, initial, None, [1, 4], ["k"]), "x"), [1, 4], rtol=1e-12)


def test_a_system_at_rest_on_a_threshold_stays_there():
    def rhs(t, level, x, k):
        return {"level": k * 0.3 - 0.1 * k * level, "x": 1.0 * pt.neq(level, 3)}

    assert not solved(paired(rhs, {"level": 3.0, "x": 0.0}, None, [1e3], ["k"]), "x", k=0.7).any()


def test_dry_friction_stops_a_spring():
    """Each swing is shorter than the last by twice the friction."""
    check(
        lambda t, v, x, friction: {"v": -x - friction * pt.sign(v), "x": v},
        {"v": 0.0, "x": 2.0},
        lambda t, friction: 6 * friction - 2 + 0 * t,
        [50],
        friction=(0.29, 0.32),
    )


@pytest.mark.parametrize("fast", [1e3, 1e6])
def test_a_threshold_on_a_state_that_follows_a_fast_equilibrium(fast):
    def rhs(t, level, x, k, top):
        return {"level": fast * (exp(k * t) - level) + k * exp(k * t), "x": 1.0 * (level > top)}

    def closed(t, k, top):
        return t - log(top) / k

    check(rhs, {"level": 1.0, "x": 0.0}, closed, [5], k=(0.5, 1), top=(1.5, 4))


def test_a_rate_that_is_infinite_at_time_zero():
    check(
        lambda t, x, shape: -shape * t ** (shape - 1) * x,
        1.0,
        lambda t, shape: exp(-(t**shape)),
        [0.5, 4],
        orders=2,
        shape=(0.3, 1.2),
    )


def test_a_state_that_is_a_clock_has_windows_and_pulses_as_the_time_does():
    def rhs(t, age, x, k):
        window = (age - 30) * (age - 30.1) * (age + 5) < 0
        return {"age": k, "x": window + 1e6 * age * exp(-1000 * age)}

    check(rhs, {"age": 0.0, "x": 1.0}, lambda t, k: 1 + 1.1 / k + 0 * t, [2500], k=(0.5, 2))


@pytest.mark.parametrize("loss", [0.0, 5.0])
def test_a_threshold_at_zero_that_is_left_gently_at_time_zero(loss):
    def rhs(t, supply, x, k):
        return {"supply": k, "x": supply - where(x > 0, loss, 0.0)}

    def closed(t, k):
        return k / 2 * pt.maximum(t - loss / k, 0) ** 2

    check(rhs, {"supply": 0.0, "x": 0.0}, closed, [1, 9], k=(1, 4))
