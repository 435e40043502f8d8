"""From lines of cells to named columns: finding the header, and checking each row's shape."""

import csv
import io
import re
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import TypeAlias

import polars as pl

from collab_core.base.errors import InputError
from collab_core.base.spelling import fold

MAX_COLUMNS = 20_000
MAX_CELLS = 500_000_000
HEAD_LINES = 200
_MAX_FULL_TITLE_LINES = 3
_DATA_CELL = re.compile(r"[-+]?[.,]?\d[\d.,/:\s-]*(e[-+]?\d+)?|na|n/a|nan|null|\?|", re.IGNORECASE)

Line: TypeAlias = tuple[int, list[str]]  # its number in the file, and its cells
# From the first row's line, the header and the columns' names: a row for each line, if it can.
Shortcut: TypeAlias = Callable[[int, list[str], list[str]], pl.DataFrame | None]


@dataclass
class Sheet:
    """A table's cells: text from a CSV or a workbook, or typed from Parquet or a data frame."""

    frame: pl.DataFrame
    lines: Sequence[int] | None = None  # of each row, where the file has lines
    separator: str | None = None
    skipped_lines: list[int] = field(default_factory=list)  # that stand among the rows
    unnamed: list[str] = field(default_factory=list)  # columns that the header leaves blank
    notes: list[str] = field(default_factory=list)  # guesses that the owner should hear of
    repeated: dict[str, str] = field(default_factory=dict)  # columns that share this header name
    encoding: str | None = None  # of text
    faults: dict[str, str] = field(default_factory=dict)  # columns that cannot be used, and why
    # How earlier releases read some columns, since their ledgers know rows by that.
    former: dict[str, pl.Series] = field(default_factory=dict)

    def place(self, row: int) -> str:
        return f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"


