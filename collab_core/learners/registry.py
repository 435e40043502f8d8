"""The learners by name, and which of them a run's sites allow."""

from collections.abc import Callable, Sequence
from enum import StrEnum

from collab_core.base.errors import InputError, listing
from collab_core.data.domain import Domain
from collab_core.learners.learner import Learner, SumLearner
from collab_core.protocol.description import Description
from collab_core.protocol.policy import Share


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


def make_learner(name: str, sites: Sequence[Description], domain: Domain | None) -> Learner:
    """`domain` is the finite class of a population from Section 4."""
    # Imported here, so that a command can check its options without loading scikit-learn.
    from collab_core.learners.logistic.learner import Logistic
    from collab_core.learners.oracles import boxes, finite, halfspaces
    from collab_core.learners.oracles.oracle import Oracle
    from collab_core.learners.trees.learner import fit_trees

    tolerates_errors = name.endswith("-erm")
    makers: dict[str, Callable[[], Learner]] = {
        LearnerName.TREES: lambda: fit_trees,
        LearnerName.LINEAR: Logistic,
        LearnerName.SPLINE: lambda: Logistic(bends=True),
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
    summing = [site.name for site in sites if site.share is Share.SUMMARIES]
    if name is None:
        return FROM_SUMS[0] if summing else LearnerName.TREES
    if summing and name not in FROM_SUMS:
        problem = f"--learner {name} needs rows, and there are only summaries at {listing(summing)}"
        able = " or ".join(FROM_SUMS)
        if not any(site.share is Share.ROWS for site in sites):
            raise InputError(f"{problem}. Choose --learner {able}.")
        warn(f"{problem}, so no model is trained there. To train there too, use {able}.")
    return name
