"""A CSV or Parquet file as a frame of named cells."""

import csv
import gzip
import io
import zlib
from collections import Counter
from pathlib import Path

import polars as pl

from collab_core._errors import InputError, listing

_SEPARATORS = ",;\t"


def read_frame(path: Path) -> tuple[pl.DataFrame, list[int]]:
    """The cells, and the lines of empty rows that were skipped between others.

    A CSV's cells come as text; a Parquet file's keep their types.
    """
    content = _read_bytes(path)
    try:
        is_parquet = content[:4] == b"PAR1"
        frame, skipped = (pl.read_parquet(content), []) if is_parquet else _read_csv(path, content)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path} cannot be read: {cause}. Export the table again.") from None
    if frame.is_empty():
        raise InputError(f"{path} has no rows. Export the table with its header and its rows.")
    return frame, skipped


def _read_bytes(path: Path) -> bytes:
    try:
        content = path.read_bytes()
        return gzip.decompress(content) if content[:2] == b"\x1f\x8b" else content
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path} is a damaged gzip file. Copy or export it again.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def _read_csv(path: Path, content: bytes) -> tuple[pl.DataFrame, list[int]]:
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text or Parquet. Save it as CSV in UTF-8.")
    if not text.strip():
        return pl.DataFrame(), []
    first_line = text.lstrip().partition("\n")[0]
    separator = max(_SEPARATORS, key=lambda s: len(next(csv.reader([first_line], delimiter=s))))
    # polars pads a short row and reports no line numbers, so the csv module checks the shape.
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    checked = io.StringIO()
    writer = csv.writer(checked, lineterminator="\n")
    header: list[str] = []
    empty_lines, last_line = [], 0
    try:
        for cells in reader:
            if not "".join(cells).strip() and not len(cells) == len(header) == 1:
                # An empty row. In a table of one column, though, "" is a missing cell.
                empty_lines += [reader.line_num] if header else []
            elif not header:
                header = _check_header(path, [cell.strip() for cell in cells])
            elif len(cells) == len(header):
                writer.writerow(cells)
                last_line = reader.line_num
            else:
                raise InputError(
                    f"{path}, line {reader.line_num}: {len(cells)} cell(s), where the header has "
                    f"{len(header)}. Start the file with its header, and give every row a cell "
                    "for each column."
                )
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}. Check its quotes.") from None
    if not checked.tell():
        return pl.DataFrame(), []
    schema = dict.fromkeys(header, pl.String)
    frame = pl.read_csv(checked.getvalue().encode(), has_header=False, schema=schema)
    return frame, [line for line in empty_lines if line < last_line]


def _check_header(path: Path, names: list[str]) -> list[str]:
    if "" in names:
        raise InputError(
            f"{path}: column {names.index('') + 1} has no name. Start the file with a header that "
            "names every column, and leave out any row index."
        )
    if repeated := [repr(name) for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"{path}: more than one column is named {listing(repeated)}. "
            "Start the file with a header that gives each column its own name."
        )
    return names
