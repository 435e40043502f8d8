"""A site's rows, read by number."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Protocol

import numpy as np

from collab_core.data.fixed_reading import FixedReading
from collab_core.data.formats import ColumnFormat, Content, DecimalMark
from collab_core.data.layout import FEWEST_ROWS, Layout, common_levels, usual_range
from collab_core.data.rows import MISSING_CODE, Coded, Ints, Kind, Measured, Rows
from collab_core.data.seeds import derive_seed, generator, shuffled_order
from collab_core.data.traits import Traits
from collab_core.outcomes.classes import Classes
from collab_core.outcomes.events import Events
from collab_core.outcomes.numbers import Numbers
from collab_core.outcomes.outcome import Outcome
from collab_core.site.roll import Roll

_SYNTHETIC_CHUNK = 256
_GLANCE = 4_000


class Stream(Protocol):
    """A site's rows, by their numbers."""

    stream_id: str
    columns: Mapping[str, Kind]
    label: str
    outcome: Outcome
    size: int | None
    secret: int  # never leaves the site
    traits: Traits = Traits()
    roll: Roll | None = None  # unless it is endless

    def read(self, span: range | Ints) -> Rows: ...

    def offer(self, fewest: int) -> tuple[Layout, Outcome]:
        """Its layout and its outcome, as far as at least so many rows stand behind them."""


class TableStream(Stream):
    """A table, shuffled once: by the seed, unless a node's state supplies the `order`."""

    def __init__(
        self,
        rows: Rows,
        label: str,
        seed: int,
        traits: Traits | None = None,
        order: Ints | None = None,
        stated_classes: Sequence[str] = (),
        days: Ints | None = None,
    ) -> None:
        self._stated_classes = tuple(sorted(stated_classes))
        order = shuffled_order(seed, len(rows)) if order is None else order
        self._rows = rows[order].compact()
        self._has_label = self._rows.labels.codes != MISSING_CODE
        self.roll = Roll.of_one_export(self._has_label, None if days is None else days[order])
        self.traits = traits or Traits()
        self.stream_id = digest_of(self._labelled, seed)
        self.columns = self._rows.features.kinds()
        self.label = label
        self.outcome = outcome_of(self._rows.labels, self._rows.labels.levels, 1)
        self.size = len(self._rows)
        self.secret = derive_seed(seed, "secret")

    def offer(self, fewest: int) -> tuple[Layout, Outcome]:
        classes = self._stated_classes or tuple(sorted(common_levels(self._rows.labels, fewest)))
        outcome = outcome_of(self._rows.labels, classes, fewest)
        return Layout.of(self._labelled, self.traits, fewest), outcome

    def read(self, span: range | Ints) -> Rows:
        return self._rows[slice(span.start, span.stop) if isinstance(span, range) else span]

    @property
    def _labelled(self) -> Rows:
        """Rows that wait for their labels shape nothing that the site says of itself."""
        has_all_or_none = self._has_label.all() or not self._has_label.any()
        return self._rows if has_all_or_none else self._rows[self._has_label].compact()


class SyntheticStream(Stream):
    """Endless independent draws, made in chunks that each have their own seed."""

    def __init__(
        self, draw: Callable[[np.random.Generator, int], Rows], label: str, seed: int
    ) -> None:
        self._chunk = lru_cache(maxsize=1)(lambda i: draw(generator(seed, i), _SYNTHETIC_CHUNK))
        first = self._chunk(0)
        self.stream_id = f"{derive_seed(seed, 'id'):032x}"
        self.columns = first.features.kinds()
        self.label = label
        self.outcome = Classes(tuple(sorted(first.labels.levels)))
        self.size = None
        self.secret, self._draw = derive_seed(seed, "secret"), draw
        numbers = ColumnFormat(Content.NUMBER, decimal=DecimalMark.POINT)
        self.traits = Traits(dict.fromkeys(first.features.numeric, numbers))

    def offer(self, fewest: int) -> tuple[Layout, Outcome]:
        others = self._draw(generator(self.secret, "glance"), _GLANCE)
        return Layout.of(others, self.traits, fewest), self.outcome

    def read(self, span: range | Ints) -> Rows:
        if not isinstance(span, range):  # drawing the rows between them too
            return self.read(range(span.min(), span.max() + 1))[span - span.min()]
        first, offset = divmod(span.start, _SYNTHETIC_CHUNK)
        chunks = [self._chunk(i) for i in range(first, (span.stop - 1) // _SYNTHETIC_CHUNK + 1)]
        rows = chunks[0] if len(chunks) == 1 else Rows.concat(chunks)
        return rows[offset : offset + len(span)]


class NodeStream(Stream):
    """A node's table, under the numbers of its roll. `inner` has the rows that are still served.

    What is `fixed` describes it at a site with a privacy budget, so that no cell of today does.
    """

    roll: Roll

    def __init__(
        self, inner: Stream, roll: Roll, stream_id: str, fixed: FixedReading | None
    ) -> None:
        self.stream_id, self.roll, self.size = stream_id, roll, len(roll)
        self.label, self.secret, self.traits = inner.label, inner.secret, inner.traits
        self.columns, self.outcome = inner.columns, inner.outcome
        if fixed:
            self.columns = {name: fixed.kinds[name] for name in sorted(inner.traits.formats)}
            self.outcome = with_classes(inner.outcome, fixed.classes)
        self._inner, self._fixed = inner, fixed
        self._places = None if roll.is_served.all() else np.cumsum(roll.is_served) - 1

    def read(self, span: range | Ints) -> Rows:
        return self._inner.read(span if self._places is None else self._places[np.asarray(span)])

    def offer(self, fewest: int) -> tuple[Layout, Outcome]:
        return (self._fixed.layout, self.outcome) if self._fixed else self._inner.offer(fewest)


def outcome_of(labels: Coded, classes: Sequence[str], fewest: int) -> Outcome:
    """As a site states it. A range that is not given rests on at least so many rows."""
    if not isinstance(labels, Measured):
        return Classes(tuple(classes))
    # A few wild numbers must not set the scale, even where single rows may show.
    found = (usual_range(labels.amounts, rows) for rows in (max(fewest, FEWEST_ROWS), fewest))
    low, high = labels.usual or next(filter(None, found), (0.0, 0.0))
    return Numbers(low, high) if labels.is_number else Events(tuple(classes), (high,))


def with_classes(outcome: Outcome, classes: Sequence[str]) -> Outcome:
    is_of_classes = isinstance(outcome, Classes)
    return replace(outcome.as_classes(), names=tuple(sorted(classes))) if is_of_classes else outcome


def digest_of(rows: Rows, seed: int) -> str:
    """Changes with any cell or with the shuffle. A node's seed is secret, and salts it."""
    features = rows.features
    digest = hashlib.sha256(str(seed).encode())
    for name in sorted(features.numeric):
        column = features.as_numbers([name])
        digest.update(json.dumps(name).encode())
        digest.update(np.where(np.isnan(column), np.inf, column).astype("<f8").tobytes())
    for name, coded in [*sorted(features.categorical.items()), ("", rows.labels)]:
        digest.update(json.dumps([name, coded.levels]).encode())
        digest.update(coded.codes.astype("<i4").tobytes())
    if isinstance(rows.labels, Measured):
        digest.update(np.nan_to_num(rows.labels.amounts).astype("<f8").tobytes())
    return digest.hexdigest()[:32]
