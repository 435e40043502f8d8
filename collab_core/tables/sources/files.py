"""A file as a sheet of cells. Its content says which reader it goes to, not its name."""

from collections.abc import Collection
from functools import partial
from pathlib import Path

import polars as pl

from collab_core.base.errors import InputError
from collab_core.base.libraries import needs_extra
from collab_core.tables.options import ReadOptions
from collab_core.tables.sources.decoding import GUESSED_ENCODING, decode
from collab_core.tables.sources.delimited import read_delimited
from collab_core.tables.sources.file_types import Format, parquet_parts, recognise, unreadable
from collab_core.tables.sources.json_records import is_json, read_json
from collab_core.tables.sources.other_lines import without_other_lines
from collab_core.tables.sources.sheet import Sheet, check_size
from collab_core.tables.sources.unpacking import read_unpacked
from collab_core.tables.sources.workbooks import read_workbook


def read_sheet(path: Path, options: ReadOptions, wanted: Collection[str]) -> Sheet:
    """`wanted` holds the folded names of columns that the header should have."""
    content = b"" if path.is_dir() else read_unpacked(path)
    try:
        match Format.PARQUET if path.is_dir() else recognise(path, content):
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
    return without_other_lines(str(path), sheet)


def _read_parquet(path: Path, content: bytes) -> Sheet:
    """A folder of them, as Spark writes it, is one table."""
    if not (parts := parquet_parts(path) if path.is_dir() else content):
        raise InputError(f"{path} is a folder with no Parquet file in it. Give a table's own file.")
    scan = partial(pl.scan_parquet, parts, glob=False, hive_partitioning=path.is_dir() or None)
    # Spark's timestamps would be read as nanoseconds, which overflow outside 1677 to 2262.
    in_micros = {
        name: pl.Datetime("us", kind.time_zone)
        if isinstance(kind, pl.Datetime) and kind.time_unit == "ns"
        else kind
        for name, kind in scan().collect_schema().items()
    }
    lazy = scan(
        schema=in_micros, cast_options=pl.ScanCastOptions(datetime_cast="nanosecond-downcast")
    )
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
