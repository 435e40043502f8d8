"""What a site that releases no rows tells of its columns: usual ranges, and common names.

Nothing in it rests on fewer than a given number of rows. The promise of privacy is made given it.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from collab_core.data.rows import NOT_AVAILABLE, Coded, Floats, Rows
from collab_core.data.traits import Traits

FEWEST_ROWS = 10  # unless the owner says otherwise, with --min-batch
MAX_LEVELS = 256  # of one column, that are offered or learned from


@dataclass(frozen=True)
class Layout:
    """By column. Cells may lie outside a range, and may be of a category that is not offered."""

    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    levels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @classmethod
    def of(cls, rows: Rows, traits: Traits, fewest: int) -> Self:
        """What a codebook states takes the place of what the rows show."""
        features, ranges, levels = rows.features, {}, {}
        for name, cells in zip(features.numeric, features.numbers.T, strict=True):
            if ends := traits.format(name).range or usual_range(cells, fewest):
                ranges[name] = ends
        for name, column in features.categorical.items():
            common = common_levels(column, fewest)
            if name in traits.na_missing or column.is_blank:
                common = tuple(level for level in common if level.upper() != NOT_AVAILABLE)
            if offered := tuple(traits.format(name).categories) or common[:MAX_LEVELS]:
                levels[name] = tuple(sorted(offered))
        return cls(ranges, levels)

    @classmethod
    def from_json(cls, given: Mapping[str, Any]) -> Self:
        return cls(
            {name: (low, high) for name, (low, high) in given["ranges"].items()},
            {name: tuple(levels) for name, levels in given["levels"].items()},
        )


def common_levels(column: Coded, fewest: int) -> tuple[str, ...]:
    """Those that at least so many rows have, commonest first."""
    counts = column.counts()
    return tuple(
        column.levels[i] for i in np.argsort(-counts, kind="stable") if counts[i] >= fewest
    )


def usual_range(cells: Floats, fewest: int) -> tuple[float, float] | None:
    """Rounded outward from the `fewest`th value at each end. None if there are too few values."""
    values = np.sort(cells[~np.isnan(cells)])
    if len(values) < 2 * fewest:
        return None
    return rounded_outward(float(values[fewest - 1]), float(values[-fewest]))


def rounded_outward(low: float, high: float) -> tuple[float, float]:
    """To multiples of a power of ten, which is a twentieth to a half of their distance."""
    if high - low < 1e-100:
        return low, high
    digits = -math.floor(math.log10((high - low) / 2))
    step = 10.0**-digits
    least, most = math.floor(round(low / step, 6)), math.ceil(round(high / step, 6))
    return round(least * step, digits), round(most * step, digits)


def round_number(value: float) -> float:
    """The nearest of 1, 2 or 5 times a power of ten."""
    power = math.floor(math.log10(value))
    candidates = (float(f"{digit}e{power}") for digit in (1, 2, 5, 10))
    return min(candidates, key=lambda candidate: abs(math.log(candidate / value)))
