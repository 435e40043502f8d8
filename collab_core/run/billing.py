"""The coordinator's count of the rows that a run has touched."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from collab_core.data.bitsets import bitset_of
from collab_core.protocol.usage import Action, Bill, Footprint


@dataclass(frozen=True)
class Charge:
    """Rows first touched in a round, under their final purpose, and the bytes that left."""

    round: int
    site: str
    purpose: str
    rows: int
    bytes: int


class Billing:
    """The rows that a run has touched, by site, round and purpose."""

    def __init__(self) -> None:
        self.spent = 0
        self.footprints: defaultdict[str, Footprint] = defaultdict(Footprint)
        self.queries: Counter[str] = Counter()
        self._first_touched: defaultdict[tuple[int, str], int] = defaultdict(int)
        self.sent: Counter[tuple[int, str, str]] = Counter()  # bytes, by round, site and purpose
        self._passed_over: Counter[tuple[int, str, str]] = Counter()

    def cost(self, site: str, span: range) -> int:
        return (bitset_of(span) & ~self.footprints[site].touched).bit_count()

    def enter(self, round_: int, site: str, action: Action, span: range) -> None:
        if not action.touches:
            return
        self.spent += self.cost(site, span)
        self.queries[site] += action.is_query
        self._first_touched[round_, site] |= bitset_of(span) & ~self.footprints[site].touched
        self.footprints[site].add(bitset_of(span), action)

    def bill(self, site: str) -> Bill:
        without_position: Counter[str] = Counter()
        for (_, its, purpose), rows in self._passed_over.items():
            without_position[purpose] += rows * (its == site)
        return self.footprints[site].bill + Bill(**without_position)

    def enter_passed_over(self, round_: int, site: str, more: int) -> None:
        """Candidates for training that were not chosen. They are touched, and have no position."""
        self._passed_over[round_, site, "train"] += more

    def enter_weighed(self, round_: int, site: str, rows: int) -> None:
        """The rows of a weighted test have no position either."""
        self._passed_over[round_, site, "test"] += rows

    def train_on_weighed(self, site: str) -> None:
        """They have all become candidates."""
        for round_, its, purpose in [*self._passed_over]:
            if (its, purpose) == (site, "test"):
                self._passed_over[round_, site, "train"] += self._passed_over.pop(
                    (round_, its, purpose)
                )

    def enter_bytes(self, round_: int, site: str, purpose: str, size: int) -> None:
        self.sent[round_, site, purpose] += size

    def charges(self) -> list[Charge]:
        """The bill by round, site and purpose. Its rows add up to the footprints' bills."""
        rows: Counter[tuple[int, str, str]] = Counter()
        for (round_, site), touched in self._first_touched.items():
            rows[round_, site, "train"] = (touched & self.footprints[site].trained).bit_count()
            rows[round_, site, "test"] = (touched & ~self.footprints[site].trained).bit_count()
        rows.update(self._passed_over)
        keys = sorted(key for key in {*rows, *self.sent} if rows[key] or self.sent[key])
        return [Charge(*key, rows[key], self.sent[key]) for key in keys]
