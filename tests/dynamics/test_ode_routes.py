"""A system with switches under each estimator, beside its closed form; and how solves fail."""

import re
import signal
import threading

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from ode_cases import in_c, normal, positive, random_schedule, solved, table

import pmnl as nl
from pmnl.backend import kernel
from pmnl.backend.derivatives import gradient
from pmnl.backend.expressions import PARAMETER, ordered, variables
from pmnl.backend.work import Stopwatch
from pmnl.dynamics import solver
from pmnl.likelihood.dynamics import unsolved
from pmnl.likelihood.objective import Objective


def outbreak(closed, mixed):
    """Growth that slows once it passes `top`, and turns to decline at `when`."""

    def formulas(t, k, top, when, sigma, s1=None, b=0.0):
        k = k * pt.exp(b)
        if closed:
            passed = pt.minimum(t, pt.log(top) / k)
            x = pt.exp(k * passed + 0.1 * (t - passed) - 0.4 * pt.maximum(t - when, 0))
        else:
            x = nl.ode(
                lambda t, x: {"x": (pt.where((x < top) & (t < 8), k, 0.1) - 0.4 * (t > when)) * x},
                {"x": 1.0},
                start=0,
            ).x
        return {"y": pm.Normal.dist(pt.log(x), sigma)}

    starts = {"k": 0.8, "top": 20.0, "when": 11.0, "sigma": 0.03}
    declared = {name: positive(value) for name, value in starts.items()}
    effects = {"s1": positive(0.05), "b": normal("s1")} if mixed else {}
    return nl.Model(formulas, t=nl.Covariate(), **declared, **effects)


def twins(mixed):
    times = np.tile([1.0, 2, 6, 7, 9, 13, 16, 20], 6)
    frame = pd.DataFrame({"id": np.repeat(range(6), 8), "t": times, "y": np.nan})
    frame = nl.DataModel(outbreak(True, mixed), frame, "id", "t").simulate({"when": 10.5}, 0)
    return [nl.DataModel(outbreak(closed, mixed), frame, "id", "t") for closed in (False, True)]


@pytest.mark.parametrize("method", [nl.MLE(), nl.FOCEI(), nl.Laplace()])
def test_fits_match_the_closed_form(method, tmp_path):
    ours, theirs = (nl.fit_model(dm, method) for dm in twins(method != nl.MLE()))
    assert ours.converged
    assert ours.loglik == pytest.approx(theirs.loglik, abs=1e-6)
    assert ours.se == pytest.approx(theirs.se, rel=1e-4)
    ours.save(tmp_path / "fit.pmnl")
    grid = {"id": [1] * 40, "t": np.linspace(0, 25, 40)}
    for fit in (ours, nl.load_fit(tmp_path / "fit.pmnl", ours.dm.model)):
        assert_allclose(*(each.predict(grid)["estimate"] for each in (fit, theirs)), atol=1e-5)


def test_simulation_and_the_function_for_nuts_match_the_closed_form():
    ours, theirs = twins(False)
    assert_allclose(*(dm.simulate(random_seed=1)["y"] for dm in (ours, theirs)), atol=1e-9)
    ours, theirs = (Objective(dm, False) for dm in (ours, theirs))
    point = theirs.starting_point(None)
    value, slopes = theirs.log_density(point, 1)
    assert_allclose(np.hstack(in_c(ours.log_density, point)), [value, *slopes], rtol=1e-7)


def system(rates, initial, rows=(), times=(1, 50), **options):
    def formulas(k):
        start = initial(k) if callable(initial) else initial
        x = nl.ode(lambda t, **x: rates(t, k=k, **x), start, start=0, **options).x
        return {"x": x, "DV": pm.Normal.dist(x, 1.0)}

    frame = table(*rows, times=times)
    return nl.DataModel(nl.Model(formulas, k=nl.RealNumber(0.5)), frame, "ID", "TIME")


def test_the_function_for_nuts_slides_and_turns_stiff():
    def rates(t, x, y, k):
        return {"x": 1e6 * (y - x), "y": pt.where(y < k, 2.0, 0.0) - 1}

    objective = Objective(system(rates, {"x": 0.0, "y": 0.0}, times=[9]), False)
    value, slope = in_c(objective.log_density, np.array([0.3]))
    assert value == pytest.approx(-(0.7**2) / 2 - np.log(2 * np.pi) / 2, rel=1e-9)
    assert slope == pytest.approx([0.7], rel=1e-8)


