"""The finite domains of the paper's Section 4, which populations and oracles share."""

from collections.abc import Sequence
from dataclasses import dataclass

POINT_COLUMN = "point"
POINT_CLASSES = ("0", "1")


@dataclass(frozen=True)
class Domain:
    """A finite class: every function that is 1 on at most `most_ones` of these points."""

    points_by_player: Sequence[tuple[str, ...]]
    most_ones: int
