"""Three published analyses, from the file to the figures that R gives for them."""

import numpy as np
import pymc as pm
import pytest
from cases import DATA, load
from oracles import ratio_level
from scipy.stats import chi2

import pmnl as nl


def read(name):
    """A case's table as a user reads it, and other programs' fits to it."""
    return nl.read_table(DATA / name / "data.csv"), load(name)[1]["fits"]


def assert_close(found, expected, rel):
    assert {name: float(found[name]) for name in expected} == pytest.approx(expected, rel=rel)


def assert_ends(fit, method, expected, rel, level=0.95):
    found = fit.conf_int(list(expected), level, method=method)[["lower", "upper"]]
    np.testing.assert_allclose(found, list(expected.values()), rtol=rel)


@nl.model
def enzyme(
    conc=nl.Covariate(),
    state=nl.Covariate(levels=["untreated", "treated"]),
    Vm=nl.RealNumber(200.0),
    d=nl.RealNumber(0.0),
    K=nl.RealNumber(0.1, scale="log"),
    sigma=nl.RealNumber(10.0, scale="log"),
):
    return {"rate": pm.Normal.dist((Vm + d * (state == "treated")) * conc / (K + conc), sigma)}


def test_puromycin_treated_alone_matches_nls():
    frame, fits = read("puromycin")
    dm = nl.DataModel(enzyme, frame[frame["state"] == "treated"])
    fit = nl.fit_model(dm, nl.MLE(), constants={"d": 0.0})
    assert_close(fit.params, fits["nls_treated"]["estimates"], 1e-6)
    assert fit.loglik == pytest.approx(fits["nls_treated"]["loglik"], abs=1e-6)


def test_puromycin_shift_matches_nls():
    frame, fits = read("puromycin")
    dm, nls = nl.DataModel(enzyme, frame), fits["nls"]
    fit = nl.fit_model(dm, nl.MLE())
    sigma = nls["residual_sd"] * np.sqrt(nls["residual_df"] / len(frame))
    assert_close(fit.params, nls["estimates"] | {"sigma": sigma}, 1e-6)
    # R interpolates its profile by a spline.
    assert_ends(fit, "profile", nls["profile"], 1e-4, ratio_level(23, 3))

    pooled = nl.fit_model(dm, nl.MLE(), constants={"d": 0.0})
    test = nl.compare({"pooled": pooled, "shift": fit}).tests.loc["shift"]
    ratio = 2 * (nls["loglik"] - fits["nls_pooled"]["loglik"])
    assert_close(test, {"LR": ratio, "df": 1, "p": chi2.sf(ratio, 1)}, 1e-5)


@nl.model
def pine(
    age=nl.Covariate(),
    Asym=nl.RealNumber(103.0),
    R0=nl.RealNumber(-8.5),
    lrc=nl.RealNumber(-3.3),
    omega=nl.RealNumber(1.0, scale="log"),
    sigma=nl.RealNumber(1.0, scale="log"),
    eta=nl.RandomEffect(lambda omega: pm.Normal.dist(0, omega)),
):
    limit = Asym + eta
    return {"height": pm.Normal.dist(limit + (R0 - limit) * np.exp(-np.exp(lrc) * age), sigma)}


@pytest.mark.parametrize("method", [nl.Laplace, nl.FOCEI, nl.GHQuadrature])
def test_loblolly_matches_nlmer_and_the_exact_likelihood(method):
    """The mean is linear in the effect, so every method is exact."""
    frame, fits = read("loblolly")
    fit = nl.fit_model(nl.DataModel(pine, frame, primary_id="Seed", time_col="age"), method())
    exact, nlmer = fits["exact"], fits["nlmer"]
    assert_close(fit.params, exact["estimates"], 1e-5)
    assert_close(fit.se, exact["se"], 1e-3)
    assert fit.loglik == pytest.approx(exact["loglik"], abs=1e-6)
    assert_close(fit.params, nlmer["estimates"], 1e-4)
    assert_close(fit.random_effects["eta"]["estimate"].rename(str), nlmer["effects"], 1e-4)


@nl.model
def damage(
    hieffusn=nl.Covariate(),
    ollwsdrt=nl.Covariate(),
    q=nl.RealVector([0.1, 0.1, 0.1], scale="log"),
    effusion=nl.RealNumber(1.0, scale="log"),
    esr=nl.RealVector([1.0, 1.0], scale="log"),
):
    a, b, c = q * effusion**hieffusn * esr[[0, 0, 1]] ** ollwsdrt
    rates = [[0, a, 0, 0], [0, 0, b, 0], [0, 0, 0, c], [0, 0, 0, 0]]
    return {"state": nl.ContinuousTimeMarkovChain(rates, states=[1, 2, 3, 4])}


def test_psoriatic_arthritis_matches_msm(tmp_path):
    frame, fits = read("psor")
    layout, msm = {"primary_id": "ptnum", "time_col": "months"}, fits["msm"]
    with pytest.raises(nl.DataError, match="'ollwsdrt' is empty for ptnum 20"):
        nl.DataModel(damage, frame, **layout)  # msm drops these rows
    fit = nl.fit_model(nl.DataModel(damage, frame.dropna(), **layout), nl.MLE())
    assert fit.loglik == pytest.approx(msm["loglik"], abs=1e-6)
    assert_close(fit.params, msm["estimates"], 1e-4)
    assert_ends(fit, "wald", msm["wald"], 1e-4)

    fit.save(tmp_path / "psor.nc")
    patient = {"ptnum": [0, 0], "months": [0, 10], "state": [1, None]}
    patient |= {"hieffusn": [0, 0], "ollwsdrt": [0, 0]}
    found = nl.load_fit(tmp_path / "psor.nc", damage).state_probabilities(patient).iloc[1]
    np.testing.assert_allclose(found, msm["from_state_1_after_10"], rtol=1e-4)


def test_a_small_spread_of_correlated_effects_has_a_lower_end():
    def two_effects(
        age=nl.Covariate(),
        Asym=nl.RealNumber(103.0),
        R0=nl.RealNumber(-8.5),
        lrc=nl.RealNumber(-3.3),
        omega=nl.RealPSDMatrix(np.eye(2)),
        sigma=nl.RealNumber(1.0, scale="log"),
        eta=nl.RandomEffect(lambda omega: pm.MvNormal.dist(np.zeros(2), omega)),
    ):
        top = Asym + eta[0]
        mean = top + (R0 - top) * np.exp(-np.exp(lrc + eta[1]) * age)
        return {"height": pm.Normal.dist(mean, sigma)}

    dm = nl.DataModel(nl.model(two_effects), read("loblolly")[0], "Seed", "age")
    end = nl.fit_model(dm, nl.Laplace()).conf_int("eta_sd[1]").iloc[0]
    assert end["lower_status"] == "closed"
    assert 0.015 < end["lower"] < 0.02  # bracketed by fits with that SD held
