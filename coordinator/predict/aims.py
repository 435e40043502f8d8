"""The targets that a model was made for, which it carries to later tests."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from collab_core.outcomes.metrics import ERROR, METRICS, Target
from collab_core.outcomes.numbers import Intervals
from collab_core.outcomes.outcome import Outcome


@dataclass(frozen=True)
class Aims:
    """A model's targets, and the class that they take for a case."""

    targets: tuple[Target, ...] = ()
    positive: str | None = None

    def to_json(self) -> dict[str, Any]:
        """Under the names of their options, as result.json has them too."""
        return {its.metric.option: its.limit for its in self.targets} | {"positive": self.positive}

    def options(self, outcome: Outcome) -> dict[str, Any]:
        """With which a run would aim at the same, for a model of that outcome."""
        if isinstance(outcome, Intervals):
            return {"coverage": round(1 - self.targets[0].limit, 12)}
        return self.to_json() | {name: its for name, its in asdict(outcome.aim).items() if its}

    @classmethod
    def from_json(cls, given: Mapping[str, Any]) -> Self:
        limits = {metric: given.get(metric.option) for metric in METRICS}
        if given.get("coverage"):
            limits[ERROR] = round(1 - given["coverage"], 12)
        targets = tuple(Target(m, float(limit)) for m, limit in limits.items() if limit is not None)
        positive = None if given.get("positive") is None else str(given["positive"])
        lacks_its_class = positive is None and any(its.metric.per_class for its in targets)
        if lacks_its_class or not all(0 < its.limit < 1 for its in targets):
            raise ValueError("no run can have had these targets")
        return cls(targets, positive)
