"""The facts of the model card: what the model is, and what left each site to make it."""

import json

from collab_core.models.model import Model, Opaque, Vote
from collab_core.models.rules import Trees
from collab_core.outcomes.events import Events
from collab_core.outcomes.numbers import Numbers
from collab_core.protocol.policy import ShareLevel
from collab_core.protocol.promises import (
    LABELS_NOT_COVERED,
    ONLY_SINCE,
    the_promise,
    what_is_recoverable,
    what_leaves,
)
from coordinator.options.settings import Settings
from coordinator.predict.predictor import Predictor
from coordinator.results.result import RunResult, SiteResult


def kinds_of_model(predictor: Predictor) -> list[str]:
    """Personalized models need not all be of one kind."""
    return sorted({_kind(model) for model in predictor.by_site.values()})


def what_is_predicted(result: RunResult) -> str | None:
    outcome = result.predictor and result.predictor.outcome
    if isinstance(outcome, Events):
        return (
            f"The risk that {result.label!r} is {outcome.names[-1]!r} by time {outcome.horizon:g}, "
            f"from hazards in {len(outcome.times)} interval(s) that are taken to be proportional."
        )
    if isinstance(outcome, Numbers):
        return f"{result.label!r}: {outcome.words}."
    if outcome and outcome.width > 2:
        return f"Which of {outcome.width} classes {result.label!r} is."
    return f"Whether {result.label!r} is {result.reference!r}." if outcome else None


def options_given(result: RunResult) -> str:
    """Those that differ from their defaults, for a run that no command made."""
    values = vars(result.settings)
    given = (
        f"{name}={json.dumps(values[name], ensure_ascii=False)}"
        for name, option in Settings.options().items()
        if values[name] != option.default and values[name] != {} and name != "fresh"
    )
    return ", ".join(given)


def _kind(model: Model) -> str:
    if isinstance(model.rule, Opaque):
        return "the user's own estimator"
    if isinstance(model.rule, Vote):
        return "a majority vote of several models"
    if not model.columns:
        return "a constant answer"
    if isinstance(model.rule, Trees):
        return "a decision tree" if len(model.rule.roots) == 1 else "a sum of decision trees"
    return "a linear model with splines" if model.encoder.hinges else "a linear model"


def disclosures(result: RunResult) -> dict[tuple[str, str, str], list[str]]:
    """The sites, by what left them, what can be recovered from that, and what is proved."""
    groups: dict[tuple[str, str, str], list[str]] = {}
    for site in result.sites:
        if site.share:
            # A site that was not trained on has sent what a site that shares counts would.
            share, noisy = site.share if site.bill.train else ShareLevel.COUNTS, bool(site.privacy)
            left = what_leaves(share, noisy=noisy)
            if site.share is ShareLevel.ROWS and not site.bill.train:
                left = "no row was sent, only exact counts of a model's mistakes."
            if site.peers and site.bill.train:
                left += " Sums shared with peers were masked: only their totals could be read."
            if site.labels and not noisy:
                left += " Counts of labels left too, and may be by how sure the model was of a row."
            recoverable = what_is_recoverable(share, noisy=noisy)
            key = left[0].upper() + left[1:], recoverable, _what_is_proved(site, result.simulated)
            groups.setdefault(key, []).append(site.name)
    return groups


def _what_is_proved(site: SiteResult, simulated: bool) -> str:
    if site.privacy is None:
        return "Nothing: there was no noise."
    if simulated:
        return (
            f"Nothing: the noise was for dp-epsilon {site.privacy.dp_epsilon:g}, but a "
            "simulation's follows from its seed."
        )
    sentences = [the_promise(site.privacy.dp_epsilon, site.privacy.dp_delta)]
    if site.peers:
        sentences.append("That assumes that as many peers are honest as the owner counted on.")
    if site.privacy.partial:
        sentences.append(f"But {ONLY_SINCE}")
    if site.labels is not None:
        sentences.append(LABELS_NOT_COVERED)
    return " ".join(sentences)
