"""A CSV, TSV, Parquet or xlsx file as a sheet of cells. Its content says which, not its name."""

import csv
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import chardet
import polars as pl

from collab_core.base.errors import InputError, listing
from collab_core.tables.options import ReadOptions
from collab_core.tables.sheet import (
    HEAD_LINES,
    Line,
    Sheet,
    assemble,
    check_size,
    filled,
    names_found,
    usual_width,
)

MAX_BYTES = 4 * 2**30
_SEPARATORS = "|,;\t"  # the later is likelier when both fit, since commas also mark decimals
_SNIFFED_CHARACTERS = 2**21
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_DETECTION: dict[str, Any] = {
    "include_encodings": _ENCODINGS,
    "max_bytes": MAX_BYTES,
    "compat_names": False,
}
_BAD_ARCHIVE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError)
# A formula whose value is empty text has the type "str".
_UNSAVED_FORMULA = re.compile(
    rb'<c r="(\w+)"(?![^<>]*t="str")[^<>]*><f[^<>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)


def read_sheet(path: Path, options: ReadOptions, wanted: Collection[str]) -> Sheet:
    """`wanted` holds the folded names of columns that the header should have."""
    content = _read_bytes(path)
    try:
        if content[:4] == b"PAR1":
            sheet = _read_parquet(path, content)
        elif content[:4] == b"PK\x03\x04":
            sheet = _read_workbook(path, content, options, wanted)
        else:
            sheet = _read_delimited(path, content, options, wanted)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise _unreadable(path, error) from None
    if sheet.frame.is_empty():
        raise InputError(f"{path} has no rows. Export the table with its header and its rows.")
    return sheet


def _read_bytes(path: Path) -> bytes:
    try:
        _check_bytes(path, path.stat().st_size)
        content = path.read_bytes()
        if content[:2] != b"\x1f\x8b":
            return content
        unpacked = io.BytesIO()
        with gzip.open(io.BytesIO(content)) as packed:
            while unpacked.write(packed.read(2**24)):
                _check_bytes(path, unpacked.tell())
        return unpacked.getvalue()
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path} is a damaged gzip file. Copy or export it again.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def _check_bytes(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{path} holds over {MAX_BYTES / 2**30:g} GiB. Export a random sample of its rows."
        )


def _read_parquet(path: Path, content: bytes) -> Sheet:
    lazy = pl.scan_parquet(content)
    check_size(str(path), lazy.select(pl.len()).collect().item(), len(lazy.collect_schema()))
    return Sheet(lazy.collect())


def _read_workbook(
    path: Path, content: bytes, options: ReadOptions, wanted: Collection[str]
) -> Sheet:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            _check_bytes(path, sum(member.file_size for member in archive.infolist()))
            notes = _unsaved_formulas(path, archive)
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
    except (CalamineError, *_BAD_ARCHIVE) as error:
        raise _unreadable(path, error) from None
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
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _read_delimited(
    path: Path, content: bytes, options: ReadOptions, wanted: Collection[str]
) -> Sheet:
    text, notes = _decode(path, content, options.encoding)
    start = text[:_SNIFFED_CHARACTERS]
    separator = max(reversed(_SEPARATORS), key=lambda s: _fitness(path, start, s, wanted))
    sheet = assemble(str(path), _lines(path, text, separator), wanted, options.header_line)
    sheet.separator, sheet.notes = separator, notes + sheet.notes
    return sheet


def _decode(path: Path, content: bytes, given: str | None) -> tuple[str, list[str]]:
    """The text, and a note if its encoding is a guess."""
    encoding = given or chardet.detect(content, **_DETECTION)["encoding"] or "utf-8"
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding).read()
    except LookupError:
        raise InputError(f"--encoding {given} is unknown. Try utf-8 or latin-1.") from None
    except UnicodeError:
        text = None
    if text is None or "\0" in text:
        raise InputError(
            f"{path} is not Parquet, xlsx, or text in {given or 'UTF-8, UTF-16 or Windows-1252'}. "
            "Save it as CSV in UTF-8, or set --encoding."
        )
    note = f"{path} is not UTF-8, and is read as windows-1252. If it is not, set --encoding."
    return text.lstrip("\ufeff"), [note] if encoding == "cp1252" and not given else []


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
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            if reader.line_num > line and _swallows_rows(cells, separator):
                raise csv.Error(f"a quoted cell runs on through the rows to line {reader.line_num}")
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Check its quotes.") from None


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


def _unreadable(path: Path, error: BaseException) -> InputError:
    cause = str(error).partition("\n")[0]
    return InputError(f"{path} cannot be read: {cause}. Export the table again.")
