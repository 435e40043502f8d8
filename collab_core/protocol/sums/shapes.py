"""A site's proposal of tree shapes: cuts from an agreed grid, and no leaf under its floor."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from collab_core.base.errors import InputError
from collab_core.data.rows import Floats, Ints, Rows
from collab_core.models.encoder import require
from collab_core.models.rules import LEAF, Node, Trees
from collab_core.protocol.codec import malformed
from collab_core.protocol.queries import Fingerprint, Floors, digest
from collab_core.protocol.sums.boosting import BoostingQuery, Progress, Shapes, decode_boosting
from collab_core.protocol.sums.logistic import free_classes
from collab_core.protocol.v1 import node_pb2 as pb

MAX_TREES, MAX_DEPTH, MAX_CUTS = 64, 8, 256
_INPUT_SHARE, _ALL_INPUTS = 0.8, 5  # a tree sees that share of the inputs, unless they are so few
_RIDGE = 0.5
_GAPS_ONLY = -np.finfo(float).max  # the cut that parts the gaps from all else


@dataclass(frozen=True, eq=False)
class ProposeShapes(BoostingQuery[Shapes]):
    """Grow a small tree on the residuals of each of these free classes, and send only its shape."""

    field = "shapes"
    grid: tuple[Floats, ...]
    targets: tuple[int, ...]
    depth: int

    def __post_init__(self) -> None:
        super().__post_init__()
        free = free_classes(len(self.model.classes))
        require(
            0 < len(self.targets) <= MAX_TREES and max(self.targets) < free, "it has no such class"
        )
        require(0 < self.depth <= MAX_DEPTH, f"a shape may be 1 to {MAX_DEPTH} splits deep")
        require(0 < len(self.grid) == self.model.encoder.width, "its grid does not fit its inputs")
        require(
            all(
                len(c) <= MAX_CUTS and np.isfinite(c).all() and (np.diff(c) > 0).all()
                for c in self.grid
            ),
            f"an input's cuts are not up to {MAX_CUTS} rising numbers",
        )

    @property
    def fingerprint(self) -> Fingerprint:
        detail = digest(
            (self.part, self.targets, self.depth, [cuts.tobytes() for cuts in self.grid])
        )
        return Fingerprint(self.model.sha256, f"shapes {detail}")

    def compute(self, rows: Rows, floors: Floors) -> Shapes:
        progress, rng = Progress.of(rows, self.model), floors.generator(repr(self.fingerprint))
        gradients, curvatures = progress.residuals()
        width, trees = len(self.grid), []
        for target in self.targets:
            chosen = self.subsample(len(rows), rng)
            count = width if width <= _ALL_INPUTS else round(_INPUT_SHARE * width)
            inputs = np.sort(rng.choice(width, count, replace=False))
            grower = _Grower(progress.inputs[chosen], inputs, self.grid, floors.minimum)
            nodes = grower.grow(gradients[chosen, target], curvatures[chosen, target], self.depth)
            trees.append(Trees.from_nodes(np.zeros(len(self.model.classes)), nodes))
        return Shapes(Trees.joined(trees))

    def encode(self) -> pb.ShapesRequest:
        grid = [pb.Cuts(values=cuts) for cuts in self.grid]
        return pb.ShapesRequest(
            boosting=self.encode_boosting(), grid=grid, targets=self.targets, depth=self.depth
        )

    @classmethod
    def decode(cls, message: pb.ShapesRequest) -> Self:
        grid = tuple(np.array(cuts.values) for cuts in message.grid)
        return cls(*decode_boosting(message.boosting), grid, tuple(message.targets), message.depth)

    def encode_reply(self, reply: Shapes) -> pb.Shapes:
        return pb.Shapes(trees=reply.encoded)

    def decode_reply(self, message: pb.Shapes, rows: int) -> Shapes:
        shapes = Shapes.decode(message.trees)
        try:
            shapes.check(self.model)
        except InputError:
            raise malformed("its shapes are not trees over the model's inputs") from None
        trees, is_leaf = shapes.trees, shapes.trees.feature == LEAF
        if len(trees.roots) != len(self.targets):
            raise malformed("its shapes are not those asked for")
        level = trees.roots
        for _ in range(self.depth):
            level = level[~is_leaf[level]]
            level = np.append(trees.left[level], trees.right[level])
        if not is_leaf[level].all():
            raise malformed("its shapes are too deep")
        splits = zip(trees.feature[~is_leaf].tolist(), trees.value[~is_leaf].tolist(), strict=True)
        if not all(cut == _GAPS_ONLY or cut in self.grid[i] for i, cut in splits):
            raise malformed("a cut is not on the grid")
        if trees.bias.any() or trees.value[is_leaf].any():
            raise malformed("its shapes hold values")
        return shapes


class _Grower:
    """Greedy splits on histograms. Each input has a bin for its gaps, and then one for each cut."""

    def __init__(self, cells: Floats, inputs: Ints, grid: tuple[Floats, ...], fewest: int) -> None:
        sizes = np.array([len(grid[i]) + 2 for i in inputs])
        self._starts, self._fewest = np.cumsum(sizes) - sizes, fewest
        self._bins = self._starts + np.column_stack(
            [
                np.where(np.isnan(cells[:, i]), 0, 1 + np.searchsorted(grid[i], cells[:, i]))
                for i in inputs
            ]
        )
        self._inputs, self._owner = inputs, np.repeat(np.arange(len(inputs)), sizes)
        # The last bin has no cut.
        self._cuts = np.concatenate([[_GAPS_ONLY, *grid[i], np.nan] for i in inputs])

    def grow(self, gradients: Floats, curvatures: Floats, depth: int) -> list[Node]:
        nodes, waiting = [Node()], [(0, np.arange(len(gradients)), depth)]
        while waiting:
            index, rows, levels = waiting.pop(0)
            can_split = levels and len(rows) >= 2 * self._fewest
            if not (split := can_split and self._best(rows, gradients[rows], curvatures[rows])):
                continue
            at, gaps_go_left = split
            owner = self._owner[at]
            bins = self._bins[rows, owner]
            left = np.where(bins == self._starts[owner], gaps_go_left, bins <= at)
            children = len(nodes), len(nodes) + 1
            nodes[index] = Node(self._inputs[owner], self._cuts[at], *children, gaps_go_left)
            nodes += [Node(), Node()]
            waiting += [
                (children[0], rows[left], levels - 1),
                (children[1], rows[~left], levels - 1),
            ]
        return nodes

    def _best(self, rows: Ints, gradients: Floats, curvatures: Floats) -> tuple[int, bool] | None:
        bins, width = self._bins[rows].ravel(), len(self._inputs)
        weights = (np.repeat(gradients, width), np.repeat(curvatures, width), None)
        histograms = np.array([np.bincount(bins, w, len(self._cuts)) for w in weights])
        whole = np.array([gradients.sum(), curvatures.sum(), len(rows)])[:, None]
        with_gaps = histograms.cumsum(axis=1) - whole * self._owner
        gaps = histograms[:, self._starts][:, self._owner]
        left = np.stack([with_gaps - gaps, with_gaps], axis=1)  # by where the gaps go
        right = whole[:, :, None] - left
        gains = left[0] ** 2 / (left[1] + _RIDGE) + right[0] ** 2 / (right[1] + _RIDGE)
        gains[(np.minimum(left[2], right[2]) < self._fewest) | np.isnan(self._cuts)] = 0
        side, at = np.unravel_index(gains.argmax(), gains.shape)
        if gains[side, at] <= whole[0, 0] ** 2 / (whole[1, 0] + _RIDGE):
            return None
        # Of the cuts that part the rows alike, the middle one is furthest from any cell.
        alike = np.flatnonzero(
            (self._owner == self._owner[at]) & (left[2, side] == left[2, side, at])
        )
        alike = alike[~np.isnan(self._cuts[alike])]
        is_left = bool(side) if gaps[2, at] else bool(left[2, side, at] > right[2, side, at])
        return int(alike[len(alike) // 2]), is_left
