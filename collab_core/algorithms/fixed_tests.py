"""Tests of a size that is fixed beforehand: the tightest bounds, and unflattered estimates."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import expit

from collab_core.algorithms.steering import tuning
from collab_core.algorithms.task import Fitted, SiteValidation, Task
from collab_core.certify.site_tests import FixedPlan
from collab_core.data.rows import MISSING_CODE, Ints
from collab_core.protocol.metrics import default_metrics
from collab_core.protocol.policy import Share
from collab_core.protocol.queries import Steps
from collab_core.protocol.sums.noisy import NoisyMargins
from collab_core.protocol.sums.query import SumQuery
from collab_core.protocol.sums.validation import Validate, Validation
from collab_core.run.state import RunState
from collab_core.stats.validating import from_noisy_histogram

_LOG_ODDS = np.array([-4, -3, -2.2, -1.4, -0.7, 0, 0.7, 1.4, 2.2, 3.2])  # a noisy histogram's edges


def even_shares(run: RunState, rooms: Mapping[str, int], budget: int) -> dict[str, int]:
    """What small sites cannot use goes to the others."""
    shares = {}
    for i, site in enumerate(sorted(rooms, key=rooms.__getitem__)):
        shares[site] = run.whole_blocks(site, min(rooms[site], budget // (len(rooms) - i)))
        budget -= shares[site]
    return {site: shares[site] for site in rooms}


def bound_and_validate(
    task: Task,
    fitted: Mapping[str, Fitted],
    sizes: Mapping[str, int],
    own: Mapping[str, Fitted | str],
) -> Steps[dict[str, SiteValidation]]:
    """Any targets are tried as a chain, in the order of `sizes`.

    `own` has each site's model from its rows alone, or why there is none.
    """
    run, certifier = task.run, task.certifier
    obstacles = {site: _obstacle(task, site, fitted[site]) for site in sizes}
    set_aside = {
        site: run.whole_blocks(site, tuning.VALIDATION_SHARE * rows)
        for site, rows in sizes.items()
        if run.sites[site].privacy and not obstacles[site]
    }
    starts = {site: run.frontier(site) for site in sizes}
    plans = {s: FixedPlan(fitted[s].model, rows - set_aside.get(s, 0)) for s, rows in sizes.items()}
    chain = tuning.ATTEMPT_ALPHA_SHARE * certifier.alpha_left if certifier.targets else 0
    yield from certifier.bound_each(
        plans, certifier.alpha_left - chain, default_metrics(run.positive), chain
    )

    spans = {site: range(start, run.frontier(site)) for site, start in starts.items()}
    spans |= {s: range(spans[s].stop, spans[s].stop + rows) for s, rows in set_aside.items()}
    spans = {site: span for site, span in spans.items() if not obstacles[site]}
    joint = yield from _validate(run, spans, fitted)
    able = {
        s: its
        for s, its in own.items()
        if s in spans and isinstance(its, Fitted) and not _obstacle(task, s, its)
    }
    alone = yield from _validate(
        run, {s: spans[s] for s in able if not isinstance(joint[s], str)}, able
    )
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
    if described.share is Share.COUNTS:
        return "it shares only counts"
    if described.revision < 2:
        return "its node is from 0.3 or earlier"
    if len(run.classes) > 2 and run.positive is None:
        return "there are more than two classes, and no --positive names one"
    if fitted.calibration is None or model.class_code(run.reference) == MISSING_CODE:
        return "the model gives no probabilities"
    return ""


def _validate(
    run: RunState, spans: Mapping[str, range], fitted: Mapping[str, Fitted]
) -> Steps[dict[str, Validation | str]]:
    found: dict[str, Validation | str] = dict.fromkeys(
        spans, "it has no test rows, or no queries left"
    )
    queries = {
        s: _query(run, s, fitted[s])
        for s, span in spans.items()
        if span and run.queries_left(s) > 0
    }
    replies = yield from run.sum({site: spans[site] for site in queries}, queries)
    for site, query in queries.items():
        if isinstance(query, NoisyMargins):
            estimate = _from_noise(query, replies[site].cells, fitted[site], len(spans[site]))
            found[site] = estimate or "its noise outweighs the test rows of one class"
        else:
            found[site] = replies.get(site) or "its floor needs more test rows of each class"
    return found


def _query(run: RunState, site: str, fitted: Fitted) -> SumQuery[Any]:
    assert fitted.calibration is not None
    if not (privacy := run.sites[site].privacy):
        return Validate(fitted.model, fitted.calibration, run.reference)
    edges = np.sort(
        (_log_odds_at_zero(fitted, run.reference) - _LOG_ODDS) / fitted.calibration.slope
    )
    query = NoisyMargins(fitted.model, 1, run.reference, tuple(edges.tolist()), trains=False)
    return query.spending(privacy.rho)


def _log_odds_at_zero(fitted: Fitted, positive: str) -> float:
    """Of a row at the model's threshold."""
    assert fitted.calibration is not None
    offsets, code = np.array(fitted.calibration.offsets), fitted.model.class_code(positive)
    return float(offsets[code] - np.delete(offsets, code).mean())


def _from_noise(query: NoisyMargins, cells: Ints, fitted: Fitted, rows: int) -> Validation | None:
    assert query.positive is not None
    positives, otherwise_right, wrong = cells.reshape(3, -1)[:, ::-1].astype(
        float
    )  # by rising risk
    others = otherwise_right + wrong * (len(fitted.model.classes) > 2)
    middles = np.concatenate(
        [[_LOG_ODDS[0] - 0.7], (_LOG_ODDS[1:] + _LOG_ODDS[:-1]) / 2, [_LOG_ODDS[-1] + 0.7]]
    )
    is_called = middles > _log_odds_at_zero(fitted, query.positive)
    return from_noisy_histogram(
        np.array([positives, others]), expit(middles), is_called, rows, query.scale
    )
