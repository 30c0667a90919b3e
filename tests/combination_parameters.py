"""Each type of parameter twice: as pmnl declares it, and as NumPy and SciPy compute with it.

The NumPy side holds a parameter as its free elements, on the first axis of an array.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import interpolate, special, stats
from scipy.special import expit, logit

import pmnl as nl


def same(x):
    return x


@dataclass(frozen=True)
class Declared:
    """`free` gives the free elements' positions in the flattened value. `forward` takes them to a
    sampler's coordinates, or to NaN if they are out of range, and `backward` undoes it."""

    declaration: object
    log_prior: Callable
    forward: Callable = same
    backward: Callable = same
    free: object = slice(None)

    def elements(self, value):
        value = np.asarray(value)
        batch = value.shape[: value.ndim - self.declaration.value.ndim]
        return np.moveaxis(value.reshape(*batch, -1)[..., self.free], -1, 0)


def normal_about(centre, sd=1.0):
    """A prior and its log-density."""
    centre = np.atleast_1d(centre)
    return (
        pm.Normal.dist(centre.squeeze(), sd),
        lambda x: stats.norm.logpdf(x.T, centre, sd).T.sum(axis=0),
    )


def real(kind, centre, *arguments, forward=same, backward=same, **options):
    prior, density = normal_about(centre, 0.7)
    declaration = kind(*arguments, prior=prior, calculate_se=True, **options)
    return Declared(declaration, density, forward, backward)


def positive(value, kind=nl.RealNumber, free=slice(None), **options):
    options = options or ({"scale": "log"} if kind is nl.RealNumber else {})
    middle = np.ravel(value)[free].mean()
    declaration = kind(value, prior=pm.Gamma.dist(6, 6 / middle), calculate_se=True, **options)
    return Declared(
        declaration, lambda x: stats.gamma.logpdf(x, 6, 0, middle / 6).sum(0), np.log, np.exp, free
    )


def fraction(value):
    declaration = nl.RealNumber(value, scale="logit", prior=pm.Beta.dist(3, 3))
    return Declared(declaration, lambda x: stats.beta.logpdf(x[0], 3, 3), logit, expit)


def _of_matrix(function, s):
    """Apply a function to the eigenvalues of [[s0, s1], [s1, s2]]."""
    values, vectors = np.linalg.eigh(np.moveaxis(s[[[0, 1], [1, 2]],], (0, 1), (-2, -1)))
    return np.einsum("...ik,...k,...jk->ij...", vectors, function(values), vectors)[
        [0, 1, 1], [0, 0, 1]
    ]


def cholesky(s):
    first = np.sqrt(s[0])
    below = s[1] / np.where(first > 0, first, 1)
    return first, below, np.sqrt(s[2] * (1 + 1e-13) - below**2)


def _log_cholesky(s):
    first, below, last = cholesky(s)
    return np.array([np.log(first), below, np.log(last)])


def covariance(value, scale="cholesky"):
    nu, spread = 10, np.trace(value) / 20

    def log_prior(s):
        constant = nu * np.log(2 * spread) + special.multigammaln(nu / 2, 2)
        log_det = np.log(s[0] * s[2] - s[1] ** 2)
        return (nu - 3) / 2 * log_det - (s[0] + s[2]) / (2 * spread) - constant

    maps = {
        "cholesky": (
            _log_cholesky,
            lambda z: np.array(
                [np.exp(2 * z[0]), np.exp(z[0]) * z[1], z[1] ** 2 + np.exp(2 * z[2])]
            ),
        ),
        "expm": (lambda s: _of_matrix(np.log, s), lambda z: _of_matrix(np.exp, z)),
    }
    prior = pm.Wishart.dist(nu, spread * np.eye(2))
    declaration = nl.RealPSDMatrix(value, scale=scale, prior=prior, calculate_se=True)
    return Declared(declaration, log_prior, *maps[scale], [0, 2, 3])


@dataclass(frozen=True)
class Curve:
    """A function of a row's `x` and `arm`, made from the parameter named "b"."""

    declared: Declared
    formula: Callable
    oracle: Callable


def _ends(x):
    return pt.stack([1 - x, x])


def _quadratic_form(scale):
    return Curve(
        covariance([[1.0, -0.3], [-0.3, 2.0]], scale),
        lambda b, x, arm: _ends(x) @ b @ _ends(x),
        lambda b, x, arm: b[0] * (1 - x) ** 2 + 2 * b[1] * x * (1 - x) + b[2] * x**2,
    )


def _learned(kind, weights, *arguments):
    return real(kind, weights, *arguments, weights=weights)


