"""A site's own record of the rows that each run has touched.

A row has its number in the site's roll, and keeps it after it has left the table.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from collab_core.base.errors import Reason, RefusalError
from collab_core.data.bitsets import bitset_of
from collab_core.data.rows import Ints
from collab_core.protocol.usage import Action, Bill, Footprint, RunUsage
from collab_core.protocol.watch import Watched

_UNKNOWN_RUN = "?"  # which no run can have as its id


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
    note: Mapping[str, Any] = field(default_factory=dict, compare=False)  # such as its cost
    reply: bytes = field(default=b"", compare=False)  # if it has noise or masks; or a run's key

    @property
    def rows(self) -> range | Ints:
        return self.span if self.placed is None else self.placed

    @property
    def picked(self) -> Ints:
        """Those of a weighted test's rows that its coins picked. Its note has their places."""
        return np.take(self.rows, np.array(self.note["picked"], dtype=np.int64))

    @property
    def queries(self) -> int:
        """That it stands for. Those of a finished run are merged."""
        return int(self.note.get("queries", self.action.is_query))


class Store:
    """Where a ledger's entries outlast its process. This one keeps nothing."""

    def append(self, entry: Entry) -> None:
        pass

    def rewrite(self, run_id: str, entries: Sequence[Entry]) -> None:
        """Keep only these of the run's requests, as they are now, and append the last."""


@dataclass
class _Run:
    """What the ledger knows of one run."""

    use: Footprint = field(default_factory=Footprint)
    askers: dict[Entry, set[str]] = field(default_factory=dict)
    firsts: dict[Entry, Entry] = field(default_factory=dict)  # each request, as first recorded
    earlier_runs: set[str] = field(default_factory=set)
    is_finished: bool = False

    def add(self, entry: Entry, rows: int) -> None:
        self.use.add(rows, entry.action)
        self.firsts.setdefault(entry, entry)
        self.askers.setdefault(entry, set()).add(entry.who)
        self.is_finished |= entry.action is Action.FINISH


