"""How the paper's algorithms end when no theorem applies: in the fresh-row certificate."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
from scipy.optimize import brentq

from collab_core.algorithms.steering import tuning
from collab_core.algorithms.steering.allowances import Allowances
from collab_core.algorithms.steering.assessment import estimates_from
from collab_core.algorithms.steering.closing import close
from collab_core.algorithms.task import Outcome, Task
from collab_core.certify.site_tests import SequentialPlan
from collab_core.models.model import Model
from collab_core.protocol.metrics import Confusion
from collab_core.protocol.queries import Steps
from collab_core.stats.estimates import SiteEstimate, chances, lengths
from collab_core.stats.forecast import evidence_to_pass, rows_to_pass

_WINDOW_MISTAKES = 4  # a test that steers has room for this many at rate epsilon
_WINDOW_SHARE = 0.4  # or this share of a site's training rows, if that is more
_PROMISING = 0.8


def rows_to_certify(epsilon: float, delta: float) -> int:
    """The most that an ending takes from a site. It suits errors up to about 0.7 epsilon."""
    test = 12 * rows_to_pass(
        epsilon / 2, epsilon, evidence_to_pass(tuning.ATTEMPT_ALPHA_SHARE * delta)
    )
    return math.ceil(test + _WINDOW_MISTAKES / epsilon) + tuning.CLOSING_ROWS


class Ending:
    """Estimates, attempts and the closing test, for models that a construction has made.

    `trained_on` gives, for a site, the position from which no model has seen its rows.
    """

    def __init__(
        self, task: Task, allowances: Allowances, trained_on: Callable[[str], int]
    ) -> None:
        self._task, self._run, self._certifier = task, task.run, task.certifier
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
            # A little way into the reserve at most, so that the last fit is scored too.
            limit = self._allowances.before_reserve(site) + self._allowances.sizes[site] / 10
            stop = max(paid, run.whole_blocks(site, min(start + window, paid + budget, limit)))
            if stop > start:
                spans[site] = range(start, stop)
        scored = yield from run.score(spans, models)
        seen = {site: scored.get(site, Confusion()) for site in models}
        estimates = estimates_from(seen, self._certifier.targets, {})
        run.report("testing", {site: estimate.worst_rate for site, estimate in estimates.items()})
        return estimates

    def affordable_error(self) -> float:
        """The highest error that every site could be certified at, for what has been spent."""
        epsilon, evidence = self._epsilon, self._evidence
        easiest = float(rows_to_pass(epsilon / 20, epsilon, evidence))
        rows = max(self._run.spent / len(self._run.sites), 1.01 * easiest)
        return float(brentq(lambda e: rows_to_pass(e, epsilon, evidence) - rows, 0, epsilon))

    def worth_trying(self, estimates: Mapping[str, SiteEstimate], *, last_chance: bool) -> bool:
        if not (sites := self._testable()):
            return False
        testable = [estimates[site] for site in sites]
        limits = np.array([self._longest_test(site) for site in sites], dtype=float)
        chance = chances(testable, self._evidence, limits).prod()
        rows = lengths(testable, self._evidence, limits).sum()
        if rows > self._allowances.for_attempt:
            return False
        if last_chance:
            return bool(chance >= tuning.WORTH_TRYING)
        return bool(chance >= _PROMISING and rows <= tuning.TEST_PER_ROW_SPENT * self._run.spent)

    def attempt(
        self, models: Mapping[str, Model], estimates: Mapping[str, SiteEstimate]
    ) -> Steps[None]:
        self._run.report("certifying")
        plans = {
            site: SequentialPlan(
                models[site],
                estimates[site],
                self._allowances.to_attempt(site),
                self._longest_test(site),
            )
            for site in sorted(self._testable(), key=lambda site: -estimates[site].rate_over_limit)
        }
        alpha = tuning.ATTEMPT_ALPHA_SHARE * self._certifier.alpha_left
        yield from self._certifier.certify_together(plans, alpha, self._allowances.for_attempt)

    def is_over(self, models: Mapping[str, Model]) -> bool:
        passed = any(self._certifier.is_certified(*pair) for pair in models.items())
        return passed or not self._testable() or len(self._certifier.spends) >= tuning.MAX_ATTEMPTS

    def close(
        self, models: Mapping[str, Model], estimates: Mapping[str, SiteEstimate]
    ) -> Steps[Outcome]:
        if self._certifier.all_certified(models):
            return Outcome(models)
        starved = self._allowances.budget_is_spent
        self._run.report("closing")
        advice = yield from close(self._task, self._allowances, models, estimates)
        return Outcome(models, replace(advice, more_budget=starved))

    @property
    def _evidence(self) -> float:
        return evidence_to_pass(tuning.ATTEMPT_ALPHA_SHARE * self._certifier.alpha_left)

    def _testable(self) -> list[str]:
        """Sites with fresh rows enough for a good model to pass."""
        fewest = rows_to_pass(self._epsilon / 10, self._epsilon, self._evidence)
        return [site for site in self._run.sites if self._allowances.to_attempt(site) >= fewest]

    def _longest_test(self, site: str) -> int:
        easy_test = float(rows_to_pass(self._epsilon / 2, self._epsilon, self._evidence))
        return int(
            min(self._allowances.to_attempt(site), self._run.spent + tuning.EASY_TESTS * easy_test)
        )


def certify_as_they_are(task: Task, models: Mapping[str, Model], rows: int) -> Steps[Outcome]:
    """One attempt on finished models, and bounds if it fails, within so many rows a site."""
    allowances = Allowances(task, rows)
    ending = Ending(task, allowances, trained_on=allowances.start)
    estimates = yield from ending.estimate(models)
    if ending.worth_trying(estimates, last_chance=True):
        yield from ending.attempt(models, estimates)
    return (yield from ending.close(models, estimates))
