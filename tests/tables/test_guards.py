"""What the reader does by default about copies, visits, copies of the label and identifiers."""

import numpy as np
import polars as pl
import pytest

from collab_core.base.errors import InputError
from collab_core.data.traits import Caveat
from collab_core.tables.labelled import labelled, to_fix
from tests.support import CODEBOOK, frame, read_table
from tests.tables.honest import KINDS, alarms


def read(table, site_column=None, **options):
    opened, warnings = read_table(table, **options)
    return labelled(opened, "label", site_column), " ".join(warnings)


def joined(table, times):
    """As a join on a table with so many lines for each row."""
    return table[np.repeat(np.arange(len(table)), times)].sample(fraction=1, shuffle=True, seed=0)


def visits(people, each, names=("age", "height", "sex", "risk"), seed=0):
    rng = np.random.default_rng(seed)
    own = rng.integers(20, 90, people), rng.normal(170, 9, people).round(1)
    own += rng.choice(["F", "M"], people), rng.normal(size=people).round(2)
    is_ill = own[3] + rng.normal(size=people) > 0
    table = joined(pl.DataFrame(dict(zip(names, own, strict=False)) | {"label": is_ill}), each)
    changed = rng.random(len(table)) < 0.05
    return table.with_columns(pl.col("label") ^ changed, pulse=rng.integers(50, 110, len(table)))


