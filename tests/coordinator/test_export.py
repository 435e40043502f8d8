"""Exports give `predict`'s answers in onnxruntime, SQLite and PostgreSQL, or are refused."""

import json
import sqlite3
import sys
from contextlib import closing
from dataclasses import replace
from datetime import date

import numpy as np
import onnx
import onnxruntime
import polars as pl
import pytest

from collab_core.base.errors import InputError
from collab_core.data.formats import ColumnFormat, Content
from collab_core.models.encoder import CategoryInput, Encoder, HingeInput, NumberInput
from collab_core.models.model import Model
from collab_core.models.rules import LEAF, Linear, Node, Trees
from collab_core.outcomes.calibration import Calibration
from collab_core.outcomes.classes import Classes
from collab_core.tables.reader import Table
from coordinator.export import onnx_model, sql_text, write
from coordinator.export.probes import probes_for
from coordinator.export.site_model import SiteModel
from coordinator.options.settings import Mode
from coordinator.predict.predictor import Predictor
from coordinator.predict.readings import SiteReading
from coordinator.predict.scoring import predict
from tests.postgres import postgres, postgres_programs  # noqa: F401
from tests.support import frame, here, ignoring_case, threshold_model

ENCODER = Encoder(
    (NumberInput("Age", 50.0), NumberInput("dose", 0.1)),
    ("dose",),
    (CategoryInput("ward", ("East wing", "Straße", "ÉTÉ", "3", "NA", "οδός")),),
    (HingeInput("Age", 60.0),),
)
ROWS = pl.DataFrame(
    {
        "Age": [None, 0, 60, 61, 35, 99, -999, 47, 52, 70, 18, 44, 66, 50],
        "dose": [0.1, None, 0.3, -2.5, 1e6, 0.0, 0.7, -999.0, 1.0, 0.2, -1e6, 0.4, 0.5, 0.6],
        "ward": [
            *[None, "", "east \u00a0WING ", "STRASSE", "straße", "été", "3.00", "30"],
            *["na", "N/A", "ΟΔΌΣ", "unseen", "e", "3"],
        ],
    }
)
ODD = [
    "it's",
    'a "b"',
    "back\\slash\\",
    "\\'; DROP TABLE patients; --",
    "/* open",
    "two\nlines",
    "100%s :x ? $1 {0}",
    ".*[(",
    "long " * 200 + "end",
]


def linear(encoder=ENCODER, classes=("ill", "well"), seed=0):
    rng = np.random.default_rng(seed)
    weights = rng.normal(size=(len(classes), encoder.width))
    weights[:, : len(encoder.numbers)] /= 50
    return Model(Classes(classes), encoder, Linear(weights, rng.normal(size=len(classes))))


def forest(count, depth, classes=("a", "b", "c"), *, is_chain=False):
    """Leaves are tenths, so that the order of adding decides many ties."""
    rng, nodes, roots = np.random.default_rng(0), [], []
    encoder = replace(ENCODER, numbers=(NumberInput("Age"), NumberInput("dose")))

    def grow(levels):
        at = len(nodes)
        nodes.append(Node(cut=rng.integers(4) / 10))
        if levels:
            feature = rng.choice([0, 1, rng.integers(encoder.width)])
            cut = {0: rng.normal(50, 20), 1: rng.integers(1, 10) / 10}.get(feature, 0.5)
            sides = rng.permutation([levels - 1, 0 if is_chain else levels - 1])
            nodes[at] = Node(feature, cut, grow(sides[0]), grow(sides[1]), rng.random() < 0.5)
        return at

    roots += [grow(depth) for _ in range(count)]
    trees = Trees.from_nodes(np.zeros(len(classes)), nodes)
    target = rng.integers(len(classes), size=len(nodes)) * (trees.feature == LEAF)
    return Model(
        Classes(classes), encoder, replace(trees, roots=np.array(roots, int), target=target)
    )


def saved(model, formats=None, missing=(), slope=1.3):
    calibration = Calibration(slope, tuple(np.linspace(-1, 1, len(model.outcome.names))))
    return Predictor(
        Mode.CENTRALIZED,
        {"north": ignoring_case(model)},
        ("north",),
        {"north": missing},
        {"north": SiteReading(formats or {})},
        {"north": calibration},
    )


def odd_names():
    encoder = Encoder(categories=tuple(CategoryInput(name, tuple(ODD)) for name in ODD))
    rows = pl.DataFrame({name: np.roll([*ODD, "other"], i) for i, name in enumerate(ODD)})
    return saved(linear(encoder, tuple(ODD))), rows


