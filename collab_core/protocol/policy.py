"""What a site's owner allows."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import Annotated

from collab_core.base.errors import InputError
from collab_core.base.options import Option, OptionGroup, flag, reject
from collab_core.data.layout import FEWEST_ROWS

BLOCK = FEWEST_ROWS
DP_EPSILON, DP_DELTA = 8.0, 1e-6
DEFAULT_SPEND = 0.25  # of what its rows have left, for one run
# Of a row's budget. Each query costs at least the first, so a row is asked about only so often. A
# row with less left than the second is spent: runs leave it out, rather than drown in its noise.
LEAST_COST, LEAST_USEFUL = 2e-5, 0.04
_LEAST_DP_EPSILON, _MOST_DP_EPSILON = 0.01, 100
_LEAST_RHO = 1e-9  # under what the least dp-epsilon comes to at any dp-delta
MIN_MESSAGE_BYTES, MAX_MESSAGE_BYTES = 2**16, 4 * 2**20
MAX_MODEL_BYTES = 64 * 2**20


class ShareLevel(StrEnum):
    """What may leave, besides counts of mistakes."""

    ROWS = "rows"
    TREES = "trees"
    SUMMARIES = "summaries"
    COUNTS = "counts"

    @property
    def sums(self) -> bool:
        return self in (ShareLevel.TREES, ShareLevel.SUMMARIES)


@dataclass(frozen=True)
class Privacy:
    """A site's budget of differential privacy, for each row and for the life of its ledger."""

    dp_epsilon: float
    dp_delta: float
    rho: float  # the zero-concentrated budget that it comes to
    rho_left: float  # the least that any row has left, apart from the spent ones
    spent_rows: int = 0
    partial: bool = False  # the ledger has also answered without noise, which this does not cover

    @property
    def is_possible(self) -> bool:
        """Whether an owner could have chosen it."""
        return (
            _LEAST_DP_EPSILON <= self.dp_epsilon <= _MOST_DP_EPSILON
            and 0 < self.dp_delta < 1
            and _LEAST_RHO <= self.rho <= self.dp_epsilon
            and 0 <= self.rho_left <= self.rho
        )


@dataclass(frozen=True)
class Peering:
    """The sites that one masks with, itself included, and how many are assumed not to collude."""

    keys: Mapping[str, str]  # the SHA-256 of each one's public key, by name
    min_honest: int

    def honest_among(self, sites: int) -> int:
        """On a roster of so many. The coordinator may have left out just the honest ones."""
        return max(1, self.min_honest - (len(self.keys) - sites))


_cap = partial(Option, metavar="N", panel="What may leave", least=0)


_privacy = partial(Option, panel="What may leave")


@dataclass(frozen=True, kw_only=True)
class Protection(OptionGroup):
    """An owner's noise and least range, which a simulation's sites have too."""

    min_batch: Annotated[
        int, _cap("The fewest rows in a request, or behind a name in the layout.", least=1)
    ] = BLOCK
    dp_epsilon: Annotated[
        float | None,
        _privacy(
            "The privacy budget of each row. Lower is more private.",
            default_help="8, unless rows are shared",
        ),
    ] = None
    dp_delta: Annotated[
        float | None, _privacy("The chance that the privacy promise may fail.", default_help="1e-6")
    ] = None
    exact_sums: Annotated[
        bool, _privacy("Send no noise. A coordinator can then work out people's labels.")
    ] = False
    min_honest: Annotated[
        int | None,
        _cap(
            "How many peers, this one included, are assumed not to collude.",
            least=1,
            default_help="a bare majority",
        ),
    ] = None

    def adds_noise(self, share: ShareLevel) -> bool:
        return share is not ShareLevel.ROWS and not self.exact_sums

    def check_protection(self, share: ShareLevel) -> None:
        for name in ("min_batch", "min_honest"):
            if (count := getattr(self, name)) is not None and count < 1:
                raise InputError(f"{flag(name)} is {count}. Give 1 or more.")
        if self.dp_delta is not None and not 0 < self.dp_delta <= 0.01:
            raise InputError(f"--dp-delta is {self.dp_delta:g}. Give a small chance, such as 1e-6.")
        if self.dp_epsilon is not None and not (
            _LEAST_DP_EPSILON <= self.dp_epsilon <= _MOST_DP_EPSILON
        ):
            raise InputError(
                f"--dp-epsilon is {self.dp_epsilon:g}. Give {_LEAST_DP_EPSILON} to "
                f"{_MOST_DP_EPSILON}: lower is more private, and 1 to 8 are usual."
            )
        noise = {name: getattr(self, name) for name in ("dp_epsilon", "dp_delta", "min_honest")}
        if share is ShareLevel.ROWS and (given := [n for n, v in noise.items() if v is not None]):
            raise InputError(
                f"No noise can hide a row that leaves, so {flag(given[0])} cannot go with --share "
                "rows. Choose --share trees, summaries or counts."
            )
        if self.exact_sums:
            budget = {"dp_epsilon": self.dp_epsilon, "dp_delta": self.dp_delta}
            reject("cannot go with --exact-sums, which sends no noise", budget)


@dataclass(frozen=True)
class Policy(Protection):
    """An owner's share level and caps. Those on rows and queries are for the ledger's life."""

    share: Annotated[
        ShareLevel,
        Option(
            "What may leave: whole rows, sums for trees, sums for linear models, or only counts.",
            panel="What may leave",
        ),
    ]
    max_released: Annotated[int | None, _cap("The most distinct rows that ever leave.")] = None
    max_queries: Annotated[
        int | None, _cap("The most queries ever to answer. A repeat is free.")
    ] = None
    max_message_bytes: Annotated[
        int, _cap("The largest message to accept.", least=MIN_MESSAGE_BYTES, most=MAX_MESSAGE_BYTES)
    ] = MAX_MESSAGE_BYTES
    max_concurrent: Annotated[int, _cap("The most calls at once.", least=1)] = 32

    def __post_init__(self) -> None:
        self.check_protection(self.share)
