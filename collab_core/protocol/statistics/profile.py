"""How the rows turned out, by what a model made of them: for a number, or the time to an event."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from collab_core.base.errors import require
from collab_core.data.rows import Floats, Ints
from collab_core.models.model import Model
from collab_core.models.scored_rows import ScoredRows
from collab_core.protocol.policy import ShareLevel
from collab_core.protocol.statistics.statistic import COUNT, Statistic, require_rising, require_sum
from collab_core.protocol.v1 import node_pb2 as pb

_MAX_BINS = 256  # either way


@dataclass(frozen=True, eq=False)
class Profile(Statistic):
    """Counts the rows by their outcome's bins, and within each between the `edges` of one score.

    The `cuts` of those bins are residuals for a number, and times for an event.
    """

    field = "profile"

    edges: Floats
    cuts: Floats
    score: int = 0

    def __post_init__(self) -> None:
        require(max(len(self.edges), len(self.cuts)) <= _MAX_BINS, "it has too many bins")
        require_rising(self.edges, "edges")
        require_rising(self.cuts, "cuts")
        require(0 <= self.score < self.model.outcome.width, "its model has no such score")
        super().__post_init__()

    @property
    def levels(self) -> set[ShareLevel]:
        return set(ShareLevel)

    @property
    def kinds(self) -> int:
        return self.model.outcome.profile_size(self.cuts)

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
        scores = rows.scores(self.model)
        kinds = self.model.outcome.profile_bins(scores, rows.truth(self.model), self.cuts)
        places = kinds * (len(self.edges) + 1) + np.searchsorted(self.edges, scores[:, self.score])
        return COUNT * np.bincount(places, minlength=self.size)

    def table(self, totals: Floats) -> Floats:
        """A line for each of the outcome's bins, and a column for each of the score's."""
        return totals.reshape(self.kinds, -1)

    def check_cells(self, cells: Ints, rows: int, noise: float) -> None:
        super().check_cells(cells, rows, noise)
        require_sum(cells, COUNT * rows, COUNT * rows, noise)

    def encode(self) -> pb.Profile:
        return pb.Profile(edges=self.edges.tolist(), cuts=self.cuts.tolist(), score=self.score)

    @classmethod
    def decode(cls, model: Model, message: pb.Profile) -> Self:
        return cls(model, np.array(message.edges), np.array(message.cuts), message.score)

    @classmethod
    def of(cls, model: Model, *, noisy: bool) -> Self:
        """With bins that suit its outcome. Each cell adds noise, so then there are few."""
        outcome = model.outcome
        return cls(
            model,
            outcome.profile_edges(noisy=noisy),
            outcome.profile_cuts(noisy=noisy),
            outcome.main_score,
        )
