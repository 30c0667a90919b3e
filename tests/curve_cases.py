"""Normal noise around a curve that is given as a function of `x`."""

import pymc as pm
from cases import fit

import pmnl as nl


def positive(value):
    return nl.RealNumber(float(value), scale="log")


def curve_model(curve, **starts):
    """A start is a number or a declaration."""
    declared = {
        name: start if isinstance(start, nl.RealNumber) else nl.RealNumber(float(start))
        for name, start in starts.items()
    }

    def formulas(x, sigma, **values):
        return {"y": pm.Normal.dist(curve(x, **values), sigma)}

    return nl.Model(formulas, x=nl.Covariate(), sigma=positive(1), **declared)


def fit_curve(curve, x, y, method=None, **starts):
    return fit(curve_model(curve, **starts), {"x": x, "y": y}, method)
