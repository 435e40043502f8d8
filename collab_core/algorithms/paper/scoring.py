"""Estimating errors for the paper's algorithms, where no theorem says how many rows to test."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from scipy.optimize import brentq

from collab_core.algorithms import tuning
from collab_core.algorithms.allowances import Allowances
from collab_core.algorithms.attempts import Forecast, testable, weakest_link
from collab_core.algorithms.steering.assessment import estimates_from
from collab_core.algorithms.task import Task
from collab_core.models.model import Model
from collab_core.outcomes.metrics import Confusion
from collab_core.protocol.queries import Steps
from collab_core.stats.estimates import SiteEstimate
from collab_core.stats.forecast import evidence_to_pass, rows_to_pass

# A test that steers has the rows for this many mistakes at rate epsilon or, if that is more, this
# share of a site's training rows. Higher: TEST errs less, and more rows are scored unused.
_WINDOW_MISTAKES, _WINDOW_SHARE = 4, 0.4


def rows_to_certify(epsilon: float, delta: float) -> int:
    """The most that estimating, attempting and closing take from a site.

    It suits errors up to about 0.7 epsilon.
    """
    evidence = evidence_to_pass(tuning.ATTEMPT_ALPHA_SHARE * delta)
    test = 12 * rows_to_pass(epsilon / 2, epsilon, evidence)
    return math.ceil(test + _WINDOW_MISTAKES / epsilon) + tuning.CLOSING_ROWS


class Scoring:
    """Says how a construction's models do, and whether they are ready to be certified.

    `trained_on` gives, for a site, the position from which no model has seen its rows.
    """

    def __init__(
        self, task: Task, allowances: Allowances, trained_on: Callable[[str], int]
    ) -> None:
        self._run, self._certifier = task.run, task.certifier
        self._allowances, self._trained_on = allowances, trained_on
        self._epsilon = task.certifier.epsilon

    def estimate(self, models: Mapping[str, Model]) -> Steps[dict[str, SiteEstimate]]:
        """Score each site on the rows after its training rows. Training will take those next."""
        run, spans = self._run, {}
        typical = np.mean(
            [self._trained_on(site) - self._allowances.start(site) for site in models]
        )
        window = max(_WINDOW_MISTAKES / self._epsilon, _WINDOW_SHARE * typical)
        budget = self._allowances.for_training / len(models)
        for site in filter(run.may_steer, models):
            start, paid = self._trained_on(site), run.frontier(site)
            # A little way into the rows kept for tests at most, so that the last fit is scored too.
            limit = self._allowances.tests_start(site) + self._allowances.sizes[site] / 10
            stop = max(paid, run.whole_blocks(site, min(start + window, paid + budget, limit)))
            if stop > start:
                spans[site] = range(start, stop)
        scored = yield from run.score(spans, models)
        seen = {site: scored.get(site, Confusion()) for site in models}
        estimates = estimates_from(seen, self._certifier.targets)
        run.report("testing", {site: estimate.worst_rate for site, estimate in estimates.items()})
        return estimates

    def affordable_error(self) -> float:
        """The highest error that every site could be certified at, for what has been spent."""
        epsilon, evidence = self._epsilon, evidence_to_pass(self.alpha)
        easiest = float(rows_to_pass(epsilon / 20, epsilon, evidence))
        rows = max(self._run.spent / len(self._run.sites), 1.01 * easiest)
        return float(brentq(lambda e: rows_to_pass(e, epsilon, evidence) - rows, 0, epsilon))

    @property
    def alpha(self) -> float:
        return tuning.ATTEMPT_ALPHA_SHARE * self._certifier.alpha_left

    @property
    def longest_test(self) -> float:
        epsilon, evidence = self._epsilon, evidence_to_pass(self.alpha)
        easy_test = float(rows_to_pass(epsilon / 2, epsilon, evidence))
        return self._run.spent + tuning.EASY_TESTS * easy_test

    def ready_sites(
        self, estimates: Mapping[str, SiteEstimate], *, last_chance: bool
    ) -> Sequence[str]:
        """The sites to attempt now.

        While training can go on, that is all of them or none, and only if the tests are cheap.
        """
        allowances = self._allowances
        sites = testable(allowances, self._certifier.targets, self.alpha)
        if not sites:
            return ()
        rows_left = np.array([allowances.to_attempt(site) for site in sites], dtype=float)
        forecast = Forecast.of(
            {site: estimates[site] for site in sites}, self.alpha, rows_left, int(self.longest_test)
        )
        if not last_chance:
            is_cheap = forecast.rows.sum() <= tuning.TEST_PER_ROW_SPENT * self._run.spent
            is_safe = not weakest_link(forecast, tuning.SAFE_ENOUGH, allowances.for_attempt)
            return sites if is_cheap and is_safe else ()
        while forecast.sites and (
            weakest := weakest_link(forecast, tuning.WORTH_TRYING, allowances.for_attempt)
        ):
            forecast = forecast.without(weakest.site)
        return forecast.sites
