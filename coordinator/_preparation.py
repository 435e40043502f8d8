"""From settings and the sites' descriptions to a task, with every check that needs no row."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from collab_core._algorithms.contract import Outcome, Task
from collab_core._description import Description
from collab_core._errors import InputError, listing
from collab_core._harmony import Harmony
from collab_core._learners import Learner
from collab_core._learners.encoding import commonest_class
from collab_core._models.model import Model
from collab_core._modes import Mode
from collab_core._populations.hard import Domain
from collab_core._roster import check_names, check_roster
from collab_core._seeds import generator
from collab_core._spelling import fold
from collab_core._stats.certifier import Certifier
from collab_core._study import Study
from coordinator._catalogue import choose_learner, suitable_learner
from coordinator._listener import Listener
from coordinator._network import Network
from coordinator._predictor import Predictor
from coordinator._settings import CERTIFY, Settings


@dataclass(frozen=True)
class Method:
    """What a run may be given besides its settings."""

    domain: Domain | None = None  # the finite class of a population from Section 4
    learner: Learner | None = None
    algorithm: Callable[[Task, Network], Outcome] | None = None
    under_test: Predictor | None = None  # to certify, learning nothing
    trained_in: str | None = None  # the run that made it

    def settings_to_certify(self, given: Mapping[str, Any]) -> Settings:
        assert self.under_test is not None
        fixed = {"algorithm": CERTIFY, "mode": self.under_test.mode, "fresh": True, "seed": 0}
        return Settings.from_options(given, **fixed, learner=None, constants=None)


def prepare(
    settings: Settings,
    sites: Sequence[Description],
    run_id: str,
    listener: Listener,
    method: Method,
) -> tuple[Task, Settings]:
    """Also gives the settings with the learner that was chosen."""
    if settings.fresh:
        sites = [site.as_fresh() for site in sites]
    learner: Learner = commonest_class  # where nothing is learned
    if method.under_test:
        harmony = _check_under_test(method.under_test, sites, listener.warn)
    else:
        # A user's own estimator may name columns and categories, so it gets them as they are.
        harmony = Harmony(sites, exact=settings.match_case or method.learner is not None)
        for warning in check_roster(sites, harmony):
            listener.warn(warning)
        alike = [harmony.site(site) for site in sites]
        name = suitable_learner(settings.learner, alike, listener.warn)
        learner = method.learner or choose_learner(name, alike, method.domain)
        settings = replace(settings, learner=name)
    positive = settings.positive and _positive(settings, sites, harmony, method, listener.warn)
    study = Study(sites, run_id, settings.budget, listener.observe, harmony, positive)
    certifier = Certifier(study, settings.targets, settings.delta)
    rng = generator(settings.seed, "algorithm")
    return Task(study, certifier, learner, settings.mode, rng, listener.announce), settings


def models_under_test(predictor: Predictor, study: Study) -> dict[str, Model]:
    return {site: predictor.model_for(site) for site in study.sites}


def _check_under_test(
    predictor: Predictor, sites: Sequence[Description], warn: Callable[[str], None]
) -> Harmony:
    check_names(sites)
    problems = []
    for site in sites:
        if predictor.mode is Mode.PERSONALIZED and site.name not in predictor.by_site:
            problems.append(
                f"{site.name}: the model is personalized, and has none for this site. Leave the "
                "site out, or train a new model with it."
            )
            continue
        model = predictor.model_for(site.name)
        try:
            model.check_columns(site.columns)
        except InputError as error:
            problems.append(f"{site.name}: {error}")
        spell = fold if model.caseless else str
        if strange := [c for c in site.classes if spell(c) not in map(spell, model.classes)]:
            untested = set(map(fold, site.classes)).isdisjoint(map(fold, model.classes))
            warn(
                f"The model never predicts {listing(map(repr, strange))}, so all such rows at "
                f"{site.name} are mistakes. It knows {listing(map(repr, model.classes))}."
                + " No row is tested there: give the site's labels those names."
                * untested
            )
    if problems:
        raise InputError("\n".join(problems))
    return Harmony(sites, exact=not all(m.caseless for m in predictor.by_site.values()))


def _positive(
    settings: Settings,
    sites: Sequence[Description],
    harmony: Harmony,
    method: Method,
    warn: Callable[[str], None],
) -> str:
    """The positive class as the sites spell it."""
    classes = {harmony.key(label) for site in sites for label in site.classes}
    if method.under_test:
        classes |= {harmony.key(c) for m in method.under_test.by_site.values() for c in m.classes}
    given = settings.positive or ""
    alike = [given] if given in classes else [c for c in classes if fold(c) == fold(given)]
    if len(alike) != 1:
        raise InputError(
            f"No site has the class {given!r}. Set --positive to one of "
            f"{listing(repr(harmony.label(label)) for label in sorted(classes))}."
        )
    if settings.per_class and len(settings.targets) == 1 and not method.under_test:
        warn(
            "A lone per-class target is met by a model that always, or never, answers "
            f"{given!r}. Add the other rate's target or --epsilon, to certify that it is useful."
        )
    return alike[0]
