"""Telling when a table's files have changed, and whether they are whole."""

import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

Stamp: TypeAlias = tuple[tuple[str, int, int, int, int], ...]


def stamp_of(files: Sequence[Path]) -> Stamp:
    """It changes whenever one of them is written or replaced. An empty file is like none."""
    found = []
    for path in files:
        with suppress(OSError):  # an exporter may remove it for a moment
            if (its := path.stat()).st_size:
                found.append((str(path), its.st_ino, its.st_size, its.st_mtime_ns, its.st_ctime_ns))
    return tuple(found)


def is_being_written(path: Path) -> bool:
    """Linux can tell for a file that is our own: it then refuses us a lease on it."""
    if sys.platform != "linux":
        return False
    import fcntl

    try:
        with path.open("rb") as file:
            # Whoever opens it in that moment would otherwise send us a signal that is fatal.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def ends_a_line(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read() == b"\n"
    return False
