"""From a matrix of inputs to a score for each class. protos/ defines each field."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from collab_core.base.errors import require
from collab_core.data.rows import Bools, Floats, Ints
from collab_core.models.encoder import Encoder

LEAF = -1
_MAX_TREES = 100_000
_MAX_DEPTH = 64
_TINY = 1e-150


def flushed(values: Floats) -> Floats:
    """With tiny numbers as 0. Their products may be subnormal, and the delay would show them."""
    return np.asarray(np.multiply(values, abs(values) > _TINY, order="C"))


@dataclass(frozen=True, eq=False)
class Linear:
    """A weighted sum of the inputs for each class."""

    NAME, ARRAYS = "Linear", ("weights", "bias")  # in every model's hash: never change

    weights: Floats  # a row for each class
    bias: Floats

    @classmethod
    def of(cls, weights: Floats, bias: Floats | float) -> "Linear":
        """From a fit. With two classes that has one score, and the first class gets 0."""
        weights, bias = np.atleast_2d(weights), np.atleast_1d(bias)
        if len(weights) == 1:
            return cls(np.vstack([np.zeros_like(weights), weights]), np.append(0.0, bias))
        return cls(weights, bias)

    @property
    def cells_per_row(self) -> int:
        return len(self.bias)

    def check(self, encoder: Encoder, classes: int) -> None:
        require(
            self.weights.shape == (classes, encoder.width) and self.bias.shape == (classes,),
            "its weights do not match its inputs and classes",
        )
        require(np.isfinite([*self.bias, self.weights.sum()]).all(), "a weight is not finite")
        require(all(n.fill is not None for n in encoder.numbers), "an input has no fill value")

    def __mul__(self, weight: float) -> "Linear":
        return Linear(weight * self.weights, weight * self.bias)

    def scores(self, inputs: Floats) -> Floats:
        return flushed(inputs) @ flushed(self.weights).T + self.bias


class Node(NamedTuple):
    """A split, or by default a leaf."""

    feature: int = LEAF
    cut: float = 0.0
    left: int = 0
    right: int = 0
    missing_goes_left: bool = False


@dataclass(frozen=True, eq=False)
class Trees:
    """A sum of decision trees, as arrays with an entry for each node."""

    NAME = "Trees"  # these two are in every model's hash: never change
    ARRAYS = ("bias", "roots", "target", "feature", "value", "left", "right", "missing_goes_left")

    bias: Floats
    roots: Ints
    target: Ints
    feature: Ints
    value: Floats
    left: Ints
    right: Ints
    missing_goes_left: Bools

    @property
    def cells_per_row(self) -> int:
        return len(self.bias) + len(self.roots)

    def check(self, encoder: Encoder, classes: int) -> None:
        nodes = len(self.feature)
        per_node = (self.target, self.value, self.left, self.right, self.missing_goes_left)
        require(
            len(self.bias) == classes and all(len(array) == nodes for array in per_node),
            "its arrays differ in length",
        )
        require(len(self.roots) <= _MAX_TREES, f"it has more than {_MAX_TREES:,} trees")
        require(np.isfinite(self.bias).all(), "a bias is not finite")
        require(np.isfinite(self.value).all(), "a threshold or leaf is not finite")
        require(_within(self.target, 0, classes), "a leaf scores an unknown class")
        require(_within(self.feature, LEAF, encoder.width), "a split reads an unknown input")
        require(_within(self.roots, 0, nodes), "a tree starts at an unknown node")
        splits = np.flatnonzero(self.feature != LEAF)
        for children in (self.left[splits], self.right[splits]):
            require(_within(children, splits + 1, nodes), "a tree has a cycle or an unknown node")
        require(self.depth <= _MAX_DEPTH, f"a tree is more than {_MAX_DEPTH} splits deep")

    @cached_property
    def depth(self) -> int:
        """The splits on the longest way to a leaf. It is not counted far past the limit."""
        level, depth = self.roots, 0
        while len(level := level[self.feature[level] != LEAF]) and depth <= _MAX_DEPTH:
            reached = np.zeros(len(self.feature), dtype=bool)
            reached[self.left[level]] = reached[self.right[level]] = True
            level, depth = np.flatnonzero(reached), depth + 1
        return depth

    def extends(self, other: "Trees") -> bool:
        """Whether its first trees are the other's, for as many classes."""
        pairs = ((getattr(other, name), getattr(self, name)) for name in self.ARRAYS[1:])
        return len(self.bias) == len(other.bias) and (
            self is other or all(np.array_equal(old, new[: len(old)]) for old, new in pairs)
        )

    def leaves(self, inputs: Floats) -> Ints:
        """For each row, the node at which it ends in each tree."""
        trees, cells = len(self.roots), inputs.ravel()
        is_split, features = self.feature != LEAF, self.feature.astype(np.intp)
        children = np.column_stack([self.right, self.left]).ravel().astype(np.intp)
        has_gaps = np.isnan(cells).any()
        at = np.tile(self.roots.astype(np.intp), len(inputs))
        moving = np.flatnonzero(is_split[at])
        node, row_start = at[moving], moving // max(1, trees) * inputs.shape[1]
        while len(moving):
            cell = cells[row_start + features[node]]
            goes_left = cell <= self.value[node]
            if has_gaps:
                goes_left |= np.isnan(cell) & self.missing_goes_left[node]
            at[moving] = node = children[2 * node + goes_left]
            if len(further := np.flatnonzero(is_split[node])) < len(node):
                moving, node, row_start = moving[further], node[further], row_start[further]
        return at.reshape(len(inputs), trees)

    def scores(self, inputs: Floats) -> Floats:
        return self.summed(self.leaves(inputs)) + self.bias

    def summed(self, leaves: Ints) -> Floats:
        """What those `leaves` add to each class's score."""
        rows, classes = len(leaves), len(self.bias)
        cells = np.arange(rows)[:, None] * classes + self.target[leaves]
        sums = np.bincount(cells.ravel(), self.value[leaves].ravel(), minlength=rows * classes)
        return np.asarray(sums.reshape(rows, classes), dtype=float)

    def __add__(self, other: "Trees") -> "Trees":
        return Trees.joined([self, other])

    @classmethod
    def joined(cls, parts: Sequence["Trees"]) -> "Trees":
        """Their sum."""
        arrays: dict[str, Any] = {
            n: np.concatenate([getattr(p, n) for p in parts]) for n in cls.ARRAYS
        }
        sizes = [len(part.feature) for part in parts]
        starts = np.cumsum(sizes) - sizes
        arrays["roots"] = arrays["roots"] + np.repeat(starts, [len(part.roots) for part in parts])
        for name in ("left", "right"):
            arrays[name] = np.where(
                arrays["feature"] == LEAF, 0, arrays[name] + np.repeat(starts, sizes)
            )
        return cls(**arrays | {"bias": np.sum([part.bias for part in parts], axis=0)})

    def __mul__(self, weight: float) -> "Trees":
        value = self.value * np.where(self.feature == LEAF, weight, 1)
        return replace(self, bias=weight * self.bias, value=value)

    @classmethod
    def from_nodes(cls, bias: Floats, nodes: Sequence[Node] = ()) -> "Trees":
        """One tree with its root first, or none. Its leaves hold nothing."""
        feature, value, left, right, gaps = np.array(nodes, dtype=float).reshape(-1, 5).T
        roots, target = np.zeros(min(1, len(nodes)), np.int32), np.zeros(len(nodes), np.int32)
        feature, left, right = (array.astype(np.int32) for array in (feature, left, right))
        return cls(bias, roots, target, feature, value, left, right, gaps.astype(bool))


Rule: TypeAlias = Linear | Trees


def _within(values: Ints, low: int | Ints, high: int) -> bool:
    return bool(((low <= values) & (values < high)).all())
