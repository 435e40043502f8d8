"""The coordinator's side of a run: its sites, its budget and its requests.

Every request for rows is made here and billed before it is sent, so the bill and the record of
touched rows cannot fall behind the nodes'.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from collab_core.base.errors import InputError, PeerError, listing
from collab_core.data.bitsets import bitset_of
from collab_core.data.letter_case import LetterCase
from collab_core.data.rows import Ints, Rows
from collab_core.models.model import Model
from collab_core.outcomes.classes import Classes
from collab_core.outcomes.metrics import Confusion
from collab_core.outcomes.outcome import Outcome, joint_outcome
from collab_core.protocol.description import Description
from collab_core.protocol.policy import DEFAULT_SPEND, ShareLevel
from collab_core.protocol.queries import Query, Request, Steps
from collab_core.protocol.sample import Sample
from collab_core.protocol.statistics.mistakes import Mistakes
from collab_core.protocol.statistics.statistic import Statistic
from collab_core.protocol.sums import ALL_ROWS, Fold, Member, Roster, RunKey, Sum
from collab_core.protocol.usage import Action, Bill, Join, RunUsage, Usage
from collab_core.run.alignment import SchemaAlignment
from collab_core.run.billing import Billing
from collab_core.run.labelling import Labelling
from collab_core.run.listener import Progress
from collab_core.run.privacy import Party, PrivacyPlan
from collab_core.run.spreads import Spreads

QUERIES_TO_SUM = 300  # more than a round of fits from sums asks of a site
_UNLIMITED = 10**18
_QUERIES_TO_TEST = 10
_ANY_MODEL = Model.constant("any")
_test = lru_cache(maxsize=64)(Mistakes)  # a test has many looks, and goes to many sites


class Counted(NamedTuple):
    """Counts for some of a site's rows, with the scale of the noise in each."""

    span: range
    seen: Confusion
    noise: float


class Widths(NamedTuple):
    """The reply to a test of intervals at several widths, with the scale of its noise."""

    test: Mistakes
    cells: Ints
    rows: int
    noise: float


