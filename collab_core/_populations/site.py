"""What all synthetic sites have in common."""

from typing import Protocol

import numpy as np

from collab_core._data import Rows


class Site(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def label(self) -> str: ...

    def draw(self, rng: np.random.Generator, size: int) -> Rows: ...


def numbered(prefix: str, count: int) -> list[str]:
    """Names that sort in their own order."""
    return [f"{prefix}{i:0{len(str(count))}}" for i in range(1, count + 1)]
