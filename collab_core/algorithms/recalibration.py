"""Fitting a saved model's offset and threshold to each site, from a histogram of its margins."""

from collections.abc import Mapping

from collab_core.algorithms.task import Task
from collab_core.base.errors import InputError, listing
from collab_core.learners.groups.summed_group import SummedGroup, margins_of, table_of
from collab_core.learners.groups.training import Fitted
from collab_core.models.model import Model
from collab_core.protocol.queries import Steps
from collab_core.protocol.usage import Action
from collab_core.run.totals import Total

# The share of a site's untouched rows that are fitted to, and the most. Higher: a surer threshold,
# and a shorter test.
_SHARE, _MOST_ROWS = 0.3, 3_000


def recalibrated(task: Task, models: Mapping[str, Model]) -> Steps[dict[str, Fitted]]:
    """Fits each model to rows that it was not trained on: untouched ones, or a monitor's."""
    run, spans = task.run, {}
    budget = _SHARE * run.budget_left / len(models)
    for site in models:
        rows = min(_SHARE * run.fresh_rows(site), _MOST_ROWS, budget)
        spare = min(run.spare_rows(site), _MOST_ROWS, budget)
        start = 0 if spare >= rows else run.test_frontier(site)
        spans[site] = range(start, start + run.whole_blocks(site, max(rows, spare)))
    if empty := [site for site, span in spans.items() if not span]:
        raise InputError(
            f"There are too few untouched rows, or too small a --budget, to recalibrate at "
            f"{listing(empty)}. Serve more rows, or leave out --recalibrate."
        )
    spans = yield from run.labelled(spans)
    asked = {
        run.privacy.alone(site, untouched=span.start >= run.sites[site].spare): margins_of(
            models[site], run.reference, noisy=bool(run.sites[site].privacy)
        )
        for site, span in spans.items()
    }
    fitted = {site: Fitted(model) for site, model in models.items()}
    for party, cells in (yield from run.ask(asked, spans, action=Action.SCORE)).items():
        (site,), margins = party.sites, asked[party]
        table = table_of(margins, Total(margins.values(cells), 0, len(spans[site])))
        group = SummedGroup(task, {site: len(spans[site])}, models[site], {site: table})
        fitted[site] = group.fitted_for(site)
    return fitted
