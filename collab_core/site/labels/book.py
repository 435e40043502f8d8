"""The labels that a site has so far, and the rows that people have been asked about."""

import threading
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from collab_core.data.layout import Layout
from collab_core.data.rows import (
    A_NUMBER,
    MISSING_CODE,
    Bools,
    Coded,
    Ints,
    Measured,
    Rows,
    measured_parts,
)
from collab_core.outcomes.numbers import Numbers
from collab_core.outcomes.outcome import Outcome
from collab_core.site.streams import Stream, with_classes


class Ask(NamedTuple):
    """A run's request for labels, known by its first position."""

    run_id: str
    position: int


class LabelBook:
    """By row of the stream. A subclass says how people are asked."""

    def __init__(self, classes: Iterable[str]) -> None:
        self.classes = tuple(sorted(classes))
        self.lock = threading.RLock()  # labels come in on another thread
        self.with_table: dict[int, str] = {}  # those that nobody had to be asked for
        self.impossible: set[int] = set()
        # These stay impossible: put back, they would open the next test, and are no fair sample.
        self.stepped_over: set[int] = set()
        self.changed: set[int] = set()  # after they were used
        self.asked: dict[int, Ask] = {}
        self.worklists: Counter[str] = Counter()  # by run
        self.labels_asked: Counter[str] = Counter()
        self._codes: dict[int, int] = {}
        self._amounts: dict[int, float] = {}

    def ask(self, ask: Ask, rows: Ints, to_come: int) -> None:
        self.note_asked(ask, rows.tolist(), len(rows))

    def point_out(self, rows: set[int]) -> None:
        """Tell people which of the rows that other runs have asked about a run needs now."""

    def note_asked(self, ask: Ask, rows: Iterable[int], count: int) -> None:
        """`count` includes rows that have since left the table."""
        self.asked |= dict.fromkeys(rows, ask)
        self.worklists[ask.run_id] += 1
        self.labels_asked[ask.run_id] += count

    def enter(self, row: int, label: str | None) -> None:
        """None is impossible. A run that has the row already keeps its last label."""
        if label is None:
            self.impossible.add(row)
        else:
            self.impossible -= {row} - self.stepped_over
            name, self._amounts[row] = measured_parts(label, self.classes)
            self._codes[row] = self.classes.index(name)

    def labels(self, rows: range | Ints, like: Coded) -> Coded:
        """Of the same kind as the table's own."""
        numbers = np.asarray(rows).tolist()
        codes = np.array([self._codes.get(row, MISSING_CODE) for row in numbers], dtype=np.int32)
        if not isinstance(like, Measured):
            return Coded(self.classes, codes)
        amounts = np.array([self._amounts.get(row, np.nan) for row in numbers])
        return replace(like, levels=self.classes, codes=codes, amounts=amounts)

    def is_answered(self, row: int) -> bool:
        return row in self._codes or row in self.impossible

    def is_impossible(self, rows: Ints) -> Bools:
        return np.isin(rows, list(self.impossible))

    @property
    def impossible_odds(self) -> float:
        """Among the answers so far."""
        impossible = len(self.impossible & self.asked.keys())
        return impossible / max(1, sum(map(self.is_answered, self.asked)) - impossible)


class HiddenLabels(LabelBook):
    """A simulation's, whose people answer at once from a stream that has every label."""

    def __init__(self, truth: Stream) -> None:
        super().__init__([A_NUMBER] if isinstance(truth.outcome, Numbers) else truth.outcome.names)
        self._truth = truth

    def ask(self, ask: Ask, rows: Ints, to_come: int) -> None:
        super().ask(ask, rows, to_come)
        for row, label in zip(rows.tolist(), self._truth.read(rows).labels.texts(), strict=True):
            self.enter(row, label)


class BookedStream(Stream):
    """A stream's features, with a book's labels in place of any that it has."""

    def __init__(self, inner: Stream, book: LabelBook) -> None:
        self._inner, self._book = inner, book
        self.stream_id, self.columns, self.label = inner.stream_id, inner.columns, inner.label
        self.size, self.secret, self.traits = inner.size, inner.secret, inner.traits
        self.outcome = with_classes(inner.outcome, book.classes)
        self.roll = inner.roll and replace(inner.roll, on_demand=True)

    def read(self, span: range | Ints) -> Rows:
        rows = self._inner.read(span)
        return replace(rows, labels=self._book.labels(span, rows.labels))

    def offer(self, fewest: int) -> tuple[Layout, Outcome]:
        return self._inner.offer(fewest)
