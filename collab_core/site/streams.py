"""A site's rows, served by position."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Protocol

import numpy as np

from collab_core.data.formats import ColumnFormat, Content, DecimalMark
from collab_core.data.layout import Layout, common_levels
from collab_core.data.rows import Ints, Kind, Rows
from collab_core.data.seeds import derive_seed, generator, shuffled_order
from collab_core.data.traits import Traits
from collab_core.outcomes.classes import Classes
from collab_core.outcomes.outcome import Outcome

_SYNTHETIC_CHUNK = 256
_GLANCE = 4_000


class Stream(Protocol):
    """A site's rows in a fixed random order. No row has two positions."""

    stream_id: str
    columns: Mapping[str, Kind]
    label: str
    outcome: Outcome
    size: int | None
    secret: int  # never leaves the site
    traits: Traits = Traits()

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
    ) -> None:
        self._stated_classes = tuple(sorted(stated_classes))
        self._rows = rows[shuffled_order(seed, len(rows)) if order is None else order].compact()
        self.traits = traits or Traits()
        self.stream_id = _fingerprint(self._rows, seed)
        self.columns = self._rows.features.kinds()
        self.label = label
        self.outcome = Classes(self._rows.labels.levels)
        self.size = len(self._rows)
        self.secret = derive_seed(seed, "secret")

    def offer(self, fewest: int) -> tuple[Layout, Outcome]:
        classes = self._stated_classes or tuple(sorted(common_levels(self._rows.labels, fewest)))
        return Layout.of(self._rows, self.traits, fewest), Classes(classes)

    def read(self, span: range | Ints) -> Rows:
        return self._rows[slice(span.start, span.stop) if isinstance(span, range) else span]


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


class FixedStream(Stream):
    """A stream whose description was fixed beforehand, and so depends on none of today's cells."""

    def __init__(
        self,
        inner: Stream,
        stream_id: str,
        columns: Mapping[str, Kind],
        layout: Layout,
        outcome: Outcome,
    ) -> None:
        self.stream_id, self.columns, self.outcome = stream_id, columns, outcome
        self.label, self.size, self.secret = inner.label, inner.size, inner.secret
        self.traits, self._inner, self._layout = inner.traits, inner, layout

    def read(self, span: range | Ints) -> Rows:
        return self._inner.read(span)

    def offer(self, fewest: int) -> tuple[Layout, Outcome]:
        return self._layout, self.outcome


def _fingerprint(rows: Rows, seed: int) -> str:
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
    return digest.hexdigest()[:32]
