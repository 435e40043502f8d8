"""From a finished or stopped task to its result."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from collab_core.algorithms.task import Conclusion, Task
from collab_core.base.errors import CollabError, UnreachableError
from collab_core.data.formats import UNKNOWN
from collab_core.models.model import Model
from collab_core.protocol.usage import RunUsage
from collab_core.run.state import RunState
from coordinator.options.settings import Mode, Settings
from coordinator.predict.predictor import Predictor
from coordinator.predict.readings import SiteReading
from coordinator.results.caveats import MERGED_CLASSES
from coordinator.results.estimates import NOT_VALIDATED
from coordinator.results.result import RunResult, SiteResult, Status
from coordinator.study.cautions import cautions, other_units


def result_of(
    settings: Settings,
    task: Task,
    conclusion: Conclusion,
    usage: Mapping[str, RunUsage],
    failure: CollabError | None,
    under_test: Predictor | None = None,
) -> RunResult:
    """A task's result. Statuses and bounds are the certifier's, for the very models returned."""
    run, certifier, alignment = task.run, task.certifier, task.run.alignment
    settings = replace(settings, learner=conclusion.learner or settings.learner)
    absent = failure.sites if isinstance(failure, UnreachableError) else ()
    sites, models_tested = [], conclusion.models
    for name, bill in run.bills().items():
        model = models_tested.get(name)
        if name in absent:
            status = Status.UNREACHABLE
        elif model and certifier.is_certified(name, model):
            status = Status.CERTIFIED
        elif name in conclusion.advice.rows_needed:
            status = Status.TOO_FEW_ROWS
        else:
            status = Status.NOT_CERTIFIED
        site, finding = run.sites[name], certifier.finding(name, model) if model else None
        merged = {MERGED_CLASSES: 0} if name in alignment.merging_classes else {}
        sites.append(
            SiteResult(
                name,
                status,
                bill,
                rows=site.rows,
                finding=finding,
                usage=usage.get(name),
                share=site.share,
                by_person=site.traits.by_person,
                caveats={**site.traits.caveats, **merged},
                privacy=site.privacy,
                peers=len(run.privacy.masked_with.get(name, ())),
                validation=conclusion.validated.get(name, NOT_VALIDATED),
                labels=run.labelling.progress.get(name),
            )
        )
    certified = tuple(s.name for s in sites if s.status is Status.CERTIFIED and settings.targets)
    models = _to_save(models_tested, run, under_test)
    missing = {n: sorted(s.traits.missing) for n, s in run.sites.items() if s.traits.missing}
    changed = tuple(n for n, s in run.sites.items() if s.is_fresh and s.fresh and s.fresh.gone)
    readings = {name: _reading(run, name, model, under_test) for name, model in models.items()}
    calibrations = {s: its.calibration for s, its in conclusion.fitted.items() if its.calibration}
    calibrations = calibrations if len(calibrations) == len(models) else {}
    predictor = (
        Predictor(Mode(settings.mode), models, certified, missing, readings, calibrations)
        if models
        else None
    )
    advice = conclusion.advice
    if any(other_units(run)):  # that explains a conflict better, and has its own warning
        advice = replace(advice, personalize=False)
    if advice.epsilon and advice.epsilon >= _pointless_epsilon(run, sites):
        advice = replace(advice, epsilon=None)
    return RunResult(
        run.run_id,
        settings,
        sites,
        rounds=run.round,
        round_trips=run.round_trips,
        labels=run.labelling.bill,
        predictor=predictor,
        charges=run.billing.charges(),
        advice=advice,
        failure=failure,
        changed_at=changed,
        reference=alignment.label(run.reference),
        subgroups=certifier.subgroups,
        unclaimed_subgroups=[
            g for p in run.partitions for g in p.outcome.names if g not in certifier.subgroups
        ],
        covariance=conclusion.fitted[min(conclusion.fitted)].covariance()
        if conclusion.fitted
        else None,
        cautions=() if failure else tuple(cautions(run, settings.targets)),
    )


def _to_save(
    models: Mapping[str, Model], run: RunState, under_test: Predictor | None
) -> dict[str, Model]:
    """The models with their users' spelling. A saved one keeps its own, whatever its new bias."""
    if under_test is None:
        return run.alignment.finished(models)
    saved = {site: under_test.fitted_for(site).model for site in models}
    return {
        site: saved[site] if model is saved[site].exact else replace(saved[site], rule=model.rule)
        for site, model in models.items()
    }


def _reading(run: RunState, site: str, model: Model, under_test: Predictor | None) -> SiteReading:
    key = model.case.key
    formats = {key(name): found for name, found in run.sites[site].traits.formats.items()}
    usual = {key(name): moment for name, moment in run.spreads.at(site).items()}
    if under_test and site in under_test.readings:  # no row leaves for `certify`
        usual = {key(name): moment for name, moment in under_test.readings[site].usual.items()}
    return SiteReading(
        {name: formats.get(key(name), UNKNOWN) for name in model.columns},
        {name: usual[key(name)] for name in model.columns if key(name) in usual},
    )


def _pointless_epsilon(run: RunState, sites: Sequence[SiteResult]) -> float:
    """From this one on, a certificate says no more than guessing does, or than this run proved."""
    proved = max(1.0 if site.error_bound is None else site.error_bound for site in sites)
    seen = sum(run.classes_seen.values(), Counter[str]())
    return min(proved, 1 - max(seen.values()) / seen.total()) if seen.total() else proved
