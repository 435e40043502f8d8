import contextlib
import csv
import io

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from collab_core.base.errors import InputError
from collab_core.base.spelling import tidy
from collab_core.data.formats import DateOrder, DecimalMark
from collab_core.data.rows import Kind
from collab_core.tables.labelled import by_site, labelled
from collab_core.tables.options import ReadOptions
from collab_core.tables.reader import Table
from collab_core.tables.unlabelled import features
from tests.support import frame, here


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def read(tmp_path, warnings):
    def table(content, label="label", **options):
        path = tmp_path / "table[1].csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return Table.read(path, warnings.append, ReadOptions(**options), [label])

    return table


def column(table, name="a"):
    found = labelled(table, "label").rows.features
    if name in found.numeric:
        return found.as_numbers([name])[:, 0].tolist()
    return found.as_coded(name).texts()


def with_cells(*cells, separator=";"):
    return f"a{separator}label\n" + "".join(f'"{c}"{separator}x{i}\n' for i, c in enumerate(cells))


def test_cells_are_typed_by_the_whole_column(read):
    found = labelled(read("a,b,c,label\n.7,NA,,x\nNA,UA,,y\n"), "label").rows.features
    assert found.kinds() == {"a": Kind.NUMERIC, "b": Kind.CATEGORICAL, "c": Kind.EMPTY}
    assert np.array_equal(found.as_numbers(["a"])[:, 0], [0.7, np.nan], equal_nan=True)
    assert found.as_coded("b").texts() == ["NA", "UA"]


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1.234,5", "7"], [1234.5, 7]),
        (["1,234.5", "-7"], [1234.5, -7]),
        (["1 234,5", "\u22127,25"], [1234.5, -7.25]),
        (["1'234.5", "1e3"], [1234.5, 1000]),
        (["1.234.567", "1.000"], [1234567, 1000]),
        (["12,34,567", "1,000"], [1234567, 1000]),
        (["0,125", "1,250"], [0.125, 1.25]),
    ],
)
def test_numbers_in_the_usual_styles(read, cells, numbers):
    assert column(read(with_cells(*cells))) == numbers


@pytest.mark.parametrize(
    "cell",
    [
        *("2024-01-31", "2024/1/31", "31.01.2024", "31/01/2024", "1/31/2024", "31-Jan-24"),
        *("31 January 2024", "Jan 31st, 2024", "Wed, 31 Jan 2024", "2024-01-31T00:00:00Z"),
        *("2024-01-31 01:30+01:30", "1/31/2024 12:00 AM"),
    ],
)
def test_dates_in_the_usual_spellings_are_days(read, cell):
    assert column(read(with_cells(cell))) == [np.datetime64("2024-01-31").astype(int)]


@pytest.mark.parametrize(
    ("cell", "option", "settled", "value"),
    [
        ("1,234", "--decimal", {"decimal": DecimalMark.COMMA}, 1.234),
        ("1,234", "--decimal", {"decimal": DecimalMark.POINT}, 1234),
        ("01/02/1970", "--dates", {"dates": DateOrder.DMY}, 31),
        ("01/02/1970", "--dates", {"dates": DateOrder.MDY}, 1),
    ],
)
def test_an_ambiguous_cell_is_placed_and_an_option_settles_it(read, cell, option, settled, value):
    content = "Export\n\n" + with_cells(cell)
    with pytest.raises(InputError, match=f"line 4: column 'a' holds '{cell}'.*{option}"):
        column(read(content))
    assert column(read(content, **settled)) == [value]


def test_other_columns_settle_an_ambiguous_one(read):
    assert column(read("a;b;label\n1.234;0,5;x\n")) == [1234]
    assert column(read("a;b;label\n1,234;0.5;x\n")) == [1234]
    assert column(read("a,b,label\n01/02/1970,30/01/1970,x\n")) == [31]


