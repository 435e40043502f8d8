"""CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable

# A signed number or word, such as -1 or +ve, can run nothing, and programs match on it.
_FORMULA = re.compile(r"\s*([=@]|[-+](?![\w.]*$|[\d.]+e[-+]\d+$))")


def as_text(cell: str) -> str:
    """With an apostrophe in front, if a spreadsheet would run it."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    guarded = ([as_text(c) if isinstance(c, str) else c for c in row] for row in rows)
    csv.writer(text, lineterminator="\n").writerows(guarded)
    return text.getvalue()
