"""Each kind of outcome's distribution function at its observations, one observation at a time.

Each observation is taken given those before it in its vector or its chain (Rosenblatt 1952), which
makes the results independent.
"""

from typing import Any, NamedTuple

import numpy as np

from pmnl.backend.derivatives import gradient
from pmnl.backend.expressions import PARAMETER, variables
from pmnl.errors import ModelError
from pmnl.likelihood import tails
from pmnl.likelihood.data_model import DataModel
from pmnl.likelihood.law import Law
from pmnl.likelihood.states import States
from pmnl.models.chain import ChainOutcome
from pmnl.models.outcome import Outcome

_RANKED_AMONG = 2000  # simulations, over all scenarios
_NUMBERS_AT_ONCE = 2**21


class Observed(NamedTuple):
    """Some observations. `values` and `chance`, a uniform number each, are (columns, rows)."""

    rows: np.ndarray
    values: np.ndarray
    censoring: np.ndarray
    chance: np.ndarray

    def part(self, chosen: Any) -> "Observed":
        return Observed(*(entry[..., chosen] for entry in self))


class Transformed(NamedTuple):
    """`tails` is (2, columns, scenarios, rows). `given` is the log-density of what came before."""

    tails: np.ndarray
    given: Any = 0.0


def _whitened(offsets: np.ndarray, root: np.ndarray) -> np.ndarray:
    """Solve triangular systems whose axes come first."""
    scores = np.empty(offsets.shape)
    for k in range(len(scores)):
        scores[k] = (offsets[k] - (root[k, :k] * scores[:k]).sum(axis=0)) / root[k, k]
    return scores


def _earlier(each: np.ndarray) -> np.ndarray:
    """Sums over the columns before each."""
    return np.concatenate([np.zeros_like(each[:1]), np.cumsum(each[:-1], axis=0)])


def _cholesky(matrices: np.ndarray) -> np.ndarray:
    return np.moveaxis(
        np.linalg.cholesky(np.moveaxis(matrices, (0, 1), (-2, -1))), (-2, -1), (0, 1)
    )


def _diagonal(root: np.ndarray) -> np.ndarray:
    return np.einsum("kk...->k...", root)


def _arguments(law: Law, natural: np.ndarray) -> list[np.ndarray]:
    node = law.outcome.distribution.owner
    arrays = [law.outcome.graph.lower(argument) for argument in node.op.dist_params(node)]
    batch = (natural.shape[1], len(law.rows))
    return [law.evaluate(tuple(a.flat), natural).reshape(*a.shape, *batch) for a in arrays]


def _normal(law: Law, natural: np.ndarray, seen: Observed, marginal: bool) -> Transformed:
    expressions, width, graph = law.outcome.gaussian() or (), len(seen.values), law.outcome.graph
    centre, root = np.split(law.evaluate(expressions, natural), [width])
    root = root.reshape(width, width, *root.shape[1:])
    if marginal:
        own = variables(PARAMETER, graph.size - graph.fixed.size, graph.fixed.size)
        slopes = tuple(x for mean in expressions[:width] for x in gradient(mean, own))
        loadings = law.evaluate(slopes, natural).reshape(width, -1, *root.shape[2:])
        both = np.concatenate([root, loadings], axis=1)
        root = _cholesky(np.einsum("ik...,jk...->ij...", both, both))
    values = np.log(seen.values) if law.outcome.family == "LogNormal" else seen.values
    scores = _whitened(values[:, None] - centre, root)
    at = tails.normal_tails(scores)
    given = _earlier(-(scores**2) / 2 - np.log(_diagonal(root))) if width > 1 else 0.0
    return Transformed(tails.randomised(at, at, seen.censoring, seen.chance[:, None]), given)


def _student(law: Law, natural: np.ndarray, seen: Observed) -> Transformed:
    from scipy import stats

    freedom, centre, scale = _arguments(law, natural)
    scores = _whitened(seen.values[:, None] - centre, root := _cholesky(scale))
    left = freedom + np.arange(len(scores))[:, None, None]
    each = stats.t(left, scale=np.sqrt((freedom + _earlier(scores**2)) / left))
    given = _earlier(each.logpdf(scores) - np.log(_diagonal(root)))
    return Transformed(np.array([each.logcdf(scores), each.logsf(scores)]), given)


def _multinomial(law: Law, natural: np.ndarray, seen: Observed) -> Transformed:
    from scipy import stats

    (trials, chances), counts = _arguments(law, natural), seen.values[:, None]
    rest = np.cumsum(chances[::-1], axis=0)[::-1]
    each = stats.binom(trials - _earlier(counts), np.nan_to_num(chances / rest))
    low, high = (np.array([each.logcdf(y), each.logsf(y)]) for y in (counts - 1, counts))
    return Transformed(
        tails.between(low, high, seen.chance[:, None]), _earlier(each.logpmf(counts))
    )


