"""The outcome in which each row has one of a few classes. Its loss is the log loss."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from collab_core.base.errors import require
from collab_core.data.rows import MAX_CLASSES, MISSING_CODE, Bools, Coded, Floats, Ints
from collab_core.outcomes.calibration import Calibration
from collab_core.outcomes.outcome import Aim, Outcome, Truth, require_one_kind

_LEAST_LOG_CHANCE = -50


def chances_of(scores: Floats) -> Floats:
    """The softmax of each line. Whatever the scores, it is finite and adds up to 1."""
    gaps = np.nan_to_num(scores - scores.max(axis=1, keepdims=True))
    odds = np.exp(gaps.clip(_LEAST_LOG_CHANCE, 0))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


@dataclass(frozen=True)
class Classes(Outcome):
    """Each class has a score, and the highest one is predicted.

    A row's truth is the place of its class. A row of any other class always counts as a failure.
    """

    words = "classes"

    names: tuple[str, ...]

    @property
    def free(self) -> int:
        """With two classes the first one's score is held at 0, as in scikit-learn."""
        return 1 if self.is_binary else self.width

    @property
    def is_binary(self) -> bool:
        return self.width == 2

    @property
    def identity(self) -> object:
        return self.names

    @property
    def summary(self) -> str:
        return f"{self.width} classes"

    def check(self) -> None:
        require(
            0 < self.width == len(set(self.names)) <= MAX_CLASSES,
            f"it needs 1 to {MAX_CLASSES:,} distinct classes",
        )

    def aimed(self, aim: Aim) -> Self:
        aim.require_only(self, "positive")
        return self

    def truth(self, labels: Coded) -> Truth:
        return labels.codes_in(self.names)

    def place(self, name: str | None) -> int:
        """The place of a class's score, or MISSING_CODE."""
        return self.names.index(name) if name in self.names else MISSING_CODE

    def can_learn_from(self, truth: Truth) -> Bools:
        return np.asarray(truth != MISSING_CODE)

    def gradients(self, scores: Floats, truth: Truth) -> Floats:
        is_own_class = truth[:, None] == np.arange(self.width)
        residuals = (chances_of(scores) - is_own_class) * self.can_learn_from(truth)[:, None]
        return np.asarray(residuals[:, -self.free :])

    def longest_gradients(self, scores: Floats) -> Floats:
        """The least likely class gives the longest."""
        chances = chances_of(scores)
        if self.width <= 2:
            return np.asarray(chances.max(axis=1))
        return np.asarray(np.sqrt((chances**2).sum(axis=1) - 2 * chances.min(axis=1) + 1))

    def curvatures(self, scores: Floats, truth: Truth) -> Floats:
        chances = chances_of(scores)[:, -self.free :]
        return chances * (1 - chances)

    def typical_curvature(self, scores: Floats) -> float:
        """The chance of failing, if the scores are right about their own doubt."""
        return float(1 - chances_of(scores).max(axis=1).mean())

    def sides(self, scores: Floats, truth: Truth) -> tuple[Floats, Floats]:
        """A calibrated row's residual is on average twice its curvature in size."""
        gradients = self.gradients(scores, truth)
        return gradients.clip(0), (-gradients).clip(0)

    def failures(self, scores: Floats, truth: Truth) -> Bools:
        return np.asarray(scores.argmax(axis=1) != truth)

    def predictions(self, scores: Floats) -> Coded:
        return Coded(self.names, scores.argmax(axis=1).astype(np.int32))

    def classes_of(self, labels: Coded) -> Coded:
        return labels

    def calibration(self, slope: float, offsets: tuple[float, ...]) -> Calibration:
        return Calibration(slope, offsets)

    def sureness(self, scores: Floats) -> Floats:
        """The lead of the highest score over the next. A low one's label would teach the most."""
        highest = np.sort(scores)[:, -2:]
        return np.asarray(highest[:, -1] - highest[:, 0])

    @property
    def label_bins(self) -> int:
        return self.width

    def bins_of(self, truth: Truth) -> Ints:
        return truth

    def class_shares(self, shares: Floats) -> Floats:
        """From the shares of those bins."""
        return shares

    def first_scores(self, shares: Floats) -> Floats:
        logs = np.log(shares)
        return np.diff(logs) if self.is_binary else np.asarray(logs - logs.mean())

    def centred(self, changes: Floats) -> Floats:
        """Raising every class's score alike changes nothing."""
        return changes if self.free == 1 else np.asarray(changes - changes.mean(axis=0))

    def joined(self, others: Iterable[Outcome]) -> Self:
        names = set(self.names).union(*(its.names for its in require_one_kind(Classes, others)))
        return type(self)(tuple(sorted(names)))

    def respelled(self, spelling: Callable[[str], str]) -> Self:
        return type(self)(tuple(map(spelling, self.names)))

    def as_classes(self) -> Self:
        return self

    def margins(self, scores: Floats, positive: str | None) -> tuple[Floats, Ints]:
        """For each row: the positive class's lead over the best other class, and that other."""
        is_positive = np.arange(self.width) == self.place(positive)
        own = np.where(is_positive, scores, -np.inf).max(axis=1)
        others = np.where(is_positive, -np.inf, scores)
        return own - others.max(axis=1), others.argmax(axis=1)
