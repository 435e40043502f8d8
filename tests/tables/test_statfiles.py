"""Stata, SPSS and SAS files. pyreadstat cannot write those in sas/, so ReadStat's C API did."""

import gzip
import shutil
import sys
from pathlib import Path

import pandas as pd
import pyreadstat
import pytest

from collab_core.base.errors import InputError
from collab_core.tables.labelled import labelled
from collab_core.tables.options import DEFAULTS
from collab_core.tables.sources import sheet as sheets
from collab_core.tables.sources import statfiles
from collab_core.tables.sources.sources import open_source
from tests.support import read_table
from tests.tables.forms import cells, sheet

SAS = Path(__file__).parent / "sas"
WRITERS = {"dta": pyreadstat.write_dta, "sav": pyreadstat.write_sav, "xpt": pyreadstat.write_xport}


@pytest.fixture
def write(tmp_path):
    def saved(kind, columns, **about):
        WRITERS[kind](pd.DataFrame(columns), str(path := tmp_path / "unmarked"), **about)
        return path

    return saved


@pytest.mark.parametrize("kind", ["dta", "sav"])
@pytest.mark.parametrize(
    ("codes", "labels", "expected"),
    [
        ([1, 2, 2], {1: "m", 2: "f"}, "m f f"),
        ([1, 2, 2, 3], {1: "m", 2: "f"}, "m f f 3"),
        ([40, 41, 99], {98: "unknown", 99: "refused"}, "40 41 99"),
        ([0, 0, 0, 0, 3, 5], {0: "none"}, "0 0 0 0 3 5"),
        ([1, 2, 3, 4, 5], {1: "never", 5: "always"}, "1 2 3 4 5"),
        ([2.5, 8, 9], {8: "unknown", 9: "refused"}, "2.5 8 9"),
    ],
)
def test_labels_name_categories_and_leave_measurements(write, kind, codes, labels, expected):
    read = sheet(write(kind, {"a": codes}, variable_value_labels={"a": labels}))
    assert read.frame["a"].to_list() == expected.split()
    assert any("--missing" in note for note in read.notes) == expected[0].isdigit()


def test_statas_extended_missing_codes_are_gaps(write):
    about = {"missing_user_values": {"a": ["a"]}, "variable_value_labels": {"a": {"a": "refused"}}}
    assert cells(write("dta", {"a": [1.5, "a", 3.0]}, **about)) == {"a": ["1.5", None, "3"]}


@pytest.mark.parametrize("compress", [False, True])
def test_spsss_missing_values_and_ranges_are_gaps(write, compress):
    path = write(
        "sav",
        {"a": [1, 9, 2], "b": [-8.0, 5, -1], "c": ["x", "dk", "y"]},
        missing_ranges={"a": [9], "b": [{"lo": -9, "hi": -1}], "c": ["dk"]},
        variable_value_labels={"a": {1: "m", 2: "f", 9: "refused"}, "c": {"x": "east"}},
        compress=compress,
    )
    assert cells(path) == {"a": ["m", None, "f"], "b": [None, "5", None], "c": ["east", None, "y"]}


@pytest.mark.parametrize("version", [114, 117, 119])
def test_a_float32_reads_as_its_shortest_decimal(tmp_path, version):
    table = pd.DataFrame({"a": [0.1, 1234.56, None]}, dtype="float32")
    table.to_stata(tmp_path / "t", write_index=False, version=version)
    assert cells(tmp_path / "t") == {"a": ["0.1", "1234.56", None]}


@pytest.mark.parametrize(
    ("kind", "display", "number", "expected"),
    [
        ("dta", "%tdDD/NN/CCYY", 23_376, "2024-01-01"),
        ("dta", "%td", -1, "1959-12-31"),
        ("dta", "%tcDDmonCCYY_HH:MM", 86_401_500, "1960-01-02 00:00:01.500000"),
        ("dta", "%tcHH:MM", 5_400_000, "1:30:00"),
        ("dta", "%tw", 53, "1961-01-08"),
        ("dta", "%tm", 769, "2024-02-01"),
        ("dta", "%tq", -1, "1959-10-01"),
        ("dta", "%ty", 2024, "2024"),
        ("sav", "EDATE10", 13_923_446_400, "2024-01-01"),
        ("sav", "DATETIME20", 13_923_446_460, "2024-01-01 00:01:00"),
        ("sav", "TIME8", 93_600, "26:00:00"),
        ("xpt", "YYMMDD10.", 23_376, "2024-01-01"),
        ("xpt", "MONYY7.", 23_376, "2024-01-01"),
        ("xpt", "DATETIME20.", 86_460, "1960-01-02 00:01:00"),
        ("xpt", "BEST12.", 0, "0"),
    ],
)
def test_dates_are_dates(write, kind, display, number, expected):
    path = write(
        kind, {"a": [None, float(number)], "b": ["x", "y"]}, variable_format={"a": display}
    )
    assert cells(path)["a"] == [None, expected]


