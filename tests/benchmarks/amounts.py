"""Numbers and events beside their references: `python -m tests.benchmarks.amounts DATA_FOLDER`.

It needs `pip install mapie lifelines`. Each run and each reference gets two thirds of every site,
and is judged on the other rows. Prints the tables in docs/figures.md, with medians over the seeds.
"""

import argparse
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
from lifelines import CoxPHFitter, KaplanMeierFitter
from lifelines.utils import concordance_index
from mapie.regression import SplitConformalRegressor
from sklearn.ensemble import HistGradientBoostingRegressor

from collab_core.data.rows import Rows
from collab_core.learners.encoding import fit_encoder
from collab_core.simulation.spec import SiteOptions
from collab_core.tables.labelled import by_site
from collab_core.tables.options import ReadOptions
from collab_core.tables.reader import Table
from tests.benchmarks.runs import held_out, over_seeds, print_heading, print_row, run_on, served

COVERAGE, HORIZON = 0.9, 150
NUMBERS, SHARES = ["air_pm25", "flights_delay"], ["rows", "trees"]


@cache
def tables_in(path, **reading):
    return by_site(Table.read(str(path), lambda _: None, ReadOptions(**reading)), "label", "site")


def sites_of(path, share, seed, **reading):
    options = SiteOptions.from_options({"share": share, "holdout": 1 / 3})
    return options.table_sites(tables_in(path, **reading), seed)


def on_held_out(result, sites, measure):
    """`measure` takes a site's model, its calibration and the scores of its rows."""
    fitted = {name: result.predictor.fitted_for(name) for name in sites}
    parts = (
        measure(
            its.model.outcome, its.calibration, its.model.scores(sites[name].held_out.rows.features)
        )
        for name, its in fitted.items()
    )
    return np.concatenate(list(parts))


def matrices(sites, *, fill_missing):
    train = Rows.concat([served(site) for site in sites.values()])
    encoder, test = fit_encoder(train.features, fill_missing=fill_missing), held_out(sites)
    return encoder.encode(train.features), train.labels, encoder.encode(test.features), test.labels


def about_intervals(sites, truth, ends):
    """Their mean width, and their coverage at the worst site."""
    covered = (ends[:, 0] <= truth) & (truth <= ends[:, 1])
    stops = np.cumsum([len(site.held_out.rows) for site in sites.values()])
    return np.diff(ends).mean(), min(its.mean() for its in np.split(covered, stops[:-1]))


def number_run(path, share, mode, seed):
    sites = sites_of(path, share, seed, outcome="number")
    result = run_on(sites, seed, best=True, mode=mode)
    truth = held_out(sites).labels.amounts
    error = abs(on_held_out(result, sites, lambda its, _, s: its.values(s)) - truth).mean()
    sites = sites_of(path, share, seed, outcome="number")
    result = run_on(sites, seed, coverage=COVERAGE, mode=mode)
    ends = on_held_out(result, sites, lambda its, _, scores: its.output(scores)[:, 1:])
    return error, *about_intervals(sites, truth, ends), result.certified


def number_reference(path, seed):
    sites = sites_of(path, "rows", seed, outcome="number")
    inputs, labels, new_inputs, truth = matrices(sites, fill_missing=False)
    pooled = HistGradientBoostingRegressor(random_state=0).fit(inputs, labels.amounts)
    is_kept = np.arange(len(inputs)) % 5 == 0
    conformal = SplitConformalRegressor(pooled, COVERAGE, prefit=False)
    conformal.fit(inputs[~is_kept], labels.amounts[~is_kept])
    conformal.conformalize(inputs[is_kept], labels.amounts[is_kept])
    ends = conformal.predict_interval(new_inputs)[1][:, :, 0]
    error = abs(pooled.predict(new_inputs) - truth.amounts).mean()
    return error, *about_intervals(sites, truth.amounts, ends), np.nan


def about_risks(labels, risks):
    """Harrell's C-index up to the horizon, the weighted Brier score, and the two mean risks."""
    times, died = (
        labels.amounts.clip(max=HORIZON),
        labels.equal_to("1") & (labels.amounts <= HORIZON),
    )
    is_known = died | (times == HORIZON)
    followed = KaplanMeierFitter().fit(times, ~is_known).predict(times).to_numpy()
    brier = np.mean(is_known * (died - risks) ** 2 / followed)
    observed = 1 - KaplanMeierFitter().fit(times, died).predict(HORIZON)
    return concordance_index(times + ~died * 0.5, -risks, died), brier, risks.mean(), observed


def event_run(path, share, learner, seed):
    sites = sites_of(path, share, seed, follow_up="time")
    result = run_on(sites, seed, best=True, horizon=HORIZON, learner=learner)
    risks = on_held_out(result, sites, lambda _, its, scores: its.probabilities(scores)[:, 1])
    return about_risks(held_out(sites).labels, risks)


def event_reference(path, seed):
    sites = sites_of(path, "rows", seed, follow_up="time")
    inputs, labels, new_inputs, truth = matrices(sites, fill_missing=True)
    died = labels.equal_to("1") & (labels.amounts <= HORIZON)
    frame = pd.DataFrame(inputs).assign(time=labels.amounts.clip(max=HORIZON), died=died)
    cox = CoxPHFitter(penalizer=0.01).fit(frame, "time", "died")
    survival = cox.predict_survival_function(pd.DataFrame(new_inputs), [HORIZON])
    return about_risks(truth, 1 - survival.to_numpy()[0])


def main(data, seeds):
    def medians(measure, *arguments):
        found = np.array(over_seeds(measure, range(seeds), *arguments), dtype=float)
        return found, [
            f"{its:.3g}" if its > 1 else f"{its:.3f}" for its in np.median(found, axis=0)
        ]

    print_heading(
        "table", "run", "mean absolute error", "mean width", "worst coverage", "certified"
    )
    for name in NUMBERS:
        path = data / f"{name}.csv.gz"
        for share, mode in [(s, "centralized") for s in SHARES] + [("rows", "personalized")]:
            found, cells = medians(number_run, path, share, mode)
            print_row(name, f"`{share}`, {mode}", *cells[:3], f"{found[:, 3].sum():.0f}/{seeds}")
        print_row(name, "pooled boosting, and MAPIE", *medians(number_reference, path)[1][:3], "")
    path = data / "stroke_days.csv.gz"
    print_heading("run", "C-index", "Brier score", "mean risk", "Kaplan-Meier")
    for share, learner in [("rows", None), ("summaries", None), ("trees", None)]:
        print_row(f"`{share}`", *medians(event_run, path, share, learner)[1])
    print_row("pooled Cox, by lifelines", *medians(event_reference, path)[1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=6)
    # Workers can find a cached function only in a module that has its own name.
    import_module(__spec__.name).main(**vars(parser.parse_args()))
