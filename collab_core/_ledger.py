"""A site's own record of the rows that each run has touched."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import StrEnum

from collab_core._errors import Reason, RefusalError
from collab_core._queries import Bill, RunUsage
from collab_core._spans import Spans


class Action(StrEnum):
    SAMPLE = "sample"
    SCORE = "score"
    CERTIFY = "certify"


@dataclass(frozen=True)
class Entry:
    run_id: str
    action: Action
    span: range
    model_sha256: str = ""


@dataclass
class Footprint:
    """The positions that were touched at one site, and those among them that left it."""

    touched: Spans = field(default_factory=Spans)
    released: Spans = field(default_factory=Spans)

    def add(self, span: range, *, released: bool) -> None:
        self.touched.add(span)
        if released:
            self.released.add(span)

    @property
    def bill(self) -> Bill:
        released = len(self.released)
        return Bill(train=released, test=len(self.touched) - released, released=released)


@dataclass
class _Run:
    footprint: Footprint = field(default_factory=Footprint)
    entries: set[Entry] = field(default_factory=set)
    earlier_runs: set[str] = field(default_factory=set)


class Ledger:
    """Counts rows, and refuses a certifying test on rows that its run has already touched.

    `history` is what was recorded before a restart. `persist` gets each new entry before it
    counts, so no reply can leave ahead of its record.
    """

    def __init__(
        self, history: Iterable[Entry] = (), persist: Callable[[Entry], None] = lambda _: None
    ) -> None:
        self._runs: defaultdict[str, _Run] = defaultdict(_Run)
        self._lifetime = Footprint()
        self._persist = persist
        for entry in history:
            self._apply(entry)

    def record(self, entry: Entry) -> None:
        run = self._runs.get(entry.run_id, _Run())
        if entry in run.entries:
            return
        if entry.action is Action.CERTIFY and run.footprint.touched.overlap(entry.span):
            raise RefusalError(
                Reason.NOT_FRESH,
                f"This run has already touched rows between {entry.span.start} and "
                f"{entry.span.stop}, so they cannot certify a model. Test on fresh rows.",
            )
        self._persist(entry)
        self._apply(entry)

    def usage(self, run_id: str) -> RunUsage:
        run = self._runs.get(run_id, _Run())
        return RunUsage(run.footprint.bill, len(run.earlier_runs))

    @property
    def lifetime(self) -> Bill:
        """Distinct rows over all runs."""
        return self._lifetime.bill

    def _apply(self, entry: Entry) -> None:
        run = self._runs[entry.run_id]
        if entry.action is Action.CERTIFY:
            run.earlier_runs.update(
                run_id
                for run_id, other in self._runs.items()
                if other.footprint.touched.overlap(entry.span)
            )
        run.entries.add(entry)
        for footprint in (run.footprint, self._lifetime):
            footprint.add(entry.span, released=entry.action is Action.SAMPLE)
