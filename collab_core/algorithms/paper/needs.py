"""The rows that proof constants take, found by running a construction with no data."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from collab_core.algorithms.paper.constants import Constants, Construction, Mixture, Players
from collab_core.models.model import Model
from collab_core.protocol.queries import Steps
from collab_core.stats.sample_sizes import Capacity, rows_for_test

_PLACEHOLDER = Model.constant("0")
# Who passes TEST, by round and player: everyone, no one, or so as to make the most groups.
_FORTUNES: list[Callable[[int, int], bool]] = [
    lambda round_, player: True,
    lambda round_, player: False,
    lambda round_, player: player < round_,
]


@dataclass(frozen=True)
class Needs:
    luckiest: int  # when every player passes every test, before rounding to blocks
    most: int
    most_at_one_site: int
    first_fit: int


def needs(
    construction: Construction, k: int, epsilon: float, delta: float, size: Capacity, block: int
) -> Needs:
    counts = [_Count(size, block, passes) for passes in _FORTUNES]
    for count in counts:
        list(construction(count, [str(i) for i in range(k)], epsilon, delta))
    return Needs(
        luckiest=counts[0].rows,
        most=max(count.rows + count.rounding for count in counts),
        most_at_one_site=max(count.at_one_site for count in counts),
        first_fit=counts[0].first_fit,
    )


class _Count(Constants):
    def __init__(self, size: Capacity, block: int, passes: Callable[[int, int], bool]) -> None:
        self.rows = self.rounding = self.at_one_site = self.first_fit = 0
        self._size, self._block, self._passes = size, block, passes
        self._round = 0

    def learn(self, mixtures: Sequence[Mixture], epsilon: float, delta: float) -> Steps[Model]:
        yield from ()
        m = self._size.rows_to_learn(epsilon, delta)
        self._round += 1
        self.first_fit = self.first_fit or m * len(mixtures)
        self.rows += m * len(mixtures)
        self.rounding += (self._block - 1) * sum(map(len, mixtures))
        self.at_one_site += math.ceil(m / self._block) * self._block
        return _PLACEHOLDER

    def test(self, f: Model, players: Players, epsilon: float, delta: float) -> Steps[set[str]]:
        yield from ()
        rows = rows_for_test(epsilon, delta / len(players), self._block)
        self.rows += rows * len(players)
        self.at_one_site += rows
        return {i for i in players if self._passes(self._round, int(i))}
