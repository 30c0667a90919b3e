"""Criteria and a rule of integration from outside the package need no change inside it."""

import pickle
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from pandas.testing import assert_frame_equal
from pytest import approx
from scipy import optimize, stats

import pmnl as nl
from pmnl.estimators.base import Method
from pmnl.estimators.marginal.method import MarginalMethod
from pmnl.estimators.optimiser import minimise
from pmnl.likelihood.criterion import Conditional, Sampled
from pmnl.likelihood.objective import Objective
from pmnl.mixed.integrals import Gaussian, Rule
from pmnl.mixed.marginal import Marginal

GROUPS, EACH, SD = 6, 4, 0.5
_generator = np.random.default_rng(3)
FRAME = pd.DataFrame({"id": np.arange(GROUPS).repeat(EACH), "x": np.tile(range(EACH), GROUPS)})
FRAME["y"] = 2 + _generator.normal(size=GROUPS)[FRAME["id"]] + _generator.normal(0, SD, len(FRAME))
MEANS = FRAME.groupby("id")["y"].mean().to_numpy()


@nl.model
def line(x=nl.Covariate(), a=nl.RealNumber(1.0), b=nl.RealNumber(1.0)):
    return {"y": pm.Normal.dist(a + b * x, SD)}


@nl.model
def one_way(
    mu=nl.RealNumber(1.0),
    omega=nl.RealNumber(1.0, scale="log"),
    u=nl.RandomEffect(lambda omega: pm.Normal.dist(0, omega)),
):
    return {"y": pm.Normal.dist(mu + u, SD)}


class Penalised(Objective):
    def __init__(self, dm, weight, constants=None):
        super().__init__(dm, False, constants)
        self._weight = weight

    is_likelihood = False

    def __call__(self, point, order=2):
        penalty = [(point**2).sum(axis=-1) / 2, point, np.eye(point.shape[-1])]
        plain = super().__call__(point, order)
        return [x + self._weight * y for x, y in zip(plain, penalty, strict=False)]


@dataclass(frozen=True)
class Ridge(Method):
    weight: float

    def estimate(self, dm, start, constants):
        objective = Penalised(dm, self.weight, constants)
        return minimise(objective, objective.starting_point(start))


class Restricted(Marginal):
    """REML for `one_way`, whose mean has the information GROUPS / (omega² + SD² / EACH)."""

    def evaluate(self, point, near):
        found, between = super().evaluate(point, near), np.exp(2 * point[1])
        variance, scores = between + SD**2 / EACH, found.scores.copy()
        scores[-1, 1] -= between / variance
        return replace(found, value=found.value + np.log(GROUPS / variance) / 2, scores=scores)

    def incomparable(self, other):
        return None if isinstance(other, Restricted) else "Only one is a restricted likelihood."


@dataclass(frozen=True, kw_only=True)
class REML(nl.Laplace):
    def criterion(self, dm, constants):
        return Restricted(dm, self.integral(dm), self.priors, constants)


@dataclass(frozen=True)
class Shifted(Rule):
    by: float

    def __call__(self, joint, shared, modes, order=1):
        found = Gaussian()(joint, shared, modes, order)
        return found._replace(values=found.values + np.append(np.full(GROUPS, self.by), 0))


@dataclass(frozen=True, kw_only=True)
class ByShifted(MarginalMethod):
    def integral(self, dm):
        return Shifted(0.01)


@dataclass(frozen=True)
class Pooled(Method):
    """It leaves the effects at their median, so its criterion is no `Marginal`."""

    def estimate(self, dm, start, constants):
        objective = Objective(dm, False, constants)
        return minimise(objective, objective.starting_point(start))


class Normals(Conditional):
    def __init__(self, means, sd, count):
        self.centre, self.sd, self.drift = means, sd, np.zeros((GROUPS, count))

    def roots(self):
        return np.full((1, GROUPS), self.sd)

    def draws(self, generator):
        while True:
            yield generator.normal(self.centre, self.sd)

    def log_likelihood(self, samples, generator):
        return Sampled(-1.0, 0.0, 0)


class GivenEffects(Objective):
    """It brings the effects' moments with it, as a stochastic method would."""

    def __init__(self, *args, means, **kwargs):
        super().__init__(*args, **kwargs)
        self.means = means

    def conditional(self, point):
        return Normals(self.means, 0.25, len(point))


@dataclass(frozen=True)
class TwoStage(Method):
    def estimate(self, dm, start, constants):
        objective = GivenEffects(dm, False, constants, means=MEANS - MEANS.mean())
        return minimise(objective, objective.starting_point(start))


CASES = {
    "ridge": (line, Ridge(30.0), None),
    "restricted": (one_way, REML(), None),
    "rule": (one_way, ByShifted(), None),
    "pooled": (one_way, Pooled(), {"omega": 1.0}),
    "two stage": (one_way, TwoStage(), {"omega": 1.0}),
}


