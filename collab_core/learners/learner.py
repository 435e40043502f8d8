"""What a learner is, and what more it needs to train from totals."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from collab_core.data.rows import Rows
from collab_core.learners.encoding import commonest_class
from collab_core.learners.logistic.design import Curve
from collab_core.learners.logistic.newton import Optimum
from collab_core.learners.survey import Survey
from collab_core.models.model import Model
from collab_core.models.rules import Rule
from collab_core.protocol.description import Description
from collab_core.protocol.policy import ShareLevel
from collab_core.protocol.queries import Steps
from collab_core.protocol.sums import Fold
from collab_core.run.totals import Totals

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


class Scores(Enum):
    """What a learner's scores mean, which decides what a run may do with them."""

    LOG_ODDS = auto()  # they are probabilities already, and a run may add offsets to them
    UNCALIBRATED = auto()  # a run calibrates them, and moves the predictions to match
    USERS_OWN = auto()  # a run calibrates them, and leaves the predictions as they are
    RANKS_ONLY = auto()  # they give no probabilities

    @property
    def may_be_moved(self) -> bool:
        return self in (Scores.LOG_ODDS, Scores.UNCALIBRATED)

    @property
    def need_calibrating(self) -> bool:
        return self in (Scores.UNCALIBRATED, Scores.USERS_OWN)


class Learner(ABC):
    """Makes a model from rows. The same rows always give the same model."""

    scores = Scores.UNCALIBRATED
    levels: frozenset[ShareLevel] = frozenset(
        {ShareLevel.ROWS}
    )  # the share levels that it can train at
    reads_site_effects = False  # one of its fits can serve sites that differ: see site_effects.py

    @abstractmethod
    def __call__(self, rows: Rows) -> Model: ...


class SumLearner(Learner):
    """A learner that also trains at sites whose rows stay at home."""

    curve: Curve  # of the logistic fit that it is, or starts from
    takes_many_round_trips = False  # hundreds for each fit, so a run makes few fits

    def check(self, sites: Sequence[Description]) -> None:
        """Raises InputError, before any row is touched, if it cannot train at these sites."""

    @abstractmethod
    def fit_from_sums(
        self, totals: Totals, survey: Survey, earlier: Optimum | None, rng: np.random.Generator
    ) -> Steps[SumFit]:
        """It may spend all that the `totals` allow. `earlier` is what other rows have taught."""

    @abstractmethod
    def fit_widths(
        self, totals: Totals, survey: Survey, fit: SumFit, rng: np.random.Generator
    ) -> Steps[Rule]:
        """For a fit of its own to a number: the rule for `Model.with_widths`."""


class Guessing(Learner):
    """Stands in for a learner in a run that only tests a saved model."""

    def __call__(self, rows: Rows) -> Model:
        return commonest_class(rows)
