"""The floors of a validation, which is over test rows and so not over batches.

Invariant: the rows of any validation, and those by which two overlapping ones differ, have a floor
of the positive class and of the others.
"""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from collab_core.data.rows import Ints
from collab_core.protocol.queries import Request
from collab_core.protocol.sums.query import Summed
from collab_core.protocol.sums.validation import Validate, Validation
from collab_core.site.floors import SiteFloors
from collab_core.site.ledger import Entry
from collab_core.site.streams import Stream


class Validated:
    """The sets of rows that a site has validated a model on. `history` is its ledger's."""

    def __init__(self, stream: Stream, minimum: int, history: Iterable[Entry]) -> None:
        self._stream, self._minimum = stream, minimum
        self._sets: dict[bytes, Ints] = {}
        for entry in history:
            self.remember(entry)

    def decide(self, entry: Entry, request: Request) -> Entry:
        query, rows = request.query, np.sort(entry.rows)
        assert isinstance(query, Validate)
        parts, size = [rows], self._stream.size or math.inf
        for other in (other for other in self._sets.values() if np.isin(other, rows).any()):
            parts += [np.setdiff1d(rows, other), np.setdiff1d(other, rows)]
        is_allowed = all(
            part.max() < size and query.is_over_floor(self._stream.read(part), self._minimum)
            for part in parts
            if len(part)
        )
        return replace(entry, note={"validated": is_allowed})

    def remember(self, entry: Entry) -> None:
        if entry.note.get("validated"):
            rows = np.sort(entry.rows)
            self._sets[rows.tobytes()] = rows

    def reply(self, entry: Entry, request: Request) -> Summed[Validation]:
        span = len(request.span)
        if not entry.note["validated"]:
            return Summed(None, span, 0)
        floors = SiteFloors(self._minimum, self._stream.secret)
        return Summed(request.query.compute(self._stream.read(entry.rows), floors), span, span)
