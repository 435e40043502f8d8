"""How far a model's predictions of a number are off, from a profile. None of it is a bound."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from collab_core.data.rows import Floats
from collab_core.outcomes.events import middle_scores
from collab_core.outcomes.numbers import middles_of
from collab_core.stats.validation import equal_groups, fitted_to_rows

_GROUPS = 10  # of a plot of observed against predicted


class Point(NamedTuple):
    """Rows with similar predictions: their means, and the quartiles of what was observed."""

    predicted: float
    observed: float
    quartiles: tuple[float, float]


@dataclass(frozen=True, eq=False)
class Agreement:
    """Test rows by their residual, between the `cuts`, and by their prediction, between `edges`.

    A residual beyond the last cut counts as that cut.
    """

    counts: Floats
    cuts: Floats
    edges: Floats
    rows: int
    noise: float = 0.0  # the standard deviation in each count
    width: float | None = None  # the mean of any intervals

    @property
    def figures(self) -> dict[str, float | None]:
        shares = fitted_to_rows(self.counts, self.rows).sum(axis=1) / self.rows
        return {
            "rows": self.rows,
            "mae": max(0.0, float(shares @ abs(middles_of(self.cuts)))),
            "bias": -float(shares @ middles_of(self.cuts)),
            "mean_width": self.width,
        }

    @property
    def points(self) -> list[Point]:
        points, predictions = [], middle_scores(self.edges)
        noise = self.noise * len(self.counts) ** 0.5
        for group in equal_groups(self.counts.sum(axis=0), _GROUPS, noise):
            counts = self.counts[:, group]
            predicted = np.average(predictions[group], weights=counts.sum(axis=0).clip(1e-9))
            shares = counts.sum(axis=1) / counts.sum()
            running = np.maximum.accumulate(shares.cumsum()[:-1])
            low, high = predicted + np.interp([0.25, 0.75], running, self.cuts)
            observed = predicted + shares @ middles_of(self.cuts)
            points.append(Point(float(predicted), float(observed), (float(low), float(high))))
        return points

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Of parts with the same bins."""
        rows, widths = [part.rows for part in parts], [part.width or 0.0 for part in parts]
        return replace(
            parts[0],
            counts=np.sum([part.counts for part in parts], axis=0),
            rows=sum(rows),
            noise=float(np.linalg.norm([part.noise for part in parts])),
            width=float(np.average(widths, weights=rows)) if all(widths) else None,
        )
