"""Growing one tree from histograms of residuals, a level in each round trip."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from collab_core.data.rows import Floats, Ints
from collab_core.learners.trees.steps import GAPS_ONLY, with_values
from collab_core.models.model import Model
from collab_core.models.rules import LEAF, Node, Trees
from collab_core.protocol.queries import Steps
from collab_core.protocol.statistics.histograms import Residuals
from collab_core.run.totals import Totals

_FOR_LEAVES = 0.4  # of a noisy tree's allowance: truer values, on splits that are chosen worse
_CURIOSITY = 0.15  # the share of draws that ignores how much a column has helped
_MEMORY = 0.9  # of what a column has shown, that is kept each time that it is tried
_LEAST_CURVATURE = 0.25  # of a leaf, beyond its noise: steadier leaves, but fewer rare rules
_BY_CHANCE = 1.0  # a leaf's squared z-score if there is nothing to learn: fewer faint rules kept
_USUAL_VALUE = 1.0  # of a leaf; one whose noise is far above that is shrunk toward 0


@dataclass(frozen=True)
class TreeShape:
    """How a fit's trees are grown."""

    depth: int
    tried: int  # columns, for each node
    bins: int
    clip: float  # of a residual: a lower value needs less noise, and flattens the worst mistakes
    rate: float
    ridge: float


class _Split(NamedTuple):
    gain: float
    column: int
    node: Node  # without its children
    sides: Floats  # by side, sign and free score


class Grower:
    """Grows a model's trees, and draws each node's columns by how much they have helped so far."""

    def __init__(
        self, shape: TreeShape, cuts: tuple[Floats, ...], worth: Floats, rng: np.random.Generator
    ) -> None:
        """`worth` is a first guess at how much each column matters."""
        self._shape, self._cuts, self._rng = shape, cuts, rng
        self._guess = (worth + 1e-9) / (worth + 1e-9).sum()
        self._gains, self._tries = np.zeros((2, len(worth)))

    def grow(self, totals: Totals, model: Model) -> Steps[Trees]:
        """The next tree for each free score. It spends all that the totals allow."""
        shape, outcome = self._shape, model.outcome
        nodes, sums = [Node()], {0: np.zeros((2, outcome.free))}
        for _ in range(shape.depth):
            leaves = [i for i, node in enumerate(nodes) if node.feature == LEAF]
            statistic = self._statistic(model, nodes, self._draw(len(leaves)))
            total = yield from totals.total(statistic, (1 - _FOR_LEAVES) / shape.depth)
            by_bin = total.values.reshape(-1, 2, outcome.free)
            histograms = iter(np.split(by_bin, statistic.starts[1:-1]))
            for leaf, columns in zip(leaves, statistic.columns.tolist(), strict=True):
                splits = [self._best(model, c, next(histograms), total.noise) for c in columns]
                best = max(splits, key=lambda split: split.gain)
                sums[leaf] = best.sides.sum(axis=0)
                if best.gain > 0:
                    sums[len(nodes)], sums[len(nodes) + 1] = best.sides
                    nodes[leaf] = best.node._replace(left=len(nodes), right=len(nodes) + 1)
                    nodes += [Node(), Node()]
        by_leaf = np.array([sums[i] for i, node in enumerate(nodes) if node.feature == LEAF])
        noise = 0.0
        if totals.noise:  # those sums have the noise of many bins, and were chosen for it too
            whole = np.full((len(by_leaf), 1), len(self._guess))
            total = yield from totals.total(self._statistic(model, nodes, whole), _FOR_LEAVES)
            by_leaf, noise = total.values.reshape(by_leaf.shape), total.noise
        gradients, curvatures = _derivatives(by_leaf)
        doubt = shape.ridge + 2 * (noise / _USUAL_VALUE) ** 2 / (curvatures + noise + 1e-9)
        values = -shape.rate * (gradients / (curvatures + doubt)).clip(-2, 2)
        # What chance and noise alone would explain is taken off, so a smooth start stays smooth.
        evidence = float(np.mean(gradients**2 / (curvatures + 2 * noise**2 + shape.ridge)))
        return with_values(
            nodes, values * (1 - _BY_CHANCE / max(_BY_CHANCE, evidence)), outcome.width
        )

    def _statistic(self, model: Model, nodes: list[Node], columns: Ints) -> Residuals:
        shape = Trees.from_nodes(np.zeros(model.outcome.width), nodes)
        return Residuals(model, self._cuts, shape, columns, self._shape.clip)

    def _draw(self, leaves: int) -> Ints:
        count = len(self._guess)
        shown = np.sqrt(self._gains / (self._tries + 0.5)) + 1e-9
        chances = (1 - _CURIOSITY) * (self._guess + shown / shown.sum()) / 2 + _CURIOSITY / count
        keys = self._rng.exponential(size=(leaves, count)) / chances  # a draw without replacement
        return np.sort(np.argsort(keys, axis=1)[:, : self._shape.tried], axis=1)

    def _best(self, model: Model, column: int, histogram: Floats, noise: float) -> _Split:
        """The best split of one column, from its sums by bin, sign and free score."""
        count, is_number = len(histogram), column < len(self._cuts)
        if is_number:  # up to each cut: first with the gaps, and then without them
            rising = histogram[:-1].cumsum(axis=0)
            left = np.concatenate([rising, rising[1:] - histogram[0]])
            bins = np.append(np.arange(1, count), np.arange(1, count - 1))
        else:  # all but each category
            left, bins = histogram.sum(axis=0) - histogram[1:], np.full(count - 1, count - 1)
        sides = np.stack([left, histogram.sum(axis=0) - left], axis=1)
        variances = 2 * noise**2 * np.column_stack([bins, count - bins])[:, :, None]
        gradients, curvatures = _derivatives(sides)
        floor = self._shape.ridge + noise * count**0.5
        scores = ((gradients**2 - variances) / (curvatures + floor)).sum(axis=(1, 2))
        whole = gradients[0].sum(axis=0) ** 2 - variances[0].sum()
        gains = scores - (whole / (curvatures[0].sum(axis=0) + floor)).sum()
        least = _LEAST_CURVATURE + np.sqrt(variances[:, :, 0]) / 2
        gains[(curvatures.sum(axis=2) < least).any(axis=1)] = 0
        at = int(gains.argmax())
        self._gains[column] = _MEMORY * self._gains[column] + max(0, gains[at])
        self._tries[column] = _MEMORY * self._tries[column] + 1
        if is_number:
            cuts = [GAPS_ONLY, *self._cuts[column], *self._cuts[column]]
            node = Node(column, cuts[at], missing_goes_left=at < count - 1)
        else:
            before = model.encoder.categories[: column - len(self._cuts)]
            node = Node(len(self._cuts) + sum(len(c.levels) for c in before) + at, 0.5)
        return _Split(float(gains[at]), column, node, sides[at])


def _derivatives(sums: Floats) -> tuple[Floats, Floats]:
    """From sums by sign. A calibrated row's residual is on average twice its curvature in size."""
    above, below = sums[..., 0, :], sums[..., 1, :]
    return above - below, ((above + below) / 2).clip(0)
