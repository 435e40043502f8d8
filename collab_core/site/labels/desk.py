"""Giving a run's positions rows that have labels, and asking people for those that are lacking.

Invariants:
- the stream's spare rows have their labels, and the desk fills the positions after them;
- rows are chosen only from a prefix of the shuffle, and that whole prefix is touched;
- any other position gets the next row of the shuffle that can be labelled, whether or not it has
  a label yet;
- a weighted test's rows get no position, and are touched before anyone is asked about them;
- a request fills its positions at once, when no label is owed, and a repeat gets the same reply.
"""

import math
from collections.abc import Callable
from dataclasses import asdict, replace

import numpy as np

from collab_core.base.errors import InputError
from collab_core.data.bitsets import bitset_of, mask_of
from collab_core.data.letter_case import LetterCase
from collab_core.data.rows import Ints
from collab_core.protocol.labels import MOST_CANDIDATES, AskLabels, LabelProgress
from collab_core.protocol.scope import scope_of
from collab_core.protocol.usage import Action
from collab_core.protocol.weighing import Weigh
from collab_core.site.labels import weighing
from collab_core.site.labels.book import Ask, LabelBook
from collab_core.site.ledger import Entry, Ledger
from collab_core.site.selection import Selector
from collab_core.site.streams import Stream

_NO_ROWS = np.zeros(0, dtype=np.int64)


