"""`read_table` on text files and workbooks, as people save them."""

import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import pmnl as nl

NAN = np.nan
TABLE = pd.DataFrame({"ID": [1, 1, 2], "TIME": [0, 1.5, 1200.25], "DV": [NAN, -2.5, 3]})
HEAD, BODY = "ID,TIME,DV\n", "1,0,\n1,1.5,-2.5\n2,1200.25,3\n"
PLAIN = HEAD + BODY
SPACED = "  1 0 .\n1  1.5\t-2.5 \n2 1200.25 3\n"
GERMAN = PLAIN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "data.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return nl.read_table(tmp_path / "data.csv", **options)

    return read


SAME = {
    "mark and line ends": "\ufeff" + PLAIN.replace("\n", "\r\n", 2).replace("5\n", "5\r")[:-1],
    "tabs": PLAIN.replace(",", "\t"),
    "decimal commas": GERMAN,
    "thousands": GERMAN.replace("1200", "1.200"),
    "thin spaces": GERMAN.replace("1200", "1\u202f200"),
    "quoted thousands": PLAIN.replace("1200.25", '"1,200.25"'),
    "declared": "sep=;\n" + GERMAN,
    "title": "Study 12, final\nExported:,2024-01-31\n\n" + PLAIN,
    "details": "By:,Ann,lab\nDate:,2024-01-31,noon\n" + PLAIN,
    "padded title": "Study 12;;\n;;\n" + GERMAN,
    "full title": "Study,site,arm\n\n\n" + PLAIN,
    "groups above": ",Measured,\n" + PLAIN,
    "gaps": "ID,,TIME,DV,\n1,,0,,\n,,,,\n  \n1,,1.5,-2.5,\n2,,1200.25,3,\n,,,,\n",
    "margin": ",ID,TIME,DV\n,1,0,\n,1,1.5,-2.5\n,2,1200.25,3\n,Checked,,\n",
    "trailing separators": HEAD + BODY.replace("\n", ",\n"),
    "spaces and quotes": 'ID , "TIME", DV\n1, "0", NA\n1, 1.5 , −2.5\n+2, 1200.25, ３\n',
    "footer": PLAIN + "\nSource: Draper, Smith\nEnd of report,,\n",
    "joined": HEAD + "1,0,\n" + HEAD + "1,1.5,-2.5\n2,1200.25,3\n",
    "comments": "# a, b, c\n#ID,TIME,DV\n1,0,.\n#1,1,9\n# why\n1,1.5,-2.5\n2,1200.25,3\n",
    "hidden header": "# The first study\n#ID TIME DV\n" + SPACED,
    "detached hash": "# ID TIME DV\n" + SPACED + "Made by the lab\n",
    "spaces and commas": "ID TIME DV\n" + SPACED.replace(".5", ",5").replace(".2", ",2"),
    "nonmem": "TABLE NO.  1\n ID TIME DV\n 1 0.0000E+00 .\nTABLE NO.  1\n ID TIME DV\n"
    " 1 1.5D0 -0.25d+01\n 2 1.20025+003 3.\n",
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_each_way_of_saving_gives_the_same_table(read, text):
    assert_frame_equal(read(text), TABLE, check_exact=True)


# A file, what its refusal says, and the options that then give TABLE.
SETTLED = {
    "units": (HEAD + "-,h,mg\n" + BODY, r"Line 2 .*units.*skip=\[2\]", {"skip": 2}),
    "totals": (PLAIN + "Total,1201.75,0.5\n", r"Line 5 .*summary.*skip=\[5\]", {"skip": [5]}),
    "long row": (HEAD + "1,0,5,7\n" + BODY, r"Line 2 .*has 4 cell", {"skip": [2]}),
    "cut short": (PLAIN + "2,13", r"Line 5 .*has 2 cell", {"skip": [5]}),
    "remarks": (PLAIN.replace("\n1,1", "\n; dosed\n1,1"), "Line 3 .*`comment=`", {"comment": ";"}),
    "encoding": (("µg\n" + PLAIN).encode("cp1252"), "`encoding=`", {"encoding": "cp1252"}),
    "wide bytes": (PLAIN.encode("utf-16-le"), "`encoding=`", {"encoding": "utf-16-le"}),
    "twins": ("a,b,b\n" + PLAIN, "Line 1 .*2 columns 'b'", {"header": 2}),
}


@pytest.mark.parametrize(("text", "message", "options"), SETTLED.values(), ids=SETTLED)
def test_a_refusal_names_the_option_that_settles_it(read, text, message, options):
    with pytest.raises(nl.DataError, match=message):
        read(text)
    assert_frame_equal(read(text, **options), TABLE)


@pytest.mark.parametrize(
    ("text", "point", "comma"),
    [
        ("x;y\n1;950\n2;1.234\n", 1.234, 1234),
        ("x\ty\n1\t950\n2\t1,234\n", 1234, 1.234),
        ('x,y\n1,950\n2,"1,234"\n', 1234, 1.234),
        ("x;y\n1,5;950\n2;1.234\n", 1.234, 1234),
    ],
)
def test_a_fraction_or_thousands_is_never_guessed(read, text, point, comma):
    with pytest.raises(
        nl.DataError, match=r"Line 3 of data.csv has '1.234' in column 'y'.*decimal"
    ):
        read(text)
    assert [read(text, decimal=mark).y[1] for mark in ".,"] == [point, comma]


def test_other_cells_can_show_that_it_is_a_fraction(read):
    for text in ("x;y\n1,5;1,234\n", "x;y\n0.125;1.234\n", "x,y\n1,1.234\n"):
        assert read(text).y[0] == 1.234


@pytest.mark.parametrize(
    "labels",
    [
        ["007", "7"],
        [str(2**53), str(2**53 + 1), None],
        [str(10**20), str(10**20 + 1)],
        ["NA", "None", "EU", None],
        ["=1+1", "2"],
        ["1.1", "1.10"],
        ["1D2", "100"],
        ["12E345", "13E345"],
        ["0x10", "16"],
        ["#1", "#2"],
        ["a,b", 'c"d', "e\nf"],
    ],
    ids=str,
)
def test_labels_stay_as_written(read, labels):
    frame = pd.DataFrame({"ID": labels, "<b>$x_{": 0.5})
    assert_frame_equal(read(frame.to_csv(index=False)), frame)


def test_other_kinds_of_cell(read):
    frame = read(f"n,a,b,c\n{2**62 + 1},TRUE,true,1\n2,FALSE,,-99.0\n3,TRUE,false,BLQ\n")
    assert (frame.n[0], list(frame.a), frame.c[2]) == (2**62 + 1, [True, False, True], "BLQ")
    assert frame.b.tolist() == [True, pd.NA, False]
    coded = read("x,c\n1,1\n2,-99.0\n3,BLQ\n", missing=[-99, "BLQ"])
    assert coded.c.isna().tolist() == [False, True, True]
    from_r = read('"","g"\n"1","NA"\n"2",NA\n"3","EU"\n')
    assert list(from_r.columns) == ["column 1", "g"]
    assert from_r.g.isna().tolist() == [False, True, False]
    assert list(read("id,y\nA,1\nB,\n").id) == ["A", "B"]
    assert list(read("id,state\n1,well\n2,ill\n3,ill\nX9,ill\n").id) == ["1", "2", "3", "X9"]
    assert list(read("id,state\na,well\nb,ill\n\nc,ill\nd,ill\n").id) == list("abcd")
    assert list(read("y\n1.5\n2\n").y) == [1.5, 2]
    assert list(read("id,0,7\nA,1,2\n").columns) == ["id", "0", "7"]


@pytest.mark.parametrize(
    ("text", "mark"), [("C,ID,DV\n.,1,1\nC,1,2\n.,1,3\n", "C"), ("ID,DV\na,1\n#b,2\nc,3\n", "#")]
)
def test_a_row_that_may_be_a_comment(read, text, mark):
    with pytest.raises(nl.DataError, match=f'Line 3 .*comment="{mark}"'):
        read(text)
    assert list(read(text, comment=mark).DV) == [1, 3]
    assert list(read(text, comment="").DV) == [1, 2, 3]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "is empty"),
        (",,\n", {}, "nothing in"),
        (HEAD, {}, "no rows below"),
        (BODY, {}, "names each column"),
        ('a,b\n1,"x\n2,y\n3,z\n', {}, "Line 2 .*quote"),
        ('a,b\n"x\ny",1\nz,2,3\nw,4\n', {}, "Line 4 .*3 cell"),
        ('a,b\n1,2\n3,"4', {}, "Line 3 .*quote"),
        ("a;b\n1;1,5\n2;2.5\n3;3,5\n", {}, "Line 3 .*'2.5'.*but also '1,5'"),
        ("TABLE NO. 1\nA B\n1 2\n3 4\nTABLE NO. 2\nA C\n5 6\n", {}, "Line 6 .*another table"),
        (PLAIN, {"sheet": 0}, "for workbooks"),
        (PLAIN, {"unit": "day"}, "needs `time=`"),
        (PLAIN, {"sep": ";;"}, "one character"),
        (PLAIN, {"decimal": ";"}, "`decimal` must"),
        (PLAIN, {"encoding": "utf-9"}, "no text encoding"),
        (PLAIN, {"header": 0}, "at least 1"),
        (PLAIN, {"header": 9}, "nothing in that line"),
        (PLAIN, {"skip": 9}, "from 1 to 4"),
    ],
)
def test_bad_files_and_options_are_named(read, text, options, message):
    with pytest.raises(nl.InputError, match=message):
        read(text, **options)


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("id,arm,2020\nA,x,BLQ\nB,y,2\nC,y,3\n", "ABC"),
        ("id,,y\nA,x,BLQ\nB,y,2\nC,y,3\n", "ABC"),
        ("id,state,\nA,well,checked\nB,ill,\nC,ill,\n", "ABC"),
        ("id,arm,y\nA,x,1\n\nB,y,BLQ\nC,y,3\n", "ABC"),
        ("id,state\nA,well\n\nB,ill\nC,NA\n", "ABC"),
        ("id,y\nA,1\nB,2\n\nname,z\nC,5\nD,6\n", ["A", "B", "name", "C", "D"]),
    ],
)
def test_rows_are_never_lost_above_a_false_header(read, text, ids):
    with pytest.raises(nl.DataError, match=r"Line 1 .*`header=`"):
        read(text)
    assert list(read(text, header=1, skip=[]).id) == list(ids)


