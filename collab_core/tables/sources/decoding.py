"""A file's bytes as text."""

import codecs
import io
from pathlib import Path
from typing import Any

import chardet

from collab_core.base.errors import InputError
from collab_core.tables.sources.unpacking import MAX_BYTES

PLAIN_ENCODING, GUESSED_ENCODING = "ascii", "cp1252"  # all others show in the bytes themselves
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_DETECTION: dict[str, Any] = {
    "include_encodings": _ENCODINGS,
    "max_bytes": MAX_BYTES,
    "compat_names": False,
}


def decode(path: Path, content: bytes, given: str | None) -> tuple[str, str]:
    """The text, and its encoding."""
    encoding = given or chardet.detect(content, **_DETECTION)["encoding"] or "utf-8"
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding).read()
    except LookupError:
        raise InputError(f"--encoding {given} is unknown. Try utf-8 or latin-1.") from None
    except UnicodeError:
        text = None
    if text is None or "\0" in text:
        raise InputError(
            f"{path} is not Parquet, xlsx, another known format, or text in "
            f"{given or 'UTF-8, UTF-16 or Windows-1252'}. "
            "Save it as CSV in UTF-8, or set --encoding."
        )
    return text.lstrip("\ufeff"), codecs.lookup(encoding).name.removesuffix("-sig")
