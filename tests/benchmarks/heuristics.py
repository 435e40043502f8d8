"""The heuristics that `ablation.py` judges: how to switch each off, and where it should pay.

A heuristic needs a task on which it has something to do, so a new one may bring its own. Two may
cover for each other, so delete one at a time, and then compare `goals.py` before and after.
"""

from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from unittest import mock

import numpy as np

from collab_core.algorithms import tuning
from collab_core.algorithms.steering.learning_curve import compared
from collab_core.data.rows import Coded, Rows
from collab_core.outcomes.metrics import Confusion
from collab_core.simulation.spec import SiteOptions, Synthetic
from collab_core.stats.forecast import Belief
from tests.benchmarks import goals
from tests.benchmarks.runs import sites_of, tables_in


@dataclass
class Task:
    source: Synthetic | str
    options: dict
    change: Callable = dict  # of a real table's sites

    def sites(self, data, seed):
        if isinstance(self.source, Synthetic):
            return sites_of(self.source, seed, **self.options)
        tables = self.change(tables_in(data / f"{self.source}.csv.gz"))
        return SiteOptions.from_options(self.options).table_sites(tables, seed)


def variant(name, change=dict, **options):
    """One of the benchmark's tasks, with other options or sites."""
    source, epsilon = goals.TASKS[name]
    usual = {"epsilon": epsilon, "learner": "linear" if source else "trees"}
    return Task(source or name, usual | options, change)


def first_twenty(tables):
    return dict(sorted(tables.items())[:20])


def one_opposite(tables):
    name = min(tables)
    rows = tables[name].rows
    flipped = Rows(rows.features, Coded(rows.labels.levels, 1 - rows.labels.codes))
    return tables | {name: replace(tables[name], rows=flipped)}


def two_small(tables):
    return tables | {n: replace(tables[n], rows=tables[n].rows[:160]) for n in sorted(tables)[:2]}


OWN, LABELS, LINEAR = {"mode": "personalized"}, {"label_on_demand": True}, {"learner": "linear"}
PER_CLASS = {"epsilon": None, "positive": "1", "max_miss_rate": 0.4, "max_false_alarm_rate": 0.25}
TASKS = {
    "shifted-64": variant("shifted-64"),
    "outliers-64": variant("outliers-64"),
    "outliers-64, uniform": variant("outliers-64", algorithm="uniform"),
    "wide": Task(Synthetic("shifted", 3, 150), {"epsilon": 0.05} | LINEAR),
    "air, tight": variant("air", epsilon=0.15),
    "air, tight, personalized": variant("air", epsilon=0.15, **OWN),
    "flights, too strict": variant("flights", epsilon=0.12, **LINEAR),
    "flights, two small sites": variant("flights", two_small, **LINEAR),
    "stroke, noise": Task("stroke", {"epsilon": 0.45, "share": "summaries"} | LINEAR),
    "shifted-64, labels": variant("shifted-64", **LABELS),
    "air, labels": variant("air", **LABELS),
    "shifted-64, personalized": variant("shifted-64", **OWN),
    "conflicting-16, personalized": variant("conflicting-16", **OWN),
    "outliers-64, personalized": variant("outliers-64", **OWN),
    "conflicting-16, alone": variant("conflicting-16", algorithm="alone", **OWN),
    "juice-20, personalized": variant("juice", first_twenty, **OWN),
    "juice, personalized": variant("juice", **OWN),
    "flights, one opposite site": variant("flights", one_opposite, **OWN, **LINEAR),
    "flights, per-class, personalized": variant("flights", **PER_CLASS, **OWN, **LINEAR),
}


class Heuristic:
    """`off` replaces names under collab_core. `saves` is a key of the benchmark's records."""

    def __init__(self, tasks, off, saves="samples"):
        self.tasks, self._off, self.saves = tasks, off, saves

    @contextmanager
    def switched_off(self):
        with ExitStack() as stack:
            for name, value in self._off.items():
                stack.enter_context(mock.patch(f"collab_core.{name}", value))
            yield


def giving(function):
    """As steps that ask nothing."""

    def steps(*arguments):
        yield from ()
        return function(*arguments)

    return steps


def own_counts(counts, _):
    return {site: Belief(wrong + 0.5, rows - wrong + 0.5) for site, (wrong, rows) in counts.items()}


def latest_counts(record, *_):
    return {
        site: sum((Confusion(judged.rows, judged.mistakes) for judged in its[-2:]), Confusion())
        for site, its in record.items()
    }


