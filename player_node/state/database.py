"""The files of a state folder: making, checking, writing and copying ledger.sqlite.

Invariants:
- a ledger gets its name only once it is whole, so an empty one has been emptied;
- no ledger is made in a folder that has had one;
- the file `writes` never counts more than the ledger has on disk, so a ledger that counts fewer
  has lost its end;
- a backup has the file `backup`, until its ledger has made up for what it may have forgotten.
"""

import os
import secrets
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from collab_core.base.errors import InputError, explained
from collab_core.base.files import PRIVATE, locked, put_in_place, write_atomically
from player_node.state import seal
from player_node.state.old import format3
from player_node.state.schema import FIRST_SEALED, FORMAT, has_columns_of, migrate

_FILE, _WRITES, _LOCK, _PARTIAL = "ledger.sqlite", "writes", "lock", ".ledger.partial"
_BACKUP = "backup"
# A short log is soon overwritten in place, which is quicker to sync than one that grows.
# Without fullfsync, macOS leaves a synced write in the drive's cache.
_DURABLE = (
    "PRAGMA fullfsync = ON; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; "
    "PRAGMA wal_autocheckpoint = 32;"
)
_SETTLE_SECONDS = 1.0
_COUNT = b"%020d\n"
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class Database:
    """An open ledger.sqlite that has passed its checks."""

    def __init__(
        self, folder: Path, connection: sqlite3.Connection, counter: BinaryIO | None = None
    ) -> None:
        """`counter` is the file `writes`, kept open since every request counts in it."""
        self.folder, self.connection = folder, connection
        self._counter, self._writes = counter, _writes(connection)
        self._lock = threading.Lock()  # requests are answered on several threads
        self._settling: threading.Timer | None = None

    @contextmanager
    def writing(self) -> Iterator[None]:
        """One transaction, which is on disk when the block ends."""
        with self._lock:
            with self.connection:
                self.connection.execute("BEGIN")
                yield
                self.connection.execute("UPDATE seal SET writes = writes + 1")
            self._writes += 1
            # Overwritten in place and never synced, since a count that lags does no harm.
            if self._counter:
                with suppress(OSError):
                    self._counter.seek(0)
                    self._counter.write(_COUNT % self._writes)
            if self._settling is None:
                self._settling = threading.Timer(_SETTLE_SECONDS, self.settle)
                self._settling.start()

    @property
    def is_backup(self) -> bool:
        return (self.folder / _BACKUP).exists()

    def forget_backup(self) -> None:
        """Once the ledger itself says what was done about it."""
        (self.folder / _BACKUP).unlink(missing_ok=True)

    def shrink(self) -> None:
        """Give the space of deleted entries back, and leave none of their bytes in the files."""
        with self._lock, suppress(sqlite3.Error):  # a reader may be in the way, until next time
            self.connection.execute("VACUUM")
            self.connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def settle(self) -> None:
        """Move the log into the file, so that even a copy of the file alone lacks little."""
        with self._lock, suppress(sqlite3.Error):  # what cannot be moved is safe in the log
            if self._settling:
                self._settling.cancel()
            self._settling = None
            self.connection.execute("PRAGMA wal_checkpoint(PASSIVE)")


