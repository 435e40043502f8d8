"""Train more, try to certify, or give a site up: whichever is expected to cost least."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import ndtr

from collab_core.algorithms.steering import tuning
from collab_core.algorithms.steering.allowances import Allowances
from collab_core.algorithms.steering.assessment import GroupEstimate
from collab_core.algorithms.steering.draws import apportion, training_weights
from collab_core.algorithms.steering.forecasts import Forecast, Tests
from collab_core.algorithms.task import Task
from collab_core.certify.site_tests import SequentialPlan
from collab_core.data.rows import Floats
from collab_core.models.model import Model
from collab_core.stats.estimates import chances, fewest_rows
from collab_core.stats.forecast import evidence_to_pass


class Planner:
    """Decides each round's next step, from the estimates and the rows that are left."""

    def __init__(
        self, task: Task, allowances: Allowances, *, steer: bool, chained: bool = False
    ) -> None:
        """If it is `chained`, sites are tested in waves, whose rows train the later ones."""
        self._run, self._certifier, self._rng = task.run, task.certifier, task.rng
        self._allowances = allowances
        self._steer, self._chained = steer, chained
        self._style = tuning.IN_A_CHAIN if chained else tuning.AT_ONCE
        if task.run.labelling:
            self._style = tuning.WITH_ASKING
        if task.fits_slowly:
            self._style = replace(self._style, least_step=tuning.SLOW_FIT_STEP)
        if task.noisy_sites:
            self._style = tuning.IN_STAGES
        self._most_rows: dict[str, int] = {}  # to train on, once some site has been given up
        self._max_attempts = tuning.MAX_ATTEMPTS
        self.short_of_budget = False
        # The sites that we still mean to certify. The others get a bound when the run closes.
        fewest = max(fewest_rows(target, self.alpha) for target in task.certifier.targets)
        self.candidates = {site for site in task.run.sites if allowances.to_attempt(site) >= fewest}

    @property
    def alpha(self) -> float:
        """At which the next tests would run."""
        return self._certifier.chain_alpha or self._style.alpha_share * self._certifier.alpha_left

    @property
    def wants_chain(self) -> bool:
        """Once a site is given up, whatever can be certified is worth having."""
        return self._chained or bool(self._most_rows)

    def out_of_reach(self, groups: Sequence[GroupEstimate]) -> list[str]:
        """Sites that would probably fail even after all the training that is to be had."""
        lost = set()
        for group in self._of_candidates(groups):
            lost |= self._used_up(group)
            used = group.rows / (group.rows + self._room(group))
            columns = len(self._run.sites[min(group.estimates)].columns)
            early = max(tuning.EARLY_ROWS, tuning.EARLY_ROWS_A_COLUMN * columns)
            if used < tuning.EARLY_SHARE and group.rows < early:
                continue  # a learning curve can start flat
            if group.is_drowned and self._room(group):
                continue  # more rows also mean less noise, which the curve does not foresee
            growth = min(tuning.FARTHEST_GROWTH, 1 / used)
            # The group's curve says little of a site unlike the rest, until its own rows are in.
            enough = max(tuning.OWN_ROWS, tuning.OWN_ROWS_A_COLUMN * columns)
            unusual = tuning.UNUSUAL * group.typical_rate_over_limit
            best = {
                site: self._best_chance(group, site, growth)
                for site, estimate in group.estimates.items()
                if estimate.rate_over_limit < unusual
                or self._run.frontier(site) >= enough
                or not self._allowances.to_train(site)
            }
            together, needed = 1.0, min(tuning.WORTH_TRYING, tuning.ODDS_PER_SHARE_USED * used)
            for site in sorted(best, key=best.__getitem__, reverse=True):
                together *= 1 if self._chained else best[site]
                if best[site] < tuning.WORTH_TRYING or together < needed:
                    lost.add(site)
        return sorted(lost)

    def next_draw(self, groups: Sequence[GroupEstimate]) -> dict[str, int]:
        """Fresh training rows by site. Nothing means: attempt now, at the candidate sites."""
        if len(self._certifier.spends) >= self._max_attempts and not self._certifier.chain_alpha:
            self.candidates.clear()
        lost = self.out_of_reach(groups)
        if self._chained:  # the hardest sites come last, and can be judged then
            live = self._of_candidates(groups)
            lost = [
                s
                for g in live
                for s in (g.estimates if set(lost) >= set(g.estimates) else self._used_up(g))
            ]
        self._give_up(sorted(lost), groups)
        while live := self._of_candidates(groups):
            now = [self._forecast(group, 1) for group in live]
            total = sum(o.rows + f.rows.sum() for o, f in zip(live, now, strict=True))
            draw: dict[str, int] = {}
            for group, forecast in zip(live, now, strict=True):
                elsewhere = total - group.rows - forecast.rows.sum()
                growth = self._best_growth(group, forecast, elsewhere)
                if self._run.labelling and growth > 1:
                    least = self._asking_step(group, forecast)
                    growth = min(max(growth, least), 1 + self._room(group) / group.rows)
                growth = self._as_a_stage(group, growth)
                budget = self._allowances.for_training - sum(draw.values())
                draw |= self._draw(group, (growth - 1) * group.rows, budget, self._weights(group))
            if draw:
                return draw
            if not (blocker := self._blocker(live, now)):
                break
            self._give_up([blocker], groups)
        return {}

    def next_wave(self, groups: Sequence[GroupEstimate]) -> set[str]:
        waves = ((group, self._forecast(group, 1).waves) for group in self._of_candidates(groups))
        return {
            s
            for group, its in waves
            for s, wave in zip(group.estimates, its, strict=True)
            if not wave
        }

    def attempt(
        self, groups: Sequence[GroupEstimate], models: Mapping[str, Model]
    ) -> dict[str, SequentialPlan]:
        """A test for each of these models: most doubtful first, or in a chain, last."""
        plans, doubts = {}, {}
        for group in self._of_candidates(groups):
            forecast, longest = self._forecast(group, 1), self._longest_test(group, 0)
            # A long test is dropped for a retry sooner where more training clearly helps.
            retry = (
                self._style.retry_share * forecast.rows.sum() + longest / tuning.RETRY_TEST_DIVISOR
            )
            helps = np.clip(tuning.HELP_SCALE * (1 - group.curve.factor(2)), tuning.LEAST_HELP, 1)
            for i, (site, estimate) in enumerate(group.estimates.items()):
                if site not in models:
                    continue
                rows = self._allowances.to_attempt(site)
                if self._most_rows:
                    rows = min(rows, tuning.TEST_AFTER_GIVING_UP * longest)
                # A test that runs far longer than expected would leave its site no second chance.
                if self._chained and forecast.rows[i] < rows / 2 and self._room(group):
                    rows -= int(tuning.KEPT_FOR_A_RETRY * rows)
                # With no more to train on, a second attempt would be no better than this one.
                patience = retry / helps if self._room(group) else rows
                plans[site] = SequentialPlan(
                    models[site],
                    estimate,
                    rows,
                    int(patience),
                    least_chance=self._style.least_chance,
                )
                doubts[site] = (forecast.chances[i], -forecast.rows[i])
        return {
            site: plans[site]
            for site in sorted(plans, key=doubts.__getitem__, reverse=self.wants_chain)
        }

    def draw_after_failure(self, groups: Sequence[GroupEstimate]) -> dict[str, int]:
        """The estimates were too hopeful, and may be so at sites that the attempt never reached."""
        draw: dict[str, int] = {}
        for group in self._of_candidates(groups):
            growth = self._style.growth_per_failure * len(self._certifier.spends)
            if self._style.least_step > 1:
                growth = self._as_a_stage(group, 1 + growth) - 1
            rows = growth * group.rows
            room = min(self._room(group), self._allowances.for_training - sum(draw.values()))
            draw |= self._draw(group, rows, room, np.ones(len(group.estimates)))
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
            chances(
                [group.estimates[site]], self._evidence, limit, curve.factor(growth), last_look=True
            )[0]
        )

    def _of_candidates(self, groups: Sequence[GroupEstimate]) -> list[GroupEstimate]:
        """The groups, without the sites that have been given up."""
        kept = ({s: e for s, e in g.estimates.items() if s in self.candidates} for g in groups)
        return [replace(g, estimates=left) for g, left in zip(groups, kept, strict=True) if left]

    def _give_up(self, sites: Sequence[str], groups: Sequence[GroupEstimate]) -> None:
        for group in self._of_candidates(groups):
            if not group.estimates.keys().isdisjoint(sites):
                self._max_attempts = min(self._max_attempts, len(self._certifier.spends) + 1)
                self.short_of_budget |= self._limited_by_budget(group, sites)
                for site in group.estimates:
                    most = tuning.GROWTH_AFTER_GIVING_UP * max(group.rows, tuning.EARLY_ROWS)
                    self._most_rows.setdefault(site, most)
        self.candidates.difference_update(sites)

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
        rooms = [self._most_rows.get(site, math.inf) - group.rows for site in group.estimates]
        room = int(max(0, min(in_tables, self._allowances.for_training, max(rooms))))
        # A stage that is far smaller than the last would fit a worse model.
        return room if room >= (self._style.least_step - 1) * group.rows / 4 else 0

    def _longest_test(self, group: GroupEstimate, extra_rows: float) -> int:
        """The longest test that a forecast counts as a pass."""
        rarest = min(group.estimates.values(), key=lambda e: min(r.counted_share for r in e.rates))
        easy_test = rarest.easy_test(self._evidence)
        stake = 0 if self._most_rows else self._run.spent + extra_rows  # little, once it has failed
        return int(tuning.TEST_PER_ROW_SPENT * stake + tuning.EASY_TESTS * easy_test)

    def _weights(self, group: GroupEstimate) -> Floats:
        estimates = list(group.estimates.values())
        return training_weights(estimates) if self._steer else np.ones(len(estimates))

    def _forecast(self, group: GroupEstimate, growth: float) -> Forecast:
        extra, weights = (growth - 1) * group.rows, self._weights(group)
        trained = np.minimum(
            extra * weights / weights.sum(),
            [self._allowances.to_train(s) for s in group.estimates],
        )
        fresh = np.array([self._allowances.to_attempt(s) for s in group.estimates]) - trained
        longest, curve = self._longest_test(group, extra), group.curve.with_hope(self._style.hope)
        tests = Tests(
            [*group.estimates.values()], self._evidence, fresh.clip(0, longest), fresh <= longest
        )
        if not self._chained:
            return tests.at_once(curve.factor(growth))
        run, sites = self._run, group.estimates
        lends = np.array(
            [self._allowances.lends(s) and run.lendable(s) > run.frontier(s) for s in sites]
        )
        by_sums = any(run.sites[site].share.sums for site in sites)
        share = tuning.SUMMED_WAVE_SHARE if by_sums else tuning.WAVE_SHARE
        return tests.in_waves(
            lambda n: curve.factor(n / group.rows), lends, growth * group.rows, share
        )

    def _best_growth(self, group: GroupEstimate, now: Forecast, elsewhere: float) -> float:
        """The factor by which to grow the group's training set this round."""
        most, chance = 1 + self._room(group) / group.rows, now.next_chance
        if chance < tuning.WORTH_TRYING:
            far_off = group.typical_rate_over_limit > tuning.FAR_OVER_LIMIT
            large = tuning.DROWNED_STEP if group.is_drowned else tuning.LARGE_STEP
            return min(most, large if far_off else tuning.STEP)

        short_by = tuning.BEFORE_A_CHAIN * now.rows.sum() / group.rows
        if self._chained and short_by > 1:
            return min(most, tuning.LARGE_STEP, max(short_by, tuning.SMALL_STEP))
        if self._chained and chance < tuning.SURE_OF_A_WAVE and group.rows < now.rows.sum():
            return min(most, tuning.STEP)
        if chance < tuning.TOO_UNSURE and group.rows < tuning.UNSURE_TRAINING * now.rows.sum():
            return min(most, tuning.STEP)

        def log_cost(growth: float) -> float:
            forecast = self._forecast(group, growth)
            rows = elsewhere + growth * group.rows + forecast.rows.sum()
            if self._run.labelling:
                rows += tuning.RANDOM_SHARE * (growth - 1) * group.rows
            weights = np.where(forecast.waves, tuning.LATER_RISK, 1)
            return float(
                math.log(rows)
                - self._style.risk_aversion * weights @ np.log(forecast.chances.clip(1e-9))
            )

        least = min(
            most, max(tuning.ASKING_STEP * bool(self._run.labelling), self._style.least_step)
        )
        best: float = min([1.0, *np.unique(tuning.GROWTHS.clip(least, most))], key=log_cost)
        # The curve is a guess, so go only part of the way, and then look again.
        if best > 2 * tuning.LARGE_STEP:
            return tuning.LARGE_STEP
        if best > tuning.STEP:
            return tuning.STEP
        return min(best, tuning.SMALL_STEP)

    def _as_a_stage(self, group: GroupEstimate, growth: float) -> float:
        """At least the style's step. Rows too few for another stage as large come too."""
        step, most = self._style.least_step, 1 + self._room(group) / group.rows
        if step == 1 or growth == 1:
            return growth
        growth = max(growth, step)
        return most if most - growth < growth - 1 else growth

    @staticmethod
    def _asking_step(group: GroupEstimate, now: Forecast) -> float:
        """The least growth that is worth a round of asking."""
        if now.next_chance >= tuning.FAR_FROM_PASSING:
            return tuning.ASKING_STEP
        is_cheap = group.rows < tuning.CHEAP_TRAINING * now.rows.sum()
        return tuning.CHEAP_ASKING_STEP if is_cheap else tuning.LARGE_ASKING_STEP

    def _draw(
        self, group: GroupEstimate, rows: float, most: int, weights: Floats
    ) -> dict[str, int]:
        sites = list(group.estimates)
        blocks = np.array([self._allowances.step(site) for site in sites])
        limits = np.array([self._allowances.to_train(site) for site in sites])
        rows = min(most, rows)
        counts = apportion(rows, weights, blocks, limits, self._rng)
        return {site: int(count) for site, count in zip(sites, counts, strict=True) if count}

    def _blocker(self, groups: Sequence[GroupEstimate], now: Sequence[Forecast]) -> str | None:
        """The site to leave out, if an attempt at all of them is not worth its alpha."""
        sites = [site for group in groups for site in group.estimates]
        rows = np.concatenate([forecast.rows for forecast in now])
        passing = np.concatenate([forecast.chances for forecast in now])
        if self._chained:
            return sites[int(passing.argmin())] if passing.max() < tuning.WORTH_TRYING else None
        needed = tuning.SAFE_ENOUGH if self._most_rows else tuning.WORTH_TRYING
        if passing.prod() < needed:
            return sites[int(passing.argmin())]
        # A test's length varies by about as much as its mean.
        slack = (self._allowances.for_attempt - rows.sum()) / np.linalg.norm(rows)
        if passing.prod() * ndtr(slack) < needed:
            self.short_of_budget = True
            return sites[int(rows.argmax())]
        return None