STEERING, PLANNER, ASKING = (f"algorithms.steering.{m}" for m in ("", "planner.", "asking."))
GROUPS, JUICE = "learners.groups.", ["juice-20, personalized"]
HEURISTICS = {
    "lean on hard sites": Heuristic(
        ["outliers-64"], {STEERING + "draws.training_weights": lambda its: np.ones(len(its))}
    ),
    "borrow from other sites' errors": Heuristic(
        ["shifted-64"], {STEERING + "assessment.shrink": own_counts}
    ),
    "follow the model's doubt": Heuristic(JUICE, {GROUPS + "group_fit.GroupFit.doubts": {}}),
    "measure the learning curve": Heuristic(
        ["flights, too strict"],
        {STEERING + "assessment.compared": lambda _, rows: compared(None, rows)},
    ),
    "credit a fit's newest rows": Heuristic(
        ["outliers-64"], {GROUPS + "row_group.RowGroup.fitted_share": lambda *_: 1.0}
    ),
    "judge by recent rows": Heuristic(JUICE, {GROUPS + "row_group._JUDGED_SHARE": 1}),
    "step further when far off": Heuristic(
        ["shifted-64"], {PLANNER + "_FAR_OVER_LIMIT": np.inf}, saves="rounds"
    ),
    "go part of the way": Heuristic(["conflicting-16, alone"], {PLANNER + "_part_way": float}),
    "drop a slow test": Heuristic(["shifted-64"], {PLANNER + "_RETRY_SHARE_OF_LONGEST": 1e4}),
    "hope before giving up": Heuristic(
        ["air, tight"],
        {STEERING + "learning_curve.LearningCurve.optimistic": lambda curve: curve},
        saves="whole runs",
    ),
    "give no site up early": Heuristic(
        ["wide"], {"algorithms.tuning.EARLY_SHARE": 0}, saves="sites"
    ),
    "wait for an unusual site's own rows": Heuristic(
        ["outliers-64, uniform"], {PLANNER + "_UNUSUAL": np.inf}, saves="whole runs"
    ),
    "train little after giving up": Heuristic(
        ["flights, too strict"], {PLANNER + "_GROWTH_AFTER_GIVING_UP": 10**6}
    ),
    "close with a chain": Heuristic(
        ["flights, too strict"],
        {"algorithms.closing._chain_of_likely_sites": giving(lambda *given: given[-1])},
        saves="sites",
    ),
    "keep a small site's rows": Heuristic(
        ["flights, two small sites"],
        {"algorithms.allowances.Allowances._tests_to_keep": lambda *_: []},
        saves="sites",
    ),
    "keep more of them under noise": Heuristic(
        ["stroke, noise"], {"algorithms.allowances._NOISY_TESTS": 1}, saves="whole runs"
    ),
    "test in a chain": Heuristic(
        ["shifted-64, personalized"], {PLANNER + "_suits_a_chain": lambda _: False}
    ),
    "train before a chain": Heuristic(
        ["outliers-64, personalized"], {PLANNER + "_BEFORE_A_CHAIN": 0}
    ),
    "weigh a chain's later risk": Heuristic(
        ["air, tight, personalized"], {PLANNER + "_LATER_RISK": 0}
    ),
    # Each of its parts saves under 5%, since the others cover for it.
    "take care in a long chain": Heuristic(
        ["juice, personalized"],
        {
            STEERING + "chain.SAFE_BATCH": 0,
            STEERING + "chain._FAR_BEHIND": 0,
            PLANNER + "SAFE_BATCH": 0,
            STEERING + "learning_curve.LearningCurve.cautious": lambda curve: curve,
            "algorithms.tuning.IN_A_CHAIN": tuning.Style(alpha_share=0.9),
        },
    ),
    "give trees the site's effect": Heuristic(JUICE, {GROUPS + "row_group.RowGroup._effects": {}}),
    "and its place among sites": Heuristic(JUICE, {GROUPS + "site_effects._SITE_DIRECTIONS": 0}),
    "move sites between groups": Heuristic(
        ["conflicting-16, personalized"],
        {STEERING + "grouping._reassign": giving(lambda _, partition: list(partition))},
    ),
    "detach a failing site": Heuristic(
        ["flights, one opposite site"],
        {"algorithms.policies.adaptive.detach": giving(lambda *_: [])},
        saves="whole runs",
    ),
    "give a site its own threshold": Heuristic(
        ["flights, per-class, personalized"],
        {GROUPS + "threshold_choice._OWN_THRESHOLD_GAIN": np.inf},
    ),
    "choose the rows to label": Heuristic(
        ["shifted-64, labels"], {ASKING + "_may_choose_rows": lambda _: False}
    ),
    "weigh a test's rows by doubt": Heuristic(
        ["air, labels"], {"certify.weighted_test._ROOM_TO_START": np.inf}
    ),
    "fit a curve to all the probes": Heuristic(
        ["shifted-64, labels"], {ASKING + "_counts_by_site": latest_counts}
    ),
    "ask for more while that is cheap": Heuristic(
        ["shifted-64, labels"], {ASKING + "_CHEAP_TRAINING": 0}, saves="rounds"
    ),
    "hold on where a retry waits for people": Heuristic(
        ["air, labels"],
        {"algorithms.tuning.WITH_ASKING": tuning.Style(alpha_share=0.9)},
        saves="rounds",
    ),
}
