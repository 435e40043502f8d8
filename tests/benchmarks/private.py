"""What privacy costs a model: `python -m tests.benchmarks.private DATA_FOLDER`.

A run and the pooled reference each get two thirds of every site, and are judged on all the other
rows together. Prints the tables in docs/figures.md, with medians over the seeds.
"""

import argparse
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
from sklearn.metrics import roc_auc_score

from collab_core.run.privacy import PrivacyPlan
from collab_core.site.release.masks import Masks
from tests.benchmarks.best import is_case, pooled_risks, risks
from tests.benchmarks.cpu import COMMAND, used_by
from tests.benchmarks.runs import (
    cost,
    held_out,
    held_out_error,
    over_seeds,
    print_heading,
    print_row,
    run_on,
    sites_of,
    tables_in,
)

SUMMARIES, TREES = {"share": "summaries"}, {"share": "trees"}
BEST = {
    "stroke": ("stroke", SUMMARIES),
    "gusto": ("gusto", SUMMARIES),
    "gusto, dp-epsilon 1": ("gusto", SUMMARIES | {"dp_epsilon": 1, "spend": 1}),
    "air": ("air", TREES),
    "flights": ("flights", TREES),
    "thyroid": ("thyroid", TREES),
    "stroke, trees": ("stroke", TREES),
    "air, exact": ("air", TREES | {"exact_sums": True}),
    "flights, exact": ("flights", TREES | {"exact_sums": True}),
    "thyroid, exact": ("thyroid", TREES | {"exact_sums": True}),
}
CERTIFIED = {
    "air, rows": ("air", {"share": "rows", "epsilon": 0.2}),
    "air, trees": ("air", TREES | {"epsilon": 0.2}),
    "air, summaries": ("air", SUMMARIES | {"epsilon": 0.2}),
    "air, exact trees": ("air", TREES | {"epsilon": 0.2, "exact_sums": True}),
    "flights, rows": ("flights", {"share": "rows", "epsilon": 0.2}),
    "flights, trees": ("flights", TREES | {"epsilon": 0.2}),
    "thyroid, rows": ("thyroid", {"share": "rows", "epsilon": 0.2}),
    "thyroid, trees": ("thyroid", TREES | {"epsilon": 0.2}),
}
MASKED = {"gusto": SUMMARIES, "gusto, trees": TREES, "juice": SUMMARIES, "juice, trees": TREES}


def run(data, table, options, seed, *, peers=True):
    sites = sites_of(data / f"{table}.csv.gz", seed, holdout=1 / 3, **options)
    if peers:
        return sites, run_on(sites, seed, **options)
    # As if no owner had listed any.
    with mock.patch.object(
        PrivacyPlan, "parties", lambda plan, lending, _: [*map(plan.alone, lending)]
    ):
        return sites, run_on(sites, seed, **options)


def no_models(*_):
    yield from ()
    return {}


def best(data, case, seed):
    table, options = BEST[case]
    figures, has_noise = [], not options.get("exact_sums")
    for peers in (True, False)[: 1 + has_noise]:
        # Each site's own model is only for the report, and would take most of the time.
        with mock.patch("collab_core.algorithms.policies.best._own_models", no_models):
            sites, result = run(data, table, options | {"best": True}, seed, peers=peers)
        truth = is_case(held_out(sites))
        ours = [
            risks(result.predictor, name, site.held_out.rows.features)
            for name, site in sites.items()
        ]
        figures += [roc_auc_score(truth, np.concatenate(ours)), held_out_error(result, sites)]
    theirs = pooled_risks(sites, options)
    pooled = [roc_auc_score(truth, theirs), ((theirs > 0.5) != truth).mean()]
    return [*figures, *figures * (not has_noise), *pooled, result.round_trips]


def certified(data, case, seed, peers):
    sites, result = run(data, *CERTIFIED[case], seed, peers=peers)
    return result, held_out_error(result, sites)


def cpu_of_masks(data, case, seed):
    """Over all else that the command costs with its nodes, and that the run costs in memory.

    A run without peers has more noise and grows fewer trees, so the masks are timed where they are.
    """
    table, seconds = case.partition(",")[0], []
    path, share = data / f"{table}.csv.gz", MASKED[case]["share"]

    def timed(method):
        def timing(*arguments):
            started = time.process_time()
            made = method(*arguments)
            seconds.append(time.process_time() - started)
            return made

        return timing

    tables_in(path)
    with mock.patch.multiple(Masks, mask=timed(Masks.mask), run_key=timed(Masks.run_key)):
        timed(run)(data, table, MASKED[case] | {"best": True}, seed)
    in_memory, masks = seconds.pop(), sum(seconds)
    line = f"simulate {path} --site-column site --label label --best --share {share} --seed {seed}"
    with tempfile.TemporaryDirectory() as out:
        command = used_by([COMMAND, *line.split(), "--holdout", str(1 / 3), "--out", out])[0]
    return [masks / (whole - masks) for whole in (command, in_memory)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--part", action="append", choices=["best", "certified", "masks"])
    parser.add_argument("--case", action="append")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=1)
    given = parser.parse_args()
    seeds = range(given.first_seed, given.first_seed + given.seeds)

    def chosen(part, cases):
        is_wanted = part in (given.part or [part])
        return [case for case in cases if is_wanted and case in (given.case or cases)]

    print_heading("--best", "AUC, error", "without peers", "pooled", "round trips")
    for case in chosen("best", BEST):
        *figures, trips = np.median(over_seeds(best, seeds, given.data, case), axis=0)
        pairs = np.reshape(figures, (-1, 2))
        print_row(case, *(f"{auc:.3f}, {error:.3f}" for auc, error in pairs), f"{trips:.0f}")
    print_heading("epsilon 0.2", "samples", "error", "round trips", "samples without peers")
    for case in chosen("certified", CERTIFIED):
        results, errors = zip(
            *over_seeds(certified, seeds, given.data, case, peers=True), strict=True
        )
        alone = ""
        if results[0].sites[0].privacy:
            alone = cost(
                [its for its, _ in over_seeds(certified, seeds, given.data, case, peers=False)]
            )
        trips = np.median([result.round_trips for result in results])
        print_row(case, cost(results), f"{np.median(errors):.3f}", f"{trips:.0f}", alone)
    print_heading("CPU that masks add", "to the command, over gRPC", "to its rounds, in memory")
    for case in chosen("masks", MASKED):
        ratios = np.median([cpu_of_masks(given.data, case, seed) for seed in seeds[:3]], axis=0)
        print_row(case, *(f"{ratio:.1%}" for ratio in ratios))


if __name__ == "__main__":
    main()
