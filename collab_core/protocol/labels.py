"""The query that has a site's people label some rows. node.proto explains its fields."""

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


@dataclass(frozen=True, eq=False)
class AskLabels(Query[LabelProgress]):
    """For the rows that a model doubts most, and then for the next rows of the shuffle."""

    action = Action.LABEL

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


def encode_label_request(request: Request, query: AskLabels) -> pb.LabelRequest:
    return pb.LabelRequest(
        range=request.encode_range(),
        following=query.following,
        model=model_bytes(query.model) if query.model else b"",
        doubted=query.doubted,
        candidates=query.candidates,
        most_labels=query.most_labels,
        to_come=query.to_come,
    )


def decode_label_request(message: pb.LabelRequest) -> Request:
    query = AskLabels(
        message.following,
        model_from(message.model) if message.model else None,
        message.doubted,
        message.candidates,
        message.most_labels if message.HasField("most_labels") else None,
        message.to_come,
    )
    return Request.about(message.range, query)


def encode_progress(progress: LabelProgress) -> pb.LabelProgress:
    return pb.LabelProgress(**asdict(progress))


def decode_progress(message: pb.LabelProgress, span: range) -> LabelProgress:
    found = LabelProgress(*(getattr(message, field.name) for field in fields(LabelProgress)))
    if max(asdict(found).values()) > MOST_ROWS:
        raise malformed("it counts more rows than a site can have")
    if found.chosen > found.ready or max(found.rounds, found.impossible) > found.asked:
        raise malformed("its counts of labels do not fit each other")
    if found.ready < span.start:
        raise malformed("it has lost labels that it had")
    return found
