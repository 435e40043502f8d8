"""Train more, try to certify, or give a site up: whichever is expected to cost least."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from collab_core.algorithms import tuning
from collab_core.algorithms.allowances import Allowances
from collab_core.algorithms.attempts import Forecast, testable, weakest_link
from collab_core.algorithms.steering.assessment import GroupEstimate
from collab_core.algorithms.steering.chain import (
    BATCH_SHARE,
    SAFE_BATCH,
    SUMMED_BATCH_SHARE,
    Schedule,
    Tests,
)
from collab_core.algorithms.steering.draws import Drawing, apportion
from collab_core.algorithms.task import Task
from collab_core.certify.site_tests import SequentialPlan
from collab_core.data.rows import Floats
from collab_core.learners.groups.training import Fitted
from collab_core.stats.estimates import chances
from collab_core.stats.forecast import evidence_to_pass

# The growths of the training rows that are weighed against attempting now.
_GROWTHS = np.array([tuning.SMALL_STEP, tuning.STEP, tuning.LARGE_STEP, 4, 8])
# A typical rate this far over its limit calls for a large step. Higher: more, smaller rounds.
_FAR_OVER_LIMIT = 1.2
# A chain starts once the training rows are this share of its tests' rows. Higher: a surer start,
# and a dearer one.
_BEFORE_A_CHAIN = 0.18
# How much the risk of a chain's later batches counts, since there is still time to train for them.
# Higher: it starts later.
_LATER_RISK = 0.2
# A retry is taken to cost this share of the longest test, beside the style's share of the attempt.
# Higher: slow tests hold on, and failures cost more.
_RETRY_SHARE_OF_LONGEST = 1 / 6
# How far ahead a learning curve is believed. Higher: sites are given up later.
_FARTHEST_GROWTH = 32
# A site whose rate is this many times the typical one is not given up before it has trained on so
# many rows, and so many for each column. A higher ratio gives up sooner, and more rows later.
_UNUSUAL, _OWN_ROWS, _OWN_ROWS_A_COLUMN = 3, 200, 10
# Once a site is given up, its group's training rows grow by at most this. Higher: more of the other
# sites are certified, and a failed run costs more.
_GROWTH_AFTER_GIVING_UP = 2


class Planner:
    """Decides each round's next step, from the estimates and the rows that are left."""

    def __init__(
        self, task: Task, allowances: Allowances, drawing: Drawing, *, may_chain: bool = False
    ) -> None:
        self._run, self._certifier, self._rng = task.run, task.certifier, task.rng
        self._allowances, self._drawing = allowances, drawing
        self._chained = may_chain and _suits_a_chain(task)
        self._style = _style_for(task, chained=self._chained)
        self._most_rows: dict[str, int] = {}  # to train on, once some site has been given up
        self._max_attempts = tuning.MAX_ATTEMPTS
        self.short_of_budget = False
        # The sites that we still mean to certify. The others get a bound when the run closes.
        self.candidates = set(testable(allowances, task.certifier.targets, self.alpha))

    @property
    def alpha(self) -> float:
        """The alpha at which the next tests would run."""
        return self._certifier.chain_alpha or self._style.alpha_share * self._certifier.alpha_left

    @property
    def chain(self) -> set[str]:
        """The sites to test as a chain. Once one is given up, any that pass are worth having."""
        return set(self.candidates) if self._chained or self._has_given_up else set()

    def next_draw(self, groups: Sequence[GroupEstimate]) -> dict[str, int]:
        """Fresh training rows by site. Nothing means: attempt now, at the candidate sites."""
        if len(self._certifier.spends) >= self._max_attempts and not self._certifier.chain_alpha:
            self.candidates.clear()
        self._give_up(self._to_give_up(groups), groups)
        while live := self._of_candidates(groups):
            schedules = [self._schedule(group) for group in live]
            if draw := self._cheapest_draw(live, schedules):
                return draw
            weakest = weakest_link(
                Forecast.joined([schedule.forecast for schedule in schedules]),
                self._least_chance,
                self._allowances.for_attempt,
                chained=self._chained,
            )
            if weakest is None:
                break
            self.short_of_budget |= weakest.is_too_costly
            self._give_up([weakest.site], groups)
        return {}

    def draw_after_failure(self, groups: Sequence[GroupEstimate]) -> dict[str, int]:
        """The smallest step, evenly. A failed test's own rows cannot train at every site."""
        draw: dict[str, int] = {}
        for group in self._of_candidates(groups):
            rows = (self._as_a_stage(group, tuning.SMALL_STEP) - 1) * group.rows
            most = min(
                self._rows_to_be_had(group), self._allowances.for_training - sum(draw.values())
            )
            draw |= self._draw(group, min(rows, most), np.ones(len(group.estimates)))
        return draw

    def next_to_test(self, groups: Sequence[GroupEstimate]) -> set[str]:
        schedules = map(self._schedule, self._of_candidates(groups))
        return {its.forecast.sites[i] for its in schedules for i in np.flatnonzero(its.is_next)}

    def tests(
        self, groups: Sequence[GroupEstimate], fitted: Mapping[str, Fitted]
    ) -> dict[str, SequentialPlan]:
        """A test for each of these models. The most doubtful comes first, or in a chain, last."""
        plans, safety, style = {}, {}, self._style
        for group in self._of_candidates(groups):
            forecast = self._schedule(group).forecast
            # With no more to train on, a second attempt would be no better than this one.
            can_retry = self._rows_to_be_had(group) > 0
            retry = (
                style.retry_share * forecast.rows.sum()
                + _RETRY_SHARE_OF_LONGEST * self._longest_test(group, 0)
            )
            for i, (site, estimate) in enumerate(group.estimates.items()):
                if site in fitted:
                    rows = self._allowances.to_attempt(site)
                    if can_retry and forecast.rows[i] < rows / 2:
                        rows -= int(style.kept_for_retry * rows)
                    patience = int(retry) if can_retry else rows
                    model, calibration = fitted[site].model, fitted[site].calibration
                    plans[site] = SequentialPlan(
                        model,
                        estimate,
                        rows,
                        patience,
                        least_chance=style.least_chance,
                        log_odds_per_score=calibration.slope if calibration else 0,
                    )
                    safety[site] = (forecast.chances[i], -forecast.rows[i])
        order = sorted(plans, key=safety.__getitem__, reverse=bool(self.chain))
        return {site: plans[site] for site in order}

    def out_of_reach(self, groups: Sequence[GroupEstimate]) -> list[str]:
        """The sites that would probably fail even after all the training that is to be had."""
        lost = set()
        for group in self._of_candidates(groups):
            lost |= self._used_up(group)
            if self._is_too_soon_to_tell(group):
                continue
            best = {site: self._best_chance(group, site) for site in self._judged(group)}
            together = 1.0
            for site in sorted(best, key=best.__getitem__, reverse=True):
                together = best[site] * (1 if self._chained else together)
                if together < tuning.WORTH_TRYING:
                    lost.add(site)
        return sorted(lost)

    # Giving sites up.

    @property
    def _has_given_up(self) -> bool:
        return bool(self._most_rows)

    @property
    def _least_chance(self) -> float:
        """Once a site is given up, the aim is to keep the others."""
        is_salvaging = self._has_given_up and not self._chained
        return tuning.SAFE_ENOUGH if is_salvaging else tuning.WORTH_TRYING

    def _to_give_up(self, groups: Sequence[GroupEstimate]) -> list[str]:
        lost = self.out_of_reach(groups)
        if not self._chained:
            return lost
        # In a chain the hardest sites come last, and can be judged when only they are left.
        return [
            site
            for group in self._of_candidates(groups)
            for site in (
                group.estimates if set(group.estimates) <= set(lost) else self._used_up(group)
            )
        ]

    def _used_up(self, group: GroupEstimate) -> set[str]:
        """The sites with too few fresh rows to certify even a perfect model."""
        fewest = {site: its.fewest_rows(self.alpha) for site, its in group.estimates.items()}
        return {site for site, rows in fewest.items() if self._allowances.to_attempt(site) < rows}

    def _is_too_soon_to_tell(self, group: GroupEstimate) -> bool:
        columns = len(self._run.sites[min(group.estimates)].columns)
        early_rows = max(tuning.EARLY_ROWS, tuning.EARLY_ROWS_A_COLUMN * columns)
        is_early = group.rows < early_rows and 1 / self._most_growth(group) < tuning.EARLY_SHARE
        # More rows also mean less noise, which a learning curve does not foresee.
        return is_early or (group.is_drowned and self._rows_to_be_had(group) > 0)

    def _judged(self, group: GroupEstimate) -> list[str]:
        """The group's curve says little of a site unlike the rest, until its own rows are in."""
        columns = len(self._run.sites[min(group.estimates)].columns)
        enough = max(_OWN_ROWS, _OWN_ROWS_A_COLUMN * columns)
        return [
            site
            for site, its in group.estimates.items()
            if its.rate_over_limit < _UNUSUAL * group.typical_rate_over_limit
            or self._run.frontier(site) >= enough
            or not self._allowances.to_train(site)
        ]

    def _best_chance(self, group: GroupEstimate, site: str) -> float:
        # Other sites are not drained on a hope that this one's own rows cannot back.
        curve = group.curve.optimistic() if self._allowances.to_train(site) else group.curve
        factor = curve.factor(min(_FARTHEST_GROWTH, self._most_growth(group)))
        rows = np.array([self._allowances.to_attempt(site)], dtype=float)
        evidence = evidence_to_pass(self.alpha)
        return float(chances([group.estimates[site]], evidence, rows, factor, last_look=True)[0])

    def _give_up(self, sites: Sequence[str], groups: Sequence[GroupEstimate]) -> None:
        for group in self._of_candidates(groups):
            if not group.estimates.keys().isdisjoint(sites):
                self._max_attempts = min(self._max_attempts, len(self._certifier.spends) + 1)
                self.short_of_budget |= self._limited_by_budget(group, sites)
                most = _GROWTH_AFTER_GIVING_UP * max(group.rows, tuning.EARLY_ROWS)
                for site in group.estimates:
                    self._most_rows.setdefault(site, most)
        self.candidates.difference_update(sites)

    def _limited_by_budget(self, group: GroupEstimate, sites: Sequence[str]) -> bool:
        """Whether one of these sites might have met its targets with the tables' own rows."""
        in_tables = sum(map(self._allowances.to_train, group.estimates))
        factor = group.curve.optimistic().factor(1 + in_tables / group.rows)
        nearest = min(its.rate_over_limit for site, its in group.estimates.items() if site in sites)
        return nearest * factor < 1 and self._allowances.for_training < in_tables

    def _of_candidates(self, groups: Sequence[GroupEstimate]) -> list[GroupEstimate]:
        """The groups, without the sites that have passed or been given up."""
        kept = ({s: e for s, e in g.estimates.items() if s in self.candidates} for g in groups)
        return [replace(g, estimates=left) for g, left in zip(groups, kept, strict=True) if left]

    # Choosing how much more to train.

    def _cheapest_draw(
        self, groups: Sequence[GroupEstimate], schedules: Sequence[Schedule]
    ) -> dict[str, int]:
        costs = [group.rows + now.rows for group, now in zip(groups, schedules, strict=True)]
        draw: dict[str, int] = {}
        for group, now, cost in zip(groups, schedules, costs, strict=True):
            growth = self._best_growth(group, now, elsewhere=sum(costs) - cost)
            if growth > 1:
                least = self._drawing.worthwhile_growth(group.rows, now.forecast)
                growth = self._as_a_stage(group, min(max(growth, least), self._most_growth(group)))
            rows = min(
                (growth - 1) * group.rows, self._allowances.for_training - sum(draw.values())
            )
            draw |= self._draw(group, rows, self._weights(group))
        return draw

    def _best_growth(self, group: GroupEstimate, now: Schedule, elsewhere: float) -> float:
        """The factor by which to grow the group's training rows. Other groups cost `elsewhere`."""
        most = self._most_growth(group)
        if now.next_chance < tuning.WORTH_TRYING:  # the forecasts are then too unsure to compare
            is_far_off = group.typical_rate_over_limit > _FAR_OVER_LIMIT
            return min(most, tuning.LARGE_STEP if is_far_off else tuning.STEP)
        short_by = _BEFORE_A_CHAIN * now.rows / group.rows
        if self._chained and short_by > 1:
            return min(most, tuning.LARGE_STEP, max(short_by, tuning.SMALL_STEP))
        if self._chained and now.next_chance < SAFE_BATCH and group.rows < now.rows:
            return min(most, tuning.STEP)

        def log_cost(growth: float) -> float:
            """Of training so much and then attempting, with a penalty for the risk of failing."""
            then = self._schedule(group, growth)
            more = self._style.training_price * (growth - 1) * group.rows
            rows = elsewhere + group.rows + more + then.rows
            risks = -np.log(then.forecast.chances.clip(1e-9))
            risk = np.where(then.is_next, 1, _LATER_RISK) @ risks
            return float(math.log(rows) + self._style.risk_aversion * risk)

        least = min(most, max(self._drawing.least_growth, self._style.least_step))
        return _part_way(min([1.0, *np.unique(_GROWTHS.clip(least, most))], key=log_cost))

    def _as_a_stage(self, group: GroupEstimate, growth: float) -> float:
        """At least the style's step. Rows that are too few for another stage as large come too."""
        if self._style.least_step == 1:
            return growth
        growth, most = max(growth, self._style.least_step), self._most_growth(group)
        return most if most - growth < growth - 1 else growth

    def _most_growth(self, group: GroupEstimate) -> float:
        return 1 + self._rows_to_be_had(group) / group.rows

    def _rows_to_be_had(self, group: GroupEstimate) -> int:
        """How many more rows this group may train on."""
        in_tables = sum(map(self._allowances.to_train, group.estimates))
        cap = max(self._most_rows.get(site, math.inf) for site in group.estimates)
        rows = int(max(0, min(in_tables, self._allowances.for_training, cap - group.rows)))
        # A stage that is far smaller than the last would fit a worse model.
        return rows if rows >= (self._style.least_step - 1) * group.rows / 4 else 0

    def _weights(self, group: GroupEstimate) -> Floats:
        return self._drawing.weights(list(group.estimates.values()))

    def _draw(self, group: GroupEstimate, rows: float, weights: Floats) -> dict[str, int]:
        sites = list(group.estimates)
        blocks = np.array([self._allowances.step(site) for site in sites])
        limits = np.array([self._allowances.to_train(site) for site in sites])
        counts = apportion(rows, weights, blocks, limits, self._rng)
        return {site: int(count) for site, count in zip(sites, counts, strict=True) if count}

    # Forecasting the tests.

    def _schedule(self, group: GroupEstimate, growth: float = 1) -> Schedule:
        """The group's tests, as they would be after its training rows grew by that factor."""
        run, allowances, sites = self._run, self._allowances, group.estimates
        extra, weights = (growth - 1) * group.rows, self._weights(group)
        trained = np.minimum(extra * weights / weights.sum(), [*map(allowances.to_train, sites)])
        from_tests = (trained - [*map(run.spare_rows, sites)]).clip(0)
        rows_left = np.array([*map(allowances.to_attempt, sites)]) - from_tests
        tests = Tests(sites, self.alpha, rows_left, self._longest_test(group, extra))
        if not self._chained:
            return Schedule.at_once(tests.at_once(group.curve.factor(growth)))
        trains = [
            allowances.can_train(s) and run.training_cap(s) > run.frontier(s) >= run.sites[s].spare
            for s in sites
        ]
        by_sums = any(run.sites[site].share.sums for site in sites)
        return tests.in_batches(
            lambda rows: group.curve.factor(rows / group.rows),
            np.array(trains),
            growth * group.rows,
            SUMMED_BATCH_SHARE if by_sums else BATCH_SHARE,
        )

    def _longest_test(self, group: GroupEstimate, extra_rows: float) -> int:
        """The longest test that a forecast counts as a pass."""
        rarest = min(group.estimates.values(), key=lambda e: min(r.counted_share for r in e.rates))
        easy_test = rarest.easy_test(evidence_to_pass(self.alpha))
        at_stake = 0 if self._has_given_up else self._run.spent + extra_rows
        return int(tuning.TEST_PER_ROW_SPENT * at_stake + tuning.EASY_TESTS * easy_test)


def _part_way(growth: float) -> float:
    """The curve is a guess, so a step goes only part of the way, and then we look again."""
    if growth > 2 * tuning.LARGE_STEP:
        return tuning.LARGE_STEP
    return tuning.STEP if growth > tuning.STEP else min(growth, tuning.SMALL_STEP)


def _suits_a_chain(task: Task) -> bool:
    """Not where each batch would wait for people, nor with noise, where its rows cannot train."""
    return len(task.run.sites) > 1 and not (task.run.looks or task.noisy_sites)


def _style_for(task: Task, *, chained: bool) -> tuning.Style:
    if task.noisy_sites:
        return tuning.IN_STAGES
    style = tuning.AT_ONCE
    if chained:
        style = tuning.IN_A_CHAIN
    elif task.run.looks:
        style = tuning.WITH_ASKING
    return replace(style, least_step=tuning.SLOW_FIT_STEP) if task.fits_slowly else style
