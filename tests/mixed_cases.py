"""The mixed-effects reference cases, from their own start values or plain ones, and small linear
models with a closed form."""

from inspect import Parameter, Signature

import numpy as np
import pandas as pd
import pymc as pm
from cases import load
from scipy import linalg

import pmnl as nl

exp = pm.math.exp
METHODS = (nl.Laplace(), nl.FOCEI(), nl.GHQuadrature())


def sd(value=1.0):
    return nl.RealNumber(value, scale="log")


def normal(scale, column):
    """A normal effect whose SD is the parameter named `scale`."""

    def distribution(**given):
        return pm.Normal.dist(0, given[scale])

    distribution.__signature__ = Signature([Parameter(scale, Parameter.KEYWORD_ONLY)])
    return nl.RandomEffect(distribution, column=column)


def declare(start, *covariates):
    scales = {
        k: sd(v) if k.startswith(("sd_", "sigma")) else nl.RealNumber(v) for k, v in start.items()
    }
    return scales | {name: nl.Covariate() for name in covariates}


def orange_nlme(start):
    def formulas(age, Asym, xmid, scal, b, sigma, **_):
        return {"circumference": pm.Normal.dist((Asym + b) / (1 + exp((xmid - age) / scal)), sigma)}

    return nl.Model(formulas, **declare(start, "age"), b=normal("sd_Asym", "tree"))


def sleepstudy(start):
    @nl.model
    def model(
        days=nl.Covariate(),
        b_0=nl.RealNumber(0.0),
        b_days=nl.RealNumber(0.0),
        sigma=sd(),
        omega=nl.RealPSDMatrix(np.eye(2)),
        u=nl.RandomEffect(lambda omega: pm.MvNormal.dist(np.zeros(2), omega), column="subject"),
    ):
        return {
            "sd_subject": omega[0, 0] ** 0.5,
            "sd_days": omega[1, 1] ** 0.5,
            "corr": omega[0, 1] / (omega[0, 0] * omega[1, 1]) ** 0.5,
            "reaction": pm.Normal.dist(b_0 + u[0] + (b_days + u[1]) * days, sigma),
        }

    return model


def penicillin(start):
    return nl.Model(
        lambda b_0, u, v, sigma, **_: {"diameter": pm.Normal.dist(b_0 + u + v, sigma)},
        **declare({"b_0": 0, "sd_plate": 1, "sd_sample": 1, "sigma": 1}),
        u=normal("sd_plate", "plate"),
        v=normal("sd_sample", "sample"),
    )


def cbpp(start):
    def formulas(size, period, b_0, u, **b):
        shift = sum(b[f"b_period{k}"] * (period == k) for k in (2, 3, 4))
        return {"incidence": pm.Binomial.dist(size, logit_p=b_0 + shift + u)}

    start = {"b_0": 0, "b_period2": 0, "b_period3": 0, "b_period4": 0, "sd_herd": 1}
    return nl.Model(formulas, **declare(start, "size", "period"), u=normal("sd_herd", "herd"))


def epil(start, negative_binomial=False):
    columns = ("lbase", "trt", "lage", "V4")

    def formulas(u, **p):
        linear = sum(p[f"b_{c}"] * p[c] for c in columns) + p["b_lbase_trt"] * p["lbase"] * p["trt"]
        mu = exp(p["b_0"] + linear + u)
        return {
            "y": pm.NegativeBinomial.dist(mu=mu, alpha=p["size"])
            if "size" in p
            else pm.Poisson.dist(mu)
        }

    start = {f"b_{c}": 0 for c in ("0", *columns, "lbase_trt")} | {"sd_subject": 1}
    extra = {"size": sd()} if negative_binomial else {}
    return nl.Model(
        formulas, **declare(start, *columns), **extra, u=normal("sd_subject", "subject")
    )


def theoph_laplace(start, column="subject"):
    def formulas(time, dose, lka, lcl, lv, b1, b2, b3, sigma, **_):
        ka, cl, v = exp(lka + b1), exp(lcl + b2), exp(lv + b3)
        ke = cl / v
        mean = dose * ka / (v * (ka - ke)) * (exp(-ke * time) - exp(-ka * time))
        return {"conc": pm.Normal.dist(mean, sigma)}

    effects = {f"b{k}": normal(f"sd_{p}", column) for k, p in enumerate(("lka", "lcl", "lv"), 1)}
    return nl.Model(formulas, **declare(start, "time", "dose"), **effects)


def soybean(start):
    def formulas(time, Asym, xmid, scal, b1, b2, b3, sigma, **_):
        return {
            "weight": pm.Normal.dist(
                (Asym + b1) / (1 + exp((xmid + b2 - time) / (scal + b3))), sigma
            )
        }

    effects = {
        f"b{k}": normal(f"sd_{p}", "plot") for k, p in enumerate(("Asym", "xmid", "scal"), 1)
    }
    return nl.Model(formulas, **declare(start, "time"), **effects)


def mixed(name, **options):
    """A case's DataModel, and the other programs' fits."""
    frame, case = load(name)
    return nl.DataModel(globals()[name](case.get("start"), **options), frame), case["fits"]


def grouped(individuals=12, seed=0):
    """Six rows each, in two visits, scored by five raters. Each of these has an effect."""
    generator, row = np.random.default_rng(seed), np.arange(6 * individuals)
    frame = pd.DataFrame({"id": row // 6, "visit": row % 2, "rater": row % 5, "x": row % 6 / 5})
    shifts = generator.normal(size=(3, len(row)))
    mean = 1 + 2 * frame["x"] + shifts[0, frame["id"]] + 0.6 * shifts[1, frame["rater"]]
    mean += 0.6 * shifts[2, 2 * frame["id"] + frame["visit"]]
    return frame.assign(y=generator.normal(mean, 0.4))


def _line(x, a, b, sigma, u, v=0, **_):
    return {"y": pm.Normal.dist(a + b * x + u + v, sigma)}


def one_way(formulas=None, column="id", **others):
    def line(x, a, b, sigma, u, omega):
        return _line(x, a, b, sigma, u)

    start = declare({"a": 1.0, "b": 1.0, "sigma": 1.0}, "x")
    return nl.Model(
        formulas or line, **start | {"omega": sd(), "u": normal("omega", column)} | others
    )


def two_way(first, second, formulas=_line):
    start = declare({"a": 1.0, "b": 1.0, "sigma": 1.0}, "x") | {"omega": sd(), "tau": sd(0.5)}
    return nl.Model(formulas, **start, u=normal("omega", first), v=normal("tau", second))


def exact_loglik(frame, a, b, sigma, *effects):
    """The normal log-density of y about a + bx. An effect is its columns, and its SD by row."""
    covariance = sigma**2 * np.eye(len(frame))
    for columns, scale in effects:
        codes = frame.groupby(columns).ngroup().to_numpy()
        covariance += (codes == codes[:, None]) * np.outer(scale, scale)
    root = linalg.cholesky(covariance, lower=True)
    z = linalg.solve_triangular(root, frame["y"] - a - b * frame["x"], lower=True)
    return -z @ z / 2 - np.log(root.diagonal() * np.sqrt(2 * np.pi)).sum()