CODEBOOK = {
    "Age": ColumnFormat(Content.NUMBER, range=(20, 65), clipped=True),
    "ward": ColumnFormat(Content.CATEGORY, categories={"East wing": ("e", "30"), "3": ("N/A",)}),
}
TIED = Model(Classes(("z", "a")), ENCODER, Linear(np.zeros((2, ENCODER.width)), np.ones(2)))
CASES = {
    "spline": lambda: (saved(linear()), ROWS),
    "many classes": lambda: (saved(linear(classes=tuple("zyxwv"))), ROWS),
    "extreme scores": lambda: (saved(linear(), slope=1e3), ROWS),
    "stored readings": lambda: (saved(linear(), CODEBOOK, ["-999", "ward=3"]), ROWS),
    "format 1": lambda: (Predictor(Mode.CENTRALIZED, {"north": linear()}), ROWS),
    "many trees": lambda: (saved(forest(1100, 1, ("a", "b"))), ROWS),
    "deep trees": lambda: (saved(forest(3, 64, is_chain=True)), ROWS),
    "a full tree": lambda: (saved(forest(1, 10)), ROWS),
    "bare leaves": lambda: (saved(forest(3, 0)), ROWS),
    "no trees": lambda: (saved(forest(0, 0)), ROWS),
    "constant": lambda: (saved(Model.constant("well")), ROWS),
    "tie": lambda: (saved(TIED), ROWS),
    "vote": lambda: (
        saved(Model.vote([linear(classes=("c", "a")), forest(4, 3), Model.constant("b")])),
        ROWS,
    ),
    "odd names": odd_names,
}


def expected(predictor, rows, site=None):
    table = Table(rows, "rows", lambda _: None)
    return predict(
        predictor, table, site, None, probabilities=bool(predictor.calibrations), allow_gaps=True
    )


def assert_agrees(answers, wanted):
    """`answers` has a row for each row: the class, and then any probabilities."""
    assert [row[0] for row in answers] == wanted.labels
    chances = np.array([row[1:] for row in answers])
    if wanted.probabilities is None:
        assert not chances.size
    else:
        np.testing.assert_allclose(chances, wanted.probabilities, rtol=0, atol=1e-10)


def run_onnx(path, rows):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, feeds = onnxruntime.InferenceSession(path, options), {"rows": np.zeros(len(rows))}
    for cells in rows:
        cells = cells.fill_null("") if cells.dtype == pl.String else cells.cast(pl.Float64)
        feeds[cells.name] = cells.to_numpy()
    labels, *chances = session.run(None, {i.name: feeds[i.name] for i in session.get_inputs()})
    return [(label, *(chances[0][i] if chances else ())) for i, label in enumerate(labels)]


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def run_sqlite(path, rows, table="patients"):
    with closing(sqlite3.connect(":memory:")) as database:
        database.create_function("exp", 1, None)  # as in a build without math functions
        database.execute(f"CREATE TABLE {quoted(table)} ({', '.join(map(quoted, rows.columns))})")
        marks = ", ".join("?" * rows.width)
        database.executemany(f"INSERT INTO {quoted(table)} VALUES ({marks})", rows.rows())
        cursor = database.execute(path.read_bytes().decode())
        return [column[0] for column in cursor.description], cursor.fetchall()


def run_postgres(database, path, rows, *, has_zones=False):
    """In the order of `rows`, which need not be the one in which the table stores them."""
    rows = rows.with_columns(place=pl.int_range(len(rows)))
    types = {
        pl.String: "text",
        pl.Int64: "integer",
        pl.Float32: "real",
        pl.Float64: "float8",
        pl.Date: "date",
        pl.Boolean: "boolean",
        pl.Time: "time",
        pl.Datetime: "timestamptz" if has_zones else "timestamp",
    }
    columns = ", ".join(f"{quoted(cells.name)} {types[type(cells.dtype)]}" for cells in rows)
    database.execute(f"DROP TABLE IF EXISTS patients; CREATE TABLE patients ({columns})")
    with database.cursor().copy("COPY patients FROM STDIN") as copy:
        for row in rows.iter_rows():
            copy.write_row(row)
    places = [place for (place,) in database.execute("SELECT place FROM patients")]
    answers = database.execute(path.read_bytes()).fetchall()
    return [answers[i] for i in np.argsort(places)]


def as_sql(predictor, out, site=None):
    write.write_sql(SiteModel.of(predictor, site), out, "patients")
    return out


def as_onnx(predictor, out, site=None):
    write.write_onnx(SiteModel.of(predictor, site), out)
    return out


def dated():
    encoder = Encoder((NumberInput("seen", 19_000.0), NumberInput("woke", 7.0)))
    model = Model(Classes(("a", "b")), encoder, Linear.of(np.array([1e-4, 0.1]), -2.5))
    formats = {"seen": ColumnFormat(Content.DATE), "woke": ColumnFormat(Content.TIME)}
    days = [date(2024, 2, 29), date(2023, 3, 1), date(1900, 1, 31), date(2000, 12, 31), None]
    rows = pl.DataFrame({"seen": days, "woke": [6.5, None, 23.25, 0.0, 12.0]})
    written = rows.with_columns(woke=pl.Series(["6:30", None, "23:15", "0:00", "12:00"]))
    predictor = saved(model, formats)
    return predictor, rows, expected(predictor, written)