STEADY = [{"TIME": 0.0, "AMT": 5.0, "SS": 1, "II": 12}]


@pytest.mark.parametrize(
    ("rates", "initial", "rows", "message"),
    [
        (lambda t, x, k: {"x": k * x * x}, {"x": 1.0}, [], "'x' grows without bound after time 2."),
        (lambda t, x, k: {"x": 40 * k * x}, {"x": 1.0}, [], "'x' grows without bound"),
        (
            lambda t, x, y, k: {"x": -k, "y": pt.log(3 - t)},
            {"x": 1.0, "y": 1.0},
            [],
            "rate of the state 'y' is not finite at time 3.",
        ),
        (lambda t, x, k: {"x": -x}, lambda k: {"x": pt.log(-k)}, [], "initial value of .* 'x'"),
        (
            lambda t, x, y, k: {"x": 1e6 * y, "y": -1e6 * k * x**3},
            {"x": 1.0, "y": 0.0},
            [],
            "changes too fast to follow",
        ),
        (
            lambda t, x, y, k: {"x": 1e14 * (y - x) - k * x, "y": 1e14 * (x - y)},
            {"x": 1.0, "y": 0.0},
            [],
            "'x' exchanges so fast",
        ),
        (lambda t, x, k: {"x": k * (t % 1e-7 < 5e-8)}, {"x": 1.0}, [], "switches back and forth"),
        (
            lambda t, x, auc, k: {"x": -k * x, "auc": x},
            {"x": 0.0, "auc": 0.0},
            STEADY,
            "'auc' reaches no steady state",
        ),
    ],
)
def test_a_failure_is_quick_and_names_the_state_and_the_cause(rates, initial, rows, message):
    dm, work = system(rates, initial, rows), Stopwatch()
    assert np.isnan(solved(dm, "x")[-1])
    assert work() < 0.05
    reason = unsolved(dm.features, dm.table, dm.table.rows - 1, lambda: solved(dm, "x"))
    assert re.search(message, reason), reason


def oscillator(until, **options):
    def rates(t, x, y, k):
        return {"x": k * y * (x * x + y * y), "y": -k * x * (x * x + y * y)}

    return system(rates, {"x": 0.0, "y": 1.0}, times=until, **options)


def test_the_error_follows_the_tolerance():
    t = np.linspace(1, 200, 7)
    errors = [
        np.abs(solved(oscillator(t, **options), "x") - np.sin(t / 2)).max()
        for options in ({"tolerance": 1e-5}, {}, {"tolerance": 1e-13})
    ]
    assert 1e-7 < errors[0] < 1e-2
    assert errors[1] < 2e-8  # after 16 turns
    assert errors[2] < 1e-11
    with pytest.raises(nl.ModelError, match="`tolerance` must be a number from"):
        oscillator(t, tolerance=0)


def test_a_solve_that_pauses_gives_the_same_numbers(monkeypatch):
    dm = oscillator(np.linspace(1, 200, 7))
    expected = solved(dm, "x", 1)
    monkeypatch.setattr(solver, "_UNHEARD_WORK", 100)
    assert (solved(dm, "x", 1) == expected).all()


def test_a_long_solve_hears_an_interrupt(request):
    """It would take many minutes."""
    dm = oscillator(5e4 * np.arange(1, 20_000))
    solved(oscillator([1.0]), "x")
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    timer = threading.Timer(0.3, signal.raise_signal, [signal.SIGINT])
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        solved(dm, "x")
    timer.join()


GROUPINGS = [
    lambda x, cl, v, q: cl / v * x + q / v * x**2,
    lambda x, cl, v, q: cl * x / v + x * q * x / v,
    lambda x, cl, v, q: x / v * cl + (2 * x) * (x / v) * (q / 2),
    lambda x, cl, v, q: x / (v / cl) + q * x**2 / v,
]


@pytest.mark.parametrize("loss", GROUPINGS)
def test_the_grouping_of_a_product_changes_neither_the_inputs_nor_the_values(loss):
    def formulas(cl, v, q):
        x = nl.ode(lambda t, x: {"x": -loss(x, cl, v, q)}, {"x": 1.0}, start=0).x
        return {"x": x, "DV": pm.Normal.dist(x, 1.0)}

    model = nl.Model(formulas, cl=positive(2.0), v=positive(5.0), q=positive(3.0))
    state = model.quantity("x").item()
    assert len(state.args) == 1 + 2  # the stop, cl / v and q / v
    dm = nl.DataModel(model, table(times=[2.0]), "ID", "TIME")
    assert solved(dm, "x")[0] == pytest.approx(1 / (2.5 * np.exp(0.8) - 1.5), rel=1e-9)


