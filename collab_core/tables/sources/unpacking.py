"""A file's bytes, out of any gzip, bzip2, xz or zip, and never more than the limit."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import IO

from collab_core.base.errors import InputError, explained, listing
from collab_core.tables.sources.file_types import ZIP, unreadable

MAX_BYTES = 4 * 2**30
BAD_ARCHIVE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError, RuntimeError)
_MAX_LAYERS = 3
_BYTES_AT_ONCE, _BYTES_MEASURED_AT_ONCE = 2**24, 2**18
_KEPT_UNMEASURED = 2**27
_COMPRESSIONS: dict[str, tuple[bytes, Callable[[IO[bytes]], io.BufferedIOBase]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", bz2.open),
    "xz": (rb"\xfd7zXZ\0", lzma.open),
}


def read_unpacked(path: Path) -> bytes:
    with explained(f"Cannot read {path}", "Check the path."), path.open("rb") as file:
        check_bytes(str(path), path.stat().st_size)
        content = _read_within_limit(path, file)
    for _ in range(_MAX_LAYERS + 1):
        if (inner := _unpack(path, content)) is None:
            return content
        content = inner
    raise InputError(f"{path} is packed over {_MAX_LAYERS} times. Unpack it first.")


def check_bytes(source: str, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{source} holds over {MAX_BYTES / 2**30:g} GiB. Export a random sample of its rows."
        )


def _read_within_limit(path: Path, stream: IO[bytes]) -> bytes:
    content = io.BytesIO()
    while content.write(stream.read(_BYTES_AT_ONCE)):
        check_bytes(str(path), content.tell())
    return content.getvalue()


def _expand(path: Path, packed: IO[bytes] | io.BufferedIOBase) -> bytes:
    """A large one is measured before it is kept, so that refusing it takes no memory."""
    content = packed.read(_KEPT_UNMEASURED)
    check_bytes(str(path), size := len(content))
    if size < _KEPT_UNMEASURED:
        return content
    del content
    while more := len(packed.read(_BYTES_MEASURED_AT_ONCE)):
        check_bytes(str(path), size := size + more)
    packed.seek(0)
    return packed.read(size)


def _unpack(path: Path, content: bytes) -> bytes | None:
    """None if it is not packed."""
    kind = next((k for k, (sign, _) in _COMPRESSIONS.items() if re.match(sign, content)), None)
    try:
        if kind is None:
            return _unzip(path, content) if content.startswith(ZIP) else None
        with _COMPRESSIONS[kind][1](io.BytesIO(content)) as packed:
            return _expand(path, packed)
    except InputError:
        raise
    except (*BAD_ARCHIVE, OSError) as error:
        if kind is None:
            raise unreadable(path, error) from None
        raise InputError(f"{path} is a damaged {kind} file. Copy or export it again.") from None


def _unzip(path: Path, content: bytes) -> bytes | None:
    """None for a workbook, which is a zip too."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        files = [member for member in archive.infolist() if _is_owners_file(member)]
        names = [member.filename for member in files]
        if {"word/document.xml", "ppt/presentation.xml"}.intersection(names):
            raise InputError(f"{path} is a Word or PowerPoint document. Export the table as CSV.")
        if {"[Content_Types].xml", "xl/workbook.xml", "content.xml"}.intersection(names):
            return None
        if not files:
            raise InputError(f"{path} is an empty zip. Export the table again.")
        if len(files) > 1:
            raise InputError(
                f"{path} is a zip of {len(files):,} files: {listing(map(repr, names))}. "
                "Unpack it, and give the table's own file."
            )
        if files[0].flag_bits & 1:
            raise InputError(f"{path} is a zip that is locked with a password. Unpack it first.")
        check_bytes(str(path), files[0].file_size)
        with archive.open(files[0]) as member:
            return _expand(path, member)


def _is_owners_file(member: zipfile.ZipInfo) -> bool:
    """macOS adds hidden files to each zip that it makes."""
    name = PurePosixPath(member.filename).name
    return not (member.is_dir() or name.startswith("._") or name == ".DS_Store")
