"""Cells and layouts as sites really keep them."""

import numpy as np
import polars as pl
import pytest

from collab_core.base.errors import InputError
from collab_core.tables.labelled import labelled
from tests.support import frame, here, read_table

NAN = float("nan")
EVENING = np.datetime64("2023-09-02").astype(int) + (20 + 28 / 60 + 20 / 3_600) / 24


@pytest.fixture
def read(tmp_path):
    def reading(content, **options):
        (path := tmp_path / "t.csv").write_text(content, encoding="utf-8")
        table, warnings = read_table(path, **options)
        return labelled(table, "label"), " ".join(warnings)

    return reading


def one_column(cells):
    return "a\tlabel\n" + "".join(f"{cell}\tx\n" for cell in cells)


@pytest.mark.parametrize(
    ("cells", "content", "unit", "values"),
    [
        (["$2,024.81", "-$5", "($7.50)", "$-1", "3"], "number", "$", [2024.81, -5, -7.5, -1, 3]),
        (["1.024,50 \u20ac", "EUR 7,25"], "number", "\u20ac", [1024.5, 7.25]),
        (["74.2%", "4 %", "-1%"], "number", "%", [74.2, 4, -1]),
        (["<5", "5", "> 90", "\u22642", "<0.1"], "number", "", [4.995, 5, 90.09, 2, 0.0999]),
        ([".", ".", "1.5"], "number", "", [NAN, NAN, 1.5]),
        (["09:30", "12:15 AM", "1:00:36 p.m.", "26:30:00"], "time", "", [9.5, 0.25, 13.01, 26.5]),
        (["1 day, 2:30:00", "-1:30:00", "-1 days +23:00:00"], "time", "", [26.5, -1.5, -1]),
        (["02SEP2023:20:28:20", "02-SEP-2023 08.28.20.000000 PM"], "date", "", [EVENING] * 2),
        (["2023-09-02-20.28.20.000", "20230902T202820Z"], "date", "", [EVENING] * 2),
    ],
)
def test_money_shares_limits_and_times_are_values(read, cells, content, unit, values):
    reading, _ = read(one_column(cells))
    found = reading.traits.formats["a"]
    assert (found.content, found.unit) == (content, unit)
    assert reading.rows.features.numbers[:, 0] == pytest.approx(values, nan_ok=True, abs=1e-6)


@pytest.mark.parametrize(
    "cells", [["<30", ">30"], ["$5", "$6", "\u20ac7"], ["<18", "18-65", ">65"]]
)
def test_bands_and_mixed_currencies_are_not_numbers(read, cells):
    assert read(one_column(cells))[0].traits.formats["a"].content == "category"


def test_how_a_limit_is_read_is_said(read):
    assert "line 3: column 'a' holds '<5'. Its 1 such" in read(one_column(["7", "<5"]))[1]


def test_spaces_do_not_split_a_class_and_a_dot_is_none(read):
    labels = ["no event", "no  event", "no\u00a0event", "event\u200b", "event", "."]
    reading, _ = read("a,label\n" + "".join(f"1,{label}\n" for label in labels))
    assert reading.rows.labels.counts_by_level() == {"event": 2, "no event": 3}
    assert reading.traits.caveats["no_label"] == 1


@pytest.mark.parametrize(("code", "warned"), [("UNK", True), ("\\N", True), ("maybe", False)])
def test_a_code_among_the_classes_gets_a_warning(read, code, warned):
    reading, warnings = read(f"a,label\n1,yes\n2,{code}\n3,no\n")
    assert ("code_as_class" in reading.traits.caveats, "--missing" in warnings) == (warned, warned)


def test_a_marker_may_be_for_one_column_and_one_that_removes_a_class_is_named(read):
    content = "sex,chol,label\n0,0,0\n1,200,0\n0,0.0,1\n1,240,2\n"
    reading, warnings = read(content, missing=("CHOL=0",))
    assert np.array_equal(
        reading.rows.features.numbers.T, [[0, 1, 0, 1], [NAN, 200, NAN, 240]], True
    )
    assert (warnings, reading.traits.missing) == ("", {"chol=0"})
    reading, warnings = read(content, missing=("0",))
    assert "removes the class '0' from the label 'label': 2 row(s)" in warnings
    assert reading.traits.caveats == {"marked_label": 2}
    assert "names no column" in read(content, missing=("chl=0",))[1]


def test_check_shows_what_a_marker_blanks(tmp_path):
    (tmp_path / "t.csv").write_text("spo2,pain,label\n99,99,x\n97,99,y\n100,3,x\n95,4,y\n")
    done = here("collab-node check t.csv --label label --missing 99", tmp_path)
    assert "The marker '99' blanks 1 in 'spo2', 2 in 'pain'." in done.stdout
    assert "of 'spo2', where it could be a real value" in done.stderr
    assert "'pain'" not in done.stderr


@pytest.mark.parametrize(
    "captions",
    [["Your age?,Dose in mg,Which ward?,Spare,Ill?", "q1,q2,q3,q4,q5"], ["years,mg,,%,"]],
)
def test_rows_that_describe_the_columns_are_not_people(read, captions):
    header, *rows = frame(60).write_csv().splitlines()
    reading, warnings = read("\n".join([header, *captions, *rows]))
    assert (len(reading.rows), reading.rows.labels.levels) == (60, ("ill", "well"))
    assert reading.rows.features.numeric == ("age", "dose", "spare")
    assert f"{len(captions)} row(s) from line 2 on describe the columns" in warnings


def test_a_first_row_with_odd_cells_is_still_a_row(read):
    header, *rows = frame(60).write_csv().splitlines()
    assert len(read("\n".join([header, "old,lots,east,1,ill", *rows]))[0].rows) == 61


def test_a_repeated_name_matters_only_if_it_is_used(read):
    content = "a,done,b,done,label\n1,y,2,y,x\n3,y,4,n,z\n"
    for options in ({"columns": ("a,b",)}, {"drop": ("done",)}):
        assert read(content, **options)[0].rows.features.numeric == ("a", "b")
    renamed, _ = read(content, rename={"done (2)": "signed"})
    assert renamed.rows.features.as_coded("signed").texts() == ["y", "n"]
    with pytest.raises(InputError, match=r"more than one column is named 'done'.*--drop"):
        read(content)


def test_row_names_without_a_header_cell_are_kept_back(read):
    reading, _ = read('"age"\t"label"\n"1"\t63\t"x"\n"2"\t30\t"y"\n')
    assert (reading.rows.features.numbers.tolist(), list(reading.unused)) == ([[63], [30]], ["c1"])


def test_large_whole_numbers_that_do_not_repeat_are_kept_back():
    rng = np.random.default_rng(0)
    table = frame(300).with_columns(
        stay=rng.choice(np.arange(140_000, 3_000_000), 300, replace=False),
        income=rng.integers(20_000, 90_000, 300),
        price=pl.Series([f"${n:,}" for n in rng.integers(200_000, 900_000, 300)]),
    )
    assert list(labelled(read_table(table)[0], "label").unused) == ["stay"]
