"""What pmnl assumes of other libraries' private names and inner workings."""

import sys
import threading
from pathlib import Path

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

import pmnl as nl
from pmnl._compat.distributions import HURDLE, default_transform, printed_name
from pmnl.models.operators import plain_operators
from pmnl.parameters.priors import evaluate, family


def test_pymc_gives_each_support_the_transform_that_pmnl_knows_by_name():
    names = {
        "log": pm.Gamma.dist(2, 1),
        "logodds": pm.Beta.dist(2, 1),
        "circular": pm.VonMises.dist(0, 1),
        "simplex": pm.Dirichlet.dist([1, 1]),
        "zerosum": pm.ZeroSumNormal.dist(1, shape=3),
    }
    assert [default_transform(each).name for each in names.values()] == list(names)
    assert default_transform(pm.Normal.dist()) is None
    bounded = pm.Uniform.dist(2, 5)
    ends = default_transform(bounded).args_fn(*bounded.owner.inputs)
    assert list(map(evaluate, ends)) == [2, 5]


def test_pymc_names_the_families_that_pmnl_treats_apart():
    assert printed_name(pm.LogNormal.dist()) == "LogNormal"
    assert printed_name(pm.MvNormal.dist(np.zeros(2), np.eye(2))) == "MultivariateNormal"
    assert family(pm.HurdleGamma.dist(0.5, 2, 1)) == "Hurdle"
    assert isinstance(pm.HurdlePoisson.dist(0.5, 2).owner.op, HURDLE)
    assert family(pm.DiracDelta.dist(0)) == "DiracDelta"
    assert family(pm.Wishart.dist(4, np.eye(2))) == "Wishart"


def test_pytensors_operators_still_need_the_repair():
    x = pt.dscalar()
    assert (x == 1) is False
    assert ((x > 0) + (x > 1)).dtype == "bool"


def test_the_repair_leaves_no_trace_and_reaches_no_other_thread():
    before, x, seen = dict(vars(TensorVariable)), pt.dscalar(), []
    with plain_operators():
        other = threading.Thread(target=lambda: seen.append(x == 1))
        other.start()
        other.join()
        assert isinstance(x == 1, TensorVariable)
    assert seen == [False]
    assert dict(vars(TensorVariable)) == before


def module_function(name, file):
    namespace = {"__name__": name, "__file__": str(file)}
    exec(
        compile("def step(x): return 2.0 * (x == 1) + ((x > 0) + (x > 1))", file, "exec"), namespace
    )
    return namespace["step"]


def test_a_formula_is_one_whatever_its_module_is_called(tmp_path):
    shipped = Path(sys.modules["pmnl"].__file__).parent / "curves" / "steps.py"
    places = {"pmnl.curves.steps": shipped, "pymc": tmp_path / "a.py", "numpy": tmp_path / "b.py"}
    for name, file in places.items():
        step = module_function(name, file)
        model = nl.Model(
            lambda x, a, step=step: {"y": pm.Normal.dist(a + step(x), 1)},
            x=nl.Covariate(),
            a=nl.RealNumber(0.0),
        )
        dm = nl.DataModel(model, {"x": [0, 1, 2], "y": 0.0})
        predicted = nl.fit_model(dm, nl.MLE(), constants={"a": 0.0}).predict()
        assert predicted.estimate.tolist() == [0, 3, 2]
