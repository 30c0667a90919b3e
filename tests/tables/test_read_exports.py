"""`read_table` on what instruments, NONMEM and scripts write."""

import datetime as dt
from zipfile import ZipFile

import numpy as np
import openpyxl
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import pmnl as nl

seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    def read(text, /, **options):
        path = tmp_path_factory.getbasetemp() / "export.csv"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return nl.read_table(path, **options)

    return read


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_with_its_mark(read, encoding):
    text = "Zeit\tT° 600\r\n1\t0,5\r\n2\t0,25\r\n"
    expected = pd.DataFrame({"Zeit": [1, 2], "T° 600": [0.5, 0.25]})
    assert_frame_equal(read(f"\ufeff{text}".encode(encoding)), expected)
    assert_frame_equal(read(text.encode(encoding), encoding=encoding), expected)
    with pytest.raises(nl.DataError, match="`encoding=`"):
        read(text.encode(encoding))


def test_a_name_may_repeat_if_its_cells_do(read):
    text = "TABLE NO.  1\n ID DV PRED DV ID\n 1 2.5 3 2.5 1\n 2 . 4 {} 2\n"
    expected = pd.DataFrame({"ID": [1, 2], "DV": [2.5, np.nan], "PRED": [3, 4]})
    assert_frame_equal(read(text.format(".")), expected)
    with pytest.raises(nl.DataError, match=r"Line 2 .*2 columns 'DV', which differ in line 4"):
        read(text.format("7"))


SPELLINGS = [
    lambda s: f"{s // 3600}:{s // 60 % 60:02}:{s % 60:02}",
    lambda s: (
        f"{s // 86400}." * (s >= 86400) + f"{s // 3600 % 24:02}:{s // 60 % 60:02}:{s % 60:02}"
    ),
    lambda s: str(dt.timedelta(seconds=s)),
    lambda s: str(pd.Timedelta(seconds=s)),
]


@seeded
@given(st.lists(st.integers(0, 10**6), min_size=1, max_size=9), st.sampled_from(SPELLINGS))
def test_elapsed_times_in_any_spelling(read, seconds, spell):
    seconds.sort()
    frame = read("Time;y\n" + "".join(f"{spell(s)};1\n" for s in seconds), time="time", unit="hour")
    assert_allclose(frame["Time"], np.divide(seconds, 3600))
    assert frame.attrs["time"] == {"column": "Time", "unit": "hour", "origin": "0:00:00"}


def test_the_options_of_elapsed_times(read):
    def minutes(cells, **options):
        text = "".join(f"{'aab'[k]};{cell}\n" for k, cell in enumerate(cells.split(" ")))
        return read("id;t\n" + text, time="t", unit="minute", **options)["t"]

    assert_allclose(minutes("-0:30:00  25:00:30,6"), [-30, np.nan, 1500.51])
    assert_allclose(minutes("0:10:00 0:30:00 1:00:00", origin="first"), [0, 20, 50])
    assert_allclose(minutes("0:10:00 0:30:00 1:00:00", origin_by="id"), [0, 20, 0])
    assert_allclose(minutes("0:30 36:15", date_format="h:mm"), [30, 2175])
    assert_allclose(minutes("0:30 96:15", date_format="m:ss"), [0.5, 96.25])
    assert_allclose(minutes("23:00:00 1:00:00", date_format="h:mm:ss"), [1380, 60])
    for cells, options, message in [
        ("0:30 36:15", {}, "Line 2 .*hours or minutes"),
        ("23:00:00 1:00:00", {}, "Line 3 .*after midnight"),
        ("1:00:00 1:61:00", {}, "Line 3 .*no time of the form"),
        ("1:00:00 2:00:00", {"origin": "2020-01-01"}, "has no date"),
    ]:
        with pytest.raises(nl.DataError, match=message):
            minutes(cells, **options)


@pytest.mark.parametrize("shown", ["h:mm:ss", "[h]:mm:ss"])
def test_elapsed_times_in_a_workbook(tmp_path, shown):
    book, hours = openpyxl.Workbook(), [0, 0.25, 23.5, 24, 24.25, 60]
    book.active.append(["Time", "A1"])
    for row, value in enumerate(hours, 2):
        book.active.append([value / 24, 0.5])
        book.active.cell(row, 1).number_format = shown
    book.save(tmp_path / "plate.xlsx")
    assert_allclose(nl.read_table(tmp_path / "plate.xlsx", time="Time", unit="hour").Time, hours)


MEAN = nl.Model(
    lambda a, u: {"y": pm.Normal.dist(a + u, 1)},
    a=nl.RealNumber(0.0),
    u=nl.RandomEffect(pm.Normal.dist(0, 9), column="animal"),
)


@seeded
@given(
    st.sets(st.tuples(st.integers(1, 3), st.sampled_from([1, 2, 10, 20, 100])), min_size=1),
    st.integers(1, 3),
    st.sampled_from(".,"),
)
def test_labels_with_a_point_stay_apart_or_are_refused(read, pairs, rows, mark):
    text = "animal;y\n" + "".join(f"{a}{mark}{b};1{mark}5\n" for a, b in sorted(pairs)) * rows
    try:
        dm = nl.DataModel(MEAN, read(text))
    except nl.DataError as error:
        assert 'text="animal"' in str(error) or "thousands" in str(error)
        assert rows == 1 or mark == ","
        dm = nl.DataModel(MEAN, read(text, text="animal"))
    assert dm.frame["animal"].nunique() == len(pairs)


