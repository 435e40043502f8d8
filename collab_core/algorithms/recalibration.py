"""Fitting a saved model's offset and threshold to each site, from a histogram of its margins."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from collab_core.algorithms.task import Task
from collab_core.base.errors import InputError, listing
from collab_core.learners.groups.summed_group import SummedGroup, margins_of, table_of
from collab_core.learners.groups.training import Fitted
from collab_core.models.model import Model
from collab_core.outcomes.classes import Classes
from collab_core.outcomes.metrics import Confusion
from collab_core.outcomes.thresholds import FEW_SHIFTS, SHIFTS
from collab_core.protocol.queries import Steps
from collab_core.protocol.statistics.margins import Margins
from collab_core.protocol.statistics.profile import Profile
from collab_core.protocol.usage import Action
from collab_core.run.privacy import Party
from collab_core.run.state import RunState
from collab_core.run.totals import Total

# The share of a site's untouched rows that are fitted to, and the most. Higher: a surer threshold,
# and a shorter test.
_SHARE, _MOST_ROWS = 0.3, 3_000
# The portion of those rows' privacy allowance that a coarse look takes. Higher: it is surer, and
# the fit itself is noisier.
_FIRST_LOOK = 0.25
_FAR_EDGES = tuple(SHIFTS[::6].tolist())


def recalibrated(task: Task, models: Mapping[str, Model]) -> Steps[dict[str, Fitted]]:
    """Fits each model to rows that it was not trained on: untouched ones, or a monitor's."""
    run, spans = task.run, {}
    budget = _SHARE * run.budget_left / len(models)
    for site in models:
        rows = min(_SHARE * run.fresh_rows(site), _MOST_ROWS, budget)
        spare = min(run.spare_rows(site), _MOST_ROWS, budget)
        start = 0 if spare >= rows else run.test_frontier(site)
        spans[site] = range(start, start + run.whole_blocks(site, max(rows, spare)))
    if empty := [site for site, span in spans.items() if not span]:
        raise InputError(
            f"There are too few untouched rows, or too small a --budget, to recalibrate at "
            f"{listing(empty)}. Serve more rows, or leave out --recalibrate."
        )
    spans = yield from run.labelled(spans)
    may_be_far = [s for s in spans if run.sites[s].privacy and type(models[s].outcome) is Classes]
    models = {**models, **(yield from _within_reach(run, models, spans, may_be_far))}
    asked = {
        _party(run, site, span): _histogram(
            models[site], run.reference, noisy=bool(run.sites[site].privacy)
        )
        for site, span in spans.items()
    }
    fitted = {site: Fitted(model) for site, model in models.items()}
    portion = 1 - _FIRST_LOOK * bool(may_be_far)
    for party, cells in (yield from run.ask(asked, spans, portion, action=Action.SCORE)).items():
        (site,), histogram = party.sites, asked[party]
        total = Total(histogram.values(cells), 0, len(spans[site]))
        model = models[site]
        if isinstance(histogram, Profile):
            model, histogram = _with_offset(histogram, total)
        if isinstance(model.outcome, Classes):
            group = SummedGroup(
                task, {site: len(spans[site])}, model, {site: table_of(histogram, total)}
            )
            fitted[site] = group.fitted_for(site)
        else:
            fitted[site] = Fitted(model)
    return fitted


def _party(run: RunState, site: str, span: range) -> Party:
    return run.privacy.alone(site, untouched=span.start >= run.sites[site].spare)


def _within_reach(
    run: RunState, models: Mapping[str, Model], spans: Mapping[str, range], sites: Sequence[str]
) -> Steps[dict[str, Model]]:
    """A noisy histogram has few edges, and a sharp model may have drifted beyond them all.

    So a coarse look comes first. Such a model is moved until it calls as many rows positive as are.
    """
    asked = {
        _party(run, site, spans[site]): Margins(models[site], run.reference, _FAR_EDGES)
        for site in sites
    }
    moved = {}
    for party, cells in (
        yield from run.ask(asked, spans, _FIRST_LOOK, action=Action.SCORE)
    ).items():
        (site,), margins = party.sites, asked[party]
        seen = Confusion.of(table_of(margins, Total(margins.values(cells), 0, len(spans[site]))).T)
        surplus = np.abs(np.subtract(seen.false_alarms, seen.misses))
        shift = min(SHIFTS[surplus == surplus.min()], key=abs)
        if abs(shift) > FEW_SHIFTS[-1] / 2:
            is_positive = np.array(models[site].outcome.names) == run.reference
            moved[site] = models[site].shifted(shift * is_positive)
    return moved


def _histogram(model: Model, positive: str, *, noisy: bool) -> Margins | Profile:
    if isinstance(model.outcome, Classes):
        return margins_of(model, positive, noisy=noisy)
    return replace(Profile.of(model, noisy=noisy), edges=np.zeros(0))


def _with_offset(profile: Profile, total: Total) -> tuple[Model, Profile]:
    """The model that is right on average, and the profile that it would have had."""
    outcome = profile.model.outcome
    offset = outcome.offset(profile.table(total.values), profile.edges, profile.cuts)
    model = profile.model.shifted(offset * np.eye(outcome.width)[outcome.main_score])
    return model, replace(profile, model=model, edges=profile.edges + offset)
