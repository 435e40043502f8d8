"""What `adaptive` costs beside its baselines: `python -m tests.benchmarks.goals DATA_FOLDER`.

The folder holds NAME.csv.gz for each real table below, with a `site` and a `label` column.
Prints the tables of samples and labels in docs/figures.md.
"""

import argparse
from pathlib import Path

import numpy as np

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
}
SERIES = {
    "centralized": {},
    "personalized": {"mode": "personalized"},
    "uniform": {"algorithm": "uniform"},
    "alone": {"algorithm": "alone", "mode": "personalized"},
}
FEWER_SEEDS = {"uniform": 4, "alone": 2}
TOO_SLOW = {
    "shifted-256": ("uniform", "alone"),
    "outliers-64": ("alone",),
    "letters": ("uniform", "alone"),
    "juice": ("centralized", "uniform", "alone"),
}
LABELLED = ("shifted-64", "thyroid", "flights", "air")


def task_of(name, data):
    source, epsilon = TASKS[name]
    options = {"epsilon": epsilon, "learner": "linear" if source else "trees"}
    return source or data / f"{name}.csv.gz", options


def samples(names, data, seeds):
    print_heading("task", "epsilon", *SERIES)
    for name in names:
        source, options = task_of(name, data)
        cells = (
            "not run"
            if series in TOO_SLOW.get(name, ())
            else cost(over_seeds(run, seeds[: FEWER_SEEDS.get(series)], source, **options, **its))
            for series, its in SERIES.items()
        )
        print_row(name, options["epsilon"], *cells)


def pooling(names, data, seeds):
    print_heading("task", "testing floor", "pooled, with hindsight")
    for name in names:
        source, options = task_of(name, data)
        costs = np.median(over_seeds(pooled_costs, seeds[:2], source, **options), axis=0)
        print_row(name, *(f"{round(n, -1):,.0f}" if np.isfinite(n) else "none" for n in costs))


def labels(names, data, seeds):
    print_heading("task", "epsilon", "labels", "rounds of asking", "most rounds", "rows touched")
    for name in (name for name in names if name in LABELLED):
        source, options = task_of(name, data)
        results = over_seeds(run, seeds, source, label_on_demand=True, **options)
        asked, rounds = zip(*((r.labels.total, r.labels.rounds) for r in results), strict=True)
        figures = f"{np.median(asked):,.0f}", f"{np.median(rounds):g}", max(rounds)
        print_row(name, options["epsilon"], *figures, cost(results))


def main():
    parts = {part.__name__: part for part in (samples, pooling, labels)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--task", action="append", choices=TASKS)
    parser.add_argument("--part", action="append", choices=parts)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1_001, help="the first; tune on others")
    arguments = parser.parse_args()
    seeds = range(arguments.seed, arguments.seed + arguments.seeds)
    for name in arguments.part or parts:
        parts[name](arguments.task or TASKS, arguments.data, seeds)


if __name__ == "__main__":
    main()
