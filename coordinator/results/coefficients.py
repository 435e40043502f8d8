"""A run's coefficients by name: the lines of coefficients.csv, and what must be said of them."""

from collections.abc import Iterator

from collab_core.base.errors import listing
from collab_core.base.spelling import fold
from collab_core.data.site_input import SITE
from collab_core.learners.logistic.coefficients import INTERCEPT, Coefficients, Estimate, Flaw
from collab_core.models.encoder import CategoryInput
from collab_core.outcomes.numbers import Numbers
from coordinator.results.result import RunResult

COEFFICIENTS_FILE = "coefficients.csv"
HEADER = ("term", "estimate", "std_error", "lower", "upper")
SITE_TERM, OTHERS = "site", "(missing or rare)"


def levels_of(category: CategoryInput, found: Coefficients) -> list[str]:
    """A group's fit may keep the terms of sites that have parted from it."""
    return [its for its in category.levels if category.column != SITE or its in found.sites]


def baseline_of(category: CategoryInput, found: Coefficients) -> str:
    """The level that was chosen if the fit has it, or else its first in the alphabet."""
    chosen, levels = found.baselines.get(category.column), levels_of(category, found)
    return chosen if chosen and chosen in levels else min(levels or category.levels, key=fold)


def terms_of(result: RunResult) -> dict[str, Estimate]:
    """The intercept is for a row with every number at 0, and every category at its baseline."""
    if (found := result.coefficients) is None:
        return {}
    encoder, changes, usual = found.encoder, {}, {INTERCEPT: 1.0}
    places = {name: place for place, name in enumerate(encoder.names)}
    for (column, what), place in places.items():
        if not what.startswith("="):
            changes[f"{column} {what}".strip()] = {place: 1.0}
    for category in sorted(encoder.categories, key=lambda its: its.column == SITE):
        column, baseline = category.column, baseline_of(category, found)
        name, first = SITE_TERM if column == SITE else column, places[column, f"= {baseline}"]
        usual[first] = 1.0
        for level in (level for level in levels_of(category, found) if level != baseline):
            changes[f"{name}={level}"] = {places[column, f"= {level}"]: 1.0, first: -1.0}
        if column in found.with_others:
            changes[f"{name}={OTHERS}"] = {first: -1.0}
    has_intercept = not result.settings.horizon  # an event has a baseline curve in its place
    changes = ({"(intercept)": usual} if has_intercept else {}) | changes
    return {name: found.along(change) for name, change in changes.items()}


def lines_of(result: RunResult) -> list[tuple[str | float | None, ...]]:
    lines: list[tuple[str | float | None, ...]] = []
    for name, its in terms_of(result).items():
        figures = [its.value, its.error, *(its.interval or (None, None))]
        is_blank = its.flaw is Flaw.ALIASED
        lines.append(
            (name, *(None if x is None or is_blank else float(f"{x:.8g}") for x in figures))
        )
    return lines


def meaning(result: RunResult) -> str:
    if result.predictor and isinstance(result.predictor.outcome, Numbers):
        return f"{COEFFICIENTS_FILE} has differences in {result.label!r}."
    kind = "hazard" if result.settings.horizon else "odds"
    return f"{COEFFICIENTS_FILE} has log {kind} ratios for {result.reference!r}."


def method(result: RunResult) -> Iterator[str]:
    """How they were estimated."""
    if (found := result.coefficients) is None:
        return
    if found.penalty:
        yield (
            f"The coefficients and their intervals are those of a penalised fit (--penalty "
            f"{found.penalty:.3g}), which pulls them toward no effect. For the plain maximum "
            "likelihood, give --penalty 0."
        )
    else:
        yield "The coefficients are those of a fit with no penalty."
    if found.is_noisy:
        yield (
            "Their standard errors include the noise. The model itself is shrunk further, which "
            "predicts better."
        )
    if found.covariance is None:
        yield "There are no intervals: effects this strong do not settle in a fit under noise."
    if result.predictor and isinstance(result.predictor.outcome, Numbers):
        yield "The intervals assume that the label scatters alike about every prediction."
    if found.is_weighted:
        yield "Sites lent unequal shares of their rows, so each is weighted by its table's size."
    if SITE in found.encoder.columns:
        yield "Each site has an intercept, fitted jointly with slopes that are common to them."
    elif len(found.sites) > 1:
        yield "The sites share one intercept, so a column that differs by site may stand in for it."
    if left := [s.name for s in result.sites if s.bill.train and s.name not in found.sites]:
        yield f"They leave out {listing(left)}, whose rows called for another model."


def flaws(result: RunResult) -> Iterator[str]:
    if (found := result.coefficients) is None:
        return
    terms = terms_of(result)
    if separating := [repr(n) for n, its in terms.items() if its.flaw is Flaw.SEPARATES]:
        which = "The inputs together separate" if len(separating) == len(terms) else ""
        yield (
            f"{which or f'{listing(separating)} separate(s)'} the classes in the training rows, so "
            "no plain estimate exists, and such an interval means nothing. Join rare categories, "
            "--drop the column, or report a penalised fit."
        )
    if aliased := [repr(name) for name, its in terms.items() if its.flaw is Flaw.ALIASED]:
        yield f"{listing(aliased)} cannot be told from other terms, and so have no coefficient."
    if hidden := [repr(name) for name, its in terms.items() if its.flaw is Flaw.HIDDEN]:
        yield (
            "Noise hides the intercepts of small sites, so these may still be confounded by site, "
            f"and have no interval: {listing(hidden)}. More rows, or a higher --spend, would help."
        )
    for category in found.encoder.categories:
        chosen, used = found.baselines.get(category.column), baseline_of(category, found)
        if chosen not in (None, used):
            yield f"In {category.column!r}, {chosen!r} is too rare, so {used!r} is the baseline."
