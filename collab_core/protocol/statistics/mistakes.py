"""An error test: counts of a model's mistakes. Every share level answers it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from collab_core.base.errors import require
from collab_core.data.rows import MAX_CLASSES, Ints
from collab_core.models.model import Model
from collab_core.models.scored_rows import ScoredRows
from collab_core.outcomes.metrics import Confusion
from collab_core.outcomes.numbers import Intervals
from collab_core.protocol.model_codec import model_bytes, model_from
from collab_core.protocol.partitions import check_partitions
from collab_core.protocol.policy import ShareLevel
from collab_core.protocol.statistics.statistic import Statistic, require_rising, require_sum
from collab_core.protocol.v1 import node_pb2 as pb

_MAX_WIDENINGS = 128
# The kinds of row, as what one of each adds to a Confusion.
_RIGHT_OR_WRONG = (Confusion(1), Confusion(1, mistakes=1))
_BY_CLASS = (
    Confusion(1),
    Confusion(1, mistakes=1),
    Confusion(1, mistakes=1, false_alarms=1),
    Confusion(1, positives=1),
    Confusion(1, mistakes=1, positives=1, misses=1),
)


@dataclass(frozen=True, eq=False)
class Mistakes(Statistic):
    """Counts the rows of each kind: in all, in each subgroup, and then of some labels.

    The first kind has no cell of its own in the overall counts, since the number of rows is known.

    With `widenings` of a model's intervals, a row's kind is how many of those it is outside.
    """

    field = "mistakes"

    positive: str | None = None
    partitions: tuple[Model, ...] = ()
    counted_labels: tuple[str, ...] = ()
    widenings: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        check_partitions(self.partitions)
        require(
            len(set(self.counted_labels)) == len(self.counted_labels) <= MAX_CLASSES,
            "it repeats a class",
        )
        if self.widenings:
            has_intervals = isinstance(self.model.outcome, Intervals) and self.positive is None
            require(has_intervals and len(self.widenings) <= _MAX_WIDENINGS, "it cannot be widened")
            require_rising(np.array(self.widenings), "widenings")
        super().__post_init__()

    @property
    def levels(self) -> set[ShareLevel]:
        return set(ShareLevel)

    @property
    def size(self) -> int:
        return len(self._kinds) * (1 + len(self._groups)) - 1 + len(self.counted_labels)

    @property
    def sensitivity(self) -> float:
        # A replaced row leaves one cell and joins another, in each set of counts.
        overall = 1 if len(self._kinds) == 2 else 2
        return math.sqrt(overall + 2 * len(self.partitions) + 2 * bool(self.counted_labels))

    @property
    def most_in_a_cell(self) -> int:
        return 1

    @property
    def work_per_row(self) -> int:
        return super().work_per_row + len(self.widenings)

    @cached_property
    def meanings(self) -> tuple[Confusion, ...]:
        """What a row in each cell adds to a Confusion, apart from the cells of labels."""
        return self.meanings_at(0)

    def meanings_at(self, widening: int) -> tuple[Confusion, ...]:
        kinds = (*self._kinds[:1] * (1 + widening), *self._kinds[1 + widening :])
        return (
            *(replace(kind, rows=0) for kind in kinds[1:]),
            *(Confusion(subgroups={name: kind}) for name in self._groups for kind in kinds),
        )

    def compute(self, rows: ScoredRows) -> Ints:
        model, count = self.model, len(self._kinds)
        outcome, scores, truth = model.outcome, rows.scores(model), rows.truth(model)
        widened = [scores + np.array([0, its]) for its in self.widenings] or [scores]
        kinds = np.sum([outcome.failures(its, truth) for its in widened], axis=0)
        if self.positive is not None:
            is_positive = outcome.as_tested(scores, rows.labels).equal_to(self.positive)
            is_alarm = model.outcome.predictions(scores).equal_to(self.positive) & ~is_positive
            kinds += 3 * is_positive + is_alarm  # their places in _BY_CLASS
        cells = [np.bincount(kinds, minlength=count)[1:]]
        for partition in self.partitions:
            places = rows.scores(partition).argmax(axis=1) * count + kinds
            cells.append(np.bincount(places, minlength=partition.outcome.width * count))
        if self.counted_labels:
            codes = outcome.classes_of(rows.labels).codes_in(self.counted_labels)
            cells.append(np.bincount(codes + 1, minlength=len(self.counted_labels) + 1)[1:])
        return np.concatenate(cells)

    def confusion(self, cells: Ints, rows: int, widening: int = 0) -> Confusion:
        """Its counts are as noisy as the cells, and need not fit each other."""
        meanings = self.meanings_at(widening) if widening else self.meanings
        pairs = zip(meanings, cells.tolist(), strict=False)
        return sum((meaning * count for meaning, count in pairs), Confusion(rows))

    def label_counts(self, cells: Ints) -> dict[str, int]:
        return dict(zip(self.counted_labels, cells[len(self.meanings) :].tolist(), strict=True))

    def check_cells(self, cells: Ints, rows: int, noise: float) -> None:
        super().check_cells(cells, rows, noise)
        count, start = len(self._kinds), len(self._kinds) - 1
        require_sum(cells[:start], 0, rows, noise)
        for partition in self.partitions:
            by_group = cells[start : start + count * partition.outcome.width].reshape(-1, count)
            require_sum(by_group, rows, rows, noise)
            for kind in range(1, count):
                require_sum(np.append(by_group[:, kind], -cells[kind - 1]), 0, 0, noise)
            start += by_group.size
        require_sum(cells[start:], 0, rows, noise)

    def models(self) -> list[Model]:
        return [self.model, *self.partitions]

    def encode(self) -> pb.Mistakes:
        partitions = map(model_bytes, self.partitions)
        return pb.Mistakes(
            positive=self.positive,
            partitions=partitions,
            classes=self.counted_labels,
            widenings=self.widenings,
        )

    @classmethod
    def decode(cls, model: Model, message: pb.Mistakes) -> Self:
        positive = message.positive if message.HasField("positive") else None
        partitions = tuple(map(model_from, message.partitions))
        return cls(model, positive, partitions, tuple(message.classes), tuple(message.widenings))

    @property
    def _kinds(self) -> tuple[Confusion, ...]:
        if self.positive is not None:
            return _BY_CLASS
        return (*_RIGHT_OR_WRONG, *_RIGHT_OR_WRONG[1:] * (len(self.widenings) - 1))

    @property
    def _groups(self) -> list[str]:
        return [name for partition in self.partitions for name in partition.outcome.names]
