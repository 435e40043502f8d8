"""Dividing the rows that have come since a certificate into units for a monitor.

Invariants:
- a row is in at most one unit of each kind, and never from the reserve;
- which rows make a unit depends on the roll and the ledger alone;
- a day is in one unit, and days come in order. A row that comes late joins the next unit;
- a day's labels are scored once they are all in, or after the wait. Those that come first are no
  random sample.
"""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property

import numpy as np

from collab_core.base.errors import Reason, RefusalError
from collab_core.data.bitsets import mask_of
from collab_core.data.days import day_of, day_text
from collab_core.data.rows import Bools, Ints
from collab_core.protocol.usage import Action
from collab_core.protocol.watch import LABELS_PORTION, Agenda, Unit, Watch, Watched
from collab_core.site.ledger import Entry, Ledger
from collab_core.site.release.budget import PrivacyBudget
from collab_core.site.roll import Roll

# One unit can give only so much evidence, so a large cohort is scored in parts of at least so many
# rows, and in at most so many. Smaller or more parts alarm sooner, and take more queries.
_PART_ROWS, _MOST_PARTS = 40, 60
_USUAL_ROWS = 600  # that show how often a cell was odd before. More: a surer baseline, and dearer.


class WatchDesk:
    """Answers `Watch`, and knows the rows of the units that it has offered."""

    def __init__(
        self, roll: Roll, ledger: Ledger, budget: PrivacyBudget | None, block: int
    ) -> None:
        self._roll, self._ledger, self._budget, self._block = roll, ledger, budget, block
        self._offered: dict[tuple[str, str], dict[range, tuple[Unit, Ints]]] = {}

    def agenda(self, watch: Watch) -> Agenda:
        """The units that the monitor has not seen: any that it lost in a crash, and new ones."""
        done = self._done(watch)
        rows = self._candidates(watch, done)
        new = list(self._new_units(watch, rows, done[-1][0] if done else None))
        offered = {u.span: (u, its) for u, its in (*done, *new) if u.start >= watch.known}
        self._offered[watch.run_id, watch.kind] = offered
        waiting = int(rows.sum()) - sum(unit.rows for unit, _ in new)
        left_out = self._due(watch) & ~rows
        for _, its_rows in done:
            left_out[its_rows] = False
        return Agenda([unit for unit, _ in offered.values()], waiting, int(left_out.sum()))

    def place(self, entry: Entry) -> Entry:
        offered = self._offered.get((entry.run_id, entry.stream_id), {})
        unit, rows = offered.get(entry.span, (None, None))
        can_be_read = self._roll.is_served & (self._roll.has_label | _needs_no_label(entry))
        if unit is None or rows is None or not can_be_read[rows].all():
            raise RefusalError(
                Reason.OTHER_STREAM,
                "The node has restarted, or taken up an export, since it offered those rows. Run "
                "the monitor again.",
            )
        return replace(entry, placed=rows, note={"unit": [unit.first, unit.last, unit.continues]})

    def _done(self, watch: Watch) -> list[tuple[Unit, Ints]]:
        entries = (e for e in self._ledger.entries_of(watch.run_id) if e.action is Action.WATCH)
        by_span = {entry.span: entry for entry in entries if entry.stream_id == watch.kind}
        return [
            (Unit(span.start, span.stop, *entry.note["unit"]), np.asarray(entry.rows))
            for span, entry in sorted(by_span.items(), key=lambda pair: pair[0].start)
        ]

    def _due(self, watch: Watch) -> Bools:
        """Rows are new by their arrival, since those whose labels come late are unlike most."""
        roll = self._roll
        is_new = (roll.arrivals >= watch.first_cohort) & roll.from_day(watch.first_day)
        return np.asarray(roll.is_served & roll.is_open & (is_new != (watch.kind is Watched.USUAL)))

    def _candidates(self, watch: Watch, done: list[tuple[Unit, Ints]]) -> Bools:
        size = len(self._roll)
        rows = self._due(watch) & ~mask_of(self._ledger.written_off, size)
        if self._budget:
            # A row that has paid for its inputs has kept enough for its label.
            has_begun = mask_of(self._ledger.touched_by(watch.run_id), size)
            can_go_on = has_begun & self._budget.can_pay(watch.spend * LABELS_PORTION, size)
            rows &= self._budget.can_pay(watch.spend, size) | can_go_on
        for _, its_rows in done:
            rows[its_rows] = False
        return rows

    def _new_units(
        self, watch: Watch, among: Bools, latest: Unit | None
    ) -> Iterator[tuple[Unit, Ints]]:
        start = max(watch.known, latest.stop if latest else 0)
        groups = self._usual(among, is_first=not start) if watch.kind is Watched.USUAL else None
        for rows, first, last in groups or self._groups(watch, among, latest):
            is_divided = watch.kind is Watched.LABELS and self._roll.days is None
            parts = min(_MOST_PARTS, len(rows) // max(_PART_ROWS, self._block)) if is_divided else 1
            for i, part in enumerate(np.array_split(rows, max(1, parts))):
                yield Unit(start, start + len(part), first, last, continues=i > 0), part
                start += len(part)

    def _usual(self, among: Bools, *, is_first: bool) -> Iterator[tuple[Ints, str, str]]:
        """Once only, and from rows that are touched already, if any is."""
        touched = among & mask_of(self._ledger.asked, len(among))
        rows = self._roll.shuffled(touched if self._ledger.asked else among)[:_USUAL_ROWS]
        if is_first and len(rows) >= self._block:
            yield rows, self._roll.times[0], self._roll.times[0]

    def _groups(
        self, watch: Watch, among: Bools, latest: Unit | None
    ) -> Iterator[tuple[Ints, str, str]]:
        """The rows of each day or cohort that is ready. Small ones are joined to the next."""
        roll, rows = self._roll, self._roll.shuffled(among)
        steps = (roll.arrivals if roll.days is None else roll.days)[rows]
        name = roll.times.__getitem__ if roll.days is None else day_text
        # Rows of a day that has been scored wait for a later one.
        scored = day_of(latest.last) if latest and roll.days is not None else -np.inf
        newest = np.inf if roll.days is None else self._latest_day
        order = np.argsort(steps, kind="stable")
        values, starts = np.unique(steps[order], return_index=True)
        held, first = rows[:0], None
        for step, its_rows in zip(values.tolist(), np.split(rows[order], starts)[1:], strict=True):
            if watch.kind is Watched.LABELS:
                has_label, age = roll.has_label[its_rows], self._age(step)
                is_too_recent = roll.days is not None and 0 < watch.follow_up_days > age
                if is_too_recent or (not has_label.all() and age < watch.label_wait):
                    return
                its_rows = its_rows[has_label]
            held = np.append(held, its_rows)
            if scored < step <= newest and len(its_rows):
                first = step if first is None else first
                if len(held) >= self._block:
                    yield held, name(first), name(step)
                    held, first = rows[:0], None

    def _age(self, step: int) -> int:
        """In days: of a day, by the table's latest, and of a cohort, by the clock."""
        roll = self._roll
        if roll.days is None:
            return (datetime.now(UTC) - datetime.fromisoformat(roll.times[step])).days
        return self._latest_day - step

    @cached_property
    def _latest_day(self) -> int:
        """That has a unit's worth of rows from it on, so that a mistyped year is not it."""
        assert self._roll.days is not None
        return int(np.sort(self._roll.days[self._roll.is_served])[-self._block :][0])


def _needs_no_label(entry: Entry) -> bool:
    return entry.stream_id != Watched.LABELS
