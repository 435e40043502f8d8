"""The coordinator's count of the rows that a run has touched."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from collab_core.data.spans import Spans
from collab_core.protocol.queries import Bill
from collab_core.site.ledger import Action


@dataclass(frozen=True)
class Charge:
    """Rows first touched in a round, under their final purpose, and the bytes that left."""

    round: int
    site: str
    purpose: str
    rows: int
    bytes: int


@dataclass
class Footprint:
    """The positions that were touched at one site, those trained on, and those that left it."""

    touched: Spans = field(default_factory=Spans)
    trained: Spans = field(default_factory=Spans)
    released: Spans = field(default_factory=Spans)
    first_test: int | None = None  # where its first certifying test began
    queries: int = 0

    @property
    def bill(self) -> Bill:
        train = len(self.trained)
        return Bill(train, len(self.touched) - train, len(self.released))


class Billing:
    def __init__(self) -> None:
        self.spent = 0
        self.footprints: defaultdict[str, Footprint] = defaultdict(Footprint)
        self._first_touches: list[tuple[int, str, range]] = []
        self._bytes: Counter[tuple[int, str, str]] = Counter()

    def cost(self, site: str, span: range) -> int:
        return len(span) - self.footprints[site].touched.overlap(span)

    def enter(self, round_: int, site: str, action: Action, span: range) -> None:
        footprint = self.footprints[site]
        self.spent += self.cost(site, span)
        self._first_touches += [(round_, site, gap) for gap in footprint.touched.gaps(span)]
        footprint.queries += 1
        footprint.touched.add(span)
        if action in (Action.SAMPLE, Action.SUM):
            footprint.trained.add(span)
        if action is Action.SAMPLE:
            footprint.released.add(span)
        if action is Action.CERTIFY and footprint.first_test is None:
            footprint.first_test = span.start

    def enter_bytes(self, round_: int, site: str, purpose: str, size: int) -> None:
        self._bytes[round_, site, purpose] += size

    def charges(self) -> list[Charge]:
        """The bill by round, site and purpose. Its rows add up to the footprints' bills."""
        rows: Counter[tuple[int, str, str]] = Counter()
        for round_, site, span in self._first_touches:
            trained = self.footprints[site].trained.overlap(span)
            rows[round_, site, "train"] += trained
            rows[round_, site, "test"] += len(span) - trained
        keys = sorted(key for key in {*rows, *self._bytes} if rows[key] or self._bytes[key])
        return [Charge(*key, rows[key], self._bytes[key]) for key in keys]
