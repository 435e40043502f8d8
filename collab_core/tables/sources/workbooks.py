"""A spreadsheet file: choosing its sheet, and reading that sheet's cells as text."""

import io
import re
import zipfile
from collections.abc import Collection, Sequence
from datetime import timedelta
from pathlib import Path

from collab_core.base.errors import InputError, listing
from collab_core.tables.options import ReadOptions
from collab_core.tables.sources.cell_text import cell_text
from collab_core.tables.sources.file_types import ZIP, unreadable
from collab_core.tables.sources.sheet import (
    HEAD_LINES,
    Sheet,
    assemble,
    check_size,
    filled,
    names_found,
)
from collab_core.tables.sources.unpacking import BAD_ARCHIVE, check_bytes

_Range = tuple[tuple[int, int], tuple[int, int]]  # its first and last cell, by row and column
# A formula whose value is empty text has the type "str".
_UNSAVED_FORMULA = re.compile(
    rb'<c r="(\w+)"(?![^<>]*t="str")[^<>]*><f[^<>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)


def read_workbook(
    path: Path, content: bytes, options: ReadOptions, wanted: Collection[str]
) -> Sheet:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        notes = _inspect_archive(path, content) if content.startswith(ZIP) else []
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        chosen = [name for name in book.sheet_names if options.sheet in (None, name)]
        grids, merged = {}, {}
        has_merges = b"opendocument" not in content[:100]  # the library cannot read an ods file's
        for name in chosen:
            page = book.get_sheet_by_name(name, load_merged_cells=has_merges)
            check_size(str(path), page.total_height, page.total_width)
            merged[name] = page.merged_cell_ranges if has_merges else []
            rows = page.to_python(skip_empty_area=False)
            grids[name] = [[_cell_text(cell) for cell in row] for row in rows]
    except InputError:
        raise
    except (CalamineError, *BAD_ARCHIVE) as error:
        raise unreadable(path, error) from None
    used = [name for name, grid in grids.items() if any(map(filled, grid))]
    likely = [n for n in used if any(names_found(r, wanted) for r in grids[n][:HEAD_LINES])] or used
    if len(likely) > 1 or not chosen:
        raise InputError(
            f"{path} has the sheets {listing(map(repr, book.sheet_names), 20)}. "
            "Choose one with --sheet."
        )
    lines = enumerate(grids[likely[0]] if likely else [], 1)
    sheet = assemble(str(path), lines, wanted, options.header_line)
    sheet.notes += notes
    if likely and merged[likely[0]] and not sheet.frame.is_empty():
        _fill_merged(sheet, grids[likely[0]], merged[likely[0]])
    return sheet


def _fill_merged(sheet: Sheet, grid: list[list[str]], ranges: Sequence[_Range]) -> None:
    """A merged cell's value holds in its whole range, unless it is a note across a row."""
    rows = {line - 1: row for row, line in enumerate(sheet.lines or ())}
    body = [grid[line] for line in rows]
    cells = sheet.frame.fill_null("")
    # Columns with neither a name nor a cell have been dropped, so places are matched by content.
    names, waiting = {}, list(cells.columns)
    for place, column in enumerate(zip(*body, strict=True)):
        if waiting and list(column) == cells[waiting[0]].to_list():
            names[place] = waiting.pop(0)
    changes: dict[str, dict[int, str]] = {}
    for (top, left), (bottom, right) in ranges:
        is_a_note = top == bottom and left == 0 and right >= max(names, default=0)
        for place in range(left, right + 1) if top in rows and not is_a_note else ():
            if place in names:
                within = (rows[line] for line in range(top, bottom + 1) if line in rows)
                changes.setdefault(names[place], {}).update(dict.fromkeys(within, grid[top][left]))
    for name, values in changes.items():
        sheet.former[name] = before = sheet.frame[name]
        after = before.clone().scatter(sorted(values), [values[row] for row in sorted(values)])
        sheet.frame = sheet.frame.with_columns(after)


def _inspect_archive(path: Path, content: bytes) -> list[str]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_bytes(str(path), sum(member.file_size for member in archive.infolist()))
        return _unsaved_formulas(path, archive)


def _unsaved_formulas(path: Path, archive: zipfile.ZipFile) -> list[str]:
    """A script can write a formula without its value, and the cell then reads as empty."""
    pages = (archive.read(n) for n in archive.namelist() if n.startswith("xl/worksheets/"))
    if not (found := next(filter(None, map(_UNSAVED_FORMULA.search, pages)), None)):
        return []
    return [
        f"{path} has formulas with no saved value, as in cell {found[1].decode()}, which are read "
        "as empty. To compute them, open the file in a spreadsheet and save it."
    ]


def _cell_text(cell: object) -> str:
    # Saved models and ledgers know a workbook's booleans and durations in Python's spelling.
    return str(cell) if isinstance(cell, bool | timedelta) else cell_text(cell)
