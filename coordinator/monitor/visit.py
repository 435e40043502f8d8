"""One night's questions to one site. All that it answers goes straight into its record."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from collab_core.base.errors import InputError
from collab_core.data.days import day_of, day_text
from collab_core.data.rows import Ints, Kind
from collab_core.models.model import Model
from collab_core.protocol.description import Description
from collab_core.protocol.queries import Request, Steps
from collab_core.protocol.scope import Scope, table_of
from collab_core.protocol.statistics.mistakes import Mistakes
from collab_core.protocol.statistics.statistic import Statistic
from collab_core.protocol.sums import Sum
from collab_core.protocol.usage import AboutRun, Action, RunUsage, Usage
from collab_core.protocol.watch import LABELS_PORTION, Agenda, Unit, Watch, Watched
from collab_core.run.compatibility import label_problem
from collab_core.run.privacy import PrivacyPlan
from coordinator.monitor.inputs import odd_cells_of, reading_for
from coordinator.monitor.record import Counted, SiteRecord
from coordinator.predict.origin import Origin
from coordinator.predict.predictor import Predictor
from coordinator.results.caveats import caveat_text
from coordinator.results.course import left_text
from coordinator.study.periods import follow_up_days

_UNFINISHED_FOLLOW_UP = (
    "Without a --time-column, anyone who has not yet been followed to the horizon counts as a "
    "mistake."
)


@dataclass(frozen=True)
class Errand:
    """What is the same for every site."""

    predictor: Predictor
    origin: Origin
    positive: str | None
    spend: float
    label_wait: int
    unseen: bool

    @property
    def run_id(self) -> str:
        """It is the same every night, so a node repeats its replies, and no row pays twice."""
        return f"monitor-{self.origin.run_id or self.predictor.sha256}"[:64]


class Visit:
    def __init__(self, errand: Errand, site: Description, record: SiteRecord) -> None:
        self._errand, self._site, self._record = errand, site, record

    def steps(self) -> Steps[None]:
        errand, site, record = self._errand, self._site, self._record
        model = errand.predictor.model_for(site.name)
        record.warnings = [caveat_text(name, rows) for name, rows in site.traits.caveats.items()]
        if problem := label_problem(model.outcome, site):
            raise InputError(problem)
        if model.outcome.aim.horizon and not site.is_dated:
            record.warnings.append(_UNFINISHED_FOLLOW_UP)
        lacking = _lacking(model, site)
        lost = set(map(model.case.key, site.lost_columns))
        record.absent_columns = [*lacking, *(n for n in model.columns if model.case.key(n) in lost)]
        if record.first_cohort is None:
            record.first_cohort, record.first_day = yield from self._after_the_certificate()
            record.is_dated = site.is_dated
        elif record.is_dated != site.is_dated:
            raise InputError(
                f"{site.name} {'had a' if record.is_dated else 'had no'} --time-column when this "
                "monitor began. Serve it as it was then, or certify the model anew and watch that."
            )

        usage: RunUsage = yield from self._ask(Usage(errand.run_id))
        remembers, table = bool(usage.bill.total), table_of(site.stream_id)
        if remembers or site.is_dated or table != record.table:
            yield from self._count_inputs(model, lacking, remembers=remembers)
            if not lacking:
                yield from self._count_mistakes(model, remembers=remembers)
        record.table, usage = table, (yield from self._ask(Usage(errand.run_id)))
        record.samples, record.left = usage.bill.as_dict(), left_text(usage)

    def _after_the_certificate(self) -> Steps[tuple[int, int | None]]:
        """The first cohort and the first day whose rows neither trained nor tested the model."""
        origin, site = self._errand.origin, self._site
        for run_id in dict.fromkeys(filter(None, [origin.run_id, origin.trained_in])):
            usage: RunUsage = yield from self._ask(Usage(run_id))
            if usage.bill.total:
                has_days = origin.train_days and site.is_dated
                first_day = origin.train_days.last + 1 if origin.train_days and has_days else None
                return (usage.scope or Scope()).cohorts or 1, first_day
        if self._errand.unseen:
            return 0, None
        if site.is_dated and origin.last_day is not None:
            return 0, origin.last_day + 1
        remedy = "Give a --time-column, in the model's own run too, to watch only the later days."
        if origin.last_day is not None:
            remedy = f"Give its --time-column, to watch the days after {day_text(origin.last_day)}."
        raise InputError(
            f"Neither a ledger nor a date tells which rows at {site.name} the model has seen. "
            f"{remedy} Or add --unseen, if it has seen none of them."
        )

    def _count_inputs(self, model: Model, lacking: list[str], *, remembers: bool) -> Steps[None]:
        reading = reading_for(self._errand.predictor, self._site.name)
        if not (asked := odd_cells_of(model, reading, lacking, noisy=bool(self._site.privacy))):
            return
        statistic, names = asked

        def counts(cells: Ints, _: Unit) -> dict[str, Any]:
            pairs = statistic.values(cells).round(2).reshape(-1, 2).tolist()
            return {"odd_cells": dict(zip(names, map(tuple, pairs), strict=True))}

        yield from self._count(Watched.INPUTS, statistic, counts, remembers=remembers)
        if self._record.counted[Watched.INPUTS]:  # until then, old rows need not pay
            yield from self._count(Watched.USUAL, statistic, counts, remembers=remembers)

    def _count_mistakes(self, model: Model, *, remembers: bool) -> Steps[None]:
        positive = self._errand.positive
        test = Mistakes(model.exact, positive and model.case.key(positive))

        def counts(cells: Ints, unit: Unit) -> dict[str, Any]:
            return {"confusion": test.confusion(cells, unit.rows).counts}

        agenda = yield from self._count(Watched.LABELS, test, counts, remembers=remembers)
        self._record.waiting, self._record.left_out = agenda.waiting, agenda.left_out

    def _count(
        self,
        kind: Watched,
        statistic: Statistic,
        counts: Callable[[Ints, Unit], dict[str, Any]],
        *,
        remembers: bool,
    ) -> Steps[Agenda]:
        """Where no ledger `remembers` this monitor, only days can show which rows are new."""
        errand, site, record = self._errand, self._site, self._record
        history, first_day = record.counted[kind], record.first_day
        if history and not remembers and site.is_dated and kind is not Watched.USUAL:
            first_day = day_of(history[-1].unit.last) + 1
        starts_anew = bool(history) and not (remembers or site.is_dated)
        known, first_cohort = history[-1].unit.stop if history else 0, record.first_cohort or 0
        terms = errand.label_wait, errand.spend, known, follow_up_days(errand.predictor.outcome.aim)
        agenda: Agenda = yield from self._ask(
            Watch(errand.run_id, kind, first_cohort, first_day, *terms)
        )
        portion = LABELS_PORTION if kind is Watched.LABELS else 1 - LABELS_PORTION
        party = PrivacyPlan({site.name: site}, errand.spend).alone(site.name, untouched=True)
        query = Sum(statistic, Action.WATCH, party.scale(statistic.sensitivity, portion))
        for unit in agenda.units:
            request = Request(errand.run_id, kind, unit.span, query, errand.predictor.case)
            found = counts((yield from self._ask(request)), unit)
            history.append(
                Counted(unit, query.scale * statistic.unit, **found, starts_anew=starts_anew)
            )
            starts_anew = False
        return agenda

    def _ask(self, request: Request | AboutRun) -> Steps[Any]:
        return (yield [(self._site.name, request)])[0]


def _lacking(model: Model, site: Description) -> list[str]:
    """The model's columns that the site cannot give it."""
    columns = model.case.columns(site.columns)
    kinds = {name: columns.get(model.case.key(name)) for name in sorted(model.columns)}
    return [name for name, kind in kinds.items() if kind not in (model.columns[name], Kind.EMPTY)]
