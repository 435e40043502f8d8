"""One site: a request in, a reply out. Every transport answers through `Player.answer`.

Invariants:
- a request is checked against the policy and recorded in one step, before its reply leaves;
- every sum leaves through `Release`;
- a row leaves only in reply to a Sample, only if the owner shares rows, and within their cap;
- with a privacy budget, all that leaves without noise follows from the layout and the ledger.
"""

import re
import threading
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from collab_core.base.errors import InputError, Reason, RefusalError
from collab_core.data.bitsets import bitset_of, mask_of
from collab_core.data.layout import Layout
from collab_core.data.letter_case import LetterCase
from collab_core.data.rows import Kind
from collab_core.data.traits import told_under_noise
from collab_core.protocol.description import FRESH, UNSPENT, Description, FreshStream, Limits
from collab_core.protocol.labels import AskLabels
from collab_core.protocol.policy import Policy, ShareLevel
from collab_core.protocol.queries import Query, Request
from collab_core.protocol.sums import Sum
from collab_core.protocol.usage import AboutRun, Action, Finish, Join, RunUsage
from collab_core.site.labels.book import LabelBook
from collab_core.site.labels.desk import LabelDesk
from collab_core.site.ledger import Entry, Ledger
from collab_core.site.release.noise import Noise, SystemNoise
from collab_core.site.release.release import Release
from collab_core.site.streams import Stream

