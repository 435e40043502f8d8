"""The query that tests a model on rows that are labelled by chance. node.proto explains it."""

from dataclasses import dataclass

import numpy as np

from collab_core.base.errors import InputError
from collab_core.data.rows import Floats, Ints
from collab_core.models.model import Model
from collab_core.outcomes.classes import Classes
from collab_core.outcomes.metrics import Fate
from collab_core.protocol.codec import malformed
from collab_core.protocol.labels import LabelProgress, LabelQuery
from collab_core.protocol.model_codec import model_bytes, model_from
from collab_core.protocol.queries import Fingerprint, Request, digest
from collab_core.protocol.v1 import node_pb2 as pb

MOST_PARTS, _MOST_STRATA = 24, 16


@dataclass(frozen=True, eq=False)
class Weigh(LabelQuery):
    """Picks each of the next rows of the shuffle with its stratum's chance, and counts them."""

    model: Model
    edges: Floats
    chances: Floats
    most_labels: int
    part: int
    to_come: int = 0

    def __post_init__(self) -> None:
        has_strata = len(self.chances) == len(self.edges) + 1 <= _MOST_STRATA
        is_rising = np.isfinite(self.edges).all() and (np.diff(self.edges) > 0).all()
        are_chances = ((self.chances > 0) & (self.chances <= 1)).all()
        has_doubt = type(self.model.outcome) is Classes and self.model.outcome.width > 1
        if not (has_strata and is_rising and are_chances and has_doubt and self.part > 0):
            raise InputError(
                f"A weighted test needs a model of classes, up to {_MOST_STRATA} strata with "
                "rising edges, a chance in (0, 1] for each, and rows in a part."
            )

    @property
    def fingerprint(self) -> Fingerprint:
        asked = self.edges.tolist(), self.chances.tolist(), self.most_labels, self.part
        return Fingerprint(self.model.sha256, digest(asked))

    def models(self) -> list[Model]:
        return [self.model]

    def strata(self, scores: Floats) -> Ints:
        return np.searchsorted(self.edges, self.model.outcome.as_classes().sureness(scores))

    def counts_in(self, progress: LabelProgress) -> Ints:
        """By part, stratum and Fate."""
        return np.array(progress.counts, dtype=np.int64).reshape(-1, len(self.chances), len(Fate))

    def check_reply(self, progress: LabelProgress, span: range) -> None:
        if len(progress.counts) % (len(self.chances) * len(Fate)):
            raise malformed("its counts do not fit the strata")
        counts = self.counts_in(progress)
        rows, picked = counts.sum(axis=(1, 2)), counts[:, :, Fate.IMPOSSIBLE :].sum()
        is_parted = (rows[:-1] == self.part).all() and (rows <= self.part).all()
        if not (is_parted and rows.sum() <= len(span) and picked <= self.most_labels):
            raise malformed("it counts other rows than were asked about")

    def encode(self, request: Request) -> pb.LabelRequest:
        weighing = pb.Weighing(edges=self.edges, chances=self.chances, part=self.part)
        return pb.LabelRequest(
            range=request.encode_range(),
            model=model_bytes(self.model),
            most_labels=self.most_labels,
            to_come=self.to_come,
            weighing=weighing,
        )

    @classmethod
    def decode(cls, message: pb.LabelRequest) -> "Weigh":
        given, model = message.weighing, model_from(message.model)
        edges, chances = np.array(given.edges), np.array(given.chances)
        return cls(model, edges, chances, message.most_labels, given.part, message.to_come)
