"""A table as it was read when ledgers had format 1, whose stream id hashes that reading."""

import numpy as np
import polars as pl

from collab_core.data.rows import MISSING_CODE, Features, Ints, Rows
from collab_core.tables.cells.cells import coded

_MISSING = ["", "N/A", "?", "NULL", "NAN"]
_BOOLEANS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}


def rows_as_first_read(frame: pl.DataFrame, label: str) -> tuple[Rows, Ints]:
    """The labelled rows, and their places in the table."""
    numbers, texts = {}, {}
    for column in frame:
        if column.name == label:
            continue
        numeric = column.dtype.is_numeric()
        cells = column.cast(pl.Float64).fill_nan(None) if numeric else _text(column, "NA")
        values = cells.cast(pl.Float64, strict=False)
        if 0 < (values.abs() < 1e100).sum() == cells.count():
            numbers[column.name] = values.to_numpy()
        else:
            texts[column.name] = coded(_text(column).replace(_BOOLEANS))
    labels = coded(_text(frame[label], "NA").str.replace(r"^(-?\d+)\.0*$", "${1}"))
    matrix = np.array(list(numbers.values())).reshape(len(numbers), frame.height).T
    kept = np.flatnonzero(labels.codes != MISSING_CODE)
    return Rows(Features(tuple(numbers), matrix, texts), labels)[kept], kept


def _text(column: pl.Series, *also_missing: str) -> pl.Series:
    text = column.cast(pl.String).str.strip_chars().str.normalize("NFC")
    missing = text.str.to_uppercase().is_in([*_MISSING, *also_missing])
    return text.set(missing.fill_null(False), None)
