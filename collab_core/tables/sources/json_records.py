"""JSON as a table: an array of flat records, or a record a line."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from collab_core.base.errors import InputError
from collab_core.tables.sources.cell_text import sheet_of
from collab_core.tables.sources.sheet import Sheet, check_size

# A header such as [id],[age] or [2023],[2024] is not JSON, so the first bracket cannot decide.
_START = re.compile(r'\s*(\{\s*["}]|\[\s*[\[{]|\[\s*(["\d\]-][^\]]*\]|\])\s*(\[|\Z))')
_NOT_SPACE = re.compile(r"\S")
_REMEDY = 'Export it as CSV, or as flat records such as [{"age": 50, "ward": "east"}, ...].'


def is_json(text: str) -> bool:
    return bool(_START.match(text))


def read_json(path: Path, text: str) -> Sheet:
    try:
        values = list(_values(path, text))
        records = values[0] if len(values) == 1 and isinstance(values[0], list) else values
        if not all(isinstance(record, dict) for record in records):
            raise InputError(f"{path} is JSON, but not records with named values. {_REMEDY}")
        names = list(dict.fromkeys(name for record in records for name in record))
        check_size(str(path), len(records), len(names))
        return sheet_of(str(path), names, ([*map(record.get, names)] for record in records))
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}: the JSON is broken ({error.msg}). Export it again."
        ) from None
    except RecursionError:
        raise InputError(f"{path} is nested JSON. {_REMEDY}") from None
    except UnicodeError:
        raise InputError(f"{path} has a \\u escape that is no character. Correct it.") from None


def _values(path: Path, text: str) -> Iterator[Any]:
    # Numbers stay as they are written, so that a long id loses no digit.
    decoder = json.JSONDecoder(
        parse_float=str, parse_int=str, parse_constant=str, object_pairs_hook=partial(_record, path)
    )
    end = 0
    while start := _NOT_SPACE.search(text, end):
        value, end = decoder.raw_decode(text, start.start())
        yield value


def _record(path: Path, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for name, value in pairs:
        if isinstance(value, dict | list):
            raise InputError(f"{path} is nested JSON: {name!r} holds several values. {_REMEDY}")
    if len(record := dict(pairs)) < len(pairs):
        name = Counter(name for name, _ in pairs).most_common(1)[0][0]
        raise InputError(f"{path}: a record has {name!r} twice. Give each value its own name.")
    return record