if TYPE_CHECKING:
    from collab_core.site.release.masks import Masks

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
        labels: LabelBook | None = None,
        masks: "Masks | None" = None,
        noise: Noise | None = None,
    ) -> None:
        """`labels` are on demand, and the stream's. Only a simulation gives its own `noise`."""
        self.policy = policy
        self._stream = stream
        self._ledger = ledger or Ledger()
        self._ledger_lock = threading.Lock()
        self._release = Release(name, stream, policy, self._ledger, noise or SystemNoise(), masks)
        self._budget = self._release.budget
        self._desk = labels and LabelDesk(stream, labels, self._ledger, policy.min_batch)
        caveats = {c: n if n >= policy.min_batch else 0 for c, n in stream.traits.caveats.items()}
        if self._budget:
            caveats = told_under_noise(caveats)
        self._site = Description(
            name=name,
            stream_id=stream.stream_id,
            columns=stream.columns,
            label=stream.label,
            outcome=stream.outcome,
            rows=stream.size,
            block=policy.min_batch,
            share=policy.share,
            traits=replace(stream.traits, caveats=caveats),
            peering=masks.peering if masks else None,
            on_demand=labels is not None,
        )
        self._columns = {case: case.columns(stream.columns) for case in LetterCase}
        if policy.share is not ShareLevel.ROWS:
            layout, outcome = stream.offer(policy.min_batch)
            self._site = replace(self._site, layout=layout, outcome=outcome)
        elif Kind.CATEGORICAL in stream.columns.values():  # so that a misspelt one costs no row
            levels = stream.offer(policy.min_batch)[0].levels
            self._site = replace(self._site, layout=Layout(levels=levels))

    @property
    def description(self) -> Description:
        policy, ledger, fresh = self.policy, self._ledger, None
        limits = Limits(max_message_bytes=policy.max_message_bytes)
        with self._ledger_lock:
            if policy.max_queries is not None:
                limits = replace(limits, queries_left=max(0, policy.max_queries - ledger.queries))
            if policy.max_released is not None:
                room = max(0, policy.max_released - ledger.released_count)
                released = mask_of(ledger.released, ledger.released.bit_length())
                reusable = int((released & (np.cumsum(~released) <= room)).sum())
                limits = replace(limits, release_room=room, reusable=0 if self._desk else reusable)
            privacy = self._budget.privacy(self._size) if self._budget else None
            if self._size is not None:
                table = bitset_of(range(self._site.capacity))
                untouched, again = (
                    table & ~ledger.touched,
                    0 if self._desk else table & ledger.released,
                )
                counts = map(int.bit_count, (untouched, again))
                fresh = FreshStream(self._site.stream_id + FRESH, *counts)
        return replace(self._site, limits=limits, fresh=fresh, privacy=privacy)

    def answer(self, request: Request | AboutRun, caller: str = "") -> Any:
        """The reply to a request, or a RefusalError. The ledger records who the caller is."""
        if not _RUN_ID.fullmatch(request.run_id):
            raise InputError("Bad run id. Use 1 to 64 letters, digits, hyphens and underscores.")
        if isinstance(request, AboutRun):
            with self._ledger_lock:
                return self._about_run(request, caller)
        query = request.query
        self._check_share(query)
        self._check_range(request)
        for model in query.models():
            model.check_columns(self._columns[request.case])
        model_sha256, detail = request.fingerprint
        entry = Entry(
            request.run_id,
            query.action,
            request.span,
            model_sha256,
            request.stream_id,
            caller,
            detail,
        )
        with self._ledger_lock:
            self._ledger.require_unfinished(request.run_id)
            if isinstance(query, AskLabels) and self._desk:
                return self._desk.answer(entry, query, request.case)
            entry = self._admit(request, entry)
        if isinstance(query, Sum):
            return self._release.reply(entry, query, request.case)
        return self._stream.read(entry.rows).compact()

    @property
    def _size(self) -> int | None:
        """The rows that can be asked for, unless they are endless."""
        return None if self._site.rows is None else self._site.capacity

    def _about_run(self, request: AboutRun, caller: str) -> Any:
        if isinstance(request, Finish):
            return self._ledger.finish(request.run_id, caller)
        if isinstance(request, Join):
            self._ledger.require_unfinished(request.run_id)
            return self._release.run_key(request.run_id, caller)
        return self._usage(request.run_id)

    def _usage(self, run_id: str) -> RunUsage:
        return replace(
            self._ledger.usage(run_id),
            changed_labels=self._desk.changed_labels(run_id) if self._desk else 0,
            privacy=self._budget.used(self._size) if self._budget else None,
        )

    def _check_share(self, query: Query[Any]) -> None:
        share, problem = self.policy.share, None
        if isinstance(query, AskLabels):
            if not self._desk:
                raise InputError("This site has all its labels. Ask for none.")
            if query.model and (self._budget or share is ShareLevel.COUNTS):
                problem = "lets no model choose its rows"
        elif share not in query.levels:
            lacking = "answers with no such sum" if isinstance(query, Sum) else "releases no rows"
            problem = f"shares {share}, and {lacking}"
        if problem:
            raise RefusalError(
                Reason.NOT_ALLOWED,
                f"This site {problem}. Only its owner can change that, with --share.",
            )

    def _admit(self, request: Request, entry: Entry) -> Entry:
        """Record the request, with the rows that answer it, its cost and any stored reply."""
        ledger = self._ledger
        if not ledger.has(entry):
            self._check_queries()
        if first := ledger.first(entry):
            ledger.record(replace(entry, placed=first.placed))
            return first
        entry = self._placed(entry)
        self._check_released(entry)
        ledger.require_fresh(entry)
        if isinstance(request.query, Sum):
            entry = self._release.prepared(entry, request, request.query)
        ledger.record(entry)
        if self._budget:
            self._budget.enter(entry)
        return entry

    def _placed(self, entry: Entry) -> Entry:
        """With its rows, where those are not simply its positions."""
        site, ledger = self._site, self._ledger
        if self._desk:
            return self._desk.place(entry)
        if entry.stream_id == site.stream_id:
            return entry
        is_spent = self._budget.spent_rows(site.capacity) if self._budget else np.zeros(0, bool)
        spent = bitset_of(np.flatnonzero(is_spent))
        if entry.stream_id.endswith(UNSPENT):
            sources = [~spent]
        elif entry.action is Action.CERTIFY:
            sources = [~ledger.touched]
        else:  # rows that have already said the most, so that a fresh run uses up the fewest
            reused = ledger.touched & ~spent
            sources = [reused & ledger.released, reused & ~ledger.released, ~ledger.touched]
        return ledger.place(entry, site.capacity, site.block, sources)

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
            room = max(0, policy.max_released - self._ledger.released_count)
            if (bitset_of(entry.rows) & ~released).bit_count() > room:
                raise RefusalError(
                    Reason.RELEASE_LIMIT,
                    f"This site may release {policy.max_released:,} rows in all, and has {room:,} "
                    "left. Only its owner can raise --max-released.",
                )

    def _check_range(self, request: Request) -> None:
        site, start, stop = self._site, request.span.start, request.span.stop
        endings = [""] if self._size is None else ["", FRESH, *[UNSPENT] * (not self._desk)]
        if request.stream_id not in [site.stream_id + ending for ending in endings]:
            raise RefusalError(
                Reason.OTHER_STREAM,
                "The request is for another table or shuffle than this node serves. If the node "
                "was restarted with a new table or --state, start a new run.",
            )
        # On a roster, a site that lends no rows still adds its share of the noise.
        fewest = 0 if isinstance(request.query, Sum) and request.query.roster else 1
        is_within = 0 <= start <= stop - fewest and stop <= site.capacity
        if not is_within or start % site.block or stop % site.block:
            raise InputError(
                f"Rows {start} to {stop} are not a range of this site. Start and stop at "
                f"multiples of {site.block}, from 0 to {site.capacity}."
            )
