"""An outcome is the kind of thing that a model predicts.

A model gives each row some scores. The outcome says what those mean: which way each score should
move to fit the row's label better, how sharply, and whether the prediction failed. Learners and
tests ask it for those three, so they work alike for every kind.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from collab_core.base.errors import InputError
from collab_core.base.options import flag
from collab_core.data.rows import MISSING_CODE, Bools, Coded, Floats, Ints

if TYPE_CHECKING:
    from collab_core.outcomes.classes import Classes

Truth = NDArray[Any]  # each row's label, in the form that its outcome computes with


# Under noise, a row's `sides` are cut to this length. Lower: less noise, and flatter mistakes.
LONGEST_SIDES = 0.7
_Kind = TypeVar("_Kind")
_FOR = {
    "tolerance": "--outcome number",
    "coverage": "--outcome number",
    "horizon": "a --follow-up",
    "positive": "a label that holds classes",
}


@dataclass(frozen=True)
class Aim:
    """What a run adds to its sites' outcome, to say when a row fails. The names are options."""

    tolerance: float | None = None
    coverage: float | None = None
    horizon: float | None = None
    positive: str | None = None

    def require_only(self, outcome: "Outcome", *names: str) -> None:
        for name, value in asdict(self).items():
            if value is not None and name not in names:
                raise InputError(
                    f"{flag(name)} needs tables that are read with {_FOR[name]}, and these have "
                    f"{outcome.words} to predict. Leave it out, or have them read in that way."
                )


class Outcome(ABC):
    """`scores` always have a line for each row, and a column for each of the `names`.

    Nodes call these methods under a privacy budget. So each works on every row by itself, and
    takes the same steps whatever the row holds.
    """

    names: tuple[str, ...]
    words: ClassVar[str]  # for what is predicted

    @property
    def width(self) -> int:
        """The number of scores that a row gets."""
        return len(self.names)

    @property
    def free(self) -> int:
        """The number of scores that a learner fits. They are the last ones."""
        return self.width

    @property
    @abstractmethod
    def identity(self) -> object:
        """Plain data that stands for it in a model's hash, and so must never change."""

    @abstractmethod
    def check(self) -> None:
        """Raises InputError unless a model can predict it."""

    @property
    def summary(self) -> str:
        """Of a site's, for a line that describes its table."""
        return f"{self.words} to predict"

    @property
    def aim(self) -> Aim:
        """What of it a run was given."""
        return Aim()

    @abstractmethod
    def aimed(self, aim: Aim) -> "Outcome":
        """A run's, from its sites'. Raises InputError if the aim does not suit them."""

    @property
    def first_stage(self) -> "Outcome":
        """The outcome that a learner fits first."""
        return self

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
    def curvatures(self, scores: Floats, truth: Truth) -> Floats:
        """Each row's second derivative of the loss in each free score."""

    @abstractmethod
    def typical_curvature(self, scores: Floats) -> float:
        """About how large those are, whatever the labels."""

    @abstractmethod
    def sides(self, scores: Floats, truth: Truth) -> tuple[Floats, Floats]:
        """Two parts of each gradient, of 0 or more, whose mean stands in for the curvature.

        The gradient is the first less the second. Trees are grown from their sums.
        """

    @abstractmethod
    def failures(self, scores: Floats, truth: Truth) -> Bools:
        """Which rows the scores get wrong. A certificate bounds the share of these."""

    @abstractmethod
    def predictions(self, scores: Floats) -> Coded: ...

    def classes_of(self, labels: Coded) -> Coded:
        """Each row's class, where it has one that is known."""
        return Coded((), np.full(len(labels), MISSING_CODE))

    def as_tested(self, scores: Floats, labels: Coded) -> Coded:
        """Each row's class, as the rates of each class count it."""
        return self.classes_of(labels)

    @property
    @abstractmethod
    def label_bins(self) -> int:
        """The number of bins in a histogram of labels."""

    @abstractmethod
    def bins_of(self, truth: Truth) -> Ints:
        """Each row's bin in that histogram, or MISSING_CODE."""

    def informed(self, shares: Floats) -> Self:
        """With whatever it takes from the share of the rows in each of those bins."""
        return self

    @abstractmethod
    def first_scores(self, shares: Floats) -> Floats:
        """The best free scores for any row, from the share of the rows in each of those bins."""

    # A profile counts the rows by one score, and by how they turned out. Classes have `Margins`
    # in its place. `counts` has a line for each such bin, and a column for each of the score's.

    main_score: ClassVar[int] = 0

    def profile_edges(self, *, noisy: bool) -> Floats:
        raise _no_profile()

    def profile_cuts(self, *, noisy: bool) -> Floats:
        raise _no_profile()

    def profile_size(self, cuts: Floats) -> int:
        raise _no_profile()

    def profile_bins(self, scores: Floats, truth: Truth, cuts: Floats) -> Ints:
        raise _no_profile()

    def refined(self, counts: Floats, edges: Floats, cuts: Floats) -> tuple[Self, float]:
        """With what a rough fit's profile shows, and the factor by which its scores then change."""
        raise _no_profile()

    def offset(self, counts: Floats, edges: Floats, cuts: Floats) -> float:
        """What a profile would add to the main score."""
        raise _no_profile()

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


def require_one_kind(kind: type[_Kind], outcomes: Iterable[Outcome]) -> list[_Kind]:
    alike: list[_Kind] = []
    for outcome in outcomes:
        if not isinstance(outcome, kind):
            raise InputError(
                f"One outcome is {outcome.words}, and another is not. Make them agree."
            )
        alike.append(outcome)
    return alike


def _no_profile() -> InputError:
    return InputError("That needs a number or the time to an event, and the label holds classes.")
