"""A node's state folder: its shuffle seed and its ledger, in SQLite."""

import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from collab_core._errors import InputError
from collab_core._ledger import Action, Entry, Ledger

FORMAT = 1
_FILE = "ledger.sqlite"
_SCHEMA = f"""
BEGIN;
CREATE TABLE node (seed TEXT NOT NULL, stream_id TEXT NOT NULL);
CREATE TABLE requests (
    time TEXT NOT NULL,
    run_id TEXT NOT NULL,
    action TEXT NOT NULL,
    start INTEGER NOT NULL,
    stop INTEGER NOT NULL,
    model_sha256 TEXT NOT NULL
);
PRAGMA user_version = {FORMAT};
"""


class State:
    def __init__(self, folder: Path, database: sqlite3.Connection) -> None:
        (found,) = database.execute("PRAGMA user_version").fetchone()
        if found != FORMAT:
            raise InputError(
                f"{folder} holds state of format {found}, and this version reads format {FORMAT}. "
                "Upgrade collab-pac."
            )
        self._folder, self._database = folder, database
        seed, self._stream_id = database.execute("SELECT seed, stream_id FROM node").fetchone()
        self.seed = int(seed, 16)

    def history(self) -> list[tuple[str, Entry]]:
        """Every request that touched rows, with its time, oldest first."""
        rows = self._database.execute("SELECT * FROM requests ORDER BY rowid")
        return [
            (time, Entry(run_id, Action(action), range(start, stop), model))
            for time, run_id, action, start, stop, model in rows
        ]

    def ledger_for(self, stream_id: str) -> Ledger:
        """The ledger, unless its positions are those of another table."""
        entries = [entry for _, entry in self.history()]
        if entries and stream_id != self._stream_id:
            raise InputError(
                f"The ledger in {self._folder} is for another table, or this one has changed. "
                "Serve the table as it was, or start a new ledger with another --state."
            )
        with self._database:
            self._database.execute("UPDATE node SET stream_id = ?", [stream_id])
        return Ledger(entries, self._append)

    def _append(self, entry: Entry) -> None:
        now = datetime.now(UTC).isoformat(timespec="seconds")
        span = entry.span
        with self._database:
            self._database.execute(
                "INSERT INTO requests VALUES (?, ?, ?, ?, ?, ?)",
                [now, entry.run_id, entry.action, span.start, span.stop, entry.model_sha256],
            )


@contextmanager
def state_to_serve(folder: Path) -> Iterator[State]:
    """Open the folder, or make it, and keep other nodes out of it."""
    with ExitStack() as stack:
        with _explained(folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            # A lock that the system releases however the node ends, on any platform.
            lock = stack.enter_context(closing(sqlite3.connect(folder / "lock", timeout=0)))
            lock.execute("BEGIN EXCLUSIVE")
            (folder / _FILE).touch(mode=0o600)
            # Requests are answered on worker threads, which the player lets in one at a time.
            database = sqlite3.connect(folder / _FILE, check_same_thread=False)
            stack.callback(database.close)
            database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")
            if database.execute("PRAGMA user_version").fetchone() == (0,):
                database.executescript(_SCHEMA)
                database.execute("INSERT INTO node VALUES (?, '')", [secrets.token_hex(16)])
                database.commit()
            state = State(folder, database)
        yield state


def read_history(folder: Path) -> list[tuple[str, Entry]]:
    """Safe while the node is running."""
    if not (folder / _FILE).is_file():
        raise InputError(f"{folder} holds no ledger. Give the --state that the node was given.")
    with _explained(folder), closing(sqlite3.connect(folder / _FILE)) as database:
        return State(folder, database).history()


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot use {folder}: {error.strerror}. Check --state.") from None
    except sqlite3.Error as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise InputError(
                f"Another node is using {folder}. Give each node its own --state."
            ) from None
        raise InputError(
            f"Cannot use the ledger in {folder}: {error}. Check its permissions, or restore it "
            "from a backup."
        ) from None
