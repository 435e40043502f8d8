"""Writing files so that a crash at any moment leaves either the old one or the new."""

import os
import sqlite3
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

PRIVATE = 0o600


def user_folder() -> Path:
    """Where the few things live that belong to the user, and to no study. It may raise OSError."""
    try:
        folder = Path.home() / ".collab-pac"
    except RuntimeError:
        raise OSError("this user has none") from None
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def create_once(path: Path, content: str) -> None:
    """A private file, unless it exists. Processes that race for it all end with one whole file."""
    if not path.exists():
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as file, suppress(FileExistsError):
            file.write(content)
            file.flush()
            sync(file.fileno())
            os.link(file.name, path)


def write_atomically(path: Path, content: str | bytes, mode: int = 0o666) -> None:
    partial = path.with_name(f".{path.name}.partial")
    partial.unlink(missing_ok=True)
    with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
        file.flush()
        sync(file.fileno())
    put_in_place(partial, path)


def put_in_place(partial: Path, path: Path) -> None:
    """Give a file that is whole and on disk its name."""
    partial.replace(path)
    if os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            sync(folder)
        finally:
            os.close(folder)


def sync(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # where fsync leaves the data in the drive's cache
        import fcntl

        with suppress(OSError):  # network volumes do not offer it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


@contextmanager
def locked(path: Path, if_taken: Exception) -> Iterator[None]:
    """A lock that the system releases however the process ends, on any platform."""
    with closing(sqlite3.connect(path, timeout=0)) as lock:
        try:
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            raise (if_taken if error.sqlite_errorcode == sqlite3.SQLITE_BUSY else error) from None
        yield
