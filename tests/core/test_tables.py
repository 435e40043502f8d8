import gzip

import numpy as np
import polars as pl
import pytest

from collab_core._data import Kind
from collab_core._errors import InputError
from collab_core._streams import TableStream
from collab_core._tables.reader import Table
from tests.support import frame


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def read(tmp_path, warnings):
    def table(content):
        path = tmp_path / "table[1].csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return Table.read(path, warnings.append)

    return table


def identity(table):
    return TableStream(table.rows("label"), "label", seed=0).stream_id


@pytest.mark.parametrize(
    "save",
    [
        lambda csv: gzip.compress(csv.encode()),
        lambda csv: "\ufeff" + csv,
        lambda csv: csv.replace("\n", "\r\n"),
        lambda csv: csv.replace("\n", "\r"),
        lambda csv: csv.replace("\n", "\n\n"),
        lambda csv: csv.replace("\n", "\n,,,,\n"),
        lambda csv: csv.replace(",", ";"),
        lambda csv: csv.replace(",", "\t"),
        lambda csv: csv.replace(",", " , "),
        lambda csv: csv.replace(",,", ",NA,"),
        lambda csv: csv.replace(",,", ",?,"),
    ],
)
def test_common_spellings_read_the_same(read, warnings, save):
    clean = frame(50).write_csv()
    assert save(clean) != clean
    assert identity(read(save(clean))) == identity(read(clean))
    assert not warnings


def test_parquet_reads_as_csv_does(read, tmp_path):
    table = frame(50).with_columns(flag=pl.col("age") > 50, label=(pl.col("age") > 50) * 1.0)
    table.write_parquet(tmp_path / "t.parquet")
    as_csv = read(table.with_columns(pl.col("label").cast(int)).write_csv())
    assert identity(read((tmp_path / "t.parquet").read_bytes())) == identity(as_csv)


def test_cells_are_typed_by_the_whole_column(read):
    features = read("a,b,c,label\n.7,NA,,x\nNA,UA,,y\n").rows("label").features
    assert features.kinds() == {"a": Kind.NUMERIC, "b": Kind.CATEGORICAL, "c": Kind.EMPTY}
    assert np.array_equal(features.as_numbers(["a"])[:, 0], [0.7, np.nan], equal_nan=True)
    assert features.as_coded("b").texts() == ["NA", "UA"]


def test_rows_are_split_by_site(read):
    sites = read("site,a,label\nNA,1,x\nEU,2,y\nNA,3,y\n").rows_by_site("label", "site")
    values = {site: rows.features.numbers.tolist() for site, rows in sites.items()}
    assert values == {"EU": [[2]], "NA": [[1], [3]]}


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("a,label\n1,x\n2,y\nten,y\n", "row 3 of 'a' holds 'ten', so the column is read as categ"),
        ("a;label\n1,5;x\n2,5;y\n", "write them like 1234.5"),
        ("a,label\n1,x\n2,\n3,NA\n", "2 row(s) have no label"),
        ("a,label\n1,x\n1,x\n2,y\n", "1 of 3 rows repeat another"),
        ("a,label\n" + "".join(f"1,{i}.5\n" for i in range(60)), "If it is a measurement"),
        ("a,label\n1,Yes\n2,yes\n", "letter case"),
        ("a,label\n" + "".join(f"id{i},x\n" for i in range(50)), "identifiers"),
    ],
)
def test_a_doubtful_reading_is_announced(read, warnings, content, warning):
    read(content).rows("label")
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
        (",a,label\n1,2,x\n", "column 1 has no name"),
        ("a,b,label\n1,2,x\n1,x\n", "line 3: 2 cell"),
        ('a,label\n1,"x\n', "quotes"),
        ("a,label\n1,é\n".encode("cp1252"), "UTF-8"),
        (b"\x1f\x8b\x08 cut short", "damaged gzip"),
        (b"PAR1 cut short", "cannot be read"),
        ("a,label\n" + "".join(f"1,{i}\n" for i in range(1_001)), "not measurements"),
    ],
)
def test_a_bad_table_is_explained(read, content, complaint):
    with pytest.raises(InputError, match=complaint):
        read(content).rows("label")


def test_no_site_or_row_is_dropped_silently(read):
    with pytest.raises(InputError, match="no site in column 'site', first row 2"):
        read("site,a,label\nn,1,x\n,2,y\n").rows_by_site("label", "site")
    with pytest.raises(InputError, match="no row of site 's' has a label"):
        read("site,a,label\nn,1,x\ns,2,\n").rows_by_site("label", "site")


def test_a_model_decides_how_its_columns_are_read(read):
    table = read("code,dose\n01,high\n")
    assert table.features({"code": Kind.CATEGORICAL}).as_coded("code").texts() == ["01"]
    with pytest.raises(InputError, match="row 1 of 'dose' holds 'high', where the model expects"):
        table.features({"dose": Kind.NUMERIC})


@pytest.mark.parametrize("kind", [Kind.NUMERIC, Kind.CATEGORICAL])
def test_a_node_and_predict_read_an_empty_column_alike(read, kind):
    """Otherwise a model would be certified on other inputs than it is used on."""
    table = read("a,b,label\nNA,1,x\n,2,y\n")
    served, predicted = table.rows("label").features, table.features({"a": kind})
    assert served.kinds()["a"] is Kind.EMPTY
    if kind is Kind.NUMERIC:
        assert np.isnan([served.as_numbers(["a"]), predicted.as_numbers(["a"])]).all()
    else:
        assert served.as_coded("a").texts() == predicted.as_coded("a").texts() == ["NA", None]


def test_an_accent_is_one_value_however_it_is_encoded(read):
    rows = read("a,label\nZ\u00fcrich,x\nZu\u0308rich,y\n").rows("label")
    assert len(rows.features.as_coded("a").levels) == 1


def test_booleans_agree_in_any_letter_case(read):
    rows = read("a,label\nTrue,x\nTRUE,y\nfalse,y\n").rows("label")
    assert rows.features.as_coded("a").texts() == ["true", "true", "false"]
