"""The query that has a site's people label some rows. node.proto explains its fields."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields

from collab_core.base.errors import InputError
from collab_core.models.model import Model
from collab_core.protocol.codec import MOST_ROWS, malformed
from collab_core.protocol.model_codec import model_bytes, model_from
from collab_core.protocol.queries import Fingerprint, Query, Request, digest
from collab_core.protocol.usage import Action
from collab_core.protocol.v1 import node_pb2 as pb

MOST_CANDIDATES = 1_000_000  # in one request


@dataclass(frozen=True)
class LabelProgress:
    """A run's totals at one site."""

    ready: int = 0
    chosen: int = 0
    passed_over: int = 0
    skipped: int = 0
    asked: int = 0
    rounds: int = 0
    impossible: int = 0
    owed: int = 0
    weighed: int = 0
    counts: Sequence[int] = ()


class LabelQuery(Query[LabelProgress]):
    """One that may have to wait for people. It is repeated until no label is owed."""

    action = Action.LABEL
    to_come: int

    def encode(self, request: Request) -> pb.LabelRequest:
        raise NotImplementedError

    def check_reply(self, progress: LabelProgress, span: range) -> None:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class AskLabels(LabelQuery):
    """For the rows that a model doubts most, and then for the next rows of the shuffle."""

    following: int
    model: Model | None = None
    doubted: int = 0
    candidates: int = 0
    most_labels: int | None = None
    to_come: int = 0

    def __post_init__(self) -> None:
        if self.candidates > MOST_CANDIDATES or (self.doubted > 0) != (self.model is not None):
            raise InputError(
                f"A choice of rows needs a model, and at most {MOST_CANDIDATES:,} candidates."
            )

    @property
    def fingerprint(self) -> Fingerprint:
        asked = digest((self.following, self.doubted, self.candidates, self.most_labels))
        return Fingerprint(self.model.sha256 if self.model else "", asked)

    def models(self) -> list[Model]:
        return [self.model] if self.model else []

    def check_reply(self, progress: LabelProgress, span: range) -> None:
        if progress.ready < span.start:
            raise malformed("it has lost labels that it had")

    def encode(self, request: Request) -> pb.LabelRequest:
        return pb.LabelRequest(
            range=request.encode_range(),
            following=self.following,
            model=model_bytes(self.model) if self.model else b"",
            doubted=self.doubted,
            candidates=self.candidates,
            most_labels=self.most_labels,
            to_come=self.to_come,
        )

    @classmethod
    def decode(cls, message: pb.LabelRequest) -> "AskLabels":
        return cls(
            message.following,
            model_from(message.model) if message.model else None,
            message.doubted,
            message.candidates,
            message.most_labels if message.HasField("most_labels") else None,
            message.to_come,
        )


def encode_progress(progress: LabelProgress) -> pb.LabelProgress:
    return pb.LabelProgress(**asdict(progress))


def decode_progress(message: pb.LabelProgress) -> LabelProgress:
    totals = {f.name: getattr(message, f.name) for f in fields(LabelProgress) if f.name != "counts"}
    found = LabelProgress(**totals, counts=tuple(message.counts))
    if max(*totals.values(), sum(found.counts)) > MOST_ROWS:
        raise malformed("it counts more rows than a site can have")
    if found.chosen > found.ready or max(found.rounds, found.impossible) > found.asked:
        raise malformed("its counts of labels do not fit each other")
    return found