def test_a_row_of_data_is_no_header(read):
    with pytest.raises(nl.DataError, match=r"Line 1 .*looks like data"):
        read("A,0,2.5\nA,1,3.5\nB,0,4\n")


def test_the_last_row_of_data_is_no_note(read):
    assert list(read("t,y\n10:00,1\n11:00,2\n12:00,\n").t) == ["10:00", "11:00", "12:00"]
    assert list(read("id,y\n1,1\n2,2\n\n3a,<5\n").y) == ["1", "2", "<5"]
    for last in ("site 1 c,5", "site 1 c,5,6,7"):
        with pytest.raises(nl.DataError, match=r"Line 4 .*has \d cell"):
            read(f"id,t,y\nsite 1 a,1,2\nsite 1 b,2,3\n{last}\n")
    assert len(read("t,y\n10:00,1\n11:00,2\n\nSource: the lab,\n")) == 2


def test_one_refusal_names_every_row_to_skip(read):
    text = HEAD + "-,h,mg\n" + BODY + "Mean,400.6,0.25\nSD,692.5,3.9\n"
    with pytest.raises(nl.DataError, match=r"skip=\[2, 6, 7\]"):
        read(text)
    assert_frame_equal(read(text, skip=[2, 6, 7]), TABLE)


@pytest.mark.parametrize(
    ("cells", "code"), [("-9,90 3,5", "-9,9"), ("1E20 3.5", 1e20), ("-99 03", -99.0)]
)
def test_a_missing_code_counts_in_any_spelling(read, cells, code):
    frame = read("t;y\n1;{}\n2;{}\n".format(*cells.split()), missing=code)
    assert frame.y.isna().tolist() == [True, False]


