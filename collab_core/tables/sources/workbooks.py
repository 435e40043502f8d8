"""A spreadsheet file: choosing its sheet, and reading that sheet's cells as text."""

import io
import re
import zipfile
from collections.abc import Collection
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
        grids = {}
        for name in chosen:
            page = book.get_sheet_by_name(name)
            check_size(str(path), page.total_height, page.total_width)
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
    return sheet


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
