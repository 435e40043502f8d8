"""Fitting a saved model's offset and threshold to each site, from a histogram of its margins."""

from collections.abc import Mapping

from collab_core.algorithms.steering import tuning
from collab_core.algorithms.steering.summed_group import SummedGroup, margins_of, table_of
from collab_core.algorithms.task import Fitted, Task
from collab_core.base.errors import InputError, listing
from collab_core.models.model import Model
from collab_core.protocol.queries import Steps
from collab_core.protocol.usage import Action
from collab_core.run.totals import Total


def recalibrated(task: Task, models: Mapping[str, Model]) -> Steps[dict[str, Fitted]]:
    """Its rows are untouched ones, since the model may have been trained on the others."""
    run, spans = task.run, {}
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
    spans = yield from run.labelled(spans)
    asked = {
        run.privacy.alone(site, untouched=True): margins_of(
            models[site], run.reference, noisy=bool(run.sites[site].privacy)
        )
        for site in spans
    }
    fitted = {site: Fitted(model) for site, model in models.items()}
    # A node gives untouched rows only to a certifying request.
    for party, cells in (yield from run.ask(asked, spans, action=Action.CERTIFY)).items():
        (site,), margins = party.sites, asked[party]
        table = table_of(margins, Total(margins.values(cells), 0, len(spans[site])))
        group = SummedGroup(task, {site: len(spans[site])}, models[site], {site: table})
        fitted[site] = group.fitted_for(site)
    return fitted
