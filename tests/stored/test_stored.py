"""Files as released versions wrote them, from a synthetic table. Never regenerate these."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest

from collab_core.base.errors import InputError
from collab_core.protocol.policy import Policy, ShareLevel
from collab_core.tables.options import ReadOptions
from coordinator.predict.lines import predict_file
from coordinator.predict.predictor import Predictor
from player_node.state.audit import audit
from player_node.state.loader import load_table
from player_node.state.store import state_to_serve
from tests.support import command, here, saved, take_up

FIRST = Path(__file__).parent / "format-1"
SECOND = Path(__file__).parent / "format-2"


def test_a_stored_model_predicts_as_it_did():
    for expected in pl.read_csv(FIRST / "predictions.csv"):
        assert expected.n_unique() == 2
        assert (
            predict_file(Predictor.load(FIRST), FIRST / "table.csv", expected.name, None).labels
            == expected.to_list()
        )


@pytest.fixture
def first_ledger(tmp_path):
    with closing(sqlite3.connect(tmp_path / "ledger.sqlite")) as database:
        database.executescript((FIRST / "ledger.sql").read_text())
    return tmp_path


def served(folder, table):
    with state_to_serve(folder) as state:
        return take_up(
            state, load_table(table, "label", ReadOptions(), folder), Policy(ShareLevel.ROWS)
        )


def test_a_stored_ledger_still_names_the_same_rows(first_ledger):
    before = audit(first_ledger, "first")
    assert before["samples"]["released"] == 10
    for _ in ("migrates", "has migrated"):
        adopted = served(first_ledger, FIRST / "table.csv")
        assert adopted.stream.stream_id == "017e41617d42e70d5d8c114a1357d646"
        ages = adopted.stream.read(range(3)).features.as_numbers(["age"])[:, 0]
        assert (ages.tolist(), adopted.ledger.released) == ([48.7, 52.2, 48.7], 2**10 - 1)
        assert audit(first_ledger, "first") == before


def test_a_stored_ledger_follows_a_new_table_only_after_it_has_seen_its_own(first_ledger):
    pl.read_csv(FIRST / "table.csv").reverse().write_csv(other := first_ledger / "reversed.csv")
    with pytest.raises(InputError, match="as it was, once"):
        served(first_ledger, other)
    stream = served(first_ledger, FIRST / "table.csv").stream
    assert served(first_ledger, other).stream.stream_id == stream.stream_id


def test_a_stored_sweep_keeps_its_trials(tmp_path):
    shutil.copy(FIRST / "sweep.jsonl", tmp_path)
    line = "--synthetic shifted --players 2 --epsilon 0.3 --algorithm adaptive --seeds 1 --out ."
    assert (
        "2 trials, of which 2 are already" in command(f"collab-pac compare {line}", tmp_path).stderr
    )
    assert len(pl.read_csv(tmp_path / "trials.csv")) == 2


def test_a_stored_caseless_spline_predicts_as_it_did():
    expected = pl.read_csv(SECOND / "predictions.csv")["prediction"]
    assert expected.n_unique() == 2
    assert predict_file(Predictor.load(SECOND), SECOND / "table.csv", None, None).labels == [
        *expected
    ]


def test_a_stored_ledger_recognises_its_rows_and_a_stored_run_resumes_on_it(serve, tmp_path):
    (tmp_path / "a-state").mkdir()
    with closing(sqlite3.connect(tmp_path / "a-state/ledger.sqlite")) as database:
        database.executescript((SECOND / "ledger.sql").read_text())
    node = serve("a", pl.read_csv(SECOND / "table.csv").reverse(), options="--id-column person")
    (tmp_path / "run").mkdir()
    shutil.copy(SECOND / "journal.jsonl", tmp_path / "run")
    done = here(f"collab-pac run --resume run --node {node.address}", tmp_path)
    assert done.returncode in (0, 3), done.stderr
    assert saved(tmp_path / "run")["claims"][0]["alpha"] == pytest.approx(0.04)
    node.terminate()
    assert "released of at most 70" in node.communicate()[1]
    assert len(audit(tmp_path / "a-state", None)["tables"]) == 1
