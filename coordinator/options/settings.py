"""What the user asks of a run. `prepare` turns it into a task, and no algorithm ever sees it.

The names of the fields are keys of study.toml, result.json and journals: never change them.
"""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from functools import partial
from typing import Annotated

from collab_core.algorithms.registry import FROM_THE_PAPER, AlgorithmName
from collab_core.base.errors import InputError
from collab_core.base.options import Option, OptionGroup, flag, reject
from collab_core.data.days import day_of
from collab_core.learners.registry import LearnerName
from collab_core.outcomes.metrics import (
    ERROR,
    FALSE_ALARM_RATE,
    FALSE_DISCOVERY_RATE,
    METRICS,
    MISS_RATE,
    Metric,
    Target,
)
from collab_core.outcomes.outcome import Aim
from collab_core.protocol.policy import DEFAULT_SPEND
from collab_core.run.input_choice import InputChoice

CERTIFY = "certify"  # in place of an algorithm, in a run that only tests a model
CUSTOM = "custom"  # in place of an algorithm or a learner that is the user's own
ALL_ROWS = "all"  # in place of a date
_SMALLEST_RATE, _LARGEST_AMOUNT, _LARGEST_PENALTY = 1e-9, 1e100, 1e9
_target, _learning = partial(Option, panel="Targets"), partial(Option, panel="Learning")
_publishing = partial(Option, panel="Publishing")


class Mode(StrEnum):
    CENTRALIZED = "centralized"  # one model for all sites
    PERSONALIZED = "personalized"  # a model for each


class ConstantsName(StrEnum):
    PRACTICAL = "practical"
    PROOF = "proof"


def _limit(metric: Metric) -> Option:
    complement = f": 1 - {metric.complement}" if metric.complement else ""
    return _target(f"The highest share of {metric.meaning}{complement}.", "SHARE")


@dataclass(frozen=True, kw_only=True)
class TargetOptions(OptionGroup):
    """What to certify, and what that may cost."""

    epsilon: Annotated[float | None, _limit(ERROR)] = None
    max_miss_rate: Annotated[float | None, _limit(MISS_RATE)] = None
    max_false_alarm_rate: Annotated[float | None, _limit(FALSE_ALARM_RATE)] = None
    max_false_discovery_rate: Annotated[float | None, _limit(FALSE_DISCOVERY_RATE)] = None
    positive: Annotated[str | None, _target("The class that is a case.", "LABEL")] = None
    tolerance: Annotated[
        float | None, _target("For a number: how far off a prediction may be and be right.", "X")
    ] = None
    coverage: Annotated[
        float | None, _target("For a number: the least share that intervals must cover.", "SHARE")
    ] = None
    horizon: Annotated[
        float | None, _target("With --follow-up: the time by which the risk is judged.", "T")
    ] = None
    delta: Annotated[float, _target("The chance of a false certificate to accept.", "CHANCE")] = (
        0.05
    )
    subgroup: Annotated[
        Sequence[str],
        _target("Hold every target in each of this column's groups.", "COL[:CUT,CUT]"),
    ] = ()
    budget: Annotated[
        int | None, _target("The most rows to touch, or labels to ask for, in all.")
    ] = None

    spend: Annotated[
        float,
        _target("The share of the rows' remaining privacy budget that this run may use.", "SHARE"),
    ] = DEFAULT_SPEND

    @property
    def targets(self) -> tuple[Target, ...]:
        if self.coverage:
            return (Target(ERROR, round(1 - self.coverage, 12)),)
        return tuple(Target(m, limit) for m in METRICS if (limit := getattr(self, m.option)))

    @property
    def aim(self) -> Aim:
        return Aim(self.tolerance, self.coverage, self.horizon, self.positive)

    @property
    def per_class(self) -> bool:
        return any(target.metric.per_class for target in self.targets)


@dataclass(frozen=True, kw_only=True)
class TitleOption(OptionGroup):
    title: Annotated[str | None, _publishing("The report's title.")] = None


@dataclass(frozen=True, kw_only=True)
class SinceOption(OptionGroup):
    since: Annotated[
        str | None,
        Option("Use only the rows from this day on, or `all` of them.", "DATE", "Time"),
    ] = None


@dataclass(frozen=True, kw_only=True)
class CertifyOptions(TitleOption, SinceOption, TargetOptions):
    """And how to test a saved model."""

    recalibrate: Annotated[
        bool, Option("First fit the model's offset and threshold to some of each site's rows.")
    ] = False
    unseen: Annotated[
        bool, Option("Declare that the model never saw these rows, where no ledger can tell.")
    ] = False


