"""Column names in another letter case, and frames from other libraries."""

import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pymc as pm
import pytest
from cases import fit, growth
from pytest import approx

import pmnl as nl

ORANGE = nl.datasets.orange()
LOUD = ORANGE.set_axis(["TREE", " Age", "CIRCUMFERENCE"], axis=1)


@pytest.fixture(scope="module")
def plain():
    return nl.fit_model(nl.DataModel(growth, ORANGE, "Tree", "age"), nl.MLE())


def test_names_in_another_case_fit_predict_simulate_and_plot(plain):
    dm = pickle.loads(pickle.dumps(nl.DataModel(growth, LOUD, "Tree", "age")))
    found = nl.fit_model(dm, nl.MLE())
    assert found.loglik == approx(-158.398712721917)
    assert (dm.primary_id, dm.time_col) == ("TREE", " Age")
    assert "'age' is ' Age'" in dm.summary().facts["columns matched"]
    expected = plain.predict().to_numpy()
    for frame in (None, ORANGE, LOUD, LOUD.assign(**{" Age": 0, "age": ORANGE.age})):
        assert found.predict(frame, outcome="CIRCUMFERENCE").to_numpy() == approx(expected)
    drawn = dm.simulate(random_seed=1)
    assert drawn.equals(plain.dm.simulate(random_seed=1).set_axis(LOUD.columns, axis=1))
    ours, theirs = (nl.plot_fits(f, x="age").axes[0].lines for f in (found, plain))
    for a, b in zip(ours, theirs, strict=True):
        assert a.get_xydata() == approx(b.get_xydata())


def test_two_inexact_matches_are_named():
    with pytest.raises(nl.DataError, match="' Age', 'AGE' could be the column 'age'"):
        nl.DataModel(growth, LOUD.assign(AGE=1))


def test_t_never_stands_in_for_capital_t():
    frame = pd.DataFrame({"t": [1.0, 2, 3], "T": [5.0, 3, 9], "y": [10.0, 6, 18]})
    b = nl.RealNumber(1.0)
    both = nl.Model(
        lambda t, T, b: {"y": pm.Normal.dist(b * T + t, 1)}, t=nl.Covariate(), T=nl.Covariate(), b=b
    )
    with pytest.raises(nl.DataError, match="Both 't' and 'T' would read"):
        nl.DataModel(both, frame[["t", "y"]])
    found = fit(
        nl.Model(lambda T, b: {"y": pm.Normal.dist(b * T, 1)}, T=nl.Covariate(), b=b), frame
    )
    assert found.params["b"] == approx(2)
    for call in (found.predict, found.dm.with_data):
        with pytest.raises(nl.DataError, match="no column 'T'"):
            call(frame[["t", "y"]])
    with pytest.raises(nl.DataError, match="no column 'T', and 't' is the time"):
        nl.DataModel(found.dm.model, frame[["t", "y"]], time_col="t")
    with pytest.raises(nl.DataError, match="Both 't' and 'T' would read"):
        nl.DataModel(nl.Model(lambda b: {"T": pm.Normal.dist(b, 1)}, b=b), frame[["t"]], None, "t")


def test_an_ode_knows_its_time_and_covariates_in_any_case():
    @nl.model
    def ramp(time=nl.Covariate(), wt=nl.Covariate(), b=nl.RealNumber(1.0)):
        x = nl.ode(lambda t, a: {"a": b * wt * time}, initial={"a": 0.0})
        return {"dv": pm.Normal.dist(x.a, 1)}

    frame = pd.DataFrame({"ID": 1, "Time": [0.0, 1, 2], "amt": [5, 0, 0], "WT": 2.0})
    frame["DV"] = 5 + 3 * frame.Time**2
    found = nl.fit_model(nl.DataModel(ramp, frame, "id", "TIME"), nl.MLE())
    assert found.params["b"] == approx(3, rel=1e-4)
    new = found.predict({"Id": [1], "tIME": [4.0], "Wt": [4.0]})
    assert new.estimate.item() == approx(5 + 6 * 16, rel=1e-4)


def test_effects_by_one_column_share_their_levels():
    model = nl.Model(
        lambda u, v, age: {"circumference": pm.Normal.dist(u + v * age, 10)},
        u=nl.RandomEffect(lambda: pm.Normal.dist(0, 20)),
        v=nl.RandomEffect(lambda s: pm.Normal.dist(0, s), column="tree"),
        s=nl.RealNumber(0.1, scale="log"),
        age=nl.Covariate(),
    )
    (group,) = nl.DataModel(model, LOUD, "Tree").effects.groups
    assert group.grouping.columns == ("TREE",)
    assert len(group.effects) == 2


TEXT = ORANGE.astype({"Tree": str})
POLARS = pl.from_pandas(TEXT)
DECIMALS = TEXT.assign(age=[Decimal(int(age)) for age in ORANGE.age])
CODED = POLARS.cast({"Tree": pl.Categorical}).to_arrow()
FOREIGN = {
    "polars": POLARS,
    "categorical": POLARS.cast({"Tree": pl.Categorical, "age": pl.Float32}),
    "enum": POLARS.cast({"Tree": pl.Enum(list("654321")), "age": pl.Decimal(10, 2)}),
    "arrow": pa.table(TEXT),
    "batch": pa.record_batch(TEXT),
    "nullable": TEXT.convert_dtypes(),
    "arrow-backed": TEXT.convert_dtypes(dtype_backend="pyarrow"),
    "arrow-backed codes": CODED.to_pandas(types_mapper=pd.ArrowDtype),
    "decimal": DECIMALS,
    "arrow-backed decimal": pa.table(DECIMALS).to_pandas(types_mapper=pd.ArrowDtype),
}


@pytest.mark.parametrize("frame", FOREIGN.values(), ids=FOREIGN)
def test_a_frame_from_elsewhere_gives_the_same_fit(frame, plain):
    found = nl.fit_model(nl.DataModel(growth, frame, "Tree", "age"), nl.MLE())
    assert found.loglik == approx(plain.loglik, rel=1e-12)
    assert found.dm.individuals == list("12345")
    assert plain.predict(frame).to_numpy() == approx(plain.predict().to_numpy())
    drawn = found.dm.simulate(random_seed=0).circumference
    assert list(drawn) == approx(list(plain.dm.simulate(random_seed=0).circumference))


def test_gaps_in_a_polars_frame_neither_count_nor_merge_long_ids():
    ids = [2**60, 2**60 + 1, None]
    frame = pl.DataFrame({"Tree": ids, "age": [1, 2, None], "circumference": [1.0, np.nan, None]})
    dm = nl.DataModel(growth, frame, "Tree")
    assert (dm.individuals, dm.nobs) == (ids[:2], 1)


@pytest.mark.parametrize(
    ("data", "message"),
    [(POLARS.lazy(), r"\.collect\(\)"), (POLARS["age"], "not a table"), ("a.csv", "read_table")],
    ids=["lazy", "series", "path"],
)
def test_what_is_not_a_table_is_refused(data, message):
    with pytest.raises(nl.DataError, match=message):
        nl.DataModel(growth, data)
