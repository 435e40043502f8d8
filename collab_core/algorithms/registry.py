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


def policy_for(
    task: "Task", name: str, *, best: bool, by_proof: bool, draft: bool, leaves_out: bool
) -> "StoppingPolicy":
    # Imported here, so that a command can check its options without loading SciPy.
    from collab_core.algorithms.allowances import Allowances
    from collab_core.algorithms.paper.boosting import boosting
    from collab_core.algorithms.paper.centralized import algorithm_2
    from collab_core.algorithms.paper.naive import naive
    from collab_core.algorithms.paper.personalized import algorithm_1
    from collab_core.algorithms.policies.adaptive import Adaptive
    from collab_core.algorithms.policies.best import Best, FixedShares
    from collab_core.algorithms.policies.draft import Draft, DraftAllowances, DraftShares
    from collab_core.algorithms.policies.from_the_paper import ByDoubling, ByTheorem

    alone = name == AlgorithmName.ALONE

    def adaptive() -> "StoppingPolicy":
        allowances = (DraftAllowances if draft else Allowances)(task, alone=alone)
        steer = name == AlgorithmName.ADAPTIVE
        return Adaptive(task, allowances, steer=steer, alone=alone, may_chain=not draft)

    ending = ByTheorem if by_proof else ByDoubling
    policies: dict[str, Callable[[], StoppingPolicy]] = {
        AlgorithmName.ADAPTIVE: adaptive,
        AlgorithmName.UNIFORM: adaptive,
        AlgorithmName.ALONE: adaptive,
        AlgorithmName.PAPER: lambda: ending(
            task, algorithm_1 if task.personalized else algorithm_2
        ),
        AlgorithmName.BOOSTING: lambda: ending(task, boosting),
        AlgorithmName.NAIVE: lambda: ending(task, naive),
    }
    if best:
        policy: StoppingPolicy = Best(
            task, (DraftShares if draft else FixedShares)(task), alone=alone, leaves_out=leaves_out
        )
    else:
        policy = policies[name]()
    return Draft(policy) if draft else policy
