"""What a run found, and its form in result.json."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from importlib.metadata import version
from typing import Any

from collab_core._algorithms.contract import Advice
from collab_core._errors import CollabError
from collab_core._queries import Bill, RunUsage
from collab_core._stats.account import Spend
from collab_core._stats.certifier import Finding
from collab_core._study import Charge
from coordinator._predictor import Predictor
from coordinator._settings import Settings

FORMAT = 1


class Status(StrEnum):
    CERTIFIED = "certified"
    NOT_CERTIFIED = "not_certified"
    TOO_FEW_ROWS = "too_few_rows"
    UNREACHABLE = "unreachable"


@dataclass(frozen=True)
class SiteResult:
    name: str
    status: Status
    bill: Bill = field(default_factory=Bill)
    rows: int | None = None
    finding: Finding | None = None
    usage: RunUsage | None = None  # the node's own count
    true_error: float | None = None
    holdout_error: float | None = None

    @property
    def observed_error(self) -> float | None:
        return self.finding.tally.rate if self.finding else None

    @property
    def error_bound(self) -> float | None:
        return self.finding.bound if self.finding else None


@dataclass(frozen=True)
class Result:
    run_id: str
    settings: Settings
    sites: Sequence[SiteResult]
    rounds: int = 0
    predictor: Predictor | None = None
    spends: Sequence[Spend] = ()
    charges: Sequence[Charge] = ()
    advice: Advice = field(default_factory=Advice)
    failure: CollabError | None = None  # what stopped the run, if it did not finish
    synthetic: bool = False
    simulated: bool = False

    @property
    def certified(self) -> bool:
        return all(site.status is Status.CERTIFIED for site in self.sites)

    @property
    def freshness_is_assumed(self) -> bool:
        """No ledger can say whether earlier runs saw these tables' rows."""
        return (self.simulated and not self.synthetic) or not all(s.usage for s in self.sites)

    @property
    def by_theorem(self) -> bool:
        return any(site.finding and site.finding.by_theorem for site in self.sites)

    @property
    def bill(self) -> Bill:
        return sum((site.bill for site in self.sites), Bill())

    @property
    def exit_status(self) -> int:
        return self.failure.exit_status if self.failure else 0 if self.certified else 3

    def as_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "version": version("collab-pac"),
            "run_id": self.run_id,
            **asdict(self.settings),
            "synthetic": self.synthetic,
            "certified": self.certified,
            "guarantee": "theorem" if self.by_theorem else "tested",
            "freshness": "assumed" if self.freshness_is_assumed else "counted",
            "rounds": self.rounds,
            "model_sha256": self.predictor.sha256 if self.predictor else None,
            "samples": self.bill.as_dict(),
            "suggested_epsilon": self.advice.epsilon,
            "sites": [self._site_json(site) for site in self.sites],
            "claims": [asdict(spend) for spend in self.spends],
        }

    def _site_json(self, site: SiteResult) -> dict[str, Any]:
        target = {
            "kind": "error",
            "limit": self.settings.epsilon,
            "observed": site.observed_error,
            "bound": site.error_bound,
            "rows": site.finding.tally.rows if site.finding else 0,
        }
        return {
            "name": site.name,
            "status": site.status,
            "observed_error": site.observed_error,
            "error_bound": site.error_bound,
            "true_error": site.true_error,
            "holdout_error": site.holdout_error,
            "earlier_runs": site.usage.earlier_runs if site.usage else None,
            "rows": site.rows,
            "rows_needed": self.advice.rows_needed.get(site.name),
            "targets": [target],
            "samples": site.bill.as_dict(),
            "node_samples": site.usage.bill.as_dict() if site.usage else None,
        }