@pytest.fixture(scope="module")
def fits():
    return {
        name: nl.fit_model(nl.DataModel(model, FRAME, "id", "x"), method, constants=constants)
        for name, (model, method, constants) in CASES.items()
    }


def test_a_penalty_gives_ridge_regression(fits):
    fit, design = fits["ridge"], np.column_stack([np.ones(len(FRAME)), FRAME["x"]])
    covariance = np.linalg.inv(design.T @ design / SD**2 + 30 * np.eye(2))
    best, z = covariance @ design.T @ FRAME["y"] / SD**2, stats.norm.ppf(0.975)
    assert list(fit.params.values()) == approx(best)
    assert fit.loglik == approx(stats.norm.logpdf(FRAME["y"], design @ best, SD).sum())
    assert np.isnan(fit.aic)
    assert fit.profile("b").upper == approx(best[1] + z * covariance[1, 1] ** 0.5, rel=1e-4)
    margin = z * np.einsum("ri,ij,rj->r", design, covariance, design) ** 0.5
    assert fit.predict()["lower"].to_numpy() == approx(design @ best - margin, rel=1e-3)


def test_a_restricted_likelihood_gives_the_analysis_of_variance(fits):
    fit, variance = fits["restricted"], MEANS.var(ddof=1)
    assert fit.params["omega"] ** 2 == approx(variance - SD**2 / EACH, rel=1e-4)

    def deviance(omega):
        ratio = variance / (omega**2 + SD**2 / EACH)
        return (GROUPS - 1) * (ratio - 1 - np.log(ratio))

    profile = fit.profile("omega")
    upper = optimize.brentq(lambda omega: deviance(omega) - profile.threshold, variance**0.5, 99)
    assert profile.upper == approx(upper, rel=1e-3)
    with pytest.raises(nl.InputError, match="Only one is a restricted"):
        nl.compare([nl.fit_model(fit.dm, nl.Laplace()), fit])


def test_a_new_rule_is_used_and_named(fits):
    fit = fits["rule"]
    plain = nl.fit_model(fit.dm, nl.Laplace())
    assert fit.loglik == approx(plain.loglik - 0.01 * GROUPS)
    with pytest.raises(nl.InputError, match="by Laplace and the other by Shifted"):
        nl.compare([plain, fit])


def test_a_criterion_that_says_nothing_of_the_effects_has_them_at_their_modes(fits):
    table, kept = fits["pooled"].random_effects["u"], 1 / (1 + SD**2 / EACH)
    assert table["estimate"].to_numpy() == approx(kept * (MEANS - MEANS.mean()))
    assert table["sd"].to_numpy() == approx((1 - kept) ** 0.5)


def test_the_sandwich_of_a_pooled_mean_is_the_error_of_the_groups_means(fits):
    assert fits["pooled"].sandwich_se["mu"] == approx(stats.sem(MEANS))


def test_a_criterion_may_give_the_effects_itself(fits):
    fit = fits["two stage"]
    assert fit.random_effects["u"]["sd"].to_numpy() == approx(0.25)
    assert fit.predict()["estimate"].to_numpy() == approx(MEANS.repeat(EACH))


@pytest.mark.parametrize("name", CASES)
def test_it_is_the_same_fit_after_saving_and_pickling(fits, name, tmp_path):
    fit = fits[name]
    fit.save(tmp_path / "fit.nc")
    first, point = next(iter(fit.params)), fit.estimate.point + 0.1
    for again in (nl.load_fit(tmp_path / "fit.nc", fit.dm.model), pickle.loads(pickle.dumps(fit))):
        assert type(again.estimate.objective) is type(fit.estimate.objective)
        assert again.estimate.objective(point, 0) == approx(fit.estimate.objective(point, 0))
        assert again.converged and again.method == fit.method
        assert again.profile(first).lower == approx(fit.profile(first).lower)
        for ask in ("predict", "residuals"):
            assert_frame_equal(getattr(again, ask)(), getattr(fit, ask)())
        assert_frame_equal(again.simulate(1), fit.simulate(1))
        assert again.findings == fit.findings
    drawn = [nl.plot_fits(each).axes[0].lines for each in (again, fit)]
    assert len(drawn[0]) > 0
    for ours, theirs in zip(*drawn, strict=True):
        assert ours.get_xydata() == approx(theirs.get_xydata())


def test_using_a_fit_does_not_change_its_criterion(fits):
    criterion, point = fits["rule"].estimate.objective, fits["rule"].estimate.point
    before = criterion(point + 0.3)
    for shift in (2.0, -1.0, 1e-3):
        criterion(point + shift)
    for now, was in zip(criterion(point + 0.3), before, strict=True):
        np.testing.assert_array_equal(now, was)


def test_a_criterion_that_cannot_be_saved_is_refused(fits, tmp_path):
    found = fits["ridge"].estimate
    odd = replace(found, objective=Penalised(found.objective.dm, weight=abs))
    with pytest.raises(nl.InputError, match="its criterion is of type builtin_function"):
        replace(fits["ridge"], estimate=odd).save(tmp_path / "fit.nc")
