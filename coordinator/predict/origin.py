"""What is known of the runs behind a saved model, from the result.json beside it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from collab_core.data.days import Period, day_of
from coordinator.options.settings import CERTIFY
from coordinator.predict.aims import Aims


@dataclass(frozen=True)
class Origin:
    """All is unknown for a model that has no result."""

    run_id: str | None = None  # whose result it is
    trained_in: str | None = None
    fitted_in: str | None = None  # the last run that changed the model, as a recalibration does
    label: str | None = None
    train_days: Period | None = None
    test_days: Period | None = None
    aims: Aims = field(default_factory=Aims)  # of that run
    replaces: Mapping[str, str | None] | None = None

    @property
    def last_day(self) -> int | None:
        """Of all the rows that have trained or tested the model."""
        return max((days.last for days in (self.train_days, self.test_days) if days), default=None)

    @classmethod
    def from_result(cls, result: Mapping[str, Any]) -> Self:
        """It raises ValueError, LookupError or TypeError for one that no run wrote."""
        run_id, was_tested = result["run_id"], result["algorithm"] == CERTIFY
        trained_in = result["trained_in"] if was_tested else run_id
        texts = run_id, trained_in, result.get("fitted_in") or trained_in, result.get("label")
        period, replaces = dict(result.get("period") or {}), result.get("replaces")
        replaces = replaces and {key: replaces[key] for key in ("model_sha256", "run_id")}
        if not all(isinstance(its, str | None) for its in (*texts, *(replaces or {}).values())):
            raise TypeError("an id is no text")
        train, test = (
            Period(*map(day_of, days)) if (days := period.get(name)) else None
            for name in ("train", "test")
        )
        return cls(*texts, train, test, Aims.from_json(result), replaces)

    def as_result(self) -> dict[str, Any]:
        """The part of a result that `from_result` reads."""
        names = ("run_id", "trained_in", "fitted_in", "label", "replaces")
        period = period_json(self.train_days, self.test_days)
        known = {name: getattr(self, name) for name in names}
        return known | {"algorithm": CERTIFY, "period": period} | self.aims.to_json()


def period_json(train: Period | None, test: Period | None) -> dict[str, Any] | None:
    if not (train or test):
        return None
    return {"train": train and train.to_json(), "test": test and test.to_json()}
