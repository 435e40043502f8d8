"""A site's rows, served by position."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Protocol

import numpy as np

from collab_core.base.spelling import fold, fold_all
from collab_core.data.formats import ColumnFormat, Content, DecimalMark
from collab_core.data.rows import Coded, Features, Floats, Ints, Kind, Rows
from collab_core.data.seeds import derive_seed, generator, shuffled_order
from collab_core.data.traits import Traits

_SYNTHETIC_CHUNK = 256
_GLANCE = 4_000


class Stream(Protocol):
    """A site's rows in a fixed random order. No row has two positions."""

    stream_id: str
    columns: Mapping[str, Kind]
    label: str
    classes: tuple[str, ...]
    size: int | None
    secret: int  # never leaves the site
    traits: Traits = Traits()

    def read(self, span: range | Ints) -> Rows: ...

    def glance(self) -> Rows:
        """Its rows, or some like them, to size batches by."""


class TableStream(Stream):
    """A table, shuffled once: by the seed, unless a node's state supplies the `order`."""

    def __init__(
        self,
        rows: Rows,
        label: str,
        seed: int,
        traits: Traits | None = None,
        order: Ints | None = None,
    ) -> None:
        self._rows = rows[shuffled_order(seed, len(rows)) if order is None else order].compact()
        self.traits = traits or Traits()
        self.stream_id = _fingerprint(self._rows, seed)
        self.columns = self._rows.features.kinds()
        self.label = label
        self.classes = self._rows.labels.levels
        self.size = len(self._rows)
        self.secret = derive_seed(seed, "secret")

    def glance(self) -> Rows:
        return self._rows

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
        self.classes = tuple(sorted(first.labels.levels))
        self.size = None
        self.secret, self._draw = derive_seed(seed, "secret"), draw
        numbers = ColumnFormat(Content.NUMBER, decimal=DecimalMark.POINT)
        self.traits = Traits(dict.fromkeys(first.features.numeric, numbers))

    def glance(self) -> Rows:
        return self._draw(generator(self.secret, "glance"), _GLANCE)

    def read(self, span: range | Ints) -> Rows:
        if not isinstance(span, range):
            return self.read(range(span.min(), span.max() + 1))[span - span.min()]
        first, offset = divmod(span.start, _SYNTHETIC_CHUNK)
        chunks = [self._chunk(i) for i in range(first, (span.stop - 1) // _SYNTHETIC_CHUNK + 1)]
        rows = chunks[0] if len(chunks) == 1 else Rows.concat(chunks)
        return rows[offset : offset + len(span)]


class PublicStream(Stream):
    """A stream whose description depends on no cell: a codebook states all of it."""

    def __init__(
        self, inner: Stream, traits: Traits, classes: Iterable[str], order: bytes = b""
    ) -> None:
        self._inner, self.traits, self.classes = inner, traits, tuple(sorted(classes))
        self.label, self.size, self.secret = inner.label, inner.size, inner.secret
        self.columns = {
            name: Kind.CATEGORICAL if found.content is Content.CATEGORY else Kind.NUMERIC
            for name, found in sorted(traits.formats.items())
        }
        stated = json.dumps(
            [self.secret, self.size, self.classes, traits.to_json()], sort_keys=True
        )
        self.stream_id = hashlib.sha256(stated.encode() + order).hexdigest()[:32]

    def read(self, span: range | Ints) -> Rows:
        rows = self._inner.read(span)
        columns: dict[str, Floats | Coded] = {}
        for name, found in self.traits.formats.items():
            if found.range:
                columns[name] = rows.features.as_numbers([name])[:, 0].clip(*found.range)
            else:
                column = rows.features.as_coded(name)
                listed = set(fold_all(tuple(found.categories)))
                levels = tuple(level for level in column.levels if fold(level) in listed)
                columns[name] = Coded(levels, column.codes_in(levels))
        return Rows(Features.from_columns(columns, len(rows)), rows.labels)

    def glance(self) -> Rows:
        raise AssertionError("nothing about a private table may be judged from its rows")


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
