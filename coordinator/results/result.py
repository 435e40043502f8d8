"""What a run found, and its form in result.json."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from importlib.metadata import version
from typing import Any

from collab_core.algorithms.task import Advice, SiteValidation, Withheld
from collab_core.base.errors import CollabError
from collab_core.certify.account import Spend
from collab_core.certify.certifier import Finding
from collab_core.data.days import Period
from collab_core.data.traits import Caveat
from collab_core.learners.logistic.coefficients import Coefficients
from collab_core.outcomes.metrics import ERROR, METRICS, Metric, Tally, Target, default_metrics
from collab_core.protocol.labels import LabelProgress
from collab_core.protocol.policy import Privacy, ShareLevel
from collab_core.protocol.scope import Cohort, Supply
from collab_core.protocol.usage import Bill, RunUsage
from collab_core.run.billing import Charge
from collab_core.run.labelling import LabelBill
from collab_core.stats.agreement import Agreement
from collab_core.stats.pooling import Pooled
from collab_core.stats.survival import Survival
from coordinator.options.settings import Settings
from coordinator.predict.aims import Aims
from coordinator.predict.origin import Origin, period_json
from coordinator.predict.predictor import Predictor
from coordinator.results import estimates
from coordinator.results.caveats import caveat_text
from coordinator.results.estimates import NOT_VALIDATED

FORMAT = 1
RESULT_FILE = "result.json"
FEWEST_SHOWN = 30  # rows, for an observed rate in a table or a chart
_DECLARATIONS = {Caveat.NEW_PEOPLE, Caveat.VOUCHED}


class Status(StrEnum):
    CERTIFIED = "certified"
    BOUNDED = "bounded"  # the run had no target
    DRAFT = "draft"  # it claims nothing
    NOT_CERTIFIED = "not_certified"
    TOO_FEW_ROWS = "too_few_rows"
    UNREACHABLE = "unreachable"

    @property
    def is_success(self) -> bool:
        return self in (Status.CERTIFIED, Status.BOUNDED, Status.DRAFT)


@dataclass(frozen=True)
class SiteResult:
    """One site's status, bill and bounds."""

    name: str
    status: Status
    bill: Bill = field(default_factory=Bill)
    rows: int | None = None
    finding: Finding | None = None
    usage: RunUsage | None = None  # the node's own count
    share: ShareLevel | None = None
    by_person: bool = False  # its claim is about one row of a new person
    caveats: Mapping[str, int] = field(default_factory=dict)  # as in its description
    privacy: Privacy | None = None
    peers: int = 0  # the other sites that it masked its sums with
    validation: SiteValidation = NOT_VALIDATED
    left_out: SiteValidation | None = None  # of a model that was trained without it
    held_out: int = 0  # its rows that a simulation kept from the run
    labels: LabelProgress | None = None
    unclaimed: Collection[str] = ()  # subgroups of gaps and other values, of which it has few
    true_rates: Mapping[Metric, float] = field(default_factory=dict)
    holdout_rates: Mapping[Metric, float] = field(default_factory=dict)
    estimated_rates: Mapping[Metric, float] = field(default_factory=dict)  # of a draft
    supply: Supply = field(default_factory=Supply)
    cohorts: Sequence[Cohort] = ()

    @property
    def test_days(self) -> Period | None:
        return self.supply.test_days

    @property
    def arrived_since(self) -> str | None:
        """When the first rows of its claim were taken up, if there are earlier ones."""
        first = max(self.supply.scope.first_cohort, self.supply.scope.claim_cohort or 0)
        return self.cohorts[first].time if 0 < first < len(self.cohorts) else None

    @property
    def left_out_figures(self) -> dict[str, Any]:
        return estimates.as_left_out(estimates.site_json(self.left_out) if self.left_out else {})

    def observed(self, metric: Metric) -> float | None:
        return self.estimated_rates.get(metric, self.tally(metric).rate)

    def tally(self, metric: Metric) -> Tally:
        """In its final test."""
        return metric.tally(self.finding.seen) if self.finding else Tally()

    def shown_rate(self, metric: Metric) -> float | None:
        """A test stops as soon as it passes, so the rate of a short one flatters the model."""
        is_short = self.tally(metric).rows < FEWEST_SHOWN
        return self.estimated_rates.get(metric) if is_short else self.observed(metric)

    def bound(self, metric: Metric) -> float | None:
        return self.finding.bounds.get(metric) if self.finding else None

    @property
    def observed_error(self) -> float | None:
        return self.observed(ERROR)

    @property
    def error_bound(self) -> float | None:
        return self.bound(ERROR)

    @property
    def true_error(self) -> float | None:
        return self.true_rates.get(ERROR)

    @property
    def holdout_error(self) -> float | None:
        return self.holdout_rates.get(ERROR)


