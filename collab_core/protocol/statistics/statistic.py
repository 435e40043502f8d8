"""A statistic: whole numbers that are summed over rows, with a bound on what one row adds.

Every statistic obeys three laws, which the privacy proof rests on:
- its number of cells depends on the request alone;
- each row adds to the cells by itself, so the sum over some rows is the sum over their parts;
- replacing one row moves the cells by at most the `sensitivity`, whatever either row holds.

A product of matrices may round a row's values differently in a part of another size. That depends
on where the row stands, and never on what the other rows hold.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from collab_core.base.errors import require
from collab_core.data.rows import Floats, Ints
from collab_core.models.model import Model
from collab_core.models.scored_rows import ScoredRows
from collab_core.protocol.codec import malformed
from collab_core.protocol.policy import ShareLevel
from collab_core.protocol.v1 import node_pb2 as pb

MAX_CELLS = 400_000  # so that a reply fits in one message
# Whole numbers for each row that is counted. Sites can share noise only if it spans a few of them.
COUNT = 1_024
NOISE_REACH = 12  # in standard deviations; honest noise is further out with a chance under 1e-32


@dataclass(frozen=True, eq=False)
class Statistic(ABC):
    """A sum over rows. The `model` names the columns and outcome, and may also be run on them."""

    field: ClassVar[str]  # its name in the Statistic of node.proto
    is_signed: ClassVar[bool] = False

    model: Model

    def __post_init__(self) -> None:
        require(0 < self.size <= MAX_CELLS, f"its sum needs 1 to {MAX_CELLS:,} cells")

    @property
    @abstractmethod
    def levels(self) -> set[ShareLevel]:
        """The share levels that answer it."""

    @property
    @abstractmethod
    def size(self) -> int:
        """Its number of cells."""

    @property
    @abstractmethod
    def sensitivity(self) -> float:
        """How far the cells can move, in Euclidean length, when one row is replaced."""

    @property
    @abstractmethod
    def most_in_a_cell(self) -> int:
        """That one row can add."""

    @property
    def unit(self) -> float:
        """What a cell of 1 stands for."""
        return 1 / self.most_in_a_cell

    @property
    def work_per_row(self) -> int:
        """Roughly how many values are computed for one row."""
        return sum(ScoredRows.work_per_row(model) for model in self.models())

    @property
    def width(self) -> int:
        """Roughly how many values are held at once for one row."""
        return sum(map(ScoredRows.width, self.models()))

    @abstractmethod
    def compute(self, rows: ScoredRows) -> Ints: ...

    @abstractmethod
    def encode(self) -> Any:
        """Its message, which holds all but the model."""

    @classmethod
    @abstractmethod
    def decode(cls, model: Model, message: Any) -> Self: ...

    @cached_property
    def encoded(self) -> bytes:
        return pb.Statistic(**{self.field: self.encode()}).SerializeToString()

    def values(self, cells: Ints | Floats) -> Floats:
        """The cells in their own unit."""
        return np.asarray(cells * self.unit, dtype=float)

    def models(self) -> list[Model]:
        return [self.model]

    def check_cells(self, cells: Ints, rows: int, noise: float) -> None:
        """Raises InputError unless so many rows, with noise of that scale, could give them."""
        most, reach = rows * self.most_in_a_cell, NOISE_REACH * noise
        if cells.max() > most + reach or cells.min() < -most * self.is_signed - reach:
            raise malformed("a cell is further from its rows than its noise explains")


def require_sum(cells: Ints, least: float, most: float, noise: float) -> None:
    reach = NOISE_REACH * noise * math.sqrt(cells.size)
    if not least - reach <= cells.sum(dtype=float) <= most + reach:
        raise malformed("its cells add up to more or less than its rows and noise explain")


def fixed_point(vectors: Floats, longest: int) -> Floats:
    """Each line as whole numbers, with `longest` for a length of 1. None comes out longer."""
    vectors = np.nan_to_num(vectors).clip(-1e100, 1e100) * longest
    # Rounding moves each number by at most a half.
    limit = longest - math.ceil(math.sqrt(vectors.shape[1]) / 2) - 1
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(np.rint(vectors * (limit / lengths.clip(limit))))


def require_rising(values: Floats, what: str) -> None:
    is_rising = np.isfinite(values).all() and (values[1:] > values[:-1]).all()
    require(is_rising, f"its {what} are not rising numbers")
