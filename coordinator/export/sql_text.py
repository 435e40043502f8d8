"""Names, texts and numbers as SQL that means the same in SQLite and PostgreSQL.

A user's text enters a statement only through `identifier` and `text`, and never a comment.
"""

import sqlite3
from collections.abc import Collection, Iterable, Mapping, Sequence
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


_MAX_COLUMNS = 1_664  # PostgreSQL's; SQLite allows 2,000
_TERMS_A_STEP = 400  # SQLite nests an expression 1,000 deep, and each term is a level

# It drops no row. It keeps both databases from pasting a step's expressions into each of their
# uses. As a subquery, it also lowers PostgreSQL's estimate of the cost, which otherwise starts a
# JIT compilation that takes far longer than the query.
_FENCE = "LIMIT (SELECT 9223372036854775807) OFFSET 0"


class Steps:
    """Each step has the columns of the one before, with some added, replaced or dropped."""

    def __init__(self, table: str, columns: Mapping[str, str]) -> None:
        self._steps: list[str] = []
        self._source = table
        self._columns: list[str] = []
        self.add(columns)

    def add(self, columns: Mapping[str, str], drop: Collection[str] = ()) -> None:
        selected = {name: name for name in self._columns if name not in drop} | dict(columns)
        if len(selected) > _MAX_COLUMNS:
            raise InputError(
                f"The model's columns and classes need {len(selected):,} columns at once, and "
                f"PostgreSQL allows {_MAX_COLUMNS:,}. Use --format onnx."
            )
        carried = ", ".join(name for name in selected if name not in columns)
        computed = [f"{expression} AS {name}" for name, expression in columns.items()]
        listed = ",\n    ".join(filter(None, [carried, *computed]))
        step = f"collab_pac_step_{len(self._steps) + 1}"
        self._steps.append(f"{step} AS (\n  SELECT {listed}\n  FROM {self._source} {_FENCE})")
        self._source, self._columns = step, list(selected)

    def add_sums(self, sums: Mapping[str, Sequence[str]], drop: Collection[str] = ()) -> None:
        """Terms are added strictly in order, since rounding can decide a tie."""
        starts = range(0, max(map(len, sums.values())), _TERMS_A_STEP)
        for start in starts:
            columns = {}
            for name, terms in sums.items():
                if part := terms[start : start + _TERMS_A_STEP]:
                    columns[name] = "\n      + ".join([name, *part] if start else part)
            self.add(columns, drop if start == starts[-1] else ())

    def subquery(self) -> str:
        steps = ",\n".join(self._steps)
        return f"(WITH\n{steps}\nSELECT * FROM {self._source})"
