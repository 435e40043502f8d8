"""Train more, try to certify, or give a site up: whichever is expected to cost least."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from collab_core._algorithms.contract import Task
from collab_core._algorithms.steering.allowances import Allowances
from collab_core._algorithms.steering.assessment import Outlook
from collab_core._algorithms.steering.shares import apportion, training_weights
from collab_core._data import Floats
from collab_core._models.model import Model
from collab_core._stats.forecast import evidence_to_pass
from collab_core._stats.prospects import chances, fewest_rows, lengths
from collab_core._stats.trials import SequentialPlan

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
        self._study, self._certifier, self._rng = task.study, task.certifier, task.rng
        self._allowances = allowances
        self._steer = steer
        self._ceilings: dict[str, int] = {}
        self._max_attempts = MAX_ATTEMPTS
        self.short_of_budget = False
        # The sites that we still mean to certify. The others get a bound when the run closes.
        fewest = max(fewest_rows(target, self.alpha) for target in task.certifier.targets)
        self.hopeful = {site for site in task.study.sites if allowances.to_attempt(site) >= fewest}

    @property
    def alpha(self) -> float:
        """What the next attempt would spend."""
        return ALPHA_SHARE * self._certifier.alpha_left

    def out_of_reach(self, outlooks: Sequence[Outlook]) -> list[str]:
        """Sites that would probably fail even after all the training that is to be had."""
        lost = set()
        for outlook in self._narrow(outlooks):
            lost |= self._used_up(outlook)
            used = outlook.rows / (outlook.rows + self._room(outlook))
            columns = len(self._study.sites[min(outlook.prospects)].columns)
            if used < 1 / 4 and outlook.rows < max(1_000, 40 * columns):
                continue  # a learning curve can start flat
            growth = min(_FARTHEST_GROWTH, 1 / used)
            # The group's curve says little of a site unlike the rest, until its own rows are in.
            unusual = 3 * np.median([prospect.strain for prospect in outlook.prospects.values()])
            best = {
                site: self._best_chance(outlook, site, growth)
                for site, prospect in outlook.prospects.items()
                if prospect.strain < unusual
                or self._study.frontier(site) >= max(200, 10 * columns)
                or not self._allowances.to_train(site)
            }
            # The more of the tables is gone, the better the odds must be to take more.
            together = 1.0
            for site in sorted(best, key=best.__getitem__, reverse=True):
                together *= best[site]
                if best[site] < WORTH_TRYING or together < min(WORTH_TRYING, 3 * used):
                    lost.add(site)
        return sorted(lost)

    def next_draw(self, outlooks: Sequence[Outlook]) -> dict[str, int]:
        """Fresh training rows by site. Nothing means: attempt now, at the sites still hopeful."""
        if len(self._certifier.spends) >= self._max_attempts:
            self.hopeful.clear()
        self._give_up(self.out_of_reach(outlooks), outlooks)
        while live := self._narrow(outlooks):
            now = [self._forecast(outlook, 1) for outlook in live]
            total = sum(o.rows + f.rows.sum() for o, f in zip(live, now, strict=True))
            draw: dict[str, int] = {}
            for outlook, forecast in zip(live, now, strict=True):
                elsewhere = total - outlook.rows - forecast.rows.sum()
                growth = self._best_growth(outlook, forecast, elsewhere)
                budget = self._allowances.for_training - sum(draw.values())
                rows = min(budget, (growth - 1) * outlook.rows)
                draw |= self._draw(outlook, rows, self._weights(outlook))
            if draw:
                return draw
            if not (blocker := self._blocker(live, now)):
                break
            self._give_up([blocker], outlooks)
        return {}

    def attempt(
        self, outlooks: Sequence[Outlook], models: Mapping[str, Model]
    ) -> dict[str, SequentialPlan]:
        """A test for each hopeful site, most doubtful first."""
        plans, doubts = {}, {}
        for outlook in self._narrow(outlooks):
            forecast = self._forecast(outlook, 1)
            # A long test is dropped for a retry sooner where more training clearly helps.
            retry = 0.4 * forecast.rows.sum() + self._longest_test(outlook, 0) / 6
            helps = np.clip(4 * (1 - outlook.curve.factor(2)), 0.1, 1)
            for i, (site, prospect) in enumerate(outlook.prospects.items()):
                rows = self._allowances.to_attempt(site)
                if self._ceilings:
                    rows = min(rows, 2 * self._longest_test(outlook, 0))
                # With no more to train on, a second attempt would be no better than this one.
                patience = retry / helps if self._room(outlook) else rows
                plans[site] = SequentialPlan(models[site], prospect, rows, int(patience))
                doubts[site] = (forecast.chances[i], -forecast.rows[i])
        return {site: plans[site] for site in sorted(plans, key=doubts.__getitem__)}

    def draw_after_failure(self, outlooks: Sequence[Outlook]) -> dict[str, int]:
        """The estimates were too hopeful, and may be so at sites that the attempt never reached."""
        draw: dict[str, int] = {}
        for outlook in self._narrow(outlooks):
            rows = _GROWTH_PER_FAILURE * len(self._certifier.spends) * outlook.rows
            room = min(self._room(outlook), self._allowances.for_training - sum(draw.values()))
            draw |= self._draw(outlook, min(rows, room), np.ones(len(outlook.prospects)))
        return draw

    @property
    def _evidence(self) -> float:
        return evidence_to_pass(self.alpha)

    def _used_up(self, outlook: Outlook) -> set[str]:
        """Sites with too few fresh rows to certify even a perfect model."""
        fewest = {site: p.fewest_rows(self.alpha) for site, p in outlook.prospects.items()}
        return {site for site, rows in fewest.items() if self._allowances.to_attempt(site) < rows}

    def _best_chance(self, outlook: Outlook, site: str, growth: float) -> float:
        # Other sites are not drained on a hope that this one's own rows cannot back.
        curve = outlook.curve.optimistic() if self._allowances.to_train(site) else outlook.curve
        limit = np.array([self._allowances.to_attempt(site)], dtype=float)
        return float(
            chances([outlook.prospects[site]], self._evidence, limit, curve.factor(growth))[0]
        )

    def _narrow(self, outlooks: Sequence[Outlook]) -> list[Outlook]:
        narrowed = (
            Outlook(o.rows, {s: b for s, b in o.prospects.items() if s in self.hopeful}, o.curve)
            for o in outlooks
        )
        return [outlook for outlook in narrowed if outlook.prospects]

    def _give_up(self, sites: Sequence[str], outlooks: Sequence[Outlook]) -> None:
        for outlook in self._narrow(outlooks):
            if not outlook.prospects.keys().isdisjoint(sites):
                self._max_attempts = min(self._max_attempts, len(self._certifier.spends) + 1)
                self.short_of_budget |= self._limited_by_budget(outlook, sites)
                for site in outlook.prospects:
                    ceiling = _GROWTH_AFTER_GIVING_UP * max(outlook.rows, 1_000)
                    self._ceilings.setdefault(site, ceiling)
        self.hopeful.difference_update(sites)

    def _limited_by_budget(self, outlook: Outlook, sites: Sequence[str]) -> bool:
        """Whether one of these sites might have got below epsilon with the tables' own rows."""
        in_tables = sum(map(self._allowances.to_train, outlook.prospects))
        factor = outlook.curve.optimistic().factor(1 + in_tables / outlook.rows)
        strains = [prospect.strain for s, prospect in outlook.prospects.items() if s in sites]
        promising = bool(min(strains) * factor < 1)
        return promising and self._allowances.for_training < in_tables

    def _room(self, outlook: Outlook) -> int:
        """How many more rows this group may train on."""
        in_tables = sum(map(self._allowances.to_train, outlook.prospects))
        ceilings = [self._ceilings.get(site, math.inf) - outlook.rows for site in outlook.prospects]
        return int(max(0, min(in_tables, self._allowances.for_training, max(ceilings))))

    def _longest_test(self, outlook: Outlook, extra_rows: float) -> int:
        """The longest test that a forecast counts as a pass."""
        rarest = min(outlook.prospects.values(), key=lambda p: min(g.share for g in p.guesses))
        easy_test = rarest.easy_test(self._evidence)
        stake = (
            0 if self._ceilings else self._study.spent + extra_rows
        )  # little, once it has failed
        return int(1.5 * stake + 8 * easy_test)

    def _weights(self, outlook: Outlook) -> Floats:
        prospects = list(outlook.prospects.values())
        return training_weights(prospects) if self._steer else np.ones(len(prospects))

    def _forecast(self, outlook: Outlook, growth: float) -> _Forecast:
        extra, weights = (growth - 1) * outlook.rows, self._weights(outlook)
        trained = np.minimum(
            extra * weights / weights.sum(),
            [self._allowances.to_train(s) for s in outlook.prospects],
        )
        fresh = np.array([self._allowances.to_attempt(s) for s in outlook.prospects]) - trained
        limits = fresh.clip(0, self._longest_test(outlook, extra))
        prospects, factor = [*outlook.prospects.values()], outlook.curve.hopeful().factor(growth)
        return _Forecast(
            lengths(prospects, self._evidence, limits, factor),
            chances(prospects, self._evidence, limits, factor),
        )

    def _best_growth(self, outlook: Outlook, now: _Forecast, elsewhere: float) -> float:
        """The factor by which to grow the group's training set this round."""
        most = 1 + self._room(outlook) / outlook.rows
        if now.chances.prod() < WORTH_TRYING:
            typical = np.median([prospect.strain for prospect in outlook.prospects.values()])
            return min(most, 2 if typical > 1.2 else 1.4)

        if now.chances.prod() < _TOO_UNSURE and outlook.rows < 2 * now.rows.sum():
            return min(most, 1.4)

        def rows_per_success(growth: float) -> float:
            forecast = self._forecast(outlook, growth)
            rows = elsewhere + growth * outlook.rows + forecast.rows.sum()
            return float(rows / max(forecast.chances.prod(), 1e-9) ** _RISK_AVERSION)

        best: float = min([1.0, *np.unique(_GROWTHS.clip(max=most))], key=rows_per_success)
        return min(best, 1.4 if best > 1.4 else 1.2)

    def _draw(self, outlook: Outlook, rows: float, weights: Floats) -> dict[str, int]:
        sites = list(outlook.prospects)
        blocks = np.array([self._study.sites[site].block for site in sites])
        limits = np.array([self._allowances.to_train(site) for site in sites])
        counts = apportion(rows, weights, blocks, limits, self._rng)
        return {site: int(count) for site, count in zip(sites, counts, strict=True) if count}

    def _blocker(self, outlooks: Sequence[Outlook], now: Sequence[_Forecast]) -> str | None:
        """The site to leave out, if an attempt at all of them is not worth its alpha."""
        sites = [site for outlook in outlooks for site in outlook.prospects]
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
