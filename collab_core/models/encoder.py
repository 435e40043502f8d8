"""From named columns to a matrix of inputs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from collab_core.base.errors import require
from collab_core.data.rows import MISSING_CODE, Features, Floats, Ints, Kind
from collab_core.data.truths import places_in

MAX_INPUTS = 20_000


@dataclass(frozen=True)
class NumberInput:
    column: str
    fill: float | None = None  # None leaves a missing cell missing


@dataclass(frozen=True)
class CategoryInput:
    column: str
    levels: tuple[str, ...]

    def places(self, features: Features) -> Ints:
        """Each row's level, or MISSING_CODE."""
        return places_in(self.levels, features.as_coded(self.column))


@dataclass(frozen=True)
class HingeInput:
    """How far a cell is above the knot, or 0."""

    column: str
    knot: float


@dataclass(frozen=True)
class Encoder:
    """Turns columns into inputs: the numbers, gap flags, one for each level, then the hinges."""

    numbers: tuple[NumberInput, ...] = ()
    missing_flags: tuple[str, ...] = ()
    categories: tuple[CategoryInput, ...] = ()
    hinges: tuple[HingeInput, ...] = ()

    def __post_init__(self) -> None:
        require(self.width <= MAX_INPUTS, f"it has more than {MAX_INPUTS:,} inputs")
        require(
            all(number.fill is None or math.isfinite(number.fill) for number in self.numbers),
            "a fill value is not finite",
        )
        require(all(math.isfinite(hinge.knot) for hinge in self.hinges), "a knot is not finite")
        require(
            all(0 < len(c.levels) == len(set(c.levels)) for c in self.categories),
            "a column's levels are absent or repeated",
        )
        columns = self.columns
        require(
            all(columns[c.column] is Kind.CATEGORICAL for c in self.categories),
            "a column is both numeric and categorical",
        )

    @cached_property
    def width(self) -> int:
        levels = sum(len(category.levels) for category in self.categories)
        return len(self.numbers) + len(self.missing_flags) + levels + len(self.hinges)

    @property
    def columns(self) -> dict[str, Kind]:
        numeric = [
            *(n.column for n in self.numbers),
            *self.missing_flags,
            *(h.column for h in self.hinges),
        ]
        categorical = [category.column for category in self.categories]
        return dict.fromkeys(categorical, Kind.CATEGORICAL) | dict.fromkeys(numeric, Kind.NUMERIC)

    @property
    def names(self) -> list[tuple[str, str]]:
        """Each input's column, and what tells it from that column's other inputs."""
        return [
            *((number.column, "") for number in self.numbers),
            *((column, "is missing") for column in self.missing_flags),
            *((c.column, f"= {level}") for c in self.categories for level in c.levels),
            *((hinge.column, f"above {hinge.knot!r}") for hinge in self.hinges),
        ]

    def respelled(
        self, column: Callable[[str], str], level: Callable[[str, str], str]
    ) -> "Encoder":
        return Encoder(
            tuple(replace(number, column=column(number.column)) for number in self.numbers),
            tuple(map(column, self.missing_flags)),
            tuple(
                CategoryInput(column(c.column), tuple(level(c.column, v) for v in c.levels))
                for c in self.categories
            ),
            tuple(replace(hinge, column=column(hinge.column)) for hinge in self.hinges),
        )

    def encode(self, features: Features) -> Floats:
        numbers = features.as_numbers([number.column for number in self.numbers])
        if self.width == len(self.numbers) and not np.isnan(numbers).any():
            return numbers  # no copy, since a sample can fill gigabytes
        return self.matrix_of(features)

    def matrix_of(self, features: Features) -> Floats:
        """A new matrix of inputs, made in the same steps whatever the cells hold."""
        numbers = features.as_numbers([number.column for number in self.numbers])
        matrix = np.zeros((len(features), self.width))
        fills = [np.nan if number.fill is None else number.fill for number in self.numbers]
        matrix[:, : len(fills)] = np.where(np.isnan(numbers), fills, numbers)
        offset = len(fills) + len(self.missing_flags)
        if self.missing_flags:
            matrix[:, len(fills) : offset] = np.isnan(features.as_numbers(self.missing_flags))
        for category in self.categories:
            codes = category.places(features)
            matrix[np.arange(len(codes)), offset + codes.clip(0)] = codes != MISSING_CODE
            offset += len(category.levels)
        if self.hinges:
            cells = features.as_numbers([hinge.column for hinge in self.hinges])
            matrix[:, offset:] = np.fmax(cells - [hinge.knot for hinge in self.hinges], 0)
        return matrix
