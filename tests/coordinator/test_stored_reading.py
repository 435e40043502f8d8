"""How a table was read is part of the model."""

import json
import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from collab_core.base.errors import InputError
from collab_core.simulation.spec import SiteOptions
from collab_core.tables.labelled import labelled
from collab_core.tables.options import ReadOptions
from coordinator.predict.aims import Aims
from coordinator.predict.lines import predict_file
from coordinator.predict.predictor import Predictor
from tests.support import learn, read_table

HEADER = "grams\tph\tseen\tward"


def births(size, seed, comma=True):
    rng = np.random.default_rng(seed)
    grams, day = rng.normal(2_800, 600, size).clip(1_000).round(), rng.integers(0, 360, size)
    dates = (np.datetime64("2023-01-01") + day).tolist()
    return pl.DataFrame(
        {
            "grams": [f"{g:,.0f}".replace(",", "." if comma else ",") for g in grams],
            "ph": [
                f"{x:.2f}".replace(".", "," if comma else ".") for x in rng.normal(7.3, 0.1, size)
            ],
            "seen": [f"{d:%d/%m/%Y}" if comma else f"{d:%m/%d/%Y}" for d in dates],
            "ward": rng.choice(["east", "west"], size),
            "label": np.where(grams + 3 * (day - 180) < 2_500, "low", "normal"),
        }
    )


def run(tables, **options):
    read = {n: labelled(read_table(table)[0], "label").as_site() for n, table in tables.items()}
    return learn(
        [site.player for site in SiteOptions(**options).table_sites(read, 0).values()], 0.1
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("predict")


@pytest.fixture(scope="module")
def model(folder):
    (folder / "model.json").write_text(run({"a": births(2_000, 1)}).predictor.to_json())
    return Predictor.load(folder)


def predict(
    model, folder, lines, site=None, site_column=None, header=HEADER, *, allow_gaps=False, **options
):
    (folder / "new.tsv").write_text("\n".join([header, *lines]))
    warnings = []
    reading = ReadOptions(**options)
    labels = predict_file(
        model,
        folder / "new.tsv",
        site,
        site_column,
        reading,
        warnings.append,
        allow_gaps=allow_gaps,
    ).labels
    return labels, " ".join(warnings)


def test_an_ambiguous_cell_follows_the_flag_and_then_the_model(model, folder):
    row = "3.850\t\t01/07/2023\teast"
    assert predict(model, folder, [row]) == (["normal"], "")
    assert predict(model, folder, [row], decimal="point")[0] == ["low"]
    labels, warnings = predict(model, folder, [row, "3850.5\t7.3\t2023-07-01\teast"])
    assert (labels, "other cells here are written otherwise" in warnings) == (["normal"] * 2, True)
    assert predict(model, folder, ["2.600\t\t01/12/2023\teast"])[0] == ["normal"]
    assert predict(model, folder, ["2.600\t\t01/12/2023\teast"], dates="mdy")[0] == ["low"]


def test_a_file_that_is_plainly_written_otherwise_is_refused_rather_than_misread(model, folder):
    with pytest.raises(InputError, match=r"'grams' holds '3,850'.* written otherwise. Set --dec"):
        predict(model, folder, ["3,850\t7.35\t\teast"])
    days = [f"3000\t\t01/{day:02}/2023\teast" for day in range(5, 25)]
    with pytest.raises(InputError, match=r"'seen' holds '01/05/2023'.* Set --dates"):
        predict(model, folder, days)


def test_an_older_model_keeps_its_hash_and_its_reading(model, folder):
    older = replace(model, readings={}, aims=Aims())
    assert (older.sha256, json.loads(older.to_json())["format"]) == (model.sha256, 2)
    assert predict(older, folder, ["3.850\t\t2023-07-01\teast"])[0] == ["low"]


def test_an_altered_reading_is_refused(model, tmp_path):
    (tmp_path / "model.json").write_text(model.to_json().replace('"comma"', '"point"'))
    with pytest.raises(InputError, match="does not match its hash"):
        Predictor.load(tmp_path)


def test_where_sites_differ_a_row_needs_its_site(folder):
    model = run({"eu": births(2_000, 1), "us": births(2_000, 2, comma=False)}).predictor
    row = "3.850\t\t2023-07-01\teast"
    with pytest.raises(InputError, match=r"line 2: column 'grams' .* --decimal point or"):
        predict(model, folder, [row])
    lines, header = [f"{row}\teu", f"{row}\tus"], f"{HEADER}\tsite"
    assert predict(model, folder, lines, None, "site", header)[0] == ["normal", "low"]


CELLS = [
    ["3.850", "2,45", "2450", "1.999,5", "2600.5", "<2.000", "2 700", ".", ""],
    ["7,35", "7.35", "7", "NA"],
    ["01/12/2023", "12/31/2023", "31/01/2023", "2023-06-01", "02SEP2023:20:28:20", "?"],
    ["east", "West", "NA", "elsewhere", ""],
]


@given(st.lists(st.tuples(*map(st.sampled_from, CELLS)).map("\t".join), min_size=2, max_size=5))
@pytest.mark.slow
def test_a_row_gets_the_same_class_alone_as_in_any_file_in_any_order(model, folder, lines):
    alone = [predict(model, folder, [line], allow_gaps=True)[0][0] for line in lines]
    assert predict(model, folder, lines, allow_gaps=True)[0] == alone
    assert predict(model, folder, lines[::-1], allow_gaps=True)[0] == alone[::-1]


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        ("3000\t7\t23255\teast", "'seen' holds '23255', where the model expects a date"),
        ("3000\t7\t20230131\teast", "'seen' holds '20230131', where the model expects a date"),
        ("2023-01-31\t7\t\teast", "'grams' holds '2023-01-31', where the model expects a number"),
        ("3000\t07:30\t\teast", "'ph' holds '07:30', where the model expects a number"),
        ("3000\t7\t\t1", "'ward' holds numbers, .* where the model expects categories"),
    ],
)
def test_a_column_of_another_kind_is_refused(model, folder, row, complaint):
    with pytest.raises(InputError, match=complaint):
        predict(model, folder, [row])


