"""Typed values as the text that a CSV of the same table holds, so that every source reads alike."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import islice

import polars as pl

from collab_core.base.errors import InputError, listing
from collab_core.tables.sources.sheet import Sheet, check_size
from collab_core.tables.sources.unpacking import check_bytes

_ROWS_AT_ONCE = 2_000


def cell_text(value: object) -> str:
    match value:
        case str():
            return value
        case None:
            return ""
        case float():
            return repr(value).removesuffix(".0")
        case bool():
            return str(value).lower()
        case Decimal():
            return f"{value:f}"
        case datetime() if value.tzinfo:  # a session's time zone must not change the cell
            return str(value.astimezone(UTC))
        case timedelta():
            return _duration_text(value)
        case bytes() | memoryview():
            return f"\\x{value.hex()}"
        case dict() | list():
            return json.dumps(value, default=cell_text, ensure_ascii=False)
        case _:
            return str(value)


def _duration_text(duration: timedelta) -> str:
    hours, rest = divmod(abs(duration), timedelta(hours=1))
    minutes, seconds = divmod(rest.seconds, 60)
    fraction = f".{rest.microseconds:06}".rstrip(".0")
    return f"{'-' if duration.days < 0 else ''}{hours}:{minutes:02}:{seconds:02}{fraction}"


def sheet_of(
    source: str,
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    if_names_repeat: str = "Give each its own name.",
) -> Sheet:
    """For a source that states its columns. It stops taking rows once they pass a size limit."""
    check_size(source, 1, len(header))
    names = [name.strip() or f"c{i}" for i, name in enumerate(header, 1)]
    if repeated := [repr(name) for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"{source}: more than one column is named {listing(repeated)}. {if_names_repeat}"
        )
    schema, rows = dict.fromkeys(names, pl.String), iter(rows)
    parts, height, size = [pl.DataFrame(schema=schema)], 0, 0
    while batch := list(islice(rows, _ROWS_AT_ONCE)):
        check_size(source, height := height + len(batch), len(names))
        columns = [[cell_text(v) or None for v in column] for column in zip(*batch, strict=True)]
        parts.append(pl.DataFrame(columns, schema, orient="col"))
        check_bytes(source, size := size + int(parts[-1].estimated_size()))
    unnamed = [name for name, given in zip(names, header, strict=True) if not given.strip()]
    return Sheet(pl.concat(parts).rechunk(), unnamed=unnamed)