def test_rows_are_split_by_site(read):
    sites = by_site(read("site,a,label\nNA,1,x\nEU,2,y\nNA,3,y\nna ,4,x\n"), "label", "SITE")
    values = {site: table.rows.features.numbers.tolist() for site, table in sites.items()}
    assert values == {"EU": [[2]], "NA": [[1], [3], [4]]}


@pytest.mark.parametrize(
    ("content", "options", "is_gap"),
    [
        ("a,b,label\nNA,1,x\nUA,NA,y\n", {}, False),
        ("a,b,label\nNA,1,x\nDelta,,y\n", {}, False),
        ("a,b,label\nNA,1,x\nsmoker,NA,y\n", {}, True),
        ("a,b,label\nNA,1,x\nsmoker,NA,y\n", {"categorical": ("a",)}, False),
    ],
)
def test_na_among_categories_is_a_gap_unless_it_looks_like_a_name(read, content, options, is_gap):
    assert ("a" in labelled(read(content, **options), "label").traits.na_missing) == is_gap


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (
            "a,label\n1,x\n2,y\nten,y\n",
            "line 4: column 'a' holds 'ten', so the column is read as c",
        ),
        ("a,label\n1.5.0%,x\n2.5.0%,y\n", "write them like 1234.5"),
        ('a,label\n"1,2",x\n', "read as a number with a decimal comma"),
        ("a,label\n00501,x\n", "If it is a code, add --categorical 'a'"),
        ("a,label\n" + "".join(f"{i}.5,well\n" for i in range(60)) + "1,we", "class 'we'"),
        ("a;label\n1.234;x\n", "It is read as 1.234. Set --decimal"),
        ("a,label\n1,x\n2,\n3,NA\n", "2 row(s) have no label"),
        ("a,label\n" + "".join(f"1,{i}\n" for i in range(60)), "If it is a measurement"),
        ("a,label\n1,x\na,label\n2,y\n", "line 3 repeats the header"),
        ("a,label\n1,x\n2,y\n2 rows\n", "from line 4 on"),
        ("a,b,label\nNA,1,x\nUA,NA,y\n", "If it is a gap, add --missing NA"),
        ("a,label\n1,é\n".encode("cp1252"), "set --encoding"),
    ],
)
def test_a_doubtful_reading_is_announced(read, warnings, content, warning):
    labelled(read(content), "label")
    assert warning in "".join(warnings)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("", "has no rows"),
        ("a,label\n", "has no rows"),
        ("a,b\n1,2\n", "no column 'label'. Set --label to one of 'a', 'b'"),
        ("label\nx\n", "no column to learn from"),
        ("a,label\n1,\n", "'label' is empty"),
        ("a,a,label\n1,2,x\n", "more than one column is named 'a'"),
        ("a,b,label\n1,2,x\n1,x\n", "line 3: 2 cell"),
        ("a,b,label\n1,2,x\n1\n1,2,y\n", "line 3: 1 cell"),
        ('a,label\n1,"x\n', "quotes"),
        ('id,a,label\n1,",x\n2,no,y\n3,",x\n', "line 2: a quoted cell runs on .* line 4"),
        (b"\xd0\xcf\x11\xe0\0\0", "not Parquet, xlsx"),
        (b"\x1f\x8b\x08 cut short", "damaged gzip"),
        (b"PAR1 cut short", "cannot be read"),
        (b"PK\x03\x04 cut short", "cannot be read"),
        ("a,label\n" + "".join(f"1,{i}\n" for i in range(101)), "add --outcome number"),
        ("a,label\n" + "".join(f"1,{i}.5\n" for i in range(60)), "add --outcome number"),
        ("a,label\n" + "".join(f"1,c{i}\n" for i in range(1_001)), "the limit is 1,000"),
        pytest.param("label" + ",a" * 20_000 + "\n", "limit is 20,000", id="too wide"),
    ],
)
def test_a_bad_table_is_explained(read, content, complaint):
    with pytest.raises(InputError, match=complaint):
        labelled(read(content), "label")


