"""PyMC distributions of a covariate x and parameters a and b, each beside SciPy's version."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats


class Mixed:
    """A weighted mixture, with the methods of a frozen SciPy distribution."""

    def __init__(self, weight, first, second):
        self.weight, self.first, self.second = weight, first, second

    def _mix(self, method):
        return self.weight * method(self.first) + (1 - self.weight) * method(self.second)

    def cdf(self, y):
        return self._mix(lambda part: part.cdf(y))

    def mean(self):
        return self._mix(lambda part: part.mean())

    def logpdf(self, y):
        return np.log(self._mix(lambda part: np.exp(log_density(part, y))))

    def rvs(self, size, random_state):
        first, second = (part.rvs(size, random_state) for part in (self.first, self.second))
        return np.where(random_state.uniform(size=size) < self.weight, first, second)


class Above:
    """A distribution given that it exceeds `low`; `below` is the part of the mean that is cut."""

    def __init__(self, whole, low, below=0.0):
        self.whole, self.low, self.below, self.mass = whole, low, below, whole.sf(low)

    def cdf(self, y):
        return np.maximum(0, 1 - self.whole.sf(y) / self.mass)

    def mean(self):
        return (self.whole.mean() - self.below) / self.mass

    def logpdf(self, y):
        return np.where(y > self.low, log_density(self.whole, y) - np.log(self.mass), -np.inf)

    def rvs(self, size, random_state):
        return self.whole.isf(self.mass * random_state.uniform(size=size))


class Clipped:
    """A continuous distribution censored at both ends. Its mean is that before censoring."""

    def __init__(self, whole, low, high):
        self.whole, self.low, self.high, self.mean = whole, low, high, whole.mean

    def cdf(self, y):
        return np.select([y < self.low, y >= self.high], [0, 1], self.whole.cdf(y))

    def logpdf(self, y):
        tails = [self.whole.logcdf(y), self.whole.logsf(y)]
        return np.select([y <= self.low, y >= self.high], tails, self.whole.logpdf(y))

    def rvs(self, size, random_state):
        return np.clip(self.whole.rvs(size, random_state), self.low, self.high)


class Ordered:
    """Categories 0, 1 and 2, from the probabilities of being at most 0 and at most 1."""

    def __init__(self, first, second):
        self.first, self.second = first, second

    def cdf(self, y):
        return np.select([y < 0, y < 1, y < 2], [0, self.first, self.second], 1)

    def mean(self):
        return 2 - self.first - self.second

    def logpdf(self, y):
        return np.log(self.cdf(y) - self.cdf(y - 1))

    def rvs(self, size, random_state):
        u = random_state.uniform(size=size)
        return 1 * (u > self.first) + (u > self.second)


def log_density(law, y):
    return law.logpmf(y) if hasattr(law, "logpmf") else law.logpdf(y)


def _shifted(m, b, size):
    return m + b * pm.Logistic.dist(0, 1, size=size)


def _logistic_density(value, m, b):
    return -(value - m) / b - pt.log(b) - 2 * pt.softplus(-(value - m) / b)


ZERO = stats.randint(0, 1)
expit = special.expit

# Each takes m = a * x, which is positive, and b, which is near 2.
CONTINUOUS = {
    "Normal": (pm.Normal.dist, stats.norm),
    "LogNormal": (
        lambda m, b: pm.LogNormal.dist(m / 4, 1 / b),
        lambda m, b: stats.lognorm(1 / b, scale=np.exp(m / 4)),
    ),
    "StudentT": (lambda m, b: pm.StudentT.dist(2 * b, mu=m), lambda m, b: stats.t(2 * b, m)),
    "Logistic": (pm.Logistic.dist, stats.logistic),
    "Gumbel": (pm.Gumbel.dist, stats.gumbel_r),
    "Moyal": (pm.Moyal.dist, stats.moyal),
    "Gamma": (lambda m, b: pm.Gamma.dist(b, 1 / m), lambda m, b: stats.gamma(b, scale=m)),
    "Gamma with a pole": (
        lambda m, b: pm.Gamma.dist(b / 4, 1 / m),
        lambda m, b: stats.gamma(b / 4, scale=m),
    ),
    "InverseGamma": (
        lambda m, b: pm.InverseGamma.dist(2 * b, m),
        lambda m, b: stats.invgamma(2 * b, scale=m),
    ),
    "Weibull": (lambda m, b: pm.Weibull.dist(b, m), lambda m, b: stats.weibull_min(b, scale=m)),
    "Exponential": (
        lambda m, b: pm.Exponential.dist(1 / (m + b)),
        lambda m, b: stats.expon(scale=m + b),
    ),
    "HalfNormal": (
        lambda m, b: pm.HalfNormal.dist(m + b),
        lambda m, b: stats.halfnorm(scale=m + b),
    ),
    "Beta": (pm.Beta.dist, stats.beta),
    "Wald": (lambda m, b: pm.Wald.dist(mu=m, lam=b), lambda m, b: stats.invgauss(m / b, scale=b)),
    "SkewNormal": (
        lambda m, b: pm.SkewNormal.dist(mu=m, sigma=1, alpha=b),
        lambda m, b: stats.skewnorm(b, m),
    ),
    "ExGaussian": (
        lambda m, b: pm.ExGaussian.dist(m, 1, nu=b),
        lambda m, b: stats.exponnorm(b, m),
    ),
    "Rice": (
        lambda m, b: pm.Rice.dist(nu=m, sigma=1 / b),
        lambda m, b: stats.rice(m * b, 0, 1 / b),
    ),
    "TruncatedNormal": (
        lambda m, b: pm.TruncatedNormal.dist(m, b, lower=1),
        lambda m, b: stats.truncnorm((1 - m) / b, np.inf, m, b),
    ),
    "Truncated Gamma": (
        lambda m, b: pm.Truncated.dist(pm.Gamma.dist(b, 1 / m), lower=1),
        lambda m, b: Above(stats.gamma(b, scale=m), 1, b * m * stats.gamma.cdf(1 / m, b + 1)),
    ),
    "Censored Normal": (
        lambda m, b: pm.Censored.dist(pm.Normal.dist(m, b), 1, 5),
        lambda m, b: Clipped(stats.norm(m, b), 1, 5),
    ),
    "Censored Weibull": (
        lambda m, b: pm.Censored.dist(pm.Weibull.dist(b, m), None, 4),
        lambda m, b: Clipped(stats.weibull_min(b, scale=m), -np.inf, 4),
    ),
    "Mixture": (
        lambda m, b: pm.Mixture.dist([0.3, 0.7], [pm.Normal.dist(-b, 1), pm.Gamma.dist(m, 1)]),
        lambda m, b: Mixed(0.3, stats.norm(-b), stats.gamma(m)),
    ),
    "NormalMixture": (
        lambda m, b: pm.NormalMixture.dist([1 / b, 1 - 1 / b], mu=[m, -m], sigma=1),
        lambda m, b: Mixed(1 / b, stats.norm(m), stats.norm(-m)),
    ),
    "HurdleGamma": (
        lambda m, b: pm.HurdleGamma.dist(1 / b, alpha=3, beta=1 / m),
        lambda m, b: Mixed(1 / b, stats.gamma(3, scale=m), ZERO),
    ),
    "CustomDist dist": (lambda m, b: pm.CustomDist.dist(m, b, dist=_shifted), stats.logistic),
    "CustomDist logp": (
        lambda m, b: pm.CustomDist.dist(m, b, logp=_logistic_density),
        stats.logistic,
    ),
    "derived": (
        lambda m, b: pt.exp(pm.Normal.dist(m / 4, 1 / b)),
        lambda m, b: stats.lognorm(1 / b, scale=np.exp(m / 4)),
    ),
}
DISCRETE = {
    "Poisson": (lambda m, b: pm.Poisson.dist(m + b), lambda m, b: stats.poisson(m + b)),
    "Bernoulli": (
        lambda m, b: pm.Bernoulli.dist(logit_p=m - b),
        lambda m, b: stats.bernoulli(expit(m - b)),
    ),
    "Binomial": (
        lambda m, b: pm.Binomial.dist(7, logit_p=m - b),
        lambda m, b: stats.binom(7, expit(m - b)),
    ),
    "NegativeBinomial": (
        lambda m, b: pm.NegativeBinomial.dist(mu=m, alpha=b),
        lambda m, b: stats.nbinom(b, b / (b + m)),
    ),
    "Geometric": (
        lambda m, b: pm.Geometric.dist(1 / (m + b)),
        lambda m, b: stats.geom(1 / (m + b)),
    ),
    "BetaBinomial": (
        lambda m, b: pm.BetaBinomial.dist(alpha=m, beta=b, n=12),
        lambda m, b: stats.betabinom(12, m, b),
    ),
    "Truncated Poisson": (
        lambda m, b: pm.Truncated.dist(pm.Poisson.dist(m + b), lower=1),
        lambda m, b: Above(stats.poisson(m + b), 0),
    ),
    "ZeroInflatedPoisson": (
        lambda m, b: pm.ZeroInflatedPoisson.dist(1 / b, m),
        lambda m, b: Mixed(1 / b, stats.poisson(m), ZERO),
    ),
    "ZeroInflatedNegativeBinomial": (
        lambda m, b: pm.ZeroInflatedNegativeBinomial.dist(0.7, mu=m, alpha=b),
        lambda m, b: Mixed(0.7, stats.nbinom(b, b / (b + m)), ZERO),
    ),
    "HurdlePoisson": (
        lambda m, b: pm.HurdlePoisson.dist(1 / b, m),
        lambda m, b: Mixed(1 / b, Above(stats.poisson(m), 0), ZERO),
    ),
    "OrderedLogistic": (
        lambda m, b: pm.OrderedLogistic.dist(m, pt.stack([b, 4.0])),
        lambda m, b: Ordered(expit(b - m), expit(4 - m)),
    ),
    "OrderedProbit": (
        lambda m, b: pm.OrderedProbit.dist(m, pt.stack([b, 4.0])),
        lambda m, b: Ordered(special.ndtr(b - m), special.ndtr(4 - m)),
    ),
    "Categorical": (
        lambda m, b: pm.Categorical.dist(p=pt.stack([1.0, m, b]) / (1 + m + b)),
        lambda m, b: Ordered(1 / (1 + m + b), (1 + m) / (1 + m + b)),
    ),
}
FAMILIES = CONTINUOUS | DISCRETE
