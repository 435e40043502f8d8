"""What `adaptive` costs beside its baselines: `python tests/benchmarks/goals.py DATA_FOLDER`.

The folder holds NAME.csv.gz for each real table below, with a `site` and a `label` column.
The runs are `compare`'s own trials. Prints the table in docs/cost.md.
"""

import argparse
from pathlib import Path

import joblib
import numpy as np
from joblib import Parallel, delayed

from collab_core.algorithms.settings import AlgorithmName, Mode, Settings
from collab_core.learners.registry import LearnerName
from collab_core.learners.trees import learner as trees
from collab_core.learners.trees.learner import fit_trees
from collab_core.simulation.spec import SimulationSpec, Synthetic, Tables
from coordinator.compare.trials import Trial, run_trial
from coordinator.options.sites import Transport

TASKS = {
    "shifted-64": (Synthetic("shifted", 64, 64), 0.05),
    "outliers-64": (Synthetic("outliers", 64, 64), 0.05),
    "conflicting-16": (Synthetic("conflicting", 16, 16), 0.05),
    "thyroid": (None, 0.1),
    "flights": (None, 0.2),
    "air": (None, 0.17),
    "letters": (None, 0.2),
    "shifted-256": (Synthetic("shifted", 256, 256), 0.05),
}
SERIES = {
    "adaptive": (AlgorithmName.ADAPTIVE, Mode.CENTRALIZED),
    "personalized": (AlgorithmName.ADAPTIVE, Mode.PERSONALIZED),
    "uniform": (AlgorithmName.UNIFORM, Mode.CENTRALIZED),
    "alone": (AlgorithmName.ALONE, Mode.PERSONALIZED),
}
TOO_SLOW_ALONE = {"shifted-256"}


def remembering(fit):
    """The same rows give the same model, and one seed's runs make many of the same fits."""
    fits = {}

    def fit_once(rows):
        if (key := joblib.hash(rows)) not in fits:
            fits[key] = fit(rows)
        return fits[key]

    return fit_once


def one_seed(task, seed, data, alone_seeds):
    trees.fit_trees = remembering(fit_trees)
    source, epsilon = TASKS[task]
    learner = LearnerName.LINEAR if source else LearnerName.TREES
    spec = SimulationSpec(source or Tables([str(data / f"{task}.csv.gz")], "label", "site"), seed)
    records = {}
    for series, (algorithm, mode) in SERIES.items():
        if series != "alone" or (seed <= alone_seeds and task not in TOO_SLOW_ALONE):
            settings = Settings(
                epsilon=epsilon, seed=seed, mode=mode, algorithm=algorithm, learner=learner
            )
            records[series] = run_trial(Trial(0, algorithm, spec, settings), Transport.MEMORY)
    return records


def row(task, seeds):
    cells = [task, TASKS[task][1]]
    for series in SERIES:
        runs = [records[series] for records in seeds if series in records]
        totals, passed = [run["total"] for run in runs], sum(run["certified"] for run in runs)
        cells.append(f"{np.median(totals):,.0f} ({passed}/{len(runs)})" if runs else "not run")
        if series == "adaptive":
            cells.append(f"{np.quantile(totals, 0.9) / np.median(totals):.2f}")
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--task", action="append", choices=TASKS)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--alone-seeds", type=int, default=2, help="alone is k times as slow")
    arguments = parser.parse_args()
    print(
        "| task | epsilon | adaptive | 90th percentile / median | personalized | uniform | alone |"
    )
    print("|---|---|---|---|---|---|---|")
    for task in arguments.task or TASKS:
        work = (
            delayed(one_seed)(task, seed, arguments.data, arguments.alone_seeds)
            for seed in range(1, arguments.seeds + 1)
        )
        row(task, Parallel(-1, batch_size=1)(work))


if __name__ == "__main__":
    main()
