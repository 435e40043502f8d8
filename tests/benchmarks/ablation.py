"""Whether each heuristic earns its place: `python -m tests.benchmarks.ablation DATA_FOLDER`.

Each one in `heuristics.py` is switched off in turn, and runs on the same seeds are compared. It
stays if it saves 5% or more on some task. A comparison gets further seeds until it is a standard
error short of that, or has reached it by two standard errors above nothing.
"""

import argparse
import hashlib
import json
from collections import defaultdict
from contextlib import ExitStack, nullcontext
from pathlib import Path
from unittest import mock

import numpy as np
from joblib import Parallel, delayed

from collab_core.learners.logistic.learner import Logistic
from collab_core.learners.trees.from_totals import BoostedTrees
from tests.benchmarks.heuristics import HEURISTICS, TASKS
from tests.benchmarks.runs import print_heading, print_row, run_on

WORTHWHILE = 0.05
ALL_ON = "all on"
CERTIFIED = "sites", "whole runs"  # these shares are gains, where all else is a cost


class RememberedFits:
    """Runs on one seed fit the same rows until they part, so each fit is made once."""

    def __init__(self):
        self.models = {}

    def around(self, fit):
        def remembering(learner, rows):
            key = hashlib.sha256(rows.features.numbers.tobytes() + rows.labels.codes.tobytes())
            key = key.digest(), learner.curve
            if key not in self.models:
                self.models[key] = fit(learner, rows)
            return self.models[key]

        return remembering


def measure(task, seed, names, data):
    """A record for each of these heuristics, with that one switched off."""
    fits, records = RememberedFits(), []
    with ExitStack() as stack:
        for learner in (Logistic, BoostedTrees):
            stack.enter_context(
                mock.patch.object(learner, "__call__", fits.around(learner.__call__))
            )
        for name in names:
            with nullcontext() if name == ALL_ON else HEURISTICS[name].switched_off():
                result = run_on(TASKS[task].sites(data, seed), seed, **TASKS[task].options)
            certified = np.mean([site.status == "certified" for site in result.sites])
            records.append(
                {
                    "heuristic": name,
                    "task": task,
                    "seed": seed,
                    "samples": result.labels.total if result.labels else result.bill.total,
                    "rounds": result.labels.rounds if result.labels else result.rounds,
                    "sites": certified,
                    "whole runs": float(certified == 1),
                }
            )
    return records


class Evidence:
    """The records so far. They are kept in a file, so that a benchmark can be taken up again."""

    def __init__(self, path):
        self.path, self.records = path, defaultdict(dict)
        for line in path.read_text().splitlines() if path.exists() else ():
            self._note(json.loads(line))

    def add(self, records):
        with self.path.open("a") as file:
            for record in records:
                print(json.dumps(record), file=file)
                self._note(record)

    def saving(self, name, task):
        """What the heuristic saves, the standard error of that, and the number of seeds."""
        seeds = sorted(self.records[name, task])
        on, off = (
            np.array([self.records[its, task][seed][HEURISTICS[name].saves] for seed in seeds])
            for its in (ALL_ON, name)
        )
        savings = on - off if HEURISTICS[name].saves in CERTIFIED else (off - on) / off.mean()
        return savings.mean(), savings.std(ddof=1) / len(seeds) ** 0.5, len(seeds)

    def lost_sites(self, name, task):
        """The share of sites that are certified only with the heuristic on."""
        on, off = self.records[ALL_ON, task], self.records[name, task]
        return np.mean([on[seed]["sites"] - off[seed]["sites"] for seed in off])

    def is_proven(self, name, task):
        saving, error, _ = self.saving(name, task)
        return saving >= max(WORTHWHILE, 2 * error)

    def needs_more_seeds(self, name, task):
        if any(self.is_proven(name, its) for its in HEURISTICS[name].tasks):
            return False
        saving, error, seeds = self.saving(name, task)
        if HEURISTICS[name].saves in CERTIFIED:  # a few seeds may show no loss, and so no spread
            error = max(error, 1 / seeds)
        return saving + error >= WORTHWHILE

    def _note(self, record):
        self.records[record["heuristic"], record["task"]][record["seed"]] = record


def gather(evidence, pairs, seeds, data):
    jobs = defaultdict(list)
    for seed in seeds:
        for name, task in [*dict.fromkeys((ALL_ON, task) for _, task in pairs), *pairs]:
            if seed not in evidence.records[name, task]:
                jobs[task, seed].append(name)
    work = (delayed(measure)(task, seed, names, data) for (task, seed), names in jobs.items())
    for records in Parallel(-1, batch_size=1, return_as="generator_unordered")(work):
        evidence.add(records)


def report(evidence, names):
    print_heading("heuristic", "saves", "best task", "there", "seeds", "sites lost", "verdict")
    for name in names:
        tasks = HEURISTICS[name].tasks
        best = max(tasks, key=lambda t: (evidence.is_proven(name, t), evidence.saving(name, t)))
        saving, error, seeds = evidence.saving(name, best)
        print_row(
            name,
            HEURISTICS[name].saves,
            best,
            f"{saving:.1%} ± {error:.1%}",
            seeds,
            f"{max(evidence.lost_sites(name, task) for task in tasks):.0%}",
            "stays" if saving >= WORTHWHILE else "goes",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--heuristic", action="append", choices=HEURISTICS)
    parser.add_argument("--seeds", type=int, default=10, help="in each round")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--records", type=Path, default=Path("ablation.jsonl"))
    arguments = parser.parse_args()
    evidence, names = Evidence(arguments.records), arguments.heuristic or HEURISTICS
    pairs = [(name, task) for name in names for task in HEURISTICS[name].tasks]
    for rounds in range(1, arguments.rounds + 1):
        gather(evidence, pairs, range(101, 101 + rounds * arguments.seeds), arguments.data)
        pairs = [pair for pair in pairs if evidence.needs_more_seeds(*pair)]
    report(evidence, names)


if __name__ == "__main__":
    main()
