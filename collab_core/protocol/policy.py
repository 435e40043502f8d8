"""What a site's owner allows."""

from dataclasses import dataclass
from enum import StrEnum

BLOCK = 10
MAX_MESSAGE_BYTES = 4 * 2**20
MAX_MODEL_BYTES = 64 * 2**20


class Share(StrEnum):
    """What may leave, besides counts of mistakes."""

    ROWS = "rows"
    SUMMARIES = "summaries"
    COUNTS = "counts"


@dataclass(frozen=True)
class Policy:
    """The caps on rows and queries are over the ledger's whole life."""

    share: Share
    min_batch: int = BLOCK
    max_released: int | None = None
    max_queries: int | None = None
    max_message_bytes: int = MAX_MESSAGE_BYTES
    max_concurrent: int = 32
