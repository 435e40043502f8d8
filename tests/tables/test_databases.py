"""A database URL with --query. What needs a server is in test_postgres.py."""

import pickle
import sqlite3
import subprocess
import sys
import traceback
from contextlib import closing

import pytest

import collab_pac
from collab_core.base.errors import InputError
from collab_core.tables.sources import sheet as sheets
from collab_core.tables.sources import unpacking
from collab_core.tables.sources.database_url import DatabaseUrl
from collab_core.tables.sources.sources import FileSource, open_source
from tests.support import empty_state, free_address, here
from tests.tables.forms import QUERY, VISITS, cells, model_hash, simulate, write_sqlite, write_stata


@pytest.fixture
def url(tmp_path):
    VISITS.write_csv(tmp_path / "clinic.csv")
    return write_sqlite(tmp_path / "clinic.db")


def test_csv_sqlite_and_stata_give_one_model_and_its_predictions(url, tmp_path):
    expected = model_hash(tmp_path, "csv", "clinic.csv")
    assert model_hash(tmp_path, "memory", url, "--query", QUERY) == expected
    assert model_hash(tmp_path, "grpc", url, "--query", QUERY, transport="grpc") == expected
    assert model_hash(tmp_path, "stata", write_stata(tmp_path / "clinic.dta")) == expected
    printed = here(["collab-pac", "predict", "csv", url, "--query", QUERY], tmp_path).stdout
    assert printed == here("collab-pac predict csv clinic.csv", tmp_path).stdout
    assert len(printed.split()) == len(VISITS) + 1


def test_the_python_calls_take_a_query(url):
    task = {"label": "label", "site_column": "site", "epsilon": 0.3, "seed": 1, "learner": "linear"}
    model = collab_pac.simulate(url, query=QUERY, **task).model
    assert model.sha256 == collab_pac.simulate(VISITS, **task).model.sha256
    assert list(model.predict(url, query=QUERY)) == list(model.predict(VISITS))
    with pytest.raises(InputError, match="--query needs a database URL"):
        model.predict(VISITS, query=QUERY)


def test_a_sweep_knows_a_database_by_its_rows(url, tmp_path):
    task = "--label label --site-column site --epsilon 0.3 --learner linear --algorithm uniform"
    sweep = ["collab-pac", "compare", "sqlite:///clinic.db", "--query", QUERY, *task.split()]
    sweep += ["--seeds", "1", "--jobs", "1", "--out", "sweep"]
    assert here(sweep, tmp_path).returncode == 0
    assert "2 trials, of which 2 are already" in here(sweep, tmp_path).stderr
    with closing(sqlite3.connect(tmp_path / "clinic.db")) as database, database:
        database.execute("DELETE FROM visits WHERE age > 70")
    assert "differs in tables" in here(sweep, tmp_path).stderr


def test_rows_in_no_fixed_order_are_refused_over_grpc(url, tmp_path):
    unstable = "SELECT * FROM visits ORDER BY random()"
    done = simulate(tmp_path, "run", url, "--query", unstable, transport="grpc")
    assert (done.returncode, "ORDER BY on a unique key" in done.stderr) == (2, True)


def test_the_query_is_passed_as_typed_and_each_cell_keeps_its_own_type(url):
    query = "SELECT ':a %s 5%' AS t, column1 AS v FROM (VALUES (1), (2.5), ('x'), (NULL), (x'ff'));"
    assert cells(url, query=query) == {"t": [":a %s 5%"] * 5, "v": ["1", "2.5", "x", None, r"\xff"]}


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({}, "--query is missing"),
        ({"query": " "}, "--query is missing"),
        ({"query": QUERY, "sheet": "a"}, "--sheet cannot go with a database URL"),
        ({"query": "SELECT * FROM visit"}, "no such table: visit. Give one SELECT"),
        ({"query": "SELECT * FROM visits WHERE 0"}, "gives no rows"),
        ({"query": "SELECT age, age FROM visits"}, "named 'age'. Rename one with AS"),
        ({"query": "-- nothing"}, "gives no table"),
    ],
)
def test_a_bad_query_is_explained(url, options, complaint):
    with pytest.raises(InputError, match=complaint):
        cells(url, **options)


