"""One site: a request in, a reply out. Every transport answers through `Player.answer`.

Invariants:
- a request is checked against the policy and recorded in one step, before its reply leaves;
- every reply comes from `_release`, and every sum through the site's floors or its budget;
- a row leaves only in reply to a Sample, only if the owner shares rows, and within their cap;
- with a privacy budget, nothing leaves that depends on a feature or a class and has no noise.
"""

import operator
import re
import threading
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from collab_core.base.errors import InputError, Reason, RefusalError
from collab_core.data.bitsets import bitset_of, mask_of
from collab_core.data.rows import Ints
from collab_core.protocol.description import REVISION, Description, FreshStream, Limits
from collab_core.protocol.labels import AskLabels
from collab_core.protocol.policy import DP_DELTA, Policy, Share
from collab_core.protocol.queries import Query, Request
from collab_core.protocol.sums.noisy import NoisyQuery
from collab_core.protocol.sums.query import SumQuery
from collab_core.protocol.sums.validation import Validate
from collab_core.protocol.usage import Action, Usage
from collab_core.site.batches import Batches
from collab_core.site.floors import SiteFloors
from collab_core.site.label_book import LabelBook
from collab_core.site.label_desk import LabelDesk
from collab_core.site.ledger import Entry, Ledger
from collab_core.site.streams import PublicStream, Stream
from collab_core.site.validated import Validated

if TYPE_CHECKING:
    from collab_core.site.budget import Budget

_NO_ROWS = np.zeros(0, dtype=np.int64)
_RUN_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")