class Ledger:
    """Counts rows, and refuses a certifying test on rows that its run has already touched.

    `history` is what was recorded before a restart. The `store` gets each new entry before it
    counts, so no reply can leave ahead of its record. Some rows count `as_if_touched` or
    `as_if_spent` though no entry names them, since they may be the same people's.
    """

    def __init__(
        self,
        history: Iterable[Entry] = (),
        store: Store | None = None,
        as_if_touched: int = 0,
        as_if_spent: int = 0,
    ) -> None:
        self.written_off = as_if_touched | as_if_spent  # they count as touched, if only for safety
        self.changes = 0  # grows with every entry
        self._candidates = 0  # among which models chose rows to label
        self.forfeited = as_if_spent  # the rows that have lost their whole budget
        self.queries = 0
        self._released_unseen = 0  # rows that runs may have taken which a backup has forgotten
        self.labels_used = 0  # the rows whose labels some reply has rested on
        self._runs: defaultdict[str, _Run] = defaultdict(_Run)
        self._lifetime = Footprint()
        self._store = store or Store()
        self._latest: tuple[Entry | None, int] = None, 0
        for entry in history:
            self._apply(entry)

    @property
    def history(self) -> list[Entry]:
        """Each request once, whoever repeated it."""
        return [entry for run in self._runs.values() for entry in run.firsts.values()]

    @property
    def lifetime(self) -> Bill:
        """Distinct rows over all runs."""
        return self._lifetime.bill

    @property
    def touched(self) -> int:
        return self._lifetime.touched | self.written_off

    @property
    def asked(self) -> int:
        """The rows that some request has really touched."""
        return self._lifetime.touched

    @property
    def labelled_at_random(self) -> int:
        """The rows whose labels some run has used, and that no model chose."""
        return self.labels_used & ~self._candidates

    @property
    def released(self) -> int:
        return self._lifetime.released

    @property
    def released_count(self) -> int:
        """Toward the owner's cap."""
        return self.released.bit_count() + self._released_unseen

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

    def require_unfinished(self, run_id: str) -> None:
        if self._runs.get(run_id, _Run()).is_finished:
            raise RefusalError(
                Reason.NOT_ALLOWED,
                "This run is finished, and its replies are gone. Start a new one.",
            )

    def require_fresh(self, entry: Entry) -> None:
        run = self._runs.get(entry.run_id, _Run())
        is_new_test = entry.action is Action.CERTIFY and entry not in run.askers
        if is_new_test and run.use.touched & self._row_set(entry):
            raise RefusalError(
                Reason.NOT_FRESH,
                f"This run has already touched rows between {entry.span.start} and "
                f"{entry.span.stop}, so they cannot certify a model. Test on fresh rows.",
            )

    def has_touched(self, entry: Entry) -> bool:
        """Whether any run has touched one of its rows."""
        return bool(self.touched & self._row_set(entry))

    def _row_set(self, entry: Entry) -> int:
        """One entry's is needed several times in a row, and is too large to keep for all."""
        if self._latest[0] is not entry:
            self._latest = entry, bitset_of(entry.rows)
        return self._latest[1]

    def record(self, entry: Entry) -> None:
        if not self.has(entry):
            self.require_fresh(entry)
            self._store.append(entry)
            self._apply(entry)

    def finish(self, run_id: str, caller: str) -> None:
        """Forget the run's replies and its key, and keep one entry for all its sums of a range."""
        run = self._runs.get(run_id)
        if run is None or run.is_finished:
            return
        kept: dict[object, Entry] = {}
        for entry in (entry for entry in run.firsts.values() if entry.action is not Action.JOIN):
            is_sum = entry.action is Action.SUM and len(run.askers[entry]) == 1
            key = (
                (entry.stream_id, entry.span, entry.who, "cost" in entry.note) if is_sum else entry
            )
            kept[key] = _merged(kept[key], entry) if key in kept else replace(entry, reply=b"")
        ending = Entry(run_id, Action.FINISH, range(0), who=caller)
        self._store.rewrite(run_id, [*kept.values(), ending])
        run.firsts = {entry: entry for entry in kept.values()}
        self._apply(ending)

    def _apply(self, entry: Entry) -> None:
        run, action = self._runs[entry.run_id], entry.action
        rows = self._row_set(entry) if action.touches and len(entry.rows) else 0
        if action is Action.CERTIFY and entry not in run.askers:
            self._note_earlier_runs(run, rows)
        run.add(entry, rows)
        self._lifetime.add(rows, action)
        self.queries += entry.queries
        self.changes += 1
        if action.is_query and entry.stream_id not in (Watched.INPUTS, Watched.USUAL):
            self.labels_used |= rows
        if action is Action.LABEL and (look := run.firsts.get(replace(entry, action=Action.WEIGH))):
            self.labels_used |= bitset_of(look.picked)  # this entry holds the test's counts
        if action in (Action.CHOOSE, Action.WEIGH):
            self._candidates |= rows
        if entry.note.get("forfeits"):
            self.forfeited |= bitset_of(entry.rows)
            self.written_off |= 0 if action.is_query else bitset_of(entry.rows)
        self._released_unseen += entry.note.get("released", 0)

    def _note_earlier_runs(self, run: _Run, test_rows: int) -> None:
        if not test_rows & self.touched:
            return
        run.earlier_runs |= {
            name for name, its in self._runs.items() if its.use.touched & test_rows
        }
        if not run.earlier_runs:  # the rows only count as touched, so the run is not known
            run.earlier_runs.add(_UNKNOWN_RUN)


def _merged(earlier: Entry, later: Entry) -> Entry:
    costs = {
        name: math.nextafter(earlier.note[name] + later.note[name], math.inf)
        for name in ("cost", "alone")
        if name in earlier.note
    }
    return replace(earlier, note=costs | {"queries": earlier.queries + later.queries})
