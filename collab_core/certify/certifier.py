"""The only source of certificates and bounds. An algorithm asks; it cannot issue one.

Invariants:
- every claim is paid from the delta account before any of its rows is scored;
- a tested claim's models, alpha and tests are fixed before any of its rows is scored;
- a tested claim is scored only on rows beyond everything that the run has touched;
- a chain's first failure ends it, and nothing after that failure is certified;
- a finding names the model that was tested, and says nothing of any other.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np

from collab_core.certify.account import DeltaAccount, Spend
from collab_core.certify.boundary_test import BoundaryTest
from collab_core.certify.looks import PassOrFail, SiteTest, look, next_spans
from collab_core.certify.site_tests import (
    FixedPlan,
    FixedSizeTest,
    LastLookTest,
    SequentialPlan,
    SequentialTest,
)
from collab_core.certify.weighted_test import WeightedTest
from collab_core.models.model import Model
from collab_core.outcomes.metrics import ERROR, Confusion, Metric, Target
from collab_core.protocol.queries import Steps
from collab_core.run.state import RunState
from collab_core.stats.estimates import SiteEstimate, fewest_rows
from collab_core.stats.noisy_bounds import NO_NOISE, CountNoise

_BATCH_GROWTH = 3


@dataclass(frozen=True)
class Finding:
    """A model's rates at a site are at most `bounds`. `seen` is the test that showed it."""

    seen: Confusion
    bounds: Mapping[Metric, float]
    by_theorem: bool = False
    # Of a weighted test: how many of its rows were labelled. Its mistakes are then an estimate.
    labelled: int | None = None


