"""What each share level costs: `python -m tests.benchmarks.levels DATA_FOLDER`.

Prints the tables in docs/privacy.md. A quarter of each site is kept from every run, to measure the
error on. Figures are medians over the seeds.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from collab_core.data.rows import Rows
from collab_core.learners.encoding import fit_encoder
from collab_core.protocol.metrics import FALSE_ALARM_RATE, MISS_RATE
from collab_core.simulation.truth import measured_rates
from tests.benchmarks.runs import (
    cost,
    held_out,
    held_out_error,
    over_seeds,
    print_heading,
    print_row,
    run_on,
    served,
    sites_of,
)

HOLDOUT = 0.25
TREES = {"share": "trees"}
LEVELS = [
    ("air", 0.17, {}),
    ("air", 0.17, TREES),
    ("air", 0.2, {"learner": "linear"}),
    ("air", 0.2, {"share": "summaries"}),
    ("thyroid", 0.1, {}),
    ("thyroid", 0.1, TREES),
    ("flights", 0.17, {}),
    ("flights", 0.17, TREES),
]
NOISY = {"air": 0.2, "flights": 0.17, "thyroid": 0.2}
DP_EPSILONS = (0.5, 1, 3, 8)
EQUAL_ROWS = {"air": 4_500, "flights": 4_200, "thyroid": 5_000}  # budgets for --best
RARE = {"positive": "1", "max_miss_rate": 0.4, "max_false_alarm_rate": 0.4, "share": "summaries"}


def measured(path, seed, **options):
    sites = sites_of(path, seed, holdout=HOLDOUT, **options)
    result = run_on(sites, seed, **options)
    return result, held_out_error(result, sites)


def beside_pooling(path, seed, budget):
    """Both errors, when scikit-learn's boosting has the very rows that the sites summed."""
    sites = sites_of(path, seed, holdout=HOLDOUT, **TREES)
    result = run_on(sites, seed, best=True, learner="trees", budget=budget, algorithm="uniform")
    rows = Rows.concat([served(sites[site.name])[: site.bill.train] for site in result.sites])
    encoder, others = fit_encoder(rows.features, fill_missing=False), held_out(sites)
    with threadpool_limits(1):
        pooled = HistGradientBoostingClassifier(random_state=0)
        pooled.fit(encoder.encode(rows.features), rows.labels.codes)
        wrong = pooled.predict(encoder.encode(others.features)) != others.labels.codes_in(
            rows.labels.levels
        )
    return len(rows), held_out_error(result, sites), wrong.mean()


def class_rates(path, seed):
    sites = sites_of(path, seed, holdout=HOLDOUT, **RARE)
    model = run_on(sites, seed, **RARE).predictor.model_for(None)
    rates = measured_rates(held_out(sites), model, "1")
    return rates[MISS_RATE], rates[FALSE_ALARM_RATE]


def levels(data, seeds):
    print_heading("table", "epsilon", "shares", "learner", "samples", "error", "round trips")
    for table, epsilon, options in LEVELS:
        found = over_seeds(measured, seeds, data / f"{table}.csv.gz", epsilon=epsilon, **options)
        results, errors = zip(*found, strict=True)
        trips = np.median([result.round_trips for result in results])
        names = options.get("share", "rows"), results[0].settings.learner
        print_row(table, epsilon, *names, cost(results), f"{np.median(errors):.3f}", f"{trips:.0f}")


def noise(data, seeds):
    print_heading("table", "epsilon", *(f"dp-epsilon {budget}" for budget in DP_EPSILONS))
    for table, epsilon in NOISY.items():
        cells = []
        for budget in DP_EPSILONS:
            options = TREES | {"epsilon": epsilon, "dp_epsilon": budget}
            found = over_seeds(measured, seeds, data / f"{table}.csv.gz", **options)
            results, errors = zip(*found, strict=True)
            cells.append(f"{np.median(errors):.3f}; {cost(results)}")
        print_row(table, epsilon, *cells)


def equal_rows(data, seeds):
    print_heading("table", "training rows", "error with `trees`", "pooled boosting")
    for table, budget in EQUAL_ROWS.items():
        found = over_seeds(beside_pooling, seeds, data / f"{table}.csv.gz", budget=budget)
        rows, ours, pooled = np.median(found, axis=0)
        print_row(table, f"{rows:,.0f}", f"{ours:.3f}", f"{pooled:.3f}")


def rare_class(data, seeds):
    misses, alarms = np.median(over_seeds(class_rates, seeds, data / "gusto.csv.gz"), axis=0)
    print(f"\ngusto from summaries: miss rate {misses:.3f}, false-alarm rate {alarms:.3f}")


def main():
    parts = {part.__name__: part for part in (levels, noise, equal_rows, rare_class)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--part", action="append", choices=parts)
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    for name in arguments.part or parts:
        parts[name](arguments.data, range(1, arguments.seeds + 1))


if __name__ == "__main__":
    main()
