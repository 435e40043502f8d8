"""What a site's owner allows."""

from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import Annotated

from collab_core.base.errors import InputError
from collab_core.base.options import Option, OptionGroup, reject

BLOCK = 10
DP_DELTA = 1e-6
_LEAST_DP_EPSILON, _MOST_DP_EPSILON = 0.01, 100
_LEAST_RHO = 1e-9  # under what the least dp-epsilon comes to at any dp-delta
MIN_MESSAGE_BYTES, MAX_MESSAGE_BYTES = 2**16, 4 * 2**20
MAX_MODEL_BYTES = 64 * 2**20


class Share(StrEnum):
    """What may leave, besides counts of mistakes."""

    ROWS = "rows"
    TREES = "trees"
    SUMMARIES = "summaries"
    COUNTS = "counts"

    @property
    def sums(self) -> bool:
        return self in (Share.TREES, Share.SUMMARIES)

    def includes(self, other: "Share") -> bool:
        return self is other or (self is Share.TREES and other is Share.SUMMARIES)


@dataclass(frozen=True)
class Privacy:
    """A site's budget of differential privacy, for each row and for the life of its ledger."""

    dp_epsilon: float
    dp_delta: float
    rho: float  # the zero-concentrated budget that it comes to

    @property
    def is_possible(self) -> bool:
        """Whether an owner could have chosen it."""
        return (
            _LEAST_DP_EPSILON <= self.dp_epsilon <= _MOST_DP_EPSILON
            and 0 < self.dp_delta < 1
            and _LEAST_RHO <= self.rho <= self.dp_epsilon
        )


_cap = partial(Option, metavar="N", panel="What may leave", least=0)


@dataclass(frozen=True, kw_only=True)
class Protection(OptionGroup):
    """An owner's floor and noise, which a simulation's sites can have too."""

    min_batch: Annotated[
        int, _cap("The fewest rows in a test, or in any part of a sum.", least=1)
    ] = BLOCK
    dp_epsilon: Annotated[
        float | None,
        Option(
            "Differential privacy for all that leaves. It is no error rate.", panel="What may leave"
        ),
    ] = None
    dp_delta: Annotated[
        float | None, Option("Goes with --dp-epsilon.", panel="What may leave", default_help="1e-6")
    ] = None

    def check_protection(self, share: Share) -> None:
        if self.min_batch < 1:
            raise InputError(f"--min-batch is {self.min_batch}. Give 1 or more.")
        if self.dp_delta is not None and not 0 < self.dp_delta <= 0.01:
            raise InputError(f"--dp-delta is {self.dp_delta:g}. Give a small chance, such as 1e-6.")
        if self.dp_epsilon is None:
            reject("needs --dp-epsilon", {"dp_delta": self.dp_delta})
        elif not _LEAST_DP_EPSILON <= self.dp_epsilon <= _MOST_DP_EPSILON:
            raise InputError(
                f"--dp-epsilon is {self.dp_epsilon:g}. Give {_LEAST_DP_EPSILON} to "
                f"{_MOST_DP_EPSILON}: lower is more private, and 1 to 8 are usual."
            )
        elif share is Share.ROWS:
            raise InputError(
                "No noise can hide a row that leaves, so --dp-epsilon cannot go with --share rows. "
                "Choose --share trees, or counts."
            )


@dataclass(frozen=True)
class Policy(Protection):
    """An owner's share level and caps. Those on rows and queries are for the ledger's life."""

    share: Annotated[
        Share,
        Option(
            "Besides counts of mistakes: rows; sums and tree shapes; sums; or nothing.",
            panel="What may leave",
        ),
    ]
    max_released: Annotated[int | None, _cap("The most rows that ever leave.")] = None
    max_queries: Annotated[int | None, _cap("The most queries ever to answer.")] = None
    max_message_bytes: Annotated[
        int, _cap("The largest message to accept.", least=MIN_MESSAGE_BYTES, most=MAX_MESSAGE_BYTES)
    ] = MAX_MESSAGE_BYTES
    max_concurrent: Annotated[int, _cap("The most calls at once.", least=1)] = 32

    def __post_init__(self) -> None:
        self.check_protection(self.share)
