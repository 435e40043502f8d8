"""What the user asks of a run."""

from dataclasses import dataclass
from enum import StrEnum

from collab_core._errors import InputError
from collab_core._modes import Mode

DEFAULT_TIMEOUT = 60.0
_SMALLEST_RATE = 1e-9


class AlgorithmName(StrEnum):
    ADAPTIVE = "adaptive"
    UNIFORM = "uniform"
    ALONE = "alone"


class LearnerName(StrEnum):
    TREES = "trees"
    LINEAR = "linear"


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
        if self.budget is not None and self.budget < 1:
            raise InputError(f"--budget is {self.budget}. Give a positive number of rows.")
