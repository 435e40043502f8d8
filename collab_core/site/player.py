"""One site: a request in, a reply out. Every transport answers through `Player.answer`.

Invariants:
- a request is checked against the policy and recorded in one step, before its reply leaves;
- every sum leaves through `Release`;
- a row leaves only in reply to a Sample, only if the owner shares rows, and within their cap;
- with a privacy budget, all that leaves without noise follows from the layout and the ledger.
"""

import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from collab_core.base.errors import InputError, Reason, RefusalError
from collab_core.data.bitsets import bitset_of, mask_of
from collab_core.data.letter_case import LetterCase
from collab_core.data.rows import Ints, Kind
from collab_core.data.site_input import SITE
from collab_core.data.traits import Caveat, told_under_noise
from collab_core.protocol.description import Description, Limits
from collab_core.protocol.labels import AskLabels, LabelQuery
from collab_core.protocol.policy import Policy, ShareLevel
from collab_core.protocol.queries import Request
from collab_core.protocol.sample import Sample
from collab_core.protocol.scope import Scope, Supply, Use, scope_of, table_of
from collab_core.protocol.sums import Sum
from collab_core.protocol.usage import AboutRun, Action, Finish, Join, RunUsage, Select
from collab_core.protocol.watch import Watch
from collab_core.protocol.weighing import Weigh
from collab_core.site.labels.book import LabelBook
from collab_core.site.labels.desk import LabelDesk
from collab_core.site.ledger import Entry, Ledger
from collab_core.site.placing import Placer
from collab_core.site.release.noise import Noise, SystemNoise
from collab_core.site.release.release import Release
from collab_core.site.selection import Selector
from collab_core.site.streams import Stream
from collab_core.site.watching import WatchDesk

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
        self._is_paused = False
        self._fits_columns: object = None  # the latest query that was found to
        self._release = Release(name, stream, policy, self._ledger, noise or SystemNoise(), masks)
        self._budget = self._release.budget
        self._selector = self._placer = self._watch_desk = None
        if (roll := stream.roll) is not None:
            self._selector = Selector(roll, self._ledger, self._budget)
            self._placer = Placer(self._selector, self._ledger, len(roll))
            self._watch_desk = WatchDesk(roll, self._ledger, self._budget, policy.min_batch)
        self._desk = labels and LabelDesk(
            stream, labels, self._ledger, self._selector, policy.min_batch
        )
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
        layout, outcome = stream.offer(policy.min_batch)
        self._site = replace(self._site, layout=layout)
        if policy.share is not ShareLevel.ROWS:  # which names even its rarest class
            self._site = replace(self._site, outcome=outcome)

    @property
    def description(self) -> Description:
        """As a run sees the site that is about all of its rows."""
        with self._ledger_lock:
            return self._described(Scope())

    def pause(self, *, is_paused: bool = True) -> None:
        """While it is paused, it adds nothing to its ledger, and asks its callers to wait."""
        with self._ledger_lock:
            self._is_paused = is_paused

    def note_bad_export(self, lost_columns: Iterable[str]) -> None:
        """Its descriptions will say that a later export was refused, and what that one lacked."""
        caveats = {**self._site.traits.caveats, Caveat.BAD_EXPORT: 0}
        traits = replace(self._site.traits, caveats=caveats)
        lost = tuple(sorted(self._site.columns.keys() & set(lost_columns)))
        self._site = replace(self._site, traits=traits, lost_columns=lost)

    def answer(self, request: Request | AboutRun, caller: str = "") -> Any:
        """The reply to a request, or a RefusalError. The ledger records who the caller is."""
        if not _RUN_ID.fullmatch(request.run_id):
            raise InputError("Bad run id. Use 1 to 64 letters, digits, hyphens and underscores.")
        if isinstance(request, AboutRun):
            with self._recording():
                return self._about_run(request, caller)
        query = request.query
        self._check_share(request)
        self._check_range(request)
        self._check_columns(request)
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
        with self._recording():
            self._ledger.require_unfinished(request.run_id)
            if isinstance(query, AskLabels) and self._desk:
                return self._desk.answer(entry, query, request.case)
            if isinstance(query, Weigh) and self._desk:
                return self._desk.weigh(entry, query, request.case, self._check_queries)
            entry = self._admit(request, entry)
        if isinstance(query, Sum):
            return self._release.reply(entry, query, request.case)
        assert isinstance(query, Sample)
        return query.reply(self._stream.read(entry.rows))

    @contextmanager
    def _recording(self) -> Iterator[None]:
        with self._ledger_lock:
            if self._is_paused:
                raise RefusalError(Reason.BUSY, "This node is taking up a new export. Ask again.")
            yield

    def _described(self, scope: Scope) -> Description:
        policy, ledger, site = self.policy, self._ledger, self._site
        limits = Limits(max_message_bytes=policy.max_message_bytes)
        if policy.max_queries is not None:
            limits = replace(limits, queries_left=max(0, policy.max_queries - ledger.queries))
        privacy = self._budget.privacy(self._usable) if self._budget else None
        site, reusable = replace(site, supply=Supply(scope)), ledger.released.bit_count()
        if self._selector:
            scope, rows = self._selector.pinned(scope, site.block)
            reusable = int(mask_of(ledger.released, self._stream.size or 0)[rows.spare].sum())
            site = replace(
                site,
                stream_id=scope.stream_id(site.stream_id),
                rows=scope.spare + len(rows.fair),
                stock=self._selector.stock(),
                supply=self._selector.supply(scope),
            )
            if privacy and self._budget and site.rows:
                of_stream = self._budget.privacy(np.append(rows.spare, rows.fair))
                privacy = replace(privacy, rho_left=of_stream.rho_left)
        if policy.max_released is not None:
            room = max(0, policy.max_released - ledger.released_count)
            limits = replace(limits, release_room=room, reusable=reusable)
        return replace(site, limits=limits, privacy=privacy)

    @property
    def _usable(self) -> Ints | None:
        """The rows that runs can ask for, unless they are endless."""
        return None if (roll := self._stream.roll) is None else np.flatnonzero(roll.is_usable)

    def _about_run(self, request: AboutRun, caller: str) -> Any:
        if isinstance(request, Select):
            return self._described(request.scope)
        if isinstance(request, Watch):
            return self._watching().agenda(request)
        if isinstance(request, Finish):
            return self._ledger.finish(request.run_id, caller)
        if isinstance(request, Join):
            self._ledger.require_unfinished(request.run_id)
            return self._release.run_key(request.run_id, caller)
        return self._usage(request.run_id)

    def _watching(self) -> WatchDesk:
        if self._watch_desk is None:
            raise InputError("This site is endless, and has no days or cohorts. Watch a table.")
        return self._watch_desk

    def _usage(self, run_id: str) -> RunUsage:
        usage = replace(
            self._ledger.usage(run_id),
            changed_labels=self._desk.changed_labels(run_id) if self._desk else 0,
            privacy=self._budget.used(self._usable) if self._budget else None,
        )
        if self._selector is None:
            return usage
        streams = [e.stream_id for e in self._ledger.entries_of(run_id) if e.action.touches]
        stock = replace(self._selector.stock(), cohorts=(), days={})
        return replace(usage, scope=scope_of(streams[-1]) if streams else None, stock=stock)

    def _check_columns(self, request: Request) -> None:
        query, case = asked = request.query, request.case
        if asked != self._fits_columns:  # a test asks the same at every look
            also = {SITE: Kind.CATEGORICAL} if isinstance(query, Sum) else {}
            for model in query.models():
                model.check_columns(self._columns[case] | also)
            self._fits_columns = asked

    def _check_share(self, request: Request) -> None:
        query, share, problem = request.query, self.policy.share, None
        if isinstance(query, LabelQuery):
            if not self._desk:
                raise InputError("This site has all its labels. Ask for none.")
            use = scope_of(request.stream_id).use
            signs_off = use is Use.SIGN_OFF
            if isinstance(query, Weigh) and use is Use.DRAFT:
                raise RefusalError(Reason.NOT_ALLOWED, "A draft certifies nothing. Start a run.")
            if query.models() and (self._budget or share is ShareLevel.COUNTS or signs_off):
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
        self._require_fresh(entry)
        if isinstance(request.query, Sum):
            entry = self._release.prepared(entry, request, request.query)
        ledger.record(entry)
        if self._budget:
            self._budget.enter(entry)
        if self._placer and entry.action is not Action.WATCH:
            self._placer.enter(entry)
        return entry

    def _placed(self, entry: Entry) -> Entry:
        """With its rows, where those are not simply its positions."""
        if entry.action is Action.WATCH:
            return self._watching().place(entry)
        labelled = self._desk.rows_for(entry) if self._desk else None
        if self._placer:
            return self._placer.place(entry, labelled)
        span = entry.span
        return (
            entry if labelled is None else replace(entry, placed=labelled[span.start : span.stop])
        )

    def _require_fresh(self, entry: Entry) -> None:
        self._ledger.require_fresh(entry)
        is_of_a_table = entry.action is Action.CERTIFY and self._selector
        if is_of_a_table and self._ledger.has_touched(entry):
            raise RefusalError(
                Reason.NOT_FRESH,
                "The rows that were labelled for this test have been touched since. Start again "
                "when no other run is going on.",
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
            room = max(0, policy.max_released - self._ledger.released_count)
            if (bitset_of(entry.rows) & ~released).bit_count() > room:
                raise RefusalError(
                    Reason.RELEASE_LIMIT,
                    f"This site may release {policy.max_released:,} rows in all, and has {room:,} "
                    "left. Only its owner can raise --max-released.",
                )

    def _check_range(self, request: Request) -> None:
        site, start, stop = self._site, request.span.start, request.span.stop
        if request.query.action is Action.WATCH:  # its desk knows each unit
            return
        if table_of(request.stream_id) != site.stream_id:
            raise RefusalError(
                Reason.OTHER_STREAM,
                "The request is for another table or shuffle than this node serves. If the node "
                "has taken up a changed table, or another --state, start a new run.",
            )
        scope = scope_of(request.stream_id)
        if site.on_demand and scope.is_split:
            raise InputError("This site labels on demand, and cannot split its rows by time.")
        # On a roster, a site that lends no rows still adds its share of the noise.
        fewest = 0 if isinstance(request.query, Sum) and request.query.roster else 1
        is_within = 0 <= start <= stop - fewest and stop <= site.capacity
        if not is_within or start % site.block or stop % site.block:
            raise InputError(
                f"Rows {start} to {stop} are not a range of this site. Start and stop at "
                f"multiples of {site.block}, from 0 to {site.capacity}."
            )
