"""Train more, try to certify, or give a site up: whichever is expected to cost least."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from collab_core.algorithms.steering.allowances import Allowances
from collab_core.algorithms.steering.assessment import GroupEstimate
from collab_core.algorithms.steering.draws import apportion, training_weights
from collab_core.algorithms.task import Task
from collab_core.certify.site_tests import SequentialPlan
from collab_core.data.rows import Floats
from collab_core.models.model import Model
from collab_core.stats.estimates import chances, fewest_rows, lengths
from collab_core.stats.forecast import evidence_to_pass

ALPHA_SHARE = 0.8  # of what is left, so later attempts and the closing test always have some
MAX_ATTEMPTS = 5
_GROWTHS = np.array([1.2, 1.4, 2, 4, 8])  # the training sizes weighed against attempting now
_GROWTH_PER_FAILURE = 0.25
_FARTHEST_GROWTH = 32
_GROWTH_AFTER_GIVING_UP = 2  # a run that has failed somewhere spends little more on the rest
_SAFE_ENOUGH = 0.8
_TOO_UNSURE = 0.6  # below this chance of passing, more rows are worth it for the estimates alone
_RISK_AVERSION = 3  # a failed attempt costs more than its rows: it may use up a small table
WORTH_TRYING = 0.2  # the least chance of passing that is worth rows or alpha


@dataclass(frozen=True)
class _Forecast:
    """An attempt's expected rows and its chance of passing, for each site."""

    rows: Floats
    chances: Floats


