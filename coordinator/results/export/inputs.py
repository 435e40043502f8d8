"""An encoder's inputs one by one, since an export computes only those that its rule uses."""

from dataclasses import dataclass
from typing import TypeAlias

from collab_core.models.encoder import Encoder, HingeInput, NumberInput


@dataclass(frozen=True)
class GapInput:
    """1 where the cell is a gap, or 0."""

    column: str


@dataclass(frozen=True)
class LevelInput:
    """1 where the cell is this level, or 0."""

    column: str
    level: str


Input: TypeAlias = NumberInput | GapInput | LevelInput | HingeInput


def inputs_of(encoder: Encoder) -> list[Input]:
    """In the order of `Encoder.encode`."""
    return [
        *encoder.numbers,
        *map(GapInput, encoder.missing_flags),
        *(LevelInput(c.column, level) for c in encoder.categories for level in c.levels),
        *encoder.hinges,
    ]
