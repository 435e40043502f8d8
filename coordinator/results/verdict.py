"""What a result claims, in words, and what its validations estimate."""

from collections.abc import Iterator, Sequence
from decimal import Decimal

from collab_core.algorithms.other_rows import NEGLIGIBLE
from collab_core.base.errors import WaitingError, listing
from collab_core.outcomes.metrics import Target
from coordinator.results import amounts, course, travel
from coordinator.results.estimates import NOT_VALIDATED
from coordinator.results.numerals import percent
from coordinator.results.result import RunResult


def verdict(result: RunResult) -> str:
    details = () if result.failure else (*amounts.meaning(result), *course.about_rows(result))
    return "\n".join([_claim(result), *details])


def _claim(result: RunResult) -> str:
    settings, count = result.settings, len(result.sites)
    if isinstance(result.failure, WaitingError):
        return "Not certified yet: the run is waiting for labels."
    if result.failure:
        so_far = (
            " The model is its latest, and nothing is claimed of it." if result.predictor else ""
        )
        return f"Not certified: the run could not finish.{so_far}"
    if settings.draft:
        return (
            "This is a draft: nothing is certified, and every figure is an estimate. To sign it "
            "off, give its folder to `collab-pac certify`."
        )
    confidence = f"With {percent(1 - Decimal(str(settings.delta)))} confidence"
    if result.by_theorem:
        confidence = f"By theorem, which assumes the paper's model, w{confidence[1:]}"
    kind = "synthetic site" if result.synthetic else "site"
    rates = _joined([metric.words for metric in result.limits])
    new = _new_cases(result)
    if result.subgroups:
        new += f", overall and within each of {len(result.subgroups)} subgroups"
        if not all(result.holds_in(s, g) for g in result.subgroups for s in result.claiming(g)):
            new += " that has a bound there"
    unclaimed = _unclaimed(result)
    bounds = f"{confidence}, each bound in the table holds for that site's {rates} on {new}."
    if failed := [site.name for site in result.sites if not site.status.is_success]:
        shortfall = f"Not certified at {len(failed)} of {count} {kind}s: {listing(failed, 20)}."
        return f"{shortfall}\n{bounds}{unclaimed}"
    if not settings.targets:
        return (
            f"No target was set, so the model is only bounded. {bounds}{unclaimed}{_aims(result)}"
        )
    claim = _in_words(settings.targets)
    cases = f" The positive class is {settings.positive!r}." if settings.per_class else ""
    cases += unclaimed
    if settings.personalized and count > 1:
        models = f"each of the {count} {kind}s' models"
        return f"{confidence}, {models} has {claim} at its site, on {new}.{cases}"
    where = f"at each of the {count} {kind}s" if count > 1 else f"at this {kind}"
    return f"{confidence}, the model has {claim} {where}, on {new}.{cases}"


def _in_words(targets: Sequence[Target]) -> str:
    return _joined([f"{its.metric.words} at most {percent(its.limit)}" for its in targets])


def _unclaimed(result: RunResult) -> str:
    by_subgroup: dict[str, list[str]] = {}
    for site in (site for site in result.sites if site.status.is_success):
        for subgroup in sorted(site.unclaimed):
            by_subgroup.setdefault(subgroup, []).append(site.name)
    parts = [
        repr(name) + ("" if len(sites) == len(result.sites) else f" at {listing(sites)}")
        for name, sites in by_subgroup.items()
    ]
    why = f"which were shown to be under {percent(NEGLIGIBLE)} of a site"
    return f" Unclaimed are the rows in {'; '.join(parts)}, {why}." if parts else ""


def _aims(result: RunResult) -> str:
    if not result.aims:
        return ""
    unmet = [s.name for s in result.sites if not all(result.meets(s, aim) for aim in result.aims)]
    where = (
        f"do not show that this is met at {listing(unmet, 20)}"
        if unmet
        else "show that this is met"
    )
    return f"\nThe model was made for {_in_words(result.aims)}. The bounds {where}."


def _joined(phrases: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(phrases[:-1]), *phrases[-1:]]))


def _new_cases(result: RunResult) -> str:
    """What the claim is about."""
    by_person = [site.name for site in result.sites if site.by_person]
    origin = "" if result.synthetic else " from the population that the site's table was drawn from"
    if any(site.test_days or site.arrived_since for site in result.sites):
        origin = " from the population of the rows that are named below"
    if len(by_person) == len(result.sites):
        return f"one random row of a new person{origin}"
    if by_person:
        return f"new rows{origin} (at {listing(by_person)}, one random row of a new person)"
    return f"new rows{origin}"


def validation(result: RunResult) -> Iterator[str]:
    """What the sites' validations say together, and why any is lacking."""
    if found := result.validation:
        figures, (low, high) = found.figures, found.auc_interval
        spread = (
            "" if found.auc_spread is None else f", spread between sites {found.auc_spread:.3f}"
        )
        slope = "" if figures.slope is None else f", calibration slope {figures.slope:.2f}"
        yield (
            f"Estimates, not guarantees, for {result.reference!r} on {figures.rows:,} test rows: "
            f"AUC {figures.auc:.3f} (95% interval {low:.3f} to {high:.3f}{spread}), Brier score "
            f"{figures.brier:.3f}, observed rate {figures.observed_rate:.3f} against "
            f"{figures.mean_predicted:.3f} predicted{slope}."
            + (" With so few sites, that interval is wide." if 1 < len(result.sites) < 5 else "")
            + ("" if result.settings.positive else " For another class, give --positive.")
        )
    yield from amounts.estimated(result)
    yield from travel.left_out(result)
    lacking: dict[str, list[str]] = {}
    for site in result.sites:
        if isinstance(site.validation.joint, str) and site.validation != NOT_VALIDATED:
            lacking.setdefault(site.validation.joint, []).append(site.name)
    for reason, sites in lacking.items():
        yield f"No validation at {listing(sites)}: {reason}."
