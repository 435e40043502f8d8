"""From the names in a run's settings to its algorithm and its learner."""

from collections.abc import Sequence
from functools import partial

from collab_core._algorithms import adaptive
from collab_core._algorithms.contract import Algorithm
from collab_core._algorithms.paper.boosting import boosting
from collab_core._algorithms.paper.centralized import algorithm_2
from collab_core._algorithms.paper.constants import Construction
from collab_core._algorithms.paper.naive import naive
from collab_core._algorithms.paper.personalized import algorithm_1
from collab_core._algorithms.paper.practical import with_practical_constants
from collab_core._algorithms.paper.proof import with_proof_constants
from collab_core._errors import InputError
from collab_core._learners import Learner
from collab_core._learners.linear import fit_linear
from collab_core._learners.oracles.boxes import Boxes
from collab_core._learners.oracles.finite import FiniteClass, WorstCaseFiniteClass
from collab_core._learners.oracles.halfspaces import Halfspaces
from collab_core._learners.oracles.oracle import Oracle
from collab_core._learners.trees import fit_trees
from collab_core._modes import Mode
from collab_core._populations import DOMAINS
from collab_core._populations.hard import Domain
from collab_core._queries import Description
from coordinator._settings import AlgorithmName, ConstantsName, LearnerName, Settings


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
        case AlgorithmName.NAIVE:
            construction = naive
    if settings.constants is ConstantsName.PROOF:
        return partial(with_proof_constants, construction)
    return partial(with_practical_constants, construction, pooled=construction is not naive)


def choose_learner(
    name: LearnerName, sites: Sequence[Description], domain: Domain | None
) -> Learner:
    """`domain` is the finite class of a population from Section 4."""
    tolerates_errors = name.endswith("-erm")
    match name:
        case LearnerName.TREES:
            return fit_trees
        case LearnerName.LINEAR:
            return fit_linear
        case LearnerName.HALFSPACE | LearnerName.HALFSPACE_ERM:
            return Oracle(Halfspaces(sites), tolerates_errors)
        case LearnerName.BOX | LearnerName.BOX_ERM:
            return Oracle(Boxes(sites), tolerates_errors)
    if domain is None:
        raise InputError(
            f"--learner {name} is for --synthetic {' or '.join(DOMAINS)}, whose points it knows. "
            "Choose another learner."
        )
    finite = WorstCaseFiniteClass if name is LearnerName.WORST_CASE else FiniteClass
    return Oracle(finite(domain), tolerates_errors)
