"""Rows under the header that describe the columns: a survey's questions, or units."""

from collab_core.tables.cells.cells import Cells

_MOST = 3
_GLANCE, _FEWEST_BELOW = 200, 5
_WORD = r"\p{L}|^[%\p{Sc}]$"
_VALUE = r"^[-+<>(]?\p{Sc}?[.,]?\d[\d.,/:\s-]*([eE][-+]?\d+)?[%)]?$"


def caption_rows(cells: Cells) -> int:
    """How many of the first rows hold words where values belong, and nothing that recurs below."""
    if any(column.dtype.is_numeric() for column in cells.columns.values()):
        return 0
    found = 0
    while found < _MOST and _is_caption(cells, found):
        found += 1
    return found


def _is_caption(cells: Cells, row: int) -> bool:
    strange: set[str] = set()
    among_values = 0
    for name in cells.readable:
        text = cells.text(name)
        below = text[row + 1 :].drop_nulls()
        if len(text) <= row + _FEWEST_BELOW or (cell := text[row]) is None:
            continue
        if (below == cell).any():
            return False
        if len(glance := below[_MOST:].head(_GLANCE)) and glance.str.contains(_VALUE).all():
            as_series = text[row : row + 1]
            if as_series.str.contains(_VALUE).any() or not as_series.str.contains(_WORD).any():
                return False
            among_values += 1
            strange.add(cell)
        elif len(glance) > 2 * glance.n_unique():
            strange.add(cell)
    # One odd cell is a typing error, and one word in several cells is a code for a gap.
    return among_values > 0 and len(strange) > 1
