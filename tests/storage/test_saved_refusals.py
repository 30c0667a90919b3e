"""`load_fit` tells another model from the same one, and a saved fit from any other file."""

import h5py
import numpy as np
import pymc as pm
import pytest
from cases import growth, orange
from mixed_cases import grouped, one_way

import pmnl as nl
from pmnl.storage.saving import FORMAT

exp, normal = pm.math.exp, pm.Normal.dist


@pytest.fixture(scope="module", params=["MLE", "MCMC"])
def saved(request, orange_fits, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "fit.nc"
    orange_fits[request.param].save(path)
    return path


def variant(curve=lambda a, z: a / (1 + exp(-z)), law=normal, more=lambda mu: {"mu": mu}):
    def renamed(age, a, k, t0, sigma):
        mu = curve(a, k * age - k * t0)
        return {"circumference": law(mu, sigma), **more(mu)}

    return nl.Model(renamed, **growth.declarations)


@pytest.mark.parametrize(
    "model",
    [
        lambda: variant(lambda a, z: pm.math.sigmoid(z) * a),
        lambda: variant(more=lambda mu: {"mu": mu, "twice": 2 * mu}),
        lambda: growth.replace(a=nl.RealNumber(7.0, prior=normal(100, tau=1 / 900))),
    ],
    ids=["rewritten", "a further quantity", "another initial value"],
)
def test_an_equal_model_is_accepted(saved, model):
    assert nl.load_fit(saved, model()).params == nl.load_fit(saved, growth).params


def a_with(**options):
    return growth.replace(a=nl.RealNumber(100.0, **{"prior": normal(100, 30)} | options))


DIFFERENT = {
    "log-likelihood of 'circumference' is -": lambda: variant(lambda a, z: a / (1.00001 + exp(-z))),
    "quantity 'mu' has other values": lambda: variant(more=lambda mu: {"mu": mu + 1e-4}),
    "lacks the quantity 'mu'": lambda: variant(more=lambda mu: {}),
    "family 'Laplace', and had 'Normal'": lambda: variant(law=pm.Laplace.dist),
    "log-prior of 'a' is -": lambda: a_with(prior=normal(100, 30.001)),
    "'a' has prior 'none'": lambda: a_with(prior=None),
    "'a' has scale 'log', and had 'identity'": lambda: a_with(scale="log"),
    r"'a' has bounds \[-inf, 1000000.0\]": lambda: a_with(upper=1e6),
    "lacks the parameter 'a'. It adds the parameter 'A'": lambda: a_with(name="A"),
    "no column 'days'": lambda: growth.replace(age=nl.Covariate("days")),
    "log-likelihood of 'circumference'": lambda: growth.replace(age=nl.Covariate("Tree")),
}


@pytest.mark.parametrize("message", DIFFERENT)
def test_another_model_is_refused(saved, message):
    with pytest.raises(nl.ModelError, match=f"not the model 'growth'.*{message}"):
        nl.load_fit(saved, DIFFERENT[message]())


def test_another_random_effect_is_refused(tmp_path):
    nl.fit_model(nl.DataModel(one_way(), grouped()), nl.Laplace()).save(tmp_path / "fit.nc")
    wider = nl.RandomEffect(lambda omega: normal(0, omega**2), "id")
    with pytest.raises(nl.ModelError, match="distribution of 'u'"):
        nl.load_fit(tmp_path / "fit.nc", one_way(u=wider))
    with pytest.raises(nl.ModelError, match=r"column \['rater'\], and had \['id'\]"):
        nl.load_fit(tmp_path / "fit.nc", one_way(column="rater"))


def test_a_censoring_limit_counts_though_no_row_reaches_it(tmp_path):
    def capped(upper):
        return variant(law=lambda mu, sigma: pm.Censored.dist(normal(mu, sigma), None, upper))

    nl.fit_model(orange(capped(400.0)), nl.MLE()).save(tmp_path / "fit.nc")
    with pytest.raises(nl.ModelError, match="censoring limit of 'circumference'"):
        nl.load_fit(tmp_path / "fit.nc", capped(500.0))


def test_rounding_in_a_nearly_exact_fit_is_no_difference(tmp_path):
    truth = {"a": 200.0, "k": 0.003, "t0": 700.0, "sigma": 1e-9}
    dm = orange(frame=orange().simulate(truth, random_seed=0))
    nl.fit_model(dm, nl.MLE(), constants=truth).save(tmp_path / "fit.nc")
    assert nl.load_fit(tmp_path / "fit.nc", variant(lambda a, z: a * pm.math.sigmoid(z))).converged


def test_files_that_are_not_saved_fits(saved, orange_fits, tmp_path):
    whole, path = saved.read_bytes(), tmp_path / "other.nc"
    with h5py.File(saved) as file:
        at = file["pmnl/arrays"].id.get_chunk_info(0).byte_offset + 40
    damaged = whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]
    cut = [whole[:size] for size in np.linspace(0, len(whole) - 1, 12).astype(int)]
    for content in [b"a,b\n1,2\n", bytes(orange_fits["MLE"].idata.to_netcdf()), damaged, *cut]:
        path.write_bytes(content)
        with pytest.raises(nl.InputError, match=r"other\.nc is not a fit .* cut short"):
            nl.load_fit(path, growth)
    for place, reason in [(tmp_path / "none.nc", "No such file"), (tmp_path, "Is a directory")]:
        with pytest.raises(nl.InputError, match=f"Cannot read .*{reason}"):
            nl.load_fit(place, growth)
    with pytest.raises(nl.InputError, match="must be the Model"):
        nl.load_fit(saved, orange())


def test_a_newer_format_is_refused(saved, tmp_path):
    (path := tmp_path / "new.nc").write_bytes(saved.read_bytes())
    with h5py.File(path, "r+") as file:
        file["pmnl"].attrs["format"] = FORMAT + 1
    with pytest.raises(nl.InputError, match=rf"has format {FORMAT + 1}.*Upgrade pmnl"):
        nl.load_fit(path, growth)


def test_a_failed_save_leaves_what_was_there(orange_fits, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    with pytest.raises(nl.InputError, match="Cannot write"):
        orange_fits["MLE"].save(tmp_path / "no folder" / "fit.nc")
    (path := tmp_path / "fit.nc").write_text("old")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(nl.InputError, match="No space left"):
        orange_fits["MLE"].save(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
