"""Where a run sends what it has to say while it works."""

from collections.abc import Callable
from dataclasses import dataclass

from collab_core.run.state import Progress


@dataclass(frozen=True)
class Listener:
    observe: Callable[[Progress], None] = lambda _: None
    warn: Callable[[str], None] = lambda _: None
    announce: Callable[[str], None] = lambda _: None


SILENT = Listener()
