"""Dates as time, and what `DataModel` makes of a table that was read from a file."""

from datetime import date, datetime

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from cases import line
from pytest import approx

import pmnl as nl

DAYS = [datetime(2020, 3, 1), datetime(2020, 2, 28), datetime(2020, 5, 2), datetime(2021, 3, 1)]


@pytest.fixture
def read(tmp_path):
    def read(dates, **options):
        frame = pd.DataFrame({"ID": list("aabb")[: len(dates)], "Date": dates, "y": 1.5})
        frame.to_csv(tmp_path / "data.csv", index=False)
        return nl.read_table(tmp_path / "data.csv", **{"time": "date", "unit": "day", **options})

    return read


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%m/%d/%Y %H:%M", "%d %b %Y", "%B %d, %Y", "%d%b%Y"],
)
def test_spellings_with_one_reading(read, form):
    frame = read([day.strftime(form) for day in DAYS], origin="2020-03-01")
    assert list(frame.Date) == [0, -2, 62, 365]
    assert frame.attrs["time"] == {"column": "Date", "unit": "day", "origin": "2020-03-01"}


@pytest.mark.parametrize(("am", "pm"), [(" AM", " PM"), (" am", " pm"), ("am", "pm")])
def test_a_clock_of_twelve_hours(read, am, pm):
    for times, hours in [(["12:30", "1:30"], [12.5, 13.5]), (["1:00", "12:00"], [13, 12])]:
        dates = [f"1/13/2020 {time}{pm}" for time in times]
        assert list(read(dates, unit="hour", origin="2020-01-13").Date) == hours
    assert list(read([f"1/13/2020 12:00{am}", f"1/13/2020 1:00{pm}"], unit="hour").Date) == [0, 13]
    with pytest.raises(nl.DataError, match="no date"):
        read(["1/13/2020 12:30 p.m.", "1/13/2020 1:30 p.m."])


def test_units_and_origins(read):
    assert list(read(DAYS, unit="hours").Date) == [48, 0, 64 * 24, 367 * 24]
    assert read(DAYS, origin="first").attrs["time"]["origin"] == "2020-02-28"
    assert read(DAYS, unit="year", origin=date(2020, 3, 1)).Date[3] == approx(365 / 365.25)
    assert list(read(DAYS, origin_by="id").Date) == [2, 0, 0, 303]
    gaps = read(["2020-03-01", "NA", "2020-03-01 18:00", "."]).Date
    assert list(gaps) == approx([0, np.nan, 0.75, np.nan], nan_ok=True)
    summer = ["2024-03-31T00:00+01:00", "2024-03-31T12:00+02:00"]
    assert list(read(summer, unit="hour").Date) == [0, 11]


def test_the_order_of_day_and_month_is_never_guessed(read):
    dates = ["01/01/2024", "01/02/2024"]
    with pytest.raises(nl.DataError, match=r"Line 3 .*'01/02/2024'.*dayfirst="):
        read(dates)
    assert [read(dates, dayfirst=first).Date[1] for first in (True, False)] == [31, 1]
    assert read(["01/01/24", "01/02/24"], date_format="%d/%m/%y").Date[1] == 31


@pytest.mark.parametrize(
    ("dates", "options", "message"),
    [
        (["13/01/2024", "14/01/2024", "01/15/2024"], {}, "Line 4 .*'01/15/2024'"),
        (["01/02/2024", "13/01/2024"], {"dayfirst": False}, "Line 3"),
        (["01/02/24"], {}, "`date_format=`"),
        (["2024-02-28", "2024-02-30"], {}, "Line 3"),
        (["2024-02-28", "today"], {}, "Line 3"),
        (["2024-02-28", "2024-03"], {}, "Line 3"),
        ([2020, 2021], {}, "Leave out `time=`"),
        (["12:30"], {}, "hours or minutes"),
        (["2024-01-01 10:00Z", "2024-01-01 11:00"], {}, "Line 3 .*time zone"),
        (["2024-01-01 10:00Z"], {"origin": "2024-01-01"}, "time zone"),
        (DAYS, {"unit": None}, "needs a `unit`"),
        (DAYS, {"origin": "01/02/2020"}, "`origin` is"),
        (DAYS, {"origin": "2020-01-01", "origin_by": "ID"}, "`origin_by` needs"),
        (DAYS, {"date_format": "%Q"}, "cannot be used"),
        (DAYS, {"time": "dates"}, "Did you mean 'Date'"),
    ],
)
def test_bad_dates_are_named(read, dates, options, message):
    with pytest.raises(nl.InputError, match=message):
        read(dates, **options)


def test_dates_in_a_workbook(tmp_path):
    path = tmp_path / "book.xlsx"
    pd.DataFrame({"t": [DAYS[0], datetime(2020, 3, 2, 6)], "y": 1}).to_excel(path, index=False)
    assert list(nl.read_table(path, time="t", unit="day").t) == [0, 1.25]


@pytest.mark.parametrize("x", [DAYS, [day.date() for day in DAYS], ["01/02/2024"] * 4])
def test_dates_that_reach_a_model_point_to_the_reader(x):
    with pytest.raises(nl.DataError, match=r"nl.read_table\(path, time='x', unit="):
        nl.DataModel(line, {"x": x, "y": 1.0})


def test_new_rows_must_share_the_origin(read):
    dm = nl.DataModel(line.replace(x=nl.Covariate("date")), read(DAYS).assign(y=[1, 0, 4, 9]))
    assert dm.summary().facts["dates read as"] == "days since 2020-02-28"
    found = nl.fit_model(dm, nl.MLE())
    with pytest.raises(nl.DataError, match="these are in days since 2020-05-02"):
        found.predict(read(DAYS[2:]))
    later = found.predict(read(DAYS[2:], origin="2020-02-28"))
    assert list(later.estimate) == approx(list(found.predict().estimate[2:]))


def test_padded_numbers_are_labels_and_numbers(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text("Study 12\nid,x,y\n007,01,1\n\n7,02,5\n12,10,-3\n")
    model = nl.Model(
        lambda x, u, b: {"y": pm.Normal.dist(u + b * x, 1)},
        x=nl.Covariate(),
        u=nl.RandomEffect(lambda: pm.Normal.dist(0, 1)),
        b=nl.RealNumber(0.0),
    )
    found = nl.fit_model(nl.DataModel(model, nl.read_table(path), "ID"), nl.Laplace())
    assert found.dm.individuals == ["007", "7", "12"]
    assert found.params["b"] == approx((1 + 10 - 30) / 105, rel=1e-5)
    by_number = found.predict({"id": [7, 12], "x": [2, 10]})
    assert list(by_number.estimate) == approx(list(found.predict().estimate[1:]))
    path.write_text(path.read_text().replace("02", "two"))
    with pytest.raises(nl.DataError, match=r"'two' for id 7 \(line 5\)"):
        nl.DataModel(model, nl.read_table(path, line_index=True), "ID")
