"""One site: a query in, a reply out. Every transport answers through this class.

Invariants:
- a row leaves only in reply to a Sample, only if the owner shares rows, and within their cap;
- a sum leaves only if the owner shares summaries, and is over a block of rows or more;
- a request is checked against the caps and recorded in one step, before any row is read.
"""

import hashlib
import re
import threading
from dataclasses import replace

import numpy as np

from collab_core.base.errors import InputError, Reason, RefusalError
from collab_core.data.bitsets import bitset_of, mask_of
from collab_core.data.rows import Ints, Rows
from collab_core.models.model import Model
from collab_core.protocol.description import Description, FreshStream, Limits
from collab_core.protocol.metrics import Tally
from collab_core.protocol.policy import Policy, Share
from collab_core.protocol.queries import (
    Counts,
    Query,
    RangeQuery,
    Reply,
    RunUsage,
    Sample,
    Score,
    Sum,
    SumDerivatives,
    SumHeldOut,
    Summary,
    SumMoments,
    Usage,
)
from collab_core.protocol.sums.logistic import derivatives_at, held_out_at
from collab_core.protocol.sums.moments import moments_of
from collab_core.site.ledger import Action, Entry, Ledger
from collab_core.site.streams import Stream

REVISION = 1
_SCORED_AT_ONCE = 8192
_RUN_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")


class Player:
    """`who` names the caller, for the ledger."""

    def __init__(
        self, name: str, stream: Stream, policy: Policy, ledger: Ledger | None = None
    ) -> None:
        self.policy = policy
        self._stream = stream
        self._ledger = ledger or Ledger()
        self._ledger_lock = threading.Lock()
        self._last_checked = ""  # a test asks about one model many times
        self._fresh_id = None if stream.size is None else f"{stream.stream_id}-fresh"
        self._site = Description(
            name=name,
            stream_id=stream.stream_id,
            columns=stream.columns,
            label=stream.label,
            classes=stream.classes,
            rows=stream.size,
            block=policy.min_batch,
            share=policy.share,
            traits=stream.traits,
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

    def answer(self, query: Query, who: str = "") -> Reply:
        match query:
            case Sample():
                return self.sample(query, who)
            case Score():
                return self.score(query, who)
            case Usage():
                return self.usage(query)
            case _:
                return self.summarise(query, who)

    def sample(self, query: Sample, who: str = "") -> Rows:
        self._require(Share.ROWS, "releases no rows")
        self._check_range(query)
        return self._stream.read(self._admit(query, Action.SAMPLE, who)).compact()

    def score(self, query: Score, who: str = "") -> Counts:
        self._check_range(query)
        model, classes = query.model, self._site.classes
        self._check_model(model)
        action = Action.CERTIFY if query.certifying else Action.SCORE
        places = self._admit(query, action, who, model.sha256, _digest(query.positive))
        seen, wrong = np.zeros((2, len(classes)), dtype=np.int64)
        positive, false_alarms = model.class_code(query.positive), 0
        for offset in range(0, len(places), _SCORED_AT_ONCE):
            rows = self._stream.read(places[offset : offset + _SCORED_AT_ONCE])
            predicted = model.predict(rows.features).codes
            truth, mistaken = (
                rows.labels.codes_in(classes),
                predicted != model.class_codes(rows.labels),
            )
            seen += np.bincount(truth, minlength=len(classes))
            wrong += np.bincount(truth[mistaken], minlength=len(classes))
            false_alarms += int(np.count_nonzero(predicted[mistaken] == positive))
        by_class = {classes[c]: Tally(int(wrong[c]), int(seen[c])) for c in seen.nonzero()[0]}
        return Counts(by_class, None if query.positive is None else false_alarms)

    def summarise(self, query: Sum, who: str = "") -> Summary:
        self._require(Share.SUMMARIES, "answers with no sums")
        self._check_range(query)
        if isinstance(query, SumMoments):
            places = self._admit(query, Action.SUM, who, detail=f"moments {query.caseless}")
            return moments_of(self._stream.read(places), self._site.block, caseless=query.caseless)
        point = query.point
        self._check_model(point.model)
        if isinstance(query, SumDerivatives):
            places = self._admit(query, Action.SUM, who, point.sha256, "derivatives")
            return derivatives_at(point, self._stream.read(places), self._site.block)
        assert isinstance(query, SumHeldOut)
        detail = f"held out {_digest((query.positive, query.covariance.tobytes()))}"
        places = self._admit(query, Action.SUM, who, point.sha256, detail)
        return held_out_at(
            point, query.covariance, self._stream.read(places), query.positive, self._site.block
        )

    def usage(self, query: Usage) -> RunUsage:
        with self._ledger_lock:
            return self._ledger.usage(query.run_id)

    def _require(self, share: Share, otherwise: str) -> None:
        if self.policy.share is not share:
            raise RefusalError(
                Reason.NOT_ALLOWED,
                f"This site shares {self.policy.share} and {otherwise}. "
                "Only its owner can change that, with --share.",
            )

    def _admit(
        self, query: RangeQuery, action: Action, who: str, model: str = "", detail: str = ""
    ) -> range | Ints:
        """Record the request, and give the rows that answer it."""
        entry = Entry(query.run_id, action, query.span, model, query.stream_id, who, detail)
        with self._ledger_lock:
            if query.stream_id == self._fresh_id:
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

    def _check_model(self, model: Model) -> None:
        if model.sha256 != self._last_checked:
            model.check_columns(self._site.columns)
            self._last_checked = model.sha256

    def _check_range(self, query: RangeQuery) -> None:
        site, start, stop = self._site, query.span.start, query.span.stop
        if not _RUN_ID.fullmatch(query.run_id):
            raise InputError("Bad run id. Use 1 to 64 letters, digits, hyphens and underscores.")
        if query.stream_id not in (site.stream_id, self._fresh_id):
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


def _digest(value: object) -> str:
    return "" if value is None else hashlib.sha256(repr(value).encode()).hexdigest()[:16]