def _dirichlet(law: Law, natural: np.ndarray, seen: Observed) -> Transformed:
    from scipy import stats

    (weights,), shares = _arguments(law, natural), seen.values[:, None]
    later = _earlier(weights[::-1])[::-1]
    each = stats.beta(weights, later, scale=1 - _earlier(shares))
    found = np.array([each.logcdf(shares), each.logsf(shares)])
    found[:, -1] = np.log([seen.chance[-1], 1 - seen.chance[-1]])[:, None]  # the rest fix it
    return Transformed(found, _earlier(each.logpdf(shares)))


_CONDITIONALS = {"MvStudentT": _student, "Multinomial": _multinomial, "Dirichlet": _dirichlet}


def _ranked(law: Law, natural: np.ndarray, seen: Observed, scenarios: int) -> Transformed:
    """Each column's rank among simulations, which leaves the columns dependent."""
    if not law.can_draw:
        raise ModelError(
            f"{law.outcome.name!r} has no residuals, since it is multivariate and cannot be "
            "simulated. Give its CustomDist `random=` or `dist=`."
        )
    generator = np.random.default_rng(natural.view(np.uint64)[:, 0, 0])
    count, values = -(-_RANKED_AMONG // scenarios), seen.values[:, None]
    sums = np.zeros((2, len(values), natural.shape[1], len(law.rows)))
    step = max(1, _NUMBERS_AT_ONCE // sums.size)
    for start in range(0, count, step):
        drawn = law.draw(np.repeat(natural[:, None], min(step, count - start), axis=1), generator)
        sums += (drawn < values[:, None]).sum(axis=1), (drawn > values[:, None]).sum(axis=1)
    # The observation counts as one more draw, so that its rank is exactly uniform.
    tied = count - sums.sum(axis=0) + 1 / scenarios
    shares = np.array([seen.chance, 1 - seen.chance])[:, :, None]
    return Transformed(np.log((sums + shares * tied) / (count + 1 / scenarios)))


class Transform:
    """An outcome's tails at some observations, under batches of scenarios.

    A `thorough` one integrates far tails. A `marginal` one adds the variance of the random effects,
    which must enter a normal's mean linearly. `scenarios` is their number over all batches.
    """

    def __init__(
        self,
        dm: DataModel,
        outcome: Outcome,
        seen: Observed,
        scenarios: int,
        thorough: bool,
        marginal: bool = False,
    ):
        self.seen, self.scenarios, self.thorough, self.marginal = (
            seen,
            scenarios,
            thorough,
            marginal,
        )
        self.whole = Law(dm, outcome, seen.rows)
        self.law = Law(dm, tails.before_censoring(outcome), seen.rows)

    @np.errstate(all="ignore")
    def __call__(self, natural: np.ndarray) -> Transformed:
        law, seen, outcome = self.law, self.seen, self.law.outcome
        own = self.whole.censoring(natural, seen.values[0])
        seen = seen._replace(censoring=np.where(seen.censoring, seen.censoring, own))
        if outcome.gaussian() is not None:
            return _normal(law, natural, seen, self.marginal)
        if not outcome.value.ndim:
            low, high = tails.around(law, natural, seen.values[0], self.thorough)
            return Transformed(tails.randomised(low, high, seen.censoring, seen.chance)[:, None])
        exact = _CONDITIONALS.get(outcome.family)
        return exact(law, natural, seen) if exact else _ranked(law, natural, seen, self.scenarios)


class ChainTransform:
    """The emissions' tails, mixed as the individual's earlier rows forecast the state."""

    def __init__(
        self, dm: DataModel, outcome: ChainOutcome, seen: Observed, scenarios: int, thorough: bool
    ):
        self.term = dm.whole_chain(outcome)
        self.emissions = [Transform(dm, e, seen, scenarios, thorough) for e in outcome.emissions]
        places = np.zeros(dm.table.rows, int)
        places[self.term.rows] = np.arange(len(self.term.rows))
        self.places = places[seen.rows]

    @np.errstate(all="ignore")
    def __call__(self, natural: np.ndarray) -> Transformed:
        each = (States(self.term, point).forecasts() for point in natural.swapaxes(0, 1))
        forecasts, before = (np.array(part)[:, self.places] for part in zip(*each, strict=True))
        found = [emission(natural) for emission in self.emissions]
        weights = np.array([(forecasts[..., k] + f.given) for k, f in enumerate(found)])
        weights = weights.reshape(len(found), 1, -1, *before.shape)
        total = np.logaddexp.reduce(weights)
        mixed = np.logaddexp.reduce(weights + np.array([f.tails for f in found])) - total
        return Transformed(mixed, before + total[0])