@dataclass(frozen=True, kw_only=True)
class LearningOptions(TargetOptions):
    """And how to learn."""

    mode: Annotated[Mode | str, _learning("One model for all sites, or one each.")] = (
        Mode.CENTRALIZED
    )
    algorithm: Annotated[
        AlgorithmName | str,
        _learning("How to choose rows. The default is the cheapest."),
    ] = AlgorithmName.ADAPTIVE
    constants: Annotated[
        ConstantsName | str | None,
        _learning("Sample sizes for paper, boosting and naive.", default_help="practical"),
    ] = None
    learner: Annotated[
        LearnerName | str | None,
        _learning(
            "The kind of model. Only the first three suit real tables.",
            default_help="trees, or linear with summaries",
        ),
    ] = None
    best: Annotated[
        bool, _learning("Train on all the rows allowed, and validate. It needs no target.")
    ] = False
    match_case: Annotated[bool, _learning("Tell apart text that differs only in case.")] = False

    @property
    def personalized(self) -> bool:
        return self.mode == Mode.PERSONALIZED


@dataclass(frozen=True, kw_only=True)
class SeededOptions(LearningOptions):
    seed: Annotated[int, Option("Makes a run repeatable.", default_help="random")] = field(
        default_factory=lambda: secrets.randbelow(2**31)
    )


@dataclass(frozen=True, kw_only=True)
class InputOptions(OptionGroup):
    """For nodes. Tables have options of the same names, which leave the columns unread."""

    columns: Annotated[Sequence[str], _learning("Use only these inputs.", "COL,...")] = ()
    drop: Annotated[Sequence[str], _learning("Use all inputs but these.", "COL,...")] = ()

    @property
    def inputs(self) -> InputChoice:
        return InputChoice(self.columns, self.drop)


NO_INPUT_OPTIONS = dict.fromkeys(InputOptions.options(), ())


@dataclass(frozen=True, kw_only=True)
class PublishingOptions(TitleOption):
    """What a paper needs besides the model."""

    penalty: Annotated[
        float | None,
        _publishing(
            "A linear model's ridge penalty. 0 gives the plain maximum likelihood.",
            "X",
            default_help="set by the data",
        ),
    ] = None
    reference: Annotated[
        Mapping[str, str],
        _publishing("A category's baseline among the coefficients. Repeat it.", "COL=LEVEL"),
    ] = field(default_factory=dict)
    leave_site_out: Annotated[
        bool, _publishing("Validate at each site a model trained without it. It implies --best.")
    ] = False

    @property
    def needs_linear_model(self) -> bool:
        return self.penalty is not None or bool(self.reference)


@dataclass(frozen=True, kw_only=True)
class StudyOptions(PublishingOptions, SinceOption):
    """A run's place in a longer study."""

    draft: Annotated[bool, Option("Train and estimate, and claim nothing.")] = False
    test_from: Annotated[
        str | None,
        Option("The first day of the test period.", "DATE", "Time", "the last 30% of the rows"),
    ] = None
    replaces: Annotated[
        str | None, Option("The folder of the model that this one is to replace.", "DIR", "Time")
    ] = None


