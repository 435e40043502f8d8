"""From settings and the sites' descriptions to a task, with every check that needs no row."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from collab_core.algorithms.loop import StoppingPolicy
from collab_core.algorithms.policies.saved_model import SavedModel
from collab_core.algorithms.registry import FROM_THE_PAPER, policy_for
from collab_core.algorithms.subgroups import SubgroupColumn, informed, subgroup_columns
from collab_core.algorithms.task import Conclusion, Task
from collab_core.base.errors import InputError, listing
from collab_core.base.options import Given, flag
from collab_core.base.spelling import fold
from collab_core.certify.certifier import Certifier
from collab_core.data.domain import Domain
from collab_core.data.formats import UNKNOWN
from collab_core.data.seeds import generator
from collab_core.learners.learner import Guessing, Learner
from collab_core.learners.registry import (
    able_learners,
    general_learners,
    make_learner,
    suitable_learner,
)
from collab_core.outcomes.classes import Classes
from collab_core.outcomes.metrics import METRICS, Target
from collab_core.outcomes.numbers import Numbers
from collab_core.outcomes.outcome import Outcome, joint_outcome
from collab_core.protocol.description import Description
from collab_core.run.alignment import SchemaAlignment, letter_case_for
from collab_core.run.compatibility import check_compatible, check_names, label_problem
from collab_core.run.listener import Listener
from collab_core.run.state import RunState
from coordinator.network.driver import Network
from coordinator.options.settings import (
    CERTIFY,
    NOT_LEARNING,
    CertifyOptions,
    ConstantsName,
    Mode,
    Settings,
)
from coordinator.predict.aims import Aims
from coordinator.predict.origin import Origin
from coordinator.predict.predictor import Predictor
from coordinator.predict.readings import shared_formats
from coordinator.study.publishing import check_publishing
from coordinator.study.shortage import check_untouched_rows


@dataclass(frozen=True)
class Overrides:
    """What a run is given that no setting can hold: the user's own code, or a model to test."""

    domain: Domain | None = None  # the finite class of a population from Section 4
    learner: Learner | None = None
    algorithm: Callable[[Task, Network], Conclusion] | None = None
    under_test: Predictor | None = None  # to certify, learning nothing
    origin: Origin = field(default_factory=Origin)  # of that model
    command: str = ""  # that the user typed, for the report

    def settings_to_certify(self, given: Given) -> Settings:
        assert self.under_test is not None
        fixed = NOT_LEARNING | {"algorithm": CERTIFY, "mode": self.under_test.mode, "seed": 0}
        asked, aims = CertifyOptions.from_options(given), self.under_test.aims
        fixed |= {"recalibrate": asked.recalibrate, "unseen": asked.unseen}
        if asked.recalibrate or asked.per_class or not asked.targets:
            event = self.under_test.outcome.aim.positive if asked.per_class else None
            fixed |= {"positive": asked.positive or aims.positive or event}
        if asked.recalibrate and asked.targets and not asked.per_class:
            # A threshold that was fitted for the error alone would throw a rare class away.
            kept = _own_targets(aims, asked.positive or aims.positive)
            fixed |= {its.metric.option: its.limit for its in kept if its.metric.per_class}
        return Settings.from_options(given, **fixed)


NO_OVERRIDES = Overrides()


