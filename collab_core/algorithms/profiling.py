"""Estimates for a number or an event, from a profile of each site's test rows."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from collab_core.algorithms.task import SiteValidation
from collab_core.data.rows import Floats
from collab_core.learners.groups.training import Fitted
from collab_core.outcomes.calibration import cumulative_hazards
from collab_core.outcomes.events import Events, middle_scores
from collab_core.outcomes.numbers import Intervals, Numbers
from collab_core.protocol.queries import Steps
from collab_core.protocol.statistics.profile import Profile
from collab_core.protocol.usage import Action
from collab_core.run.state import RunState
from collab_core.run.totals import Total
from collab_core.stats.agreement import Agreement
from collab_core.stats.survival import Survival

_FOR_WIDTHS = 0.15  # of the portion for estimates. Higher: a truer mean width, and noisier errors.


def profiled(
    run: RunState,
    spans: Mapping[str, range],
    fitted: Mapping[str, Fitted],
    own: Mapping[str, Fitted | str],
    portion: float,
    *,
    untouched: bool,
) -> Steps[dict[str, SiteValidation]]:
    """All the sites and models get the same bins, so that their counts can be added."""
    spans = {site: span for site, span in spans.items() if span and run.queries_left(site) > 2}
    noisy, like = any(run.sites[site].privacy for site in spans), fitted[min(fitted)]
    bins = Profile.of(like.model, noisy=noisy)

    def counted(profiles: Mapping[str, Profile], part: float) -> Steps[dict[str, Total]]:
        asked = {run.privacy.alone(s, untouched=untouched): its for s, its in profiles.items()}
        cells = yield from run.ask(asked, spans, part, action=Action.SCORE)
        return {
            party.sites[0]: Total(
                its.values(cells[party]),
                party.scale(its.sensitivity, part) * its.unit,
                len(spans[party.sites[0]]),
            )
            for party, its in asked.items()
        }

    widths = {}
    if isinstance(run.outcome, Intervals):
        of_widths = {site: _of_widths(fitted[site], noisy=noisy) for site in spans}
        for site, total in (yield from counted(of_widths, _FOR_WIDTHS * portion)).items():
            widths[site] = _mean_width(of_widths[site], total)
        portion *= 1 - _FOR_WIDTHS
    alone = {s: its for s, its in own.items() if s in spans and isinstance(its, Fitted)}
    joint = yield from counted({s: with_bins(fitted[s], bins) for s in spans}, portion)
    by_itself = yield from counted({s: with_bins(its, bins) for s, its in alone.items()}, portion)
    return {
        site: SiteValidation(
            profile_estimate(bins, total, widths.get(site)),
            profile_estimate(bins, by_itself[site]) if site in alone else str(own.get(site, "")),
        )
        for site, total in joint.items()
    }


def with_bins(fitted: Fitted, bins: Profile) -> Profile:
    """With the edges in this model's own scores."""
    theirs, ours = bins.model.outcome, fitted.model.outcome
    edges = bins.edges
    if isinstance(theirs, Numbers) and isinstance(ours, Numbers):
        edges = (theirs.centre + theirs.unit * edges - ours.centre) / ours.unit
    elif calibration := fitted.calibration:  # which undoes any move of its threshold
        edges = (edges - np.diff(calibration.offsets)) / calibration.slope
    return replace(bins, model=fitted.model, edges=edges)


def profile_estimate(
    bins: Profile, total: Total, width: float | None = None
) -> Agreement | Survival:
    outcome, rows = bins.model.outcome, round(total.rows)
    if isinstance(outcome, Numbers):
        edges = outcome.values(bins.edges[:, None])
        return Agreement(bins.table(total.values), bins.cuts, edges, rows, total.noise, width)
    assert isinstance(outcome, Events)
    times = np.append(bins.cuts, outcome.horizon)
    hazards = cumulative_hazards(np.outer(middle_scores(bins.edges), [0, 1]))
    return Survival(
        bins.table(total.values), hazards, times, outcome.built_up(times), rows, total.noise
    )


def _of_widths(fitted: Fitted, *, noisy: bool) -> Profile:
    usual = float(getattr(fitted.model.rule, "bias", [0.0])[-1]) if noisy else 0.0
    edges = usual + (np.linspace(-1.2, 0.9, 8) if noisy else np.linspace(-12, 12, 241))
    return Profile(fitted.model, edges, np.zeros(0), score=1)


def _mean_width(profile: Profile, total: Total) -> float:
    outcome = profile.model.outcome
    assert isinstance(outcome, Intervals)
    widths: Floats = 2 * outcome.halves(np.outer(middle_scores(profile.edges), [0, 1]))
    counts = total.values.ravel()
    return float(np.clip(widths @ counts / max(1, counts.sum()), widths[0], widths[-1]))
