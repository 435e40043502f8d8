"""Growing one tree from histograms of residuals, a level in each round trip."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from collab_core.data.rows import Bools, Floats, Ints
from collab_core.learners.trees.steps import GAPS_ONLY, with_values
from collab_core.models.model import Model
from collab_core.models.rules import LEAF, Node, Trees
from collab_core.protocol.queries import Steps
from collab_core.protocol.statistics.histograms import Residuals
from collab_core.run.totals import Total, Totals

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


class _Splits(NamedTuple):
    """The best split of each of some leaves."""

    gains: Floats
    columns: Ints
    places: Ints  # among its column's possible splits
    sides: Floats  # by leaf, branch, side and free score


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
            for leaf, (gain, column, place, sides) in zip(
                leaves, zip(*self._best_splits(statistic, total), strict=True), strict=True
            ):
                sums[leaf] = sides.sum(axis=0)
                if gain > 0:
                    sums[len(nodes)], sums[len(nodes) + 1] = sides
                    split = self._node(model, column, place)
                    nodes[leaf] = split._replace(left=len(nodes), right=len(nodes) + 1)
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

    def _best_splits(self, statistic: Residuals, total: Total) -> _Splits:
        """All the leaves that try one column are judged at once."""
        tried, free = statistic.columns, statistic.model.outcome.free
        by_bin, starts = (
            total.values.reshape(-1, 2, free),
            statistic.starts[:-1].reshape(tried.shape),
        )
        columns, places = np.zeros((2, len(tried)), dtype=int)
        best = _Splits(
            np.full(len(tried), -np.inf), columns, places, np.zeros((len(tried), 2, 2, free))
        )
        for column in np.unique(tried).tolist():
            leaves, slots = np.nonzero(tried == column)
            bins = starts[leaves, slots][:, None] + np.arange(statistic.bin_counts[column])
            found = self._splits_of(column, by_bin[bins], total.noise)
            is_better = found.gains > best.gains[leaves]
            for kept, new in zip(best, found, strict=True):
                kept[leaves[is_better]] = new[is_better]
            for gain in found.gains.tolist():
                self._gains[column] = _MEMORY * self._gains[column] + max(0, gain)
                self._tries[column] = _MEMORY * self._tries[column] + 1
        return best

    def _splits_of(self, column: int, histograms: Floats, noise: float) -> _Splits:
        """From a column's sums by leaf, bin, side and free score."""
        count, whole = histograms.shape[1], histograms.sum(axis=1, keepdims=True)
        if column < len(self._cuts):  # up to each cut: first with the gaps, and then without them
            rising = histograms[:, :-1].cumsum(axis=1)
            left = np.concatenate([rising, rising[:, 1:] - histograms[:, :1]], axis=1)
            bins = np.append(np.arange(1, count), np.arange(1, count - 1))
        else:  # all but each category
            left, bins = whole - histograms[:, 1:], np.full(count - 1, count - 1)

        floor = self._shape.ridge + noise * count**0.5

        def judged(sums: Floats, bins: Ints) -> tuple[Floats, Bools]:
            """The score of a branch with so many bins, and whether it has enough rows."""
            (gradients, curvatures), variances = _derivatives(sums), 2 * noise**2 * bins
            scores = ((gradients**2 - variances[:, None]) / (curvatures + floor)).sum(axis=2)
            return scores, curvatures.sum(axis=2) >= _LEAST_CURVATURE + np.sqrt(variances) / 2

        (of_left, left_is_enough), (of_right, right_is_enough) = (
            judged(left, bins),
            judged(whole - left, count - bins),
        )
        gains = of_left + of_right - judged(whole, np.array([count]))[0]
        gains *= left_is_enough & right_is_enough
        at = np.arange(len(gains)), gains.argmax(axis=1)
        sides = np.stack([left[at], whole[:, 0] - left[at]], axis=1)
        return _Splits(gains[at], np.full(len(gains), column), at[1], sides)

    def _node(self, model: Model, column: int, place: int) -> Node:
        """A split, without its children."""
        if column < len(self._cuts):
            cuts = np.concatenate([[GAPS_ONLY], self._cuts[column], self._cuts[column]])
            return Node(column, cuts[place], missing_goes_left=place <= len(self._cuts[column]))
        before = model.encoder.categories[: column - len(self._cuts)]
        return Node(len(self._cuts) + sum(len(c.levels) for c in before) + place, 0.5)


def _derivatives(sums: Floats) -> tuple[Floats, Floats]:
    """From sums of an outcome's two sides."""
    above, below = sums[..., 0, :], sums[..., 1, :]
    return above - below, ((above + below) / 2).clip(0)
