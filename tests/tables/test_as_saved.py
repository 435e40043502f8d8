"""A table saved in each of the usual ways gives the clean file's model."""

import csv
import gzip
import io
from datetime import date, timedelta

import polars as pl
import pytest

from collab_core.base.errors import InputError
from collab_core.simulation.spec import SimulationSpec, Tables
from coordinator.options.settings import Settings
from coordinator.options.sites import Transport
from coordinator.predict.lines import predict_file
from coordinator.study.simulate import simulate
from tests.support import frame


def site(seed):
    row = pl.int_range(500)
    return frame(500, seed).with_columns(
        cost=(pl.col("age") * 123.25).round(2),
        seen=pl.Series([date(2024, 1, 1) + timedelta(i % 300) for i in range(500)]),
        town=pl.when(row % 7 > 0).then(pl.Series(["Zürich", "Genève"] * 250)),
        stage=pl.when(row % 3 > 0).then(pl.format("{}", row % 2)).otherwise(pl.lit("late")),
    )


SITES = {"north": site(1), "south": site(2)}


def text(table, separator=",", cell=None):
    rows = [[c if c is None or cell is None else cell(c) for c in row] for row in table.iter_rows()]
    out = io.StringIO()
    csv.writer(out, delimiter=separator, lineterminator="\n").writerows([table.columns, *rows])
    return out.getvalue()


def of(kind, spell):
    return lambda cell: spell(cell) if isinstance(cell, kind) else cell


def binary(write):
    def save(table):
        write(table, content := io.BytesIO())
        return content.getvalue()

    return save


def german(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


FORMS = {
    "tsv, gzipped": lambda t: gzip.compress(text(t, "\t").encode()),
    "parquet": binary(pl.DataFrame.write_parquet),
    "xlsx": binary(pl.DataFrame.write_excel),
    "decimal commas": lambda t: text(t, ";", of(float, lambda x: str(x).replace(".", ","))),
    "thousands": lambda t: text(t, ",", of(float, "{:,}".format)),
    "thousands and decimal commas": lambda t: text(t, ";", of(float, german)),
    "byte-order mark": lambda t: "\ufeff" + text(t),
    "utf-16": lambda t: text(t, "\t").encode("utf-16"),
    "utf-16, unmarked": lambda t: text(t).encode("utf-16-le"),
    "utf-16, unmarked and big-endian": lambda t: text(t).encode("utf-16-be"),
    "windows-1252": lambda t: text(t).encode("cp1252"),
    "crlf": lambda t: text(t).replace("\n", "\r\n"),
    "cr": lambda t: text(t).replace("\n", "\r"),
    "title": lambda t: "Visits, by ward\nExported:,today,,,,,,,\n\n" + text(t),
    "empty rows": lambda t: text(t).replace("\n", "\n\n,,,,,,,,\n"),
    "trailing separators": lambda t: text(t).replace("\n", ",\n"),
    "spaces": lambda t: text(t).replace(",", " , "),
    "upper case": lambda t: text(t).upper(),
    "mixed case": lambda t: text(t).replace("ill", "Ill", 40).replace("east", "EAST", 40),
    "63.0": lambda t: text(t).replace(",1\n", ",1.0\n"),
    "column order": lambda t: text(t.select(reversed(t.columns))),
    **{
        f"gaps as {m}": lambda t, m=m: t.write_csv(null_value=m) for m in ("NA", "N/A", "?", "NULL")
    },
    **{
        f"dates as {form}": lambda t, form=form: text(t, ",", of(date, lambda d: d.strftime(form)))
        for form in ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y")
    },
}


def learn(folder, forms, label="label", learner="linear"):
    for (name, table), form in zip(SITES.items(), forms, strict=True):
        content = form(table)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    spec = SimulationSpec(Tables([str(folder / name) for name in SITES], label), seed=1)
    return simulate(
        spec, Settings(epsilon=0.3, seed=1, learner=learner), Transport.MEMORY, "run"
    ).predictor


def predictions(predictor, folder):
    labels = predict_file(predictor, folder / "north", None, None).labels
    return [label.lower() for label in labels if label]  # an empty row keeps its line


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    predictor = learn(folder := tmp_path_factory.mktemp("clean"), [text, text])
    assert {"cost", "seen", "town", "stage"} <= predictor.by_site["north"].columns.keys()
    return predictor, predictions(predictor, folder)


@pytest.mark.parametrize("form", FORMS)
def test_at_one_site_or_at_all(clean, tmp_path, form):
    assert FORMS[form](SITES["north"]) != text(SITES["north"])
    for second in (text, FORMS[form]):
        assert (learned := learn(tmp_path, [FORMS[form], second])).sha256 == clean[0].sha256
    assert predictions(learned, tmp_path) == clean[1]
    if "decimal commas" in form or "/" in form.removeprefix("gaps as N/A"):
        # The clean model's sites did not write such cells, so they are ambiguous to it.
        with pytest.raises(InputError, match=r"Set --(decimal|dates)"):
            predictions(clean[0], tmp_path)
    else:
        assert predictions(clean[0], tmp_path) == clean[1]


def test_a_model_keeps_its_users_spelling(tmp_path):
    upper = FORMS["upper case"]
    model = learn(tmp_path, [upper, upper], learner="trees").by_site["north"]
    assert (model.outcome.names, model.levels("WARD")) == (
        ("ILL", "WELL"),
        {"EAST", "NORTH", "WEST"},
    )
    assert model.sha256 == learn(tmp_path, [text, text], learner="trees").sha256


@pytest.mark.parametrize("learner", ["linear", "trees"])
def test_without_a_header(tmp_path, learner):
    expected = predictions(learn(tmp_path, [text, text], learner=learner), tmp_path)
    bare = [lambda table: text(table).partition("\n")[2]] * 2
    assert predictions(learn(tmp_path, bare, "c5", learner), tmp_path) == expected
