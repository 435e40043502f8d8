"""Files as released versions wrote them, from a synthetic table. Never regenerate these."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import polars as pl

from collab_core._streams import TableStream
from coordinator._predict import predict
from player_node._audit import audit
from player_node._loader import load_rows
from player_node._state import state_to_serve
from tests.support import command

FIRST = Path(__file__).parent / "format-1"


def test_a_stored_model_predicts_as_it_did():
    for expected in pl.read_csv(FIRST / "predictions.csv"):
        assert expected.n_unique() == 2
        assert predict(FIRST, FIRST / "table.csv", expected.name, None) == expected.to_list()


def test_a_stored_ledger_still_names_the_same_rows(tmp_path):
    with closing(sqlite3.connect(tmp_path / "ledger.sqlite")) as database:
        database.executescript((FIRST / "ledger.sql").read_text())
    assert audit(tmp_path, "first")["samples"]["released"] == 10
    with state_to_serve(tmp_path) as state:
        stream = TableStream(load_rows(FIRST / "table.csv", "label"), "label", state.seed)
        assert state.ledger_for(stream.stream_id).lifetime.released == 10
    assert stream.read(range(3)).features.as_numbers(["age"])[:, 0].tolist() == [48.7, 52.2, 48.7]


def test_a_stored_sweep_keeps_its_trials(tmp_path):
    shutil.copy(FIRST / "sweep.jsonl", tmp_path)
    line = "--synthetic shifted --players 2 --epsilon 0.3 --algorithm adaptive --seeds 1 --out ."
    assert (
        "2 trials, of which 2 are already" in command(f"collab-pac compare {line}", tmp_path).stderr
    )
    assert len(pl.read_csv(tmp_path / "trials.csv")) == 2