class Player:
    """A site's rows, with its owner's policy and its ledger: the answering side of the protocol."""

    def __init__(
        self,
        name: str,
        stream: Stream,
        policy: Policy,
        ledger: Ledger | None = None,
        *,
        seeded: bool = False,
        labels: LabelBook | None = None,
    ) -> None:
        """Only a simulation's noise is `seeded`. `labels` are on demand, and the stream's."""
        self.policy = policy
        self._stream = stream
        self._ledger = ledger or Ledger()
        self._ledger_lock = threading.Lock()
        self._last_checked = ""  # a test asks about one model many times
        self._fresh_id = None if stream.size is None else f"{stream.stream_id}-fresh"
        self._batches: Batches | None = None
        self._budget = self._open_budget(seeded)
        self._validated = Validated(stream, policy.min_batch, self._ledger.history)
        self._desk = labels and LabelDesk(stream, labels, self._ledger, policy.min_batch)
        if policy.share.sums and not self._budget:
            self._batches = Batches(stream, policy.min_batch, self._ledger.history)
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
            batch=self._batches.size if self._batches else 0,
            privacy=self._budget.privacy if self._budget else None,
            on_demand=labels is not None,
        )

    def _open_budget(self, seeded: bool) -> "Budget | None":
        policy, stream, ledger = self.policy, self._stream, self._ledger
        if policy.dp_epsilon is None:
            return None
        from collab_core.site.budget import Budget
        from collab_core.site.noise import SeededNoise, SystemNoise

        assert isinstance(stream, PublicStream)
        noise = SeededNoise(stream.secret) if seeded else SystemNoise()
        kin = np.flatnonzero(mask_of(ledger.kin, ledger.kin.bit_length()))
        return Budget(
            stream, policy.dp_epsilon, policy.dp_delta or DP_DELTA, noise, ledger.history, kin
        )

    def described_to(self, revision: int) -> Description:
        """An older coordinator is told what makes it plan in whole batches."""
        site = self.description
        if revision < 2 and self._budget:
            raise RefusalError(
                Reason.NOT_ALLOWED,
                "This site adds noise to its counts, which this coordinator does not know of, so "
                "its certificate would be false. Upgrade collab-pac at the coordinator.",
            )
        if revision < 2 and self._desk:
            raise RefusalError(
                Reason.NOT_ALLOWED,
                "This site labels its rows on demand, which this coordinator cannot ask for. The "
                "labels so far are no fair sample. Upgrade collab-pac at the coordinator.",
            )
        if revision > 1 or not self._batches:
            return site
        if 2 * self._batches.older_block > site.capacity:
            return replace(site, share=Share.COUNTS)
        return replace(site, block=self._batches.older_block)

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
                limits = replace(limits, release_room=room, reusable=0 if self._desk else reusable)
            if self._fresh_id:
                table = bitset_of(range(self._site.capacity))
                untouched, again = (
                    table & ~ledger.touched,
                    0 if self._desk else table & ledger.released,
                )
                gone = ledger.touched >> (self._site.rows or 0)
                fresh = FreshStream(self._fresh_id, *map(int.bit_count, (untouched, again, gone)))
        return replace(self._site, limits=limits, fresh=fresh)

    def answer(self, request: Request | Usage, caller: str = "") -> Any:
        """The reply to a request, or a RefusalError. The ledger records who the caller is."""
        if isinstance(request, Usage):
            with self._ledger_lock:
                changed = self._desk.changed_labels(request.run_id) if self._desk else 0
                return replace(self._ledger.usage(request.run_id), changed_labels=changed)
        self._check_share(request.query)
        self._check_range(request)
        for model in request.query.models():
            if model.sha256 != self._last_checked:
                model.check_columns(self._site.columns)
                self._last_checked = model.sha256
        action, (model_sha256, detail) = request.query.action, request.query.fingerprint
        entry = Entry(
            request.run_id, action, request.span, model_sha256, request.stream_id, caller, detail
        )
        if isinstance(request.query, AskLabels) and self._desk:
            with self._ledger_lock:
                return self._desk.answer(entry, request.query)
        return self._release(request, self._admit(request, entry))

    def _release(self, request: Request, entry: Entry) -> Any:
        """The one step from rows to what leaves the site."""
        query, positions = request.query, entry.rows
        if guard := self._guard(query):
            with self._ledger_lock:
                return guard.reply(entry, request)
        step = query.rows_at_once or len(positions)
        parts = (self._stream.read(positions[i : i + step]) for i in range(0, len(positions), step))
        floors = SiteFloors(self.policy.min_batch, self._stream.secret)
        return reduce(operator.add, (query.compute(rows, floors) for rows in parts))

    def _guard(self, query: Query[Any]) -> "Budget | Batches | Validated | None":
        if isinstance(query, Validate):
            return self._validated
        return self._budget or (self._batches if isinstance(query, SumQuery) else None)

    def _check_share(self, query: Query[Any]) -> None:
        share, problem = self.policy.share, None
        if isinstance(query, AskLabels):
            if not self._desk:
                raise InputError("This site has all its labels. Ask for none.")
            if query.model and (self._budget or share is Share.COUNTS):
                problem = "lets no model choose its rows"
        elif isinstance(query, NoisyQuery) != bool(self._budget):
            problem = "answers only with noise" if self._budget else "has no privacy budget"
        elif isinstance(query, Validate) and share is Share.ROWS:
            pass  # it says less than the rows would
        elif query.share and not share.includes(query.share):
            problem = f"shares {share}, and " + (
                "releases no rows"
                if query.share is Share.ROWS
                else f"answers with no {query.share}"
            )
        if problem:
            raise RefusalError(
                Reason.NOT_ALLOWED,
                f"This site {problem}. Only its owner can change that, with --share or "
                "--dp-epsilon.",
            )

    def _admit(self, request: Request, entry: Entry) -> Entry:
        """Record the request, with the rows that answer it and what its guard allows."""
        ledger, guard = self._ledger, self._guard(request.query)
        with self._ledger_lock:
            if not ledger.has(entry):
                self._check_queries()
            if first := ledger.first(entry):
                ledger.record(replace(entry, placed=first.placed))
                return first
            if self._desk:
                entry = self._desk.place(entry)
            elif request.stream_id == self._fresh_id:
                entry = ledger.place(entry, self._site.capacity, self._site.block, *self._reuse())
            self._check_released(entry)
            entry = guard.decide(entry, request) if guard else entry
            ledger.record(entry)
            if guard:
                guard.remember(entry)
        return entry

    def _reuse(self) -> tuple[Ints, Ints]:
        """The touched rows that a fresh run should train on first, and those that it cannot."""
        if self._budget:
            return _NO_ROWS, np.arange(self._site.capacity)
        return (
            (self._batches.reusable, self._batches.spent) if self._batches else (_NO_ROWS, _NO_ROWS)
        )

    def _check_queries(self) -> None:
        policy = self.policy
        if policy.max_queries is not None and self._ledger.queries >= policy.max_queries:
            raise RefusalError(
                Reason.QUERY_LIMIT,
                f"This site has answered all {policy.max_queries:,} queries that its owner allows. "
                "Only they can raise --max-queries.",
            )

    def _check_released(self, entry: Entry) -> None:
        policy, released = self.policy, self._ledger.released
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
