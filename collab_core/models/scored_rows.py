"""Some rows with what models make of them, for sums that ask about the same rows many times.

At a site with a privacy budget the rows are `steady`: every row then takes the same steps whatever
its cells hold, so that the time of a reply does not tell who is in the table.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from collab_core.data.rows import Floats, Ints, Rows
from collab_core.models.encoder import Encoder
from collab_core.models.model import Model, Opaque, Vote
from collab_core.models.rules import LEAF, Trees
from collab_core.outcomes.outcome import Truth

_CELLS_AT_ONCE = 2**19
_A_LOOKUP = 200  # the work of a categorical column, whose time grows with the categories it holds


class ScoredRows:
    """It remembers the inputs, bins and boosted scores of the latest model."""

    def __init__(self, rows: Rows, *, steady: bool = False) -> None:
        self.labels, self.features, self._steady = rows.labels, rows.features, steady
        self._read_by: Encoder | None = None
        self._inputs = np.zeros(0)
        self._bins: tuple[object, Ints] | None = None
        self._boosted: tuple[Trees, Floats] | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @staticmethod
    def work_per_row(model: Model) -> int:
        rule = model.rule
        if isinstance(rule, Vote):
            return sum(map(ScoredRows.work_per_row, rule.members))
        reading = model.encoder.width + _A_LOOKUP * len(model.encoder.categories)
        if isinstance(rule, Trees):
            return reading + len(rule.bias) + len(rule.roots) * (1 + rule.depth)
        return reading + model.encoder.width * (len(rule.bias) // 16) + len(rule.bias)

    @staticmethod
    def width(model: Model) -> int:
        """Roughly how many values are held at once for one row."""
        voters = model.rule.members if isinstance(model.rule, Vote) else ()
        return max([model.encoder.width * model.outcome.width, *map(ScoredRows.width, voters)])

    def truth(self, model: Model) -> Truth:
        return model.outcome.truth(self.labels)

    def inputs(self, model: Model) -> Floats:
        if self._read_by != model.encoder:
            self._inputs = model.encoder.matrix_of(self.features)
            self._read_by, self._boosted = model.encoder, None
        return self._inputs

    def scores(self, model: Model) -> Floats:
        rule = model.rule
        if not self._steady or isinstance(rule, Opaque):
            return model.scores(self.features)
        if isinstance(rule, Vote):
            return rule.count(model.outcome, lambda m: m.outcome.predictions(self.scores(m)))
        if isinstance(rule, Trees):
            return self._summed(model, rule) + rule.bias
        return rule.scores(self.inputs(model))

    def boosted_scores(self, model: Model) -> Floats:
        """Of trees. Where they extend those of the last call, only the new ones are walked."""
        trees = model.rule
        assert isinstance(trees, Trees)
        self.inputs(model)
        done, sums = 0, np.zeros((len(self), len(trees.bias)))
        if self._boosted and trees.extends(self._boosted[0]):
            done, sums = len(self._boosted[0].roots), self._boosted[1]
        if done < len(trees.roots):
            sums = sums + self._summed(model, replace(trees, roots=trees.roots[done:]))
        self._boosted = trees, sums
        return np.asarray(sums + trees.bias)

    def leaves(self, model: Model, trees: Trees, part: slice = slice(None)) -> Ints:
        """For each row, the node at which it ends in each of some trees over the model's inputs."""
        inputs = self.inputs(model)[part]
        if not self._steady:
            return trees.leaves(inputs)
        # Every walk is as long as the deepest: a leaf leads back to itself.
        is_leaf, nodes = trees.feature == LEAF, np.arange(len(trees.feature))
        onward = np.where(is_leaf, nodes, [trees.right, trees.left]).T.ravel()
        cells, starts = inputs.ravel(), np.arange(len(inputs))[:, None] * inputs.shape[1]
        at, features = np.tile(trees.roots.astype(np.intp), (len(inputs), 1)), trees.feature.clip(0)
        for _ in range(trees.depth):
            cell = cells[starts + features[at]]
            goes_left = (cell <= trees.value[at]) | (np.isnan(cell) & trees.missing_goes_left[at])
            at = onward[2 * at + goes_left]
        return at

    def bins(self, model: Model, cuts: Sequence[Floats]) -> Ints:
        """Each row's bin in each number and category of the model, and a last column of zeros."""
        key = model.encoder, [its.tobytes() for its in cuts]
        if self._bins is None or self._bins[0] != key:
            encoder, features = model.encoder, self.features
            numbers = features.as_numbers([number.column for number in encoder.numbers]).T
            columns = [
                *(
                    (1 + np.searchsorted(its, cells)) * ~np.isnan(cells)
                    for its, cells in zip(cuts, numbers, strict=True)
                ),
                *(1 + c.places(features) for c in encoder.categories),
                np.zeros(len(self), dtype=np.int32),
            ]
            self._bins = key, np.column_stack(columns).astype(np.int32)
        return self._bins[1]

    def _summed(self, model: Model, trees: Trees) -> Floats:
        step = max(1, _CELLS_AT_ONCE // max(1, len(trees.roots)))
        parts = (slice(start, start + step) for start in range(0, len(self), step))
        return np.concatenate([trees.summed(self.leaves(model, trees, part)) for part in parts])
