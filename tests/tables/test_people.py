"""Which columns are taken for a person's id."""

import numpy as np
import polars as pl
import pytest

from collab_core.tables.labelled import labelled
from tests.statistical.people import visits
from tests.support import frame, read_table

VISITS = visits(120, 6, seed=0)
NUMBER = pl.col("patient_id").str.slice(1).cast(int)
OPAQUE = {"age": "v1", "height": "v2", "weight": "v3"}


def read(table, site_column="site", seed=0, **options):
    table, warnings = read_table(table, **options)
    return labelled(table, "label", site_column, seed), " ".join(warnings)


@pytest.mark.parametrize(
    ("name", "values", "renames"),
    [
        *(
            (name, NUMBER, {})
            for name in (
                "patient_id",
                "SubjectNo",
                "USUBJID",
                "id",
                "MRN",
                "k",
                "candidate_id",
                "hospital_number",
            )
        ),
        ("code", pl.col("patient_id"), OPAQUE),
        ("col7", pl.format("{}-f3", pl.col("patient_id").hash()), OPAQUE),
        ("rec_key", NUMBER * 7_919, OPAQUE),
        ("who", pl.col("patient_id").str.replace_many(list("0123456789"), list("abcdefghij")), {}),
    ],
)
def test_a_repeating_id_is_found_by_name_or_shape(name, values, renames):
    table = VISITS.with_columns(values.alias("patient_id")).rename({"patient_id": name, **renames})
    reading, warnings = read(table)
    assert (len(reading.rows), reading.id_column, reading.traits.by_person) == (120, name, True)
    assert name not in reading.rows.features.kinds()
    assert "--independent-rows" in warnings
    assert len(read(table, independent_rows=True)[0].rows) == len(table)


def test_dropping_the_id_does_not_make_rows_independent():
    assert len(read(VISITS, drop=("patient_id",))[0].rows) == 120


@pytest.mark.parametrize("name", ["ward_id", "brand", "postcode", "StoreNo", "hospitalid", "week"])
def test_a_place_or_a_thing_is_no_person_though_its_rows_agree(name):
    rng = np.random.default_rng(0)
    group, facts = rng.integers(0, 60, 900), rng.normal(size=(2, 60)).round(3)
    table = frame(900).with_columns(
        pl.Series(name, [f"X{g:03}" for g in group]), lat=facts[0][group], lon=facts[1][group]
    )
    assert len(read(table, None)[0].rows) == 900


def test_a_measurement_that_others_follow_is_no_person():
    years = pl.col("age").round().cast(int)
    table = frame(900).with_columns(age=years, birth_year=2024 - years, max_pulse=220 - years)
    assert len(read(table, None)[0].rows) == 900


def test_sites_that_each_number_their_own_people_lose_none():
    numbered = NUMBER.rank("dense").over("site").alias("patient_id")
    assert len(read(VISITS.with_columns(numbered))[0].rows) == 120
    assert len(read(visits(400, 1, seed=1).with_columns(numbered))[0].rows) == 400


def test_a_person_at_two_sites_counts_once():
    moved = VISITS.with_columns(site=pl.Series(np.tile(["a", "b"], len(VISITS) // 2)))
    assert len(read(moved)[0].rows) == 120


def test_each_of_a_persons_rows_is_as_likely_though_some_are_identical():
    table = pl.DataFrame(
        {"person": np.repeat(np.arange(2_000), 10), "x": ([0.5] * 9 + [1.5]) * 2_000, "label": "y"}
    )
    chosen = read(table, None, id_column="person")[0].rows.features.numbers
    assert (chosen > 1).mean() == pytest.approx(0.1, abs=0.025)


def test_people_with_the_same_rows_do_not_all_choose_alike():
    table = pl.DataFrame(
        {"person": np.repeat(np.arange(3_000), 3), "x": [0.5, 1.5, 2.5] * 3_000, "label": "y"}
    )
    chosen = read(table, None, id_column="person")[0].rows.features.numbers
    assert np.bincount(chosen[:, 0].astype(int)) == pytest.approx([1_000] * 3, abs=100)


def test_a_placeholder_is_nobodys_id_and_a_clotting_time_is_no_patient():
    mrn = pl.format("M{}", pl.int_range(900) // 2)
    table = frame(900).with_columns(
        mrn=pl.when(pl.int_range(900) < 300).then(pl.lit("UNKNOWN")).otherwise(mrn),
        PT=pl.int_range(900) % 40 / 10 + 10,
    )
    reading, _ = read(table, None)
    assert (len(reading.rows), "PT" in reading.rows.features.numeric) == (600, True)