def test_no_site_or_row_is_dropped_silently(read):
    with pytest.raises(InputError, match="no site in column 'site', first line 3"):
        by_site(read("site,a,label\nn,1,x\n,2,y\n"), "label", "site")
    with pytest.raises(InputError, match="no row of site 's' has a label"):
        by_site(read("site,a,label\nn,1,x\ns,2,\n"), "label", "site")


def test_a_model_decides_how_its_columns_are_read(read):
    table = read("code,dose\n01,high\n", label="code")
    assert features(table, np.arange(len(table)), {"code": Kind.CATEGORICAL}, {}).as_coded(
        "code"
    ).texts() == ["01"]
    with pytest.raises(InputError, match="line 2: column 'dose' holds 'high', where the model"):
        features(table, np.arange(len(table)), {"dose": Kind.NUMERIC}, {})


@pytest.mark.parametrize("kind", [Kind.NUMERIC, Kind.CATEGORICAL])
def test_a_node_and_predict_read_an_empty_column_alike(read, kind):
    """Otherwise a model would be certified on other inputs than it is used on."""
    table = read("a,b,label\nNA,1,x\n,2,y\n")
    served, predicted = (
        labelled(table, "label").rows.features,
        features(table, np.arange(len(table)), {"a": kind}, {}),
    )
    assert served.kinds()["a"] is Kind.EMPTY
    if kind is Kind.NUMERIC:
        assert np.isnan([served.as_numbers(["a"]), predicted.as_numbers(["a"])]).all()
    else:
        assert served.as_coded("a").texts() == predicted.as_coded("a").texts() == ["NA", None]


def test_an_accent_is_one_value_however_it_is_encoded(read):
    assert len(set(column(read("a,label\nZ\u00fcrich,x\nZu\u0308rich,y\n")))) == 1


def test_a_workbooks_sheet_is_found_by_its_header_or_must_be_chosen(read):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content) as book:
        book.add_worksheet("notes").write(0, 0, "Exported on Monday")
        for name, value in [("2023", 1.234), ("2024", 0.1 + 0.7)]:
            sheet = book.add_worksheet(name)
            sheet.write_row(1, 1, ["a", "label", f"in {name}"])
            sheet.write_row(2, 1, [value, "x", "y"])
    with pytest.raises(InputError, match="--sheet"):
        read(content.getvalue())
    assert column(read(content.getvalue(), sheet="2023")) == [1.234]
    assert column(read(content.getvalue(), label="in 2024")) == [0.1 + 0.7]


@pytest.mark.parametrize(("saved", "cell", "warned"), [(2, 2, False), ("", np.nan, True)])
def test_a_formula_that_was_never_computed_gets_a_warning(read, warnings, saved, cell, warned):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content) as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["label", "x", "y"])
        sheet.write_column(0, 1, ["a", 1])
        sheet.write_formula(2, 1, "=B2*2", value=saved)
    assert column(read(content.getvalue())) == pytest.approx([1, cell], nan_ok=True)
    assert any("no saved value, as in cell B3" in warning for warning in warnings) == warned


NAMING = {
    "": pl.int_range(300),
    "row": pl.int_range(300) + 5_000,
    "OrderID": pl.int_range(300) // 3 * 977,
    "code": pl.format("AB-{}", pl.int_range(300)),
    "notes": pl.format("Seen on the ward and sent home after {} days", pl.int_range(300) % 40),
}


@pytest.mark.parametrize("name", NAMING)
def test_columns_that_could_name_people_stay_home_unless_included(read, warnings, name):
    table = frame(300).with_columns(income=pl.int_range(300) ** 2, extra=NAMING[name])
    content, name = table.write_csv().replace("extra", name, 1), name or "c7"
    assert list(labelled(read(content), "label").unused) == [name]
    assert "--include" in warnings[0]
    assert name in labelled(read(content, include=(name,)), "label").rows.features.kinds()