def prepare(
    settings: Settings,
    sites: Sequence[Description],
    run_id: str,
    listener: Listener,
    overrides: Overrides = NO_OVERRIDES,
) -> tuple[Settings, Task]:
    """The settings as they will be recorded, and the task that they come to."""
    warn, saved = listener.warn, overrides.under_test
    _check_protection(settings, sites, warn)
    learner: Learner = Guessing()
    rivals: dict[str, Learner] = {}
    outcome: Outcome | None = None
    if saved:
        settings, alignment = (
            _to_certify(saved, settings, sites, warn),
            SchemaAlignment(sites, saved.case),
        )
        if type(saved.outcome) is not Classes:
            outcome = saved.outcome.respelled(alignment.key)
    else:
        # A user's own estimator may name columns and categories, so it gets them as they are.
        matches_case = settings.match_case or overrides.learner is not None
        case = letter_case_for(sites, match_case=matches_case)
        alignment = SchemaAlignment(sites, case, settings.inputs)
        for warning in check_compatible(sites, alignment):
            warn(warning)
        alike = [alignment.site(site) for site in sites]
        outcome = _outcome(settings, alike, overrides)
        if settings.per_class and not settings.positive:
            settings = replace(settings, positive=alignment.label(outcome.names[-1]))
        name = suitable_learner(settings.learner, alike, warn)
        learner = overrides.learner or make_learner(name, alike, overrides.domain, settings.penalty)
        if settings.best and settings.learner is None:
            rivals = able_learners(name, alike)
        settings = replace(settings, learner=name)
    positive = settings.positive and _positive(settings, sites, alignment, saved, warn)
    run = RunState(
        sites,
        run_id,
        settings.budget,
        listener.observe,
        alignment,
        positive,
        settings.spend,
        outcome,
    )
    task = Task(
        run=run,
        learner=learner,
        rng=generator(settings.seed, "algorithm"),
        targets=settings.targets or (_own_targets(saved.aims, settings.positive) if saved else ()),
        personalized=settings.personalized,
        certifier=Certifier(run, settings.targets, settings.delta),
        subgroups=_subgroups(settings.subgroup, run, saved),
        announce=listener.announce,
        rivals=rivals,
    )
    check_publishing(settings, task)
    run.privacy.check(task.noisy_sites)
    check_untouched_rows(settings, sites, warn)
    for warning in run.privacy.warnings() if task.noisy_sites else ():
        warn(warning)
    return settings, task


def stopping_policy(settings: Settings, task: Task, saved: Predictor | None) -> StoppingPolicy:
    if saved:
        fitted = {site: saved.fitted_for(site) for site in task.run.sites}
        on_keys = {site: replace(its, model=its.model.exact) for site, its in fitted.items()}
        return SavedModel(task, on_keys, recalibrate=settings.recalibrate)
    by_proof = settings.constants == ConstantsName.PROOF
    return policy_for(
        task,
        settings.algorithm,
        best=settings.best,
        by_proof=by_proof,
        draft=settings.draft,
        leaves_out=settings.leave_site_out,
    )


def _outcome(settings: Settings, sites: Sequence[Description], overrides: Overrides) -> Outcome:
    outcome = joint_outcome(site.outcome for site in sites).aimed(settings.aim)
    if type(outcome) is Classes:
        return outcome
    if type(outcome) is Numbers and settings.epsilon and not settings.tolerance:
        raise InputError(
            "For a number, --epsilon is the share of rows that are off by more than --tolerance. "
            "Give that too, or ask for intervals with --coverage."
        )
    is_general = settings.learner in (None, *general_learners()) and not overrides.learner
    if settings.algorithm in FROM_THE_PAPER or not is_general:
        raise InputError(
            f"The paper's algorithms and oracles, and your own learners, are for classes, and the "
            f"label is {outcome.words}. Leave out --algorithm, and choose --learner linear, spline "
            "or trees."
        )
    return outcome


def _own_targets(aims: Aims, positive: str | None) -> tuple[Target, ...]:
    """A model's own, apart from those about another class than the run's."""
    is_same_class = fold(positive or "") == fold(aims.positive or "")
    return tuple(its for its in aims.targets if is_same_class or not its.metric.per_class)


def _to_certify(
    saved: Predictor, settings: Settings, sites: Sequence[Description], warn: Callable[[str], None]
) -> Settings:
    if problems := [its for site in sites if (its := label_problem(saved.outcome, site))]:
        raise InputError("\n".join(problems))
    if settings.recalibrate:
        _check_recalibration(saved, sites)
    _check_under_test(saved, sites, warn, recalibrate=settings.recalibrate)
    if not settings.targets and settings.budget is None:
        warn("With no target and no --budget, this uses up every untouched row.")
    fits_each_site = settings.recalibrate and len(sites) > 1
    return replace(settings, mode=Mode.PERSONALIZED) if fits_each_site else settings


def _subgroups(
    texts: Sequence[str], run: RunState, saved: Predictor | None
) -> tuple[SubgroupColumn, ...]:
    """Where no training rows will tell a column's groups, they must be known now."""
    columns = subgroup_columns(texts, run)
    if saved:
        columns = informed(columns, saved.facts(run.alignment.key), run)
        for column in columns:
            column.partition(run.alignment)
    return columns


