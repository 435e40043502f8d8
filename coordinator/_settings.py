"""What the user asks of a run."""

from dataclasses import dataclass
from enum import StrEnum

from collab_core._errors import InputError
from collab_core._modes import Mode
from collab_core._populations import DOMAINS

DEFAULT_TIMEOUT = 60.0
_SMALLEST_RATE = 1e-9


class AlgorithmName(StrEnum):
    ADAPTIVE = "adaptive"
    PAPER = "paper"
    BOOSTING = "boosting"
    NAIVE = "naive"
    UNIFORM = "uniform"
    ALONE = "alone"


FROM_THE_PAPER = (AlgorithmName.PAPER, AlgorithmName.BOOSTING, AlgorithmName.NAIVE)


class LearnerName(StrEnum):
    TREES = "trees"
    LINEAR = "linear"
    HALFSPACE = "halfspace"
    HALFSPACE_ERM = "halfspace-erm"
    BOX = "box"
    BOX_ERM = "box-erm"
    FINITE = "finite"
    FINITE_ERM = "finite-erm"
    WORST_CASE = "worst-case"


class ConstantsName(StrEnum):
    PRACTICAL = "practical"
    PROOF = "proof"


class Transport(StrEnum):
    GRPC = "grpc"
    MEMORY = "memory"


@dataclass(frozen=True)
class Settings:
    epsilon: float
    seed: int
    delta: float = 0.05
    mode: Mode = Mode.CENTRALIZED
    algorithm: AlgorithmName = AlgorithmName.ADAPTIVE
    learner: LearnerName = LearnerName.TREES
    budget: int | None = None
    constants: ConstantsName | None = None  # None for an algorithm that is not the paper's

    def __post_init__(self) -> None:
        for option, rate, meaning in [
            ("--epsilon", self.epsilon, "the highest error rate to accept, such as 0.1 for 10%"),
            ("--delta", self.delta, "the chance of a false certificate to accept, such as 0.05"),
        ]:
            if not _SMALLEST_RATE <= rate < 1:
                raise InputError(
                    f"{option} is {rate:g}, and must be between 0 and 1 (at least "
                    f"{_SMALLEST_RATE:g}). Give {meaning}."
                )
        if self.algorithm in FROM_THE_PAPER:
            object.__setattr__(self, "constants", self.constants or ConstantsName.PRACTICAL)
        elif self.constants is not None:
            raise InputError(
                f"--algorithm {self.algorithm} has no --constants. Leave it out, or choose "
                "--algorithm paper, boosting or naive."
            )
        if self.budget is not None and self.budget < 1:
            raise InputError(f"--budget is {self.budget}. Give a positive number of rows.")


def default_learner(population: str | None, noise: float, proof: bool) -> LearnerName:
    """Trees for tables. For synthetic sites, a learner that can express their labels."""
    if population is None:
        return LearnerName.TREES
    if population in DOMAINS:
        oracle = LearnerName.FINITE
    elif not proof:
        return LearnerName.TREES if population == "boxes" else LearnerName.LINEAR
    else:
        oracle = LearnerName.BOX if population == "boxes" else LearnerName.HALFSPACE
    return LearnerName(f"{oracle}-erm") if noise else oracle
