"""Boosted trees from noisy leaf sums, on shapes that are drawn without seeing a row.

Noisy histograms first show where each column's values lie, and what it says of the label. Shapes
are then drawn at random, more often on the columns that have helped. Greedy splits would follow the
noise (Maddock and others, "Federated Boosted Decision Trees with Differential Privacy", 2022).
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from collab_core.data.formats import ColumnFormat
from collab_core.data.rows import Floats
from collab_core.learners.trees.leaf_values import with_values
from collab_core.learners.trees.noisy_sums import Leaves, NoisySums
from collab_core.models.encoder import CategoryInput, Encoder, NumberInput
from collab_core.models.model import Model
from collab_core.models.rules import Node, Trees
from collab_core.protocol.queries import Steps
from collab_core.protocol.sums.boosting import Shapes, trees_of

_SURVEY_SHARE = 0.15  # of the budget, for the histograms
_ROUNDS, _DEPTH = 80, 4  # each round is one tree, and one round trip
_STEP = 0.5
_CLIP = 0.7  # of a residual: a lower value needs less noise, and flattens the worst mistakes
_PRIOR = 0.5  # the usual size of a leaf's value
_GUIDE = 3  # the weight of what a cut explains, against that of the rows near it
_BINS = 24  # across a column's range; half as many again are closer together near its lower end
_MOST_COLUMNS = 500  # in the survey
_LEVELS_A_COLUMN = 60
_CURIOSITY = 0.2  # the share of draws that ignores how much a column has helped


@dataclass
class _Column:
    """A column's possible splits, as (input, cut), and how likely each is to be drawn."""

    splits: list[tuple[int, float]]
    is_numeric: bool
    chances: Floats
    worth: float = 1.0


class PrivateBooster:
    """A model that each stage improves from further rows. `formats` are a codebook's."""

    def __init__(
        self, formats: Mapping[str, ColumnFormat], classes: Sequence[str], rng: np.random.Generator
    ) -> None:
        names = sorted(formats)[:_MOST_COLUMNS]
        ranges = {name: ends for name in names if (ends := formats[name].range)}
        levels = {
            n: tuple(formats[n].categories)[:_LEVELS_A_COLUMN] for n in names if n not in ranges
        }
        encoder = Encoder(
            tuple(map(NumberInput, ranges)),
            categories=tuple(CategoryInput(name, its) for name, its in levels.items()),
        )
        self.model = Model(tuple(classes), encoder, Trees.from_nodes(np.zeros(len(classes))))
        self._columns = [
            _column([(i, cut) for cut in _cuts(*ends)], True)
            for i, ends in enumerate(ranges.values())
        ]
        first = len(ranges)
        for its in levels.values():
            self._columns.append(_column([(first + i, 0.5) for i in range(len(its))], False))
            first += len(its)
        self._rng, self._surveyed = rng, False

    def improve(self, sums: NoisySums, share: float) -> Steps[Model]:
        """It spends that share of the budgets."""
        if not self._surveyed:
            yield from self._survey(sums, _SURVEY_SHARE * share)
            self._surveyed, share = True, (1 - _SURVEY_SHARE) * share
        for _ in range(_ROUNDS):
            shapes = self._shapes([self._draw()])
            leaves = yield from sums.leaves(self.model, shapes, _CLIP, share / _ROUNDS)
            self._add(shapes, _STEP * _values(leaves))
        return self.model

    def _survey(self, sums: NoisySums, share: float) -> Steps[None]:
        shapes = self._shapes([_histogram(column) for column in self._columns])
        classes = len(self.model.classes)
        length = 0.5 if classes == 2 else math.sqrt(1 - 1 / classes)  # of every residual, at first
        leaves = yield from sums.leaves(self.model, shapes, length, share)
        sizes = [len(column.splits) + 1 + column.is_numeric for column in self._columns]
        parts = [
            np.split(array, np.cumsum(sizes)[:-1]) for array in (leaves.gradients, leaves.hessians)
        ]
        # Each histogram holds every row, so together they give the classes' shares.
        gradient, hessian = (np.sum([p.mean(axis=0) for p in its], axis=0) for its in parts)
        tilt = gradient / max(hessian.mean(), 1e-9)
        for column, gradients, hessians in zip(self._columns, *parts, strict=True):
            _weigh(column, gradients - tilt * hessians, hessians.mean(axis=1), leaves.variance)
        shares = np.clip(1 / classes - tilt * (1 - 1 / classes) / classes, 0.01, 0.99)
        bias = np.append(0, np.log(shares / (1 - shares))) if classes == 2 else np.log(shares)
        self.model = replace(self.model, rule=Trees.from_nodes(bias))

    def _draw(self) -> list[Node]:
        """A tree that splits on the same few columns in every branch, at cuts of its own."""
        worth = np.array([column.worth for column in self._columns])
        chances = (1 - _CURIOSITY) * worth / worth.sum() + _CURIOSITY / len(worth)
        columns = [self._columns[i] for i in self._rng.choice(len(worth), _DEPTH, p=chances)]
        nodes = [Node()] * (2 ** (_DEPTH + 1) - 1)
        for index in range(2**_DEPTH - 1):
            column = columns[(index + 1).bit_length() - 1]
            feature, cut = column.splits[self._rng.choice(len(column.splits), p=column.chances)]
            nodes[index] = Node(
                feature, cut, 2 * index + 1, 2 * index + 2, self._rng.random() < 0.5
            )
        return nodes

    def _shapes(self, trees: Sequence[Sequence[Node]]) -> Shapes:
        nothing = np.zeros(len(self.model.classes))
        return Shapes(Trees.joined([Trees.from_nodes(nothing, nodes) for nodes in trees]))

    def _add(self, shapes: Shapes, values: Floats) -> None:
        self.model = replace(self.model, rule=trees_of(self.model) + with_values(shapes, values))