def test_a_date_beyond_the_calendar_is_refused_unless_its_column_is_dropped(write):
    columns = {"seen": [1e12, 0, 1], "dose": [1, 2, 3], "label": [*"aba"]}
    path = write("dta", columns, variable_format={"seen": "%td"})
    with pytest.raises(InputError, match="column 'seen' is formatted as dates"):
        labelled(read_table(path)[0], "label")
    assert len(labelled(read_table(path, drop=["seen"])[0], "label").rows) == 3


def test_a_partly_labelled_scale_reads_alike_whatever_its_rows(write):
    about = {"variable_value_labels": {"a": {1: "never", 3: "sometimes", 5: "always"}}}
    for codes in ([1, 1, 1, 3, 5, 5, 2], [1, 2, 2, 4, 4, 4, 4]):
        assert cells(write("sav", {"a": codes}, **about)) == {"a": [*map(str, codes)]}


def test_two_codes_with_one_label_stay_apart(write):
    about = {"variable_value_labels": {"a": {1: "east", 2: "other", 3: "other"}}}
    read = cells(write("sav", {"a": [1, 2, 3]}, **about))
    assert read == {"a": ["east", "other (2)", "other (3)"]}


def test_a_sas_date_that_shows_only_its_year_is_a_date(write):
    path = write("xpt", {"a": [23_376.0]}, variable_format={"a": "YEAR4."})
    assert cells(path) == {"a": ["2024-01-01"]}


@pytest.mark.parametrize("name", ["visits.sas7bcat", "formats.sas7bcat"])
def test_sas_takes_its_labels_from_the_catalog_beside_it(tmp_path, name):
    path = shutil.copy(SAS / "visits.sas7bdat.gz", tmp_path)
    rest = {"age": ["50.5", None, "61"], "seen": ["2024-01-01", "2024-01-02", None]}
    assert cells(path) == {"sex": ["1", "2", "1"], "label": ["I", "W", "W"], **rest}
    without = open_source(path).fingerprint(DEFAULTS)
    (tmp_path / name).write_bytes(gzip.decompress((SAS / "formats.sas7bcat.gz").read_bytes()))
    labelled = {"sex": ["male", "female", "male"], "label": ["ill", "well", "well"]}
    assert cells(path) == labelled | rest
    assert open_source(path).fingerprint(DEFAULTS) != without
    with pytest.raises(InputError, match="is a SAS catalog"):
        cells(tmp_path / name)
    (tmp_path / name).write_text("damaged")
    with pytest.raises(InputError, match="holds the value labels of"):
        cells(path)


@pytest.mark.parametrize("version", [5, 8])
def test_a_transport_file_must_hold_one_table(write, version):
    path = write("xpt", {"a": [0.1, 2.0]}, file_format_version=version)
    assert cells(path) == {"a": ["0.1", "2"]}
    path.write_bytes(path.read_bytes() + path.read_bytes()[240:])
    with pytest.raises(InputError, match="of 2 tables"):
        cells(path)


@pytest.mark.parametrize("kind", WRITERS)
def test_a_file_that_is_cut_short_is_refused(write, kind):
    path = write(kind, {"a": [i + 0.5 for i in range(500)]})
    path.write_bytes(path.read_bytes()[:-1_003])
    with pytest.raises(InputError, match="again"):
        cells(path)


def test_a_stata_file_that_has_lost_its_labels_is_refused(write):
    path = write("dta", {"a": [1, 2]}, variable_value_labels={"a": {1: "m", 2: "f"}})
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(InputError, match="cut short"):
        cells(path)


@pytest.mark.parametrize("kind", WRITERS)
def test_the_size_limit_holds(write, monkeypatch, kind):
    for module in (sheets, statfiles):
        monkeypatch.setattr(module, "MAX_CELLS", 100)
    with pytest.raises(InputError, match="over 100 cells"):
        cells(write(kind, {"a": range(500)}))


def test_a_missing_extra_is_named(write, monkeypatch):
    path = write("dta", {"a": [1]})
    monkeypatch.delitem(sys.modules, "collab_core.tables.sources.statfiles")
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(InputError, match=r"pip install '\.\[statfiles\]'"):
        cells(path)


def test_the_reading_that_an_earlier_ledger_knows_is_kept(write):
    about = {"variable_value_labels": {"a": {1: "never", 5: "always"}}}
    read = sheet(write("sav", {"a": [1, 5, 5]}, **about))
    assert (read.frame["a"][0], read.former["a"][0]) == ("1", "never")
