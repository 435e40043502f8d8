"""`certify`: testing finished models, and learning nothing."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from collab_core.algorithms import tuning
from collab_core.algorithms.allowances import Allowances
from collab_core.algorithms.attempts import testable
from collab_core.algorithms.fixed_tests import bound_and_validate, even_shares, narrow_and_validate
from collab_core.algorithms.loop import Attempt, StoppingPolicy
from collab_core.algorithms.recalibration import recalibrated
from collab_core.algorithms.subgroups import fix_subgroups
from collab_core.algorithms.task import Advice, Conclusion, Task
from collab_core.certify.site_tests import SequentialPlan
from collab_core.data.moments import ColumnFacts
from collab_core.learners.groups.training import Fitted, models_of
from collab_core.outcomes.metrics import Target
from collab_core.outcomes.numbers import Intervals
from collab_core.protocol.queries import Steps
from collab_core.stats.estimates import RateEstimate, SiteEstimate
from collab_core.stats.forecast import Belief, evidence_to_pass

# Nobody asks to certify a model that they expect to fail, so each rate is taken to be about this
# share of its limit. Higher: near misses pass sooner, and good models later.
_EXPECTED_RATE = 0.6
# There is no better model to try next, so a test may be as long as this many of a good model, and
# holds on down to this chance. More tests or a lower chance pass more near misses, at more cost.
_EASY_TESTS, _LEAST_CHANCE = 100, 0.02


class GivenModels(StoppingPolicy):
    """Attempts models of which nothing is known. Any chance is worth it, since none can improve."""

    def __init__(self, task: Task, allowances: Allowances, fitted: Mapping[str, Fitted]) -> None:
        super().__init__(task, allowances)
        self.fitted = fitted
        self.estimates = dict.fromkeys(fitted, _usual_estimate(task))

    def train(self) -> Steps[bool]:
        yield from ()
        return False

    def latest(self, sites: Collection[str]) -> Steps[Mapping[str, Fitted]]:
        yield from ()
        return self.fitted

    def attempt_at(self, alpha: float) -> Attempt | None:
        """One claim for all the sites that have the rows for it."""
        task, allowances, estimate = self.task, self.allowances, _usual_estimate(self.task)
        # Any subgroups are known by now.
        self.estimates = task.certifier.for_claims(dict.fromkeys(self.fitted, estimate))
        longest = int(_EASY_TESTS * estimate.easy_test(evidence_to_pass(alpha)))
        if task.per_class or task.subgroups:
            longest = max(allowances.sizes.values())  # the rows that count may be of any rarity
        sites = testable(allowances, task.certifier.targets, alpha)
        rows = {site: min(longest, allowances.to_attempt(site)) for site in sites}
        # A site that cannot pass fails the claim at no cost. It must stay in the claim, because
        # its classes were read off its test rows too.
        rows |= {site: 0 for site in sites if self._cannot_pass(site)}
        plans = {
            site: SequentialPlan(
                self.fitted[site].model, estimate, most, most, least_chance=_LEAST_CHANCE
            )
            # The smallest come first, since they are the likeliest to fail.
            for site, most in sorted(rows.items(), key=lambda item: item[1])
        }
        return Attempt(self.fitted, plans, alpha) if plans else None

    @property
    def is_short_of_budget(self) -> bool:
        return self.allowances.for_attempt < max(map(self.allowances.step, self.fitted))

    def _cannot_pass(self, site: str) -> bool:
        needs_positives = any(target.metric.needs_positives for target in self.task.targets)
        return self._is_always_wrong(site) or (
            needs_positives and self.task.run.lacks_positives(site)
        )

    def _is_always_wrong(self, site: str) -> bool:
        """Whether the site has none of its model's classes, so a test would only use up rows."""
        return not self.task.run.has_any(site, self.fitted[site].model.outcome.names)


class SavedModel(GivenModels):
    """Makes one attempt at the targets. With none, it closes with the tightest bounds."""

    def __init__(self, task: Task, fitted: Mapping[str, Fitted], *, recalibrate: bool) -> None:
        super().__init__(task, Allowances(task, trains=False), fitted)
        self._recalibrate, self._is_ready = recalibrate, False

    def train(self) -> Steps[bool]:
        if self._is_ready:
            return False
        task, run, self._is_ready = self.task, self.task.run, True
        run.round += 1
        if self._recalibrate:
            run.report("training")
            self.fitted = yield from recalibrated(task, models_of(self.fitted))
        yield from fix_subgroups(task.subgroups, ColumnFacts(), run, task.certifier)
        if task.certifier.targets:
            self.allowances = Allowances(task, trains=False)  # of the rows that are left by now
        return bool(task.certifier.targets) and not self._chooses_widths

    def propose(self) -> Steps[Attempt | None]:
        yield from ()
        return self.attempt_at(tuning.ATTEMPT_ALPHA_SHARE * self.task.certifier.alpha_left)

    def close(self, fitted: Mapping[str, Fitted]) -> Steps[Conclusion]:
        for site in filter(self._is_always_wrong, fitted):
            self.allowances.leave_out(site)
        if self._chooses_widths or not self.task.certifier.targets:
            return (yield from self._tightest_bounds())
        advice = (yield from super().close(fitted)).advice
        # Tests that the budget cut short say too little to suggest an epsilon.
        return Conclusion(fitted, replace(advice, epsilon=None) if advice.more_budget else advice)

    @property
    def _chooses_widths(self) -> bool:
        has_intervals = isinstance(self.task.run.outcome, Intervals)
        return self._recalibrate and has_intervals and bool(self.task.certifier.targets)

    def _tightest_bounds(self) -> Steps[Conclusion]:
        run = self.task.run
        run.report("certifying")
        available = {s: 0 if self._is_always_wrong(s) else run.fresh_rows(s) for s in self.fitted}
        sizes = even_shares(run, available, run.budget_left)
        if self._chooses_widths:
            self.fitted, validated = yield from narrow_and_validate(
                self.task, self.fitted, sizes, {}
            )
        else:
            validated = yield from bound_and_validate(self.task, self.fitted, sizes, {})
        empty = {name: site.block for name, site in run.sites.items() if not site.capacity}
        is_short = any(available[site] and not sizes[site] for site in sizes)
        return Conclusion(self.fitted, Advice(empty, more_budget=is_short), validated)


def _usual_estimate(task: Task) -> SiteEstimate:
    def rate(target: Target) -> RateEstimate:
        mean = _EXPECTED_RATE * target.limit
        belief = Belief(2, 2 * (1 - mean) / mean)
        return RateEstimate(target, belief, None if target.metric.counts_all else Belief(1, 1))

    return SiteEstimate(tuple(map(rate, task.certifier.targets)))
