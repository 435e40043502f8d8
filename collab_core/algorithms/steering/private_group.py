"""Sites of which some add noise, and that train one model stage by stage."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from collab_core.algorithms.steering import tuning
from collab_core.algorithms.steering.allowances import Allowances
from collab_core.algorithms.steering.summed_group import SummedGroup
from collab_core.algorithms.task import Task
from collab_core.base.errors import InputError, listing
from collab_core.data.formats import ColumnFormat
from collab_core.data.rows import Floats, Rows
from collab_core.learners.learner import SumFit
from collab_core.learners.trees.noisy_judging import Judged, judge, pooled_scores
from collab_core.learners.trees.noisy_sums import NoisySums
from collab_core.learners.trees.private import PrivateBooster
from collab_core.models.calibration import Calibration
from collab_core.models.model import Model
from collab_core.protocol.metrics import Confusion
from collab_core.protocol.queries import Steps
from collab_core.run.sums import TrainingSums
from collab_core.stats.calibrating import calibrated, shrunk


class PrivateGroup:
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
        self._booster = PrivateBooster(_public_formats(task), run.classes, task.rng)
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

    def train(self, stage: int | None, budget: float) -> Steps["NoisyFit"]:
        """On a stage's share of the rows that may train or, with no stage, on them all."""
        task, run = self._task, self._task.run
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
        sums = TrainingSums(run, self._released, summed, run.reference)
        noisy = NoisySums(sums, self._budgets)
        judging = tuning.PRIVATE_JUDGING_SHARE
        model = yield from self._booster.improve(noisy, 1 - judging)
        self._noise_share = noisy.noise_share
        needs_thresholds = task.settings.per_class
        judged = yield from judge(sums, model, self._budgets, judging, needs_thresholds)
        return NoisyFit(task, {site: len(sums.spans[site]) for site in judged}, model, judged)

    def _draw(self, stage: int | None, budget: float) -> dict[str, int]:
        """The signal in a sum grows with its rows, and each site's noise does not."""
        allowances, run = self._allowances, self._task.run
        strength = math.sqrt(sum(self._budgets.get(site, 1.0) for site in self._lenders))
        growth = math.inf if stage is None else tuning.PRIVATE_GROWTH**stage
        wanted = tuning.PRIVATE_ROWS / strength * growth
        rooms = {site: room for site in self._lenders if (room := allowances.to_train(site))}
        # A few rows would add more noise than signal.
        rooms = {
            s: n for s, n in rooms.items() if s not in self._budgets or 20 * n > max(rooms.values())
        }
        # A remainder that is too small for a fit of its own joins this one.
        rows = {
            s: room if room < 2 * wanted else max(wanted, allowances.step(s))
            for s, room in rooms.items()
        }
        cut = min(1.0, min(budget, allowances.for_training) / sum(rows.values()))
        return {s: whole for s, n in rows.items() if (whole := run.whole_blocks(s, cut * n))}


class NoisyFit(SummedGroup):
    """Its counts have noise, so they tell as much as exact ones of fewer rows."""

    def __init__(
        self, task: Task, sizes: Mapping[str, int], model: Model, judged: Mapping[str, Judged]
    ) -> None:
        super().__init__(
            task, sizes, SumFit(model, {site: its.held_out for site, its in judged.items()})
        )
        self._judged = judged

    @cached_property
    def _calibration(self) -> Calibration:
        return calibrated(pooled_scores(self._judged.values()))

    @cached_property
    def _site_offsets(self) -> Mapping[str, Floats]:
        offsets = {site: its.offset for site, its in self._judged.items()}
        if not (self._has_site_offsets and self._is_binary):
            return {}
        order = [self.plain_model.classes.index(label) for label in self._classes]
        own = {site: offset[order] for site, offset in shrunk(offsets).items()}
        mean = np.mean(list(own.values()), axis=0)  # which the calibration has taken up
        return {site: offset - mean for site, offset in own.items()}

    def _to_even_odds(self, site: str) -> Floats:
        """The calibration is too noisy to move the threshold by."""
        return np.zeros(2) + self._site_offsets.get(site, 0)

    def _held_out(self, site: str, shifts: Floats) -> Confusion:
        judged = self._judged[site]
        seen = judged.overall or super()._held_out(site, shifts)
        return (seen * judged.worth).possible()


def _public_formats(task: Task) -> dict[str, ColumnFormat]:
    """The ranges and categories that the private sites' codebooks state, for the shared columns."""
    run = task.run
    site = next(site for site in run.sites.values() if site.privacy)
    formats = {name: site.traits.format(name) for name in site.columns}
    return {
        name: replace(found, categories=dict.fromkeys(map(run.alignment.key, found.categories), ()))
        for name, found in formats.items()
    }
