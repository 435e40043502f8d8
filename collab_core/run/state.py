"""The coordinator's side of a run: its sites, its budget and its requests.

Every request for rows is made here and billed before it is sent, so the bill and the record of
touched rows cannot fall behind the nodes'.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, TypeVar

from collab_core.base.errors import PeerError
from collab_core.base.spelling import fold
from collab_core.data.rows import Rows
from collab_core.models.model import Model
from collab_core.protocol.description import Description
from collab_core.protocol.labels import AskLabels
from collab_core.protocol.metrics import Confusion
from collab_core.protocol.policy import Share
from collab_core.protocol.queries import Query, Request, Steps
from collab_core.protocol.sample import Sample
from collab_core.protocol.score import Counts, Score
from collab_core.protocol.sums.moments import Moments, SumMoments
from collab_core.protocol.sums.noisy import NoisyScore
from collab_core.protocol.sums.query import Summed, SumQuery
from collab_core.protocol.usage import Action, Bill, RunUsage, Usage
from collab_core.run.alignment import SchemaAlignment
from collab_core.run.billing import Billing
from collab_core.run.labelling import Labelling
from collab_core.run.listener import Progress
from collab_core.run.spreads import Spreads

QUERIES_TO_SUM = 300  # more than a round of fits from summaries asks of a site
_UNLIMITED = 10**18
_QUERIES_TO_TEST = 10
_Reply = TypeVar("_Reply")


class RunState:
    """A run so far: its sites, what it has touched at each, and the way to ask for more.

    `positive` is the class that per-class targets are about.
    """

    def __init__(
        self,
        sites: Sequence[Description],
        run_id: str,
        budget: int | None = None,
        observe: Callable[[Progress], None] = lambda _: None,
        alignment: SchemaAlignment | None = None,
        positive: str | None = None,
    ) -> None:
        self.alignment = alignment or SchemaAlignment(sites, exact=True)
        # In name order, so that the order in which nodes were given changes nothing.
        self.sites = {s.name: self.alignment.site(s) for s in sorted(sites, key=lambda s: s.name)}
        self.run_id = run_id
        self.budget = budget
        self.positive = None if positive is None else self.alignment.key(positive)
        self.round = 0
        self.round_trips = 0
        self.coverage: dict[str, Summed[Any]] = {}  # of each site's latest sum
        self.billing = Billing()
        self.labelling = Labelling(name for name, site in self.sites.items() if site.on_demand)
        self.classes_seen: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.suppressed: dict[str, set[str]] = {}  # columns, in each site's latest moments
        self.spreads = Spreads()
        self.partitions: tuple[Model, ...] = ()  # by whose groups every test is counted too
        self.subgroup_doubts: list[str] = []  # that those groups are the ones that were meant
        self._summed: defaultdict[str, set[range]] = defaultdict(set)  # spans that hold a batch
        self._observe = observe
        self._estimates: dict[str, float] = {}
        self._activity = "starting"
        self._capped_sums = [
            name
            for name, site in self.sites.items()
            if site.share.sums and site.limits.queries_left is not None
        ]

    @cached_property
    def classes(self) -> tuple[str, ...]:
        return tuple(sorted({label for site in self.sites.values() for label in site.classes}))

    @property
    def reference(self) -> str:
        """The class whose risk is meant: the positive one, or else the last."""
        return self.classes[-1] if self.positive is None else self.positive

    @property
    def spent(self) -> int:
        return self.billing.spent

    @property
    def budget_left(self) -> int:
        """Where labels are on demand, those that were asked for count in place of rows."""
        if self.budget is None:
            return _UNLIMITED
        footprints, progress = self.billing.footprints, self.labelling.progress
        free = sum(footprints[site].bill.total - its.asked for site, its in progress.items())
        return self.budget - self.spent + free

    def frontier(self, site: str) -> int:
        """The position from which this run has touched nothing."""
        return self.billing.footprints[site].touched.bit_length()

    def trained_to(self, site: str) -> int:
        """The position from which it has trained on nothing."""
        return self.billing.footprints[site].trained.bit_length()

    def fresh_rows(self, site: str) -> int:
        stop = self.sites[site].capacity - self.labelling.without_position(site)
        stop = self.labelled_to(site) if site in self.labelling.exhausted else stop
        return max(0, stop - self.frontier(site))

    def labelled_to(self, site: str) -> int:
        """The position from which people would have to be asked."""
        found = self.labelling.progress.get(site)
        return found.ready if found else self.sites[site].capacity

    def paid_for(self, site: str) -> int:
        """Untouched rows that take nothing from the budget, since people have labelled them."""
        return max(0, self.labelled_to(site) - self.frontier(site)) if site in self.labelling else 0

    def has_any(self, site: str, classes: Iterable[str]) -> bool:
        """Whether the site declares one of these classes, in any letter case."""
        return not set(map(fold, classes)).isdisjoint(map(fold, self.sites[site].classes))

    def lacks_positives(self, site: str) -> bool:
        return self.positive is not None and not self.has_any(site, [self.positive])

    def whole_blocks(self, site: str, rows: float) -> int:
        """Round down to the site's grid."""
        block = self.sites[site].block
        return max(0, int(rows) // block * block)

    def queries_left(self, site: str) -> int:
        declared = self.sites[site].limits.queries_left
        return _UNLIMITED if declared is None else declared - self.billing.queries[site]

    def may_steer(self, site: str) -> bool:
        """Whether the site has queries to spare, beyond those that its tests will need."""
        if self.sites[site].privacy:  # a row that is scored has then used its budget
            return False
        declared = self.sites[site].limits.queries_left
        return declared is None or self.queries_left(site) > min(_QUERIES_TO_TEST, declared // 2)

    @property
    def may_refit(self) -> bool:
        """A fit from summaries asks all its sites again, so the scarcest one decides."""
        asked = filter(self.trained_to, self._capped_sums)
        return all(self.queries_left(site) >= QUERIES_TO_SUM for site in asked)

    def lendable(self, name: str) -> int:
        """The position up to which the owner's caps let the site's rows be trained on."""
        site = self.sites[name]
        if site.share.sums and self.queries_left(name) < QUERIES_TO_SUM:
            return self.trained_to(name)
        if site.share.sums and site.privacy:
            return site.capacity
        if site.share is Share.COUNTS or not (self.may_steer(name) and self.may_refit):
            return self.trained_to(name)
        if site.share.sums or site.limits.release_room is None:
            return site.capacity
        reusable = site.limits.reusable
        if site.is_fresh:  # a test's rows were never released
            reusable = min(reusable, self.billing.first_test.get(name, reusable))
        return self.whole_blocks(name, reusable + site.limits.release_room)

    def bills(self) -> dict[str, Bill]:
        return {name: self.billing.bill(name) for name in self.sites}

    def report(self, activity: str, estimates: Mapping[str, float] | None = None) -> None:
        self._activity = activity
        self._estimates.update(estimates or {})
        self._observe(Progress(self.round, activity, self.bills(), dict(self._estimates)))

    def sample(self, spans: Mapping[str, range]) -> Steps[dict[str, Rows]]:
        """The rows at these positions, by site."""
        spans = yield from self.labelled(spans)
        replies = yield from self._send(spans, dict.fromkeys(spans, Sample()))
        drawn = {site: self.alignment.rows(site, rows) for site, rows in replies.items()}
        for site, rows in drawn.items():
            self.classes_seen[site].update(rows.labels.counts_by_level())
            self.spreads.add_rows(site, rows.features)
        self.report(self._activity)
        return drawn

    def score(
        self,
        spans: Mapping[str, range],
        models: Mapping[str, Model],
        *,
        certifying: bool = False,
        positive: str | None = None,
    ) -> Steps[dict[str, Confusion]]:
        """How each site's model does at these positions. `positive` is by default the run's."""
        nothing, spans = dict.fromkeys(spans, Confusion()), (yield from self.labelled(spans))
        queries = {
            site: self.test_query(site, models[site], certifying, positive) for site in spans
        }
        replies = yield from self._send(spans, queries)
        self.report(self._activity)
        return nothing | {
            site: query.confusion(replies[site].value, len(spans[site]))
            if isinstance(query, NoisyScore)
            else self._confusion(site, replies[site], query)
            for site, query in queries.items()
        }

    def test_query(
        self, site: str, model: Model, certifying: bool = True, positive: str | None = None
    ) -> Score | NoisyScore:
        """At a private site, a test spends all of its rows' budget, since they serve no other."""
        asked = certifying, self.positive if positive is None else positive, self.partitions
        if privacy := self.sites[site].privacy:
            return NoisyScore(model, 1, *asked).spending(privacy.dp_epsilon)
        return Score(model, *asked)

    def noise_margin(self, site: str) -> float:
        """The most rows that noise is likely to put into a subgroup in one test."""
        query = self.test_query(site, Model.constant(self.reference))
        return 12 * query.scale if isinstance(query, NoisyScore) else 0

    def sum_moments(self, spans: Mapping[str, range]) -> Steps[dict[str, Moments]]:
        replies = yield from self.sum(spans, dict.fromkeys(spans, SumMoments()))
        moments = {site: self.alignment.moments(site, reply) for site, reply in replies.items()}
        for site, reply in moments.items():
            self.spreads.add_sums(site, reply.numeric)
            self.suppressed[site] = set(reply.suppressed)
            self.classes_seen[site] |= Counter(reply.classes)
            if reply.summed < len(reply) or len(reply.classes) < len(self.sites[site].classes):
                self.suppressed[site].add(self.sites[site].label)
        self.report(self._activity)
        return moments

    def sum(
        self, spans: Mapping[str, range], queries: Mapping[str, SumQuery[_Reply]]
    ) -> Steps[dict[str, _Reply]]:
        """Each site's sum over its span. One whose floors let nothing be summed is left out."""
        spans = yield from self.labelled(spans)
        replies: dict[str, Summed[_Reply]] = yield from self._send(spans, queries)
        for site, reply in replies.items():
            if reply.value is None:
                self._check_still_summed(site, spans[site], queries[site])
            elif queries[site].action.trains:
                self._summed[site].add(spans[site])
        self.coverage |= {s: reply for s, reply in replies.items() if queries[s].action.trains}
        return {site: reply.value for site, reply in replies.items() if reply.value is not None}

    def ask_labels(self, queries: Mapping[str, AskLabels], rooms: Mapping[str, int]) -> Steps[None]:
        """One round of asking.

        `rooms` has the positions that each site may fill, with free labels too, and the rows that
        are about to be taken at other sites.
        """
        labelling, wave = self.labelling, []
        wanted = {site: query.doubted + query.following for site, query in queries.items()}
        if not queries:
            return
        # The rest of the budget may replace rows that turn out to be impossible.
        others = sum(rooms.values()) - sum(rooms[site] for site in queries)
        share = max(0, self.budget_left - others) / sum(wanted.values())
        before = dict(labelling.progress)
        for site, query in queries.items():
            start = before[site].ready
            asked = replace(
                query,
                most_labels=None if self.budget is None else int(share * wanted[site]),
                to_come=labelling.to_come(site, start + wanted[site]),
            )
            span = range(start, start + rooms[site])
            wave.append(
                (
                    site,
                    Request(
                        self.run_id, self.sites[site].stream_id, span, self.alignment.query(asked)
                    ),
                )
            )
        self.round_trips += 1
        labelling.enter(dict(zip(queries, (yield wave), strict=True)))
        for site in queries:
            then, now = before[site], labelling.progress[site]
            if now.ready < then.ready + wanted[site] and not queries[site].model:
                labelling.exhausted.add(site)
            if now.chosen > then.ready:
                self.billing.enter(self.round, site, Action.CHOOSE, range(then.ready, now.chosen))
            self.billing.enter_passed_over(self.round, site, now.passed_over - then.passed_over)

    def labelled(self, spans: Mapping[str, range]) -> Steps[dict[str, range]]:
        """The spans, once their rows have labels. Impossible rows may cut one short."""
        lacking = {site: span.stop - self.labelled_to(site) for site, span in spans.items()}
        asked = {
            s: AskLabels(n)
            for s, n in lacking.items()
            if n > 0 and s in self.labelling and s not in self.labelling.exhausted
        }
        others = {
            s: self.billing.cost(s, span) for s, span in spans.items() if s not in self.labelling
        }
        yield from self.ask_labels(asked, others | {site: lacking[site] for site in asked})
        cut = {
            s: span[: max(0, self.labelled_to(s) - span.start)] if s in self.labelling else span
            for s, span in spans.items()
        }
        return {site: span for site, span in cut.items() if span}

    def ask_usage(self, run_id: str | None = None) -> Steps[dict[str, RunUsage]]:
        """Each node's own count for this run, or for another."""
        query = Usage(run_id or self.run_id)
        self.round_trips += 1
        replies: Sequence[RunUsage] = yield [(site, query) for site in self.sites]
        return dict(zip(self.sites, replies, strict=True))

    def _send(
        self, spans: Mapping[str, range], queries: Mapping[str, Query[Any]]
    ) -> Steps[dict[str, Any]]:
        if not spans:
            return {}
        rows = (self.billing.cost(s, span) for s, span in spans.items() if s not in self.labelling)
        if sum(rows) > self.budget_left:
            raise RuntimeError("the algorithm asked for more rows than the budget allows")
        wave, as_sent = [], cache(self.alignment.query)
        for site, span in spans.items():
            self.billing.enter(self.round, site, queries[site].action, span)
            stream_id = self.sites[site].stream_id
            wave.append((site, Request(self.run_id, stream_id, span, as_sent(queries[site]))))
        self.round_trips += 1
        replies = dict(zip(spans, (yield wave), strict=True))
        for site, reply in replies.items():
            purpose = "train" if queries[site].action.trains else "test"
            self.billing.enter_bytes(self.round, site, purpose, reply.payload_bytes)
        return replies

    def _confusion(self, site: str, counts: Counts, query: Score) -> Confusion:
        by_class = self.alignment.by_class(counts.by_class)
        self.classes_seen[site].update({label: tally.rows for label, tally in by_class.items()})
        return (query.ignoring_case() if self.alignment.caseless else query).confusion(counts)

    def _check_still_summed(self, site: str, span: range, query: SumQuery[Any]) -> None:
        """Only a sum with equations can run out of room, and fits count on all the others."""
        if query.equations or not query.action.trains:
            return
        if any(span.start <= its.start and its.stop <= span.stop for its in self._summed[site]):
            raise PeerError(
                f"{site} no longer sums rows that it summed earlier in this run. Ask its owner "
                "whether its --min-batch or its ledger was changed, and start a new run."
            )
