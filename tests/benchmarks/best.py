"""`--best` beside pooled scikit-learn: `python -m tests.benchmarks.best DATA_FOLDER`.

Both get two thirds of each site, and are judged on all the other rows together. Prints the table in
docs/figures.md, with medians over the splits.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.special import logit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from collab_core.data.rows import Coded, Rows
from collab_core.learners.encoding import fit_encoder
from tests.benchmarks.runs import (
    held_out,
    held_out_error,
    over_seeds,
    print_heading,
    print_row,
    run_on,
    served,
    sites_of,
)

CASES = {
    "stroke, personalized": ("stroke", {"share": "summaries", "mode": "personalized"}),
    "gusto, personalized": ("gusto", {"share": "summaries", "mode": "personalized"}),
    "air": ("air", {"share": "rows"}),
}


def risks(predictor, site, features):
    model = predictor.model_for(site)
    chances = predictor.calibration_for(site).probabilities(model.scores(features))
    return chances[:, model.outcome.place("1")]


def is_case(rows):
    return rows.labels.codes_in(["1"]) == 0


def pooled_risks(sites, options):
    """Logistic beside summaries, and knowing the site beside personalized mode."""
    logistic = options["share"] == "summaries"
    parts = (
        [served(site) for site in sites.values()],
        [site.held_out.rows for site in sites.values()],
    )
    encoder = fit_encoder(Rows.concat(parts[0]).features, fill_missing=logistic)

    def inputs(tables):
        cells = encoder.encode(Rows.concat(tables).features)
        which = np.eye(len(tables)).repeat([*map(len, tables)], axis=0)
        return np.hstack([cells, which]) if "mode" in options else cells

    estimator = HistGradientBoostingClassifier(random_state=0)
    if logistic:
        estimator = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1_000))
    with threadpool_limits(1):
        estimator.fit(inputs(parts[0]), is_case(Rows.concat(parts[0])))
        return estimator.predict_proba(inputs(parts[1]))[:, 1]


def risk_if(predictor, sites, column, level):
    site, features = min(sites), held_out(sites).features
    alike = Coded((level,), np.zeros(len(features), dtype=np.int32))
    changed = replace(features, categorical={**features.categorical, column: alike})
    return risks(predictor, site, changed).mean()


def one_split(data, case, seed):
    table, options = CASES[case]
    sites = sites_of(data / f"{table}.csv.gz", seed, holdout=1 / 3, **options)
    result = run_on(sites, seed, best=True, **options)
    predictor, truth = result.predictor, is_case(held_out(sites))
    ours = np.concatenate([risks(predictor, n, s.held_out.rows.features) for n, s in sites.items()])
    theirs = pooled_risks(sites, options)
    if table == "stroke":
        unconscious, drowsy = (risk_if(predictor, sites, "RCONSC", level) for level in "UD")
        print(f"  risk if unconscious {unconscious:.3f}, if drowsy {drowsy:.3f}", file=sys.stderr)
    slope = LogisticRegression(C=1e9).fit(logit(ours.clip(1e-9, 1 - 1e-9))[:, None], truth).coef_
    return (
        roc_auc_score(truth, ours),
        roc_auc_score(truth, theirs),
        held_out_error(result, sites),
        ((theirs > 0.5) != truth).mean(),
        ours.mean(),
        truth.mean(),
        slope.item(),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--case", action="append", choices=CASES)
    parser.add_argument("--splits", type=int, default=10)
    arguments = parser.parse_args()
    print_heading("run", "AUC", "pooled", "error", "pooled", "mean risk", "rate", "slope")
    for case in arguments.case or CASES:
        found = over_seeds(one_split, range(1, arguments.splits + 1), arguments.data, case)
        print_row(case, *(f"{figure:.3f}" for figure in np.median(found, axis=0)))


if __name__ == "__main__":
    main()
