"""Whole runs on sites whose best error is near epsilon: `python tests/benchmarks/audit.py`.

Prints the table in docs/cost.md. True errors are exact, and intervals are 95% Clopper-Pearson.
"""

import argparse

from joblib import Parallel, delayed
from scipy.stats import binomtest

from collab_core._modes import Mode
from collab_core._recipes import Recipe, Synthetic
from coordinator._compare.trials import Trial, run_trial
from coordinator._settings import LearnerName, Settings, Transport

EPSILON, DELTA, BUDGET = 0.2, 0.05, 15_000
NOISES = (0.185, 0.201)
PLAYERS = 2


def audit(noise, mode, seed):
    recipe = Recipe(Synthetic("shifted", PLAYERS, 2, noise), seed)
    settings = Settings(EPSILON, seed, DELTA, mode, learner=LearnerName.LINEAR, budget=BUDGET)
    return run_trial(Trial(PLAYERS, "adaptive", recipe, settings), Transport.MEMORY)


def rate(records, field):
    count = sum(record[field] for record in records)
    interval = binomtest(count, len(records)).proportion_ci()
    return f"{count} ({interval.low:.1%} to {interval.high:.1%})"


def row(noise, mode, records):
    counts = [sum(bool(record[field]) for record in records) for field in ("attempts", "certified")]
    rates = [rate(records, field) for field in ("false_certificate", "false_bound")]
    print("|", " | ".join(map(str, [noise, mode, len(records), *counts, *rates])), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1_000)
    parser.add_argument("--jobs", type=int, default=-1)
    arguments = parser.parse_args()
    cases = [(noise, mode) for noise in NOISES for mode in Mode]
    print(
        "| best error | mode | runs | attempted | certified | false certificate | any false bound |"
    )
    print("|---|---|---|---|---|---|---|")
    everything = []
    for i, case in enumerate(cases):
        seeds = range(i, arguments.runs, len(cases))  # no two runs share their rows
        records = Parallel(arguments.jobs)(delayed(audit)(*case, seed) for seed in seeds)
        row(*case, records)
        everything += records
    row("all", "", everything)


if __name__ == "__main__":
    main()
