"""What the user asks of a run."""

import operator
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from enum import StrEnum
from typing import Any, TypeVar

from collab_core.algorithms.modes import Mode
from collab_core.base.errors import InputError
from collab_core.protocol.metrics import Rate, Target
from collab_core.protocol.policy import Share
from collab_core.simulation.populations import DOMAINS

DEFAULT_TIMEOUT = 60.0
CERTIFY = "certify"  # in place of an algorithm, in a run that only tests a model
CUSTOM = "custom"  # in place of an algorithm or a learner that is the user's own
_SMALLEST_RATE = 1e-9

_Choice = TypeVar("_Choice", bound=StrEnum)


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
    SPLINE = "spline"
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


_CHOICES: dict[str, type[StrEnum]] = {
    "mode": Mode,
    "algorithm": AlgorithmName,
    "learner": LearnerName,
    "constants": ConstantsName,
}
_TYPES: dict[str, Callable[[Any], object]] = {
    **dict.fromkeys(["epsilon", "delta", "max_miss_rate", "max_false_alarm_rate"], float),
    **dict.fromkeys(["seed", "budget"], operator.index),
    "positive": str,
}


@dataclass(frozen=True)
class Settings:
    epsilon: float | None
    seed: int
    delta: float = 0.05
    mode: Mode = Mode.CENTRALIZED
    algorithm: str = AlgorithmName.ADAPTIVE
    learner: str | None = None  # None picks one that the sites' policies allow
    budget: int | None = None
    constants: ConstantsName | None = None  # None for an algorithm that is not the paper's
    max_miss_rate: float | None = None
    max_false_alarm_rate: float | None = None
    positive: str | None = None
    fresh: bool = False
    match_case: bool = False

    def __post_init__(self) -> None:
        for option, rate, meaning in [
            ("--epsilon", self.epsilon, "the highest error rate to accept, such as 0.1 for 10%"),
            ("--delta", self.delta, "the chance of a false certificate to accept, such as 0.05"),
            ("--max-miss-rate", self.max_miss_rate, "a share of the positive rows, such as 0.1"),
            ("--max-false-alarm-rate", self.max_false_alarm_rate, "a share of the other rows"),
        ]:
            if rate is not None and not _SMALLEST_RATE <= rate < 1:
                raise InputError(
                    f"{option} is {rate:g}, and must be between 0 and 1 (at least "
                    f"{_SMALLEST_RATE:g}). Give {meaning}."
                )
        if not self.targets and self.algorithm != CERTIFY:
            raise InputError(
                "There is no target. Give --epsilon, or --positive with --max-miss-rate or "
                "--max-false-alarm-rate."
            )
        if self.per_class and self.positive is None:
            raise InputError("A per-class target needs --positive: the label that means a case.")
        if self.algorithm in FROM_THE_PAPER:
            object.__setattr__(self, "constants", self.constants or ConstantsName.PRACTICAL)
            if self.per_class:
                raise InputError(
                    f"--algorithm {self.algorithm} is defined for the overall error only. For "
                    "per-class targets, choose adaptive, uniform or alone."
                )
        elif self.constants is not None:
            raise InputError(
                f"--algorithm {self.algorithm} has no --constants. Leave it out, or choose "
                "--algorithm paper, boosting or naive."
            )
        if self.budget is not None and self.budget < 1:
            raise InputError(f"--budget is {self.budget}. Give a positive number of rows.")

    @classmethod
    def from_options(cls, given: Mapping[str, Any], **fixed: Any) -> "Settings":
        """Takes its own options from among others. One that is None was not given."""
        values = {f.name: given[f.name] for f in fields(cls) if given.get(f.name) is not None}
        for name, choices in _CHOICES.items():
            if name in values and name not in fixed:
                values[name] = choose(name, values[name], choices)
        for name, kind in _TYPES.items():
            if name in values:
                values[name] = _as(kind, name, values[name])
        values.setdefault("epsilon", None)
        values.setdefault("seed", secrets.randbelow(2**31))
        return cls(**values | fixed)

    @property
    def targets(self) -> tuple[Target, ...]:
        limits = (self.epsilon, self.max_miss_rate, self.max_false_alarm_rate)
        return tuple(Target(k, limit) for k, limit in zip(Rate, limits, strict=True) if limit)

    @property
    def per_class(self) -> bool:
        return any(target.kind is not Rate.ERROR for target in self.targets)


def _as(kind: Callable[[Any], object], option: str, value: object) -> object:
    try:
        return kind(value)
    except (TypeError, ValueError):
        wanted = "a number" if kind is float else "a whole number"
        raise InputError(f"{option} is {value!r}. Give {wanted}.") from None


def choose(option: str, value: object, choices: type[_Choice]) -> _Choice:
    if value not in list(choices):
        raise InputError(f"There is no {option} {value!r}. Choose from {', '.join(choices)}.")
    return choices(str(value))


def default_learner(population: str | None, noise: float, proof: bool, share: Share) -> LearnerName:
    """Trees for tables. For synthetic sites, a learner that can express their labels."""
    if share is Share.SUMMARIES:
        return LearnerName.LINEAR
    if population is None:
        return LearnerName.TREES
    if population in DOMAINS:
        oracle = LearnerName.FINITE
    elif not proof:
        return LearnerName.TREES if population == "boxes" else LearnerName.LINEAR
    else:
        oracle = LearnerName.BOX if population == "boxes" else LearnerName.HALFSPACE
    return LearnerName(f"{oracle}-erm") if noise else oracle
