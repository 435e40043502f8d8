"""The coordinator's side of a run: its sites, its budget and its requests.

Every request for rows is made here and entered in the books before it is sent, so the bill and
the record of touched rows cannot fall behind the nodes'.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from collab_core.base.errors import PeerError
from collab_core.base.spelling import fold
from collab_core.data.rows import Floats, Rows
from collab_core.models.model import Model
from collab_core.protocol.description import Description
from collab_core.protocol.metrics import Confusion, Tally
from collab_core.protocol.policy import Share
from collab_core.protocol.queries import (
    Bill,
    Counts,
    RunUsage,
    Sample,
    Score,
    Steps,
    Sum,
    SumDerivatives,
    SumHeldOut,
    SumMoments,
    Usage,
)
from collab_core.protocol.sums.logistic import Derivatives, HeldOut, Point
from collab_core.protocol.sums.moments import Moments
from collab_core.run.alignment import SchemaAlignment
from collab_core.run.billing import Billing
from collab_core.site.ledger import Action

QUERIES_TO_SUM = 300  # more than a round of fits from summaries asks of a site
_UNLIMITED = 10**18
_QUERIES_TO_TEST = 10


@dataclass(frozen=True)
class Progress:
    """What the run is doing. `estimates` are errors by site, for display only."""

    round: int
    activity: str
    bills: Mapping[str, Bill]
    estimates: Mapping[str, float]


def action_of(query: Sample | Score | Sum) -> Action:
    if isinstance(query, Score):
        return Action.CERTIFY if query.certifying else Action.SCORE
    return Action.SAMPLE if isinstance(query, Sample) else Action.SUM


class RunState:
    """`positive` is the class that per-class targets are about."""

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
        self.billing = Billing()
        self.classes_seen: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.suppressed: dict[str, frozenset[str]] = {}  # columns, in each site's latest moments
        self._observe = observe
        self._estimates: dict[str, float] = {}
        self._activity = "starting"
        self._capped_sums = [
            name
            for name, site in self.sites.items()
            if site.share is Share.SUMMARIES and site.limits.queries_left is not None
        ]

    @property
    def spent(self) -> int:
        return self.billing.spent

    @property
    def budget_left(self) -> int:
        return _UNLIMITED if self.budget is None else self.budget - self.spent

    def frontier(self, site: str) -> int:
        """The position from which this run has touched nothing."""
        return self.billing.footprints[site].touched.end

    def fresh_rows(self, site: str) -> int:
        return self.sites[site].capacity - self.frontier(site)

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
        return _UNLIMITED if declared is None else declared - self.billing.footprints[site].queries

    def may_steer(self, site: str) -> bool:
        """Whether the site has queries to spare, beyond those that its tests will need."""
        declared = self.sites[site].limits.queries_left
        return declared is None or self.queries_left(site) > min(_QUERIES_TO_TEST, declared // 2)

    @property
    def may_refit(self) -> bool:
        """A fit from summaries asks all its sites again, so the scarcest one decides."""
        footprints = self.billing.footprints
        asked = (site for site in self._capped_sums if footprints[site].trained.end)
        return all(self.queries_left(site) >= QUERIES_TO_SUM for site in asked)

    def lendable(self, name: str) -> int:
        """The position up to which the owner's caps let the site's rows be trained on."""
        site, footprint = self.sites[name], self.billing.footprints[name]
        if site.share is Share.SUMMARIES and self.queries_left(name) < QUERIES_TO_SUM:
            return footprint.trained.end
        if site.share is Share.COUNTS or not (self.may_steer(name) and self.may_refit):
            return footprint.trained.end
        if site.share is Share.SUMMARIES or site.limits.release_room is None:
            return site.capacity
        reusable = site.limits.reusable
        if site.is_fresh and footprint.first_test is not None:
            reusable = min(reusable, footprint.first_test)  # a test's rows were never released
        return self.whole_blocks(name, reusable + site.limits.release_room)

    def bills(self) -> dict[str, Bill]:
        return {name: self.billing.footprints[name].bill for name in self.sites}

    def report(self, activity: str, estimates: Mapping[str, float] | None = None) -> None:
        self._activity = activity
        self._estimates.update(estimates or {})
        self._observe(Progress(self.round, activity, self.bills(), dict(self._estimates)))

    def sample(self, spans: Mapping[str, range]) -> Steps[dict[str, Rows]]:
        replies = yield from self._ask({s: Sample(*self._range(s, spans)) for s in spans})
        drawn = {site: self.alignment.rows(site, rows) for site, rows in replies.items()}
        for site, rows in drawn.items():
            counts = zip(rows.labels.levels, rows.labels.counts().tolist(), strict=True)
            self.classes_seen[site].update(dict(counts))
        self.report(self._activity)
        return drawn

    def score(
        self, spans: Mapping[str, range], models: Mapping[str, Model], *, certifying: bool = False
    ) -> Steps[dict[str, Confusion]]:
        sent = {site: self.alignment.sendable(models[site]) for site in spans}
        replies = yield from self._ask(
            {s: Score(*self._range(s, spans), sent[s], certifying, self.positive) for s in spans}
        )
        self.report(self._activity)
        return {s: self._confusion(s, counts, sent[s].caseless) for s, counts in replies.items()}

    def sum_moments(self, spans: Mapping[str, range]) -> Steps[dict[str, Moments]]:
        caseless = self.alignment.caseless
        replies = yield from self._ask(
            {s: SumMoments(*self._range(s, spans), caseless) for s in spans}
        )
        moments = {site: self.alignment.moments(site, reply) for site, reply in replies.items()}
        self.suppressed |= {site: reply.suppressed for site, reply in moments.items()}
        for site in (site for site, reply in moments.items() if reply.summed < len(reply)):
            self.suppressed[site] |= {self.sites[site].label}
        self.report(self._activity)
        return moments

    def sum_derivatives(
        self, spans: Mapping[str, range], point: Point
    ) -> Steps[dict[str, Derivatives]]:
        point = replace(point, model=self.alignment.sendable(point.model))
        return self._ask({s: SumDerivatives(*self._range(s, spans), point) for s in spans})

    def sum_held_out(
        self, spans: Mapping[str, range], point: Point, covariance: Floats
    ) -> Steps[dict[str, HeldOut]]:
        point = replace(point, model=self.alignment.sendable(point.model))
        return self._ask(
            {s: SumHeldOut(*self._range(s, spans), point, covariance, self.positive) for s in spans}
        )

    def ask_usage(self, run_id: str | None = None) -> Steps[dict[str, RunUsage]]:
        """Each node's own count for this run, or for another."""
        query = Usage(run_id or self.run_id)
        replies: Sequence[RunUsage] = yield [(site, query) for site in self.sites]
        return dict(zip(self.sites, replies, strict=True))

    def _range(self, site: str, spans: Mapping[str, range]) -> tuple[str, str, range]:
        return self.run_id, self.sites[site].stream_id, spans[site]

    def _ask(self, queries: Mapping[str, Sample | Score | Sum]) -> Steps[dict[str, Any]]:
        if not queries:
            return {}
        if sum(self.billing.cost(site, q.span) for site, q in queries.items()) > self.budget_left:
            raise RuntimeError("the algorithm asked for more rows than the budget allows")
        for site, query in queries.items():
            self.billing.enter(self.round, site, action_of(query), query.span)
        replies = dict(zip(queries, (yield list(queries.items())), strict=True))
        for site, reply in replies.items():
            is_test = isinstance(reply, Counts)
            asked, rows = len(queries[site].span), reply.overall.rows if is_test else len(reply)
            if rows != asked:
                raise PeerError(
                    f"{site} was asked about {asked} rows and answered for {rows}. "
                    "Check that it is a collab-node."
                )
            purpose = "test" if is_test else "train"
            self.billing.enter_bytes(self.round, site, purpose, reply.payload_bytes)
        return replies

    def _confusion(self, site: str, counts: Counts, caseless: bool) -> Confusion:
        by_class, overall = self.alignment.classes(counts.by_class), counts.overall
        self.classes_seen[site].update({label: tally.rows for label, tally in by_class.items()})
        if self.positive is None:
            return Confusion(overall.rows, overall.mistakes)
        # By the model's own rule for letter case, as the node counted its mistakes and alarms.
        spell = fold if caseless else str
        positives = sum(
            (tally for label, tally in by_class.items() if spell(label) == spell(self.positive)),
            Tally(),
        )
        # An older node does not count false alarms. They are among the other classes' mistakes.
        most = overall.mistakes - positives.mistakes
        alarms = most if counts.false_alarms is None else counts.false_alarms
        return Confusion(overall.rows, overall.mistakes, positives.rows, positives.mistakes, alarms)
