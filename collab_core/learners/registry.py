"""The learners by name, and which of them a run's sites allow."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import StrEnum
from typing import TYPE_CHECKING

from collab_core.base.errors import InputError, listing
from collab_core.data.domain import Domain
from collab_core.protocol.description import Description
from collab_core.protocol.policy import ShareLevel

if TYPE_CHECKING:
    from collab_core.learners.learner import Learner, SumLearner


class LearnerName(StrEnum):
    TREES = "trees"
    LINEAR = "linear"
    SPLINE = "spline"
    HALFSPACE = "halfspace"
    HALFSPACE_ERM = "halfspace-erm"
    BOX = "box"
    BOX_ERM = "box-erm"
    FINITE = "finite"
    FINITE_ERM = "finite-erm"
    WORST_CASE = "worst-case"


def general_learners(penalty: float | None = None) -> dict[str, "SumLearner"]:
    """The learners for real tables, simplest first.

    They are imported here, so that a command can check its options without loading scikit-learn.
    """
    from collab_core.learners.logistic.design import Curve
    from collab_core.learners.logistic.learner import Logistic
    from collab_core.learners.trees.from_totals import BoostedTrees

    return {
        LearnerName.LINEAR: Logistic(penalty=penalty),
        LearnerName.SPLINE: Logistic(Curve.SPLINE, penalty),
        LearnerName.TREES: BoostedTrees(),
    }


def make_learner(
    name: str, sites: Sequence[Description], domain: Domain | None, penalty: float | None = None
) -> "Learner":
    """`domain` is the finite class of a population from Section 4."""
    from collab_core.learners.oracles import boxes, finite, halfspaces
    from collab_core.learners.oracles.oracle import HypothesisClass, Oracle

    if learner := general_learners(penalty).get(name):
        learner.check(sites)
        return learner
    hypotheses: dict[str, Callable[[], HypothesisClass]] = {
        LearnerName.HALFSPACE: lambda: halfspaces.Halfspaces(sites),
        LearnerName.BOX: lambda: boxes.Boxes(sites),
        LearnerName.FINITE: lambda: finite.FiniteClass(domain),
        LearnerName.WORST_CASE: lambda: finite.WorstCaseFiniteClass(domain),
    }
    return Oracle(hypotheses[name.removesuffix("-erm")](), tolerates_errors=name.endswith("-erm"))


def suitable_learner(
    name: str | None, sites: Sequence[Description], warn: Callable[[str], None]
) -> str:
    """The learner that was asked for, or else the best that the sites' policies allow."""
    training = [site for site in sites if site.share is not ShareLevel.COUNTS]
    if name is None:
        only_sums = any(not _trains(LearnerName.TREES, site) for site in training)
        name = LearnerName.LINEAR if only_sums else LearnerName.TREES
    if left_out := [site for site in training if not _trains(name, site)]:
        able = [other for other in general_learners() if all(_trains(other, s) for s in left_out)]
        what = left_out[0].share
        problem = (
            f"--learner {name} cannot train from the {what} of {listing(s.name for s in left_out)}"
        )
        remedy = f"--learner {' or '.join(able)}" if able else "another learner"
        if len(left_out) == len(training):
            raise InputError(f"{problem}. Choose {remedy}.")
        warn(f"{problem}, so they are only tested. To train there, choose {remedy}.")
    return name


def able_learners(default: str, sites: Sequence[Description]) -> dict[str, "Learner"]:
    """Those for real tables that train wherever the default does, simplest first."""
    training, able = [site for site in sites if site.share is not ShareLevel.COUNTS], {}
    for name in general_learners():
        if all(_trains(name, site) for site in training if _trains(default, site)):
            with suppress(InputError):  # too many weights
                able[str(name)] = make_learner(name, sites, None)
    return able


def _trains(name: str, site: Description) -> bool:
    learner = general_learners().get(name)
    return site.share in learner.levels if learner else site.share is ShareLevel.ROWS
