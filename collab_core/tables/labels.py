"""A table's labels, and signs that some of its classes are no classes."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from unicodedata import normalize

import numpy as np
import polars as pl

from collab_core.base.errors import InputError, listing
from collab_core.data.formats import ColumnFormat
from collab_core.data.rows import MAX_CLASSES, MISSING_CODE, Bools, Coded
from collab_core.data.traits import Caveat
from collab_core.tables.cells.cells import Cells, coded
from collab_core.tables.cells.markers import marked_by
from collab_core.tables.codebook.breaches import Breaches

_MANY_NUMBERS, _TOO_MANY_NUMBERS = 50, 100  # whole numbers as classes, for a warning and a refusal
_ROWS_A_CLASS = 25  # with so many, a class of one row is odd
CODE_FOR_A_GAP = (
    r"(?i)^(unk|unkn|unknown|\\n|missing|nil|n\.a\.?|n/k|nk|tbd|pending|<na>|\(blank\)|\(null\)"
    r"|not (known|recorded|available|applicable|stated|done|assessed)|#[a-z/0]+[!?]"
    r"|[-_.*?\u2013\u2014]+|\.[a-z]|-9+|9{2,})$"
)


@dataclass(frozen=True)
class Labels:
    """Each row's class, and the rows that each caveat is about."""

    classes: Coded
    caveats: dict[Caveat, Bools]


def label_text(cells: Cells, name: str, *, keep_na: bool) -> pl.Series:
    # 1, 1.0 and 1,0 are one class, whichever way a site's export spells it.
    text = cells.words(cells.text(name, keep_na=keep_na))
    text = text.str.replace(r"^(-?\d+)(\.0*|,00?)$", "${1}")
    if cells.separator == ";" and not cells.classic:
        return text.str.replace(r"^(-?\d+),(\d+)$", "${1}.${2}")
    if cells.separator == ";" and text.drop_nulls().str.contains(r"^-?\d+(,\d+)?$").all():
        text = text.str.replace(",", ".")
    return text


def read_labels(
    cells: Cells,
    name: str,
    stated: ColumnFormat,
    breaches: Breaches,
    *,
    keep_na: bool,
    on_demand: bool,
) -> Labels:
    raw, caveats = cells.raw_text(name), {}
    marked = {marker: marked_by(marker, raw) for marker in cells.markers.own_in(name)}
    if stated.categories:
        classes = breaches.categories(cells, name, stated, keeps_others=not on_demand)
    else:
        text = label_text(cells, name, keep_na=keep_na)
        for rows in marked.values():
            text = text.set(rows, None)
        classes = coded(text)
        _require_classes(cells, name, text, classes)
        caveats = _doubtful_classes(cells, name, classes)
    unlabelled, lost = classes.codes == MISSING_CODE, np.zeros(len(raw), dtype=bool)
    for marker, rows in marked.items():
        # A marker for the label itself is meant. One for all columns may not be.
        if not marker.column and (hit := rows.to_numpy() & unlabelled).any():
            lost |= hit
            cells.warn(
                f"{cells.source}: --missing {marker.text!r} removes the class {marker.text!r} from "
                f"the label {name!r}: {hit.sum():,} row(s) are set aside. If it is meant for one "
                f"column, write --missing {shlex.quote(f'COLUMN={marker.text}')}."
            )
    return Labels(
        classes, {Caveat.NO_LABEL: unlabelled & ~lost, Caveat.MARKED_LABEL: lost} | caveats
    )


def _require_classes(cells: Cells, name: str, text: pl.Series, classes: Coded) -> None:
    count = len(classes.levels)
    are_numbers = count > _MANY_NUMBERS and 10 * _numbers_among(classes.levels) > 9 * count
    if are_numbers and (count > _TOO_MANY_NUMBERS or text.str.contains(r"\d[.,]\d").any()):
        raise InputError(
            f"{cells.source}: the label {name!r} holds {count:,} different numbers. To predict a "
            "number, add --outcome number. If they are codes of classes, list them in a --codebook."
        )
    if count > MAX_CLASSES:
        raise InputError(
            f"{cells.source}: column {name!r} has {count:,} values, and the limit "
            f"is {MAX_CLASSES:,}. Choose a --label that holds classes, or add --outcome number."
        )
    if are_numbers:
        cells.warn(
            f"{cells.source}: {name!r} holds {count} different numbers, and each "
            "is a class. If it is a measurement, add --outcome number."
        )


def _numbers_among(levels: Sequence[str]) -> int:
    return int(
        pl.Series(levels, dtype=pl.String).str.contains(r"^[-+$\s]*[\d.,]+([eE][-+]?\d+)?$").sum()
    )


def _doubtful_classes(cells: Cells, name: str, classes: Coded) -> dict[Caveat, Bools]:
    levels, counts, caveats = classes.levels, classes.counts(), {}
    is_code = pl.Series(levels, dtype=pl.String).str.contains(CODE_FOR_A_GAP).to_numpy()
    # Beside one other class, such as + and -, it is a class too.
    if 0 < is_code.sum() < len(levels) - 1 < _MANY_NUMBERS:
        codes = np.flatnonzero(is_code)
        caveats[Caveat.CODE_AS_CLASS] = np.isin(classes.codes, codes)
        found = listing(f"{levels[i]!r} in {counts[i]:,} row(s)" for i in codes)
        cells.warn(
            f"{cells.source}: the label is {found}, which is read as a class. If it marks a gap, "
            "add --missing "
            f"{shlex.quote(f'{name}={levels[codes[0]]}')}."
        )
    if twins := sorted(map(repr, set(levels) - set(classes.respelled().levels))):
        cells.warn(
            f"{cells.source}: {listing(twins)} and another class differ only in letter case. A run "
            "takes them as one class, unless it has --match-case."
        )
    plain = Counter(
        re.sub(r"\W", "", normalize("NFKC", level)).casefold()
        for level in classes.respelled().levels
    )
    if near := [
        repr(word)
        for word, count in plain.items()
        if count > 1 and word.isalpha() and len(word) > 2
    ]:
        cells.warn(
            f"{cells.source}: several classes differ from {listing(near)} only in punctuation or "
            "width. If they are one, join them in a --codebook."
        )
    last = int(classes.codes[-1])
    if last != MISSING_CODE and counts[last] == 1 and len(classes) > _ROWS_A_CLASS * len(levels):
        cells.warn(
            f"{cells.source}: only the last row has the class {levels[last]!r}. If it "
            "is a total, or was cut short, remove it."
        )
    return caveats
