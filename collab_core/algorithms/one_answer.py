"""Finding a model that meets its targets only as always guessing would.

With a rare class, a model that always says no has a low error. Its bounds are true, and it is of no
use, so it gets no certificate. This can only take one away, and so needs no alpha.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from collab_core.algorithms.task import Task
from collab_core.learners.groups.pool import TOGETHER
from collab_core.learners.oracles.finite import FiniteClass
from collab_core.learners.oracles.oracle import Oracle
from collab_core.models.model import Model
from collab_core.outcomes.metrics import Confusion, Target
from collab_core.protocol.queries import Steps
from collab_core.protocol.statistics.mistakes import Mistakes
from collab_core.protocol.usage import Action

# A model gives one answer if its others are fewer than this share of the rows that have another
# label. Higher: more models that are nearly useless lose their certificate.
_FEW_OTHERS = 0.1
# The fresh rows of a first look, and the most in all, times the strictest limit. Higher: rarer
# answers are found, and a model that has none costs more.
_FIRST_ROWS, _MOST_ROWS = 8, 60
_SURELY = 3  # standard deviations, of chance or of noise
_LOPSIDED = 10**6  # rows of one class, and a thousandth as many of the others


def sites_with_one_answer(task: Task, models: Mapping[str, Model]) -> Steps[dict[str, str]]:
    """Among these certified sites, those whose model gives all but everyone one answer, with it."""
    found: dict[str, str] = {}
    if isinstance(task.learner, Oracle) and isinstance(task.learner.hypotheses, FiniteClass):
        return found  # on the paper's hard instances, one answer is the very function to learn
    for sites in [[site] for site in models] if task.personalized else [list(models)]:
        if sites and (label := (yield from _one_answer(task, sites, models[sites[0]]))):
            found |= dict.fromkeys(sites, label)
    return found


def guessing(seen: Counter[str], label: str, positive: str | None) -> Confusion:
    """How always answering that label would do on rows of these classes."""
    rows, positives = seen.total(), seen[positive] if positive else 0
    misses, false_alarms = (0, rows - positives) if label == positive else (positives, 0)
    return Confusion(rows, rows - seen[label], positives, misses, false_alarms)


def _one_answer(task: Task, sites: Sequence[str], model: Model) -> Steps[str | None]:
    run, epsilon = task.run, task.certifier.epsilon
    suspects = [its for its in model.outcome.names if _might_pass(task, its, sites)]
    wanted = _FIRST_ROWS / epsilon
    seen: dict[str, tuple[Confusion, float]] = {}
    while suspects and (spans := _spans(task, sites, wanted, again=suspects[0] not in seen)):
        label = suspects[0]
        before, variance = seen.get(label, (Confusion(), 0.0))
        counts, its_variance = yield from _count(task, spans, Mistakes(model, label))
        if not counts.rows:  # none of them could be labelled
            break
        counts, variance = seen[label] = before + counts, variance + its_variance
        given = counts.positives - counts.misses + counts.false_alarms
        doubt, with_others = _SURELY * math.sqrt(variance), counts.rows - counts.positives
        if given > doubt:
            suspects = [label]
        if counts.rows - given > max(doubt, _FEW_OTHERS * with_others):
            suspects.remove(label)
        elif counts.rows >= _MOST_ROWS / epsilon + 10 * doubt:
            break
        else:
            wanted = max(wanted, counts.rows)
    # With no row left to look at, the classes of all the sites together must do.
    is_known = run.classes_seen[TOGETHER].total() > 0
    left = (s for s in suspects if s in seen or (is_known and _might_pass(task, s, [TOGETHER])))
    return next(left, None)


def _might_pass(task: Task, label: str, sites: Sequence[str]) -> bool:
    """Whether always giving this answer might. If not, a model that passed does more."""
    run, targets = (
        task.run,
        [target for target in task.certifier.targets if not target.metric.subgroup],
    )
    favourable = Counter(dict.fromkeys(run.outcome.names, _LOPSIDED // 1_000) | {label: _LOPSIDED})
    is_all = set(sites) == run.sites.keys()
    known = [favourable, *(run.classes_seen[s] for s in [*sites, *[TOGETHER] * is_all])]
    return not any(_misses(guessing(its, label, run.positive), targets) for its in known)


def _misses(guess: Confusion, targets: Sequence[Target]) -> bool:
    tallies = ((target.metric.tally(guess), target.limit) for target in targets)
    return any(
        t.mistakes > limit * t.rows + _SURELY * math.sqrt(limit * t.rows) for t, limit in tallies
    )


def _spans(task: Task, sites: Sequence[str], rows: float, *, again: bool) -> dict[str, range]:
    """So many fresh rows in all. But at first, those that are paid for, where no noise forbids."""
    run = task.run
    able = [site for site in sites if run.queries_left(site) > 0]
    exact = {s: run.frontier(s) for s in able if run.frontier(s) and not run.sites[s].privacy}
    if again and exact:
        most = _MOST_ROWS / task.certifier.epsilon
        return {s: range(run.whole_blocks(s, stop - most), stop) for s, stop in exact.items()}
    spans, budget = {}, run.budget_left
    for site in able:
        each = rows / len(able) + run.sites[site].block - 1
        if size := run.whole_blocks(site, min(each, run.fresh_rows(site), budget)):
            spans[site], budget = (
                range(run.frontier(site), run.frontier(site) + size),
                budget - size,
            )
    return spans


def _count(
    task: Task, spans: Mapping[str, range], test: Mistakes
) -> Steps[tuple[Confusion, float]]:
    """Over all these rows, with the variance of the noise in how often the label was given."""
    run = task.run
    spans = yield from run.labelled(spans)
    parties = {run.privacy.alone(site, untouched=False): site for site in spans}
    cells = yield from run.ask(dict.fromkeys(parties, test), spans, action=Action.SCORE)
    each = (test.confusion(cells[party], len(spans[site])) for party, site in parties.items())
    return sum(each, Confusion()), sum(2 * p.scale(test.sensitivity, 1) ** 2 for p in parties)
