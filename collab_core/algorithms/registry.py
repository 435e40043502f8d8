"""The algorithm that a run's settings name."""

from functools import partial

from collab_core.algorithms.adaptive import adaptive, alone, uniform
from collab_core.algorithms.paper.boosting import boosting
from collab_core.algorithms.paper.centralized import algorithm_2
from collab_core.algorithms.paper.constants import Construction
from collab_core.algorithms.paper.naive import naive
from collab_core.algorithms.paper.personalized import algorithm_1
from collab_core.algorithms.paper.practical import with_practical_constants
from collab_core.algorithms.paper.proof import with_proof_constants
from collab_core.algorithms.settings import AlgorithmName, ConstantsName, Settings
from collab_core.algorithms.task import Algorithm

_ADAPTIVE: dict[str, Algorithm] = {
    AlgorithmName.ADAPTIVE: adaptive,
    AlgorithmName.UNIFORM: uniform,
    AlgorithmName.ALONE: alone,
}


def choose_algorithm(settings: Settings) -> Algorithm:
    if settings.algorithm in _ADAPTIVE:
        return _ADAPTIVE[settings.algorithm]
    constructions: dict[str, Construction] = {
        AlgorithmName.PAPER: algorithm_1 if settings.personalized else algorithm_2,
        AlgorithmName.BOOSTING: boosting,
        AlgorithmName.NAIVE: naive,
    }
    construction = constructions[settings.algorithm]
    if settings.constants == ConstantsName.PROOF:
        return partial(with_proof_constants, construction)
    return partial(with_practical_constants, construction, pooled=construction is not naive)
