"""Signs that new rows are not like those that a model was certified on."""

import math
import operator
import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from functools import reduce
from unicodedata import normalize

import numpy as np

from collab_core.base.errors import listing
from collab_core.base.spelling import fold
from collab_core.data.formats import Content
from collab_core.data.letter_case import LetterCase
from collab_core.data.moments import Moment
from collab_core.data.rows import MISSING_CODE, NOT_AVAILABLE, Bools, Coded, Floats
from collab_core.data.truths import SPELLINGS, are_truths, places_in
from collab_core.tables.codebook.breaches import value_text

_MANY_UNSEEN = 0.25
_RENAMED, _SEVERAL = 0.05, 3  # a value with such a share and count would have been seen in training
_MOST_NAMED, _CLOSE = 50, 0.8  # unknown values of a column, and how alike a misspelling is
_STEADY = 30  # cells, from which a spread is believed
_FAR, _MANY_FAR = 4, 0.25  # in spreads; no distribution has over a sixteenth of its cells so far
_OTHER_UNIT, _SHRUNK = 1.8, 5  # ratios of typical values


def drift(cells: Floats, usual: Sequence[Moment], content: Content | None) -> str | None:
    """How a column differs from each of these sites' training rows, and from all together."""
    cells = cells[~np.isnan(cells)]
    if not (len(cells) and usual):
        return None
    pooled = reduce(operator.add, usual)
    if not all(_differs(cells, known) for known in (pooled, *usual)):
        return None
    typical = float(np.median(cells))
    ends = (_rounded(pooled.mean + side * pooled.spread, content) for side in (-1, 1))
    seen = f"is typically {_rounded(typical, content)} here, and was mostly {' to '.join(ends)}"
    ratio = typical / pooled.mean if pooled.mean else 0
    if content is not Content.DATE and ratio > 0 and max(ratio, 1 / ratio) >= _OTHER_UNIT:
        return f"{seen} in training. It may be in another unit, or have drifted"
    return f"{seen} in training. It seems to have drifted"


def _differs(cells: Floats, known: Moment) -> bool:
    if not known.spread:
        return False
    # A median is never more than one spread from the mean, however skewed the column.
    noise = 3 * math.sqrt(1 / len(cells) + 1 / known.count)
    distances = (cells - known.mean) / known.spread
    if abs(np.median(distances)) > 1 + noise:
        return True
    if min(len(cells), known.count) < _STEADY:
        return False
    # A skewed column in a smaller unit stays within a spread of the mean.
    has_shrunk = (cells > 0).mean() > 0.5 and _SHRUNK * cells.mean() < known.mean
    if has_shrunk and _SHRUNK * cells.std() < known.spread and noise * known.spread < known.mean:
        return True
    return bool((abs(distances) > _FAR).mean() > _MANY_FAR)


def _rounded(value: float, content: Content | None) -> str:
    is_number = content in (None, Content.NUMBER)
    return value_text(float(f"{value:.4g}") if is_number else value, content)


def known_cells(cells: Coded, known: Sequence[str], case: LetterCase) -> Bools:
    return np.asarray(places_in([*map(case.key, known)], case.cells(cells)) != MISSING_CODE)


def near_spellings(
    cells: Coded, known: Sequence[str], case: LetterCase
) -> Iterator[tuple[int, str]]:
    """The first row of each unknown value that is nearly a known one, with that one."""

    def bare(text: str) -> str:
        return re.sub(r"[\W_]|[\u0300-\u036f]", "", normalize("NFKD", text)).casefold()

    spellings = [text for pair in SPELLINGS for text in pair] if are_truths(known) else []
    by_bare = {bare(level): level for level in [*spellings, *known]}
    unknown = np.flatnonzero((cells.codes != MISSING_CODE) & ~known_cells(cells, known, case))
    firsts = np.sort(unknown[np.unique(cells.codes[unknown], return_index=True)[1]])
    for row in firsts[:_MOST_NAMED].tolist():
        text = bare(cells.levels[cells.codes[row]])
        # Codes such as ward7 and ward8 differ on purpose.
        is_word = len(text) > 3 and text.isalpha()
        close = get_close_matches(text, by_bare, 1, _CLOSE) if is_word else []
        if text and (meant := by_bare.get(text) or (close and by_bare[close[0]])):
            yield row, str(meant)


def unknown_values(cells: Coded, known: Sequence[str], case: LetterCase) -> str | None:
    """A few new values are normal. Many, or a known one in another case, suggest a bad export."""
    folded = {fold(level) for level in known}
    expected = known_cells(cells, [*known, NOT_AVAILABLE, fold(NOT_AVAILABLE)], case)
    unseen = (cells.codes != MISSING_CODE) & ~expected
    counts = cells[unseen].compact().counts_by_level()
    strangers = sorted(counts, key=lambda v: (fold(v) not in folded, -counts[v]))
    if not strangers:
        return None
    is_common = counts[strangers[0]] >= max(_SEVERAL, _RENAMED * len(cells))
    if not (unseen.mean() > _MANY_UNSEEN or is_common or fold(strangers[0]) in folded):
        return None
    return (
        f"{unseen.mean():.0%} of the cells are values that the model does not know, such as "
        f"{strangers[0]!r}, and they count as missing. It knows {listing(map(repr, known), 5)}."
    )
