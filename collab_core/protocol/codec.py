"""Queries and replies to and from protobuf. A decoder raises InputError on a malformed message."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import TypeVar

import numpy as np
from google.protobuf.message import DecodeError, Message

from collab_core.base.errors import InputError
from collab_core.data.rows import MISSING_CODE, Coded, Features, Kind, Rows, Traits
from collab_core.protocol.description import Description, FreshStream, Limits
from collab_core.protocol.metrics import Tally
from collab_core.protocol.policy import Share
from collab_core.protocol.queries import Bill, Counts, RangeQuery, RunUsage
from collab_core.protocol.v1 import node_pb2 as pb
from collab_core.transport.channels import CHUNK_BYTES

_KINDS = {
    Kind.NUMERIC: pb.KIND_NUMERIC,
    Kind.CATEGORICAL: pb.KIND_CATEGORICAL,
    Kind.EMPTY: pb.KIND_EMPTY,
}
_SHARES = {
    Share.ROWS: pb.SHARE_ROWS,
    Share.SUMMARIES: pb.SHARE_SUMMARIES,
    Share.COUNTS: pb.SHARE_COUNTS,
}

_M = TypeVar("_M", bound=Message)


def parse(kind: type[_M], data: bytes) -> _M:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise malformed(f"it is not a {kind.DESCRIPTOR.name}") from None


def pieces(data: bytes, size: int) -> list[bytes]:
    """Serialized Pieces, which are also ModelChunks. There is always at least one."""
    starts = range(0, len(data) or 1, size)
    return [pb.Piece(data=data[start : start + size]).SerializeToString() for start in starts]


def encode_description(site: Description) -> pb.Description:
    traits = site.traits
    return pb.Description(
        name=site.name,
        stream_id=site.stream_id,
        columns=[
            pb.Column(
                name=n,
                kind=_KINDS[kind],
                dates=n in traits.dates,
                na_missing=n in traits.na_missing,
            )
            for n, kind in site.columns.items()
        ],
        label=site.label,
        classes=site.classes,
        rows=site.rows,
        block=site.block,
        share=_SHARES[site.share],
        limits=pb.Limits(**asdict(site.limits)),
        fresh=pb.FreshStream(**asdict(site.fresh)) if site.fresh else None,
        withheld=sorted(traits.withheld),
        missing=sorted(traits.missing),
        revision=site.revision,
    )


def decode_description(message: pb.Description) -> Description:
    kinds = {code: kind for kind, code in _KINDS.items()}
    shares = {code: share for share, code in _SHARES.items()}
    if any(column.kind not in kinds for column in message.columns) or message.share not in shares:
        raise malformed("it has a column kind or share level that this version does not know")
    if not (message.block and message.classes):
        raise malformed("it declares no block size or no class")
    fresh = FreshStream(
        message.fresh.stream_id, message.fresh.rows, message.fresh.reusable, message.fresh.gone
    )
    return Description(
        name=message.name,
        stream_id=message.stream_id,
        columns={column.name: kinds[column.kind] for column in message.columns},
        label=message.label,
        classes=tuple(message.classes),
        rows=message.rows if message.HasField("rows") else None,
        block=message.block,
        share=shares[message.share],
        traits=Traits(
            frozenset(column.name for column in message.columns if column.dates),
            frozenset(column.name for column in message.columns if column.na_missing),
            frozenset(message.withheld),
            frozenset(message.missing),
        ),
        limits=Limits(**{field.name: value for field, value in message.limits.ListFields()}),
        fresh=fresh if message.HasField("fresh") else None,
        revision=message.revision,
    )


def encode_range(query: RangeQuery) -> pb.Range:
    span = query.span
    return pb.Range(
        run_id=query.run_id, stream_id=query.stream_id, start=span.start, stop=span.stop
    )


def decode_range(message: pb.Range) -> tuple[str, str, range]:
    return message.run_id, message.stream_id, range(message.start, message.stop)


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
        ).SerializeToString()
        if len(part) > 1 and len(chunk) > 2 * size:  # long texts among the levels
            yield from encode_rows(part[: len(part) // 2], size)
            yield from encode_rows(part[len(part) // 2 :], size)
        else:
            yield chunk


def decode_rows(chunk: pb.RowChunk) -> Rows:
    size, width = len(chunk.labels.codes) // 4, len(chunk.numeric_columns)
    data = chunk.numbers  # each access copies
    if len(data) != 8 * size * width:
        raise malformed("its numbers do not fill its rows")
    numbers = np.frombuffer(data, "<f8").reshape(size, width)
    if np.isinf(numbers).any():
        raise malformed("it holds an infinite number")
    columns = {c.name: _decode_coded(c, size, MISSING_CODE) for c in chunk.categorical_columns}
    features = Features(tuple(chunk.numeric_columns), numbers, columns)
    return Rows(features, _decode_coded(chunk.labels, size, 0))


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


def encode_counts(counts: Counts) -> pb.Counts:
    return pb.Counts(
        classes=[
            pb.ClassCount(label=label, rows=tally.rows, mistakes=tally.mistakes)
            for label, tally in counts.by_class.items()
        ],
        false_alarms=counts.false_alarms,
    )


def decode_counts(message: pb.Counts) -> Counts:
    if any(count.mistakes > count.rows for count in message.classes):
        raise malformed("it counts more mistakes than rows")
    if message.false_alarms > sum(count.mistakes for count in message.classes):
        raise malformed("it counts more false alarms than mistakes")
    by_class = {count.label: Tally(count.mistakes, count.rows) for count in message.classes}
    return Counts(by_class, message.false_alarms if message.HasField("false_alarms") else None)


def encode_usage(usage: RunUsage) -> pb.RunUsage:
    bill = usage.bill
    return pb.RunUsage(
        train=bill.train, test=bill.test, released=bill.released, earlier_runs=usage.earlier_runs
    )


def decode_usage(message: pb.RunUsage) -> RunUsage:
    return RunUsage(Bill(message.train, message.test, message.released), message.earlier_runs)


def _encode_coded(name: str, column: Coded) -> pb.CodedColumn:
    codes = column.codes.astype("<i4", copy=False).tobytes()
    return pb.CodedColumn(name=name, levels=column.levels, codes=codes)


def _decode_coded(message: pb.CodedColumn, size: int, lowest: int) -> Coded:
    if len(message.codes) != 4 * size:
        raise malformed("its columns differ in length")
    codes = np.frombuffer(message.codes, "<i4")
    if ((codes < lowest) | (codes >= len(message.levels))).any():
        raise malformed("a code has no level")
    return Coded(tuple(message.levels), codes)


def malformed(problem: str) -> InputError:
    return InputError(
        f"The message is malformed: {problem}. Run the same collab-pac version at both ends."
    )
