"""Summing a statistic over any number of rows, within a bounded memory."""

from collections.abc import Callable

import numpy as np

from collab_core.data.rows import Ints, Rows
from collab_core.models.scored_rows import ScoredRows
from collab_core.protocol.statistics.statistic import Statistic

_MOST_ROWS_AT_ONCE = 8_192  # so few that products of whole numbers add up exactly in floating point
_CELLS_AT_ONCE, _CELLS_KEPT = 2**23, 2**26


class Summer:
    """Sums over one site's rows. A fit asks about the same rows often, so it keeps the latest."""

    def __init__(self, read: Callable[[Ints], Rows], *, steady: bool = False) -> None:
        self._read, self._steady = read, steady
        self._kept: dict[tuple[int, bytes], list[ScoredRows]] = {}

    def sum(self, statistic: Statistic, places: Ints) -> Ints:
        width = 1 + statistic.width
        step = max(1, min(_MOST_ROWS_AT_ONCE, _CELLS_AT_ONCE >> width.bit_length()))
        key, keeps = (step, places.tobytes()), len(places) * width <= _CELLS_KEPT
        # Taken out while in use, since another thread may be summing too.
        parts = self._kept.pop(key, None) or (
            ScoredRows(self._read(places[start : start + step]), steady=self._steady)
            for start in range(0, len(places), step)
        )
        cells, used = np.zeros(statistic.size, dtype=np.int64), []
        with np.errstate(all="ignore"):  # a warning would depend on the cells
            for part in parts:
                cells += statistic.compute(part)
                used += [part] * keeps
        self._kept = {key: used}
        return cells
