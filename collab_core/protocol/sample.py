"""The query for whole rows, and their form in chunks."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from collab_core.data.rows import A_NUMBER, MISSING_CODE, Coded, Features, Kind, Measured, Rows
from collab_core.outcomes.classes import Classes
from collab_core.outcomes.numbers import Numbers
from collab_core.protocol.codec import CHUNK_BYTES, LARGEST_CELL, malformed, require_distinct
from collab_core.protocol.description import Description
from collab_core.protocol.policy import ShareLevel
from collab_core.protocol.queries import Query
from collab_core.protocol.usage import Action
from collab_core.protocol.v1 import node_pb2 as pb


@dataclass(frozen=True)
class Sample(Query[Rows]):
    """Send the rows themselves: all of their columns, or only those that are named."""

    columns: tuple[str, ...] = ()
    action = Action.SAMPLE

    @property
    def levels(self) -> set[ShareLevel]:
        return {ShareLevel.ROWS}

    def reply(self, rows: Rows) -> Rows:
        features = rows.features.only(self.columns) if self.columns else rows.features
        return Rows(features, rows.labels).compact()

    def check_reply(self, reply: Rows, site: Description) -> None:
        """Raises InputError if the rows contradict what their site declared."""
        kinds = reply.features.kinds()
        if isinstance(reply.labels, Measured) == (type(site.outcome) is Classes):
            raise malformed("its labels are of another kind than the site declared")
        declared_classes = [A_NUMBER] if isinstance(site.outcome, Numbers) else site.outcome.names
        if undeclared := set(reply.labels.levels).difference(declared_classes):
            raise malformed(
                f"it has the class {min(undeclared)[:40]!r}, which the site did not declare"
            )
        for name, kind in kinds.items():
            if (declared := site.columns.get(name)) is None:
                raise malformed(f"it has the column {name[:40]!r}, which the site did not declare")
            # An endless site judges its columns by its first rows. Any may be empty in some rows.
            is_open = declared is Kind.EMPTY and site.rows is None
            if kind not in (declared, Kind.EMPTY) and not is_open:
                raise malformed(f"{name[:40]!r} is {kind} in it, and was declared {declared}")
        if lacking := set(self.columns or site.columns) - kinds.keys():
            raise malformed(f"its rows lack the column {min(lacking)[:40]!r}")


def encode_rows(rows: Rows, size: int = CHUNK_BYTES) -> Iterator[bytes]:
    """Serialized RowChunks that each fit in a message."""
    step = max(1, size // rows[:1].payload_bytes)
    for start in range(0, len(rows), step):
        part = rows[start : start + step].compact()
        chunk = pb.RowChunk(
            numeric_columns=part.features.numeric,
            numbers=part.features.numbers.astype("<f8", copy=False).tobytes(),
            categorical_columns=[_encode_coded(*c) for c in part.features.categorical.items()],
            labels=_encode_coded("", part.labels),
            amounts=_encode_amounts(part.labels),
        ).SerializeToString()
        if len(part) > 1 and len(chunk) > 2 * size:  # long texts among the levels
            yield from encode_rows(part[: len(part) // 2], size)
            yield from encode_rows(part[len(part) // 2 :], size)
        else:
            yield chunk


def decode_rows(chunk: pb.RowChunk) -> Rows:
    size, width = len(chunk.labels.codes) // 4, len(chunk.numeric_columns)
    data = chunk.numbers  # each access copies
    if not size:
        raise malformed("a chunk has no rows")
    if len(data) != 8 * size * width:
        raise malformed("its numbers do not fill its rows")
    require_distinct(
        [*chunk.numeric_columns, *(c.name for c in chunk.categorical_columns)], "column"
    )
    numbers = np.frombuffer(data, "<f8").reshape(size, width)
    if (
        max(np.fmax.reduce(numbers, None, initial=0), -np.fmin.reduce(numbers, None, initial=0))
        > LARGEST_CELL
    ):
        raise malformed(f"it holds a number beyond {LARGEST_CELL:g}")
    columns = {c.name: _decode_coded(c, size, MISSING_CODE) for c in chunk.categorical_columns}
    features = Features(tuple(chunk.numeric_columns), numbers, columns)
    return Rows(features, _with_amounts(_decode_coded(chunk.labels, size, 0), chunk.amounts))


class RowAssembler:
    """Joins a sample's chunks as they arrive, so that its numbers are only ever held once."""

    def __init__(self, size: int) -> None:
        self._size, self._filled = size, 0
        self._numeric: tuple[str, ...] = ()
        self._numbers = np.empty((size, 0))
        self._labels: list[Coded] = []
        self._columns: dict[str, list[Coded]] = {}

    def add(self, part: Rows) -> None:
        features, stop = part.features, self._filled + len(part)
        if not self._labels:
            self._numeric = features.numeric
            self._numbers = np.empty((self._size, len(features.numeric)))
            self._columns = {name: [] for name in features.categorical}
        if features.numeric != self._numeric or features.categorical.keys() != self._columns.keys():
            raise malformed("its chunks differ in their columns")
        if self._labels and type(part.labels) is not type(self._labels[0]):
            raise malformed("its chunks differ in their labels")
        if stop > self._size:
            raise malformed("it has more rows than were asked for")
        self._numbers[self._filled : stop], self._filled = features.numbers, stop
        self._labels.append(part.labels)
        for name, column in features.categorical.items():
            self._columns[name].append(column)

    def rows(self) -> Rows:
        if self._filled < self._size:
            raise malformed("it has fewer rows than were asked for")
        columns = {name: Coded.concat(parts) for name, parts in self._columns.items()}
        return Rows(Features(self._numeric, self._numbers, columns), Coded.concat(self._labels))


def _encode_coded(name: str, column: Coded) -> pb.CodedColumn:
    codes = column.codes.astype("<i4", copy=False).tobytes()
    return pb.CodedColumn(name=name, levels=column.levels, codes=codes)


def _decode_coded(message: pb.CodedColumn, size: int, lowest: int) -> Coded:
    if len(message.codes) != 4 * size:
        raise malformed("its columns differ in length")
    codes = np.frombuffer(message.codes, "<i4")
    if codes.min() < lowest or codes.max() >= len(message.levels):
        raise malformed("a code has no level")
    return Coded(tuple(message.levels), codes)


def _encode_amounts(labels: Coded) -> bytes:
    return labels.amounts.astype("<f8").tobytes() if isinstance(labels, Measured) else b""


def _with_amounts(labels: Coded, data: bytes) -> Coded:
    if not data:
        return labels
    if len(data) != 8 * len(labels) or not (abs(np.frombuffer(data, "<f8")) <= LARGEST_CELL).all():
        raise malformed("some label lacks a finite amount")
    is_number = labels.levels == (A_NUMBER,)
    return Measured(labels.levels, labels.codes, np.frombuffer(data, "<f8"), is_number=is_number)
