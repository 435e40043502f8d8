"""A histogram of how strongly a model leans to one class, from which thresholds are judged."""

import math
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np

from collab_core.base.errors import require
from collab_core.data.rows import Ints
from collab_core.models.model import Model
from collab_core.models.scored_rows import ScoredRows
from collab_core.outcomes.calibration import Calibration
from collab_core.outcomes.classes import Classes, chances_of
from collab_core.protocol.policy import ShareLevel
from collab_core.protocol.statistics.statistic import COUNT, Statistic, require_rising, require_sum
from collab_core.protocol.v1 import node_pb2 as pb

_MAX_EDGES = 256


@dataclass(frozen=True, eq=False)
class Margins(Statistic):
    """Counts the rows between the `edges`, by kind and then by rising margin.

    A row's margin is the positive class's score less the highest other one or, with a
    `calibration`, that class's log odds. The kinds are the positive rows and the others. With more
    than two classes, those others that would be right unless called positive are counted apart.
    """

    field = "margins"

    positive: str
    edges: tuple[float, ...]
    calibration: Calibration | None = None

    def __post_init__(self) -> None:
        require(len(self.edges) <= _MAX_EDGES, f"it has more than {_MAX_EDGES} edges")
        require_rising(np.array(self.edges), "edges")
        require(type(self.model.outcome) is Classes, "only classes have margins")
        if self.calibration:
            self.calibration.check(self.model.outcome)
        super().__post_init__()

    @property
    def levels(self) -> set[ShareLevel]:
        return set(ShareLevel) - {ShareLevel.COUNTS} if self.calibration else set(ShareLevel)

    @property
    def kinds(self) -> int:
        return 3 if self.model.outcome.width > 2 and not self.calibration else 2

    @property
    def size(self) -> int:
        return self.kinds * (len(self.edges) + 1)

    @property
    def sensitivity(self) -> float:
        return math.sqrt(2) * COUNT

    @property
    def most_in_a_cell(self) -> int:
        return COUNT

    def compute(self, rows: ScoredRows) -> Ints:
        classes, scores = self.model.outcome.as_classes(), rows.scores(self.model)
        margins, otherwise = classes.margins(scores, self.positive)
        if self.calibration:
            is_own = np.arange(classes.width) == classes.place(self.positive)
            chances = chances_of(self.calibration.slope * scores + self.calibration.offsets)
            margins = np.log(chances @ is_own) - np.log(chances @ ~is_own)
        is_other = ~rows.labels.equal_to(self.positive)
        is_wrong_anyway = otherwise != rows.truth(self.model)
        kinds = is_other * (1 + (is_wrong_anyway & (self.kinds == 3)))
        places = kinds * (len(self.edges) + 1) + np.searchsorted(self.edges, margins)
        return COUNT * np.bincount(places, minlength=self.size)

    def check_cells(self, cells: Ints, rows: int, noise: float) -> None:
        super().check_cells(cells, rows, noise)
        require_sum(cells, COUNT * rows, COUNT * rows, noise)

    def encode(self) -> pb.Margins:
        calibration = asdict(self.calibration) if self.calibration else {}
        return pb.Margins(positive=self.positive, edges=self.edges, **calibration)

    @classmethod
    def decode(cls, model: Model, message: pb.Margins) -> Self:
        is_calibrated = message.HasField("slope")
        calibration = Calibration(message.slope, tuple(message.offsets)) if is_calibrated else None
        return cls(model, message.positive, tuple(message.edges), calibration)