def check_size(source: str, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(
            f"{source} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. Export fewer."
        )
    if rows * columns > MAX_CELLS:
        raise InputError(f"{source} has over {MAX_CELLS:,} cells. Export a random sample of rows.")


def filled(cells: Sequence[str]) -> int:
    return sum(map(bool, map(str.strip, cells)))


def usual_width(head: Sequence[Line]) -> int:
    widths = Counter(len(cells) for _, cells in head)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def names_found(cells: Sequence[str], wanted: Collection[str]) -> int:
    """`wanted` holds the folded names of columns that the header should have."""
    return len({fold(cell.strip()) for cell in cells}.intersection(wanted))


def assemble(
    source: str,
    lines: Iterable[Line],
    wanted: Collection[str],
    header_line: int | None,
    shortcut: Shortcut | None = None,
) -> Sheet:
    lines = iter(lines)
    first = list(islice(lines, HEAD_LINES + (header_line or 0)))
    while first and not any(filled(cells) for _, cells in first):
        first = list(islice(lines, HEAD_LINES))
    head = [line for line in first if filled(line[1])]
    if not head:
        return Sheet(pl.DataFrame())
    start, has_header = _find_start(source, head, wanted, header_line)
    number, cells = head[start]
    check_size(source, 1, len(cells))
    names = [cell.strip() if has_header else "" for cell in cells]
    if row_names := has_header and _has_row_names(cells, head[start + 1 :]):
        names.insert(0, "")
    first_row = next((line for line, _ in first if line >= number + has_header), None)
    frame = shortcut(first_row, names, _column_names(names)) if shortcut and first_row else None
    if first_row and frame is not None:
        sheet = Sheet(frame, range(first_row, first_row + frame.height))
    else:
        below = (line for line in first if line[0] >= number + has_header)
        sheet = _read_body(source, chain(below, lines), names)
    if not sheet.frame.is_empty():
        _note_names(sheet, names, has_header)
    if row_names:
        sheet.notes.append(
            f"{source}: the header is one cell short, so the first column is read as row names, as "
            "R writes them. If another name is missing, add it."
        )
    if start and header_line is None:
        sheet.notes.append(
            f"{source}: the table starts on line {number}, and what is above it is skipped. "
            "If that is wrong, set --header-line."
        )
    return sheet


def _find_start(
    source: str, head: Sequence[Line], wanted: Collection[str], header_line: int | None
) -> tuple[int, bool]:
    """Where in `head` the table begins, and whether that line is a header."""
    numbers = [number for number, _ in head]
    if header_line:
        if header_line not in numbers:
            raise InputError(f"{source} has nothing on line {header_line}. Check --header-line.")
        return numbers.index(header_line), True
    counts = [filled(cells) for _, cells in head]
    typical = sorted(counts)[len(counts) // 2]
    full = [i for i, count in enumerate(counts) if 2 * count > typical]
    if header_line is None:
        # Past a few full lines we are among the data, where a cell may equal a column's name.
        reach = full[: _MAX_FULL_TITLE_LINES + 1][-1]
        found = [names_found(cells, wanted) for _, cells in head[: reach + 1]]
        best = max(range(len(found)), key=lambda i: (found[i], i in full))
        if found[best]:
            return best, True
    start, width = full[0], usual_width(head)
    # A title has one cell. Anything more may be a row with gaps.
    start = next((i for i in range(start) if counts[i] > 1 and len(head[i][1]) == width), start)
    return start, header_line is None and not _is_data(head[start][1], head[start + 1 :])


def _is_data(cells: Sequence[str], below: Sequence[Line]) -> bool:
    """Whether a first line looks like the lines below it."""
    alike = unlike = 0
    for i, cell in enumerate(cells):
        column = [row[i].strip() for _, row in below if i < len(row) and row[i].strip()]
        numeric = 2 * sum(bool(_DATA_CELL.fullmatch(c)) for c in column) > len(column)
        if cell.strip() in column or (numeric and _DATA_CELL.fullmatch(cell.strip())):
            alike += 1
        elif numeric or 2 * len(set(column)) <= len(column):
            unlike += 1
    return alike > unlike


def _has_row_names(header: Sequence[str], below: Sequence[Line]) -> bool:
    """Whether each row starts with a name of its own, for which the header has no cell."""
    rows = [cells for _, cells in below]
    return (
        all(len(cells) == len(header) + 1 for cells in rows)
        and any(cells[-1].strip() for cells in rows)
        and len({cells[0] for cells in rows}) == len(rows)
    )


def _read_body(source: str, body: Iterable[Line], header: list[str]) -> Sheet:
    # polars pads a short row and reports no line numbers, so the shape is checked here.
    width, checked, lines = len(header), io.StringIO(), array("i")
    named = max((i + 1 for i, name in enumerate(header) if name), default=width)
    writer = csv.writer(checked, lineterminator="\n", quoting=csv.QUOTE_ALL if width == 1 else 0)
    last_with_cells = 0  # of the empty rows. Blank lines at the end are no rows.
    sheet, most_rows = Sheet(pl.DataFrame(), lines), MAX_CELLS // width
    footer: list[Line] = []
    for number, cells in body:
        if not "".join(cells).strip() and not len(cells) == width == 1:
            # An empty row. In a table of one column, though, "" is a missing cell.
            sheet.skipped_lines.append(number)
            last_with_cells = number if len(cells) > 1 else last_with_cells
        elif cells == header:  # exports that were joined end to end
            sheet.skipped_lines.append(number)
            sheet.notes.append(f"{source}, line {number} repeats the header, and is skipped.")
        elif len(cells) == 1 < named and lines:
            footer.append((number, cells))
        elif footer or len(cells) < named or (len(cells) > width and filled(cells[width:])):
            number, cells = footer[0] if footer else (number, cells)
            raise InputError(
                f"{source}, line {number}: {len(cells)} cell(s), where the table has {width} "
                "columns. Give every row a cell for each, or set --header-line if the header is "
                "on another line."
            )
        else:
            writer.writerow(cells if len(cells) == width else (cells + [""] * width)[:width])
            lines.append(number)
            if len(lines) > most_rows:
                check_size(source, len(lines), width)
    if footer:
        sheet.notes.append(f"{source}: the text from line {footer[0][0]} on is not rows: skipped.")
    if lines:
        schema = dict.fromkeys(_column_names(header), pl.String)
        sheet.frame = pl.read_csv(checked.getvalue().encode(), has_header=False, schema=schema)
        last = max(lines[-1], 0 if footer else last_with_cells)
        sheet.skipped_lines = [line for line in sheet.skipped_lines if line <= last]
    return sheet


def _note_names(sheet: Sheet, header: list[str], has_header: bool) -> None:
    """Which are blank or repeated. A column with neither a name nor a cell is dropped."""
    frame, counts = sheet.frame, Counter(filter(None, header))
    given = dict(zip(frame.columns, header, strict=True))
    blank = [name for name in given if has_header and not given[name]]
    empty = {name for name in blank if not "".join(frame[name].drop_nulls()).strip()}
    sheet.frame = frame.drop(pl.selectors.by_name(list(empty))) if empty else frame
    sheet.unnamed = [name for name in blank if name not in empty]
    sheet.repeated = {name: its for name, its in given.items() if counts[its] > 1}


def _column_names(header: Sequence[str]) -> list[str]:
    """A blank is named after its place, and a name's later copies are numbered."""
    names, taken = [], set(header)
    copies: Counter[str] = Counter()
    for place, given in enumerate(header, 1):
        name = stem = given or f"c{place}"
        while name in taken and (copies[stem] or not given):
            copies[stem] = max(copies[stem], 1) + 1
            name = f"{stem} ({copies[stem]})"
        copies[stem] = max(copies[stem], 1)
        taken.add(name)
        names.append(name)
    return names