def _values(leaves: Leaves) -> Floats:
    """Newton's step, shrunk as far as the noise and the rows' own chance could explain it."""
    hessians = leaves.hessians.clip(0)
    step = (
        -leaves.gradients
        * hessians
        / (hessians**2 + (leaves.variance + hessians) / _PRIOR**2 + 1e-9)
    )
    return np.asarray(step.clip(-2, 2))


def _column(splits: list[tuple[int, float]], is_numeric: bool) -> _Column:
    return _Column(splits, is_numeric, np.full(len(splits), 1 / len(splits)))


def _cuts(low: float, high: float) -> Floats:
    """A codebook's range is far wider than most values, which often crowd near zero."""
    span, origin = high - low, min(max(0.0, low), high)
    near = span / _BINS * 0.6 ** np.arange(-3, _BINS // 2 - 3)
    cuts = np.concatenate([np.linspace(low, high, _BINS + 1), origin + near, origin - near[::2]])
    inside = np.unique(cuts[(cuts >= low) & (cuts < high)])
    return inside if len(inside) else np.array([low])


def _histogram(column: _Column) -> list[Node]:
    """A chain, whose leaves in order are: any gaps, a bin for each split, and the rest."""
    nodes: list[Node] = []
    if column.is_numeric:
        nodes += [Node(column.splits[0][0], -np.finfo(float).max, 1, 2, True), Node()]
    for feature, cut in column.splits:
        leaf, onward = len(nodes) + 1, len(nodes) + 2
        nodes += [
            Node(feature, cut, *((leaf, onward) if column.is_numeric else (onward, leaf))),
            Node(),
        ]
    return [*nodes, Node()]


def _weigh(column: _Column, gradients: Floats, masses: Floats, variance: float) -> None:
    """A split is drawn by the rows near it and by what it explains. A column is worth its best."""
    masses = np.where(masses > math.sqrt(variance) / 2, masses, 0)
    gradients, whole = gradients * (masses > 0)[:, None], max(masses.sum(), 1e-9)
    if column.is_numeric:
        left, pull = masses[1:-1].cumsum(), gradients[1:-1].cumsum(axis=0)
        noise, near = variance * (masses[1:-1] > 0).cumsum(), masses[1:-1] + masses[2:]
    else:
        left, pull, noise, near = masses[:-1], gradients[:-1], variance, masses[:-1]
    balance = left * (whole - left) / whole
    gains = ((pull**2).mean(axis=1) - noise).clip(0) / (balance + 0.02 * whole)
    usable = near * (balance > 0)
    explained = gains * np.sqrt(usable)
    chances = usable / max(usable.sum(), 1e-9) + _GUIDE * explained / max(explained.sum(), 1e-9)
    column.chances = (chances + 1e-6) / (chances + 1e-6).sum()
    column.worth = math.sqrt(gains.max()) + 1e-9
