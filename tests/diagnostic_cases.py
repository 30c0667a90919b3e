"""Well-identified models of each kind, fitted to data that they simulated."""

from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
from mixed_cases import normal, sd

import pmnl as nl

NASTY = "<b>$x_{/$"


def design(individuals=120, each=6):
    who, step = np.divmod(np.arange(individuals * each), each)
    return pd.DataFrame({"id": who, "t": step + 1.0, "occasion": step // 3, "site": step % 6})


def curve(noise, key="y", **more):
    """A model whose outcome is `noise(mean, s, **more)`."""

    def formulas(t, a, k, s, **others):
        others = {n: v for n, v in others.items() if not n.startswith("omega")}
        outcome = noise(a * (1 - pm.math.exp(-k * t)), s, **others)
        return outcome if isinstance(outcome, dict) else {key: outcome}

    return nl.Model(formulas, t=nl.Covariate(), a=sd(10.0), k=sd(0.4), s=sd(1.0), **more)


def _logistic(value, m, s):
    return -(value - m) / s - pm.math.log(s) - 2 * pm.math.log1pexp(-(value - m) / s)


def _covariance(s):
    return s**2 * np.array([[1.0, 1.6], [1.6, 4.0]])


def _decay(cl, s, eta, **_):
    x = nl.ode(lambda t, x: {"x": -cl * pm.math.exp(eta) * x}, initial={"x": 10.0}, start=0.0)
    return {"y": pm.Normal.dist(x.x, s)}


def _hmm(P, mu, s, eta=0.0, **_):
    return {"y": nl.DiscreteTimeDiscreteStatesHMM(P, pm.Normal.dist(mu + eta, s), [0.5, 0.5])}


def _chain(Q):
    return {"y": nl.ContinuousTimeMarkovChain(Q, states=["well", "ill", NASTY])}


ETA = {"omega": sd(0.5), "eta": normal("omega", "id")}
STICKY = {
    "P": nl.DiscreteTransitionMatrix([[0.9, 0.1], [0.2, 0.8]]),
    "mu": nl.RealVector([0.0, 3.0]),
    "s": sd(),
}


def _two(column):
    others = {"omega2": sd(0.8), "zeta": normal("omega2", column)}
    return curve(lambda m, s, eta, zeta: pm.Normal.dist(m + eta + zeta, s), **ETA, **others)


MODELS = {
    "normal": lambda: curve(pm.Normal.dist),
    "counts": lambda: curve(lambda m, s: pm.NegativeBinomial.dist(mu=m, alpha=3 * s)),
    "cens_col": lambda: curve(pm.Normal.dist),
    "Censored": lambda: curve(lambda m, s: pm.Censored.dist(pm.Normal.dist(m, s), 4, 9)),
    "truncated": lambda: curve(lambda m, s: pm.TruncatedNormal.dist(m, s, lower=3)),
    "mixture": lambda: curve(lambda m, s: pm.NormalMixture.dist([0.3, 0.7], [m - 5, m], s)),
    "no cdf": lambda: curve(lambda m, s: pm.CustomDist.dist(m, s, logp=_logistic)),
    "multivariate": lambda: curve(
        lambda m, s: pm.MvNormal.dist([m, -m], _covariance(s)), ("y", "z")
    ),
    "multivariate t": lambda: curve(
        lambda m, s: pm.MvStudentT.dist(4, mu=[m, -m], scale=_covariance(s)), ("y", "z")
    ),
    "wide": lambda: curve(lambda m, s: {"y": pm.Normal.dist(m, s), "z": pm.Poisson.dist(m)}),
    "HMM": lambda: nl.Model(_hmm, **STICKY),
    "chain": lambda: nl.Model(
        _chain, Q=nl.ContinuousTransitionMatrix([[0, 0.3, 0.1], [0.3, 0, 0.2], [0.2, 0.2, 0]])
    ),
    "effects": lambda: curve(lambda m, s, eta: pm.Normal.dist(m + 4 * eta, s), **ETA),
    "nonlinear effects": lambda: curve(
        lambda m, s, eta: pm.Normal.dist(m * pm.math.exp(eta), s), **ETA
    ),
    "binary effects": lambda: nl.Model(
        lambda t, a, eta, **_: {"y": pm.Bernoulli.dist(logit_p=a * (t - 3) + 3 * eta)},
        t=nl.Covariate(),
        a=nl.RealNumber(0.5),
        **ETA,
    ),
    "nested": lambda: _two(["id", "occasion"]),
    "crossed": lambda: _two("site"),
    "HMM with effects": lambda: nl.Model(_hmm, **STICKY, **ETA),
    "ODE": lambda: nl.Model(_decay, cl=sd(0.3), s=sd(0.4), **ETA),
}


def paired(model, frame, **layout):
    return nl.DataModel(model, frame, **{"primary_id": "id", "time_col": "t"} | layout)


def simulated(model, frame, seed=0):
    columns = [column for outcome in model.outcomes.values() for column in outcome.columns]
    return paired(model, frame.assign(**dict.fromkeys(columns, np.nan))).simulate(random_seed=seed)


@cache
def fitted(kind, seed=0):
    model, frame, layout = MODELS[kind](), design(), {}
    if kind == "chain":
        first = np.where(frame["t"] == 1, "well", None)
        frame = paired(model, frame.assign(y=first)).simulate(random_seed=seed)
    elif kind == "no cdf":
        frame = simulated(curve(pm.Logistic.dist), frame, seed)
    else:
        frame = simulated(model, frame, seed)
    if kind == "HMM with effects":  # the search would take most of these tests' time
        return at_truth(model, frame, primary_id="id", time_col="t")
    if kind == "cens_col":
        frame, layout = frame.assign(low=1 * (frame["y"] < 5)), {"cens_col": "low"}
        frame["y"] = frame["y"].clip(lower=5)
    dm = paired(model, frame, **layout)
    return nl.fit_model(dm, nl.Laplace() if dm.effects else nl.MLE())


def at_truth(model, frame, **layout):
    """A fit with every parameter held at its initial value."""
    dm = nl.DataModel(model, pd.DataFrame(frame), **layout)
    method = nl.Laplace() if dm.effects else nl.MLE()
    return nl.fit_model(dm, method, constants=model.fixed_effects.initial)


def drawn(ax, gid):
    """The points of the line with a given name."""
    return next(line for line in ax.lines if line.get_gid() == gid).get_xydata().T