@pytest.mark.parametrize("times", [8, 2, np.arange(1_000) % 10 // 9 + 1, np.arange(1_000) % 7 + 1])
def test_the_copies_that_a_join_makes_are_set_aside(times):
    reading, warnings = read(joined(frame(1_000), times))
    assert sorted(reading.rows.features.as_numbers(["dose"])[:, 0]) == sorted(frame(1_000)["dose"])
    assert "exact copies" in warnings


def test_copies_are_found_behind_a_row_number_and_in_any_letter_case():
    twice = pl.concat([frame(500), frame(500).with_columns(pl.col("ward").str.to_uppercase())])
    assert len(read(twice.with_row_index("row_id"))[0].rows) == 500


def test_copies_that_cannot_be_told_from_strangers_are_refused_until_the_owner_declares():
    coarse = joined(frame(600).select(pl.col("age").round(), "ward", "label"), 8)
    with pytest.raises(InputError, match=r"too few to tell copies.*--independent-rows"):
        read(coarse)
    reading, _ = read(coarse, independent_rows=True)
    assert (len(reading.rows), Caveat.ID_OVERRULED in reading.caveats) == (4_800, True)


def test_under_noise_no_cell_decides_whether_copies_are_set_aside():
    def as_fixed(first, later):
        opened = read_table(first)[0]
        fixed = to_fix(opened, labelled(opened, "label", private=True), 10)
        return labelled(read_table(later)[0], "label", private=True, fixed=fixed)

    assert len(as_fixed(frame(500), joined(frame(500), 3)).rows) == 500
    coarse = frame(2_000).with_columns(pl.col("age", "dose", "spare").sign())
    with pytest.raises(InputError, match=r"now look like copies.*--renew-layout"):
        as_fixed(coarse, joined(frame(500), 3))


@pytest.mark.parametrize(
    ("people", "each", "names"),
    [
        (200, 12, ("age", "height", "sex", "risk")),
        (5_000, 2, ("age", "height", "sex", "risk")),
        (2_000, np.arange(2_000) % 5 // 4 * 2 + 1, ("Alter", "Groesse", "gender", "score")),
        (300, 6, ("x1", "x2", "x3", "x4")),
        (400, 12, ("age", "blood_pressure", "region", "creatinine")),
        (400, 12, ("Jahre", "Groesse", "region", "Risiko")),
        (150, 12, ("age", "height")),
    ],
)
def test_visits_without_an_id_are_refused_with_the_columns_that_repeat(people, each, names):
    with pytest.raises(
        InputError, match=r"repeat together.*--id-column.*--independent-rows"
    ) as why:
        read(table := visits(people, each, names))
    assert [name for name in table.columns if repr(name) in str(why.value)] == list(names)
    assert Caveat.ID_OVERRULED in read(table, independent_rows=True)[0].caveats


def test_visits_are_found_though_people_grow_older():
    table = visits(400, 8)
    older = table.with_columns(pl.col("age") + pl.int_range(pl.len()) % 3)
    with pytest.raises(InputError, match="'height', 'sex', 'risk' repeat together"):
        read(older)


@pytest.mark.parametrize("form", ["%d.%m.%Y", "%d-%b-%y", "%Y%m%d", "%d %B %Y", "%Y.%m.%d"])
def test_a_date_is_nobodys_id(form):
    rng = np.random.default_rng(0)
    days = rng.integers(0, 160, 500)
    admitted = pl.Series(np.datetime64("2020-09-13") + days).dt.strftime(form)
    table = pl.DataFrame({"visit_no": admitted, "marker": rng.normal(size=500), "label": days > 80})
    reading, _ = read(table, include=["visit_no"], dates="dmy")
    assert (len(reading.rows), reading.id_column) == (500, None)


IS_ILL, NUMBER = pl.col("label") == "ill", pl.int_range(pl.len())
LEAKS = {
    "a date that only cases have": pl.when(IS_ILL).then(pl.date(2024, 1, 1 + NUMBER % 28)),
    "the same, not always recorded": pl.when(IS_ILL & (NUMBER % 20 > 0)).then(NUMBER % 90 + 0.5),
    "a value that only the others have": pl.when(~IS_ILL).then(NUMBER % 90 + 0.5),
    "zero for the others": pl.when(IS_ILL).then(NUMBER % 90 + 1).otherwise(0),
    "another spelling": IS_ILL.cast(pl.Int8),
    "with a few slips": IS_ILL ^ (NUMBER % 200 == 0),
    "with gaps of its own": pl.when(NUMBER % 20 > 0).then(IS_ILL),
    "a cause that is none": pl.when(IS_ILL)
    .then(pl.format("C{}", NUMBER % 250))
    .otherwise(pl.lit("none")),
    "a grade that is 0 for the others": pl.when(IS_ILL).then(NUMBER % 4 + 1).otherwise(0),
    "finer classes": pl.when(IS_ILL).then(pl.lit("died")).otherwise(pl.col("ward")),
}


@pytest.mark.parametrize("leak", LEAKS)
def test_a_copy_of_the_label_is_kept_back_until_it_is_included(leak):
    table = frame(600).with_columns(later=LEAKS[leak])
    reading, warnings = read(table)
    assert reading.unused == {"later": "looks like a copy of the label"}
    assert "later" not in reading.rows.features.kinds() | reading.traits.formats
    assert "--include 'later'" in warnings
    assert not read(table, include=["later"])[0].unused


def test_a_scale_that_decides_the_label_at_a_cut_stays():
    pain = pl.when(IS_ILL).then(4 + NUMBER % 2).otherwise(1 + NUMBER % 3)
    assert not read(frame(600).with_columns(pain=pain))[0].unused


def test_a_copy_of_the_label_at_one_site_is_used_at_none():
    site = pl.when(NUMBER < 200).then(pl.lit("a")).otherwise(pl.lit("b"))
    table = frame(900).with_columns(site=site, later=pl.when(IS_ILL & (NUMBER < 200)).then(1.5))
    assert "later" in read(table, "site")[0].unused


def test_a_codebook_does_not_hide_a_copy_of_the_label(tmp_path):
    (book := tmp_path / "book.toml").write_text(
        CODEBOOK + 'later = { kind = "number", range = [0, 1] }'
    )
    table = frame(600).with_columns(later=LEAKS["another spelling"])
    assert "later" in read(table, codebook=book)[0].unused
    with pytest.raises(InputError, match=r"copy of the label.*--drop 'later'"):
        labelled(read_table(table, codebook=book)[0], "label", private=True)


BORN = pl.date(1950 + NUMBER % 30, 1 + NUMBER % 12, 1 + NUMBER % 28)


@pytest.mark.parametrize(
    ("name", "values", "instead"),
    [
        ("DOB", BORN, "age"),
        ("PatientBirthDate", BORN.dt.strftime("%Y%m%d").cast(int), "age"),
        ("PATDOB", BORN, "age"),
        ("birth", BORN.dt.strftime("%Y%m%d").cast(int), "age"),
        ("homezip", 10_001 + NUMBER % 15, "region"),
        ("born_on", BORN, "age"),
        ("d1", pl.date(1930 + NUMBER % 75, 3, 1 + NUMBER % 28), "age"),
        ("zip_code", 10_001 + NUMBER % 15, "region"),
        ("Postcode", pl.format("district {}", NUMBER % 9), "region"),
        ("where", pl.format("SW{} {}AB", NUMBER % 9, NUMBER % 5), "region"),
    ],
)
def test_direct_identifiers_are_kept_back(name, values, instead):
    table = frame(600).with_columns(values.alias(name))
    reading, warnings = read(table)
    assert (list(reading.unused), instead in warnings, "--include" in warnings) == (
        [name],
        True,
        True,
    )
    assert not read(table, include=[name])[0].unused


def test_other_facts_about_a_birth_stay():
    table = frame(600).with_columns(
        birth_year=BORN.dt.year(), birth_weight=2_500 + NUMBER % 99 * 10
    )
    assert not read(table.with_columns(stage=pl.format("T{}N0M0", NUMBER % 4)))[0].unused


@pytest.mark.parametrize("kind", KINDS)
def test_the_guards_leave_honest_tables_alone(kind):
    assert [found for seed in range(8) if (found := alarms(kind, seed))] == []
