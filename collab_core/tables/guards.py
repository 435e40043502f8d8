"""Signs that a column would name people, or that a table would mislead the certificate."""

import re

import polars as pl

_FEW = 20  # a column with no more values than this identifies nobody
_MANY_DUPLICATES = 0.1
_FREE_TEXT_WORDS = 6
_ID_NAME = re.compile(
    r"(^|[^a-z])(id|uid|uuid|guid|mrn|ssn|nhs|key|index|unnamed|phone|telephone|mobile|e-?mail"
    r"|surname|(first|last|full|given|family)[ _]?name|rowid|patid"
    r"|(patient|person|customer|client|subject|record|case|account|member|row|serial)"
    r"[ _.]?(id|no|nr|nbr|num|number|name))([^a-z]|$)|^name$"
)


def why_keep_back(name: str, cells: pl.Series) -> str | None:
    """`cells` are a column's values, as numbers or as text, without its gaps."""
    distinct = cells.n_unique()
    if distinct <= _FEW and (distinct < len(cells) or distinct < 10):
        return None
    words = re.sub(r"([a-z])([A-Z])", r"\1_\2", name).lower()
    named = bool(_ID_NAME.search(words)) and distinct > len(cells) / 20
    if cells.dtype == pl.String:
        if cells.unique().str.count_matches(r"\S+").to_numpy().mean() >= _FREE_TEXT_WORDS:
            return "free text" if distinct > len(cells) / 20 else None
        return "identifiers" if named or distinct > max(_FEW, len(cells) / 2) else None
    values = cells.to_numpy()
    if (values % 1).any():
        return None
    # Measurements would repeat if they were packed this closely.
    counts_rows = _FEW < distinct == len(cells) > (values.max() - values.min()) / 2
    return "identifiers" if named or counts_rows else None


def duplicates_warning(source: str, columns: list[pl.Series]) -> str | None:
    rows = len(columns[0])
    repeats = rows - pl.DataFrame(columns).n_unique()
    if repeats <= _MANY_DUPLICATES * rows:
        return None
    return (
        f"{source}: {repeats:,} of {rows:,} rows repeat another. If they are copies, remove them "
        "or set --id-column: the certificate holds only for independent rows."
    )
