"""What `adaptive` costs beside its baselines: `python -m tests.benchmarks.goals DATA_FOLDER`.

The folder holds NAME.csv.gz for each real table below, with a `site` and a `label` column.
`untuned_tables.py` writes the last three.
Prints the tables of samples and labels in docs/figures.md.
"""

import argparse
from collections import Counter
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

from collab_core.algorithms import loop
from collab_core.simulation.spec import Synthetic
from tests.benchmarks.pooling import pooled_costs
from tests.benchmarks.runs import cost, over_seeds, print_heading, print_row, run

TASKS = {
    "shifted-64": (Synthetic("shifted", 64, 64), 0.05),
    "shifted-256": (Synthetic("shifted", 256, 256), 0.05),
    "outliers-64": (Synthetic("outliers", 64, 64), 0.05),
    "conflicting-16": (Synthetic("conflicting", 16, 16), 0.05),
    "thyroid": (None, 0.1),
    "flights": (None, 0.2),
    "air": (None, 0.17),
    "letters": (None, 0.2),
    "juice": (None, 0.3),
    "insurance": (None, 0.28),
    "serum": (None, 0.28),
    "haze": (None, 0.13),
}
MODES = "centralized", "personalized"
BASELINES = {
    "uniform": {"algorithm": "uniform"},
    "alone": {"algorithm": "alone", "mode": "personalized"},
}
FEWER_SEEDS = {"uniform": 20, "alone": 10, "letters": 6, "juice": 20, "shifted-256": 10}
TOO_SLOW = {
    "shifted-256": ("uniform", "alone"),
    "outliers-64": ("alone",),
    "letters": ("uniform", "alone"),
    "juice": ("centralized", "uniform", "alone"),
}
LABELLED = ("shifted-64", "thyroid", "flights", "air", "insurance", "serum", "haze")
_COLUMNS = "median", "quartiles", "certified", "training", "passed tests", "failed attempts"


def task_of(name, data):
    source, epsilon = TASKS[name]
    options = {"epsilon": epsilon, "learner": "linear" if source else "trees"}
    return source or data / f"{name}.csv.gz", options


def itemised(source, seed, **options):
    """A run's result, and what its attempts cost, by whether they passed."""
    attempts, make_attempt = Counter(), loop.make_attempt

    def counting(policy, attempt):
        before = policy.task.run.labelling.charged
        yield from make_attempt(policy, attempt)
        has_passed = attempt.plans.keys() <= policy.passed.keys()
        attempts[has_passed] += policy.task.run.labelling.charged - before

    with mock.patch.object(loop, "make_attempt", counting):
        return run(source, seed, **options), attempts


def summary(runs):
    """Of samples, or of labels where they are asked for. The three parts are of the mean."""
    costs = [r.labels.total if r.labels else r.bill.total for r, _ in runs]
    low, median, high = np.quantile(costs, [0.25, 0.5, 0.75])
    passed, failed = (sum(its[kind] for _, its in runs) / sum(costs) for kind in (True, False))
    return (
        f"{median:,.0f}",
        f"{low:,.0f} to {high:,.0f}",
        f"{sum(result.certified for result, _ in runs)}/{len(runs)}",
        f"{1 - passed - failed:.0%}",
        f"{passed:.0%}",
        f"{failed:.0%}, in {sum(its[False] > 0 for _, its in runs)} of {len(runs)}",
    )


def samples(mode, names, data, seeds):
    print_heading(f"task, {mode}", *_COLUMNS)
    for name in (name for name in names if mode not in TOO_SLOW.get(name, ())):
        source, options = task_of(name, data)
        runs = over_seeds(itemised, seeds[: FEWER_SEEDS.get(name)], source, mode=mode, **options)
        print_row(name, *summary(runs))


def baselines(names, data, seeds):
    print_heading("task", *BASELINES)
    for name in names:
        source, options = task_of(name, data)
        cells = (
            "not run"
            if series in TOO_SLOW.get(name, ())
            else cost(over_seeds(run, seeds[: FEWER_SEEDS.get(series)], source, **options, **its))
            for series, its in BASELINES.items()
        )
        print_row(name, *cells)


def pooling(names, data, seeds):
    print_heading("task", "testing floor", "pooled, with hindsight")
    for name in names:
        source, options = task_of(name, data)
        costs = np.median(over_seeds(pooled_costs, seeds[:2], source, **options), axis=0)
        print_row(name, *(f"{round(n, -1):,.0f}" if np.isfinite(n) else "none" for n in costs))


def labels(names, data, seeds):
    print_heading("task", *_COLUMNS, "rounds of asking", "rows touched")
    for name in (name for name in names if name in LABELLED):
        source, options = task_of(name, data)
        runs = over_seeds(itemised, seeds, source, label_on_demand=True, **options)
        rounds, touched = zip(*((r.labels.rounds, r.bill.total) for r, _ in runs), strict=True)
        waits = f"{np.median(rounds):g}, at most {max(rounds)}"
        print_row(name, *summary(runs), waits, f"{np.median(touched):,.0f}")


def main():
    parts = {mode: partial(samples, mode) for mode in MODES}
    parts |= {part.__name__: part for part in (baselines, pooling, labels)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--task", action="append", choices=TASKS)
    parser.add_argument("--part", action="append", choices=parts)
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--seed", type=int, default=3_001, help="the first; tune on others")
    arguments = parser.parse_args()
    seeds = range(arguments.seed, arguments.seed + arguments.seeds)
    for name in arguments.part or parts:
        parts[name](arguments.task or TASKS, arguments.data, seeds)


if __name__ == "__main__":
    main()
