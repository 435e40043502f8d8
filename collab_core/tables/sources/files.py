"""A file as a sheet of cells. Its content says which reader it goes to, not its name."""

from collections.abc import Collection
from pathlib import Path

import polars as pl

from collab_core.base.errors import InputError
from collab_core.base.libraries import needs_extra
from collab_core.tables.options import ReadOptions
from collab_core.tables.sources.decoding import GUESSED_ENCODING, decode
from collab_core.tables.sources.delimited import read_delimited
from collab_core.tables.sources.file_types import Format, recognise, unreadable
from collab_core.tables.sources.json_records import is_json, read_json
from collab_core.tables.sources.sheet import Sheet, check_size
from collab_core.tables.sources.unpacking import read_unpacked
from collab_core.tables.sources.workbooks import read_workbook


def read_sheet(path: Path, options: ReadOptions, wanted: Collection[str]) -> Sheet:
    """`wanted` holds the folded names of columns that the header should have."""
    content = read_unpacked(path)
    try:
        match recognise(path, content):
            case None:
                sheet = _read_text(path, content, options, wanted)
            case Format.PARQUET:
                sheet = _read_parquet(path, content)
            case Format.WORKBOOK:
                sheet = read_workbook(path, content, options, wanted)
            case statistical:
                with needs_extra("statfiles", f"{path} is a Stata, SPSS or SAS file. Reading it"):
                    from collab_core.tables.sources.statfiles import read_statfile

                sheet = read_statfile(path, content, statistical, options.encoding)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise unreadable(path, error) from None
    if sheet.frame.is_empty():
        raise InputError(f"{path} has no rows. Export the table with its header and its rows.")
    return sheet


def _read_parquet(path: Path, content: bytes) -> Sheet:
    lazy = pl.scan_parquet(content)
    check_size(str(path), lazy.select(pl.len()).collect().item(), len(lazy.collect_schema()))
    return Sheet(lazy.collect())


def _read_text(path: Path, content: bytes, options: ReadOptions, wanted: Collection[str]) -> Sheet:
    text, encoding = decode(path, content, options.encoding)
    sheet = read_json(path, text) if is_json(text) else read_delimited(path, text, options, wanted)
    sheet.encoding = encoding
    if encoding == GUESSED_ENCODING and not options.encoding:
        note = f"{path} is not UTF-8, and is read as windows-1252. If it is not, set --encoding."
        sheet.notes.insert(0, note)
    return sheet
