"""Tests of a size that is fixed beforehand: the tightest bounds, and unflattered estimates."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from collab_core.algorithms import tuning
from collab_core.algorithms.profiling import profiled
from collab_core.algorithms.task import SiteValidation, Task
from collab_core.certify.site_tests import FixedPlan
from collab_core.data.rows import Bools, Floats
from collab_core.learners.groups.training import Fitted, models_of
from collab_core.outcomes.classes import Classes
from collab_core.outcomes.metrics import Confusion, default_metrics
from collab_core.outcomes.numbers import Intervals, widenings
from collab_core.protocol.policy import ShareLevel
from collab_core.protocol.queries import Steps
from collab_core.protocol.statistics.margins import Margins
from collab_core.protocol.usage import Action
from collab_core.run.state import RunState
from collab_core.stats.pooling import auc_interval
from collab_core.stats.validation import RiskHistogram, Validation, log_odds_edges, validation_of

# The portion of the test rows' privacy allowance for estimates. Higher: truer ones, looser bounds.
_FOR_VALIDATION, _FOR_VALIDATING_INTERVALS = 0.6, 0.3
_TOO_WIDE = 0.5  # an AUC's interval, beyond which the figure would show only the noise
_SURELY_THERE = 2.5  # standard deviations of noise
# The riskiest rows are few, and matter most. Higher: less of their loss in the AUC, and more noise.
_TAIL_BINS = 2
_NO_ROWS = "it has no test rows, or no queries left"


def even_shares(run: RunState, available: Mapping[str, int], budget: int) -> dict[str, int]:
    """Divides a budget evenly among the sites. What small ones cannot use goes to the others."""
    shares = {}
    for i, site in enumerate(sorted(available, key=available.__getitem__)):
        shares[site] = run.whole_blocks(site, min(available[site], budget // (len(available) - i)))
        budget -= shares[site]
    return {site: shares[site] for site in available}


def bound_and_validate(
    task: Task,
    fitted: Mapping[str, Fitted],
    sizes: Mapping[str, int],
    own: Mapping[str, Fitted | str],
) -> Steps[dict[str, SiteValidation]]:
    """Bounds each site's rates on so many rows, and estimates its model's quality from them.

    Any targets are tried as a chain, in the order of `sizes`.
    `own` has each site's model from its rows alone, or why there is none.
    """
    run, certifier = task.run, task.certifier
    starts = {site: run.test_frontier(site) for site in sizes}
    plans = {
        site: FixedPlan(fitted[site].model, rows, _portion_to_test(task, site, fitted[site]))
        for site, rows in sizes.items()
    }
    chain = tuning.ATTEMPT_ALPHA_SHARE * certifier.alpha_left if certifier.targets else 0
    metrics = default_metrics(run.positive, task.targets)
    yield from certifier.bound_each(plans, certifier.alpha_left - chain, metrics, chain)

    spans = {site: range(start, run.test_frontier(site)) for site, start in starts.items()}
    findings = {site: certifier.finding(site, fitted[site].model) for site in spans}
    tested = {site: finding.seen for site, finding in findings.items() if finding}
    return (yield from _validate(task, fitted, spans, tested, own, untouched=True))


def narrow_and_validate(
    task: Task,
    fitted: Mapping[str, Fitted],
    sizes: Mapping[str, int],
    own: Mapping[str, Fitted | str],
) -> Steps[tuple[dict[str, Fitted], dict[str, SiteValidation]]]:
    """The same for intervals, which it also makes as narrow as those rows can certify."""
    run = task.run
    starts = {site: run.test_frontier(site) for site in sizes}
    plans = {
        site: FixedPlan(fitted[site].model, rows, _portion_to_test(task, site, fitted[site]))
        for site, rows in sizes.items()
    }
    steps = widenings(noisy=any(site.privacy for site in run.sites.values()))
    is_shared = len({its.model.sha256 for its in fitted.values()}) == 1 and not task.personalized
    models = yield from task.certifier.certify_narrowest(plans, steps, together=is_shared)
    fitted = {site: replace(its, model=models[site]) for site, its in fitted.items()}
    spans = {site: range(start, run.test_frontier(site)) for site, start in starts.items()}
    return fitted, (yield from _validate(task, fitted, spans, {}, own, untouched=True))


def score_and_validate(
    task: Task,
    fitted: Mapping[str, Fitted],
    spans: Mapping[str, range],
    own: Mapping[str, Fitted | str],
) -> Steps[tuple[dict[str, Confusion], dict[str, SiteValidation]]]:
    """The same estimates with no bounds, from rows that need not be untouched."""
    run = task.run
    asked = yield from run.labelled({s: its for s, its in spans.items() if run.queries_left(s) > 0})
    portions = {site: _portion_to_test(task, site, fitted[site]) for site in asked}
    seen = yield from run.score(asked, models_of(fitted), portions=portions)
    seen = {site: its.possible() for site, its in seen.items()}
    spans = {site: asked.get(site, range(0)) for site in run.sites}
    return seen, (yield from _validate(task, fitted, spans, seen, own, untouched=False))


def _portion_to_test(task: Task, site: str, fitted: Fitted) -> float:
    is_shared = task.run.sites[site].privacy and not obstacle_to_validating(task, site, fitted)
    return 1 - _for_validation(task.run) if is_shared else 1


def _for_validation(run: RunState) -> float:
    return _FOR_VALIDATING_INTERVALS if isinstance(run.outcome, Intervals) else _FOR_VALIDATION


def _validate(
    task: Task,
    fitted: Mapping[str, Fitted],
    spans: Mapping[str, range],
    tested: Mapping[str, Confusion],
    own: Mapping[str, Fitted | str],
    *,
    untouched: bool,
) -> Steps[dict[str, SiteValidation]]:
    run, obstacles = (
        task.run,
        {site: obstacle_to_validating(task, site, fitted[site]) for site in spans},
    )
    spans = {site: span for site, span in spans.items() if not obstacles[site]}
    if type(run.outcome) is not Classes:
        found = yield from profiled(
            run, spans, fitted, own, _for_validation(run), untouched=untouched
        )
        return {s: found.get(s) or SiteValidation(obstacles[s] or _NO_ROWS) for s in run.sites}
    histograms = yield from _histograms(run, spans, fitted, tested, untouched=untouched)
    joint = {site: shown_estimate(histograms.get(site)) for site in spans}
    able = {
        s: its
        for s, its in own.items()
        if s in spans and isinstance(its, Fitted) and not obstacle_to_validating(task, s, its)
    }
    again = {s: spans[s] for s in able if not isinstance(joint[s], str) and run.queries_left(s) > 1}
    seen_alone = yield from run.score(again, models_of(able))
    counted_alone = yield from _histograms(run, again, able, seen_alone, untouched=untouched)
    alone = {site: shown_estimate(counted_alone.get(site)) for site in again}
    why_not = {
        site: its if isinstance(its, str) else "its rows alone gave no model"
        for site, its in own.items()
    }
    return {
        site: SiteValidation(
            obstacles[site] or joint[site],
            alone.get(site) or why_not.get(site, ""),
            histograms.get(site),
        )
        for site in run.sites
    }


def obstacle_to_validating(task: Task, site: str, fitted: Fitted) -> str:
    run, described, model = task.run, task.run.sites[site], fitted.model
    if described.share is ShareLevel.COUNTS:
        return "it shares only counts"
    if type(run.outcome) is not Classes:
        return ""
    if run.outcome.width > 2 and run.positive is None:
        return "there are more than two classes, and no --positive names one"
    if fitted.calibration is None or run.reference not in model.outcome.names:
        return "the model gives no probabilities"
    return ""


def shown_estimate(histogram: RiskHistogram | None) -> Validation | str:
    if histogram is None:
        return _NO_ROWS
    estimate, is_noisy = validation_of(histogram), histogram.noise.any()
    if estimate and not (is_noisy and np.ptp(auc_interval(estimate)) > _TOO_WIDE):
        return estimate
    return f"{'its noise outweighs the' if is_noisy else 'it has too few'} test rows of one class"


def _histograms(
    run: RunState,
    spans: Mapping[str, range],
    fitted: Mapping[str, Fitted],
    tested: Mapping[str, Confusion],
    *,
    untouched: bool,
) -> Steps[dict[str, RiskHistogram]]:
    """Of each site's log odds, on rows that have just been `tested`."""
    asked, found = {}, {}
    for site in (site for site, span in spans.items() if span and run.queries_left(site) > 0):
        edges = tuple(log_odds_edges(noisy=bool(run.sites[site].privacy)).tolist())
        margins = Margins(fitted[site].model, run.reference, edges, fitted[site].calibration)
        asked[run.privacy.alone(site, untouched=untouched)] = margins
    cells = yield from run.ask(asked, spans, _FOR_VALIDATION, action=Action.SCORE)
    counts = {party: asked[party].values(its).reshape(2, -1) for party, its in cells.items()}
    noise = {p: p.scale(m.sensitivity, _FOR_VALIDATION) * m.unit for p, m in asked.items()}
    is_reached = reached_bins([(counts[party], noise[party]) for party in asked if noise[party]])
    for party, margins in asked.items():
        (site,), its = party.sites, counts[party] * is_reached if noise[party] else counts[party]
        error = tested[site].mistakes / len(spans[site])
        found[site] = RiskHistogram.of(
            its, np.array(margins.edges), len(spans[site]), error, noise[party]
        )
    return found


def reached_bins(histograms: Sequence[tuple[Floats, float]]) -> Bools:
    """The bins that surely hold rows, and some either side. The others are only noise."""
    rows = np.atleast_1d(np.sum([counts.sum(axis=0) for counts, _ in histograms], axis=0))
    is_sure = rows > _SURELY_THERE * math.sqrt(2 * sum(noise**2 for _, noise in histograms))
    sure, places = np.flatnonzero(is_sure), np.arange(len(rows))
    first, last = sure.min(initial=len(rows) + _TAIL_BINS), sure.max(initial=-1 - _TAIL_BINS)
    return np.asarray((first - _TAIL_BINS <= places) & (places <= last + _TAIL_BINS))
