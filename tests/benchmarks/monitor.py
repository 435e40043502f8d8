"""The monitor's false alarms and its delay: `python -m tests.benchmarks.monitor DATA_FOLDER`.

It needs `pip install mapie`, and prints the tables in docs/figures.md. Each study is the product's
own monitor on tables. The two references see the same rows, without noise, and split their 5%
among the sites as it does.
"""

import argparse
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np
import polars as pl
from mapie.exchangeability_testing import RiskMonitoring
from scipy.stats import binom

from collab_core.data.days import day_of
from collab_core.outcomes.metrics import ERROR, Target
from collab_core.protocol.watch import Watched
from collab_core.simulation.spec import SiteOptions
from collab_core.tables.labelled import by_site
from collab_core.tables.options import ReadOptions
from collab_core.tables.reader import Table
from coordinator.monitor.inputs import input_alarms, reading_for
from coordinator.monitor.nightly import findings_of, visit_all
from coordinator.monitor.record import Record, Terms
from coordinator.monitor.visit import Errand
from coordinator.network.driver import MemoryNetwork
from coordinator.predict.aims import Aims
from tests.benchmarks.runs import over_seeds, print_heading, print_row, run_on
from tests.study.hospital import START, rows

YEAR, MONTH, DELTA, SITES = 365, 30, 0.05, 12
BEFORE, AFTER, LIMIT, A_DAY, CHANGE = 0.12, 0.25, 0.15, 30, 60
# A day that is drawn twice stands for other people each time.
READING = ReadOptions(time_column="date", id_column="id")
SHARES = {"none": "rows", "default": "summaries"}


def tables_of(frame):
    table = Table(frame.with_row_index("id"), "t", lambda _: None, READING)
    return by_site(table, "label", "site", 0)


def trained(past, **options):
    sites = SiteOptions(holdout=0).table_sites(tables_of(past), 0)
    return run_on(sites, 0, best=True, **options)


def watch(result, frame, limit, share, seed):
    """Gives the findings after all the days. A breach has the day on which it first showed."""
    options = SiteOptions.from_options({"share": share, "holdout": 0})
    sites = options.table_sites(tables_of(frame), seed, seed)
    record = Record(
        Terms(result.predictor.sha256, Aims((Target(ERROR, limit),), None), DELTA, YEAR)
    )
    errand = Errand(result.predictor, result.origin, None, 0.5, 30, unseen=False)
    assert not visit_all(record, errand, MemoryNetwork(site.player for site in sites.values()))
    return findings_of(record, result.predictor)


def failures(result, tables):
    """For each site, the day of each row and whether the model gets it wrong."""
    by_name = result.predictor.by_site
    return {n: (its.days, by_name[n].failures(its.rows)) for n, its in tables.items()}


def mapie_alarm(days, failed, limit):
    """The first day on which MAPIE's monitor has alarmed, if any."""
    monitor = RiskMonitoring("accuracy", DELTA / SITES, threshold=limit, warn=False)
    monitor.update(np.zeros(len(failed), int), failed.astype(int))
    return min(days[monitor.online_risk_lower_bound_sequence_history > limit], default=None)


def monthly_alarm(days, failed, limit):
    months = (days - days[0]) // MONTH
    tails = binom.sf(np.bincount(months, failed) - 1, np.bincount(months), limit)
    return min(days[0] + MONTH * (np.flatnonzero(tails < DELTA / SITES) + 1) - 1, default=None)


REFERENCES = {"MAPIE's monitor": mapie_alarm, "a binomial test each month": monthly_alarm}


def as_a_year(table, days, first):
    """Those real days at every site, with new dates."""
    dates = pl.DataFrame({"real": days, "date": START + first + np.arange(len(days))})
    return dates.join(table.rename({"date": "real"}), on="real", maintain_order="left").drop("real")


@cache
def air(data):
    """A model from a random half of the days, and a limit that its worst site just meets."""
    table = pl.read_csv(data / "air_dated.csv.gz", try_parse_dates=True, infer_schema_length=None)
    days = table["date"].unique().sort().shuffle(0)
    past, others = as_a_year(table, days[::2], -len(days[::2])), days[1::2]
    result = trained(past, learner="linear")
    scored = failures(result, tables_of(as_a_year(table, others, 0))).values()
    daily = [pl.DataFrame({"day": d, "x": x}).group_by("day").mean()["x"].mean() for d, x in scored]
    return table, past, others, result, max(daily)


def has_input_alarm(site, predictor):
    model, reading = predictor.by_site[site.name], reading_for(predictor, site.name)
    history = site.counted[Watched.INPUTS]
    nights = (site.counted | {Watched.INPUTS: history[: n + 1]} for n in range(len(history)))
    return any(any(input_alarms(replace(site, counted=its), model, reading)) for its in nights)


def without_drift(data, share, seed):
    """Whether each kind of alarm ever came in a year of real days, drawn at random."""
    table, past, days, result, limit = air(data)
    year = as_a_year(table, days.sample(YEAR, with_replacement=True, seed=seed), 0)
    sites = watch(result, pl.concat([past, year]), limit, share, seed).sites
    scored = failures(result, tables_of(year)).values()
    return [
        any(site.breached_on for site in sites),
        any(has_input_alarm(site.record, result.predictor) for site in sites),
        *(any(alarm(*its, limit) is not None for its in scored) for alarm in REFERENCES.values()),
    ]


def hospital(name, days, noise, seed):
    return rows(days, A_DAY, seed, noise).rename({"day": "date"}).with_columns(site=pl.lit(name))


@cache
def hospitals():
    past = pl.concat(hospital(f"h{i}", range(100), 0, i) for i in range(SITES))
    return past, trained(past, learner="linear")


def with_drift(share, seed):
    """The rows from the change to each alarm. The sites are independent, so one is enough."""
    (past, result), changed = hospitals(), 100 + CHANGE
    periods = (range(100, changed), BEFORE), (range(changed, 100 + YEAR), AFTER)
    year = pl.concat(hospital("h0", days, rate, seed) for days, rate in periods)
    frame = pl.concat([past.filter(site="h0"), year])
    (site,) = watch(result, frame, LIMIT, share, seed).sites
    assert site.record.alpha == DELTA / SITES
    scored = failures(result, tables_of(year))["h0"]
    alarms = [site.breached_on and day_of(site.breached_on)]
    alarms += [alarm(*scored, LIMIT) for alarm in REFERENCES.values()]
    first = day_of(str(START + changed))
    return [np.inf if day is None else A_DAY * (day - first + 1) for day in alarms]


def main(data, studies):
    print_heading("noise", "rows to the alarm: median (quartiles)", *REFERENCES)
    for noise, share in SHARES.items():
        delays = np.array(over_seeds(with_drift, range(studies), share))
        quartiles = np.quantile(delays, [0.5, 0.25, 0.75], axis=0, method="higher").T
        print_row(noise, *("{:,.0f} ({:,.0f} to {:,.0f})".format(*its) for its in quartiles))
    print_heading("noise", "studies", "a false breach", "an input alarm", *REFERENCES)
    for noise, share in SHARES.items():
        print_row(
            noise, studies, *np.sum(over_seeds(without_drift, range(studies), data, share), 0)
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--studies", type=int, default=100)
    # Workers can find a cached function only in a module that has its own name.
    import_module(__spec__.name).main(**vars(parser.parse_args()))
