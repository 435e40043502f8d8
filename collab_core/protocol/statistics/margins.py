"""A histogram of how strongly a model leans to one class, from which thresholds are judged."""

import math
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np

from collab_core.data.rows import MISSING_CODE, Ints
from collab_core.models.calibration import Calibration
from collab_core.models.encoder import require
from collab_core.models.model import Model
from collab_core.models.scored_rows import ScoredRows, chances_of
from collab_core.protocol.policy import Share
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
        if self.calibration:
            self.calibration.check(self.model)
        super().__post_init__()

    @property
    def levels(self) -> set[Share]:
        return set(Share) - {Share.COUNTS} if self.calibration else set(Share)

    @property
    def kinds(self) -> int:
        return 3 if len(self.model.classes) > 2 and not self.calibration else 2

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
        model, scores = self.model, rows.scores(self.model)
        code = model.class_code(self.positive)
        is_own = np.arange(len(model.classes)) == code
        own = scores[:, code] if code != MISSING_CODE else np.full(len(scores), -np.inf)
        others = np.where(is_own, -np.inf, scores)
        margins = own - others.max(axis=1)
        if self.calibration:
            chances = chances_of(self.calibration.slope * scores + self.calibration.offsets)
            margins = np.log(chances @ is_own) - np.log(chances @ ~is_own)
        is_other = rows.classes_among([self.positive], model) != 0
        is_wrong_anyway = others.argmax(axis=1) != model.class_codes(rows.labels)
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