@pytest.mark.parametrize("case", CASES)
def test_onnx_and_sqlite_agree_with_predict(case, tmp_path):
    predictor, rows = CASES[case]()
    wanted, path = expected(predictor, rows), as_onnx(predictor, tmp_path / "m.onnx")
    onnx.checker.check_model(path, full_check=True)
    assert_agrees(run_onnx(path, rows), wanted)
    names, answers = run_sqlite(as_sql(predictor, tmp_path / "m.sql"), rows)
    assert_agrees(answers, wanted)
    classes = predictor.outcome.names if predictor.calibrations else ()
    assert names == ["prediction", *(f"probability_{label}" for label in classes)]


@pytest.mark.slow
def test_postgresql_agrees_with_predict(postgres, tmp_path):  # noqa: F811
    with postgres.connect() as database:
        for case, make in CASES.items():
            predictor, rows = make()
            path = as_sql(predictor, tmp_path / case)
            assert_agrees(run_postgres(database, path, rows), expected(predictor, rows))
            probes = probes_for(SiteModel.of(predictor, None))
            assert_agrees(run_postgres(database, path, probes.written), probes.expected)

        predictor, rows, wanted = dated()
        assert_agrees(run_postgres(database, as_sql(predictor, tmp_path / "dates"), rows), wanted)

        wanted = expected(CASES["many trees"]()[0], ROWS)
        for dose in (pl.col("dose").cast(pl.Float32), pl.col("dose").fill_null(np.nan)):
            rows = ROWS.with_columns(dose)
            assert_agrees(run_postgres(database, tmp_path / "many trees", rows), wanted)

        database.execute("SET standard_conforming_strings = off")
        predictor, rows = odd_names()
        answers = run_postgres(database, tmp_path / "odd names", rows)
        assert_agrees(answers, expected(predictor, rows))


def test_dates_are_days_or_in_sql_also_dates_and_times_are_hours(tmp_path):
    predictor, rows, wanted = dated()
    days = rows.with_columns(pl.col("seen").cast(pl.Int32))
    assert_agrees(run_onnx(as_onnx(predictor, tmp_path / "m.onnx"), days), wanted)
    path = as_sql(predictor, tmp_path / "m.sql")
    for table in (days, rows.with_columns(pl.col("seen").cast(pl.String))):
        assert_agrees(run_sqlite(path, table)[1], wanted)


def test_sql_reads_numbers_and_gaps_held_as_text_and_gives_null_for_other_text(tmp_path):
    predictor = saved(threshold_model(0.5))
    path = as_sql(predictor, tmp_path / "m.sql")
    rows = pl.DataFrame({"x": ["1", " 0.25 ", "-3e-2", "", "na", "?", "."]})
    assert_agrees(run_sqlite(path, rows)[1], expected(predictor, rows))
    strays = pl.DataFrame(
        {"x": ["high", "1,5", "2024-01-31", "-", "<5", "e", "1.2.3", "--5", "e5", "1e5-3"]}
    )
    assert run_sqlite(path, strays)[1] == [(None, None, None)] * len(strays)
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        run_sqlite(path, rows.rename({"x": "y"}))


def test_sqlite_reads_each_written_number_as_that_very_float():
    rng = np.random.default_rng(0)
    values = [*(rng.normal(size=2000) * 10.0 ** rng.integers(-300, 300, 2000)), 5e-324, 0.1]
    with closing(sqlite3.connect(":memory:")) as database:
        read = [database.execute(f"SELECT {n}").fetchone()[0] for n in sql_text.numbers(values)]
    assert read == values


def test_a_personalized_export_is_one_sites_with_a_probability_for_all_classes(tmp_path):
    models = {"north": linear(), "south": linear(classes=("well", "dead"), seed=1)}
    calibrations = {"north": Calibration(1, (0, 0)), "south": Calibration(0.5, (1, 0))}
    predictor = Predictor(Mode.PERSONALIZED, models, calibrations=calibrations)
    wanted = expected(predictor, ROWS, "south")
    path = as_onnx(predictor, tmp_path / "m.onnx", "South")
    assert_agrees(run_onnx(path, ROWS), wanted)
    facts = {entry.key: entry.value for entry in onnx.load(path).metadata_props}
    assert json.loads(facts["classes"]) == ["dead", "ill", "well"]
    assert_agrees(run_sqlite(as_sql(predictor, tmp_path / "m.sql", "south"), ROWS)[1], wanted)
    with pytest.raises(InputError, match=r"personalized\. With --site, choose from 'north'"):
        SiteModel.of(predictor, None)


