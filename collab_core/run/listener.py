"""Where a run sends what it has to say while it works."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from collab_core.protocol.usage import Bill


@dataclass(frozen=True)
class Progress:
    """What the run is doing. `estimates` are errors by site, for display only."""

    round: int
    activity: str
    bills: Mapping[str, Bill]
    estimates: Mapping[str, float]


@dataclass(frozen=True)
class Listener:
    """Whoever hears a run's progress, its warnings and its other news."""

    observe: Callable[[Progress], None] = lambda _: None
    warn: Callable[[str], None] = lambda _: None
    announce: Callable[[str], None] = lambda _: None


SILENT = Listener()
