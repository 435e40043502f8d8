"""The query for a model's mistakes. Every share level answers it."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from collab_core.data.rows import Rows
from collab_core.models.model import Model
from collab_core.protocol.codec import malformed
from collab_core.protocol.metrics import Tally
from collab_core.protocol.queries import Fingerprint, Floors, Query, digest, merged
from collab_core.protocol.usage import Action
from collab_core.protocol.v1 import node_pb2 as pb


@dataclass(frozen=True)
class Counts:
    """A model's rows and mistakes by true class, and its false alarms if they were asked for."""

    by_class: Mapping[str, Tally]
    false_alarms: int | None = None

    def __len__(self) -> int:
        return self.overall.rows

    def __add__(self, other: "Counts") -> "Counts":
        alarms = self.false_alarms
        return Counts(
            merged([*self.by_class.items(), *other.by_class.items()]),
            None if alarms is None else alarms + (other.false_alarms or 0),
        )

    @property
    def overall(self) -> Tally:
        return sum(self.by_class.values(), Tally())

    @property
    def payload_bytes(self) -> int:
        return 16 * len(self.by_class) + (0 if self.false_alarms is None else 8)


@dataclass(frozen=True, eq=False)
class Score(Query[Counts]):
    """Count a model's mistakes. A `certifying` test is answered only on rows new to its run."""

    rpc, rows_at_once = "Score", 8192

    model: Model
    certifying: bool
    positive: str | None = None  # count false alarms for this class too

    @property
    def action(self) -> Action:  # type: ignore[override]
        return Action.CERTIFY if self.certifying else Action.SCORE

    @property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint(self.model.sha256, digest(self.positive))

    def models(self) -> list[Model]:
        return [self.model]

    def ignoring_case(self) -> Self:
        return replace(self, model=self.model.ignoring_case)

    def compute(self, rows: Rows, floors: Floors) -> Counts:
        predicted, labels = self.model.predict(rows.features).codes, rows.labels
        mistaken = predicted != self.model.class_codes(labels)
        seen = np.bincount(labels.codes).tolist()
        wrong = np.bincount(labels.codes[mistaken], minlength=len(seen)).tolist()
        by_class = {labels.levels[c]: Tally(wrong[c], n) for c, n in enumerate(seen) if n}
        if self.positive is None:
            return Counts(by_class)
        alarms = predicted[mistaken] == self.model.class_code(self.positive)
        return Counts(by_class, int(np.count_nonzero(alarms)))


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
    if sum(count.rows for count in message.classes) > sys.maxsize:
        raise malformed("it counts more rows than a site can have")
    if message.false_alarms > sum(count.mistakes for count in message.classes):
        raise malformed("it counts more false alarms than mistakes")
    by_class = {count.label: Tally(count.mistakes, count.rows) for count in message.classes}
    return Counts(by_class, message.false_alarms if message.HasField("false_alarms") else None)
