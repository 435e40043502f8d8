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
from coordinator.predict.aims import Aims
from coordinator.predict.predictor import Predictor
from coordinator.predict.readings import SiteReading, most_gaps, usual_together
from coordinator.results.caveats import MERGED_CLASSES
from coordinator.results.estimates import NOT_VALIDATED
from coordinator.results.result import RunResult, SiteResult, Status
from coordinator.study.cautions import cautions, other_units
from coordinator.study.publishing import published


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
    if conclusion.fitted:  # which says so where the run chose a tolerance, or was given none
        aim = conclusion.fitted[min(conclusion.fitted)].model.outcome.aim
        settings = replace(settings, tolerance=aim.tolerance, horizon=aim.horizon)
    absent = failure.sites if isinstance(failure, UnreachableError) else ()
    # A run that was cut short claims nothing, even of a model that had passed a test.
    sites, models_tested = [], {} if failure else conclusion.models
    for name, bill in run.bills().items():
        model = models_tested.get(name)
        if name in absent:
            status = Status.UNREACHABLE
        elif model and settings.draft:
            status = Status.DRAFT
        elif conclusion.withheld.reason_at(name):
            status = Status.NOT_CERTIFIED
        elif model and certifier.is_certified(name, model):
            status = Status.CERTIFIED if settings.targets else Status.BOUNDED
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
                rows=site.rows if settings.draft else site.test_rows,
                supply=site.supply,
                cohorts=site.stock.cohorts if site.stock else (),
                estimated_rates=conclusion.estimated.get(name, {}),
                finding=finding,
                usage=usage.get(name),
                share=site.share,
                by_person=site.traits.by_person,
                caveats={**site.traits.caveats, **merged},
                privacy=site.privacy,
                peers=len(run.privacy.masked_with.get(name, ())),
                validation=conclusion.validated.get(name, NOT_VALIDATED),
                left_out=conclusion.left_out.get(name),
                labels=run.labelling.progress.get(name),
                unclaimed=certifier.unclaimed.get(name, ()),
            )
        )
    certified = tuple(s.name for s in sites if s.status is Status.CERTIFIED)
    models = _to_save(conclusion.models, run, under_test)
    missing = {n: sorted(s.traits.missing) for n, s in run.sites.items() if s.traits.missing}
    readings = {name: _reading(run, name, model, under_test) for name, model in models.items()}
    calibrations = {s: its.calibration for s, its in conclusion.fitted.items() if its.calibration}
    calibrations = calibrations if len(calibrations) == len(models) else {}
    predictor = (
        Predictor(
            Mode(settings.mode),
            models,
            certified,
            missing,
            readings,
            calibrations,
            _aims(settings, task, under_test),
        )
        if models
        else None
    )
    advice = conclusion.advice
    if any(other_units(run)):  # that explains a conflict better, and has its own warning
        advice = replace(advice, personalize=False)
    if advice.epsilon and advice.epsilon >= _pointless_epsilon(run, sites):
        advice = replace(advice, epsilon=None)
    targets_to_doubt = () if conclusion.withheld.one_answer else settings.targets  # said already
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
        label=next(iter(run.sites.values())).label,
        reference=alignment.label(run.reference),
        subgroups=certifier.subgroups,
        censored_by=run.censored_by,
        withheld=conclusion.withheld,
        aims=() if settings.targets else task.targets,
        coefficients=conclusion.coefficients and published(conclusion.coefficients, settings, run),
        cautions=() if failure else tuple(cautions(run, targets_to_doubt)),
    )


def _aims(settings: Settings, task: Task, under_test: Predictor | None) -> Aims:
    """A model that was only tested keeps those that it was made for."""
    if under_test and under_test.aims.targets and not settings.recalibrate:
        return under_test.aims
    positive = task.run.positive and task.run.alignment.label(task.run.positive)
    return Aims(task.targets, positive)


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
    gaps = {key(name): share for name, share in run.spreads.gaps_at(site).items()}
    if under_test and site in under_test.readings:  # no row leaves for `certify`
        gaps = {key(name): share for name, share in under_test.readings[site].gaps.items()}
        usual = {key(name): moment for name, moment in under_test.readings[site].usual.items()}
    elif under_test:  # a new site knows what the others did
        readings = under_test.readings.values()
        usual = {key(name): moment for name, moment in usual_together(readings).items()}
        gaps = {key(name): share for name, share in most_gaps(readings).items()}
    return SiteReading(
        {name: formats.get(key(name), UNKNOWN) for name in model.columns},
        {name: usual[key(name)] for name in model.columns if key(name) in usual},
        gaps={name: gaps[key(name)] for name in model.columns if key(name) in gaps},
    )


def _pointless_epsilon(run: RunState, sites: Sequence[SiteResult]) -> float:
    """From this one on, a certificate says no more than guessing does, or than this run proved."""
    proved = max(1.0 if site.error_bound is None else site.error_bound for site in sites)
    seen = sum(run.classes_seen.values(), Counter[str]())
    return min(proved, 1 - max(seen.values()) / seen.total()) if seen.total() else proved
