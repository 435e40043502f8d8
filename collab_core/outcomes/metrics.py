"""The rates that a run may certify, and the counts that measure them."""

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cache
from typing import Any, Self


@dataclass(frozen=True)
class Tally:
    """The rows that count for a rate, and how many of them the model failed on."""

    mistakes: int = 0
    rows: int = 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.mistakes + other.mistakes, self.rows + other.rows)

    @property
    def rate(self) -> float | None:
        return self.mistakes / self.rows if self.rows else None


@dataclass(frozen=True)
class Confusion:
    """How a model did on some rows. Without a positive class, only the first two count."""

    rows: int = 0
    mistakes: int = 0
    positives: int = 0
    misses: int = 0
    false_alarms: int = 0
    subgroups: Mapping[str, "Confusion"] = field(default_factory=dict)  # the same, by subgroup

    @property
    def counts(self) -> tuple[int, int, int, int, int]:
        return self.rows, self.mistakes, self.positives, self.misses, self.false_alarms

    @classmethod
    def of(cls, counts: Iterable[Any], subgroups: Mapping[str, "Confusion"] | None = None) -> Self:
        rows, mistakes, positives, misses, false_alarms = counts
        return cls(rows, mistakes, positives, misses, false_alarms, subgroups or {})

    def within(self, subgroup: str) -> "Confusion":
        return self.subgroups.get(subgroup) or Confusion()

    def __add__(self, other: "Confusion") -> "Confusion":
        subgroups = merged([*self.subgroups.items(), *other.subgroups.items()])
        return Confusion.of(map(operator.add, self.counts, other.counts), subgroups)

    def __mul__(self, times: float) -> "Confusion":
        subgroups = {name: its * times for name, its in self.subgroups.items()}
        return Confusion.of((round(times * count) for count in self.counts), subgroups)

    @property
    def fits(self) -> bool:
        """Whether some rows have these counts, leaving its subgroups aside."""
        other_mistakes, others = self.mistakes - self.misses, self.rows - self.positives
        return 0 <= self.misses <= self.positives and (
            0 <= self.false_alarms <= other_mistakes <= others
        )

    def possible(self) -> "Confusion":
        """The nearest counts that fit each other. Noisy ones need not."""
        rows = max(self.rows, 0)
        positives = min(max(self.positives, 0), rows)
        misses = min(max(self.misses, 0), positives)
        alarms = min(max(self.false_alarms, 0), rows - positives)
        subgroups = {name: its.possible() for name, its in self.subgroups.items()}
        return Confusion(
            rows, min(max(self.mistakes, 0), rows), positives, misses, alarms, subgroups
        )


@dataclass(frozen=True, eq=False)
class Metric:
    """A rate that can be certified: which rows count, which of those are failures, and its words.

    The model and the row alone must decide both, so that the rows which count are independent
    draws. Its functions are also applied to a `Confusion` of arrays, or of chances.
    """

    name: str  # in stored files, and in upper case its variable in this module
    option: str  # the field of `Settings` that limits it
    words: str
    meaning: str  # continues "the highest share of"
    counted: Callable[[Confusion], int]
    failures: Callable[[Confusion], int]
    # The rest is for a rate that depends on the positive class.
    complement: str = ""  # what 1 - rate is called
    counted_rows: str = ""  # in words
    # For `plan`: their share of all rows, from the prevalence and the expected rates by name.
    counted_share: Callable[[float, Mapping[str, float]], float] = lambda *_: 1.0
    loophole: str = ""  # how often a useless model that meets it answers "positive"
    needs_positives: bool = False  # a site without any cannot meet it
    by_default: bool = True  # a run with a positive class reports it unasked
    subgroup: str | None = None  # the subgroup that it is about, unless it is about the whole site

    @property
    def per_class(self) -> bool:
        return self.name != ERROR.name

    @property
    def counts_all(self) -> bool:
        return self is ERROR

    def within(self, subgroup: str) -> "Metric":
        """The same rate, over the rows of a subgroup."""
        return _within(self, subgroup)

    def tally(self, seen: Confusion) -> Tally:
        return Tally(self.failures(seen), self.counted(seen))

    @property
    def overall(self) -> "Metric":
        return next(metric for metric in METRICS if metric.name == self.name)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A copy of a result refers to these same objects."""
        return (
            self.name.upper() if self.subgroup is None else (_within, (self.overall, self.subgroup))
        )


@dataclass(frozen=True)
class Target:
    """The claim that a rate is at most a limit."""

    metric: Metric
    limit: float


ERROR = Metric(
    name="error",
    option="epsilon",
    words="error",
    meaning="a site's rows to get wrong",
    counted=lambda seen: seen.rows,
    failures=lambda seen: seen.mistakes,
)
MISS_RATE = Metric(
    name="miss_rate",
    option="max_miss_rate",
    words="miss rate",
    meaning="positive rows to miss",
    counted=lambda seen: seen.positives,
    failures=lambda seen: seen.misses,
    complement="sensitivity",
    counted_rows="positive rows",
    counted_share=lambda prevalence, _: prevalence,
    loophole="always",
    needs_positives=True,
)
FALSE_ALARM_RATE = Metric(
    name="false_alarm_rate",
    option="max_false_alarm_rate",
    words="false-alarm rate",
    meaning="other rows to call positive",
    counted=lambda seen: seen.rows - seen.positives,
    failures=lambda seen: seen.false_alarms,
    complement="specificity",
    counted_rows="negative rows",
    counted_share=lambda prevalence, _: 1 - prevalence,
    loophole="seldom or never",
)
FALSE_DISCOVERY_RATE = Metric(
    name="false_discovery_rate",
    option="max_false_discovery_rate",
    words="false-discovery rate",
    meaning="the rows called positive to be something else",
    counted=lambda seen: seen.positives - seen.misses + seen.false_alarms,
    failures=lambda seen: seen.false_alarms,
    complement="PPV",
    counted_rows="rows called positive",
    counted_share=lambda prevalence, rates: min(
        1, prevalence * (1 - rates.get("miss_rate", 0)) / (1 - rates.get("false_discovery_rate", 0))
    ),
    loophole="seldom or never",
    needs_positives=True,
    by_default=False,
)
METRICS = (ERROR, MISS_RATE, FALSE_ALARM_RATE, FALSE_DISCOVERY_RATE)


@cache
def _within(metric: Metric, subgroup: str) -> Metric:
    return replace(
        metric,
        subgroup=subgroup,
        counted=lambda seen: metric.counted(seen.within(subgroup)),
        failures=lambda seen: metric.failures(seen.within(subgroup)),
    )


def default_metrics(positive: str | None, aims: Iterable[Target] = ()) -> list[Metric]:
    """What a run reports unasked, and so what it bounds if it has no target.

    `aims` are those that a saved model was made for.
    """
    named = {ERROR, *(target.metric for target in aims)}
    return [m for m in METRICS if m in named or (m.by_default and positive is not None)]


def merged(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A dictionary of the pairs, in which the values under one key are added up."""
    sums: dict[str, Any] = {}
    for key, value in pairs:
        sums[key] = sums[key] + value if key in sums else value
    return sums


class Fate(IntEnum):
    """What became of a row that a weighted test looked at."""

    NOT_PICKED = 0
    IMPOSSIBLE = 1
    RIGHT = 2
    WRONG = 3
