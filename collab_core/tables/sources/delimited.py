"""CSV and its kin: finding the separator, and splitting text into cells."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

import polars as pl

from collab_core.base.errors import InputError
from collab_core.tables.options import ReadOptions
from collab_core.tables.sources.sheet import (
    HEAD_LINES,
    MAX_COLUMNS,
    Line,
    Sheet,
    assemble,
    check_size,
    filled,
    names_found,
    usual_width,
)

_SEPARATORS = "|,;\t"  # the later is likelier when both fit, since commas also mark decimals
_SNIFFED_CHARACTERS = 2**21
_LONGEST_CELL = 2**31 - 1  # the most that the csv module takes on every platform


def read_delimited(path: Path, text: str, options: ReadOptions, wanted: Collection[str]) -> Sheet:
    csv.field_size_limit(_LONGEST_CELL)
    start = text[:_SNIFFED_CHARACTERS]
    separator = max(reversed(_SEPARATORS), key=lambda s: _fitness(path, start, s, wanted))
    if re.match(r'"[^"\n]*"( "[^"\n]*")+\n', start):  # as R's write.table does by default
        separator = " "
    lines = _not_too_wide(path, _lines(path, text, separator))
    if options.pads_lone_cells:
        lines = ((number, [*cells, ""] if len(cells) == 1 else cells) for number, cells in lines)
    shortcut = partial(plain_rows, str(path), text, separator)
    sheet = assemble(str(path), lines, wanted, options.header_line, shortcut)
    sheet.separator = separator
    return sheet


def _fitness(path: Path, text: str, separator: str, wanted: Collection[str]) -> tuple[int, ...]:
    head: list[Line] = []
    with suppress(InputError):
        for line in islice((x for x in _lines(path, text, separator) if filled(x[1])), HEAD_LINES):
            head.append(line)
    width = usual_width(head)
    regular = [cells for _, cells in head if len(cells) == width]
    return (
        max((names_found(cells, wanted) for _, cells in head), default=0),
        any(names_found(cells, wanted) for cells in regular),
        width > 1 and 2 * len(regular) >= len(head),
    )


def _lines(path: Path, text: str, separator: str) -> Iterator[Line]:
    reader = csv.reader(_split(text), delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            if reader.line_num > line and _swallows_rows(cells, separator):
                raise csv.Error(f"a quoted cell runs on through the rows to line {reader.line_num}")
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Check its quotes.") from None


def _split(text: str) -> Iterator[str]:
    """A piece at a time, since a StringIO takes four bytes for each character."""
    start = 0
    while start < len(text):
        stop = text.find("\n", start + _SNIFFED_CHARACTERS) + 1 or len(text)
        yield from io.StringIO(text[start:stop])
        start = stop


def _not_too_wide(path: Path, lines: Iterator[Line]) -> Iterator[Line]:
    """Before anything looks at each of a line's cells."""
    for number, cells in lines:
        if len(cells) > MAX_COLUMNS and any(map(str.strip, islice(cells, MAX_COLUMNS, None))):
            check_size(f"{path}, line {number}", 1, len(cells))
        yield number, cells


def _swallows_rows(cells: list[str], separator: str) -> bool:
    """Two stray quotes make one cell of all between them, kept-back columns included."""
    for i, cell in enumerate(cells):
        counts = [part.count(separator) for part in cell.split("\n")]
        whole = len(cells) - 1
        as_rows = len(counts) > 1 and counts == [whole - i, *[whole] * (len(counts) - 2), i]
        # In a narrow table, real text could have that shape by chance.
        if as_rows and whole and (whole > 2 or len(counts) > 9 or cell[0] in (separator, "\n")):
            return True
    return False


def plain_rows(
    source: str, text: str, separator: str, first_line: int, header: Sequence[str], names: list[str]
) -> pl.DataFrame | None:
    """None unless every line from `first_line` on is a full row with nothing quoted or padded."""
    start = 0
    for _ in range(first_line - 1):
        start = text.find("\n", start) + 1 or len(text)
    body = "\n" + text[start:].rstrip("\n") + "\n"
    special = ('"', f"{separator} ", "\n ", f"\n{separator.join(header)}\n")
    if len(header) == 1 or separator == " " or any(sign in body for sign in special):
        return None
    if re.search(rf"\n[\s{separator}]*\n", body):
        return None
    content = body[1:].encode()
    del body
    shape = content.translate(None, bytes(set(range(256)) - {ord(separator), ord("\n")}))
    row, rows = (separator * (len(header) - 1) + "\n").encode(), shape.count(b"\n")
    if len(shape) != len(row) * rows or shape.count(row) != rows:
        return None
    check_size(source, rows, len(header))
    schema = dict.fromkeys(names, pl.String)
    return pl.read_csv(content, has_header=False, separator=separator, schema=schema)
