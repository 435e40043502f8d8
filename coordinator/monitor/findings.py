"""What a monitor's record shows, and its form in monitor.json."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from collab_core.base.errors import CollabError
from collab_core.models.model import Model
from collab_core.outcomes.metrics import Confusion, Target
from collab_core.protocol.statistics.mistakes import Mistakes
from collab_core.protocol.watch import Watched
from collab_core.stats.alarms import Look, first_breach, running_bound
from collab_core.stats.noisy_bounds import CountNoise
from coordinator.monitor.inputs import InputAlarm, input_alarms, reading_for
from coordinator.monitor.record import Record, SiteRecord, Terms
from coordinator.predict.predictor import Predictor

FORMAT = 1
ALARM_STATUS = 6  # the exit status
_FEW_LEFT_OUT = 0.01  # of the rows that were scored. More could hide a breach.


class Verdict(StrEnum):
    """The gravest comes first."""

    BREACHED = "breached"
    UNKNOWN = "unknown"
    HOLDS = "holds"


@dataclass(frozen=True)
class TargetFinding:
    target: Target
    observed: float | None
    bound: float  # on the rate over all the rows that were scored
    breached_on: str | None = None
    began: str | None = None  # about when, as --since takes it

    @property
    def verdict(self) -> Verdict:
        if self.breached_on:
            return Verdict.BREACHED
        return Verdict.HOLDS if self.bound <= self.target.limit else Verdict.UNKNOWN


@dataclass(frozen=True)
class SiteFinding:
    record: SiteRecord
    targets: Sequence[TargetFinding]
    inputs: Sequence[InputAlarm]

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def verdict(self) -> Verdict:
        """What held at a site that cannot be scored now may no longer hold."""
        verdicts = {its.verdict for its in self.targets}
        if self.record.problem or self.record.absent_columns or self.has_blind_spot:
            verdicts.add(Verdict.UNKNOWN)
        return min(verdicts, key=list(Verdict).index)

    @property
    def has_blind_spot(self) -> bool:
        return self.record.left_out > _FEW_LEFT_OUT * self.rows

    @property
    def rows(self) -> int:
        return sum(counted.unit.rows for counted in self.record.counted[Watched.LABELS])

    @property
    def breached_on(self) -> str | None:
        return min((its.breached_on for its in self.targets if its.breached_on), default=None)

    @property
    def began(self) -> str | None:
        return min((its.began for its in self.targets if its.began), default=None)

    @property
    def has_alarm(self) -> bool:
        return bool(self.breached_on or self.inputs)

    def to_json(self) -> dict[str, Any]:
        record = self.record
        targets = [
            {
                "kind": its.target.metric.name,
                "limit": its.target.limit,
                "status": its.verdict,
                **{
                    name: getattr(its, name)
                    for name in ("observed", "bound", "breached_on", "began")
                },
            }
            for its in self.targets
        ]
        return {
            "name": self.name,
            "status": self.verdict,
            "rows": self.rows,
            "breached_on": self.breached_on,
            "inputs": [alarm.column for alarm in self.inputs],
            "targets": targets,
            **{
                name: getattr(record, name)
                for name in ("waiting", "left_out", "samples", "problem", "warnings")
            },
        }


@dataclass(frozen=True)
class Findings:
    """Of all the sites that the monitor has ever been given."""

    record: Record
    sites: Sequence[SiteFinding]
    checked_at: str
    errors: Mapping[str, CollabError] = field(default_factory=dict)  # tonight's, by site
    repairs: Sequence[str] = ()  # advice, with its commands

    @property
    def terms(self) -> Terms:
        return self.record.terms

    @property
    def false_alarm_chance(self) -> float:
        """It is delta, unless sites were added later."""
        return max(self.terms.delta, round(sum(site.record.alpha for site in self.sites), 9))

    @property
    def exit_status(self) -> int:
        if any(site.has_alarm for site in self.sites):
            return ALARM_STATUS
        return min((error.exit_status for error in self.errors.values()), default=0)

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "checked_at": self.checked_at,
            "model_sha256": self.terms.model_sha256,
            "false_alarm_chance": self.false_alarm_chance,
            "span": self.terms.span,
            "sites": [site.to_json() for site in self.sites],
            "next": list(self.repairs),
            "record": self.record.to_json(),
        }


def site_finding(site: SiteRecord, terms: Terms, predictor: Predictor) -> SiteFinding:
    looks, units = looks_at(site, terms), [its.unit for its in site.counted[Watched.LABELS]]
    latest = looks[max((i for i, look in enumerate(looks) if look.starts_anew), default=0) :]
    seen, alpha = (
        sum((look.seen for look in latest), Confusion()),
        site.alpha / len(terms.aims.targets),
    )
    targets = []
    for target in terms.aims.targets:
        breach = first_breach(looks, target, alpha, terms.span)
        when = (units[breach.alarm].last[:10], units[breach.began].first) if breach else ()
        rate = target.metric.tally(seen.possible()).rate
        targets.append(TargetFinding(target, rate, running_bound(latest, target, alpha), *when))
    model, reading = predictor.fitted_for(site.name).model, reading_for(predictor, site.name)
    return SiteFinding(site, targets, list(input_alarms(site, model, reading)))


def looks_at(site: SiteRecord, terms: Terms) -> list[Look]:
    meanings = Mistakes(Model.constant("any"), terms.aims.positive).meanings
    return [
        Look(
            Confusion.of(its.confusion),
            CountNoise(its.noise, meanings),
            its.unit.continues,
            its.starts_anew,
        )
        for its in site.counted[Watched.LABELS]
    ]
