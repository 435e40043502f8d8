"""Giving rows to a run's positions, when it first asks for each."""

from dataclasses import replace

import numpy as np

from collab_core.base.errors import Reason, RefusalError
from collab_core.data.rows import Ints
from collab_core.protocol.scope import Use, scope_of
from collab_core.protocol.usage import Action
from collab_core.site.ledger import Entry, Ledger
from collab_core.site.selection import Selector

_UNPLACED = -1


class Placer:
    """Keeps the queues of the latest stream that was asked about, until another run has asked."""

    def __init__(self, selector: Selector, ledger: Ledger, size: int) -> None:
        self._selector, self._ledger, self._size = selector, ledger, size
        self._of: tuple[str, str, int] | None = None
        self._places = np.zeros(0, dtype=np.int64)  # each position's row
        self._queues: list[Ints] = []  # the spare rows that have no position yet, and the others

    def place(self, entry: Entry, after_spare: Ints | None = None) -> Entry:
        """The entry with its rows. A label desk gives those of the positions `after_spare`."""
        _check_use(entry)
        if self._of != self._key(entry):
            self._start(entry)
        span, spare = entry.span, scope_of(entry.stream_id).spare
        rows, cut = self._places[span.start : span.stop].copy(), max(0, spare - span.start)
        if after_spare is not None:
            rows[cut:] = after_spare[max(0, span.start - spare) :][: len(rows[cut:])]
        parts = zip((rows[:cut], rows[cut:]), self._queues, strict=True)
        for part, queue in ((part, queue) for part, queue in parts if len(part)):
            lacking = part == _UNPLACED
            if (wanted := np.count_nonzero(lacking)) > len(queue):
                raise RefusalError(
                    Reason.NOT_FRESH,
                    "Another run has used this site's untouched rows since this one began. "
                    "Start again when that run has ended.",
                )
            part[lacking] = queue[:wanted]
        is_in_place = np.array_equal(rows, np.arange(span.start, span.stop))
        return entry if is_in_place else replace(entry, placed=rows)

    def enter(self, entry: Entry) -> None:
        """Once the ledger has an entry that `place` has just given."""
        span, places = entry.span, self._places
        cut = max(0, scope_of(entry.stream_id).spare - span.start)
        is_new = places[span.start : span.stop] == _UNPLACED
        taken = np.count_nonzero(is_new[:cut]), np.count_nonzero(is_new[cut:])
        self._queues = [queue[n:] for queue, n in zip(self._queues, taken, strict=True)]
        places[span.start : span.stop] = _as_array(entry.rows)
        self._of = self._key(entry)

    def _key(self, entry: Entry) -> tuple[str, str, int]:
        return entry.run_id, entry.stream_id, self._ledger.changes

    def _start(self, entry: Entry) -> None:
        self._places = np.full(self._size, _UNPLACED)
        for earlier in self._ledger.entries_of(entry.run_id):
            if earlier.action.is_query and earlier.stream_id == entry.stream_id:
                self._places[earlier.span.start : earlier.span.stop] = _as_array(earlier.rows)
        rows = self._selector.rows(scope_of(entry.stream_id))
        self._queues = [queue[~np.isin(queue, self._places)] for queue in (rows.spare, rows.fair)]
        self._of = self._key(entry)


def _as_array(rows: range | Ints) -> Ints:
    return np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows


def _check_use(entry: Entry) -> None:
    """The site itself keeps its reserve, and its later period, from being trained on."""
    scope, action, span = scope_of(entry.stream_id), entry.action, entry.span
    if action.trains and scope.use is Use.SIGN_OFF:
        problem = "a sign-off trains on nothing"
    elif action.trains and scope.is_split and span.stop > scope.spare:
        problem = "rows of the test period cannot train"
    elif action is Action.CERTIFY and scope.use is Use.DRAFT:
        problem = "a draft certifies nothing"
    elif action is Action.CERTIFY and span.start < scope.spare:
        problem = "spare rows cannot certify"
    else:
        return
    raise RefusalError(Reason.NOT_ALLOWED, f"At this site, {problem}. Start another kind of run.")
