"""The learners by name, and which of them a run's sites allow."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import StrEnum
from typing import TYPE_CHECKING

from collab_core.base.errors import InputError, listing
from collab_core.data.domain import Domain
from collab_core.protocol.description import Description
from collab_core.protocol.policy import Share

if TYPE_CHECKING:
    from collab_core.learners.learner import Learner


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


FROM_SUMS = (LearnerName.LINEAR, LearnerName.SPLINE)  # the first is the default with summaries


def make_learner(name: str, sites: Sequence[Description], domain: Domain | None) -> "Learner":
    """`domain` is the finite class of a population from Section 4."""
    # Imported here, so that a command can check its options without loading scikit-learn.
    from collab_core.learners.learner import SumLearner
    from collab_core.learners.logistic.design import Curve
    from collab_core.learners.logistic.learner import Logistic
    from collab_core.learners.oracles import boxes, finite, halfspaces
    from collab_core.learners.oracles.oracle import Oracle
    from collab_core.learners.trees.from_totals import BoostedTrees
    from collab_core.learners.trees.learner import fit_trees

    tolerates_errors = name.endswith("-erm")
    makers: dict[str, Callable[[], Learner]] = {
        LearnerName.TREES: lambda: BoostedTrees(fit_trees),
        LearnerName.LINEAR: Logistic,
        LearnerName.SPLINE: lambda: Logistic(Curve.SPLINE),
        LearnerName.HALFSPACE: lambda: Oracle(halfspaces.Halfspaces(sites), tolerates_errors),
        LearnerName.BOX: lambda: Oracle(boxes.Boxes(sites), tolerates_errors),
        LearnerName.FINITE: lambda: Oracle(finite.FiniteClass(domain), tolerates_errors),
        LearnerName.WORST_CASE: lambda: Oracle(finite.WorstCaseFiniteClass(domain)),
    }
    learner = makers[name.removesuffix("-erm")]()
    if isinstance(learner, SumLearner):
        learner.check(sites)
    return learner


def suitable_learner(
    name: str | None, sites: Sequence[Description], warn: Callable[[str], None]
) -> str:
    """The learner that was asked for, or else the best that the sites' policies allow."""
    lending = [site for site in sites if site.share is not Share.COUNTS]
    if name is None:
        only_sums = any(not _trains(LearnerName.TREES, site) for site in lending)
        name = FROM_SUMS[0] if only_sums else LearnerName.TREES
    if left_out := [site for site in lending if not _trains(name, site)]:
        able = [
            other
            for other in (LearnerName.TREES, *FROM_SUMS)
            if all(_trains(other, s) for s in left_out)
        ]
        what = left_out[0].share
        problem = (
            f"--learner {name} cannot train from the {what} of {listing(s.name for s in left_out)}"
        )
        remedy = f"--learner {' or '.join(able)}" if able else "another learner"
        if len(left_out) == len(lending):
            raise InputError(f"{problem}. Choose {remedy}.")
        warn(f"{problem}, so they are only tested. To train there, choose {remedy}.")
    return name


def able_learners(default: str, sites: Sequence[Description]) -> dict[str, "Learner"]:
    """Those for real tables that train wherever the default does, simplest first."""
    lending, able = [site for site in sites if site.share is not Share.COUNTS], {}
    for name in (*FROM_SUMS, LearnerName.TREES):
        if all(_trains(name, site) for site in lending if _trains(default, site)):
            with suppress(InputError):  # too many weights
                able[str(name)] = make_learner(name, sites, None)
    return able


def _trains(learner: str, site: Description) -> bool:
    by_trees = site.share is Share.TREES and learner == LearnerName.TREES
    return site.share is Share.ROWS or learner in FROM_SUMS or by_trees