class Planner:
    def __init__(self, task: Task, allowances: Allowances, *, steer: bool) -> None:
        self._run, self._certifier, self._rng = task.run, task.certifier, task.rng
        self._allowances = allowances
        self._steer = steer
        self._ceilings: dict[str, int] = {}
        self._max_attempts = MAX_ATTEMPTS
        self.short_of_budget = False
        # The sites that we still mean to certify. The others get a bound when the run closes.
        fewest = max(fewest_rows(target, self.alpha) for target in task.certifier.targets)
        self.hopeful = {site for site in task.run.sites if allowances.to_attempt(site) >= fewest}

    @property
    def alpha(self) -> float:
        """What the next attempt would spend."""
        return ALPHA_SHARE * self._certifier.alpha_left

    def out_of_reach(self, groups: Sequence[GroupEstimate]) -> list[str]:
        """Sites that would probably fail even after all the training that is to be had."""
        lost = set()
        for group in self._narrow(groups):
            lost |= self._used_up(group)
            used = group.rows / (group.rows + self._room(group))
            columns = len(self._run.sites[min(group.estimates)].columns)
            if used < 1 / 4 and group.rows < max(1_000, 40 * columns):
                continue  # a learning curve can start flat
            growth = min(_FARTHEST_GROWTH, 1 / used)
            # The group's curve says little of a site unlike the rest, until its own rows are in.
            unusual = 3 * np.median(
                [estimate.rate_over_limit for estimate in group.estimates.values()]
            )
            best = {
                site: self._best_chance(group, site, growth)
                for site, estimate in group.estimates.items()
                if estimate.rate_over_limit < unusual
                or self._run.frontier(site) >= max(200, 10 * columns)
                or not self._allowances.to_train(site)
            }
            # The more of the tables is gone, the better the odds must be to take more.
            together = 1.0
            for site in sorted(best, key=best.__getitem__, reverse=True):
                together *= best[site]
                if best[site] < WORTH_TRYING or together < min(WORTH_TRYING, 3 * used):
                    lost.add(site)
        return sorted(lost)

    def next_draw(self, groups: Sequence[GroupEstimate]) -> dict[str, int]:
        """Fresh training rows by site. Nothing means: attempt now, at the sites still hopeful."""
        if len(self._certifier.spends) >= self._max_attempts:
            self.hopeful.clear()
        self._give_up(self.out_of_reach(groups), groups)
        while live := self._narrow(groups):
            now = [self._forecast(group, 1) for group in live]
            total = sum(o.rows + f.rows.sum() for o, f in zip(live, now, strict=True))
            draw: dict[str, int] = {}
            for group, forecast in zip(live, now, strict=True):
                elsewhere = total - group.rows - forecast.rows.sum()
                growth = self._best_growth(group, forecast, elsewhere)
                budget = self._allowances.for_training - sum(draw.values())
                rows = min(budget, (growth - 1) * group.rows)
                draw |= self._draw(group, rows, self._weights(group))
            if draw:
                return draw
            if not (blocker := self._blocker(live, now)):
                break
            self._give_up([blocker], groups)
        return {}

    def attempt(
        self, groups: Sequence[GroupEstimate], models: Mapping[str, Model]
    ) -> dict[str, SequentialPlan]:
        """A test for each hopeful site, most doubtful first."""
        plans, doubts = {}, {}
        for group in self._narrow(groups):
            forecast = self._forecast(group, 1)
            # A long test is dropped for a retry sooner where more training clearly helps.
            retry = 0.4 * forecast.rows.sum() + self._longest_test(group, 0) / 6
            helps = np.clip(4 * (1 - group.curve.factor(2)), 0.1, 1)
            for i, (site, estimate) in enumerate(group.estimates.items()):
                rows = self._allowances.to_attempt(site)
                if self._ceilings:
                    rows = min(rows, 2 * self._longest_test(group, 0))
                # With no more to train on, a second attempt would be no better than this one.
                patience = retry / helps if self._room(group) else rows
                plans[site] = SequentialPlan(models[site], estimate, rows, int(patience))
                doubts[site] = (forecast.chances[i], -forecast.rows[i])
        return {site: plans[site] for site in sorted(plans, key=doubts.__getitem__)}

    def draw_after_failure(self, groups: Sequence[GroupEstimate]) -> dict[str, int]:
        """The estimates were too hopeful, and may be so at sites that the attempt never reached."""
        draw: dict[str, int] = {}
        for group in self._narrow(groups):
            rows = _GROWTH_PER_FAILURE * len(self._certifier.spends) * group.rows
            room = min(self._room(group), self._allowances.for_training - sum(draw.values()))
            draw |= self._draw(group, min(rows, room), np.ones(len(group.estimates)))
        return draw

    @property
    def _evidence(self) -> float:
        return evidence_to_pass(self.alpha)

    def _used_up(self, group: GroupEstimate) -> set[str]:
        """Sites with too few fresh rows to certify even a perfect model."""
        fewest = {site: p.fewest_rows(self.alpha) for site, p in group.estimates.items()}
        return {site for site, rows in fewest.items() if self._allowances.to_attempt(site) < rows}

    def _best_chance(self, group: GroupEstimate, site: str, growth: float) -> float:
        # Other sites are not drained on a hope that this one's own rows cannot back.
        curve = group.curve.optimistic() if self._allowances.to_train(site) else group.curve
        limit = np.array([self._allowances.to_attempt(site)], dtype=float)
        return float(
            chances([group.estimates[site]], self._evidence, limit, curve.factor(growth))[0]
        )

    def _narrow(self, groups: Sequence[GroupEstimate]) -> list[GroupEstimate]:
        narrowed = (
            GroupEstimate(
                o.rows, {s: b for s, b in o.estimates.items() if s in self.hopeful}, o.curve
            )
            for o in groups
        )
        return [group for group in narrowed if group.estimates]

    def _give_up(self, sites: Sequence[str], groups: Sequence[GroupEstimate]) -> None:
        for group in self._narrow(groups):
            if not group.estimates.keys().isdisjoint(sites):
                self._max_attempts = min(self._max_attempts, len(self._certifier.spends) + 1)
                self.short_of_budget |= self._limited_by_budget(group, sites)
                for site in group.estimates:
                    ceiling = _GROWTH_AFTER_GIVING_UP * max(group.rows, 1_000)
                    self._ceilings.setdefault(site, ceiling)
        self.hopeful.difference_update(sites)

    def _limited_by_budget(self, group: GroupEstimate, sites: Sequence[str]) -> bool:
        """Whether one of these sites might have got below epsilon with the tables' own rows."""
        in_tables = sum(map(self._allowances.to_train, group.estimates))
        factor = group.curve.optimistic().factor(1 + in_tables / group.rows)
        rates_over_limit = [
            estimate.rate_over_limit for s, estimate in group.estimates.items() if s in sites
        ]
        promising = bool(min(rates_over_limit) * factor < 1)
        return promising and self._allowances.for_training < in_tables

    def _room(self, group: GroupEstimate) -> int:
        """How many more rows this group may train on."""
        in_tables = sum(map(self._allowances.to_train, group.estimates))
        ceilings = [self._ceilings.get(site, math.inf) - group.rows for site in group.estimates]
        return int(max(0, min(in_tables, self._allowances.for_training, max(ceilings))))

    def _longest_test(self, group: GroupEstimate, extra_rows: float) -> int:
        """The longest test that a forecast counts as a pass."""
        rarest = min(group.estimates.values(), key=lambda p: min(g.share for g in p.rates))
        easy_test = rarest.easy_test(self._evidence)
        stake = 0 if self._ceilings else self._run.spent + extra_rows  # little, once it has failed
        return int(1.5 * stake + 8 * easy_test)

    def _weights(self, group: GroupEstimate) -> Floats:
        estimates = list(group.estimates.values())
        return training_weights(estimates) if self._steer else np.ones(len(estimates))

    def _forecast(self, group: GroupEstimate, growth: float) -> _Forecast:
        extra, weights = (growth - 1) * group.rows, self._weights(group)
        trained = np.minimum(
            extra * weights / weights.sum(),
            [self._allowances.to_train(s) for s in group.estimates],
        )
        fresh = np.array([self._allowances.to_attempt(s) for s in group.estimates]) - trained
        limits = fresh.clip(0, self._longest_test(group, extra))
        estimates, factor = [*group.estimates.values()], group.curve.hopeful().factor(growth)
        return _Forecast(
            lengths(estimates, self._evidence, limits, factor),
            chances(estimates, self._evidence, limits, factor),
        )

    def _best_growth(self, group: GroupEstimate, now: _Forecast, elsewhere: float) -> float:
        """The factor by which to grow the group's training set this round."""
        most = 1 + self._room(group) / group.rows
        if now.chances.prod() < WORTH_TRYING:
            typical = np.median([estimate.rate_over_limit for estimate in group.estimates.values()])
            return min(most, 2 if typical > 1.2 else 1.4)

        if now.chances.prod() < _TOO_UNSURE and group.rows < 2 * now.rows.sum():
            return min(most, 1.4)

        def rows_per_success(growth: float) -> float:
            forecast = self._forecast(group, growth)
            rows = elsewhere + growth * group.rows + forecast.rows.sum()
            return float(rows / max(forecast.chances.prod(), 1e-9) ** _RISK_AVERSION)

        best: float = min([1.0, *np.unique(_GROWTHS.clip(max=most))], key=rows_per_success)
        return min(best, 1.4 if best > 1.4 else 1.2)

    def _draw(self, group: GroupEstimate, rows: float, weights: Floats) -> dict[str, int]:
        sites = list(group.estimates)
        blocks = np.array([self._run.sites[site].block for site in sites])
        limits = np.array([self._allowances.to_train(site) for site in sites])
        counts = apportion(rows, weights, blocks, limits, self._rng)
        return {site: int(count) for site, count in zip(sites, counts, strict=True) if count}

    def _blocker(self, groups: Sequence[GroupEstimate], now: Sequence[_Forecast]) -> str | None:
        """The site to leave out, if an attempt at all of them is not worth its alpha."""
        sites = [site for group in groups for site in group.estimates]
        rows = np.concatenate([forecast.rows for forecast in now])
        passing = np.concatenate([forecast.chances for forecast in now])
        # Once a site is given up, the aim is to certify most of the others, not all or none.
        needed = _SAFE_ENOUGH if self._ceilings else WORTH_TRYING
        if passing.prod() < needed:
            return sites[int(passing.argmin())]
        # A test's length varies by about as much as its mean.
        slack = (self._allowances.for_attempt - rows.sum()) / np.linalg.norm(rows)
        if passing.prod() * ndtr(slack) < needed:
            self.short_of_budget = True
            return sites[int(rows.argmax())]
        return None