class RunState:
    """A run so far: its sites, what it has touched at each, and the way to ask for more.

    `positive` is the class that per-class targets are about. The `outcome` is by default just that
    of the sites together.
    """

    def __init__(
        self,
        sites: Sequence[Description],
        run_id: str,
        budget: int | None = None,
        observe: Callable[[Progress], None] = lambda _: None,
        alignment: SchemaAlignment | None = None,
        positive: str | None = None,
        spend: float = DEFAULT_SPEND,
        outcome: Outcome | None = None,
    ) -> None:
        self.alignment = alignment or SchemaAlignment(sites, LetterCase.MATCHED)
        # In name order, so that the order in which nodes were given changes nothing.
        self.sites = {s.name: self.alignment.site(s) for s in sorted(sites, key=lambda s: s.name)}
        self.outcome = outcome or joint_outcome(site.outcome for site in self.sites.values())
        self.run_id = run_id
        self.budget = budget
        self.positive = None if positive is None else self.alignment.key(positive)
        self.round = 0
        self.round_trips = 0
        self.privacy = PrivacyPlan(self.sites, spend)
        self.billing = Billing()
        self.labelling = Labelling(self)
        self.classes_seen: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.censored_by: Mapping[float, float] = {}  # the share of the training rows, by time
        self.spreads = Spreads(self.sites)
        self.partitions: tuple[Model, ...] = ()  # by whose groups every test is counted too
        self.scored_by_subgroup: defaultdict[str, list[Counted]] = defaultdict(list)
        self.subgroup_doubts: list[str] = []  # that those groups are the ones that were meant
        self._run_keys: dict[str, RunKey] = {}
        self._observe = observe
        self._estimates: dict[str, float] = {}
        self._activity = "starting"
        self._capped_sums = [
            name
            for name, site in self.sites.items()
            if site.share.sums and site.limits.queries_left is not None
        ]

    @property
    def reference(self) -> str:
        """The class whose risk is meant: the positive one, or else the last."""
        return self.outcome.names[-1] if self.positive is None else self.positive

    @property
    def spent(self) -> int:
        return self.billing.spent

    @property
    def budget_left(self) -> int:
        return _UNLIMITED if self.budget is None else self.budget - self.labelling.charged

    @property
    def looks(self) -> int:
        """About how many looks a test can afford if each waits for people, and otherwise 0."""
        return self.labelling.looks

    def frontier(self, site: str) -> int:
        """The position from which training would go on. It has touched nothing from there on.

        A stream starts with its spare rows, and tests come after them. So while there are spare
        rows left, training and tests each have a frontier of their own.
        """
        touched, described = self.billing.footprints[site].touched, self.sites[site]
        if not (described.spare or described.scope.is_split):
            return touched.bit_length()
        in_spare = (touched & bitset_of(range(described.spare))).bit_length()
        is_apart = described.scope.is_split or in_spare < described.spare
        return in_spare if is_apart else touched.bit_length()

    def test_frontier(self, site: str) -> int:
        """The position from which a test gets rows that no run has touched."""
        return max(self.sites[site].spare, self.billing.footprints[site].touched.bit_length())

    def spare_rows(self, site: str) -> int:
        """Those that training can still take at no cost to the tests."""
        return max(0, self.sites[site].spare - self.frontier(site))

    def rows_used(self, site: str) -> int:
        return self.billing.footprints[site].touched.bit_count()

    def training_end(self, site: str) -> int:
        """The position that training cannot pass for now, whatever the owner allows."""
        described = self.sites[site]
        has_tested_apart = self.spare_rows(site) and self.test_frontier(site) > described.spare
        is_held = described.scope.is_split or has_tested_apart
        return described.spare if is_held else described.capacity

    def trained_to(self, site: str) -> int:
        """The position from which it has trained on nothing."""
        return self.billing.footprints[site].trained.bit_length()

    def fresh_rows(self, site: str) -> int:
        """Those that are left to test on."""
        return max(0, self.labelling.end_of(site) - self.test_frontier(site))

    def paid_for(self, site: str) -> int:
        """Untouched rows that have been charged to the budget already."""
        return max(0, self.probe_stop(site, 0) - self.test_frontier(site))

    def probe_stop(self, site: str, wanted: int) -> int:
        """Where a look that only steers should stop. It is not worth a wait for people."""
        return self.labelling.labelled_to(site) if site in self.labelling else wanted

    def has_any(self, site: str, classes: Iterable[str]) -> bool:
        """Whether the site declares one of these classes."""
        return not set(classes).isdisjoint(self.sites[site].outcome.names)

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
        declared = self.sites[site].limits.queries_left
        return declared is None or self.queries_left(site) > min(_QUERIES_TO_TEST, declared // 2)

    @property
    def may_refit(self) -> bool:
        """A fit from summaries asks all its sites again, so the scarcest one decides."""
        asked = filter(self.trained_to, self._capped_sums)
        return all(self.queries_left(site) >= QUERIES_TO_SUM for site in asked)

    @property
    def may_refit_twice(self) -> bool:
        """Whether one more fit would still leave the queries that the last one needs."""
        return all(self.queries_left(site) >= 2 * QUERIES_TO_SUM for site in self._capped_sums)

    @property
    def helpers(self) -> list[str]:
        """Sites that have the queries to add noise to a fit that has none of their rows."""
        return [site for site in self.sites if self.queries_left(site) >= 2 * QUERIES_TO_SUM]

    def rows_in(self, site: str, span: range, fold: Fold) -> int:
        return fold.rows_in(len(span), self.sites[site].block, site)

    def training_cap(self, name: str) -> int:
        """The position up to which the owner's caps let the site's rows be trained on."""
        site = self.sites[name]
        if site.share.sums and self.queries_left(name) < QUERIES_TO_SUM:
            return self.trained_to(name)
        if site.share is ShareLevel.COUNTS or not (self.may_steer(name) and self.may_refit):
            return self.trained_to(name)
        if site.share.sums or site.limits.release_room is None:
            return self.training_end(name)
        most = self.whole_blocks(name, site.limits.reusable + site.limits.release_room)
        return min(most, self.training_end(name))

    def bills(self) -> dict[str, Bill]:
        return {name: self.billing.bill(name) for name in self.sites}

    def report(self, activity: str, estimates: Mapping[str, float] | None = None) -> None:
        self._activity = activity
        self._estimates.update(estimates or {})
        self._observe(Progress(self.round, activity, self.bills(), dict(self._estimates)))

    def sample(self, spans: Mapping[str, range]) -> Steps[dict[str, Rows]]:
        """The rows at these positions, by site."""
        spans = yield from self.labelled(spans)
        queries = {site: Sample(self.alignment.columns_to_send(site)) for site in spans}
        replies: dict[str, Rows] = yield from self._send(spans, queries)
        drawn = {site: self.alignment.rows(site, rows) for site, rows in replies.items()}
        for site, rows in drawn.items():
            self.classes_seen[site].update(self.outcome.classes_of(rows.labels).counts_by_level())
            self.spreads.add_rows(site, rows.features)
        self.report(self._activity)
        return drawn

    def score(
        self,
        spans: Mapping[str, range],
        models: Mapping[str, Model],
        *,
        certifying: bool = False,
        portions: Mapping[str, float] | None = None,
    ) -> Steps[dict[str, Confusion]]:
        """How each site's model does at these positions. With noise, the counts need not fit.

        It spends the site's portion of those rows' allowance, and by default all of it.
        """
        seen, spans = dict.fromkeys(spans, Confusion()), (yield from self.labelled(spans))
        action = Action.CERTIFY if certifying else Action.SCORE
        query = cache(Sum)  # so that sites which are asked the same share the work of sending it
        tests = {site: self.test_of(site, models[site]) for site in spans}
        scales = {
            site: self.test_noise(site, (portions or {}).get(site, 1), certifying=certifying)
            for site in spans
        }
        queries = {site: query(tests[site], action, scales[site]) for site in spans}
        for site, cells in (yield from self._send(spans, queries)).items():
            seen[site] = tests[site].confusion(cells, len(spans[site]))
            self.classes_seen[site] += Counter(tests[site].label_counts(cells))
            if self.partitions and (certifying or not self.sites[site].trains_on_other_rows):
                self.scored_by_subgroup[site].append(Counted(spans[site], seen[site], scales[site]))
        self.report(self._activity)
        return seen

    def score_widths(
        self,
        spans: Mapping[str, range],
        models: Mapping[str, Model],
        widenings: Sequence[float],
        portions: Mapping[str, float],
    ) -> Steps[dict[str, Widths]]:
        """One test of each site's intervals, at all those widths."""
        spans, queries = (yield from self.labelled(spans)), {}
        tests = {s: Mistakes(models[s], None, self.partitions, (), tuple(widenings)) for s in spans}
        for site, test in tests.items():
            scale = self.privacy.alone(site, untouched=True).scale(test.sensitivity, portions[site])
            queries[site] = Sum(test, Action.CERTIFY, scale)
        replies = yield from self._send(spans, queries)
        for site, cells in replies.items() if self.partitions else ():
            # A subgroup's rows are in more cells than a plain test has.
            noise = queries[site].scale * math.sqrt((len(widenings) + 1) / 2)
            seen = tests[site].confusion(cells, len(spans[site]))
            self.scored_by_subgroup[site].append(Counted(spans[site], seen, noise))
        self.report(self._activity)
        return {
            s: Widths(tests[s], its, len(spans[s]), queries[s].scale) for s, its in replies.items()
        }

    def test_of(self, site: str, model: Model) -> Mistakes:
        """Where it costs no privacy, a test also counts the classes, to warn of an easy target."""
        described = self.sites[site]
        counts_classes = isinstance(described.outcome, Classes) and not described.privacy
        classes = described.outcome.names if counts_classes else ()
        return _test(model, self.positive, self.partitions, classes)

    def test_noise(self, site: str, portion: float = 1.0, *, certifying: bool = True) -> float:
        """The scale of the noise in each count of a test, or 0."""
        sensitivity = self.test_of(site, _ANY_MODEL).sensitivity
        return self.privacy.alone(site, untouched=certifying).scale(sensitivity, portion)

    def ask(
        self,
        statistics: Mapping[Party, Statistic],
        spans: Mapping[str, range],
        portion: float = 1.0,
        fold: Fold = ALL_ROWS,
        action: Action = Action.SUM,
    ) -> Steps[dict[Party, Ints]]:
        """Each party's sum over its sites' spans, whose rows must have labels.

        This is the only place that sees a masked reply, and it gives out only their total.
        """
        yield from self._join([s for party in statistics if party.is_masked for s in party.sites])
        spans = {site: spans.get(site, range(0)) for party in statistics for site in party.sites}
        queries: dict[str, Sum] = {}
        query = cache(Sum)
        for party, statistic in statistics.items():
            roster = self._roster(party, spans) if party.is_masked else None
            scale = party.scale(statistic.sensitivity, portion)
            queries |= dict.fromkeys(party.sites, query(statistic, action, scale, fold, roster))
        replies = yield from self._send(spans, queries)
        totals = {party: np.sum([replies[s] for s in party.sites], axis=0) for party in statistics}
        for party in (party for party in statistics if party.is_masked):
            rows = sum(self.rows_in(site, spans[site], fold) for site in party.sites)
            noise = queries[party.sites[0]].scale * math.sqrt(len(party.sites))
            try:
                statistics[party].check_cells(totals[party], rows, noise)
            except InputError:
                raise PeerError(
                    f"The masked replies of {listing(party.sites)} add up to no possible total, so "
                    "one of them is bad. Ask the owners to read their nodes' logs."
                ) from None
        return totals

    def _join(self, sites: Sequence[str]) -> Steps[None]:
        if new := [site for site in sites if site not in self._run_keys]:
            self.round_trips += 1
            keys = yield [(site, Join(self.run_id)) for site in new]
            self._run_keys |= zip(new, keys, strict=True)

    def _roster(self, party: Party, spans: Mapping[str, range]) -> Roster:
        for site in party.sites:
            self.privacy.masked_with.setdefault(site, set()).update({*party.sites} - {site})
        members = [
            Member(site, self._run_keys[site], self.sites[site].stream_id, spans[site])
            for site in party.sites
        ]
        return Roster(members, party.honest)

    def labelled(self, spans: Mapping[str, range]) -> Steps[dict[str, range]]:
        """The spans, once their rows have labels. Impossible rows may cut one short."""
        return self.labelling.fill(spans)

    def request(self, site: str, span: range, query: Query[Any]) -> Request:
        return Request(self.run_id, self.sites[site].stream_id, span, query, self.alignment.case)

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
        if sum(self.labelling.prices(spans).values()) > self.budget_left:
            raise RuntimeError("the algorithm asked for more rows than the budget allows")
        for site, span in spans.items():
            self.billing.enter(self.round, site, queries[site].action, span)
        wave = [(site, self.request(site, span, queries[site])) for site, span in spans.items()]
        self.round_trips += 1
        replies = dict(zip(spans, (yield wave), strict=True))
        for site, reply in replies.items():
            purpose = "train" if queries[site].action.trains else "test"
            size = reply.payload_bytes if isinstance(reply, Rows) else reply.nbytes
            self.billing.enter_bytes(self.round, site, purpose, size)
        return replies
