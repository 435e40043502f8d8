"""From a finished or stopped task to its result."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping

from collab_core.algorithms.settings import Mode, Settings
from collab_core.algorithms.task import Outcome, Task
from collab_core.base.errors import CollabError, UnreachableError, listing
from collab_core.protocol.usage import RunUsage
from collab_core.run.state import RunState
from collab_core.run.sums import total
from coordinator.results.predictor import Predictor
from coordinator.results.result import Result, SiteResult, Status

_FEW_ROWS = 200  # a class can look rare in fewer than this by chance


def result_of(
    task: Task, outcome: Outcome, usage: Mapping[str, RunUsage], failure: CollabError | None
) -> Result:
    """A task's result. Statuses and bounds are the certifier's, for the very models returned."""
    run, certifier, alignment = task.run, task.certifier, task.run.alignment
    settings = task.settings
    absent = failure.sites if isinstance(failure, UnreachableError) else ()
    sites = []
    for name, bill in run.bills().items():
        model = outcome.models.get(name)
        if name in absent:
            status = Status.UNREACHABLE
        elif model and certifier.is_certified(name, model):
            status = Status.CERTIFIED
        elif name in outcome.advice.rows_needed:
            status = Status.TOO_FEW_ROWS
        else:
            status = Status.NOT_CERTIFIED
        site, finding = run.sites[name], certifier.finding(name, model) if model else None
        suppressed = sorted(map(alignment.column, run.suppressed.get(name, ())))
        facts = site.rows, finding, usage.get(name), site.share, suppressed
        sites.append(SiteResult(name, status, bill, *facts))
    certified = tuple(s.name for s in sites if s.status is Status.CERTIFIED and settings.targets)
    models = alignment.finished(outcome.models)
    missing = {n: sorted(s.traits.missing) for n, s in run.sites.items() if s.traits.missing}
    changed = tuple(n for n, s in run.sites.items() if s.is_fresh and s.fresh and s.fresh.gone)
    return Result(
        run.run_id,
        settings,
        sites,
        rounds=run.round,
        predictor=Predictor(Mode(settings.mode), models, certified, missing) if models else None,
        charges=run.billing.charges(),
        advice=outcome.advice,
        failure=failure,
        changed_at=changed,
        cautions=() if failure else tuple(_cautions(run, settings)),
    )


def _cautions(run: RunState, settings: Settings) -> Iterator[str]:
    for column, site, levels in run.alignment.spelled_apart():
        yield (
            f"In {column!r}, {site} has {listing(map(repr, levels))}, and no other site has any of "
            "those. If they mean the same things, spell them alike."
        )
    seen: Counter[str] = total(run.classes_seen) if run.classes_seen else Counter()
    if settings.epsilon and seen and settings.max_miss_rate is None:
        ((label, count),) = seen.most_common(1)
        error = 1 - count / seen.total()
        margin = math.sqrt(error / seen.total()) if seen.total() < _FEW_ROWS else 0
        if error + 2 * margin <= settings.epsilon:
            yield (
                f"Always guessing {run.alignment.label(label)!r} has an error of about {error:.1%} "
                "on the rows seen, which would meet this epsilon too. Lower it, or set --positive "
                "and --max-miss-rate for the class that matters."
            )
