"""From settings and the sites' descriptions to a task, with every check that needs no row."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from collab_core.algorithms.settings import CERTIFY, FROM_THE_PAPER, CertifyOptions, Mode, Settings
from collab_core.algorithms.subgroups import SubgroupColumn, subgroup_columns
from collab_core.algorithms.task import Outcome, Task
from collab_core.base.errors import InputError, listing
from collab_core.base.options import Given, flag
from collab_core.base.spelling import fold
from collab_core.certify.certifier import Certifier
from collab_core.data.domain import Domain
from collab_core.data.formats import UNKNOWN
from collab_core.data.seeds import generator
from collab_core.learners.encoding import commonest_class
from collab_core.learners.learner import Learner
from collab_core.learners.registry import able_learners, make_learner, suitable_learner
from collab_core.models.model import Vote
from collab_core.protocol.description import Description
from collab_core.protocol.metrics import METRICS
from collab_core.run.alignment import SchemaAlignment
from collab_core.run.compatibility import check_compatible, check_names
from collab_core.run.listener import Listener
from collab_core.run.state import RunState
from coordinator.network.driver import Network
from coordinator.results.predictor import Predictor
from coordinator.results.readings import shared_formats


@dataclass(frozen=True)
class Overrides:
    """What a run is given that no setting can hold: the user's own code, or a model to test."""

    domain: Domain | None = None  # the finite class of a population from Section 4
    learner: Learner | None = None
    algorithm: Callable[[Task, Network], Outcome] | None = None
    under_test: Predictor | None = None  # to certify, learning nothing
    trained_in: str | None = None  # the run that made it

    def settings_to_certify(self, given: Given) -> Settings:
        assert self.under_test is not None
        fixed = {"algorithm": CERTIFY, "mode": self.under_test.mode, "fresh": True, "seed": 0}
        fixed |= {"best": False, "recalibrate": CertifyOptions.from_options(given).recalibrate}
        return Settings.from_options(given, **fixed, learner=None, constants=None)


NO_OVERRIDES = Overrides()


def prepare(
    settings: Settings,
    sites: Sequence[Description],
    run_id: str,
    listener: Listener,
    overrides: Overrides = NO_OVERRIDES,
) -> Task:
    """The task for an algorithm. Its settings name the learner that was chosen."""
    sites = [site.as_fresh() if settings.fresh else site.without_spent_rows() for site in sites]
    _check_protection(settings, sites, listener.warn)
    learner: Learner = commonest_class  # where nothing is learned
    rivals: dict[str, Learner] = {}
    if overrides.under_test:
        if settings.recalibrate:
            _check_recalibration(overrides.under_test, sites)
            settings = replace(settings, mode=Mode.PERSONALIZED) if len(sites) > 1 else settings
        alignment = _check_under_test(overrides.under_test, sites, settings, listener.warn)
        if not settings.targets and settings.budget is None:
            listener.warn("With no target and no --budget, this uses up every untouched row.")
    else:
        # A user's own estimator may name columns and categories, so it gets them as they are.
        alignment = SchemaAlignment(
            sites, exact=settings.match_case or overrides.learner is not None
        )
        for warning in check_compatible(sites, alignment):
            listener.warn(warning)
        alike = [alignment.site(site) for site in sites]
        name = suitable_learner(settings.learner, alike, listener.warn)
        learner = overrides.learner or make_learner(name, alike, overrides.domain)
        if settings.best and settings.learner is None:
            rivals = able_learners(name, alike)
        settings = replace(settings, learner=name)
    positive = settings.positive and _positive(settings, sites, alignment, overrides, listener.warn)
    run = RunState(
        sites, run_id, settings.budget, listener.observe, alignment, positive, settings.spend
    )
    certifier = Certifier(run, settings.targets, settings.delta)
    rng = generator(settings.seed, "algorithm")
    subgroups = _subgroups(settings, run, overrides.under_test)
    task = Task(run, certifier, learner, settings, rng, listener.announce, rivals, subgroups)
    run.privacy.check(task.noisy_sites)
    for warning in run.privacy.warnings() if task.noisy_sites else ():
        listener.warn(warning)
    return task


def _subgroups(
    settings: Settings, run: RunState, under_test: Predictor | None
) -> tuple[SubgroupColumn, ...]:
    """Where no training rows will tell a column's groups, they must be known now."""
    columns = subgroup_columns(settings.subgroup, run)
    if under_test:
        facts = under_test.facts(run.alignment.key).with_offers(run)
        columns = tuple(column.informed_by(facts, run.alignment) for column in columns)
        for column in columns:
            column.partition(run.alignment)
    return columns


def _check_recalibration(predictor: Predictor, sites: Sequence[Description]) -> None:
    classes = {fold(label) for site in sites for label in site.classes} | set(
        map(fold, predictor.classes)
    )
    models = predictor.by_site.values()
    if len(classes) != 2 or any(len(m.classes) != 2 or isinstance(m.rule, Vote) for m in models):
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
    settings: Settings,
    warn: Callable[[str], None],
) -> SchemaAlignment:
    check_names(sites)
    problems = []
    for site in sites:
        is_new = predictor.mode is Mode.PERSONALIZED and site.name not in predictor.by_site
        if is_new and not settings.recalibrate:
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
        spell = fold if model.caseless else str
        if strange := [c for c in site.classes if spell(c) not in map(spell, model.classes)]:
            untested = set(map(fold, site.classes)).isdisjoint(map(fold, model.classes))
            remedy = " No row is tested there: give the site's labels those names."
            warn(
                f"The model never predicts {listing(map(repr, strange))}, so all such rows at "
                f"{site.name} are mistakes. It knows {listing(map(repr, model.classes))}."
                + (remedy if untested else "")
            )
    if problems:
        raise InputError("\n".join(problems))
    return SchemaAlignment(sites, exact=not all(m.caseless for m in predictor.by_site.values()))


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
    overrides: Overrides,
    warn: Callable[[str], None],
) -> str:
    """The positive class as the sites spell it."""
    classes = {alignment.key(label) for site in sites for label in site.classes}
    if overrides.under_test:
        classes |= {
            alignment.key(c) for m in overrides.under_test.by_site.values() for c in m.classes
        }
    given = settings.positive or ""
    alike = [given] if given in classes else [c for c in classes if fold(c) == fold(given)]
    if len(alike) != 1:
        raise InputError(
            f"No site has the class {given!r}. Set --positive to one of "
            f"{listing(repr(alignment.label(label)) for label in sorted(classes))}."
        )
    loopholes = {target.metric.loophole for target in settings.targets}
    if settings.per_class and len(loopholes) == 1 and not overrides.under_test:
        other = next(m for m in METRICS if m.per_class and m.loophole not in loopholes)
        warn(
            f"A lone per-class target can be met by a model that {min(loopholes)} answers "
            f"{given!r}. Add {flag(other.option)} or --epsilon, to certify that it is useful."
        )
    return alike[0]
