"""Coefficients beside their references: `python -m tests.benchmarks.coefficients DATA_FOLDER`.

It needs `pip install statsmodels lifelines`. Prints the tables in docs/figures.md.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
from lifelines import CoxPHFitter

from collab_core.data.rows import Rows
from collab_core.simulation.spec import SiteOptions
from coordinator.results.coefficients import OTHERS, terms_of
from tests.benchmarks.amounts import HORIZON, tables_in
from tests.benchmarks.runs import over_seeds, print_heading, print_row, run_on, served
from tests.statistical.coefficients import TRUTH, covered

EXACT = {
    "stroke": ("stroke", {}, {}),
    "stroke, with site intercepts": ("stroke", {}, {"mode": "personalized"}),
    "flights_delay": ("flights_delay", {"outcome": "number"}, {}),
    "stroke_days": ("stroke_days", {"follow_up": "time"}, {"horizon": HORIZON}),
}
NOISY = {
    "classes": {},
    "classes, `--penalty 0`": {"penalty": 0},
    "classes, personalized": {"mode": "personalized"},
    "classes, 3 sites of 500 rows": {"rows": 500, "count": 3},
    "classes, effects 3 times as large": {"strength": 3},
    "classes, effects 6 times as large": {"strength": 6},
    "a number": {"kind": "number"},
    "an event": {"kind": "event"},
}


def inputs_of(rows, sites, found):
    """A column for each of the run's terms, but for those that the others determine."""
    features, columns = rows.features, {"(intercept)": np.ones(len(rows))}
    for number in found.encoder.numbers:
        cells = features.as_numbers([number.column])[:, 0]
        columns[number.column] = np.nan_to_num(cells, nan=number.fill)
        columns[f"{number.column} is missing"] = np.isnan(cells)
    for category in found.encoder.categories:
        is_site = category.column not in features.categorical
        name = "site" if is_site else category.column
        cells = sites if is_site else np.array(features.as_coded(name).texts())
        columns |= {f"{name}={level}": cells == level for level in sorted(category.levels)[1:]}
        columns[f"{name}={OTHERS}"] = np.array([cell not in category.levels for cell in cells])
    frame = pd.DataFrame(columns).astype(float)
    kept = []
    gram = frame.T @ frame
    for name in frame:
        block = gram.loc[[*kept, name], [*kept, name]].to_numpy()
        scale = np.sqrt(block.diagonal()).clip(1e-9)
        kept += [name] * bool(np.linalg.eigvalsh(block / np.outer(scale, scale))[0] > 1e-9)
    return frame[kept]


def beside_reference(data, case):
    name, reading, options = EXACT[case]
    tables = tables_in(data / f"{name}.csv.gz", **reading)
    sites = SiteOptions(share="summaries", exact_sums=True).table_sites(tables, 1)
    result = run_on(sites, 1, best=True, penalty=0, **options)
    rows = Rows.concat([served(sites[site.name])[: site.bill.train] for site in result.sites])
    names = np.repeat([s.name for s in result.sites], [s.bill.train for s in result.sites])
    inputs = inputs_of(rows, names, result.coefficients)
    if "horizon" in options:
        times = rows.labels.amounts
        frame = inputs.iloc[:, 1:].assign(
            time=times.clip(max=HORIZON), died=rows.labels.equal_to("1") & (times <= HORIZON)
        )
        cox = CoxPHFitter().fit(frame, "time", "died")
        values, errors = cox.params_, cox.standard_errors_
    else:
        is_number = "outcome" in reading
        labels = rows.labels.amounts if is_number else rows.labels.equal_to("1")
        fit = (sm.OLS if is_number else sm.GLM)(
            labels, inputs, **({} if is_number else {"family": sm.families.Binomial()})
        ).fit()
        values, errors = fit.params, fit.bse
    ours = {term: its for term, its in terms_of(result).items() if not its.flaw}
    apart = max(abs(its.value - values[term]) / errors[term] for term, its in ours.items())
    unlike = max(abs(its.error / errors[term] - 1) for term, its in ours.items())
    return case, len(ours), f"{apart:.4f}", f"{unlike:.2%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--studies", type=int, default=200)
    arguments = parser.parse_args()
    print_heading(
        "table", "terms", "furthest estimate, in standard errors", "furthest standard error"
    )
    for case in EXACT:
        print_row(*beside_reference(arguments.data, case))
    print_heading("outcome", "intervals", "that cover", "at the worst term")
    for case, options in NOISY.items() if arguments.studies else ():
        found = over_seeds(covered, range(arguments.studies), **options)
        by_term = [[its[term] for its in found if term in its] for term in TRUTH]
        every = np.concatenate(by_term)
        print_row(
            case, f"{len(every):,}", f"{every.mean():.1%}", f"{min(map(np.mean, by_term)):.1%}"
        )


if __name__ == "__main__":
    main()
