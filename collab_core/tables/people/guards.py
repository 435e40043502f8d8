"""Signs that a column would name people, or that a table would mislead the certificate."""

import re

import numpy as np
import polars as pl

from collab_core.data.rows import Bools

FEW_VALUES = 20  # a column with no more values than this identifies nobody
_MANY_DUPLICATES = 0.1
_FREE_TEXT_WORDS = 6
_LONG_NUMBER, _NEARLY_ALL = 100_000, 0.98
_MEASURE_NAME = re.compile(
    r"\b(amount|price|cost|charges?|income|salary|revenue|sales|balance|total|count|population"
    r"|platelets?|time|timestamp|date|epoch|born)\b"
)
_ID_NAME = re.compile(
    r"(^|[^a-z])(id|uid|uuid|guid|mrn|ssn|nhs|key|index|unnamed|phone|telephone|mobile|e ?mail"
    r"|surname|(first|last|full|given|family)[ _]?name|rowid|patid"
    r"|(patient|person|customer|client|subject|record|case|account|member|row|serial)"
    r"[ _.]?(id|no|nr|nbr|num|number|name))([^a-z]|$)|^name$"
)


def name_words(name: str) -> str:
    """PatientID and patient_id are both "patient id"."""
    spaced = re.sub(r"([a-z])([A-Z])", r"\1 \2", name)
    return " ".join(re.findall(r"[^\W_]+|#", spaced.lower()))


def why_keep_back(name: str, cells: pl.Series) -> str | None:
    """`cells` are a column's values, as numbers or as text, without its gaps."""
    distinct = cells.n_unique()
    if distinct <= FEW_VALUES and (distinct < len(cells) or distinct < 10):
        return None
    words = name_words(name)
    named = bool(_ID_NAME.search(words)) and distinct > len(cells) / 20
    if cells.dtype == pl.String:
        if cells.unique().str.count_matches(r"\S+").to_numpy().mean() >= _FREE_TEXT_WORDS:
            return "free text" if distinct > len(cells) / 20 else None
        return "identifiers" if named or distinct > max(FEW_VALUES, len(cells) / 2) else None
    values = cells.to_numpy()
    if (values % 1).any():
        return None
    # Measurements would repeat if they were packed this closely.
    counts_rows = FEW_VALUES < distinct == len(cells) > (values.max() - values.min()) / 2
    unrepeated = distinct > max(FEW_VALUES, _NEARLY_ALL * len(cells))
    is_long = np.median(values) >= _LONG_NUMBER and not _MEASURE_NAME.search(words)
    is_serial = unrepeated and (is_long or words.endswith("id"))
    return "identifiers" if named or counts_rows or is_serial else None


def many_repeats(columns: list[pl.Series]) -> Bools | None:
    """The rows that repeat an earlier one, if there are enough to doubt that all are people."""
    frame = pl.DataFrame(columns)
    # Equal rows have equal hashes, which are quicker to count.
    if frame.height - frame.hash_rows().n_unique() <= _MANY_DUPLICATES * frame.height / 2:
        return None
    first = frame.select(pl.struct(pl.all()).is_first_distinct()).to_series()
    repeats = ~first.to_numpy()
    return repeats if repeats.mean() > _MANY_DUPLICATES else None
