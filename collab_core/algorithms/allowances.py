"""How each table, and the budget, is divided among training, attempts and the closing test."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence

from collab_core.algorithms import tuning
from collab_core.algorithms.task import Task
from collab_core.base.errors import InputError, listing
from collab_core.protocol.policy import ShareLevel
from collab_core.stats.estimates import fewest_rows
from collab_core.stats.forecast import evidence_to_pass, rows_to_pass

# The share of the budget that may train. Higher: a better model, but fewer rows to certify it with.
_TRAINING_SHARE_OF_BUDGET = 0.6
# An endless site counts as having the rows for this many mistakes at the limit, and more where
# only this share of them may count. More rows let harder tasks pass, and hopeless ones run longer.
_ENDLESS_MISTAKES, _RAREST_CLASS = 5_000, 0.05
# Under noise, a site keeps rows for this many tests of a good model if others can train instead.
# Higher: surer tests at small sites, and fewer training rows from them.
_NOISY_TESTS = 6


class Allowances:
    """How many rows training, attempts and the closing test may each take at a site.

    It divides what is untouched when it is made: proof constants may already have used some.
    """

    def __init__(
        self,
        task: Task,
        most_a_site: int = sys.maxsize,
        *,
        trains: bool = True,
        alone: bool = False,
    ) -> None:
        """In a run that trains each site `alone`, no site can make up for another's rows."""
        self._run = run = task.run
        self.test_share = 1 - tuning.TRAINING_SHARE if trains else 1
        self._suits_learner = task.trains_at
        self._noisy = bool(task.noisy_sites)
        # Without noise, any personalized site may come to need a model of its own.
        self._each_needs_own_rows = alone if self._noisy else task.personalized
        self._budget = 0 if run.budget is None else run.budget_left
        self._starts = {name: run.rows_used(name) for name in run.sites}
        counted = _RAREST_CLASS if run.positive is not None or task.subgroups else 1
        endless = int(_ENDLESS_MISTAKES / task.certifier.epsilon / counted)
        self._test_rows = {
            name: min(most_a_site, endless if site.rows is None else run.fresh_rows(name))
            for name, site in run.sites.items()
        }
        self.sizes = {s: rows + trains * run.spare_rows(s) for s, rows in self._test_rows.items()}
        self._most_to_train = self._training_rows(task) if trains and task.targets else {}
        self._one_block_each = sum(site.block for site in run.sites.values())
        if run.budget_left < (least := (2 if trains else 1) * self._one_block_each):
            work = "train and test" if trains else "test"
            raise InputError(
                f"A budget of {run.budget:,} cannot {work} at "
                f"{len(run.sites)} site(s). Raise --budget to {least:,} at the very least."
            )

    def start(self, site: str) -> int:
        return self._starts[site]

    def leave_out(self, site: str) -> None:
        """Take no more of its rows."""
        self.sizes[site] = 0

    def can_train(self, site: str) -> bool:
        return self._suits_learner(site) and self.training_stop(site) >= self.step(site)

    def step(self, site: str) -> int:
        """The fewest fresh rows that can be drawn."""
        return self._run.sites[site].block

    def training_stop(self, site: str) -> int:
        """The position at which training must stop taking fresh rows."""
        return min(self.tests_start(site), self._run.training_cap(site))

    def tests_start(self, site: str) -> int:
        """The position from which the site's rows are kept for tests."""
        share = tuning.TRAINING_SHARE * self.sizes[site]
        rows = self._run.whole_blocks(site, min(share, self._most_to_train.get(site, share)))
        spare = self._run.sites[site].spare
        return min(max(spare, self.start(site) + rows), self._run.training_end(site))

    def test_share_at(self, site: str) -> float:
        """Of the rows that could test there, the share that training leaves to the tests."""
        described = self._run.sites[site]
        for_tests = self.test_share * ((described.test_rows or 1) + described.spare)
        return 1 if described.scope.is_split else min(1, for_tests / (described.test_rows or 1))

    def free_to_train(self, site: str) -> int:
        """The rows that a first draw takes in any case, since their labels are paid for."""
        return self._run.spare_rows(site) * self._run.sites[site].on_demand

    def _training_rows(self, task: Task) -> dict[str, float]:
        """The most rows that each site can train on and still be tested.

        A small site keeps what a good model's test would need, if the other sites can make up for
        its rows. Otherwise it keeps what a perfect model's would.
        """
        run, alpha = self._run, tuning.ATTEMPT_ALPHA_SHARE * task.certifier.delta
        perfect = max(fewest_rows(target, alpha) for target in task.targets)
        evidence = evidence_to_pass(alpha)
        good = max(float(rows_to_pass(t.limit / 2, t.limit, evidence)) for t in task.targets)

        def in_all(rows: Mapping[str, float]) -> float:
            return sum(min(rows[s], run.training_cap(s)) for s in rows if self._suits_learner(s))

        usual = in_all({site: tuning.TRAINING_SHARE * size for site, size in self.sizes.items()})
        for kept in () if self._each_needs_own_rows else self._tests_to_keep(good):
            rows = {site: self._left_to_train(site, kept, perfect) for site in self.sizes}
            if in_all(rows) and in_all(rows) >= usual / 2:
                return rows
        return {s: max(self._left_to_train(s, perfect, perfect), self.step(s)) for s in self.sizes}

    def _tests_to_keep(self, good: float) -> list[float]:
        """The most generous first. Under noise, a test is longer and a small site adds little."""
        return [_NOISY_TESTS * good, good] if self._noisy else [good]

    def _left_to_train(self, site: str, kept: float, fewest: float) -> float:
        """A site that is too small for a test of the `fewest` rows trains on its usual share."""
        size, block = self.sizes[site], self.step(site)
        usual = tuning.TRAINING_SHARE * size
        to_divide = self._run.whole_blocks(site, size - self._kept_to_close(site))
        left = max(0, to_divide - math.ceil(kept / block) * block)
        return min(usual, left) if to_divide >= fewest else usual

    def _kept_to_close(self, site: str) -> float:
        return min(
            tuning.CLOSING_ROWS, tuning.CLOSING_SHARE * min(self.sizes[site], self._test_rows[site])
        )

    def to_train(self, site: str) -> int:
        """Fresh rows that training may still take."""
        left = self.training_stop(site) - self._run.frontier(site)
        return left if self.can_train(site) and left >= self.step(site) else 0

    def is_capped(self, site: str) -> bool:
        """Whether its owner's cap on rows or queries has stopped the run from asking for more."""
        run = self._run
        stop, trained = run.training_cap(site), run.trained_to(site)
        reached_cap = self.test_share < 1 and stop <= trained and stop < self.tests_start(site)
        return run.queries_left(site) < 1 or (reached_cap and self._suits_learner(site))

    def to_attempt(self, site: str) -> int:
        """Fresh rows that an attempt may take, leaving some for the closing test."""
        if self._run.queries_left(site) < 2:
            return 0
        return self._run.whole_blocks(site, self.to_close(site) - self._kept_to_close(site))

    def to_close(self, site: str) -> int:
        left = self.start(site) + self.sizes[site] - self._run.rows_used(site)
        return max(0, min(left, self._run.fresh_rows(site)))

    @property
    def for_training(self) -> int:
        """What is left of the budget for training."""
        run = self._run
        for_tests = (1 - _TRAINING_SHARE_OF_BUDGET) * self._budget
        return max(0, min(int(run.budget_left - for_tests), self.for_attempt))

    @property
    def for_attempt(self) -> int:
        run = self._run
        kept = min(tuning.CLOSING_SHARE * self._budget, tuning.CLOSING_ROWS * len(run.sites))
        return max(0, run.budget_left - max(int(kept), self._one_block_each))

    @property
    def budget_is_spent(self) -> bool:
        return self.for_training < self._budget / 20

    def first_draw(
        self, partition: Sequence[Sequence[str]], rows: Callable[[Sequence[str]], int]
    ) -> dict[str, int]:
        """So many `rows` for each group's training sites, evenly as far as their tables allow."""
        run, draw = self._run, {}
        extra = max(0, self.for_training - self._one_block_each) / len(run.sites)
        for sites in partition:
            training_sites = [site for site in sites if self.can_train(site)]
            if not training_sites:
                raise self._nothing_to_train(sites)
            left: float = rows(training_sites)
            if self._noisy and sum(map(self.to_train, training_sites)) < 2 * left:
                left *= 2  # what would remain is too little for a stage of its own
            for i, site in enumerate(sorted(training_sites, key=self.to_train)):
                block = run.sites[site].block
                wanted = max(1, math.ceil(left / (len(training_sites) - i) / block)) * block
                wanted = max(wanted, self.free_to_train(site))
                draw[site] = run.whole_blocks(site, min(wanted, block + extra, self.to_train(site)))
                left -= draw[site] if self._noisy else left / (len(training_sites) - i)
        return dict(sorted(draw.items()))

    def _nothing_to_train(self, sites: Sequence[str]) -> InputError:
        if all(self._run.sites[site].share is ShareLevel.COUNTS for site in sites):
            return InputError(
                f"There are no rows to train on at {listing(sites)}: --share counts allows none. "
                "Add a site that shares more, or test a saved model with `certify`."
            )
        return InputError(
            f"There are no rows to train on at {listing(sites)}. A site's rows train only at a "
            "--share level that the learner can use, within its --max-released and --max-queries, "
            f"and if it has {2 * min(map(self.step, sites)):,} or more outside any holdout and "
            "its reserve. With a time column, they must be from before --test-from."
        )