def test_many_constants_made_of_few_parameters_are_few_inputs():
    def formulas(a, b):
        def rates(t, x):
            return {"x": a * b - 2 * a * x - (a + b) * x**2 + pt.exp(-b) * t + pt.exp(a / b * x)}

        x = nl.ode(rates, {"x": a / (1 + b)}, start=0).x
        return {"x": x, "DV": pm.Normal.dist(x, 1.0)}

    state = nl.Model(formulas, a=positive(0.2), b=positive(5.0)).quantity("x").item()
    slopes = gradient(state, variables(PARAMETER, 2))
    assert len({node for node in ordered(slopes) if node.op is state.op}) == 2


def test_several_outcomes_share_one_solve():
    def formulas(k, w):
        def rates(t, x, y):
            return {"x": -k * w * x * x, "y": k * w * x * x}

        x, y = nl.ode(rates, {"x": 1.0, "y": 0.0}, start=0)
        return {"a": pm.Normal.dist(x, 1.0), "b": pm.Normal.dist(y, 1.0)}

    generator = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"id": generator.integers(30, size=400), "t": generator.uniform(0, 99, 400)}
    )
    frame = frame.assign(w=1 + frame["id"], a=0.3, b=0.6)
    frame.loc[::3, "a"] = frame.loc[1::3, "b"] = frame.loc[frame["id"] == 4, "a"] = np.nan
    model = nl.Model(formulas, k=nl.RealNumber(1.0), w=nl.Covariate())
    objective, points = (
        Objective(nl.DataModel(model, frame, "id", "t"), False),
        np.c_[[0.5, 2, 0.5]],
    )
    x = 1 / (1 + points * (frame["w"] * frame["t"]).to_numpy())
    errors = np.array([x - frame["a"].to_numpy(), 1 - x - frame["b"].to_numpy()])
    expected = np.nansum(errors**2 + np.log(2 * np.pi), axis=(0, 2)) / 2
    assert_allclose(objective(points, 0)[0], expected, rtol=1e-10)
    work = Stopwatch()
    objective(points[0], 0)
    together = work()
    for term in objective.dm.terms:
        term.pointwise(points[0])
    assert together < 0.7 * (work() - together)


def dosed(frame):
    """Loss that is faster by day and above a level, under every kind of dose row."""

    def formulas(ka, k, level, day, tlag, f):
        def rates(t, depot, central):
            loss = k * central * (1 + (t % 6 < day)) + pt.where(central > level, 4.0, 0.0)
            return {"depot": -ka * depot, "central": ka * depot - loss}

        dosing = {"lag": {"depot": tlag}, "bioavailability": {"depot": f}}
        x = nl.ode(rates, {"depot": 0.0, "central": 0.0}, **dosing).central
        return {"x": x, "DV": pm.Normal.dist(x, 1.0)}

    model = nl.Model(formulas, **{name: nl.RealNumber(x) for name, x in DOSED.items()})
    return nl.DataModel(model, frame, "ID", "TIME")


DOSED = {"ka": 1.3, "k": 0.2, "level": 31.0, "day": 2.23, "tlag": 0.71, "f": 0.8}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("order", [1, 2])
def test_derivatives_through_doses_and_switches_match_differences(order, seed):
    dm = dosed(random_schedule(seed))
    found = solved(dm, "x", order)
    assert np.isfinite(found).all()
    for k, (name, value) in enumerate(DOSED.items()):
        above, below = (solved(dm, "x", order - 1, **{name: value + h}) for h in (1e-5, -1e-5))
        expected = (above - below) / 2e-5
        assert_allclose(found[..., k], expected, rtol=1e-4, atol=1e-5 * np.abs(expected).max())


def test_neither_other_individuals_nor_threads_change_a_number_or_the_work(monkeypatch):
    frame, found = random_schedule(3, 7), []
    for threads in (1, 3):
        monkeypatch.setattr(kernel, "thread_count", lambda threads=threads: threads)
        dm, work = dosed(frame), Stopwatch()
        found.append((solved(dm, "x", 1), work()))
    assert (found[0][0] == found[1][0]).all()
    assert found[0][1] == found[1][1]
    last = (frame["ID"] == 6).to_numpy()
    assert (solved(dosed(frame[last]), "x", 1) == found[0][0][last]).all()
