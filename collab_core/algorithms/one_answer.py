"""Finding a model that meets its targets only as always guessing would.

With a rare class, a model that always says no has a low error. Its bounds are true, and it is of no
use, so it gets no certificate. This can only take one away, and so needs no alpha.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from collab_core.algorithms.task import OneAnswer, Task
from collab_core.learners.groups.pool import TOGETHER
from collab_core.learners.oracles.finite import FiniteClass
from collab_core.learners.oracles.oracle import Oracle
from collab_core.models.model import Model
from collab_core.outcomes.classes import Classes
from collab_core.outcomes.metrics import Confusion, Target
from collab_core.protocol.queries import Steps
from collab_core.protocol.statistics.mistakes import Mistakes
from collab_core.protocol.usage import Action

# A model gives one answer if its others are fewer than this share of the rows that have another
# label. Higher: more models that are nearly useless lose their certificate.
_FEW_OTHERS = 0.1
# The fresh rows of a first look, and the most in all, times the strictest limit. Higher: rarer
# answers are found, and a model that has none costs more.
_FIRST_ROWS, _MOST_ROWS = 12, 60
_SURELY = 2.5  # standard deviations, of chance or of noise
_LOPSIDED = 10**6  # rows of one class, and a thousandth as many of the others


@dataclass(frozen=True)
class _Answers:
    """Among some rows, how many the model gave a label, and how many have it."""

    rows: int = 0
    given: int = 0
    true: int = 0
    variance: float = 0.0  # of the noise in `given`

    def __add__(self, more: "_Answers") -> "_Answers":
        counts = self.rows + more.rows, self.given + more.given, self.true + more.true
        return _Answers(*counts, self.variance + more.variance)

    @property
    def of_other_labels(self) -> "_Answers":
        return _Answers(self.rows, self.rows - self.given, self.rows - self.true, self.variance)

    @property
    def is_given(self) -> bool:
        return self.given > max(_SURELY * math.sqrt(self.variance), _FEW_OTHERS * self.true)


def sites_with_one_answer(task: Task, models: Mapping[str, Model]) -> Steps[dict[str, OneAnswer]]:
    """Among these certified sites, those whose model is not seen to give more than one."""
    found: dict[str, OneAnswer] = {}
    if not isinstance(task.run.outcome, Classes):
        return found
    if isinstance(task.learner, Oracle) and isinstance(task.learner.hypotheses, FiniteClass):
        return found  # on the paper's hard instances, one answer is the very function to learn
    for sites in [[site] for site in models] if task.personalized else [list(models)]:
        if sites and (answer := (yield from _one_answer(task, sites, models[sites[0]]))):
            found |= dict.fromkeys(sites, answer)
    return found


def guessing(seen: Counter[str], label: str, positive: str | None) -> Confusion:
    """How always answering that label would do on rows of these classes."""
    rows, positives = seen.total(), seen[positive] if positive else 0
    misses, false_alarms = (0, rows - positives) if label == positive else (positives, 0)
    return Confusion(rows, rows - seen[label], positives, misses, false_alarms)


def _one_answer(task: Task, sites: Sequence[str], model: Model) -> Steps[OneAnswer | None]:
    labels, epsilon = model.outcome.names, task.certifier.epsilon
    suspects = [label for label in labels if _might_pass(task, label, sites)]
    seen: defaultdict[str, _Answers] = defaultdict(_Answers)
    while suspects:
        label, so_far = suspects[0], seen[suspects[0]]
        if so_far.rows >= _MOST_ROWS / epsilon + 10 * _SURELY * math.sqrt(so_far.variance):
            return OneAnswer(label, is_sure=True)
        spans = _spans(task, sites, max(_FIRST_ROWS / epsilon, so_far.rows), again=not so_far.rows)
        if not (more := (yield from _count(task, spans, Mistakes(model, label)))).rows:
            return _with_no_rows_left(task, suspects, so_far)
        seen[label] += more
        if len(labels) == 2:
            seen[labels[1 - labels.index(label)]] += more.of_other_labels
        suspects = [label] if seen[label].is_given else suspects
        suspects = [its for its in suspects if not seen[its].of_other_labels.is_given]
    return None


def _with_no_rows_left(task: Task, suspects: Sequence[str], seen: _Answers) -> OneAnswer | None:
    """If there was none to begin with, the classes of all the sites together must do."""
    likely = [label for label in suspects if seen.rows or _might_pass(task, label, [TOGETHER])]
    is_sure = not seen.variance and _FEW_OTHERS * seen.of_other_labels.true >= 1
    return OneAnswer(likely[0], is_sure) if likely else None


def _might_pass(task: Task, label: str, sites: Sequence[str]) -> bool:
    """Whether always giving this answer might. If not, a model that passed does more."""
    run, targets = task.run, [its for its in task.certifier.targets if not its.metric.subgroup]
    favourable = Counter(dict.fromkeys(run.outcome.names, _LOPSIDED // 1_000) | {label: _LOPSIDED})
    is_all = set(sites) == run.sites.keys()
    known = [favourable, *(run.classes_seen[s] for s in [*sites, *[TOGETHER] * is_all])]
    guesses = [guessing(classes, label, run.positive) for classes in known]
    return not any(_surely_misses(guess, target) for guess in guesses for target in targets)


def _surely_misses(guess: Confusion, target: Target) -> bool:
    tally = target.metric.tally(guess)
    allowed = target.limit * tally.rows
    return tally.mistakes > allowed + _SURELY * math.sqrt(allowed)


def _spans(task: Task, sites: Sequence[str], rows: float, *, again: bool) -> dict[str, range]:
    """So many fresh rows in all, or `again` those that are paid for, where no noise forbids it."""
    run = task.run
    able = [site for site in sites if run.queries_left(site) > 0]
    paid = {s: range(run.sites[s].spare, run.test_frontier(s)) for s in able}
    exact = {site: span for site, span in paid.items() if span and not run.sites[site].privacy}
    if again and exact:
        most = _MOST_ROWS / task.certifier.epsilon
        return {s: span[run.whole_blocks(s, len(span) - most) :] for s, span in exact.items()}
    spans, budget = {}, run.budget_left
    for site in able:
        each, start = rows / len(able) + run.sites[site].block - 1, run.test_frontier(site)
        if size := run.whole_blocks(site, min(each, run.fresh_rows(site), budget)):
            spans[site], budget = range(start, start + size), budget - size
    return spans


def _count(task: Task, spans: Mapping[str, range], test: Mistakes) -> Steps[_Answers]:
    run = task.run
    spans = yield from run.labelled(spans)
    is_new = all(span.start >= run.test_frontier(site) for site, span in spans.items())
    parties = {run.privacy.alone(site, untouched=is_new): site for site in spans}
    action = Action.CERTIFY if is_new else Action.SCORE
    cells = yield from run.ask(dict.fromkeys(parties, test), spans, action=action)
    each = (test.confusion(cells[party], len(spans[site])) for party, site in parties.items())
    seen = sum(each, Confusion())
    variance = sum(2 * party.scale(test.sensitivity, 1) ** 2 for party in parties)  # of two cells
    given = seen.positives - seen.misses + seen.false_alarms
    return _Answers(seen.rows, given, seen.positives, variance)
