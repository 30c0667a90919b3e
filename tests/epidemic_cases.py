"""Growth curves for daily counts, on the first days of a real epidemic."""

import numpy as np
import pymc as pm
from cases import fit, load

import pmnl as nl


def logistic(t, limit, rate, middle):
    return limit / (1 + np.exp(rate * (middle - t)))


def gompertz(t, limit, rate, middle):
    return limit * np.exp(-np.exp(rate * (middle - t)))


def richards(t, limit, rate, middle, shape):
    return limit * (1 + shape * np.exp(rate * (middle - t))) ** (-1 / shape)


def fit_first_days(total, days, method=None, rate=0.2):
    """New cases are negative binomial, around each day's rise in the `total`."""

    def formulas(day, size, **values):
        rise = total(day, **values) - total(day - 1, **values)
        return {"cases": pm.NegativeBinomial.dist(mu=rise, alpha=size)}

    starts = {"limit": 1e5, "rate": rate, "size": 10.0} | (
        {"shape": 1.0} if total is richards else {}
    )
    positive = {name: nl.RealNumber(value, scale="log") for name, value in starts.items()}
    model = nl.Model(formulas, day=nl.Covariate(), middle=nl.RealNumber(30.0), **positive)
    return fit(model, load("italy")[0][:days], method)
