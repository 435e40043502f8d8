import sqlite3
from contextlib import closing

import pytest

from collab_core._errors import InputError, RefusalError
from collab_core._ledger import Action, Entry
from player_node._audit import audit
from player_node._state import state_to_serve


@pytest.fixture
def folder(tmp_path):
    with state_to_serve(tmp_path / "state") as state:
        ledger = state.ledger_for("table")
        ledger.record(Entry("a", Action.SAMPLE, range(20)))
        ledger.record(Entry("a", Action.CERTIFY, range(20, 50), "model"))
        ledger.record(Entry("b", Action.SAMPLE, range(30)))
    return tmp_path / "state"


def test_the_seed_and_the_ledger_outlive_a_restart(folder):
    with state_to_serve(folder) as state:
        seed = state.seed
    with state_to_serve(folder) as state:
        assert state.seed == seed
        ledger = state.ledger_for("table")
        ledger.record(Entry("a", Action.CERTIFY, range(20, 50), "model"))
        with pytest.raises(RefusalError):
            ledger.record(Entry("a", Action.CERTIFY, range(20, 50), "another model"))
        assert len(state.history()) == 3


def test_the_audit_counts_one_run_or_distinct_rows_over_all(folder):
    assert audit(folder, "a")["samples"] == {"total": 50, "train": 20, "test": 30, "released": 20}
    assert audit(folder, None)["samples"] == {"total": 50, "train": 30, "test": 20, "released": 30}
    with pytest.raises(InputError, match="No run 'c'"):
        audit(folder, "c")


def test_a_ledger_is_not_applied_to_another_table(folder):
    with state_to_serve(folder) as state, pytest.raises(InputError, match="another table"):
        state.ledger_for("changed")


def test_two_nodes_cannot_share_a_ledger(folder):
    with (
        state_to_serve(folder),
        pytest.raises(InputError, match="Another node"),
        state_to_serve(folder),
    ):
        pass


def test_a_newer_or_damaged_ledger_is_explained_and_left_alone(folder):
    with closing(sqlite3.connect(folder / "ledger.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="format 99"):
        audit(folder, None)
    (folder / "ledger.sqlite").write_text("damaged" * 100)
    with pytest.raises(InputError, match="backup"), state_to_serve(folder):
        pass
    assert (folder / "ledger.sqlite").read_text() == "damaged" * 100