class Certifier:
    """Tests models on fresh rows, pays for each claim from delta, and keeps the findings.

    `spent` is what the same run had paid before it was resumed.
    """

    def __init__(
        self, run: RunState, targets: Sequence[Target], delta: float, spent: Iterable[Spend] = ()
    ) -> None:
        self.targets, self.delta = tuple(targets), delta
        self.last_attempt: dict[str, Confusion] = {}  # what it saw, to steer by
        self._run = run
        self._account = DeltaAccount(delta)
        self._findings: dict[tuple[str, str], Finding] = {}
        self._chain: Spend | None = None
        self.subgroups: tuple[str, ...] = ()  # that some site's claims hold in
        self.unclaimed: dict[str, set[str]] = {}  # by site, the subgroups that it goes without
        for spend in spent:
            self._account.spend(spend.claim, spend.sites, spend.alpha)

    @property
    def epsilon(self) -> float:
        """The strictest limit."""
        return min((target.limit for target in self.targets), default=1.0)

    @property
    def alpha_left(self) -> float:
        return self._account.left

    @property
    def spends(self) -> tuple[Spend, ...]:
        return self._account.spends

    def hold_in(self, groups: Sequence[str], unclaimed: Mapping[str, set[str]]) -> None:
        """Every rate must hold in each of these subgroups too, apart from a site's `unclaimed`."""
        if self._findings or self.subgroups:
            raise RuntimeError("subgroups must be fixed once, before anything is found")
        self.unclaimed = {site: unclaimed.get(site, set()) for site in self._run.sites}
        groups = [g for g in groups if any(g not in its for its in self.unclaimed.values())]
        self.subgroups = tuple(groups)
        self.targets += tuple(
            Target(t.metric.within(g), t.limit) for g in groups for t in self.targets
        )

    def targets_at(self, site: str) -> list[Target]:
        return [target for target in self.targets if self._is_claimed(target.metric, site)]

    @property
    def chain_alpha(self) -> float | None:
        """At which the open chain tests, if there is one."""
        return self._chain.alpha if self._chain else None

    @property
    def chain_sites(self) -> set[str]:
        """That the open chain has paid for."""
        return set(self._chain.sites if self._chain else ())

    def for_claims(self, estimates: Mapping[str, SiteEstimate]) -> dict[str, SiteEstimate]:
        """The estimates, with no hurdle in a subgroup that a site goes without."""
        return {s: its.without(self.unclaimed.get(s, ())) for s, its in estimates.items()}

    def finding(self, site: str, model: Model) -> Finding | None:
        return self._findings.get((site, model.sha256))

    def is_certified(self, site: str, model: Model) -> bool:
        finding = self.finding(site, model)
        if finding is None or not (finding.seen.rows or finding.by_theorem):
            return False
        if not self.targets:  # the bounds are then all that is claimed, and 1 claims nothing
            return min(finding.bounds.values()) < 1
        return all(finding.bounds.get(t.metric, 1.0) <= t.limit for t in self.targets_at(site))

    def all_certified(self, models: Mapping[str, Model]) -> bool:
        return all(self.is_certified(site, model) for site, model in models.items())

    def certify_together(
        self, plans: Mapping[str, SequentialPlan], alpha: float, max_rows: int
    ) -> Steps[bool]:
        """Try the one claim "these models meet every target at all these sites".

        If it is false, one particular target is missed at one site, and that test passes with
        probability at most alpha. So every test runs at the whole alpha, and unless all pass none
        proves anything. Sites are tried in the order given, in widening batches, to fail cheaply;
        or all at once, where each look would wait for people.
        """
        self._account.spend("together", tuple(plans), alpha)
        self.last_attempt = {}
        models = {site: plan.model for site, plan in plans.items()}
        tests = {site: self._pass_or_fail(site, plan, alpha) for site, plan in plans.items()}
        spend_until = self._run.labelling.charged + max_rows
        waiting, size = list(tests), len(tests) if self._run.looks else 1
        while waiting:
            batch = {site: tests[site] for site in waiting[:size]}
            waiting, size = waiting[size:], size * _BATCH_GROWTH
            while batch := {site: test for site, test in batch.items() if not test.passed}:
                spans = next_spans(self._run, batch, spend_until, queries_kept=1)
                if len(spans) < len(batch):
                    return False
                yield from look(self._run, spans, batch, models)
                self.last_attempt |= {site: test.seen for site, test in batch.items()}
        for site, test in tests.items():
            self._findings[site, models[site].sha256] = self._passed(site, test)
        return True

    def open_chain(self, sites: Iterable[str], alpha: float) -> None:
        """Pay for claims about these sites that are tested one after another, each at all of alpha.

        For any of them to be falsely certified, the first false claim must pass. So the claims
        that come later may depend on all that went before, its test rows too.
        """
        self._account.spend("chain", tuple(sites), alpha)
        self._chain = self._account.spends[-1]

    def extend_chain(self, plans: Mapping[str, SequentialPlan], max_rows: int) -> Steps[bool]:
        """Adds some claims, in this order, and tests them at once. Says whether all passed."""
        chain, self._chain = self._chain, None
        if chain is None or not set(plans) <= set(chain.sites):
            raise RuntimeError("no open chain has paid for these sites")
        self.last_attempt = {}
        models = {site: plan.model for site, plan in plans.items()}
        tests = {site: self._pass_or_fail(site, plan, chain.alpha) for site, plan in plans.items()}
        spend_until, alive = self._run.labelling.charged + max_rows, list(tests)
        while running := {site: tests[site] for site in alive if not tests[site].passed}:
            spans = next_spans(self._run, running, spend_until, queries_kept=1)
            # A test that gets no more rows has failed, and takes all those after it along.
            if failed := [site for site in running if site not in spans]:
                alive = alive[: alive.index(failed[0])]
            spans = {site: spans[site] for site in alive if site in spans}
            yield from look(self._run, spans, tests, models)
            self.last_attempt |= {site: tests[site].seen for site in spans}
        for site in alive:
            self._findings[site, models[site].sha256] = self._passed(site, tests[site])
        self._chain = chain if len(alive) == len(tests) else None
        return self._chain is not None

    def bound_each(
        self,
        plans: Mapping[str, SequentialPlan | FixedPlan],
        alpha: float,
        metrics: Sequence[Metric] = (),
        chain_alpha: float = 0.0,
    ) -> Steps[None]:
        """Bound each rate at each site by itself. These are separate claims, so they split alpha.

        A run without targets names the `metrics` to bound. With `chain_alpha`, the same tests of a
        fixed size also try the targets as a chain, in the order given.
        """
        metrics = [target.metric for target in self.targets] or [
            *metrics,
            *(metric.within(group) for group in self.subgroups for metric in metrics),
        ]
        if chain_alpha:
            self._account.spend("chain", tuple(plans), chain_alpha)
        models = {site: plan.model for site, plan in plans.items()}
        tests: dict[str, SequentialTest | FixedSizeTest] = {}
        for site, plan in plans.items():
            claimed = [metric for metric in metrics if self._is_claimed(metric, site)]
            each = alpha / len(plans) / len(claimed)
            for _ in claimed:
                self._account.spend("bound", (site,), each)
            tests[site] = (
                FixedSizeTest(plan, claimed, each, self._noise(site, plan.model, plan.portion))
                if isinstance(plan, FixedPlan)
                else self._sequential(site, plan, each)
            )
        spend_until = self._run.labelling.charged + self._run.budget_left
        portions = {
            site: plan.portion for site, plan in plans.items() if isinstance(plan, FixedPlan)
        }
        running = tests
        while spans := next_spans(self._run, running, spend_until, queries_kept=0):
            running = {site: tests[site] for site in spans}
            yield from look(self._run, spans, running, models, portions)
        in_chain = self._unbroken_chain(tests, chain_alpha) if chain_alpha else []
        for site, test in tests.items():
            bounds = test.bounds()
            if site in in_chain:
                bounds = {
                    metric: min(bounds[metric], most) for metric, most in self._limits(site).items()
                }
            self._findings[site, models[site].sha256] = Finding(test.seen, bounds)

    def _unbroken_chain(self, tests: Mapping[str, SiteTest], alpha: float) -> list[str]:
        """The sites that meet every target at this alpha, up to the first that does not."""

        def passes(site: str) -> bool:
            test = tests[site]
            return isinstance(test, FixedSizeTest) and test.meets(self.targets_at(site), alpha)

        return list(takewhile(passes, tests))

    def certify_narrowest(
        self, plans: Mapping[str, FixedPlan], widenings: Sequence[float], *, together: bool
    ) -> Steps[dict[str, Model]]:
        """Tries each model's intervals at these widths, as a chain from wide to narrow.

        It gives the models with the last width that passed, or else about their own. Sites that
        share a width make one claim of each, and so one chain. Otherwise they divide alpha.
        """
        run, alpha = self._run, self.alpha_left / (1 if together else len(plans))
        tests = {site: FixedSizeTest(plan, (), alpha) for site, plan in plans.items()}
        spans = next_spans(run, tests, run.labelling.charged + run.budget_left, queries_kept=0)
        # Which sites are too small is settled before a row is scored, and those are left out.
        fewest = {s: max(fewest_rows(its, alpha) for its in self.targets_at(s)) for s in spans}
        spans = {site: span for site, span in spans.items() if len(span) >= fewest[site]}
        chains = [tuple(plans)] if together else [(site,) for site in plans]
        for sites in chains:
            self._account.spend("chain", sites, alpha)
        models = {site: plan.model for site, plan in plans.items()}
        portions = {site: plan.portion for site, plan in plans.items()}
        counted = yield from run.score_widths(spans, models, widenings, portions)

        def test_at(site: str, step: int) -> FixedSizeTest:
            asked, cells, rows, scale = counted[site]
            noise = CountNoise(scale, asked.meanings_at(step)) if scale else None
            test = FixedSizeTest(plans[site], (), alpha, noise)
            test.add(asked.confusion(cells, rows, step))
            return test

        for sites in chains:
            tested, step = [site for site in sites if site in counted], len(widenings)
            while (
                step
                and tested
                and all(test_at(s, step - 1).meets(self.targets_at(s), alpha) for s in tested)
            ):
                step -= 1
            has_passed = step < len(widenings)
            step = step if has_passed else int(np.abs(widenings).argmin())
            for site in sites:
                models[site] = models[site].shifted(np.array([0, widenings[step]]))
                seen = test_at(site, step).seen if site in tested else Confusion()
                bounds = self._limits(site) if has_passed and site in tested else {}
                self._findings[site, models[site].sha256] = Finding(seen, bounds)
        return models

    def open_theorem(self, sites: tuple[str, ...], alpha: float) -> None:
        """Pay for a run with proof constants, before it draws a row."""
        if self._run.spent:
            raise RuntimeError("a theorem's claim must be paid for before any row is touched")
        self._account.spend("theorem", sites, alpha)

    def close_theorem(self, site: str, model: Model, seen: Confusion) -> None:
        """Record a site for which that run met every condition of its theorem."""
        if not any(spend.claim == "theorem" and site in spend.sites for spend in self.spends):
            raise RuntimeError("the theorem's claim was not paid for")
        self._findings[site, model.sha256] = Finding(seen, {ERROR: self.epsilon}, True)

    def _is_claimed(self, metric: Metric, site: str) -> bool:
        return metric.subgroup not in self.unclaimed.get(site, ())

    def _limits(self, site: str) -> dict[Metric, float]:
        return {target.metric: target.limit for target in self.targets_at(site)}

    def _passed(self, site: str, test: PassOrFail) -> Finding:
        if isinstance(test, WeightedTest):
            return Finding(test.looked_at, self._limits(site), labelled=test.labels)
        return Finding(test.seen, self._limits(site))

    def _for_site(self, site: str, plan: SequentialPlan) -> SequentialPlan:
        estimate = plan.estimate.of(self.targets_at(site)) if self.unclaimed else plan.estimate
        return replace(plan, estimate=estimate, few_looks=self._run.looks)

    def _pass_or_fail(self, site: str, plan: SequentialPlan, alpha: float) -> PassOrFail:
        noise, run = self._noise(site, plan.model), self._run
        most = run.whole_blocks(site, min(plan.max_rows, run.fresh_rows(site)))
        plan = replace(self._for_site(site, plan), max_rows=most)
        if run.labelling.may_weigh(site) and WeightedTest.suits(plan, alpha):
            return WeightedTest(plan, alpha, run.sites[site].block)
        added = noise.in_failures(ERROR) if noise else NO_NOISE
        if BoundaryTest.suits(plan, added, run.queries_left(site)):
            block, sites = run.sites[site].block, len(run.sites)
            return BoundaryTest(plan, self.targets[0], alpha, block, run.spent, sites, added)
        is_affordable = plan.max_rows <= run.budget_left
        if not noise and is_affordable and LastLookTest.suits(plan, alpha, run.spent):
            return LastLookTest(plan, self.targets_at(site), alpha)
        return self._sequential(site, plan, alpha)

    def _sequential(self, site: str, plan: SequentialPlan, alpha: float) -> SequentialTest:
        plan = self._for_site(site, plan)
        return SequentialTest(plan, self.targets_at(site), alpha, self._noise(site, plan.model))

    def _noise(self, site: str, model: Model, portion: float = 1.0) -> CountNoise | None:
        """What the site will add to each look, by the very query that it is sent."""
        scale = self._run.test_noise(site, portion)
        return CountNoise(scale, self._run.test_of(site, model).meanings) if scale else None
