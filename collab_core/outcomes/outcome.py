"""An outcome is the kind of thing that a model predicts.

A model gives each row some scores. The outcome says what those mean: which way each score should
move to fit the row's label better, how sharply, and whether the prediction failed. Learners and
tests ask it for those three, so they work alike for every kind.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import NDArray

from collab_core.base.errors import InputError
from collab_core.data.rows import Bools, Coded, Floats, Ints

if TYPE_CHECKING:
    from collab_core.outcomes.classes import Classes

Truth = NDArray[Any]  # each row's label, in the form that its outcome computes with


class Outcome(ABC):
    """`scores` always have a line for each row, and a column for each of the `names`.

    Nodes call these methods under a privacy budget. So each works on every row by itself, and
    takes the same steps whatever the row holds.
    """

    names: tuple[str, ...]

    @property
    def width(self) -> int:
        """The number of scores that a row gets."""
        return len(self.names)

    @property
    def free(self) -> int:
        """The number of scores that a learner fits. They are the last ones, and the rest are 0."""
        return self.width

    @property
    @abstractmethod
    def identity(self) -> object:
        """Plain data that stands for it in a model's hash, and so must never change."""

    @abstractmethod
    def check(self) -> None:
        """Raises InputError unless a model can predict it."""

    @abstractmethod
    def truth(self, labels: Coded) -> Truth: ...

    @abstractmethod
    def can_learn_from(self, truth: Truth) -> Bools:
        """Which rows have a label that the scores could fit."""

    @abstractmethod
    def gradients(self, scores: Floats, truth: Truth) -> Floats:
        """Each row's gradient of the loss in the free scores. It is 0 if it cannot teach."""

    @abstractmethod
    def longest_gradients(self, scores: Floats) -> Floats:
        """For each row, the greatest length that any label could give its gradient."""

    @abstractmethod
    def curvatures(self, scores: Floats) -> Floats:
        """Each row's second derivative of the loss in each free score."""

    @abstractmethod
    def failures(self, scores: Floats, truth: Truth) -> Bools:
        """Which rows the scores get wrong. A certificate bounds the share of these."""

    @abstractmethod
    def predictions(self, scores: Floats) -> Coded: ...

    @abstractmethod
    def doubts(self, scores: Floats) -> Floats:
        """Each row's chance of failing, if the scores are right about their own doubt."""

    @abstractmethod
    def sureness(self, scores: Floats) -> Floats:
        """Puts rows in order for labelling: the label of a low one would teach the most."""

    @property
    @abstractmethod
    def label_bins(self) -> int:
        """The number of bins in a histogram of labels."""

    @abstractmethod
    def bins_of(self, truth: Truth) -> Ints:
        """Each row's bin in that histogram, or MISSING_CODE."""

    @abstractmethod
    def first_scores(self, shares: Floats) -> Floats:
        """The best free scores for any row, from the share of the rows in each of those bins."""

    def centred(self, changes: Floats) -> Floats:
        """Changes with a line for each free score, less any part that alters no prediction."""
        return changes

    @abstractmethod
    def joined(self, others: Iterable["Outcome"]) -> Self:
        """The outcome of a study whose sites have this one and those."""

    def respelled(self, spelling: Callable[[str], str]) -> Self:
        """The same outcome, with any names that come from a table spelled in another way."""
        return self

    def as_classes(self) -> "Classes":
        """Thresholds, probabilities and votes need classes, and refuse any other outcome here."""
        raise InputError("That needs a label which holds classes. Leave it out.")


def joint_outcome(outcomes: Iterable[Outcome]) -> Outcome:
    first, *others = outcomes
    return first.joined(others)
