"""Axis-aligned boxes, which are intervals in one dimension. The inside is the positive class."""

from collections.abc import Sequence

import numpy as np

from collab_core.data.rows import Bools, Features, Floats
from collab_core.learners.oracles.oracle import HypothesisClass, numeric_encoder, two_classes
from collab_core.models.model import Model
from collab_core.models.rules import LEAF, Trees
from collab_core.protocol.description import Description
from collab_core.stats.sample_sizes import Capacity

_SWEEPS = 4


class Boxes(HypothesisClass):
    name = "box"

    def __init__(self, sites: Sequence[Description]) -> None:
        self.outcome = two_classes(sites)
        self._encoder = numeric_encoder(sites)
        self.capacity = Capacity(2 * self._encoder.width)

    def consistent(self, features: Features, positive: Bools) -> Model | None:
        """The tightest box around the positives lies inside every box that holds them."""
        if not positive.any():
            return Model.constant(self.outcome.names[0])
        x = self._encoder.encode(features)
        low, high = x[positive].min(axis=0), x[positive].max(axis=0)
        inside = ((low <= x) & (x <= high)).all(axis=1)
        return None if (inside & ~positive).any() else self._model(low, high)

    def least_error(self, features: Features, positive: Bools, weights: Floats) -> Model:
        """Exact for intervals. With more dimensions, it improves one at a time."""
        x, gains = self._encoder.encode(features), np.where(positive, weights, -weights)
        # Starting from the positives' middle keeps a few flipped labels from setting the walls.
        low, high = np.quantile(x[positive], [0.1, 0.9], axis=0, method="nearest")
        for axis in list(range(x.shape[1])) * (_SWEEPS if x.shape[1] > 1 else 1):
            others = np.delete((low <= x) & (x <= high), axis, axis=1).all(axis=1)
            if interval := _best_interval(x[others, axis], gains[others]):
                low[axis], high[axis] = interval
        if gains[((low <= x) & (x <= high)).all(axis=1)].sum() <= 0:
            return Model.constant(self.outcome.names[0])
        return self._model(low, high)

    def _model(self, low: Floats, high: Floats) -> Model:
        """One stump for each wall. A row beyond any wall loses the positive class its lead."""
        width, walls = len(low), 2 * len(low)
        roots = 3 * np.arange(walls)
        feature, value = np.full((walls, 3), LEAF), np.zeros((walls, 3))
        feature[:, 0] = np.tile(np.arange(width), 2)
        value[:, 0] = np.append(np.nextafter(low, -np.inf), high)
        value[:width, 1] = value[width:, 2] = -1
        rule = Trees(
            bias=np.array([0.0, 0.5]),
            roots=roots,
            target=np.ones(3 * walls, dtype=np.int32),
            feature=feature.ravel(),
            value=value.ravel(),
            left=np.repeat(roots + 1, 3),
            right=np.repeat(roots + 2, 3),
            missing_goes_left=np.zeros(3 * walls, dtype=bool),
        )
        return Model(self.outcome, self._encoder, rule)


def _best_interval(values: Floats, gains: Floats) -> tuple[float, float] | None:
    """The interval with the highest total gain, if any has a positive one."""
    if not len(values):
        return None
    points, position = np.unique(values, return_inverse=True)
    totals = np.append(0, np.bincount(position, gains).cumsum())
    stop = int((totals - np.minimum.accumulate(totals)).argmax())
    return (points[totals[:stop].argmin()], points[stop - 1]) if stop else None