class LabelDesk:
    """Answers `AskLabels` and `Weigh`, and knows which row each of a run's positions has."""

    def __init__(
        self, stream: Stream, book: LabelBook, ledger: Ledger, selector: Selector | None, block: int
    ) -> None:
        self._stream, self._book, self._ledger, self._block = stream, book, ledger, block
        self._selector = selector

    def rows_for(self, entry: Entry) -> Ints:
        """The rows after the spare ones, for any other request."""
        if entry.span.stop > (ready := self._ready(entry)):
            raise InputError(
                f"This site labels on demand, and this run has labels up to position "
                f"{ready}. Ask for the rest first, with Label."
            )
        return self._rows_of(entry, Action.LABEL)

    def changed_labels(self, run_id: str) -> int:
        with self._book.lock:
            changed = bitset_of(np.array([*self._book.changed], dtype=np.int64))
        return (changed & self._ledger.touched_by(run_id)).bit_count()

    def answer(self, entry: Entry, query: AskLabels, case: LetterCase) -> LabelProgress:
        if first := self._ledger.first(entry):
            return LabelProgress(**first.note)
        ready, wanted = self._ready(entry), query.doubted + query.following
        if entry.span.start > ready or wanted > min(len(entry.span), MOST_CANDIDATES):
            raise InputError(
                f"Labels go on from position {ready}, for at most {MOST_CANDIDATES:,} rows that "
                "the range has room for. Ask for those."
            )
        if entry.span.start < ready:  # a run that started over has forgotten them
            query = AskLabels(
                max(0, entry.span.start + wanted - ready), most_labels=query.most_labels
            )
        with self._book.lock:
            ranked = self._ranked(entry, query, case)
            chosen, following = self._ask_for_lacking(entry, query, ranked)
            if owed := [row for row in [*chosen, *following] if not self._book.is_answered(row)]:
                self._point_out(entry, owed)
                return replace(self._progress(entry), owed=len(owed))
            room = len(entry.span) - len(following)
            chosen = np.sort(self._with_free_labels(entry, chosen, ranked)[:room])
            return self._fill(entry, chosen, following)

    def weigh(
        self, entry: Entry, query: Weigh, case: LetterCase, check_cap: Callable[[], None]
    ) -> LabelProgress:
        ledger, book = self._ledger, self._book
        if first := ledger.first(entry):
            return LabelProgress(**first.note)
        if not (look := ledger.first(replace(entry, action=Action.WEIGH))):
            check_cap()
            weighing.check_size(query, entry.span, self._block)
            upcoming = self._upcoming(entry, len(entry.span))
            look = weighing.tossed(entry, query, upcoming, self._stream, self._block, case)
            ledger.record(look)
        with book.lock:
            lacking = [row for row in look.picked.tolist() if not book.is_answered(row)]
            if new := [row for row in lacking if row not in book.asked]:
                book.ask(Ask(entry.run_id, entry.span.start), np.array(new), query.to_come)
            if owed := [row for row in lacking if not book.is_answered(row)]:
                self._point_out(entry, owed)
                return replace(self._progress(entry), owed=len(owed))
            counts = weighing.counted(look, query, self._stream, book, case)
            progress = replace(self._progress(entry), counts=counts)
            ledger.record(replace(entry, placed=_NO_ROWS, note=asdict(progress)))
            book.stepped_over |= book.impossible
            return progress

    def _ranked(self, entry: Entry, query: AskLabels, case: LetterCase) -> Ints:
        """The candidates, most doubtful first."""
        choice = replace(entry, action=Action.CHOOSE)
        if query.model is None:
            return _NO_ROWS
        if first := self._ledger.first(choice):
            return np.asarray(first.rows)
        new = self._upcoming(entry, query.candidates)[: query.candidates]
        rows = np.concatenate([self._passed_over(entry), self._weighed(entry), new])
        if len(rows):
            scores = query.model.scores(case.features(self._stream.read(rows).features))
            rows = rows[
                np.argsort(query.model.outcome.as_classes().sureness(scores), kind="stable")
            ]
        self._ledger.record(replace(choice, placed=rows))
        return rows

    def _ask_for_lacking(self, entry: Entry, query: AskLabels, ranked: Ints) -> tuple[Ints, Ints]:
        """Gives the rows that would fill the positions, unless more turn out to be impossible."""
        book, ask = self._book, Ask(entry.run_id, entry.span.start)
        most = MOST_CANDIDATES if query.most_labels is None else query.most_labels
        upcoming = self._upcoming(entry, 2 * query.following + len(book.impossible))
        # The cap falls on rows whether or not they have labels, so no test's size depends on that.
        known = [row for row in book.impossible if book.asked.get(row) != ask]
        ranked, upcoming = (rows[~np.isin(rows, known)] for rows in (ranked, upcoming))
        while True:
            chosen, spare, seen = self._first_possible(ranked[:most], query.doubted)
            following, more_spare, _ = self._first_possible(
                upcoming[: most - seen], query.following
            )
            lacking = [
                r for r in [*chosen.tolist(), *following.tolist()] if not book.is_answered(r)
            ]
            # One worklist at a time, so that how fast it is filled in changes nothing.
            if all(r in book.asked for r in lacking) or ask in map(book.asked.get, lacking):
                return chosen, following
            rows = [*lacking, *spare.tolist(), *more_spare.tolist()]
            new = [row for row in rows if not (book.is_answered(row) or row in book.asked)]
            book.ask(ask, np.array(new), query.to_come)

    def _point_out(self, entry: Entry, owed: list[int]) -> None:
        """Lest people have to finish the long list of a run that was given up."""
        book = self._book
        others = {row for row, ask in book.asked.items() if ask.run_id != entry.run_id}
        waiting = {row for row in others if not book.is_answered(row)}
        if (needed := waiting.intersection(owed)) and needed != waiting:
            book.point_out(needed)

    def _first_possible(self, queue: Ints, count: int) -> tuple[Ints, Ints, int]:
        """Whole blocks of them; spares, lest another round be needed; and how far both reach."""
        places = np.flatnonzero(~self._book.is_impossible(queue))
        count = min(count, len(places)) // self._block * self._block
        unanswered = sum(not self._book.is_answered(row) for row in queue[places[:count]].tolist())
        expected = unanswered * self._book.impossible_odds if self._book.impossible else 0
        places = places[: count + min(count, math.ceil(expected + 2 * math.sqrt(expected)))]
        return queue[places[:count]], queue[places[count:]], int(places.max(initial=-1)) + 1

    def _with_free_labels(self, entry: Entry, chosen: Ints, ranked: Ints) -> Ints:
        """Those that came with the table, or that a test of this run has paid for."""
        tested = (look.picked for look in self._entries(entry, Action.WEIGH))
        free = np.isin(ranked, np.concatenate([list(self._book.with_table), *tested]))
        free &= ~self._book.is_impossible(ranked)
        rows = np.append(chosen, ranked[free & ~np.isin(ranked, chosen)])
        return rows[: len(rows) // self._block * self._block]

    def _fill(self, entry: Entry, chosen: Ints, following: Ints) -> LabelProgress:
        before, placed = self._progress(entry), np.append(chosen, following)
        passed_over = np.setdiff1d(self._passed_over(entry), chosen)
        progress = replace(
            before,
            ready=before.ready + len(placed),
            chosen=before.ready + len(chosen) if len(chosen) else before.chosen,
            passed_over=len(passed_over),
        )
        self._ledger.record(replace(entry, placed=placed, note=asdict(progress)))
        self._book.stepped_over |= self._book.impossible
        return progress

    def _progress(self, entry: Entry) -> LabelProgress:
        book, run_id = self._book, entry.run_id
        first = {"ready": scope_of(entry.stream_id).spare}
        *_, last = first, *(e.note for e in self._entries(entry, Action.LABEL))
        impossible, weighed = (
            np.array(sorted(book.impossible), dtype=np.int64),
            self._weighed(entry),
        )
        return replace(
            LabelProgress(**last),
            passed_over=len(self._passed_over(entry)),
            weighed=len(weighed),
            counts=(),
            skipped=(
                bitset_of(impossible) & (~self._taken(entry) | bitset_of(weighed))
            ).bit_count(),
            asked=book.labels_asked[run_id],
            rounds=book.worklists[run_id],
            impossible=sum(
                book.asked[r].run_id == run_id for r in book.impossible & book.asked.keys()
            ),
        )

    def _upcoming(self, entry: Entry, wanted: int) -> Ints:
        """The rest of the shuffle, or at an endless site at least so many rows of it."""
        taken = self._taken(entry)
        if self._selector is None:
            order = np.arange(size := taken.bit_length() + wanted)
        else:
            order, size = (
                self._selector.rows(scope_of(entry.stream_id)).fair,
                self._stream.size or 0,
            )
        return np.asarray(order[~mask_of(taken, size)[order]])

    def _taken(self, entry: Entry) -> int:
        ledger = self._ledger
        touched = ledger.touched if self._selector else ledger.touched_by(entry.run_id)
        return touched | bitset_of(self._rows_of(entry, Action.LABEL))

    def _ready(self, entry: Entry) -> int:
        return scope_of(entry.stream_id).spare + len(self._rows_of(entry, Action.LABEL))

    def _passed_over(self, entry: Entry) -> Ints:
        return np.setdiff1d(self._rows_of(entry, Action.CHOOSE), self._rows_of(entry, Action.LABEL))

    def _weighed(self, entry: Entry) -> Ints:
        return np.setdiff1d(self._rows_of(entry, Action.WEIGH), self._rows_of(entry, Action.CHOOSE))

    def _rows_of(self, entry: Entry, action: Action) -> Ints:
        return np.concatenate([_NO_ROWS, *(e.rows for e in self._entries(entry, action))])

    def _entries(self, entry: Entry, action: Action) -> list[Entry]:
        """The run's own, on the same stream."""
        entries = self._ledger.entries_of(entry.run_id)
        return [e for e in entries if e.action is action and e.stream_id == entry.stream_id]
