"""The algorithms by name, and the stopping policy that each stands for."""

from collections.abc import Callable
from enum import StrEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collab_core.algorithms.loop import StoppingPolicy
    from collab_core.algorithms.task import Task


class AlgorithmName(StrEnum):
    ADAPTIVE = "adaptive"
    PAPER = "paper"
    BOOSTING = "boosting"
    NAIVE = "naive"
    UNIFORM = "uniform"
    ALONE = "alone"


FROM_THE_PAPER = (AlgorithmName.PAPER, AlgorithmName.BOOSTING, AlgorithmName.NAIVE)


def policy_for(task: "Task", name: str, *, best: bool, by_proof: bool) -> "StoppingPolicy":
    # Imported here, so that a command can check its options without loading SciPy.
    from collab_core.algorithms.paper.boosting import boosting
    from collab_core.algorithms.paper.centralized import algorithm_2
    from collab_core.algorithms.paper.naive import naive
    from collab_core.algorithms.paper.personalized import algorithm_1
    from collab_core.algorithms.policies.adaptive import Adaptive
    from collab_core.algorithms.policies.best import Best
    from collab_core.algorithms.policies.from_the_paper import ByDoubling, ByTheorem

    if best:
        return Best(task, alone=name == AlgorithmName.ALONE)
    ending = ByTheorem if by_proof else ByDoubling
    policies: dict[str, Callable[[], StoppingPolicy]] = {
        AlgorithmName.ADAPTIVE: lambda: Adaptive(task),
        AlgorithmName.UNIFORM: lambda: Adaptive(task, steer=False),
        AlgorithmName.ALONE: lambda: Adaptive(task, steer=False, alone=True),
        AlgorithmName.PAPER: lambda: ending(
            task, algorithm_1 if task.personalized else algorithm_2
        ),
        AlgorithmName.BOOSTING: lambda: ending(task, boosting),
        AlgorithmName.NAIVE: lambda: ending(task, naive),
    }
    return policies[name]()