KNOTS = [0, 0, 0, 0.4, 1, 1, 1]
CURVES = {
    "RealNumber": Curve(
        real(nl.RealNumber, 1.0, 1.0),
        lambda b, x, arm: b * (0.5 + x),
        lambda b, x, arm: b[0] * (0.5 + x),
    ),
    "RealVector": Curve(
        real(
            nl.RealVector,
            [0.0, 1.0, 0.5],
            [0.0, 1.0, 0.5],
            scale=["identity", "log", "logit"],
            forward=lambda b: np.array([b[0], np.log(b[1]), logit(b[2])]),
            backward=lambda z: np.array([z[0], np.exp(z[1]), expit(z[2])]),
        ),
        lambda b, x, arm: b @ pt.stack([1, x, 2 * pt.cos(6 * x) ** 2]),
        lambda b, x, arm: b[0] + b[1] * x + 2 * b[2] * np.cos(6 * x) ** 2,
    ),
    "bounds": Curve(
        # The data come from a value on a bound, so about half of the maxima are there too.
        real(
            nl.RealVector,
            [0.5, 1.0],
            [0.5, 1.0],
            lower=[-1, None],
            upper=[2, 1],
            forward=lambda b: np.array([logit((b[0] + 1) / 3), np.log(1 - b[1])]),
            backward=lambda z: np.array([3 * expit(z[0]) - 1, 1 - np.exp(z[1])]),
        ),
        lambda b, x, arm: b[0] + b[1] * x,
        lambda b, x, arm: b[0] + b[1] * x,
    ),
    "levels": Curve(
        real(nl.RealVector, [0.5, 1.5], [0.5, 1.5]),
        lambda b, x, arm: b[arm],
        lambda b, x, arm: np.where(arm, b[1], b[0]),
    ),
    "cholesky": _quadratic_form("cholesky"),
    "expm": _quadratic_form("expm"),
    "RealDiagonalMatrix": Curve(
        positive([1.5, 2.0], nl.RealDiagonalMatrix),
        lambda b, x, arm: _ends(x) @ b @ _ends(x),
        lambda b, x, arm: b[0] * (1 - x) ** 2 + b[1] * x**2,
    ),
    "ProbabilityVector": Curve(
        Declared(
            nl.ProbabilityVector(
                [0.2, 0.5, 0.3], prior=pm.Dirichlet.dist([2, 4, 3]), calculate_se=True
            ),
            lambda p: stats.beta.logpdf(p[0], 2, 7) + stats.beta.logpdf(p[1], 4, 3, scale=1 - p[0]),
            lambda p: logit([p[0], p[1] / (1 - p[0])]),
            lambda z: np.array([expit(z[0]), expit(-z[0]) * expit(z[1])]),
            [0, 1],
        ),
        lambda b, x, arm: 3 * b[:2] @ _ends(x),
        lambda b, x, arm: 3 * (b[0] * (1 - x) + b[1] * x),
    ),
    "DiscreteTransitionMatrix": Curve(
        Declared(
            nl.DiscreteTransitionMatrix(
                [[0.7, 0.3], [0.4, 0.6]], prior=pm.Dirichlet.dist([3, 2]), calculate_se=True
            ),
            lambda p: stats.beta.logpdf(p, 3, 2).sum(axis=0),
            logit,
            expit,
            [0, 2],
        ),
        lambda b, x, arm: 3 * (_ends(x) @ b)[1] - 0.3,
        lambda b, x, arm: 2.7 - 3 * (b[0] * (1 - x) + b[1] * x),
    ),
    "ContinuousTransitionMatrix": Curve(
        positive([[-0.8, 0.8], [1.4, -1.4]], nl.ContinuousTransitionMatrix, [1, 2]),
        lambda b, x, arm: (1 - x) * b[0, 1] - x * b[1, 1],
        lambda b, x, arm: (1 - x) * b[0] + x * b[1],
    ),
    "NNParameters": Curve(
        _learned(nl.NNParameters, [2.0, 0.0, 1.0, 1.0], [1, 1, 1]),
        lambda b, x, arm: b([4 * x - 2])[0],
        lambda b, x, arm: b[2] * np.tanh(b[0] * (4 * x - 2) + b[1]) + b[3],
    ),
    "SoftTreeParameters": Curve(
        _learned(nl.SoftTreeParameters, [3.0, 0.0, 2.0, 0.0], 1, 1),
        lambda b, x, arm: b([4 * x - 2])[0],
        lambda b, x, arm: b[3] + (b[2] - b[3]) * expit(b[0] * (4 * x - 2) + b[1]),
    ),
    "SplineParameters": Curve(
        real(
            nl.SplineParameters, [0.3, 1.6, 0.6, 1.4], KNOTS, degree=2, weights=[0.3, 1.6, 0.6, 1.4]
        ),
        lambda b, x, arm: b(x),
        lambda b, x, arm: sum(
            w * interpolate.BSpline(KNOTS, unit, 2)(x) for w, unit in zip(b, np.eye(4), strict=True)
        ),
    ),
}
