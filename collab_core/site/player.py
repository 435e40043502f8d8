"""One site: a request in, a reply out. Every transport answers through `Player.answer`.

Invariants:
- a request is checked against the policy and recorded in one step, before any row is read;
- rows are read only in `_release`, so whatever is computed from them passes the floors there;
- a row leaves only in reply to a Sample, only if the owner shares rows, and within their cap;
- a sum leaves only if the owner shares summaries, and is over a block of rows or more.
"""

import operator
import re
import threading
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from collab_core.base.errors import InputError, Reason, RefusalError
from collab_core.data.bitsets import bitset_of, mask_of
from collab_core.data.rows import Ints
from collab_core.protocol.description import Description, FreshStream, Limits
from collab_core.protocol.policy import Policy, Share
from collab_core.protocol.queries import Query, Request
from collab_core.protocol.usage import Action, Usage
from collab_core.site.floors import BatchFloors
from collab_core.site.ledger import Entry, Ledger
from collab_core.site.streams import Stream

REVISION = 2
_RUN_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")


class Player:
    """A site's rows, with its owner's policy and its ledger: the answering side of the protocol."""

    def __init__(
        self, name: str, stream: Stream, policy: Policy, ledger: Ledger | None = None
    ) -> None:
        self.policy = policy
        self._stream = stream
        self._ledger = ledger or Ledger()
        self._ledger_lock = threading.Lock()
        self._last_checked = ""  # a test asks about one model many times
        self._fresh_id = None if stream.size is None else f"{stream.stream_id}-fresh"
        caveats = {c: n if n >= policy.min_batch else 0 for c, n in stream.traits.caveats.items()}
        self._site = Description(
            name=name,
            stream_id=stream.stream_id,
            columns=stream.columns,
            label=stream.label,
            classes=stream.classes,
            rows=stream.size,
            block=policy.min_batch,
            share=policy.share,
            traits=replace(stream.traits, caveats=caveats),
            revision=REVISION,
        )

    @property
    def description(self) -> Description:
        policy, ledger, fresh = self.policy, self._ledger, None
        limits = Limits(max_message_bytes=policy.max_message_bytes)
        with self._ledger_lock:
            if policy.max_queries is not None:
                limits = replace(limits, queries_left=max(0, policy.max_queries - ledger.queries))
            if policy.max_released is not None:
                room = max(0, policy.max_released - ledger.released.bit_count())
                released = mask_of(ledger.released, ledger.released.bit_length())
                reusable = int((released & (np.cumsum(~released) <= room)).sum())
                limits = replace(limits, release_room=room, reusable=reusable)
            if self._fresh_id:
                table = bitset_of(range(self._site.capacity))
                untouched, again = table & ~ledger.touched, table & ledger.released
                gone = ledger.touched >> (self._site.rows or 0)
                fresh = FreshStream(self._fresh_id, *map(int.bit_count, (untouched, again, gone)))
        return replace(self._site, limits=limits, fresh=fresh)

    def answer(self, request: Request | Usage, caller: str = "") -> Any:
        """The reply to a request, or a RefusalError. The ledger records who the caller is."""
        if isinstance(request, Usage):
            with self._ledger_lock:
                return self._ledger.usage(request.run_id)
        self._check_share(request.query)
        self._check_range(request)
        for model in request.query.models():
            if model.sha256 != self._last_checked:
                model.check_columns(self._site.columns)
                self._last_checked = model.sha256
        return self._release(request.query, self._admit(request, caller))

    def _release(self, query: Query[Any], positions: range | Ints) -> Any:
        """The one step from rows to what leaves the site."""
        step, floors = query.rows_at_once or len(positions), BatchFloors(self.policy.min_batch)
        parts = (self._stream.read(positions[i : i + step]) for i in range(0, len(positions), step))
        return reduce(operator.add, (query.compute(rows, floors) for rows in parts))

    def _check_share(self, query: Query[Any]) -> None:
        if query.share not in (None, self.policy.share):
            withheld = "releases no rows" if query.share is Share.ROWS else "answers with no sums"
            raise RefusalError(
                Reason.NOT_ALLOWED,
                f"This site shares {self.policy.share} and {withheld}. "
                "Only its owner can change that, with --share.",
            )

    def _admit(self, request: Request, caller: str) -> range | Ints:
        """Record the request, and give the positions of the rows that answer it."""
        action, (model, detail) = request.query.action, request.query.fingerprint
        entry = Entry(
            request.run_id, action, request.span, model, request.stream_id, caller, detail
        )
        with self._ledger_lock:
            if request.stream_id == self._fresh_id:
                entry = self._ledger.place(entry, self._site.capacity, self._site.block)
            if not self._ledger.has(entry):
                self._check_caps(entry)
                self._ledger.record(entry)
        return entry.rows

    def _check_caps(self, entry: Entry) -> None:
        policy, released = self.policy, self._ledger.released
        if policy.max_queries is not None and self._ledger.queries >= policy.max_queries:
            raise RefusalError(
                Reason.QUERY_LIMIT,
                f"This site has answered all {policy.max_queries:,} queries that its owner allows. "
                "Only they can raise --max-queries.",
            )
        if entry.action is Action.SAMPLE and policy.max_released is not None:
            room = max(0, policy.max_released - released.bit_count())
            if (bitset_of(entry.rows) & ~released).bit_count() > room:
                raise RefusalError(
                    Reason.RELEASE_LIMIT,
                    f"This site may release {policy.max_released:,} rows in all, and has {room:,} "
                    "left. Only its owner can raise --max-released.",
                )

    def _check_range(self, request: Request) -> None:
        site, start, stop = self._site, request.span.start, request.span.stop
        if not _RUN_ID.fullmatch(request.run_id):
            raise InputError("Bad run id. Use 1 to 64 letters, digits, hyphens and underscores.")
        if request.stream_id not in (site.stream_id, self._fresh_id):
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
