"""`--draft`: a model to look at, with estimates and no claim.

It trains as a real run would, and stops where that would make its first attempt. It takes the rows
that earlier runs have touched before any other, so trying again and again uses up little.
"""

from collections.abc import Collection, Mapping

from collab_core.algorithms.allowances import Allowances
from collab_core.algorithms.fixed_tests import even_shares, score_and_validate
from collab_core.algorithms.loop import Attempt, StoppingPolicy
from collab_core.algorithms.policies.best import Best, FixedShares
from collab_core.algorithms.task import Conclusion
from collab_core.learners.groups.training import Fitted
from collab_core.outcomes.metrics import Confusion, Metric, default_metrics
from collab_core.protocol.queries import Steps

# The most rows of a site's later period that a draft is judged on, and their largest share of it.
# Higher: surer estimates, and fewer rows left to certify with.
_LATER_ROWS, _LATER_SHARE = 500, 0.5


class DraftAllowances(Allowances):
    """It plans for the tests of a later sign-off, which has the reserve too."""

    def free_to_train(self, site: str) -> int:
        """Rows that are touched already take nothing from that sign-off."""
        described = self._run.sites[site]
        return 0 if described.scope.is_split else self._run.spare_rows(site)

    def to_close(self, site: str) -> int:
        stock = self._run.sites[site].stock
        return super().to_close(site) + (stock.reserve if stock else 0)


class DraftShares(FixedShares):
    """For --best. It leaves untouched the rows that a real run would test on."""

    def _available(self, site: str) -> int:
        spare, fresh = self._run.spare_rows(site), self._run.fresh_rows(site)
        if self._run.sites[site].scope.is_split:
            return spare + int(_LATER_SHARE * fresh)
        return max(spare, int((1 - self.test_share) * (spare + fresh)))

    def _most_to_test(self, site: str) -> int:
        described = self._run.sites[site]
        if described.scope.is_split:
            return int(_LATER_SHARE * (described.test_rows or 0))
        return self.sizes[site]


class Draft(StoppingPolicy):
    """Lets another policy train."""

    def __init__(self, trainer: StoppingPolicy) -> None:
        super().__init__(trainer.task, trainer.allowances)
        self._trainer, self._is_ready = trainer, False

    def train(self) -> Steps[bool]:
        goes_on = not self._is_ready and (yield from self._trainer.train())
        self.pool, self.left_out = self._trainer.pool, self._trainer.left_out
        return goes_on

    def propose(self) -> Steps[Attempt | None]:
        self._is_ready = bool((yield from self._trainer.propose()))
        return None

    def latest(self, sites: Collection[str]) -> Steps[Mapping[str, Fitted]]:
        return self._trainer.latest(sites)

    def close(self, fitted: Mapping[str, Fitted]) -> Steps[Conclusion]:
        """Held-out training rows give the estimates, unless others are called for."""
        task, best = self.task, self._trainer if isinstance(self._trainer, Best) else None
        estimated = {
            site: {rate.target.metric: rate.belief.mean for rate in its.rates}
            for site, its in self._trainer.estimates.items()
        }
        if not (spans := self._to_judge_by()):
            return Conclusion(fitted, estimated=estimated)
        task.run.report("estimating")
        seen, validated = yield from score_and_validate(
            task, fitted, spans, best.own if best else {}
        )
        estimated |= {site: self._rates(its) for site, its in seen.items()}
        return Conclusion(
            fitted, validated=validated, learner=best.learner if best else None, estimated=estimated
        )

    def _to_judge_by(self) -> dict[str, range]:
        run, wanted, starts = self.task.run, {}, {}
        for name, site in run.sites.items():
            starts[name] = run.test_frontier(name) if site.scope.is_split else run.frontier(name)
            later = int(_LATER_SHARE * run.fresh_rows(name))
            if isinstance(self._trainer, Best):
                rest = self.allowances.sizes[name] - run.rows_used(name)
                wanted[name] = min(rest, later) if site.scope.is_split else rest
            elif site.scope.is_split:
                wanted[name] = min(_LATER_ROWS, later)
        sizes = even_shares(run, wanted, run.budget_left)
        return {site: range(starts[site], starts[site] + n) for site, n in sizes.items() if n}

    def _rates(self, seen: Confusion) -> dict[Metric, float]:
        task = self.task
        metrics = default_metrics(task.run.positive, task.targets)
        metrics += [m.within(group) for group in task.certifier.subgroups for m in metrics]
        return {m: rate for m in metrics if (rate := m.tally(seen).rate) is not None}
