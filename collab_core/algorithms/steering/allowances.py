"""How each table, and the budget, is divided among training, attempts and the closing test."""

import math
import sys
from collections.abc import Callable, Sequence

from collab_core.algorithms.settings import AlgorithmName
from collab_core.algorithms.steering import tuning
from collab_core.algorithms.task import Task
from collab_core.base.errors import InputError, listing
from collab_core.protocol.policy import Share
from collab_core.stats.estimates import fewest_rows
from collab_core.stats.forecast import evidence_to_pass, rows_to_pass


class Allowances:
    """How many rows training, attempts and the closing test may each take at a site.

    It divides what is untouched when it is made: proof constants may already have used some.
    """

    def __init__(self, task: Task, most_a_site: int = sys.maxsize, *, trains: bool = True) -> None:
        self._run = run = task.run
        self.reserve_share = 1 - tuning.TRAINING_SHARE if trains else 1
        self._suits_learner = task.trains_at
        self._noisy = bool(task.noisy_sites)
        self._budget = 0 if run.budget is None else run.budget_left
        self._starts = {name: run.frontier(name) for name in run.sites}
        counted = tuning.RAREST_CLASS if run.positive is not None or task.subgroups else 1
        endless = int(tuning.ENDLESS_MISTAKES / task.certifier.epsilon / counted)
        self.sizes = {
            name: min(most_a_site, endless if site.rows is None else run.fresh_rows(name))
            for name, site in run.sites.items()
        }
        self._lendable = self._training_rows(task) if trains and task.certifier.targets else {}
        self._one_block_each = sum(site.block for site in run.sites.values())
        if run.budget_left < (least := (2 if trains else 1) * self._one_block_each):
            work = "train and test" if trains else "test"
            raise InputError(
                f"A budget of {run.budget:,} cannot {work} at "
                f"{len(run.sites)} site(s). Raise --budget to {least:,} at the very least."
            )

    def start(self, site: str) -> int:
        return self._starts[site]

    def spare(self, site: str) -> None:
        """Take no more of its rows."""
        self.sizes[site] = 0

    def lends(self, site: str) -> bool:
        return self._suits_learner(site) and self.training_stop(site) >= self.step(site)

    def step(self, site: str) -> int:
        """The fewest fresh rows that can be drawn."""
        return self._run.sites[site].block

    def training_stop(self, site: str) -> int:
        """The position at which training must stop taking fresh rows."""
        return min(self.before_reserve(site), self._run.lendable(site))

    def before_reserve(self, site: str) -> int:
        """The position at which the site's reserve begins."""
        share = tuning.TRAINING_SHARE * self.sizes[site]
        return self.start(site) + self._run.whole_blocks(
            site, min(share, self._lendable.get(site, share))
        )

    def _training_rows(self, task: Task) -> dict[str, float]:
        """The most that each site can lend and still be tested.

        A small site keeps what a good model would need if the others can make up for it, and
        otherwise what a perfect one would. One that cannot pass anyway lends its usual share.
        """
        run, targets = self._run, task.certifier.targets
        alpha = tuning.ATTEMPT_ALPHA_SHARE * task.settings.delta
        fewest = max(fewest_rows(target, alpha) for target in targets)
        evidence = evidence_to_pass(alpha)
        easy = max(float(rows_to_pass(t.limit / 2, t.limit, evidence)) for t in targets)
        usual = {site: tuning.TRAINING_SHARE * size for site, size in self.sizes.items()}

        def keeping(rows: float) -> dict[str, float]:
            lendable = {}
            for site, size in self.sizes.items():
                block = run.sites[site].block
                room = run.whole_blocks(site, size - self._kept_to_close(site))
                left = max(0, room - math.ceil(rows / block) * block)
                lendable[site] = min(usual[site], left) if room >= fewest else usual[site]
            return lendable

        able = [name for name, site in run.sites.items() if self._suits_learner(name)]
        # Under noise, a small site's rows add little to a fit, and its test is longer.
        wishes = [tuning.NOISY_TEST * easy, easy] if self._noisy else [easy]
        for generous in map(keeping, wishes):
            offered, most = (
                sum(min(r[s], run.lendable(s)) for s in able) for r in (generous, usual)
            )
            # A personalized site may need a model of its own, and so rows of its own.
            if 2 * offered >= most and offered and not self._may_stand_alone(task):
                return generous
        return {site: max(rows, run.sites[site].block) for site, rows in keeping(fewest).items()}

    def _may_stand_alone(self, task: Task) -> bool:
        settings = task.settings
        return settings.algorithm == AlgorithmName.ALONE if self._noisy else settings.personalized

    def _kept_to_close(self, site: str) -> float:
        return min(tuning.CLOSING_ROWS, tuning.CLOSING_SHARE * self.sizes[site])

    def to_train(self, site: str) -> int:
        """Fresh rows that training may still take."""
        room = self.training_stop(site) - self._run.frontier(site)
        return room if self.lends(site) and room >= self.step(site) else 0

    def is_capped(self, site: str) -> bool:
        """Whether its owner's cap on rows or queries has stopped the run from asking for more."""
        run = self._run
        stop, trained = run.lendable(site), run.trained_to(site)
        lent_all = self.reserve_share < 1 and stop <= trained and stop < self.before_reserve(site)
        return run.queries_left(site) < 1 or (lent_all and self._suits_learner(site))

    def to_attempt(self, site: str) -> int:
        """Fresh rows that an attempt may take, leaving some for the closing test."""
        if self._run.queries_left(site) < 2:
            return 0
        return self._run.whole_blocks(site, self.to_close(site) - self._kept_to_close(site))

    def to_close(self, site: str) -> int:
        left = self.start(site) + self.sizes[site] - self._run.frontier(site)
        return max(0, min(left, self._run.fresh_rows(site)))

    @property
    def for_training(self) -> int:
        """What is left of the budget for training."""
        run = self._run
        reserve = (1 - tuning.TRAINING_SHARE_OF_BUDGET) * self._budget
        return max(0, min(int(run.budget_left - reserve), self.for_attempt))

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
        spare = max(0, self.for_training - self._one_block_each) / len(run.sites)
        for sites in partition:
            training_sites = [site for site in sites if self.lends(site)]
            if not training_sites:
                raise self._nothing_to_train(sites)
            left: float = rows(training_sites)
            if self._noisy and sum(map(self.to_train, training_sites)) < 2 * left:
                left *= 2  # what would remain is too little for a stage of its own
            for i, site in enumerate(sorted(training_sites, key=self.to_train)):
                block = run.sites[site].block
                wanted = max(1, math.ceil(left / (len(training_sites) - i) / block)) * block
                draw[site] = run.whole_blocks(site, min(wanted, block + spare, self.to_train(site)))
                left -= draw[site] if self._noisy else left / (len(training_sites) - i)
        return dict(sorted(draw.items()))

    def _nothing_to_train(self, sites: Sequence[str]) -> InputError:
        if all(self._run.sites[site].share is Share.COUNTS for site in sites):
            return InputError(
                f"There are no rows to train on at {listing(sites)}: --share counts lends none. "
                "Add a site that shares more, or test a saved model with `certify`."
            )
        return InputError(
            f"There are no rows to train on at {listing(sites)}. A site lends rows only at a "
            "--share level that the learner can use, within its --max-released and --max-queries, "
            f"and if it has {2 * min(map(self.step, sites)):,} or more after any holdout and, with "
            "--fresh, untouched."
        )
