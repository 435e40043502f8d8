"""Tables as other programs export them: with totals, rules, failed formulas and merged cells."""

from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from collab_core.tables.labelled import labelled
from tests.support import read_table
from tests.tables.forms import cells

ROWS = [f"{ward},{10 + 3 * i},{i % 2}" for i, ward in enumerate(["east", "west", "west"] * 4)]
HEADER = "ward,dose,label"


@pytest.fixture
def read(tmp_path):
    def rows_and_warnings(*lines, **options):
        (path := tmp_path / "table.csv").write_text("\n".join(lines) + "\n")
        table, warnings = read_table(path, independent_rows=True, **options)
        return labelled(table, "label").rows, " ".join(warnings)

    return rows_and_warnings


@pytest.mark.parametrize(
    "lines",
    [
        [*ROWS, "Total,318,6"],
        [*ROWS, "Grand total:,318,6", ",,", "* doses are in mg,,"],
        [*ROWS[:6], "Subtotal,105,3", *ROWS[6:], "Subtotal,213,3", "TOTAL,318,6"],
        [*ROWS, ",318,6"],
        [*ROWS, "All,318,6"],
        [*ROWS, "Average,26.5,"],
        ["Total,318,6", *ROWS],
        ["----,----,-----", *ROWS, "", "(12 rows affected)"],
    ],
)
def test_totals_footnotes_and_rules_are_no_rows(read, lines):
    rows, warnings = read(HEADER, *lines)
    assert (len(rows), rows.labels.levels, rows.features.numeric) == (12, ("0", "1"), ("dose",))
    assert "skipped" in warnings


def test_a_category_that_is_called_total_stays(read):
    assert len(read(HEADER, *ROWS[:6], "Total,12,1", *ROWS[6:], "Total hip,15,0")[0]) == 14
    hips = ["Partial hip,1,a", "Partial hip,1,b", "Total hip,2,a"]
    assert len(read(HEADER, *hips * 4)[0]) == 12


@pytest.mark.parametrize("cell", ["'-18.59", "18.59-", "\u221218.59", "-\uff11\uff18.59"])
def test_a_minus_sign_as_spreadsheets_and_ledgers_write_it(read, cell):
    assert read(HEADER, *ROWS, f"east,{cell},1")[0].features.numbers[-1, 0] == -18.59


@pytest.mark.parametrize("cell", ["#DIV/0!", "#VALUE!", "Inf", "-inf"])
def test_a_failed_formula_is_a_gap_that_is_reported(read, cell):
    rows, warnings = read(HEADER, *ROWS, f"east,{cell},1")
    assert np.isnan(rows.features.numbers[:, 0]).tolist() == [False] * 12 + [True]
    assert "line 14" in warnings


def test_no_birth_lies_in_the_future_and_a_range_settles_the_century(read, tmp_path):
    lines = [f"{day}-MAR-48,{day % 2}" for day in range(10, 22)]
    (book := tmp_path / "book.toml").write_text(
        '[columns.joined]\nkind = "date"\nrange = [1920-01-01, 2010-01-01]'
    )
    for name, options in [("born", {"include": ["born"]}), ("joined", {"codebook": book})]:
        days = read(f"{name},label", *lines, **options)[0].features.numbers[0, 0]
        assert days == (date(1948, 3, 10) - date(1970, 1, 1)).days


def test_a_merged_cell_holds_in_its_whole_range(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "table.xlsx") as book:
        page = book.add_worksheet()
        page.write_row(0, 0, ["ward", "dose", "label"])
        for row in range(1, 6):
            page.write_row(row, 1, [row, "ab"[row % 2]])
        page.merge_range(1, 0, 2, 0, "east")
        page.merge_range(4, 0, 5, 0, "west")
    assert [cell or None for cell in cells(path)["ward"]] == ["east", "east", None, "west", "west"]


def test_a_folder_of_parquet_files_is_one_table(tmp_path):
    (folder := tmp_path / "table.parquet").mkdir()
    (folder / "_SUCCESS").touch()
    for part in range(2):
        pl.DataFrame({"dose": [part, 5], "label": [*"ab"]}).write_parquet(
            folder / f"{part}.parquet"
        )
    assert labelled(read_table(folder)[0], "label").rows.features.numbers[:, 0].tolist() == [
        0,
        5,
        1,
        5,
    ]


def test_sparks_timestamps_keep_their_century():
    """pyarrow wrote the file, with `use_deprecated_int96_timestamps`."""
    seen = read_table(Path(__file__).with_name("int96.parquet"))[0].sheet.frame["seen"]
    assert seen.dt.year().to_list() == [9999, 1500, 2024]
