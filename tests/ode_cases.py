"""A few systems of differential equations, dose schedules, and their solutions by SciPy."""

import ctypes
from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
from scipy.integrate import solve_ivp

import pmnl as nl
from pmnl.backend.compiled.native import NativeGradient
from pmnl.backend.derivatives import gradient
from pmnl.backend.expressions import PARAMETER, variables
from pmnl.backend.program import program

STATES = ("depot", "central")
VALUES = {"ka": 1.3, "k": 0.2, "tlag": 0.7, "f": 0.8}


def positive(value, **options):
    return nl.RealNumber(value, scale="log", **options)


def normal(sd, **options):
    """An effect whose SD is the parameter named `sd`."""
    laws = {
        "s1": lambda s1: pm.Normal.dist(0, s1),
        "s2": lambda s2: pm.Normal.dist(0, s2),
        "s3": lambda s3: pm.Normal.dist(0, s3),
    }
    return nl.RandomEffect(laws[sd], **options)


def absorption(depot, central, ka, k, saturation):
    """First-order absorption, and elimination that is first-order unless it saturates."""
    loss = k * central if saturation is None else k * central / (1 + saturation * central)
    return {"depot": -ka * depot, "central": ka * depot - loss}


@cache
def oral(saturates):
    """With `saturates`, the column S holds 1 / Km, and the system goes to the stepper."""

    def formulas(ka, k, tlag, f, S=None):
        x = nl.ode(
            lambda t, depot, central: absorption(depot, central, ka, k, S),
            {"depot": 0.0, "central": 0.0},
            lag={"depot": tlag},
            bioavailability={"depot": f},
        )
        return {"depot": x.depot, "central": x.central, "DV": pm.Normal.dist(x.central, 1.0)}

    declared = {name: nl.RealNumber(value) for name, value in VALUES.items()}
    return nl.Model(formulas, **declared, **({"S": nl.Covariate()} if saturates else {}))


def solved(dm, name, order=0, **values):
    """A quantity at every row, with its derivatives of `order` by the parameters on last axes."""
    natural = dm.model.fixed_effects.flatten(values, "values")[0]
    expressions, rows = (dm.model.quantity(name).item(),), np.arange(dm.table.rows)
    sources = variables(PARAMETER, len(natural))
    for _ in range(order):
        expressions = tuple(x for each in expressions for x in gradient(each, sources))
    out = program(expressions)(rows.shape, natural, dm.columns(expressions, rows))
    return out.T.reshape(len(rows), *[len(natural)] * order)


def table(*rows, times=()):
    """One individual: `rows`, then observations at `times`, in time order."""
    frame = pd.DataFrame([*rows, *({"TIME": t, "DV": 1.0} for t in times)])
    return frame.sort_values("TIME", kind="stable", ignore_index=True).assign(ID=1)


def random_schedule(seed, individuals=4):
    """Every kind of row, on a grid of half hours so that many of them tie."""
    generator, rows = np.random.default_rng(seed), []

    def dose(time):
        row = {"TIME": time, "EVID": 1, "AMT": generator.uniform(50, 150)}
        row["CMT"] = generator.integers(1, 3)
        if generator.random() < 0.5:
            row["RATE"] = row["AMT"] / generator.uniform(0.5, 9)
        if generator.random() < 0.4:
            row |= {"II": 6.0, "ADDL": generator.integers(1, 4)}
        return row | ({"II": 6.0, "SS": 1} if generator.random() < 0.2 else {})

    for who in range(individuals):
        for run in range(1 + who % 2):
            first = 0.0 if run else 10.0
            times = first + generator.integers(0, 50, 16) / 2
            later = [dose(t) for t in times[:3]] + [{"TIME": t, "DV": 1.0} for t in times[4:]]
            later += [{"TIME": times[3], "EVID": generator.choice([2, 3])}]
            later = sorted(generator.permutation(later), key=lambda row: row["TIME"])
            opening = [dose(first) | {"EVID": 4 if run else 1}, dose(first)]
            rows += [row | {"ID": who} for row in opening + later]
    dosing = ["EVID", "AMT", "CMT", "RATE", "II", "ADDL", "SS"]
    return pd.DataFrame(rows, columns=["ID", "TIME", *dosing, "DV"]).fillna(
        dict.fromkeys(dosing, 0)
    )


def integrate(rates, y, start, end, **options):
    options = {"method": "LSODA", "rtol": 1e-12, "atol": 1e-14} | options
    return solve_ivp(rates, (start, end), y, **options).y[:, -1] if end > start else np.array(y)


def _history(rows, tlag, f):
    """The doses since the states were last empty, as (time, state, amount, rate).

    A steady state is spelt out as forty earlier doses.
    """
    doses, now = [], rows[-1].TIME
    for row in rows:
        if row.EVID >= 3 or row.SS:
            doses = []
        if row.EVID in (1, 4):
            lag, share = (tlag, f) if row.CMT == 1 else (0.0, 1.0)
            for n in range(-40 if row.SS else 0, int(row.ADDL) + 1):
                time = row.TIME + n * row.II + lag
                if time < now or (time == now and n <= 0 and lag == 0):
                    doses.append((time, int(row.CMT) - 1, share * row.AMT, row.RATE))
    return doses


def by_scipy(frame, ka, k, tlag, f, saturation=None):
    """The states of `oral` at each row, each solved afresh from the doses before it."""

    @cache
    def step(y, infused, start, end):
        def rates(t, y):
            return np.add(list(absorption(*y, ka, k, saturation).values()), infused)

        return tuple(integrate(rates, y, start, end))

    found = []
    for _, own in frame.groupby("ID", sort=False):
        rows = list(own.itertuples())
        for n, row in enumerate(rows):
            doses, y = _history(rows[: n + 1], tlag, f), np.zeros(2)
            ends = {t + amount / rate for t, _, amount, rate in doses if rate}
            times = sorted(t for t in {row.TIME, *ends, *(d[0] for d in doses)} if t <= row.TIME)
            for start, end in zip(times, [*times[1:], row.TIME], strict=True):
                infused = np.zeros(2)
                for time, state, amount, rate in doses:
                    y[state] += amount * (time == start and not rate)
                    infused[state] += rate if rate and time <= start < time + amount / rate else 0
                y = np.array(step(tuple(y), tuple(infused), start, end))
            found.append(y)
    return np.array(found)


def in_c(function, point):
    """The value and gradient, with the way back into Python closed."""
    gradient, value, tape = np.empty(len(point)), np.empty(1), NativeGradient(function)
    assert isinstance(tape._owned, tuple)
    call = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_uint64, *[ctypes.c_void_p] * 4)(tape.address)
    assert call(len(point), *(a.ctypes.data for a in (point, gradient, value, tape.context))) == 0
    return value[0], gradient
