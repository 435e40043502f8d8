"""A run's account of the labels that it has asked people for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from collab_core.protocol.labels import LabelProgress

_ROUNDS = 10  # that a run aims to stay within
_FEWEST_LOOKS, _MOST_LOOKS = 5, 9


@dataclass(frozen=True)
class LabelBill:
    """Labels that people were asked for, and the times that they had to be waited for."""

    total: int
    rounds: int


class Labelling:
    """For the sites with labels on demand."""

    def __init__(self, sites: Iterable[str]) -> None:
        self.progress = dict.fromkeys(sites, LabelProgress())
        self.rounds = 0
        self.exhausted: set[str] = set()  # sites that could not fill all that was asked
        self.expected: dict[str, int] = {}  # a guess at the last position that the run will need

    def __bool__(self) -> bool:
        return bool(self.progress)

    def __contains__(self, site: str) -> bool:
        return site in self.progress

    @property
    def bill(self) -> LabelBill | None:
        asked = sum(its.asked for its in self.progress.values())
        return LabelBill(asked, self.rounds) if self else None

    @property
    def looks(self) -> int:
        """For a test that starts now. More of them save labels, and each costs a round."""
        return min(_MOST_LOOKS, max(_FEWEST_LOOKS, _ROUNDS - self.rounds)) if self else 0

    def enter(self, replies: Mapping[str, LabelProgress]) -> None:
        """A site may need further worklists to replace impossible rows, and all wait for it."""
        self.rounds += max(its.rounds - self.progress[site].rounds for site, its in replies.items())
        self.progress |= replies

    def without_position(self, site: str) -> int:
        """Rows that no test can have."""
        found = self.progress.get(site, LabelProgress())
        return found.passed_over + found.skipped

    def to_come(self, site: str, stop: int) -> int:
        return max(0, round(self.expected.get(site, 0) - stop, -1))
