"""Names, texts and numbers as SQL that means the same in SQLite and PostgreSQL.

A user's text enters a statement only through `identifier` and `text`, and never a comment.
"""

import sqlite3
from collections.abc import Iterable
from contextlib import closing

from collab_core.base.errors import InputError

_NAME_BYTES = 63  # PostgreSQL cuts a longer name
_INTEGER_BITS = 62


def identifier(name: str) -> str:
    if not name:
        raise InputError("SQL has no empty name. Give the table or the column a name.")
    return _quoted(name, '"')


def text(value: str) -> str:
    if "\\" not in value:
        return _quoted(value, "'")
    # PostgreSQL can be set to take a backslash as an escape. Doubled, it is safe either way.
    doubled = _quoted(value.replace("\\", "\\\\"), "'")
    return rf"replace({doubled}, '\\', substr('\\', 1, 1))"


def as_float(expression: str) -> str:
    """FLOAT has double precision in both. A bare 0.1 is a decimal in PostgreSQL."""
    return f"CAST({expression} AS FLOAT)"


def numbers(values: Iterable[float]) -> list[str]:
    """Each in its usual digits, unless SQLite would read those as a neighbouring float."""
    written = []
    with closing(sqlite3.connect(":memory:")) as database:
        for value in map(float, values):
            (read,) = database.execute("SELECT CAST(? AS FLOAT)", [repr(value)]).fetchone()
            written.append(repr(value) if read == value else _exactly(value))
    return written


def require_distinct(names: Iterable[str]) -> None:
    """SQLite ignores the letter case of a name, and PostgreSQL the end of a long one."""
    seen: dict[tuple[str, bytes], str] = {}
    for name in names:
        cut = name.encode()[:_NAME_BYTES].decode(errors="ignore").encode()
        for key in (("SQLite", name.encode().lower()), ("PostgreSQL", cut)):
            if key in seen:
                raise InputError(
                    f"{key[0]} takes {seen[key][:80]!r} and {name[:80]!r} for one column. Use "
                    "--format onnx, or give one of them another name."
                )
            seen[key] = name


def _quoted(content: str, quote: str) -> str:
    if "\0" in content:
        raise InputError(
            f"{content[:80]!r} holds a NUL character, which SQL cannot. Use --format onnx, or "
            "correct the table and train again."
        )
    return quote + content.replace(quote, 2 * quote) + quote


def _exactly(value: float) -> str:
    """A whole number, scaled by powers of two."""
    whole, denominator = value.as_integer_ratio()
    growth = max(0, whole.bit_length() - _INTEGER_BITS)
    operator, bits = ("*", growth) if growth else ("/", denominator.bit_length() - 1)
    powers = [2 ** min(_INTEGER_BITS, left) for left in range(bits, 0, -_INTEGER_BITS)]
    return f"({f' {operator} '.join([as_float(str(whole >> growth)), *map(str, powers)])})"
