"""The query for a model's mistakes. Every share level answers it."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from collab_core.data.rows import Rows
from collab_core.models.model import Model
from collab_core.protocol.codec import malformed
from collab_core.protocol.metrics import Confusion, Tally
from collab_core.protocol.queries import Fingerprint, Floors, Query, digest, merged
from collab_core.protocol.subgroups import by_group, check_partitions, outcomes
from collab_core.protocol.usage import Action
from collab_core.protocol.v1 import node_pb2 as pb


@dataclass(frozen=True)
class Counts:
    """A model's rows and mistakes by true class, and its false alarms if they were asked for."""

    by_class: Mapping[str, Tally]
    false_alarms: int | None = None
    groups: Mapping[str, Confusion] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.overall.rows

    def __add__(self, other: "Counts") -> "Counts":
        alarms = self.false_alarms
        return Counts(
            merged([*self.by_class.items(), *other.by_class.items()]),
            None if alarms is None else alarms + (other.false_alarms or 0),
            merged([*self.groups.items(), *other.groups.items()]),
        )

    @property
    def overall(self) -> Tally:
        return sum(self.by_class.values(), Tally())

    @property
    def payload_bytes(self) -> int:
        alarms = 0 if self.false_alarms is None else 8
        return 16 * len(self.by_class) + alarms + 40 * len(self.groups)


@dataclass(frozen=True, eq=False)
class Score(Query[Counts]):
    """Count a model's mistakes. A `certifying` test is answered only on rows new to its run."""

    rpc, rows_at_once = "Score", 8192

    model: Model
    certifying: bool
    positive: str | None = None  # count false alarms for this class too
    partitions: tuple[Model, ...] = ()  # and count by their groups

    def __post_init__(self) -> None:
        check_partitions(self.partitions)

    @property
    def action(self) -> Action:  # type: ignore[override]
        return Action.CERTIFY if self.certifying else Action.SCORE

    @property
    def fingerprint(self) -> Fingerprint:
        groups = digest([partition.sha256 for partition in self.partitions] or None)
        return Fingerprint(self.model.sha256, digest(self.positive) + groups)

    def models(self) -> list[Model]:
        return [self.model, *self.partitions]

    def ignoring_case(self) -> Self:
        partitions = tuple(partition.ignoring_case for partition in self.partitions)
        return replace(self, model=self.model.ignoring_case, partitions=partitions)

    def compute(self, rows: Rows, floors: Floors) -> Counts:
        predicted, labels = self.model.predict(rows.features).codes, rows.labels
        mistaken = predicted != self.model.class_codes(labels)
        seen = np.bincount(labels.codes).tolist()
        wrong = np.bincount(labels.codes[mistaken], minlength=len(seen)).tolist()
        by_class = {labels.levels[c]: Tally(wrong[c], n) for c, n in enumerate(seen) if n}
        alarms, groups = None, {}
        if self.positive is not None:
            alarms = int((predicted[mistaken] == self.model.class_code(self.positive)).sum())
        if self.partitions:
            added = outcomes(self.model, rows, self.positive)
            groups = by_group(self.partitions, rows.features, added, floors.minimum)
        return Counts(by_class, alarms, groups)


def encode_counts(counts: Counts) -> pb.Counts:
    return pb.Counts(
        classes=[
            pb.ClassCount(label=label, rows=tally.rows, mistakes=tally.mistakes)
            for label, tally in counts.by_class.items()
        ],
        false_alarms=counts.false_alarms,
        groups=[pb.GroupCounts(name=n, counts=seen.counts) for n, seen in counts.groups.items()],
    )


def decode_counts(message: pb.Counts) -> Counts:
    if any(count.mistakes > count.rows for count in message.classes):
        raise malformed("it counts more mistakes than rows")
    if sum(count.rows for count in message.classes) > sys.maxsize:
        raise malformed("it counts more rows than a site can have")
    if message.false_alarms > sum(count.mistakes for count in message.classes):
        raise malformed("it counts more false alarms than mistakes")
    by_class = {count.label: Tally(count.mistakes, count.rows) for count in message.classes}
    if any(len(group.counts) != len(Confusion().counts) for group in message.groups):
        raise malformed("a subgroup's counts are not whole")
    groups = {group.name: Confusion.of(group.counts) for group in message.groups}
    counts = Counts(
        by_class, message.false_alarms if message.HasField("false_alarms") else None, groups
    )
    if any(seen != seen.possible() or seen.rows > len(counts) for seen in groups.values()):
        raise malformed("a subgroup's counts do not fit its rows")
    return counts