@contextmanager
def opened_to_write(folder: Path) -> Iterator[Database]:
    """Open the folder, or make it, and keep other nodes out of it."""
    taken = InputError(
        f"Another node is using {folder}. Stop it first. Each site needs its own --state."
    )
    with ExitStack() as stack:
        with explaining(folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not _was_used(folder):
                (folder / _PARTIAL).touch(mode=PRIVATE)
            stack.enter_context(locked(folder / _LOCK, taken))
            if not _was_used(folder):
                _create(folder)
            connection = stack.enter_context(_checked(folder))
            connection.rollback()
            if format3.is_backup(connection, folder / _WRITES):
                write_atomically(folder / _BACKUP, "", PRIVATE)
            connection.executescript(_DURABLE)
            if seal.is_present(connection):
                seal.follow(connection)
            (folder / _WRITES).touch(mode=PRIVATE)
            counter = stack.enter_context((folder / _WRITES).open("r+b", buffering=0))
            database = Database(folder, connection, counter)
        stack.callback(database.settle)
        yield database


@contextmanager
def opened_to_read(folder: Path) -> Iterator[Database]:
    """As it is at this moment, also while its node runs."""
    with explaining(folder):
        if not _was_used(folder):
            raise InputError(f"{folder} holds no ledger. Give the --state that the node was given.")
        with _checked(folder) as connection:
            yield Database(folder, connection)


def back_up(folder: Path, out: Path) -> None:
    """Make `out` a state folder that holds all that `folder` does now."""
    if out.resolve().is_relative_to(folder.resolve()):
        raise InputError(
            f"{out} is within {folder}, and would be lost with it. Choose another --out."
        )
    with opened_to_read(folder) as database:
        try:
            out.mkdir(mode=0o700, parents=True, exist_ok=True)
            if any(path.suffix != ".partial" and path.name != _BACKUP for path in out.iterdir()):
                raise InputError(
                    f"{out} is not empty, and a backup never overwrites. Choose a new --out."
                )
            write_atomically(out / _BACKUP, "", PRIVATE)
            with _new_ledger(out) as copy:
                database.connection.backup(copy)
                copy.execute(
                    "PRAGMA journal_mode = DELETE"
                )  # so it can be read on a read-only disk
            write_atomically(out / _WRITES, _COUNT % _writes(database.connection), PRIVATE)
        except (OSError, sqlite3.Error) as error:
            cause = getattr(error, "strerror", error)
            raise InputError(f"Cannot write to {out}: {cause}. Choose another --out.") from None


@contextmanager
def explaining(folder: Path) -> Iterator[None]:
    try:
        with explained(f"Cannot use {folder}", "Check --state."):
            yield
    except UnicodeDecodeError:  # SQLite's own message quotes the damage
        raise unusable(folder, "is damaged") from None
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF in _DAMAGE:
            raise unusable(folder, f"is damaged ({str(error)[:60]})") from None
        raise InputError(
            f"Cannot use {folder / _FILE}: {error}. Check its permissions and the disk, or restore "
            "the folder from a backup."
        ) from None


def unusable(folder: Path, problem: str) -> InputError:
    return InputError(
        f"The ledger {folder / _FILE} {problem}. Replace the whole of {folder} with its latest "
        "backup. Or start anew with another --state, which forgets every cap, the privacy budget "
        "and all that has left."
    )


def _was_used(folder: Path) -> bool:
    """Up to 0.3 only the lock shows it. A first start that was killed leaves the partial too."""
    if any((folder / name).exists() for name in (_FILE, f"{_FILE}-wal", _WRITES)):
        return True
    return (folder / _LOCK).exists() and not (folder / _PARTIAL).exists()


def _create(folder: Path) -> None:
    with _new_ledger(folder) as connection, connection:
        connection.execute("BEGIN")
        migrate(connection, 0)
        connection.execute("INSERT INTO node VALUES (?, '')", [secrets.token_hex(16)])


@contextmanager
def _new_ledger(folder: Path) -> Iterator[sqlite3.Connection]:
    partial = folder / _PARTIAL
    partial.touch(mode=PRIVATE)
    os.truncate(partial, 0)
    with closing(sqlite3.connect(partial)) as connection:
        connection.executescript("PRAGMA fullfsync = ON; PRAGMA journal_mode = MEMORY;")
        yield connection
    put_in_place(partial, folder / _FILE)


@contextmanager
def _checked(folder: Path) -> Iterator[sqlite3.Connection]:
    """Within a transaction, so that all that is read is what was checked."""
    path = folder / _FILE
    # SQLite would take either for a new database, and delete the log beside it.
    if not path.exists() or not path.stat().st_size:
        state = "empty" if path.exists() else "missing"
        raise unusable(folder, f"is {state}, though a node has used its folder")
    counted = _count_in(folder / _WRITES)  # first, since a running node may write in between
    with closing(sqlite3.connect(path, check_same_thread=False)) as connection:
        connection.execute("BEGIN")
        (found,) = connection.execute("PRAGMA user_version").fetchone()
        if found > FORMAT:
            raise InputError(
                f"{path} has format {found}, and this version reads up to format {FORMAT}. Upgrade "
                "collab-pac. If no later version wrote it, restore the folder from a backup."
            )
        is_sound = connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        if not (is_sound and found >= 1 and has_columns_of(connection, found)):
            raise unusable(folder, "is damaged")
        if (found >= FIRST_SEALED or seal.is_present(connection)) and not seal.is_intact(
            connection
        ):
            raise unusable(folder, "is damaged or was edited: it does not match its checksum")
        if _writes(connection) < counted:
            raise unusable(
                folder,
                f"lacks its latest entries: it is an older copy, or its {_FILE}-wal is lost or "
                "damaged",
            )
        yield connection


def _writes(connection: sqlite3.Connection) -> int:
    if not seal.is_present(connection):
        return 0
    (count,) = connection.execute("SELECT CAST(TOTAL(writes) AS INT) FROM seal").fetchone()
    return int(count)


def _count_in(file: Path) -> int:
    try:
        return int(file.read_bytes())
    except (FileNotFoundError, ValueError):  # a power cut can leave it blank
        return 0
