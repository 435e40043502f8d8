"""From the names in a run's settings to its algorithm and its learner."""

from collections.abc import Callable, Sequence
from functools import partial

from collab_core.algorithms import adaptive
from collab_core.algorithms.modes import Mode
from collab_core.algorithms.paper.boosting import boosting
from collab_core.algorithms.paper.centralized import algorithm_2
from collab_core.algorithms.paper.constants import Construction
from collab_core.algorithms.paper.naive import naive
from collab_core.algorithms.paper.personalized import algorithm_1
from collab_core.algorithms.paper.practical import with_practical_constants
from collab_core.algorithms.paper.proof import with_proof_constants
from collab_core.algorithms.task import Algorithm
from collab_core.base.errors import InputError, listing
from collab_core.learners import Learner
from collab_core.learners.logistic.learner import Logistic
from collab_core.learners.oracles.boxes import Boxes
from collab_core.learners.oracles.finite import FiniteClass, WorstCaseFiniteClass
from collab_core.learners.oracles.halfspaces import Halfspaces
from collab_core.learners.oracles.oracle import Oracle
from collab_core.learners.trees.learner import fit_trees
from collab_core.protocol.description import Description
from collab_core.protocol.policy import Share
from collab_core.protocol.sums.logistic import MAX_WEIGHTS
from collab_core.simulation.populations import DOMAINS
from collab_core.simulation.populations.hard import Domain
from coordinator.options.settings import AlgorithmName, ConstantsName, LearnerName, Settings


def choose_algorithm(settings: Settings) -> Algorithm:
    construction: Construction
    match settings.algorithm:
        case AlgorithmName.ADAPTIVE:
            return adaptive.adaptive
        case AlgorithmName.UNIFORM:
            return adaptive.uniform
        case AlgorithmName.ALONE:
            return adaptive.alone
        case AlgorithmName.PAPER:
            construction = algorithm_1 if settings.mode is Mode.PERSONALIZED else algorithm_2
        case AlgorithmName.BOOSTING:
            construction = boosting
        case _:
            construction = naive
    if settings.constants is ConstantsName.PROOF:
        return partial(with_proof_constants, construction)
    return partial(with_practical_constants, construction, pooled=construction is not naive)


def suitable_learner(
    name: str | None, sites: Sequence[Description], warn: Callable[[str], None]
) -> str:
    """The learner that was asked for, or else the best that the sites' policies allow."""
    summing = [site.name for site in sites if site.share is Share.SUMMARIES]
    if name == LearnerName.SPLINE and (old := [s.name for s in sites if not s.revision]):
        raise InputError(f"{listing(old)} cannot score a spline. Upgrade it, or use linear.")
    if not summing:
        return name or LearnerName.TREES
    name = name or LearnerName.LINEAR
    if name not in (LearnerName.LINEAR, LearnerName.SPLINE):
        problem = f"--learner {name} needs rows, and there are only summaries at {listing(summing)}"
        if not any(site.share is Share.ROWS for site in sites):
            raise InputError(f"{problem}. Choose --learner linear or spline.")
        warn(f"{problem}, so no model is trained there. To train there too, use linear or spline.")
    elif (weights := Logistic(name == LearnerName.SPLINE).most_weights(sites)) > MAX_WEIGHTS:
        raise InputError(
            f"--learner {name} could need {weights:,} weights here, and a fit from summaries may "
            f"have {MAX_WEIGHTS:,}. Drop columns or merge classes, or have the sites share rows."
        )
    return name


def choose_learner(name: str, sites: Sequence[Description], domain: Domain | None) -> Learner:
    """`domain` is the finite class of a population from Section 4."""
    tolerates_errors = name.endswith("-erm")
    match name:
        case LearnerName.TREES:
            return fit_trees
        case LearnerName.LINEAR:
            return Logistic()
        case LearnerName.SPLINE:
            return Logistic(bends=True)
        case LearnerName.HALFSPACE | LearnerName.HALFSPACE_ERM:
            return Oracle(Halfspaces(sites), tolerates_errors)
        case LearnerName.BOX | LearnerName.BOX_ERM:
            return Oracle(Boxes(sites), tolerates_errors)
    if domain is None:
        raise InputError(
            f"--learner {name} is for --synthetic {' or '.join(DOMAINS)}, whose points it knows. "
            "Choose another learner."
        )
    finite = WorstCaseFiniteClass if name == LearnerName.WORST_CASE else FiniteClass
    return Oracle(finite(domain), tolerates_errors)
