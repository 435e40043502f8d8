"""Some rows with what models make of them, for sums that ask about the same rows many times.

At a site with a privacy budget the rows are `steady`: every row then takes the same steps whatever
its cells hold, so that the time of a reply does not tell who is in the table.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from collab_core.base.spelling import fold_all
from collab_core.data.rows import MISSING_CODE, Coded, Features, Floats, Ints, Rows
from collab_core.models.encoder import Encoder
from collab_core.models.model import Model, Opaque, Vote
from collab_core.models.rules import LEAF, Trees

_CELLS_AT_ONCE = 2**19
_LEAST_LOG_CHANCE = -50
_A_LOOKUP = 200  # the work of a categorical column, whose time grows with the categories it holds


def free_classes(classes: int) -> int:
    """With two classes the first one's score is held at 0, as in scikit-learn."""
    return 1 if classes == 2 else classes


def chances_of(scores: Floats) -> Floats:
    """The softmax of each line. Whatever the scores, it is finite and adds up to 1."""
    gaps = np.nan_to_num(scores - scores.max(axis=1, keepdims=True))
    odds = np.exp(gaps.clip(_LEAST_LOG_CHANCE, 0))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


class ScoredRows:
    """It remembers the inputs, bins and boosted scores of the latest model."""

    def __init__(self, rows: Rows, *, steady: bool = False) -> None:
        self.labels: Coded = rows.labels
        self._features, self._steady = rows.features, steady
        if steady:  # the table's other rows, and so their rare categories, must take no time
            columns = {name: its.compact() for name, its in rows.features.categorical.items()}
            self._features = replace(rows.features, categorical=columns)
            self.labels = rows.labels.compact()
        self._read_by: tuple[Encoder, bool] | None = None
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
        return max([model.encoder.width * len(model.classes), *map(ScoredRows.width, voters)])

    def classes_among(self, classes: Sequence[str], model: Model) -> Ints:
        """Each row's place among any classes, by the model's rule for letter case."""
        if model.caseless:
            return self.labels.folded().codes_in(fold_all(tuple(classes)))
        return self.labels.codes_in(classes)

    def inputs(self, model: Model) -> Floats:
        if self._read_by != (model.encoder, model.caseless):
            self._inputs = model.exact.encoder.matrix_of(self._features_for(model))
            self._read_by, self._boosted = (model.encoder, model.caseless), None
        return self._inputs

    def scores(self, model: Model) -> Floats:
        rule = model.rule
        if not self._steady or isinstance(rule, Opaque):
            return model.scores(self._features)
        if isinstance(rule, Vote):
            votes = np.zeros((len(self), len(model.classes)))
            for member in rule.members:
                voter = member.ignoring_case if model.caseless else member
                predicted = Coded(member.classes, self.scores(voter).argmax(axis=1))
                votes[np.arange(len(self)), predicted.codes_in(model.classes)] += 1
            return votes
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

    def residuals(self, model: Model, scores: Floats) -> Floats:
        """The log loss's gradient in each free class's score. A row of another class has none."""
        truth, classes = model.class_codes(self.labels)[:, None], len(model.classes)
        residuals = (chances_of(scores) - (truth == np.arange(classes))) * (truth != MISSING_CODE)
        return np.asarray(residuals[:, -free_classes(classes) :])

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
        key = model.encoder, model.caseless, [its.tobytes() for its in cuts]
        if self._bins is None or self._bins[0] != key:
            encoder, features = model.exact.encoder, self._features_for(model)
            numbers = features.as_numbers([number.column for number in encoder.numbers]).T
            columns = [
                *(
                    (1 + np.searchsorted(its, cells)) * ~np.isnan(cells)
                    for its, cells in zip(cuts, numbers, strict=True)
                ),
                *(1 + features.as_coded(c.column).codes_in(c.levels) for c in encoder.categories),
                np.zeros(len(self), dtype=np.int32),
            ]
            self._bins = key, np.column_stack(columns).astype(np.int32)
        return self._bins[1]

    def _features_for(self, model: Model) -> Features:
        return self._features.folded() if model.caseless else self._features

    def _summed(self, model: Model, trees: Trees) -> Floats:
        step = max(1, _CELLS_AT_ONCE // max(1, len(trees.roots)))
        parts = (slice(start, start + step) for start in range(0, len(self), step))
        return np.concatenate([trees.summed(self.leaves(model, trees, part)) for part in parts])
