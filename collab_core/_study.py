"""The coordinator's side of a run: its sites, its budget and its bill.

Every request for rows is made here and entered in the books before it is sent, so the bill and
the record of touched rows cannot fall behind the nodes'.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from collab_core._data import Rows
from collab_core._errors import PeerError
from collab_core._ledger import Footprint
from collab_core._models.model import Model
from collab_core._queries import (
    Bill,
    Counts,
    Description,
    RunUsage,
    Sample,
    Score,
    Steps,
    Tally,
    Usage,
)
from collab_core._spans import Spans

_UNLIMITED = 10**18


@dataclass(frozen=True)
class Progress:
    """What the run is doing. `estimates` are errors by site, for display only."""

    round: int
    activity: str
    bills: Mapping[str, Bill]
    estimates: Mapping[str, float]


@dataclass(frozen=True)
class Charge:
    """Rows first touched in a round, under their final purpose, and the bytes that left."""

    round: int
    site: str
    purpose: str
    rows: int
    bytes: int


class Study:
    def __init__(
        self,
        sites: Sequence[Description],
        run_id: str,
        budget: int | None = None,
        observe: Callable[[Progress], None] = lambda _: None,
    ) -> None:
        # In name order, so that the order in which nodes were given changes nothing.
        self.sites = {site.name: site for site in sorted(sites, key=lambda site: site.name)}
        self.run_id = run_id
        self.budget = budget
        self.round = 0
        self.spent = 0
        self._observe = observe
        self._estimates: dict[str, float] = {}
        self._activity = "starting"
        self._footprints = {name: Footprint() for name in self.sites}
        self._first_touches: list[tuple[int, str, range]] = []
        self._bytes: Counter[tuple[int, str, str]] = Counter()

    @property
    def budget_left(self) -> int:
        return _UNLIMITED if self.budget is None else self.budget - self.spent

    def frontier(self, site: str) -> int:
        """The position from which this run has touched nothing."""
        return self._footprints[site].touched.end

    def fresh_rows(self, site: str) -> int:
        return self.sites[site].capacity - self.frontier(site)

    def whole_blocks(self, site: str, rows: float) -> int:
        """Round down to the site's grid."""
        block = self.sites[site].block
        return max(0, int(rows) // block * block)

    def bills(self) -> dict[str, Bill]:
        return {name: footprint.bill for name, footprint in self._footprints.items()}

    def report(self, activity: str, estimates: Mapping[str, float] | None = None) -> None:
        self._activity = activity
        self._estimates.update(estimates or {})
        self._observe(Progress(self.round, activity, self.bills(), dict(self._estimates)))

    def sample(self, spans: Mapping[str, range]) -> Steps[dict[str, Rows]]:
        self._charge(spans, released=True)
        replies: Sequence[Rows] = yield [
            (site, Sample(self.run_id, self.sites[site].stream_id, span))
            for site, span in spans.items()
        ]
        for site, rows in zip(spans, replies, strict=True):
            self._receive(site, "train", spans[site], len(rows), rows.payload_bytes)
        self.report(self._activity)
        return dict(zip(spans, replies, strict=True))

    def score(
        self, spans: Mapping[str, range], models: Mapping[str, Model], *, certifying: bool = False
    ) -> Steps[dict[str, Tally]]:
        self._charge(spans, released=False)
        replies: Sequence[Counts] = yield [
            (site, Score(self.run_id, self.sites[site].stream_id, span, models[site], certifying))
            for site, span in spans.items()
        ]
        for site, counts in zip(spans, replies, strict=True):
            self._receive(site, "test", spans[site], counts.overall.rows, counts.payload_bytes)
        self.report(self._activity)
        return {site: counts.overall for site, counts in zip(spans, replies, strict=True)}

    def ask_usage(self) -> Steps[dict[str, RunUsage]]:
        """Each node's own count for this run."""
        replies: Sequence[RunUsage] = yield [(site, Usage(self.run_id)) for site in self.sites]
        return dict(zip(self.sites, replies, strict=True))

    def charges(self) -> list[Charge]:
        """The bill by round, site and purpose. Its rows add up to `bills()`."""
        rows: Counter[tuple[int, str, str]] = Counter()
        for round_, site, span in self._first_touches:
            released = self._footprints[site].released.overlap(span)
            rows[round_, site, "train"] += released
            rows[round_, site, "test"] += len(span) - released
        keys = sorted(key for key in {*rows, *self._bytes} if rows[key] or self._bytes[key])
        return [Charge(*key, rows[key], self._bytes[key]) for key in keys]

    def _charge(self, spans: Mapping[str, range], *, released: bool) -> None:
        new = {
            site: Spans(self._footprints[site].touched.gaps(span)) for site, span in spans.items()
        }
        cost = sum(map(len, new.values()))
        if cost > self.budget_left:
            raise RuntimeError("the algorithm asked for more rows than the budget allows")
        self.spent += cost
        for site, span in spans.items():
            self._first_touches += [(self.round, site, gap) for gap in new[site]]
            self._footprints[site].add(span, released=released)

    def _receive(self, site: str, purpose: str, span: range, rows: int, size: int) -> None:
        if rows != len(span):
            raise PeerError(
                f"{site} was asked about {len(span)} rows and answered for {rows}. "
                "Check that it is a collab-node."
            )
        self._bytes[self.round, site, purpose] += size
