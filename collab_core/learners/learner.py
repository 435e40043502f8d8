"""What a learner is, and what more it needs to train from totals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias, runtime_checkable

import numpy as np

from collab_core.data.rows import Floats, Rows
from collab_core.learners.logistic.design import Curve
from collab_core.learners.logistic.newton import Optimum
from collab_core.learners.survey import Survey
from collab_core.models.model import Model
from collab_core.protocol.description import Description
from collab_core.protocol.policy import Share
from collab_core.protocol.queries import Steps
from collab_core.protocol.sums import Fold
from collab_core.run.totals import Totals

# The same rows always give the same model.
Learner: TypeAlias = Callable[[Rows], Model]

FOLDS = 4  # into which exact sums are cut, to judge a fit on rows that it has not seen


@dataclass(frozen=True)
class SumFit:
    """A model that was fitted from totals, and what steering needs to know of it."""

    model: Model
    optimum: Optimum  # the logistic fit that it is, or that it started from
    # From exact sums: folds of the rows, each with a fit that has not seen it.
    held_out: Sequence[tuple[Fold, Model]] = ()
    # From noisy ones, which keep a fit from following its rows far: about how much lower its error
    # is on those than on new ones, and whether the noise, more than the rows, held it back.
    optimism: float = 0.0
    is_drowned: bool = False
    covariance: Floats | None = None  # of a linear model's weights, with two classes


@runtime_checkable
class SumLearner(Protocol):
    """A learner that also trains at sites whose rows stay at home."""

    @property
    def levels(self) -> set[Share]:
        """The share levels that answer its queries."""

    @property
    def curve(self) -> Curve:
        """Of the logistic fit that it is, or starts from."""

    def check(self, sites: Sequence[Description]) -> None:
        """Raise InputError, before any row is touched, if it cannot train at these sites."""

    def fit_from_sums(
        self, totals: Totals, survey: Survey, earlier: Optimum | None, rng: np.random.Generator
    ) -> Steps[SumFit]:
        """It may spend all that the `totals` allow. `earlier` is what other rows have taught."""
