"""A site's own record of the rows that each run has touched.

Rows are numbered by their position in the table's stream. Rows that were touched and have since
left the table keep numbers beyond its end, so they still count.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from collab_core.base.errors import Reason, RefusalError
from collab_core.data.bitsets import bitset_of, mask_of
from collab_core.data.rows import Ints
from collab_core.data.seeds import shuffled_order
from collab_core.protocol.usage import Action, Bill, Footprint, RunUsage

_UNPLACED = -1


@dataclass(frozen=True)
class Entry:
    """One request, as a ledger records it. `placed` holds its rows, where they are not its span."""

    run_id: str
    action: Action
    span: range
    model_sha256: str = ""
    stream_id: str = ""
    who: str = field(default="", compare=False)
    detail: str = ""  # what else tells two requests apart
    placed: Ints | None = field(default=None, compare=False)
    note: Mapping[str, Any] = field(default_factory=dict, compare=False)  # what it was allowed
    reply: bytes = field(default=b"", compare=False)  # if it has noise

    @property
    def rows(self) -> range | Ints:
        return self.span if self.placed is None else self.placed


@dataclass
class _Run:
    use: Footprint = field(default_factory=Footprint)
    askers: dict[Entry, set[str]] = field(default_factory=dict)
    firsts: dict[Entry, Entry] = field(default_factory=dict)  # each request, as first recorded
    earlier_runs: set[str] = field(default_factory=set)


class Ledger:
    """Counts rows, and refuses a certifying test on rows that its run has already touched.

    `history` is what was recorded before a restart. `persist` gets each new entry before it
    counts, so no reply can leave ahead of its record. `kin` are rows that may be of people whose
    other rows were touched.
    """

    def __init__(
        self,
        history: Iterable[Entry] = (),
        persist: Callable[[Entry], None] = lambda _: None,
        kin: int = 0,
    ) -> None:
        self.queries = 0
        self.labels_used = 0  # the rows whose labels some reply has rested on
        self.history: list[Entry] = []  # each request once, whoever repeated it
        self._runs: defaultdict[str, _Run] = defaultdict(_Run)
        self._lifetime = Footprint()
        self._persist, self.kin = persist, kin
        for entry in history:
            self._apply(entry)

    @property
    def lifetime(self) -> Bill:
        """Distinct rows over all runs."""
        return self._lifetime.bill

    @property
    def touched(self) -> int:
        return self._lifetime.touched | self.kin

    @property
    def released(self) -> int:
        return self._lifetime.released

    def usage(self, run_id: str) -> RunUsage:
        run = self._runs.get(run_id, _Run())
        return RunUsage(run.use.bill, len(run.earlier_runs))

    def touched_by(self, run_id: str) -> int:
        return self._runs.get(run_id, _Run()).use.touched

    def entries_of(self, run_id: str) -> list[Entry]:
        return [*self._runs.get(run_id, _Run()).firsts.values()]

    def has(self, entry: Entry) -> bool:
        """Whether this caller has made this very request before."""
        run = self._runs.get(entry.run_id)
        return run is not None and entry.who in run.askers.get(entry, ())

    def first(self, entry: Entry) -> Entry | None:
        """This request as it was first recorded, for any caller."""
        return self._runs.get(entry.run_id, _Run()).firsts.get(entry)

    def record(self, entry: Entry) -> None:
        if self.has(entry):
            return
        run = self._runs.get(entry.run_id, _Run())
        is_new_test = entry.action is Action.CERTIFY and entry not in run.askers
        if is_new_test and run.use.touched & bitset_of(entry.rows):
            raise RefusalError(
                Reason.NOT_FRESH,
                f"This run has already touched rows between {entry.span.start} and "
                f"{entry.span.stop}, so they cannot certify a model. Test on fresh rows.",
            )
        self._persist(entry)
        self._apply(entry)

    def place(self, entry: Entry, capacity: int, block: int, first: Ints, never: Ints) -> Entry:
        """Give rows to the positions of a fresh stream, as its run first asks for each.

        A certifying test gets rows that no run has touched. Anything else gets those that have
        already said the most, so that a fresh run discloses and uses up as little as it can:
        the rows that come `first`, and then other touched ones, but for those to use `never`.
        """
        run = self._runs.get(entry.run_id, _Run())
        places = np.full(capacity, _UNPLACED)
        for earlier in run.askers:
            if earlier.stream_id == entry.stream_id:
                places[earlier.span.start : earlier.span.stop] = earlier.rows
        placed = places[entry.span.start : entry.span.stop].copy()
        if not (wanted := np.count_nonzero(placed == _UNPLACED)):
            return replace(entry, placed=placed)
        sources = [~self.touched]
        if entry.action is not Action.CERTIFY:
            others = self.touched & ~bitset_of(first) & ~bitset_of(never)
            sources[:0] = [self.released & others, others & ~self.released]
        masks = np.array([mask_of(rows & ~run.use.touched, capacity) for rows in sources])
        # After a change of table, the untouched rows near the start are not a fair sample.
        blocks = masks.reshape(-1, block)
        in_blocks = (blocks.all(axis=1) == blocks.any(axis=1)).all()
        order = np.arange(capacity) if in_blocks else shuffled_order(0, capacity)
        free = np.concatenate([order[mask[order]] for mask in masks])
        if entry.action is not Action.CERTIFY:
            first = first[first < capacity]
            free = np.append(first[~mask_of(run.use.touched, capacity)[first]], free)
        if len(free) < wanted:
            raise RefusalError(
                Reason.NOT_FRESH,
                "Another run has used this site's untouched rows since this one began. "
                "Start again when that run has ended.",
            )
        placed[placed == _UNPLACED] = free[:wanted]
        return replace(entry, placed=placed)

    def _apply(self, entry: Entry) -> None:
        run = self._runs[entry.run_id]
        rows = bitset_of(entry.rows) if entry.action.touches else 0
        if entry.action is Action.CERTIFY and entry not in run.askers and rows & self.touched:
            others = {run_id for run_id, other in self._runs.items() if other.use.touched & rows}
            run.earlier_runs |= others or ({"of kin"} if not run.earlier_runs else set())
        if entry not in run.firsts:
            run.firsts[entry] = entry
            self.history.append(entry)
        run.askers.setdefault(entry, set()).add(entry.who)
        self.queries += entry.action.is_query
        self.labels_used |= rows if entry.action.is_query else 0
        for use in (run.use, self._lifetime):
            use.add(rows, entry.action)
