"""`--leave-site-out`: how a model does at a site whose rows it has never had.

Each such model is judged on the left-out site's training rows, so no test row is used. Under noise
every fit is a new query, with noise and a charge of its own. So totals with and without a site do
not give that site's part away.
"""

from collections.abc import Mapping

import numpy as np

from collab_core.algorithms.fixed_tests import obstacle_to_validating, reached_bins, shown_estimate
from collab_core.algorithms.profiling import profile_estimate, with_bins
from collab_core.algorithms.task import SiteValidation, Task
from collab_core.learners.groups.pool import Pool
from collab_core.learners.groups.training import Fitted
from collab_core.outcomes.classes import Classes
from collab_core.protocol.queries import Steps
from collab_core.protocol.statistics.margins import Margins
from collab_core.protocol.statistics.profile import Profile
from collab_core.run.totals import Totals
from collab_core.stats.validation import RiskHistogram, log_odds_edges

# The most groups to leave out in turn. More make each model more like the run's own, and take
# longer or, under noise, leave each fit less of the allowance.
_MOST_GROUPS, _MOST_SLOW_GROUPS, _MOST_NOISY_GROUPS = 20, 5, 3
# Portions of the training rows' allowance: for all the fits that a row is in, and for judging it.
# Higher: truer figures, and more noise in the run's own model.
_FOR_FITS, _FOR_JUDGING = 0.35, 0.12
_NOT_TRAINED = "none of its rows trained the model, so its own figures are those of a new site"


def validate_left_out(task: Task, pool: Pool) -> Steps[dict[str, SiteValidation]]:
    """It must come before the pool's own fit, which spends all the allowance that is left."""
    sites = sorted(pool.training_sites, key=pool.size)
    most = _MOST_SLOW_GROUPS if pool.learner_fits_slowly else _MOST_GROUPS
    count = min(len(sites), _MOST_NOISY_GROUPS if task.noisy_sites else most)
    fitted: dict[str, Fitted] = {}
    reasons = dict.fromkeys(task.run.sites, _NOT_TRAINED)
    reasons |= dict.fromkeys(sites, "too few other sites, or queries, were left")
    for left_out in (sites[first::count] for first in range(count) if count > 1):
        if not task.run.may_refit_twice:
            break
        others = [site for site in sites if site not in left_out]
        group = yield from pool.fit_aside(others, _FOR_FITS / (count - 1))
        for site in left_out:
            reasons[site] = obstacle_to_validating(task, site, its := group.fitted_for(site))
            fitted |= {} if reasons[site] else {site: its}
    judged = {}
    if fitted:
        judge = _by_risks if type(task.run.outcome) is Classes else _by_profiles
        judged = yield from judge(task, pool.totals(list(fitted)).within(_FOR_JUDGING), fitted)
    pool.set_aside(_FOR_FITS + _FOR_JUDGING if count > 1 else 0)
    return {site: judged.get(site) or SiteValidation(reason) for site, reason in reasons.items()}


def _by_risks(
    task: Task, totals: Totals, fitted: Mapping[str, Fitted]
) -> Steps[dict[str, SiteValidation]]:
    run, found = task.run, {}
    edges = {site: log_odds_edges(noisy=bool(run.sites[site].privacy)) for site in fitted}
    asked = {
        site: Margins(its.model, run.reference, tuple(edges[site].tolist()), its.calibration)
        for site, its in fitted.items()
    }
    each = yield from totals.each(asked)
    is_reached = reached_bins(
        [(t.values.reshape(2, -1), t.noise) for t in each.values() if t.noise]
    )
    for site, total in each.items():
        counts = total.values.reshape(2, -1) * (is_reached if total.noise else 1)
        is_called = np.append(-np.inf, edges[site]) > -1e-9
        error = float(np.clip(np.where(is_called, counts[1], counts[0]).sum() / total.rows, 0, 1))
        histogram = RiskHistogram.of(counts, edges[site], round(total.rows), error, total.noise)
        found[site] = SiteValidation(shown_estimate(histogram), histogram=histogram)
    return found


def _by_profiles(
    task: Task, totals: Totals, fitted: Mapping[str, Fitted]
) -> Steps[dict[str, SiteValidation]]:
    bins = Profile.of(fitted[min(fitted)].model, noisy=bool(task.noisy_sites))
    each = yield from totals.each({site: with_bins(its, bins) for site, its in fitted.items()})
    return {site: SiteValidation(profile_estimate(bins, total)) for site, total in each.items()}
