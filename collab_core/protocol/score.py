"""The query for a model's mistakes. Every share level answers it."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from collab_core.base.spelling import fold
from collab_core.data.rows import Rows
from collab_core.models.model import Model
from collab_core.protocol.codec import malformed, require_distinct
from collab_core.protocol.declared import check_classes
from collab_core.protocol.description import Description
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

    def confusion(self, counts: Counts) -> Confusion:
        overall = counts.overall
        if self.positive is None:
            return Confusion(overall.rows, overall.mistakes, groups=counts.groups)
        positive = self._spelled(self.positive)
        positives = sum(
            (its for label, its in counts.by_class.items() if self._spelled(label) == positive),
            Tally(),
        )
        # An older node does not count false alarms. They are among the other classes' mistakes.
        most = overall.mistakes - positives.mistakes
        alarms = most if counts.false_alarms is None else counts.false_alarms
        seen = overall.rows, overall.mistakes, positives.rows, positives.mistakes, alarms
        return Confusion.of(seen, counts.groups)

    def check_reply(self, reply: Counts, site: Description) -> None:
        check_classes(site, reply.by_class)
        known, seen = set(self.model.exact.classes), self.confusion(reply)
        for label, tally in reply.by_class.items():
            if tally.mistakes < tally.rows and self._spelled(label) not in known:
                raise malformed("it counts rows as right whose class the model never predicts")
        if not seen.fits:
            raise malformed("it counts more false alarms than mistakes on the other classes")
        partitions = self.partitions if site.counts_subgroups else ()
        if reply.groups.keys() != {name for partition in partitions for name in partition.classes}:
            raise malformed("its subgroups are not those asked for")
        for partition in partitions:
            grouped = sum(map(seen.within, partition.classes), Confusion())
            left_out = Confusion.of(map(operator.sub, seen.counts, grouped.counts))
            if not left_out.fits:
                raise malformed("its subgroups add up to more than its whole test")

    def _spelled(self, label: str) -> str:
        """By the model's own rule for letter case, as the node counted its mistakes and alarms."""
        return fold(label) if self.model.caseless else label


def encode_counts(counts: Counts) -> pb.Counts:
    return pb.Counts(
        classes=[
            pb.ClassCount(label=label, rows=tally.rows, mistakes=tally.mistakes)
            for label, tally in counts.by_class.items()
        ],
        false_alarms=counts.false_alarms,
        groups=[pb.GroupCounts(name=n, counts=seen.counts) for n, seen in counts.groups.items()],
    )


def decode_counts(message: pb.Counts, rows: int) -> Counts:
    """Of a test on so many rows."""
    require_distinct((count.label for count in message.classes), "class")
    require_distinct((group.name for group in message.groups), "subgroup")
    if (counted := sum(count.rows for count in message.classes)) != rows:
        raise malformed(f"it counts {counted:,} rows, and was asked about {rows:,}")
    if any(count.mistakes > count.rows for count in message.classes):
        raise malformed("it counts more mistakes than rows")
    if any(len(group.counts) != len(Confusion().counts) for group in message.groups):
        raise malformed("a subgroup's counts are not whole")
    groups = {group.name: Confusion.of(group.counts) for group in message.groups}
    if not all(seen.fits for seen in groups.values()):
        raise malformed("a subgroup's counts do not fit each other")
    by_class = {count.label: Tally(count.mistakes, count.rows) for count in message.classes}
    alarms = message.false_alarms if message.HasField("false_alarms") else None
    return Counts(by_class, alarms, groups)
