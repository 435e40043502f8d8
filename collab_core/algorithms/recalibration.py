"""Fitting a saved model's offset and threshold to each site, from counts of its mistakes."""

from collections.abc import Mapping

import numpy as np

from collab_core.algorithms.steering import tuning
from collab_core.algorithms.steering.summed_group import SummedGroup
from collab_core.algorithms.task import Fitted, Task
from collab_core.base.errors import InputError, listing
from collab_core.learners.learner import SumFit
from collab_core.learners.trees.noisy_judging import EDGES, table_of
from collab_core.models.model import Model
from collab_core.protocol.metrics import Confusion
from collab_core.protocol.queries import Steps
from collab_core.protocol.sums.held_out import HeldOut
from collab_core.protocol.sums.noisy import NoisyMargins
from collab_core.protocol.sums.thresholds import SHIFTS

_LOOKS = np.arange(0, len(SHIFTS), 4)  # of the thresholds, those at which the model is scored
QUERIES_TO_RECALIBRATE = len(_LOOKS) + 10


def recalibrated(task: Task, models: Mapping[str, Model]) -> Steps[dict[str, Fitted]]:
    """Its rows are untouched ones, since the model may have been trained on the others."""
    run, tables, spans = task.run, {}, {}
    budget = tuning.RECALIBRATION_SHARE * run.budget_left / len(models)
    for site in models:
        rows = min(
            tuning.RECALIBRATION_SHARE * run.fresh_rows(site), tuning.RECALIBRATION_ROWS, budget
        )
        spans[site] = range(run.frontier(site), run.frontier(site) + run.whole_blocks(site, rows))
    if empty := [site for site, span in spans.items() if not span]:
        raise InputError(
            f"There are too few untouched rows, or too small a --budget, to recalibrate at "
            f"{listing(empty)}. Serve more rows, or leave out --recalibrate."
        )
    noisy = {
        site: NoisyMargins(models[site], 1, run.reference, EDGES).spending(privacy.rho)
        for site in models
        if (privacy := run.sites[site].privacy)
    }
    for site, reply in (yield from run.sum({site: spans[site] for site in noisy}, noisy)).items():
        tables[site] = table_of(reply.cells, len(spans[site]), 2)

    exact = {site: span for site, span in spans.items() if site not in noisy}
    looks: list[dict[str, Confusion]] = []
    for shift in SHIFTS[_LOOKS] if exact else ():
        moved = {model: model.favouring(run.reference, shift) for model in set(models.values())}
        at_sites = {site: moved[models[site]] for site in exact}
        # A node gives a certifying test untouched rows, and then keeps them at these positions.
        looks.append(
            (yield from run.score(exact, at_sites, certifying=not looks, positive=run.reference))
        )
    for site in exact:
        counts = np.array([seen[site].counts for seen in looks]).T
        tables[site] = (
            np.column_stack([np.interp(SHIFTS, SHIFTS[_LOOKS], its) for its in counts])
            .round()
            .astype(int)
        )

    fits = {site: SumFit(models[site], {site: HeldOut(tables[site], 0)}) for site in models}
    return {s: SummedGroup(task, {s: len(spans[s])}, fit).fitted_for(s) for s, fit in fits.items()}