@dataclass(frozen=True)
class RunResult:
    """All that a run found, whether or not it finished."""

    run_id: str
    settings: Settings
    sites: Sequence[SiteResult]
    rounds: int = 0
    round_trips: int = 0
    labels: LabelBill | None = None
    predictor: Predictor | None = None
    spends: Sequence[Spend] = ()
    charges: Sequence[Charge] = ()
    advice: Advice = field(default_factory=Advice)
    failure: CollabError | None = None  # what stopped the run, if it did not finish
    cautions: Sequence[str] = ()
    resumable: bool = False
    authenticated: bool = False
    synthetic: bool = False
    simulated: bool = False
    tested: Origin | None = None  # after `certify`: where the model came from
    origin_unknown_at: Sequence[
        str
    ] = ()  # and the sites that cannot tell whether it saw their rows
    replaces: Mapping[str, str | None] | None = None  # an earlier model's hash, and its run
    label: str | None = None
    reference: str = ""  # the class whose risk is meant
    subgroups: Sequence[str] = ()  # in each of which every claim holds too
    censored_by: Mapping[float, float] = field(default_factory=dict)  # shares of the training rows
    withheld: Withheld = field(default_factory=Withheld)
    aims: Sequence[Target] = ()  # where it has no target: those that the model was made for
    coefficients: Coefficients | None = None  # if it trained a linear model
    command: str = ""

    @property
    def status(self) -> Status:
        """The run's own: certified or bounded only if every site is."""
        statuses = {site.status for site in self.sites}
        return min(statuses) if all(its.is_success for its in statuses) else Status.NOT_CERTIFIED

    @property
    def origin(self) -> Origin:
        """Of its model, as a later run will read it."""
        tested, supplies = self.tested, [site.supply for site in self.sites]
        is_changed = tested is None or self.settings.recalibrate
        return Origin(
            self.run_id,
            tested.trained_in if tested else self.run_id,
            tested.fitted_in if tested and not is_changed else self.run_id,
            self.label,
            tested.train_days if tested else _spanning(its.train_days for its in supplies),
            _spanning(its.test_days for its in supplies),
            Aims(self.settings.targets, self.settings.positive),
            self.replaces,
        )

    @property
    def earlier_tests(self) -> int:
        """The other runs that tested on rows which a claim of this one is about."""
        return max(site.supply.earlier_tests for site in self.sites)

    @property
    def delta_over_all_runs(self) -> float:
        """The chance that this run, or one of those, has claimed something false."""
        return min(1, self.settings.delta + max(s.supply.earlier_delta for s in self.sites))

    @property
    def certified(self) -> bool:
        return self.status is Status.CERTIFIED

    @property
    def limits(self) -> dict[Metric, float | None]:
        """The rates that the run bounds. With no target, there is no limit to them."""
        if targets := self.settings.targets:
            return {target.metric: target.limit for target in targets}
        return dict.fromkeys(default_metrics(self.settings.positive, self.aims))

    @property
    def metrics(self) -> list[Metric]:
        """The rates that it reports: those that it bounds, and the usual ones for each class."""
        usual = [metric for metric in default_metrics(self.settings.positive) if metric.per_class]
        return [metric for metric in METRICS if metric in self.limits or metric in usual]

    @property
    def validation(self) -> Pooled | None:
        return estimates.over_sites(site.validation for site in self.sites)

    @property
    def profile(self) -> Agreement | Survival | None:
        """The estimates over all sites, for a number or an event."""
        return estimates.joined_profile(site.validation for site in self.sites)

    @property
    def left_out(self) -> dict[str, Any]:
        """The estimates over all sites, of models that were trained without them."""
        found = [site.left_out for site in self.sites if site.left_out]
        pooled = estimates.pooled_json(estimates.over_sites(found), estimates.joined_profile(found))
        return estimates.as_left_out(pooled if found else {})

    def meets(self, site: SiteResult, target: Target) -> bool:
        bound = site.bound(target.metric)
        return bound is not None and bound <= target.limit

    def claiming(self, group: str | None) -> list[SiteResult]:
        return [site for site in self.sites if group not in site.unclaimed]

    def holds_in(self, site: SiteResult, group: str) -> bool:
        """Whether the site's bounds for it meet every target or, with none, say anything."""
        bounds = [
            (site.bound(metric.within(group)), limit) for metric, limit in self.limits.items()
        ]
        return all(b is not None and (b <= limit if limit else b < 1) for b, limit in bounds)

    @property
    def has_no_ledger(self) -> bool:
        """At some site, nothing counts the earlier runs on its rows."""
        return (self.simulated and not self.synthetic) or not all(s.usage for s in self.sites)

    @property
    def freshness_is_assumed(self) -> bool:
        """No ledger can say whether the model, or earlier runs, saw these tables' rows."""
        is_declared = any(_DECLARATIONS & site.caveats.keys() for site in self.sites)
        return self.has_no_ledger or bool(self.origin_unknown_at) or is_declared

    @property
    def by_theorem(self) -> bool:
        return any(site.finding and site.finding.by_theorem for site in self.sites)

    @property
    def bill(self) -> Bill:
        return sum((site.bill for site in self.sites), Bill())

    @property
    def model_sha256(self) -> str | None:
        return self.predictor.sha256 if self.predictor and self.predictor.is_data else None

    @property
    def exit_status(self) -> int:
        return self.failure.exit_status if self.failure else 0 if self.status.is_success else 3

    def as_json(self, notes: Iterable[str] = ()) -> dict[str, Any]:
        origin = self.origin
        return {
            "format": FORMAT,
            "version": version("collab-pac"),
            "run_id": self.run_id,
            **asdict(self.settings),
            "synthetic": self.synthetic,
            "status": self.status,
            "certified": self.certified,
            "guarantee": "theorem" if self.by_theorem else "tested",
            "freshness": "assumed" if self.freshness_is_assumed else "counted",
            "trained_in": self.tested and self.tested.trained_in,
            "fitted_in": self.tested and origin.fitted_in,
            "replaces": self.replaces,
            "label": self.label,
            "period": period_json(origin.train_days, origin.test_days),
            "earlier_tests": self.earlier_tests,
            "delta_over_all_runs": None if self.settings.draft else self.delta_over_all_runs,
            "rounds": self.rounds,
            "round_trips": self.round_trips,
            "model_sha256": self.model_sha256,
            "samples": self.bill.as_dict(),
            "labels": self.labels and asdict(self.labels),
            "suggested_epsilon": self.advice.epsilon,
            "validation": estimates.pooled_json(self.validation, self.profile) | self.left_out,
            "warnings": [*notes, *self.cautions],
            "sites": [self._site_json(site) for site in self.sites],
            "claims": [asdict(spend) for spend in self.spends],
        }

    def _targets_json(self, site: SiteResult, group: str | None = None) -> list[dict[str, Any]]:
        limits = self.limits | {aim.metric: aim.limit for aim in self.aims}
        limits = {m if group is None else m.within(group): limit for m, limit in limits.items()}
        return [
            {
                "kind": metric.name,
                "limit": limit,
                "observed": site.observed(metric),
                "bound": site.bound(metric),
                "met": limit and self.meets(site, Target(metric, limit)),
                "rows": site.tally(metric).rows,
                "true": site.true_rates.get(metric),
                "holdout": site.holdout_rates.get(metric),
            }
            for metric, limit in limits.items()
        ]

    def _site_json(self, site: SiteResult) -> dict[str, Any]:
        subgroups = [
            {
                "name": group,
                "certified": bool(self.settings.targets) and self.holds_in(site, group),
                "rows_needed": self.advice.small_subgroups.get((site.name, group)),
                "targets": self._targets_json(site, group),
            }
            for group in self.subgroups
            if group not in site.unclaimed
        ]
        observed = {metric: site.observed(metric) for metric in self.metrics}
        complements = {
            metric.complement.lower(): None if (rate := observed.get(metric)) is None else 1 - rate
            for metric in METRICS
            if metric.complement
        }
        return {
            "name": site.name,
            "status": site.status,
            "withheld": self.withheld.reason_at(site.name),
            "share": site.share,
            "privacy": _privacy_json(site),
            "observed_error": site.observed_error,
            "error_bound": site.error_bound,
            **complements,
            "true_error": site.true_error,
            "holdout_error": site.holdout_error,
            "earlier_runs": site.usage.earlier_runs if site.usage else None,
            "rows": site.rows,
            "period": period_json(
                self.tested.train_days if self.tested else site.supply.train_days, site.test_days
            ),
            "arrived_since": site.arrived_since,
            "left": site.usage.stock.to_json() if site.usage and site.usage.stock else None,
            "rows_needed": self.advice.rows_needed.get(site.name),
            "positives_needed": self.advice.positives_needed.get(site.name, (None, None))[1],
            "suppressed": [],  # format 1 has this key, and no column is hidden from a sum
            "claim_about": "person" if site.by_person else "row",
            "warnings": [caveat_text(caveat, rows) for caveat, rows in site.caveats.items()],
            "targets": self._targets_json(site),
            "subgroups": subgroups,
            "unclaimed_subgroups": sorted(site.unclaimed),
            "validation": estimates.site_json(site.validation) | site.left_out_figures,
            "samples": site.bill.as_dict(),
            "labels": _labels_json(site),
            "node_samples": site.usage.bill.as_dict() if site.usage else None,
        }


def _spanning(periods: Iterable[Period | None]) -> Period | None:
    days = [day for period in periods for day in period or ()]
    return Period(min(days), max(days)) if days else None


def _privacy_json(site: SiteResult) -> dict[str, Any] | None:
    if site.privacy is None:
        return None
    used = site.usage.privacy if site.usage else None
    return {
        "dp_epsilon": site.privacy.dp_epsilon,
        "dp_delta": site.privacy.dp_delta,
        "spent": used and used.spent,
        "share_left": used and used.share_left,
        "peers": site.peers,
        "dp_epsilon_if_peers_collude": used and used.if_peers_collude,
        "covers_whole_ledger": not site.privacy.partial,
    }


def _labels_json(site: SiteResult) -> dict[str, int | None] | None:
    if (found := site.labels) is None:
        return None
    return {
        "total": found.asked,
        "rounds": found.rounds,
        "owed": found.owed,
        "impossible": found.impossible,
        "in_weighted_test": site.finding.labelled if site.finding else None,
        "changed": site.usage.changed_labels if site.usage else None,
    }