def test_a_nul_character_stays_text_in_onnx_and_is_refused_in_sql(tmp_path):
    predictor = saved(linear(Encoder(categories=(CategoryInput("ward", ("a\0b", "a")),))))
    rows = pl.DataFrame({"ward": ["a\0b", "a", "a\0c"]})
    answers = run_onnx(as_onnx(predictor, tmp_path / "m.onnx"), rows)
    assert_agrees(answers, expected(predictor, rows))
    with pytest.raises(InputError, match="NUL"):
        as_sql(predictor, tmp_path / "m.sql")


@pytest.mark.parametrize(
    ("export", "names", "reason"),
    [
        (as_sql, ["T", "t"], "SQLite takes 'T' and 't' for one column"),
        (as_sql, ["x" * 63 + "a", "x" * 63 + "b"], "PostgreSQL takes"),
        (as_sql, [f"c{i}" for i in range(900)], "PostgreSQL allows 1,664"),
        (as_onnx, ["label"], "the name of an output"),
    ],
)
def test_columns_that_a_format_cannot_hold_are_refused(export, names, reason, tmp_path):
    model = linear(Encoder(tuple(NumberInput(name, 0.0) for name in names)))
    with pytest.raises(InputError, match=reason):
        export(Predictor(Mode.CENTRALIZED, {"north": model}), tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("export", [as_sql, as_onnx])
def test_the_check_refuses_thresholds_that_are_off_by_one_bit(export, tmp_path, monkeypatch):
    model = forest(5, 4)
    trees = model.rule
    lower = np.where(trees.feature == 0, np.nextafter(trees.value, -np.inf), trees.value)
    wrong = SiteModel.of(saved(replace(model, rule=replace(trees, value=lower))), None)
    statement, content = write.to_sql(wrong, "patients"), onnx_model.to_onnx(wrong)
    monkeypatch.setattr(write, "to_sql", lambda *_: statement)
    monkeypatch.setattr(onnx_model, "to_onnx", lambda _: content)
    with pytest.raises(InputError, match="cannot be exact"):
        export(replace(saved(model), calibrations=wrong.predictor.calibrations), tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("export", [as_sql, as_onnx])
def test_a_marker_that_is_another_spelling_of_a_category_is_refused(export, tmp_path):
    model = linear(Encoder(categories=(CategoryInput("grade", ("-9.0", "high")),)))
    with pytest.raises(InputError, match=r"cannot be exact.*'grade': '-9'"):
        export(saved(model, missing=["-9"]), tmp_path / "out")


def test_the_command_exports_a_run_and_overwrites_nothing(tmp_path):
    for seed, name in enumerate(["north", "south"]):
        frame(1500, seed).write_csv(tmp_path / f"{name}.csv")
    options = "--label label --epsilon 0.25 --learner spline --seed 1 --transport memory --out run"
    assert here(f"collab-pac simulate north.csv south.csv {options}", tmp_path).returncode == 0
    rows = frame(200, 7).with_row_index("id")
    wanted = expected(Predictor.load(tmp_path / "run"), rows)

    assert here("collab-pac export run --format onnx --out m.onnx", tmp_path).returncode == 0
    assert_agrees(run_onnx(tmp_path / "m.onnx", rows), wanted)
    line = ["collab-pac", "export", "run", "--format", "sql", "--out", "m.sql", "--keep", "id"]
    assert here([*line, "--table", ODD[3]], tmp_path).returncode == 0
    _, answers = run_sqlite(tmp_path / "m.sql", rows, ODD[3])
    assert [row[0] for row in answers] == list(range(200))
    assert_agrees([row[1:] for row in answers], wanted)

    before = (tmp_path / "m.sql").read_bytes()
    assert "already exists" in here(line, tmp_path).stderr
    assert (tmp_path / "m.sql").read_bytes() == before


def test_the_command_says_what_an_export_lacks_or_needs(tmp_path, monkeypatch):
    models = dict.fromkeys(["north", "south"], threshold_model(0))
    predictor = Predictor(Mode.CENTRALIZED, models, ("north",), {"south": ["-9"]})
    (tmp_path / "model.json").write_text(predictor.to_json())
    said = here("collab-pac export . --format sql --out m.sql", tmp_path).stderr
    assert "no probabilities" in said
    assert "not certified at 'south'" in said
    assert "Only some sites read '-9'" in said
    assert "Cannot write" in here("collab-pac export . --format sql --out no/m", tmp_path).stderr
    line = "collab-pac export . --format onnx --out m.onnx"
    assert "needs --format sql" in here(f"{line} --table visits", tmp_path).stderr
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "pip install '.[onnx]'" in here(line, tmp_path).stderr
    assert not (tmp_path / "m.onnx").exists()