def test_another_unit_a_drift_and_empty_rows_are_named(model, folder):
    def warnings(table):
        lines = table.drop("label").write_csv(separator="\t").splitlines()[1:]
        return predict(model, folder, lines)[1]

    new = births(300, 5)
    assert warnings(new) == ""
    in_kilos = warnings(new.with_columns(pl.col("grams").str.replace(".", ",", literal=True)))
    assert "'grams' is typically 2." in in_kilos
    assert "another unit" in in_kilos
    later = warnings(new.with_columns(pl.col("seen").str.replace("2023", "2025")))
    assert "'seen' is typically 2025-" in later
    labels, said = predict(model, folder, ["3.000\t\t\t", "?\t\t\tNA", ".\t\t\t"], allow_gaps=True)
    assert (len(labels), "2 row(s), first line 3, have nothing" in said) == (3, True)


@pytest.mark.parametrize(
    "options", [{}, {"share": "summaries"}, {"share": "summaries", "exact_sums": True}], ids=str
)
def test_a_run_warns_of_a_site_in_another_unit(options):
    ounces = pl.col("grams").str.replace(".", "", literal=True).cast(float) / 28.35
    tables = {"a": births(1_500, 1), "b": births(1_500, 2)}
    (of_dates,) = run(tables, **options).cautions
    assert "'seen' holds dates, and there is no --time-column" in of_dates
    tables["c"] = births(1_500, 3).with_columns(ounces)
    _, caution = run(tables, **options).cautions
    times = re.match(r"'grams' is about (.*) times lower at c than", caution)[1]
    assert float(times) == pytest.approx(28.35, rel=0.1)