@dataclass(frozen=True, kw_only=True)
class Settings(StudyOptions, InputOptions, SeededOptions):
    """All of a run's options, checked against each other."""

    fresh: Annotated[
        bool, Option("Certify only on rows that no run has touched, as all but a draft do.")
    ] = False
    # These two are as in CertifyOptions.
    recalibrate: bool = False
    unseen: bool = False

    def __post_init__(self) -> None:
        for name in (*(metric.option for metric in METRICS), "coverage", "delta"):
            if (rate := getattr(self, name)) is not None and not _SMALLEST_RATE <= rate < 1:
                raise InputError(
                    f"{flag(name)} is {rate:g}, and must be between 0 and 1 (at least "
                    f"{_SMALLEST_RATE:g}). Give a share, such as 0.05 for 5%."
                )
        if not 0 < self.spend <= 1:
            raise InputError(f"--spend is {self.spend:g}. Give a share above 0 and up to 1.")
        self._settle_publishing()
        self._settle_amounts()
        self._settle_study()
        if not (self.targets or self.best or self.algorithm == CERTIFY):
            limits = " or ".join(flag(metric.option) for metric in METRICS if metric.per_class)
            raise InputError(
                f"There is no target. Give --epsilon, or --positive with {limits}. For a number, "
                "give --tolerance with --epsilon, or --coverage. Or ask for the --best model that "
                "the rows allow."
            )
        if self.per_class and self.positive is None and not self.horizon:
            raise InputError("A per-class target needs --positive: the label that means a case.")
        if self.best and self.algorithm in (*FROM_THE_PAPER, CUSTOM):
            raise InputError(
                f"--best takes all the rows at once, so the algorithm '{self.algorithm}' would "
                "have nothing to decide. Leave one of them out."
            )
        if self.algorithm in FROM_THE_PAPER:
            object.__setattr__(self, "constants", self.constants or ConstantsName.PRACTICAL)
            if self.per_class or self.subgroup:
                raise InputError(
                    f"--algorithm {self.algorithm} is defined for the overall error only. For "
                    "per-class targets or subgroups, choose adaptive, uniform or alone."
                )
        elif self.constants is not None:
            raise InputError(
                f"--algorithm {self.algorithm} has no --constants. Leave it out, or choose "
                "--algorithm paper, boosting or naive."
            )
        if self.budget is not None and self.budget < 1:
            raise InputError(f"--budget is {self.budget}. Give a positive number of rows.")

    def _settle_publishing(self) -> None:
        if self.penalty is not None and not 0 <= self.penalty < _LARGEST_PENALTY:
            raise InputError(f"--penalty is {self.penalty:g}. Give a number from 0 to a billion.")
        if self.needs_linear_model:
            object.__setattr__(self, "learner", self.learner or LearnerName.LINEAR)
            has_one_fit = self.algorithm in (AlgorithmName.ADAPTIVE, AlgorithmName.UNIFORM)
            if self.learner not in (LearnerName.LINEAR, LearnerName.SPLINE) or not has_one_fit:
                raise InputError(
                    "--penalty and --reference are for the coefficients of one linear fit. Leave "
                    "them out, or use --learner linear or spline, with the default algorithm."
                )
        if self.leave_site_out:
            if self.coverage or self.algorithm not in (
                AlgorithmName.ADAPTIVE,
                AlgorithmName.UNIFORM,
            ):
                raise InputError(
                    "--leave-site-out validates the predictions of one fit to several sites, so "
                    "it cannot go with --coverage or another --algorithm. Leave one of them out."
                )
            object.__setattr__(self, "best", True)

    def _settle_amounts(self) -> None:
        for name in ("tolerance", "horizon"):
            if (value := getattr(self, name)) is not None and not 0 < value < _LARGEST_AMOUNT:
                raise InputError(f"{flag(name)} is {value:g}. Give a number above 0.")
        if self.coverage:
            others = ("tolerance", "horizon", *(metric.option for metric in METRICS))
            reject("cannot go with --coverage", {name: getattr(self, name) for name in others})
            if self.algorithm in (*FROM_THE_PAPER, CUSTOM):
                raise InputError(
                    f"The algorithm '{self.algorithm}' has no --coverage. Leave it out."
                )
            # Any model covers if its intervals are wide enough, so the aim is narrow ones.
            object.__setattr__(self, "best", self.algorithm != CERTIFY)

    def _settle_study(self) -> None:
        object.__setattr__(self, "fresh", not self.draft)
        object.__setattr__(self, "best", self.best or (self.draft and not self.targets))
        if self.draft and (self.algorithm == CUSTOM or self.constants == ConstantsName.PROOF):
            raise InputError(
                "--draft claims nothing, and proof constants or your own algorithm would. Leave "
                "one of them out."
            )
        since = None if self.since == ALL_ROWS else self.since
        for name, text in (("since", since), ("test_from", self.test_from)):
            try:
                day_of(text or "1970-01-01")
                datetime.fromisoformat(text or "1970-01-01")
            except ValueError:
                raise InputError(
                    f"{flag(name)} is {text!r}. Give a date as year, month and day: 2024-01-31."
                ) from None


# A study's file may hold these, and they mean nothing to a command that learns no model.
NOT_LEARNING: dict[str, object] = {
    **dict.fromkeys(["learner", "constants", "test_from", "replaces", "penalty"]),
    **dict.fromkeys(["best", "draft", "leave_site_out"], False),
    **NO_INPUT_OPTIONS,
    "reference": {},
}
