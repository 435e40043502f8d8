"""Which rows a run touched, and when."""

import math
from collections import Counter
from dataclasses import dataclass

from coordinator.results.result import RunResult

_MOST_ROUNDS = 14  # beyond this, a column holds several


@dataclass(frozen=True)
class Rounds:
    """Rows first touched, by site and purpose, in each round or run of rounds."""

    names: list[str]
    rows: Counter[tuple[str, str, int]]

    def of(self, site: str, purpose: str = "train") -> list[int]:
        return [self.rows[site, purpose, i] for i in range(len(self.names))]

    def totals(self, purpose: str) -> list[int]:
        totals = [0] * len(self.names)
        for (_, its_purpose, i), rows in self.rows.items():
            totals[i] += rows * (its_purpose == purpose)
        return totals

    @property
    def most(self) -> int:
        return max((n for (_, purpose, _), n in self.rows.items() if purpose == "train"), default=0)


def rounds_of(result: RunResult) -> Rounds:
    last = max((charge.round for charge in result.charges), default=0)
    width = max(1, math.ceil(last / _MOST_ROUNDS))
    spans = [(first, min(last, first + width - 1)) for first in range(1, last + 1, width)]
    rows: Counter[tuple[str, str, int]] = Counter()
    for charge in result.charges:
        rows[charge.site, charge.purpose, max(0, charge.round - 1) // width] += charge.rows
    return Rounds([f"{a}" if a == b else f"{a}-{b}" for a, b in spans], rows)


def bytes_sent(result: RunResult) -> Counter[str]:
    sent: Counter[str] = Counter()
    for charge in result.charges:
        sent[charge.site] += charge.bytes
    return sent
