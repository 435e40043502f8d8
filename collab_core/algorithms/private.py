"""Learning where some sites add noise.

Every fit spends its rows' budget, so there are few, each on new rows, and sites are not regrouped.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import astuple, replace

import numpy as np

from collab_core.algorithms.steering import tuning
from collab_core.algorithms.steering.allowances import Allowances
from collab_core.algorithms.steering.assessment import estimates_from
from collab_core.algorithms.steering.closing import close
from collab_core.algorithms.steering.summed_group import SummedGroup
from collab_core.algorithms.task import Outcome, Task
from collab_core.base.errors import InputError, listing
from collab_core.certify.site_tests import SequentialPlan
from collab_core.data.formats import ColumnFormat
from collab_core.data.rows import Rows
from collab_core.learners.learner import SumFit
from collab_core.learners.registry import LearnerName
from collab_core.learners.trees.noisy_judging import held_out
from collab_core.learners.trees.noisy_sums import NoisySums
from collab_core.learners.trees.private import PrivateBooster
from collab_core.models.model import Model
from collab_core.protocol.metrics import Confusion
from collab_core.protocol.queries import Steps
from collab_core.run.sums import TrainingSums
from collab_core.stats.estimates import SiteEstimate, chances, fewest_rows, lengths
from collab_core.stats.forecast import evidence_to_pass


def trains_with_noise(task: Task) -> bool:
    lends = any(site.privacy and site.share.sums for site in task.run.sites.values())
    return lends and task.settings.learner == LearnerName.TREES


def learn_privately(task: Task, *, together: bool) -> Steps[Outcome]:
    """Fit on some rows, and on all the rest that may train if that is not enough. Then attempt."""
    run, certifier, allowances = task.run, task.certifier, Allowances(task, noisy=True)
    partition = [tuple(run.sites)] if together else [(site,) for site in run.sites]
    groups = [_Group(task, allowances, sites) for sites in partition]
    models: dict[str, Model] = {}
    estimates: dict[str, SiteEstimate] = {}
    for stage in range(tuning.PRIVATE_STAGES):
        run.round += 1
        run.report("drawing")
        budget = allowances.for_training / len(groups)
        for group in groups:
            if fitted := (yield from group.train(stage, budget)):
                models, estimates = models | fitted[0], estimates | fitted[1]
        run.report("training", {site: estimate.worst_rate for site, estimate in estimates.items()})
        is_last = stage + 1 == tuning.PRIVATE_STAGES or not any(g.can_go_on for g in groups)
        if plans := _plans(task, allowances, models, estimates, is_last):
            run.report("certifying")
            alpha = tuning.ATTEMPT_ALPHA_SHARE * certifier.alpha_left
            if (yield from certifier.certify_together(plans, alpha, allowances.for_attempt)):
                break
            seen = certifier.last_attempt
            estimates |= {site: estimates[site].after(seen[site]) for site in seen}
        if is_last:
            break
    if certifier.all_certified(models):
        return Outcome(models)
    run.report("closing")
    advice = yield from close(task, allowances, models, estimates)
    noisy = tuple(site for group in groups if group.is_drowned for site in group.private)
    return Outcome(models, replace(advice, more_budget=allowances.budget_is_spent, noisy=noisy))


def _plans(
    task: Task,
    allowances: Allowances,
    models: Mapping[str, Model],
    estimates: Mapping[str, SiteEstimate],
    is_last: bool,
) -> dict[str, SequentialPlan]:
    """Tests for an attempt, most doubtful first, unless more training would be the better buy."""
    alpha = tuning.ATTEMPT_ALPHA_SHARE * task.certifier.alpha_left
    fewest = max(fewest_rows(target, alpha) for target in task.certifier.targets)
    rooms = {site: room for site in models if (room := allowances.to_attempt(site)) >= fewest}
    if not rooms:
        return {}
    expected, limits = [estimates[site] for site in rooms], np.array([*rooms.values()], dtype=float)
    passing = chances(expected, evidence_to_pass(alpha), limits)
    rows = lengths(expected, evidence_to_pass(alpha), limits).sum()
    is_promising = (
        passing.prod() >= tuning.SAFE_ENOUGH and rows <= tuning.TEST_PER_ROW_SPENT * task.run.spent
    )
    if not (is_promising or (is_last and passing.prod() >= tuning.PRIVATE_WORTH_TRYING)):
        return {}
    doubts = dict(zip(rooms, passing, strict=True))
    return {
        site: SequentialPlan(
            models[site], estimates[site], rooms[site], rooms[site], least_chance=0.02
        )
        for site in sorted(rooms, key=doubts.__getitem__)
    }


class _Group:
    """Sites that train one model, stage by stage."""

    def __init__(self, task: Task, allowances: Allowances, sites: Sequence[str]) -> None:
        self._task, self._allowances, self._sites = task, allowances, sites
        run = task.run
        self._lenders = [site for site in sites if allowances.lends(site)]
        self._budgets = {s: p.rho for s in self._lenders if (p := run.sites[s].privacy)}
        if not self._lenders or allowances.for_training < sum(map(allowances.step, self._lenders)):
            raise InputError(
                f"There are no rows to train on at {listing(sites)}. A site with --dp-epsilon "
                "lends only rows that no run has touched, since each has one budget for life, and "
                "with --share trees or summaries. Serve more rows, or raise --budget."
            )
        classes = sorted({label for site in run.sites.values() for label in site.classes})
        self._booster = PrivateBooster(_public_formats(task), classes, task.rng)
        self._released: dict[str, Rows] = {}
        self._noise_share = 0.0

    @property
    def private(self) -> list[str]:
        return list(self._budgets)

    @property
    def can_go_on(self) -> bool:
        room = sum(map(self._allowances.to_train, self._lenders))
        trained = sum(map(self._task.run.trained_to, self._lenders))
        return min(room, self._allowances.for_training) >= trained / 2

    @property
    def is_drowned(self) -> bool:
        """Whether noise, more than the rows' own chance, blurred its last fit."""
        return self._noise_share > 0.5

    def train(
        self, stage: int, budget: float
    ) -> Steps[tuple[dict[str, Model], dict[str, SiteEstimate]] | None]:
        task, run = self._task, self._task.run
        if stage and not self.can_go_on:
            return None
        draw = self._draw(stage, budget)
        spans = {
            site: range(run.frontier(site), run.frontier(site) + n) for site, n in draw.items()
        }
        # Rows without noise can be used again, and a batch must be summed whole.
        spans |= {s: range(span.stop) for s, span in spans.items() if s not in self._budgets}
        new = {
            s: range(len(self._released.get(s, ())), span.stop)
            for s, span in spans.items()
            if not run.sites[s].share.sums
        }
        for site, rows in (yield from run.sample(new)).items():
            self._released[site] = (
                Rows.concat([self._released[site], rows]) if site in self._released else rows
            )
        summed = {site: span for site, span in spans.items() if site not in self._released}
        sums = TrainingSums(run, self._released, summed)
        noisy = NoisySums(sums, self._budgets)
        judging = tuning.PRIVATE_JUDGING_SHARE
        model = yield from self._booster.improve(noisy, 1 - judging)
        self._noise_share = noisy.noise_share
        tables, worth = yield from held_out(sums, model, self._budgets, judging)
        fit = SummedGroup(task, {s: len(sums.spans[s]) for s in tables}, SumFit(model, tables))
        seen = {
            s: _scaled(fit.held_out[s], worth[s]) if s in tables else Confusion()
            for s in self._sites
        }
        models = {site: fit.model_for(site) for site in self._sites}
        return models, estimates_from(seen, task.certifier.targets, {})

    def _draw(self, stage: int, budget: float) -> dict[str, int]:
        """The signal in a sum grows with its rows, and each site's noise does not."""
        allowances, run = self._allowances, self._task.run
        strength = math.sqrt(sum(self._budgets.get(site, 1.0) for site in self._lenders))
        wanted = tuning.PRIVATE_ROWS / strength * tuning.PRIVATE_GROWTH**stage
        rooms = {site: room for site in self._lenders if (room := allowances.to_train(site))}
        # A remainder that is too small for a fit of its own joins this one.
        rows = {
            s: room if room < 2 * wanted else max(wanted, allowances.step(s))
            for s, room in rooms.items()
        }
        cut = min(1.0, min(budget, allowances.for_training) / sum(rows.values()))
        return {s: whole for s, n in rows.items() if (whole := run.whole_blocks(s, cut * n))}


def _scaled(seen: Confusion, share: float) -> Confusion:
    """Noisy counts tell as much as exact ones of so many fewer rows."""
    return Confusion(*(round(share * count) for count in astuple(seen))).possible()


def _public_formats(task: Task) -> dict[str, ColumnFormat]:
    """The ranges and categories that the private sites' codebooks state, for the shared columns."""
    run = task.run
    site = next(site for site in run.sites.values() if site.privacy)
    formats = {name: site.traits.format(name) for name in site.columns}
    return {
        name: replace(found, categories=dict.fromkeys(map(run.alignment.key, found.categories), ()))
        for name, found in formats.items()
    }
