"""What a site's owner allows."""

from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import Annotated

from collab_core.base.options import Option, OptionGroup

BLOCK = 10
MAX_MESSAGE_BYTES = 4 * 2**20
MAX_MODEL_BYTES = 64 * 2**20


class Share(StrEnum):
    """What may leave, besides counts of mistakes."""

    ROWS = "rows"
    SUMMARIES = "summaries"
    COUNTS = "counts"


_cap = partial(Option, metavar="N", panel="What may leave", least=0)


@dataclass(frozen=True)
class Policy(OptionGroup):
    """An owner's share level and caps. Those on rows and queries are for the ledger's life."""

    share: Annotated[
        Share,
        Option(
            "Besides counts of mistakes: rows, sums over rows, or nothing.", panel="What may leave"
        ),
    ]
    min_batch: Annotated[int, _cap("The fewest rows to score or sum.", least=1)] = BLOCK
    max_released: Annotated[int | None, _cap("The most rows that ever leave.")] = None
    max_queries: Annotated[int | None, _cap("The most queries ever to answer.")] = None
    max_message_bytes: Annotated[
        int, _cap("The largest message to accept.", least=2**16, most=MAX_MESSAGE_BYTES)
    ] = MAX_MESSAGE_BYTES
    max_concurrent: Annotated[int, _cap("The most calls at once.", least=1)] = 32
