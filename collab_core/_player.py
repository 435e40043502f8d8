"""One site: a query in, a reply out. Every transport answers through this class.

Invariants:
- a row leaves only in reply to a Sample, and only if the owner shares rows;
- the ledger has recorded a request before its reply is returned.
"""

import re
import threading

import numpy as np

from collab_core._data import Rows
from collab_core._errors import InputError, Reason, RefusalError
from collab_core._ledger import Action, Entry, Ledger
from collab_core._queries import (
    Counts,
    Description,
    Query,
    Reply,
    RunUsage,
    Sample,
    Score,
    Share,
    Tally,
    Usage,
)
from collab_core._streams import Stream

BLOCK = 10
_SCORED_AT_ONCE = 8192
_RUN_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")


class Player:
    def __init__(
        self, name: str, stream: Stream, share: Share, ledger: Ledger | None = None
    ) -> None:
        self._stream = stream
        self._ledger = ledger or Ledger()
        self._ledger_lock = threading.Lock()
        self.description = Description(
            name=name,
            stream_id=stream.stream_id,
            columns=stream.columns,
            label=stream.label,
            classes=stream.classes,
            rows=stream.size,
            block=BLOCK,
            share=share,
        )

    def answer(self, query: Query) -> Reply:
        match query:
            case Sample():
                return self.sample(query)
            case Score():
                return self.score(query)
            case Usage():
                return self.usage(query)

    def sample(self, query: Sample) -> Rows:
        if self.description.share is not Share.ROWS:
            raise RefusalError(
                Reason.NOT_ALLOWED,
                f"This site shares {self.description.share} and releases no rows. "
                "Only its owner can change that, with --share.",
            )
        self._check_range(query)
        self._record(Entry(query.run_id, Action.SAMPLE, query.span))
        return self._stream.read(query.span).compact()

    def score(self, query: Score) -> Counts:
        self._check_range(query)
        query.model.check_columns(self.description.columns)
        action = Action.CERTIFY if query.certifying else Action.SCORE
        self._record(Entry(query.run_id, action, query.span, query.model.sha256))
        classes = self.description.classes
        seen, wrong = np.zeros((2, len(classes)), dtype=np.int64)
        for offset in range(0, len(query.span), _SCORED_AT_ONCE):
            rows = self._stream.read(query.span[offset : offset + _SCORED_AT_ONCE])
            truth = rows.labels.codes_in(classes)
            seen += np.bincount(truth, minlength=len(classes))
            wrong += np.bincount(truth[query.model.mistakes(rows)], minlength=len(classes))
        return Counts({classes[c]: Tally(int(wrong[c]), int(seen[c])) for c in seen.nonzero()[0]})

    def usage(self, query: Usage) -> RunUsage:
        with self._ledger_lock:
            return self._ledger.usage(query.run_id)

    def _record(self, entry: Entry) -> None:
        with self._ledger_lock:
            self._ledger.record(entry)

    def _check_range(self, query: Sample | Score) -> None:
        site, start, stop = self.description, query.span.start, query.span.stop
        if not _RUN_ID.fullmatch(query.run_id):
            raise InputError("Bad run id. Use 1 to 64 letters, digits, hyphens and underscores.")
        if query.stream_id != site.stream_id:
            raise RefusalError(
                Reason.OTHER_STREAM,
                "The request is for another table or shuffle than this node serves. If the node "
                "was restarted with a new table or --state, start a new run.",
            )
        if not 0 <= start < stop <= site.capacity or start % site.block or stop % site.block:
            raise InputError(
                f"Rows {start} to {stop} are not a range of this site. Start and stop at "
                f"multiples of {site.block}, from 0 to {site.capacity}."
            )