def _check_recalibration(predictor: Predictor, sites: Sequence[Description]) -> None:
    outcomes = (predictor.outcome, *(site.outcome for site in sites))
    in_all = joint_outcome(outcome.respelled(fold) for outcome in outcomes)
    if in_all.width > 2 or not predictor.can_be_recalibrated:
        raise InputError(
            "--recalibrate needs two classes, and a model with scores, which a vote of models "
            "lacks. Leave it out."
        )
    left = {site.name: site.limits.queries_left for site in sites}
    if capped := [name for name, queries in left.items() if queries is not None and queries < 3]:
        raise InputError(
            f"--recalibrate and a test take 3 queries or more, and {listing(capped)} allow(s) "
            "fewer. Leave it out."
        )


def _check_protection(
    settings: Settings, sites: Sequence[Description], warn: Callable[[str], None]
) -> None:
    if (private := [s.name for s in sites if s.privacy]) and settings.algorithm in FROM_THE_PAPER:
        raise InputError(
            f"--algorithm {settings.algorithm} asks about the same rows many times, which the "
            f"privacy budget of {listing(private)} cannot pay for. It needs --share rows or "
            "--exact-sums at every site. Or choose adaptive, uniform or alone."
        )
    takes_all = settings.best or not settings.targets
    if takes_all and settings.budget is None and any(site.on_demand for site in sites):
        warn("With no --budget, this run asks people for the label of every row.")


def _check_under_test(
    predictor: Predictor,
    sites: Sequence[Description],
    warn: Callable[[str], None],
    *,
    recalibrate: bool,
) -> None:
    check_names(sites)
    problems = []
    for site in sites:
        is_new = predictor.mode is Mode.PERSONALIZED and site.name not in predictor.by_site
        if is_new and not recalibrate:
            problems.append(
                f"{site.name}: the model is personalized, and has none for this site. Add "
                "--recalibrate, leave the site out, or train a new model with it."
            )
            continue
        model = predictor.fitted_for(site.name).model
        try:
            model.check_columns(site.columns)
        except InputError as error:
            problems.append(f"{site.name}: {error}")
        problems += _other_contents(predictor, site, warn)
        known, declared = model.exact.outcome.names, site.outcome.names
        if strange := [name for name in declared if model.case.key(name) not in known]:
            untested = len(strange) == len(declared)
            remedy = " No row is tested there: give the site's labels those names."
            warn(
                f"The model never predicts {listing(map(repr, strange))}, so all such rows at "
                f"{site.name} are mistakes. It knows {listing(map(repr, model.outcome.names))}."
                + (remedy if untested else "")
            )
    if problems:
        raise InputError("\n".join(problems))


def _other_contents(
    predictor: Predictor, site: Description, warn: Callable[[str], None]
) -> Iterator[str]:
    """Dates, times and numbers are all numeric, and only their formats tell them apart."""
    here = {fold(name): found for name, found in site.traits.formats.items()}
    for name, trained in shared_formats(predictor.readings.values()).items():
        found = here.get(fold(name), UNKNOWN)
        if found.content and trained.content and found.content is not trained.content:
            yield (
                f"{site.name}: {name!r} holds {found.content.plural}, and the model was trained on "
                f"{trained.content.plural}. Serve it as it was then."
            )
        elif found.unit and trained.unit not in ("", found.unit):
            warn(f"{name!r} is in {found.unit} at {site.name}, and was in {trained.unit}.")


def _positive(
    settings: Settings,
    sites: Sequence[Description],
    alignment: SchemaAlignment,
    saved: Predictor | None,
    warn: Callable[[str], None],
) -> str:
    """The positive class as the sites spell it."""
    outcomes = [site.outcome for site in sites] + ([saved.outcome] if saved else [])
    classes = joint_outcome(its.respelled(alignment.key) for its in outcomes).as_classes().names
    given = settings.positive or ""
    alike = [given] if given in classes else [c for c in classes if fold(c) == fold(given)]
    if len(alike) != 1:
        raise InputError(
            f"No site has the class {given!r}. Set --positive to one of "
            f"{listing(repr(alignment.label(label)) for label in sorted(classes))}."
        )
    loopholes = {target.metric.loophole for target in settings.targets}
    if settings.per_class and len(loopholes) == 1 and not saved:
        other = next(m for m in METRICS if m.per_class and m.loophole not in loopholes)
        warn(
            f"A lone per-class target can be met by a model that {min(loopholes)} answers "
            f"{given!r}. Add {flag(other.option)} or --epsilon, to certify that it is useful."
        )
    return alike[0]