def test_the_owner_renames_and_chooses_columns(read):
    def kinds(**options):
        return labelled(read(frame(30).write_csv(), **options), "label").rows.features.kinds()

    assert list(kinds(rename={"AGE": "years"}, drop=("dose,spare",))) == ["ward", "years"]
    assert kinds(columns=("age",), categorical=("age",)) == {"age": Kind.CATEGORICAL}
    with pytest.raises(InputError, match=r"no column 'does'\. Did you mean 'dose'\? Set --drop"):
        kinds(drop=("does",))


def test_an_id_column_keeps_one_random_row_a_person_however_the_file_is_sorted(read):
    table = frame(400).with_columns(person=pl.int_range(400) // 4, visit=pl.int_range(400) + 0.5)

    def visits(table, seed):
        reading = labelled(read(table.write_csv(), id_column="person"), "label", seed=seed)
        assert "person" not in reading.rows.features.kinds()
        return np.sort(reading.rows.features.as_numbers(["visit"])[:, 0]).astype(int)

    chosen = visits(table, 1)
    assert (chosen // 4).tolist() == list(range(100))
    assert np.bincount(chosen % 4).min() > 10
    assert (visits(table.reverse(), 1) == chosen).all()
    assert (visits(table, 2) != chosen).any()


def test_check_shows_each_column_and_what_would_leave(tmp_path):
    table = frame(200).with_columns(
        mrn=pl.format("M{}", pl.int_range(200)),
        seen=pl.lit("31.01.2024"),
        label=pl.when(pl.int_range(200) < 6).then(pl.lit("\x1b[31mill")).otherwise(pl.lit("well")),
    )
    table.write_csv(tmp_path / "t.csv")
    done = here("collab-node check t.csv --label label --epsilon 0.05", tmp_path)
    lines = {line.split()[0]: line for line in done.stdout.splitlines() if line}
    assert done.returncode == 0
    assert "unused" in lines["mrn"]
    assert "2024-01-31 to 2024-01-31" in lines["seen"]
    assert "--share summaries: no row is sent" in done.stdout
    assert "Always guessing 'well' would meet epsilon 0.05" in done.stderr
    assert "\x1b" not in done.stdout + done.stderr


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("properties") / "t.csv"


words = st.text(st.sampled_from("xyzé ,;\t\n\"'"), min_size=1).map(lambda text: f"w{text}w")


@given(
    st.lists(st.tuples(st.floats(-1e90, 1e90) | st.none(), words, words), min_size=1, max_size=9),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_cells_survive_any_separator_and_encoding(path, rows, separator, encoding):
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("a", "b", "label"), *rows])
    table = Table.read(path, print, ReadOptions(), ["label"])
    back, (numbers, texts, labels) = labelled(table, "label").rows, zip(*rows, strict=True)
    assert np.array_equal(back.features.as_numbers(["a"])[:, 0], np.array(numbers, float), True)
    assert (*back.features.as_coded("b").texts(), *back.labels.texts()) == tuple(
        map(tidy, texts + labels)
    )


SCRAPS = [
    *',,,;\t"\n\n\n\r .-/1290e',
    "label",
    "NA",
    "1,5",
    "01/02/03",
    "Jan",
    "inf",
    "\0",
    "é",
    "^.*$",
]


@given(st.lists(st.sampled_from(SCRAPS), max_size=40).map("".join).map(str.encode) | st.binary())
def test_any_bytes_give_rows_or_a_clear_error(path, content):
    for start in (b"", b"a,label\n"):
        path.write_bytes(start + content)
        with contextlib.suppress(InputError):
            rows = labelled(Table.read(path, print, ReadOptions(), ["label"]), "label").rows
            assert len(rows.features) == len(rows.labels.texts()) > 0
