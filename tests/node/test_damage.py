"""A lost or damaged ledger never lifts a cap, and a backup is whole."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from collab_core.base.errors import InputError
from collab_core.protocol.policy import Policy, ShareLevel
from collab_core.protocol.queries import Request
from collab_core.protocol.sample import Sample
from collab_core.site.player import Player
from collab_core.tables.options import ReadOptions
from player_node.state import schema
from player_node.state.audit import audit
from player_node.state.database import back_up, opened_to_read, opened_to_write
from player_node.state.loader import load_table
from player_node.state.store import state_to_read, state_to_serve
from tests.support import ROOT, frame, here, take_up


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A state folder after a clean stop, and copies that were made as its node ran."""
    folder = tmp_path_factory.mktemp("study")
    frame(60).write_csv(folder / "t.csv")
    with state_to_serve(state := folder / "state") as opened:
        adopted = take_up(
            opened,
            load_table(folder / "t.csv", "label", ReadOptions(), state),
            Policy(ShareLevel.ROWS),
        )
        policy = opened.keep_caps(Policy(ShareLevel.ROWS, max_released=40))
        player = Player("a", adopted.stream, policy, adopted.ledger)
        player.answer(Request("a", adopted.stream.stream_id, range(10), Sample()))
        back_up(state, folder / "backup")
        player.answer(Request("b", player.description.stream_id, range(30), Sample()))
        shutil.copytree(state, folder / "killed")
    return folder


@pytest.fixture
def state(study, tmp_path):
    return shutil.copytree(study / "state", tmp_path / "state")


def released(folder):
    return audit(folder, None)["samples"]["released"]


def assert_refused(folder, problem):
    for opened in (state_to_serve, state_to_read, state_to_serve):
        with pytest.raises(InputError, match=f"ledger.sqlite {problem}.*backup"), opened(folder):
            pass


@pytest.mark.parametrize("release", ["this", "0.3"])
def test_a_used_folder_never_gets_a_new_ledger(state, release):
    if release == "0.3":
        (state / "writes").unlink()
    (state / "ledger.sqlite").write_bytes(b"")
    assert_refused(state, "is empty")
    (state / "ledger.sqlite").unlink()
    assert_refused(state, "is missing")


def test_a_first_start_that_was_killed_can_be_made_again(tmp_path):
    (tmp_path / "lock").touch()
    (tmp_path / ".ledger.partial").write_text("half")
    with state_to_serve(tmp_path) as opened:
        assert opened.history() == []


def test_a_backup_and_a_cleanly_stopped_file_are_whole(study, state, tmp_path):
    assert released(study / "backup") == 10
    with state_to_serve(shutil.copytree(study / "backup", tmp_path / "restored")) as opened:
        assert opened.keep_caps(Policy(ShareLevel.ROWS)).max_released == 40
    shutil.copy(state / "ledger.sqlite", tmp_path)
    assert released(tmp_path) == 30
    line = "collab-node backup --state state --out copy"
    assert "vouch" in here(line, tmp_path).stdout
    assert audit(tmp_path / "copy", None) == audit(state, None)
    assert (tmp_path / "copy/ledger.sqlite").stat().st_mode & 0o077 == 0
    assert "never overwrites" in here(line, tmp_path).stderr
    assert "lost with it" in here(line.replace("copy", "state/copy"), tmp_path).stderr


def test_a_ledger_that_has_lost_its_end_is_refused(study, state, tmp_path):
    assert released(shutil.copytree(study / "killed", tmp_path / "with-log")) == 30
    shutil.copy(study / "backup/ledger.sqlite", state)
    assert_refused(state, "lacks its latest entries")


def test_damage_anywhere_gives_an_error_or_the_right_answer(state):
    def contents():
        with state_to_read(state) as opened:
            known = opened.recognition
            return audit(state, None), opened.log("caps"), known.seed, known.fingerprints.tolist()

    path, right, errors = state / "ledger.sqlite", contents(), []
    whole, rng = path.read_bytes(), np.random.default_rng(1)
    for place in [*range(100), *rng.choice(np.flatnonzero(list(whole)), 400)]:
        changed = bytearray(whole)
        changed[place] ^= 1 << rng.integers(8)
        path.write_bytes(changed)
        try:
            assert contents() == right
        except InputError as error:
            errors.append(str(error))
    assert len(errors) > 300
    assert all("ledger.sqlite" in error and "backup" in error for error in errors)


def test_a_new_table_is_covered_with_no_further_code(tmp_path, monkeypatch):
    *earlier, last = schema._STEPS
    notes = "CREATE TABLE notes (id TEXT PRIMARY KEY, note TEXT, weight REAL)"
    monkeypatch.setattr(schema, "_STEPS", [*earlier, [*last, notes]])
    with opened_to_write(tmp_path) as database, database.writing():
        database.connection.execute("INSERT INTO notes VALUES ('a', 1, 4), ('b', 'x', 0.1)")
        database.connection.execute("REPLACE INTO notes VALUES ('b', 'well', 2.0)")
        database.connection.execute("UPDATE notes SET note = 'ill' WHERE id = 'a'")
    with opened_to_read(tmp_path) as database:
        assert len(database.connection.execute("SELECT * FROM notes").fetchall()) == 2
    path = tmp_path / "ledger.sqlite"
    path.write_bytes(path.read_bytes().replace(b"well", b"wall"))
    assert_refused(tmp_path, "is damaged")


@pytest.mark.parametrize(
    "damage",
    ["UPDATE requests SET action = 'sampke'", "ALTER TABLE caps RENAME max_released TO max_rel"],
)
def test_a_damaged_ledger_of_0_3_is_named(tmp_path, damage):
    with closing(sqlite3.connect(tmp_path / "ledger.sqlite")) as database:
        database.executescript((ROOT / "tests/stored/release-0.3.0/ledger.sql").read_text())
        database.executescript(damage)
    assert_refused(tmp_path, "is damaged")


def test_a_minimum_batch_stays_until_another_is_given(serve, tmp_path):
    node = serve("a", frame(60), options="--min-batch 25")
    node.terminate()
    assert "--min-batch is 25" in node.communicate()[1]
    assert not (tmp_path / "a-state/ledger.sqlite-wal").exists()
    for given, in_force in [(None, 25), (10, 10), (None, 10)]:
        with state_to_serve(tmp_path / "a-state") as opened:
            assert opened.keep_caps(Policy(ShareLevel.ROWS), given).min_batch == in_force