@pytest.mark.parametrize("name", ["Subject", "USUBJID", "tree_id"])
def test_individuals_with_a_point_stay_apart(read, name):
    assert list(read(f"{name},y\n1.1,1\n1.10,2\n")[name]) == ["1.1", "1.10"]


def test_a_file_that_is_absent_damaged_or_too_large(tmp_path):
    with pytest.raises(nl.DataError, match="no file"):
        nl.read_table(tmp_path / "a.csv")
    (tmp_path / "a.xlsx").write_text(PLAIN)
    with pytest.raises(nl.DataError, match="as a workbook"):
        nl.read_table(tmp_path / "a.xlsx")
    with (tmp_path / "a.csv").open("wb") as file:
        file.truncate(501_000_000)
    with pytest.raises(nl.DataError, match="limit is 500 MB"):
        nl.read_table(tmp_path / "a.csv")


def test_a_workbook(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "book.XLSX"
    book.create_sheet("Unused")
    sheet = book.active
    rows = [[], ["Study 12"], [], ["ID", "x", None, "y", "z"], ["007", 1.234, None, 1.5, "#DIV/0!"]]
    for row in [*rows, [], [7, 2, None, "2,5", 1], [], ["Checked"]]:
        sheet.append([None, *row])
    book.save(path)
    with pytest.raises(nl.DataError, match=r"Row \d of sheet 'Sheet' in book.XLSX .*'2,5'"):
        nl.read_table(path)
    expected = {"ID": ["007", "7"], "x": [1.234, 2], "y": [1.5, 2.5], "z": ["#DIV/0!", "1"]}
    found = nl.read_table(path, decimal=",", line_index=True)
    assert_frame_equal(found, pd.DataFrame(expected, pd.Index([5, 7], name="row")))
    for row in csv.reader(PLAIN.splitlines()):
        book["Unused"].append(row)
    book.save(path)
    for choice in ("Unused", 1):
        assert_frame_equal(nl.read_table(path, sheet=choice), TABLE)
    for options, message in [
        ({}, "'Sheet', 'Unused'. Choose one with `sheet=`"),
        ({"sheet": "unused"}, "Did you mean 'Unused'"),
        ({"sep": ";"}, "for text files"),
    ]:
        with pytest.raises(nl.InputError, match=message):
            nl.read_table(path, **options)


def test_the_reference_data_read_as_in_pandas_and_without_pymc():
    paths = sorted((Path(__file__).parents[2] / "data").glob("*/data.csv"))
    for path in paths:
        assert_frame_equal(nl.read_table(path), pd.read_csv(path))
    code = "import sys, pmnl; pmnl.read_table(sys.argv[1]); sys.exit('pytensor' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, paths[0]], check=True)


LABELS = st.text('abé 07,;"=<', max_size=6).map(lambda text: f"s{text}x")
NUMBERS = st.floats(allow_infinity=False) | st.floats(-1e4, 1e4).map(lambda x: round(x, 3))


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    rows=st.lists(st.tuples(LABELS, st.integers(-(2**62), 2**62), NUMBERS), min_size=1, max_size=8),
    order=st.permutations(["id", "n", "y"]),
    style=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", "|.", ",,"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    title=st.sampled_from(["", "\ufeff", "Study 12\n\n", "# made today\n"]),
    absent=st.sampled_from(["", ".", "NA"]),
)
def test_what_pandas_writes_comes_back(
    tmp_path_factory, rows, order, style, quoting, title, absent
):
    frame = pd.DataFrame(rows, columns=["id", "n", "y"])[order]
    (sep, decimal), path = style, tmp_path_factory.getbasetemp() / "round.csv"
    text = frame.to_csv(index=False, sep=sep, decimal=decimal, quoting=quoting, na_rep=absent)
    path.write_text(title + text, encoding="utf-8")
    try:
        found = nl.read_table(path)
    except nl.DataError as error:
        assert "a fraction or thousands" in str(error)
        found = nl.read_table(path, decimal=decimal)
    assert_frame_equal(found, frame, check_exact=True)
