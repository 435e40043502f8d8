"""Personalized `--best` beside going alone: `python -m tests.benchmarks.together DATA_FOLDER`.

Each model gets two thirds of every site, of which it trains on four fifths, and is judged by its
AUC on the last third. Prints the table in docs/figures.md.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from collab_core.data.rows import Rows
from collab_core.data.site_input import with_site
from collab_core.learners.encoding import fit_encoder
from tests.benchmarks.best import is_case, risks
from tests.benchmarks.runs import over_seeds, print_heading, print_row, run_on, served, sites_of

TABLES = ["stroke", "flights", "air", "juice"]


def site_aucs(path, seed, **options):
    sites = sites_of(path, seed, holdout=1 / 3)
    result = run_on(sites, seed, best=True, mode="personalized", **options)
    new = {name: site.held_out.rows for name, site in sites.items()}
    aucs = [
        roc_auc_score(is_case(rows), risks(result.predictor, name, rows.features))
        for name, rows in new.items()
    ]
    return np.array(aucs), sites, result


def pooled_aucs(sites, result):
    """Of default boosting on the run's own training rows, with the site as an input."""
    parts = [with_site(served(sites[s.name])[: s.bill.train], s.name) for s in result.sites]
    train = Rows.concat(parts)
    encoder = fit_encoder(train.features, fill_missing=False)
    pooled = HistGradientBoostingClassifier(random_state=0)
    pooled.fit(encoder.encode(train.features), is_case(train))
    new = (with_site(site.held_out.rows, name) for name, site in sites.items())
    return [
        roc_auc_score(is_case(rows), pooled.decision_function(encoder.encode(rows.features)))
        for rows in new
    ]


def one_split(data, seed, table):
    together, sites, result = site_aucs(data / f"{table}.csv.gz", seed)
    alone = site_aucs(
        data / f"{table}.csv.gz", seed, algorithm="alone", learner=result.settings.learner
    )[0]
    means = (np.mean(its) for its in (together, alone, pooled_aucs(sites, result)))
    gains = together - alone
    return table, *(f"{x:.3f}" for x in means), f"{np.median(gains):+.4f}", f"{gains.min():+.4f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--table", action="append", choices=TABLES)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    print_heading("table", "together", "alone", "pooled boosting", "median gain", "least gain")
    for cells in over_seeds(one_split, arguments.table or TABLES, arguments.data, arguments.seed):
        print_row(*cells)


if __name__ == "__main__":
    main()
