"""A trained model reads truth values, dates and gaps alike in `predict` and in its exports."""

import csv
from datetime import UTC, datetime, time, timedelta

import numpy as np
import polars as pl
import pytest

from tests.coordinator.test_export import run_onnx, run_postgres, run_sqlite
from tests.postgres import postgres, postgres_programs  # noqa: F401
from tests.support import here

TRUTHS = [("True", "False"), ("t", "f"), ("1", "0"), ("YES", "no"), ("true", "F")]


def patients(size, seed):
    """Every column but `spare` matters."""
    rng = np.random.default_rng(seed)
    smokes, treated = rng.random((2, size)) < 0.5
    minutes, marker = rng.integers(1_440, size=size), rng.normal(size=size).round(2)
    seconds = rng.integers(10 * 86_400, size=size)
    score = 2.0 * smokes - 2.0 * treated + marker + (seconds / 86_400 - 5) / 3 + minutes / 500 - 1.4
    return pl.DataFrame(
        {
            "smokes": smokes,
            "treated": treated,
            "seen": [datetime(2024, 2, 25) + timedelta(seconds=int(s)) for s in seconds],
            "woke": [time(m // 60, m % 60) for m in minutes],
            "marker": marker,
            "spare": rng.normal(size=size).round(2),
            "label": np.where(score > 0, "ill", "well"),
        }
    )


def as_text(rows, truths=TRUTHS[0], flags=TRUTHS[2], form="%F %T"):
    def spelled(name, words):
        return pl.when(pl.col(name)).then(pl.lit(words[0])).otherwise(pl.lit(words[1])).alias(name)

    return rows.with_columns(
        spelled("smokes", truths),
        spelled("treated", flags),
        pl.col("seen").dt.to_string(form),
        pl.col("woke").dt.to_string("%T"),
    )


@pytest.fixture(scope="module", params=["linear", "trees"])
def folder(tmp_path_factory, request):
    folder = tmp_path_factory.mktemp("in-use")
    for seed, (site, truths) in enumerate([("north", TRUTHS[0]), ("south", TRUTHS[1])]):
        as_text(patients(500, seed), truths).write_csv(folder / f"{site}.csv")
    for line in [
        f"simulate north.csv south.csv --label label --best --learner {request.param} --seed 1 "
        "--transport memory --out run",
        "export run --format sql --out model.sql --table patients",
        "export run --format onnx --out model.onnx",
    ]:
        done = here(f"collab-pac {line}", folder)
        assert done.returncode == 0, done.stderr
    return folder


def predict(folder, rows, options=""):
    text = rows if isinstance(rows, str) else rows.write_csv()
    (folder / "new.csv").write_text(text)
    return here(f"collab-pac predict run new.csv {options}", folder)


def classes(folder, rows):
    done = predict(folder, rows)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()[1:]


def firsts(answers):
    return [row[0] for row in answers]


NEW = patients(200, 9)


@pytest.mark.parametrize("truths", TRUTHS, ids=str)
def test_a_truth_value_is_one_thing_however_it_is_spelled(folder, truths):
    wanted, rows = classes(folder, as_text(NEW)), as_text(NEW, truths, truths)
    assert (np.array(wanted) == NEW["label"].to_numpy()).mean() > 0.85
    assert classes(folder, rows) == wanted
    assert firsts(run_sqlite(folder / "model.sql", rows)[1]) == wanted
    numbers = rows.with_columns(
        treated=NEW["treated"],
        seen=NEW["seen"].dt.epoch("s") / 86_400,
        woke=NEW["woke"].dt.hour() + NEW["woke"].dt.minute() / 60,
    )
    assert firsts(run_onnx(folder / "model.onnx", numbers)) == wanted


@pytest.mark.parametrize(
    "form",
    [
        "%F",
        "%FT%T",
        "%F %T%.6f+00",
        "%FT%RZ",
        "%F %T -0530",
        "%Y/%-m/%-d",
        "%d.%m.%Y %-H:%M",
        "%d-%b-%y %I:%M:%S %p",
    ],
)
def test_sql_reads_timestamps_in_their_usual_spellings(folder, form):
    rows = as_text(NEW, form=form).with_columns(NEW["smokes"], NEW["treated"])
    assert firsts(run_sqlite(folder / "model.sql", rows)[1]) == classes(folder, rows)


UNREADABLE = ["2024-02-30", "2024-13-01", "2024-02-01 9", "2024-02-01 10:61", "01/02/2024", "soon"]


def test_a_date_that_an_export_cannot_read_gets_no_class(folder):
    rows = as_text(NEW[:8]).with_columns(seen=pl.Series([*UNREADABLE, "1706659200", "20240131"]))
    assert firsts(run_sqlite(folder / "model.sql", rows)[1]) == [None] * 8
    numbers = rows[:2].with_columns(seen=pl.Series([1.7e9, 19_780]), woke=7.5, treated=1)
    assert [bool(its) for its in firsts(run_onnx(folder / "model.onnx", numbers))] == [False, True]


@pytest.mark.slow
def test_postgresqls_own_types(folder, postgres):  # noqa: F811
    path, wanted = folder / "model.sql", classes(folder, as_text(NEW))
    with postgres.connect() as database:
        database.execute("SET TIME ZONE 'Asia/Kolkata'")
        assert firsts(run_postgres(database, path, NEW)) == wanted
        text = as_text(NEW, TRUTHS[1], form="%d-%b-%y %I:%M:%S %p")
        assert firsts(run_postgres(database, path, text)) == wanted
        zoned = NEW.with_columns(pl.col("seen").dt.replace_time_zone(str(UTC)))
        assert firsts(run_postgres(database, path, zoned, has_zones=True)) == wanted
        unreadable = as_text(NEW[:6]).with_columns(seen=pl.Series(UNREADABLE))
        assert firsts(run_postgres(database, path, unreadable)) == [None] * 6


def test_each_line_has_its_own_prediction_whatever_the_other_lines(folder):
    rows = as_text(NEW[:4]).select(pl.Series("who", [*"abcd"]), pl.exclude("label"))
    header, *lines = rows.write_csv().splitlines()
    total = f"Total,,,,,{NEW['marker'][:4].sum():.2f},{NEW['spare'][:4].sum():.2f}"
    text = "\n".join([header, lines[0], ",,,,,,", "", *lines[1:], total])
    alone = [classes(folder, rows[i])[0] for i in range(4)]
    assert [*csv.reader(predict(folder, text, "--keep who").stdout.splitlines())] == [
        ["who", "prediction"],
        ["a", alone[0]],
        *[["", ""]] * 2,
        *map(list, zip("bcd", alone[1:], strict=True)),
        ["", ""],
    ]


def test_an_input_that_matters_and_has_gone_missing_is_refused(folder):
    lost = as_text(NEW).with_columns(marker=None)
    done = predict(folder, lost)
    assert (done.returncode, done.stdout) == (2, "")
    assert "'marker' is empty in 100%" in done.stderr
    assert "--allow-gaps" in done.stderr
    assert predict(folder, lost, "--allow-gaps").returncode == 0
    assert len(classes(folder, lost[0])) == 1
    assert len(classes(folder, as_text(NEW).with_columns(spare=None))) == len(NEW)


def test_gaps_as_r_writes_them_and_a_renamed_category_are_noticed(folder):
    assert "'smokes' is empty" in predict(folder, as_text(NEW, ("NA", "NA"))).stderr
    renamed = as_text(NEW).with_columns(pl.col("smokes").shift(20, fill_value="pipe"))
    assert "such as 'pipe'" in predict(folder, renamed).stderr


def test_a_model_keeps_the_century_of_its_births(tmp_path):
    years = np.arange(400) % 60 + 30
    born = [f"{1 + i % 28:02}-MAR-{year}" for i, year in enumerate(years)]
    labels = np.where(years < 55, "ill", "well")
    pl.DataFrame({"born": born, "label": labels}).write_csv(tmp_path / "a.csv")
    options = "--label label --include born --independent-rows --best --transport memory"
    here(f"collab-pac simulate a.csv {options} --learner linear --seed 1 --out run", tmp_path)
    rows = pl.DataFrame({"born": ["14-MAR-35", "1935-03-14", "14-MAR-80"]})
    assert classes(tmp_path, rows) == ["ill", "ill", "well"]


def test_a_near_spelling_is_named_with_its_line(folder):
    rows = as_text(NEW[:3], TRUTHS[1]).with_columns(smokes=pl.Series(["t", "f.", "f"]))
    assert "line 3: 'smokes' holds 'f.'" in predict(folder, rows).stderr