def test_a_file_takes_no_query(url, tmp_path):
    with pytest.raises(InputError, match="--query needs a database URL"):
        cells(tmp_path / "clinic.csv", query=QUERY)
    with pytest.raises(InputError, match=r"is a SQLite database.* sqlite:///FILE"):
        cells(tmp_path / "clinic.db")


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM visits RETURNING *",
        "DROP TABLE visits",
        "SELECT 1; DROP TABLE visits",
        "PRAGMA user_version = 5",
        "VACUUM INTO 'copy.db'",
        "ATTACH 'other.db' AS other",
    ],
)
def test_a_query_changes_nothing(url, tmp_path, monkeypatch, query):
    monkeypatch.chdir(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match="--query failed"):
        cells(f"{url}?mode=rwc&uri=true", query=query)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_mistyped_path_creates_no_file(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        cells(f"sqlite:///{tmp_path}/typo.db", query=QUERY)
    assert list(tmp_path.iterdir()) == []


def test_a_relative_url_is_found_again_from_another_folder(tmp_path, monkeypatch):
    (folder := tmp_path / "100%41 #1 @home").mkdir()
    write_sqlite(folder / "clinic.db")
    monkeypatch.chdir(folder)
    absolute = open_source("sqlite:///clinic.db").absolute()
    monkeypatch.chdir(tmp_path)
    assert cells(absolute, query="SELECT count(*) AS n FROM visits") == {"n": ["900"]}


@pytest.mark.parametrize(("module", "limit"), [(sheets, "MAX_CELLS"), (unpacking, "MAX_BYTES")])
def test_an_endless_query_stops_at_the_size_limits(url, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 10_000)
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n"
    with pytest.raises(InputError, match="random sample"):
        cells(url, query=endless)


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://me:hunter2@{}/clinic",
        "postgres://me@{}/clinic?password=hunter2",
        "postgresql://me@{}/clinic?sslmode=require?password=hunter2",
        "postgresql://me@{}/clinic&password=hunter2",
        "postgresql://me@{}/clinic?password=a@hunter2",
        "postgresql://me@{}/clinic?password=a&hunter2",
        "postgresql://me@{}/clinic?password=a&hunter2=b",
        "postgresql://me:a@hunter2@{}/clinic",
        "postgresql://me:a?hunter2@{}/clinic",
        "postgresql://me:hunter2/clinic",
        "postgresql:/me:hunter2@{}/clinic",
        "postgresql:///me:hunter2@{}/clinic",
        "postgresql//me:hunter2@{}/clinic",
        "jdbc:postgresql://{}/clinic?password=hunter2",
        " postgresql://me:hunter2@{}/clinic",
        "postgress://me:hunter2@{}/clinic",
        "mysql+mysqldb://me:hunter2@{}/clinic",
        "mssql+pyodbc:///?odbc_connect=SERVER%3D{}%3BPWD%3Dhunter2",
        "sqlite://me:hunter2@/clinic.db",
        "u:hunter2@{}/clinic",
        "dbname=clinic password=hunter2",
        "https://me:hunter2@{}/clinic.csv",
    ],
)
def test_no_failure_shows_the_password(form, tmp_path):
    location = form.format(free_address())
    with pytest.raises(InputError) as raised:
        cells(location, query=QUERY)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))
    for start in ("collab-pac simulate", "collab-node check"):
        for query in ([], ["--query", QUERY]):
            done = here([*start.split(), location, "--label", "label", *query], tmp_path)
            assert done.returncode == 2
            assert "hunter2" not in done.stdout + done.stderr


def test_a_url_is_shown_without_its_secrets():
    text = "postgresql://me:p%40ss@[::1]:5432/clinic?sslpassword=k+y&sslmode=require"
    source = open_source(text)
    assert (str(source), source.site_name()) == ("postgresql://[::1]:5432/clinic", "clinic")
    sent = pickle.loads(pickle.dumps(source.absolute()))
    assert (sent, repr(sent)) == (text, repr(str(source)))
    assert DatabaseUrl(text).redacted("p@ss, p%40ss, k y: require") == "***, ***, ***: require"


def test_a_file_with_an_odd_name_is_still_a_file(tmp_path):
    (odd := tmp_path / "12:30@pass=1.csv").touch()
    assert isinstance(open_source(odd), FileSource)
    assert isinstance(open_source(r"C:\me@work\visits.csv"), FileSource)


def test_a_database_with_no_read_only_mode_is_sent_only_a_select():
    with pytest.raises(InputError, match="starts with SELECT or WITH"):
        cells(f"mysql://{free_address()}/clinic", query="SELECT 1; DROP TABLE visits")


@pytest.mark.parametrize("library", ["sqlalchemy", "psycopg"])
def test_a_missing_extra_is_named(monkeypatch, library):
    monkeypatch.delitem(sys.modules, "collab_core.tables.sources.database", raising=False)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(InputError, match=rf"needs {library}.*pip install '\.\[databases\]'"):
        cells(f"postgresql://{free_address()}/clinic", query=QUERY)


def test_a_node_reads_a_database_without_loading_its_libraries(url, tmp_path):
    script = (
        "import sys; from player_node.cli.serve import *; "
        "url, query, state = sys.argv[1:]; "
        "rows = load_table(url, 'label', ReadOptions(query=query), state).rows; "
        "print(open_source(url).site_name(), len(rows), {'polars', 'sqlalchemy'} & {*sys.modules})"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", script, url, QUERY, empty_state(tmp_path)], text=True
    )
    assert printed == "clinic 900 set()\n"