def test_a_measurement_in_two_spellings_is_a_number(read):
    frame = read("animal,y\n1,1.1\n1,1.10\n2,0.5\n2,0.50\n")
    assert frame["y"].tolist() == [1.1, 1.1, 0.5, 0.5]
    assert nl.DataModel(MEAN, frame).nobs == 4
    with pytest.raises(nl.DataError, match=r"both '1.1', '1.10' in column 'y'"):
        nl.DataModel(MEAN, frame, primary_id="y")


def test_merged_labels_share_no_origin(read):
    text, options = "pen,t\n1.1,1:00:00\n1.10,2:00:00\n", {"time": "t", "unit": "hour"}
    with pytest.raises(nl.DataError, match='give text="pen"'):
        read(text, origin_by="pen", **options)
    assert read(text, origin_by="pen", text="pen", **options)["t"].tolist() == [0, 0]


def test_a_new_file_cannot_name_the_wrong_individual(read):
    frame = read("animal,y\n" + "1.1,-9\n1.10,0\n1.20,9\n" * 2)
    fit = nl.fit_model(nl.DataModel(MEAN, frame), nl.Laplace())
    assert fit.predict(read("animal,x\n1.20,1\n"))["estimate"].item() > 8
    with pytest.raises(nl.DataError, match=r"could be any of '1.1', '1.10'"):
        fit.predict(read("animal,x\n1.10,1\n"))


def test_a_new_file_counts_from_the_same_first_dates(read):
    def visits(*rows):
        text = "id,day,y\n" + "".join(f"{who},2024-03-{day},{day}\n" for who, day in rows)
        return read(text, time="day", unit="day", origin_by="id")

    def line(day=nl.Covariate(), a=nl.RealNumber(0.0)):
        return {"y": pm.Normal.dist(a + day, 1)}

    fit = nl.fit_model(nl.DataModel(nl.model(line), visits((1, 10), (1, 12)), "id"), nl.MLE())
    assert_allclose(fit.predict(visits((1, 10), (1, 20), (2, 25)))["estimate"], [10, 20, 10])
    with pytest.raises(nl.DataError, match="id 1 count from another first date"):
        fit.predict(visits((2, 25), (1, 20)))


def with_formula(folder, saved):
    """A workbook whose cell B3 is a formula, with `saved` as the rest of that cell's XML."""
    book = openpyxl.Workbook()
    book.create_sheet("Data").append(["t", "y"])
    for row in ([1, 2], [2, "=B2*2"], [3, 6]):
        book["Data"].append(row)
    book.save(folder / "script.xlsx")
    with ZipFile(folder / "script.xlsx") as old, ZipFile(folder / "book.xlsx", "w") as new:
        for part in old.namelist():
            before, found, after = old.read(part).decode().partition('<c r="B3"')
            cell = found and f"{found}{saved}</c>"
            new.writestr(part, before + cell + after.partition("</c>")[2])
    return folder / "book.xlsx"


@pytest.mark.parametrize("value", ["", "<v/>", "<v>0</v>"], ids=["none", "empty", "placeholder"])
def test_a_formula_that_was_never_worked_out(tmp_path, value):
    path = with_formula(tmp_path, f"><f>B2*2</f>{value}")
    with pytest.raises(nl.DataError, match=r"Row 3 of sheet 'Data' .*'=B2\*2', but no value"):
        nl.read_table(path)
    assert nl.read_table(path, skip=3)["y"].tolist() == [2, 6]


@pytest.mark.parametrize(
    ("saved", "value"), [("><f>B2*2</f><v>4</v>", 4), (' t="str"><f>""</f><v></v>', np.nan)]
)
def test_a_formula_gives_its_saved_value(tmp_path, saved, value):
    assert_allclose(nl.read_table(with_formula(tmp_path, saved))["y"], [2, value, 6])


def test_a_formula_in_an_open_document(tmp_path):
    def written(attributes):
        number = '<table:table-cell office:value-type="float" office:value="1"/>'
        rows = [
            '<table:table-cell office:value-type="string"><text:p>y</text:p></table:table-cell>',
            number,
            f'<table:table-cell table:formula="of:=1+1" {attributes}/>',
        ]
        table = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
        spaces = " ".join(f'xmlns:{name}="urn:{name}"' for name in ("office", "table", "text"))
        with ZipFile(path := tmp_path / "book.ods", "w") as book:
            book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
            book.writestr("META-INF/manifest.xml", "<manifest/>")
            sheet = f'<table:table table:name="Data">{table}</table:table>'
            book.writestr("content.xml", f"<office:body {spaces}>{sheet}</office:body>")
        return path

    assert nl.read_table(written('office:value-type="float" office:value="2"')).y.tolist() == [1, 2]
    with pytest.raises(nl.DataError, match=r"Row 3 .*'=1\+1', but no value"):
        nl.read_table(written(""))
