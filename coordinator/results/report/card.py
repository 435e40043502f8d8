"""The facts of the model card: what the model is, and what left each site to make it."""

from collab_core.data.traits import Caveat
from collab_core.models.model import Model, Opaque, Vote
from collab_core.models.rules import Trees
from collab_core.protocol.policy import Share
from collab_core.protocol.promises import what_is_proved, what_is_recoverable, what_leaves
from coordinator.results.predictor import Predictor
from coordinator.results.result import Result


def kinds_of_model(predictor: Predictor) -> list[str]:
    """Personalized models need not all be of one kind."""
    return sorted({_kind(model) for model in predictor.by_site.values()})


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


def disclosures(result: Result) -> dict[tuple[str, str, str], list[str]]:
    """The sites, by what left them, what can be recovered from that, and what is proved."""
    groups: dict[tuple[str, str, str], list[str]] = {}
    for site in result.sites:
        if site.share:
            # A site that lent nothing has sent what a site that shares counts would.
            share, drafted = (
                site.share if site.bill.train else Share.COUNTS,
                Caveat.DRAFTED in site.caveats,
            )
            left = what_leaves(share, site.privacy)
            leaks = site.leaks_rows and share.sums
            recoverable = what_is_recoverable(share, site.privacy, leaks_rows=leaks)
            key = (
                left[0].upper() + left[1:],
                recoverable,
                what_is_proved(site.privacy, drafted=drafted, on_demand=site.labels is not None),
            )
            groups.setdefault(key, []).append(site.name)
    return groups
