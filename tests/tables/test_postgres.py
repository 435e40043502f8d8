"""Reading from a real PostgreSQL."""

from urllib.parse import quote

import pytest

from collab_core.base.errors import InputError
from tests.postgres import PASSWORD, postgres, postgres_programs  # noqa: F401
from tests.support import command, here, words
from tests.tables.forms import QUERY, VISITS, cells, model_hash, write_sqlite, write_stata

pytestmark = pytest.mark.slow


@pytest.fixture
def server(postgres):  # noqa: F811
    with postgres.connect() as database:
        database.execute(
            "CREATE TABLE visits (age real, dose numeric(7, 3), ward char(8), spare float8, "
            "label text, seen date, woke timestamp, smokes boolean, site varchar)"
        )
        with database.cursor().copy("COPY visits FROM STDIN") as copy:
            for row in VISITS.iter_rows():
                copy.write_row(row)
    return postgres


def test_csv_sqlite_postgresql_and_stata_give_one_model_hash(server, tmp_path):
    VISITS.write_csv(tmp_path / "clinic.csv")
    hashes = {
        model_hash(tmp_path, "csv", "clinic.csv"),
        model_hash(tmp_path, "sqlite", write_sqlite(tmp_path / "clinic.db"), "--query", QUERY),
        model_hash(tmp_path, "memory", server.url(), "--query", QUERY),
        model_hash(
            tmp_path, "grpc", server.url(scheme="postgres"), "--query", QUERY, transport="grpc"
        ),
        model_hash(tmp_path, "stata", write_stata(tmp_path / "clinic.dta")),
    }
    assert len(hashes) == 1


def test_each_type_reads_as_its_text_and_the_password_can_stay_out_of_the_url(server, monkeypatch):
    expected = {
        "0.0000001::numeric": "0.0000001",
        "0.1::real": "0.1",
        "9007199254740993": "9007199254740993",
        "true": "true",
        "NULL::int": None,
        "'2024-01-31 10:00+02'::timestamptz": "2024-01-31 08:00:00+00:00",
        "'1 day 02:03:04'::interval": "26:03:04",
        "ARRAY[1, 2]": "[1, 2]",
        "'5% :a %s' || 7 % 4": "5% :a %s3",
    }
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    monkeypatch.setenv("PGTZ", "Asia/Tokyo")
    query = f"SELECT {', '.join(f'{value} AS c{i}' for i, value in enumerate(expected))};"
    read = cells(f"postgresql://owner@{server.address}/postgres", query=query)
    assert [cell for (cell,) in read.values()] == list(expected.values())


def test_a_query_changes_nothing(server):
    with server.connect() as database:
        database.execute("CREATE SEQUENCE tickets")
        database.execute("CREATE FUNCTION wipe() RETURNS void AS 'DELETE FROM visits' LANGUAGE sql")
        for query in (
            "DELETE FROM visits RETURNING *",
            "WITH gone AS (DELETE FROM visits RETURNING *) SELECT * FROM gone",
            "SELECT 1; COMMIT; DELETE FROM visits; COMMIT",
            "SELECT wipe()",
            "SELECT nextval('tickets')",
        ):
            for options in ("", "?autocommit=true"):
                with pytest.raises(InputError, match="--query failed"):
                    cells(server.url() + options, query=query)
        state = database.execute("SELECT count(*), nextval('tickets') FROM visits").fetchone()
    assert state == (len(VISITS), 1)


def test_the_password_reaches_no_output_and_no_file(server, spawn, tmp_path):
    table = ["--query", QUERY, "--label", "label"]
    node = spawn(
        [
            "collab-node",
            "serve",
            server.url(),
            *table,
            *words("--share rows --state s --listen 127.0.0.1:0"),
        ]
    )
    announced = node.stdout.readline()
    assert announced.startswith("postgres is listening"), node.stderr.read()
    task = ["--epsilon", "0.3", "--learner", "linear", "--out"]
    as_option = f"postgresql://owner@{server.address}/postgres?password={quote(PASSWORD, safe='')}"
    sweep = ["--seeds", "1", "--jobs", "1", "--algorithm", "uniform", *task, "sweep"]
    lines = [
        ["collab-pac", "run", "--node", announced.split()[-1], *task, "run"],
        ["collab-pac", "compare", as_option, *table, *sweep],
        ["collab-pac", "predict", "run", as_option, "--query", QUERY],
        ["collab-node", "check", server.url(), *table],
        ["collab-node", "check", server.url(password="hunter2 mistyped"), *table],
    ]
    done = [here(line, tmp_path) for line in lines]
    assert [d.returncode for d in done] == [0, 0, 0, 0, 2], [d.stderr for d in done]
    assert "password authentication failed" in done[-1].stderr
    node.terminate()
    said = "".join([announced, *node.communicate(), *(d.stdout + d.stderr for d in done)])
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {"s", "run", "sweep"} <= {path.name for path in tmp_path.iterdir()}
    assert "hunter2" not in said + str(files)
    assert [path for path in files if b"hunter2" in path.read_bytes()] == []


def test_a_password_comes_from_a_file_that_only_its_owner_can_read(server, tmp_path):
    (file := tmp_path / "password").write_text(f"{PASSWORD}\n")
    url, query = f"postgresql://owner@{server.address}/postgres", "SELECT 1 AS x, 'a' AS label"
    line = ["collab-node", "check", url, "--label", "label", "--query", query]
    file.chmod(0o644)
    assert "chmod 600" in command([*line, "--password-file", file], tmp_path).stderr
    file.chmod(0o600)
    done = command([*line, "--password-file", file], tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    line[2] = server.url()
    assert "Use --password-file" in command(line, tmp_path).stderr
