"""From named columns to a matrix of inputs."""

import math
from dataclasses import dataclass

import numpy as np

from collab_core._data import MISSING_CODE, Features, Floats, Kind
from collab_core._errors import InputError

MAX_INPUTS = 20_000


def require(condition: object, problem: str) -> None:
    """Reject a model that fails a check."""
    if not condition:
        raise InputError(f"The model is malformed: {problem}. Use one that collab-pac wrote.")


@dataclass(frozen=True)
class NumberInput:
    column: str
    fill: float | None = None  # None leaves a missing cell missing


@dataclass(frozen=True)
class CategoryInput:
    column: str
    levels: tuple[str, ...]


@dataclass(frozen=True)
class Encoder:
    """The inputs are the numbers, then the missing-value flags, then one for each level."""

    numbers: tuple[NumberInput, ...] = ()
    missing_flags: tuple[str, ...] = ()
    categories: tuple[CategoryInput, ...] = ()

    def __post_init__(self) -> None:
        require(self.width <= MAX_INPUTS, f"it has more than {MAX_INPUTS:,} inputs")
        require(
            all(number.fill is None or math.isfinite(number.fill) for number in self.numbers),
            "a fill value is not finite",
        )
        require(
            all(0 < len(c.levels) == len(set(c.levels)) for c in self.categories),
            "a column's levels are absent or repeated",
        )
        require(
            all(self.columns[c.column] is Kind.CATEGORICAL for c in self.categories),
            "a column is both numeric and categorical",
        )

    @property
    def width(self) -> int:
        levels = sum(len(category.levels) for category in self.categories)
        return len(self.numbers) + len(self.missing_flags) + levels

    @property
    def columns(self) -> dict[str, Kind]:
        numeric = [*(number.column for number in self.numbers), *self.missing_flags]
        categorical = [category.column for category in self.categories]
        return dict.fromkeys(categorical, Kind.CATEGORICAL) | dict.fromkeys(numeric, Kind.NUMERIC)

    def encode(self, features: Features) -> Floats:
        numbers = features.as_numbers([number.column for number in self.numbers])
        if self.width == len(self.numbers) and not np.isnan(numbers).any():
            return numbers  # no copy, since a sample can fill gigabytes
        matrix = np.zeros((len(features), self.width))
        fills = [np.nan if number.fill is None else number.fill for number in self.numbers]
        matrix[:, : len(fills)] = np.where(np.isnan(numbers), fills, numbers)
        offset = len(fills) + len(self.missing_flags)
        matrix[:, len(fills) : offset] = np.isnan(features.as_numbers(self.missing_flags))
        for category in self.categories:
            codes = features.as_coded(category.column).codes_in(category.levels)
            known = np.flatnonzero(codes != MISSING_CODE)
            matrix[known, offset + codes[known]] = 1
            offset += len(category.levels)
        return matrix
