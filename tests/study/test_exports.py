"""A running node, and the exports that it takes up or turns down."""

import sqlite3
import time
from contextlib import closing

import polars as pl
import pytest

from collab_core.protocol.queries import Request
from collab_core.protocol.sample import Sample
from collab_core.protocol.usage import Finish
from tests.network.kills_in_use import kill_at_random
from tests.study.hospital import audit_of, undated, until
from tests.support import connect

FIRST, MORE = undated(500), undated(200, 1)


def sample(network, site, rows=100):
    request = Request("run", site.stream_id, range(rows), Sample())
    return network.exchange([("a", request)])[0].features.as_numbers(["x"])[:, 0].tolist()


def said_by(node):
    node.terminate()
    return " ".join(node.communicate(timeout=30)[1].split())


@pytest.mark.slow
def test_a_half_written_or_bad_export_is_not_served(serve, tmp_path):
    node, path = serve("a", FIRST), tmp_path / "a.csv"
    whole = pl.concat([FIRST, MORE]).write_csv()
    with connect([node]) as network:

        def served():
            (site,) = network.describe()
            return site.stock.rows, "bad_export" in site.traits.caveats, site.lost_columns

        sample(network, network.describe()[0])
        network.exchange([("a", Finish("run"))])
        with path.open("w") as file:  # its writer stalls at the end of a line
            file.write(pl.concat([FIRST, MORE[:50]]).write_csv())
            file.flush()
            assert served() == (500, False, ())
        path.write_text(whole[:-300])
        until(lambda: served() == (500, True, ()))
        path.write_text(FIRST[:300].write_csv())
        assert served() == (500, True, ())
        path.write_text(pl.concat([FIRST, MORE]).drop("other").write_csv())
        until(lambda: served() == (500, True, ("other",)))
        path.write_text(whole)
        until(lambda: served() == (700, False, ()))
    said = said_by(node)
    assert all(cause in said for cause in ("middle of a line", "has 300 rows", "rows by 'other'"))
    assert [cohort["rows"] for cohort in audit_of(tmp_path)["cohorts"]] == [500, 200]


@pytest.mark.slow
def test_a_run_goes_on_when_rows_are_added_and_a_change_waits_for_its_end(serve, tmp_path):
    node, longer = serve("a", FIRST), pl.concat([FIRST, MORE])
    with connect([node]) as network:
        (site,) = network.describe()
        first = sample(network, site)
        longer.write_csv(tmp_path / "a.csv")
        until(lambda: network.describe()[0].stock.rows == 700)
        everything = sample(network, site, 400)
        assert everything[:100] == first
        assert set(everything) <= set(FIRST["x"])

        longer[5:].write_csv(tmp_path / "a.csv")
        time.sleep(3)
        assert (network.describe()[0].stock.rows, sample(network, site, 400)) == (700, everything)
        network.exchange([("a", Finish("run"))])
        until(lambda: network.describe()[0].stock.rows == 695)
    assert "It waits for run run to end" in said_by(node)


def test_a_databases_new_rows_are_taken_up(spawn, tmp_path):
    def insert(table):
        with closing(sqlite3.connect(tmp_path / "a.db")) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS t (x, other, ward, label)")
            database.executemany("INSERT INTO t VALUES (?, ?, ?, ?)", table.rows())

    insert(FIRST)
    serve = "collab-node serve sqlite:///a.db --label label --share counts --state a-state"
    node = spawn([*serve.split(), "--listen", "127.0.0.1:0", "--query", "SELECT * FROM t"])
    assert "listening" in node.stdout.readline()
    insert(MORE)
    until(lambda: audit_of(tmp_path)["left"]["rows"] == 700)


@pytest.mark.slow
def test_kills_during_an_export_and_a_night_lose_nothing(tmp_path):
    assert kill_at_random(tmp_path, 3, seed=1).keys() == {"node", "monitor"}
