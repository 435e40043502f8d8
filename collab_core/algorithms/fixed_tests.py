"""Tests of a size that is fixed beforehand: the tightest bounds, and unflattered estimates."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from collab_core.algorithms import tuning
from collab_core.algorithms.task import SiteValidation, Task
from collab_core.certify.site_tests import FixedPlan
from collab_core.data.rows import Bools, Floats
from collab_core.learners.groups.training import Fitted, models_of
from collab_core.outcomes.metrics import Confusion, default_metrics
from collab_core.protocol.policy import ShareLevel
from collab_core.protocol.queries import Steps
from collab_core.protocol.statistics.margins import Margins
from collab_core.protocol.usage import Action
from collab_core.run.state import RunState
from collab_core.stats.pooling import auc_interval
from collab_core.stats.validation import Validation, log_odds_edges, validation_of

# The portion of the test rows' privacy allowance for estimates. Higher: truer ones, looser bounds.
_FOR_VALIDATION = 0.6
_TOO_WIDE = 0.5  # an AUC's interval, beyond which the figure would show only the noise
_SURELY_THERE = 2.5  # standard deviations of noise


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
    obstacles = {site: _obstacle(task, site, fitted[site]) for site in sizes}
    validated = {s for s in sizes if run.sites[s].privacy and not obstacles[s]}
    starts = {site: run.frontier(site) for site in sizes}
    plans = {
        site: FixedPlan(fitted[site].model, rows, 1 - _FOR_VALIDATION * (site in validated))
        for site, rows in sizes.items()
    }
    chain = tuning.ATTEMPT_ALPHA_SHARE * certifier.alpha_left if certifier.targets else 0
    yield from certifier.bound_each(
        plans, certifier.alpha_left - chain, default_metrics(run.positive), chain
    )

    spans = {site: range(start, run.frontier(site)) for site, start in starts.items()}
    spans = {site: span for site, span in spans.items() if not obstacles[site]}
    findings = {site: certifier.finding(site, fitted[site].model) for site in spans}
    joint = yield from _validate(run, spans, fitted, {s: f.seen for s, f in findings.items() if f})
    able = {
        s: its
        for s, its in own.items()
        if s in spans and isinstance(its, Fitted) and not _obstacle(task, s, its)
    }
    again = {s: spans[s] for s in able if not isinstance(joint[s], str) and run.queries_left(s) > 1}
    seen_alone = yield from run.score(again, models_of(able))
    alone = yield from _validate(run, again, able, seen_alone)
    why_not = {
        site: its if isinstance(its, str) else "its rows alone gave no model"
        for site, its in own.items()
    }
    return {
        site: SiteValidation(
            obstacles[site] or joint[site], alone.get(site) or why_not.get(site, "")
        )
        for site in run.sites
    }


def _obstacle(task: Task, site: str, fitted: Fitted) -> str:
    run, described, model = task.run, task.run.sites[site], fitted.model
    if described.share is ShareLevel.COUNTS:
        return "it shares only counts"
    if run.outcome.width > 2 and run.positive is None:
        return "there are more than two classes, and no --positive names one"
    if fitted.calibration is None or run.reference not in model.outcome.names:
        return "the model gives no probabilities"
    return ""


def _validate(
    run: RunState,
    spans: Mapping[str, range],
    fitted: Mapping[str, Fitted],
    tested: Mapping[str, Confusion],
) -> Steps[dict[str, Validation | str]]:
    """On rows that have just been `tested`, from each site's histogram of log odds."""
    found: dict[str, Validation | str] = dict.fromkeys(
        spans, "it has no test rows, or no queries left"
    )
    asked = {}
    for site in (site for site, span in spans.items() if span and run.queries_left(site) > 0):
        edges = tuple(log_odds_edges(noisy=bool(run.sites[site].privacy)).tolist())
        margins = Margins(fitted[site].model, run.reference, edges, fitted[site].calibration)
        asked[run.privacy.alone(site, untouched=True)] = margins
    cells = yield from run.ask(asked, spans, _FOR_VALIDATION, action=Action.SCORE)
    counts = {party: asked[party].values(its).reshape(2, -1) for party, its in cells.items()}
    noise = {p: p.scale(m.sensitivity, _FOR_VALIDATION) * m.unit for p, m in asked.items()}
    is_reached = _reached([(counts[party], noise[party]) for party in asked if noise[party]])
    for party, margins in asked.items():
        (site,), its = party.sites, counts[party] * is_reached if noise[party] else counts[party]
        error = tested[site].mistakes / len(spans[site])
        estimate = validation_of(
            its, np.array(margins.edges), len(spans[site]), error, noise[party]
        )
        if estimate and noise[party] and np.ptp(auc_interval(estimate)) > _TOO_WIDE:
            estimate = None
        lack = "its noise outweighs the" if noise[party] else "it has too few"
        found[site] = estimate or f"{lack} test rows of one class"
    return found


def _reached(histograms: Sequence[tuple[Floats, float]]) -> Bools:
    """The bins between the first and the last that surely hold rows. The others are only noise."""
    rows = np.atleast_1d(np.sum([counts.sum(axis=0) for counts, _ in histograms], axis=0))
    is_sure = rows > _SURELY_THERE * math.sqrt(2 * sum(noise**2 for _, noise in histograms))
    return np.asarray((is_sure.cumsum() > 0) & (is_sure[::-1].cumsum()[::-1] > 0))
