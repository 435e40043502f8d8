"""Synthetic studies whose true coefficients are known."""

import numpy as np
import polars as pl
from scipy.special import expit

from collab_core.simulation.spec import SiteOptions
from collab_core.tables.labelled import labelled
from collab_core.tables.options import ReadOptions
from collab_core.tables.reader import Table
from coordinator.network.driver import MemoryNetwork
from coordinator.options.settings import Settings
from coordinator.results.coefficients import terms_of
from coordinator.study.conduct import conduct

TRUTH = {"age": 0.05, "dose": -0.6, "smokes": 0.7, "ward=north": 0.4, "ward=west": -0.8}
READING = {"class": {}, "number": {"outcome": "number"}, "event": {"follow_up": "time"}}


def table(size, seed, kind="class", intercept=-3.5, strength=1, mean_dose=0):
    rng = np.random.default_rng(seed)
    age, dose = rng.normal(60, 10, size).round(1), rng.normal(mean_dose, 1, size).round(3)
    smokes = (rng.random(size) < 0.3).astype(int)
    ward = rng.choice(["east", "north", "west"], size, p=[0.55, 0.35, 0.1])
    inputs = np.column_stack([age, dose, smokes, ward == "north", ward == "west"])
    score = strength * (intercept + inputs @ [*TRUTH.values()])
    columns = {"age": age, "dose": dose, "smokes": smokes, "ward": ward}
    if kind == "number":
        return pl.DataFrame(columns | {"label": (score + rng.normal(0, 1.5, size)).round(3)})
    if kind == "event":
        until, seen = rng.exponential(200 / np.exp(score)), rng.uniform(20, 400, size)
        columns |= {"time": np.minimum(until, seen).round(2)}
        return pl.DataFrame(columns | {"label": (until <= seen).astype(int)})
    return pl.DataFrame(columns | {"label": (rng.random(size) < expit(score)).astype(int)})


def sites_of(tables, seed=0, kind="class", **options):
    reading = ReadOptions(independent_rows=True, **READING[kind])
    read = {
        name: labelled(Table(its, name, lambda _: None, reading), "label").as_site()
        for name, its in tables.items()
    }
    return SiteOptions.from_options(options).table_sites(read, seed)


def study(sites, seed=0, **options):
    settings = Settings.from_options({"learner": "linear", "best": True} | options, seed=seed)
    return conduct(settings, MemoryNetwork(site.player for site in sites.values()), "run")


def covered(seed, kind="class", strength=1, rows=1_500, count=4, **options):
    """For each true coefficient, whether a study under default noise has it in its interval."""
    tables = {f"s{i}": table(rows, [seed, i], kind, strength=strength) for i in range(count)}
    options |= {"horizon": 150} if kind == "event" else {}
    found = terms_of(study(sites_of(tables, seed, kind, share="summaries"), seed, **options))
    intervals = {name: found[name].interval for name in TRUTH if name in found}
    return {n: its[0] <= strength * TRUTH[n] <= its[1] for n, its in intervals.items() if its}
