"""Runs for a number or an event whose claim cannot be true by a hair, or whose width is chosen.

Each gives its run, and the true error of a model. A number's is exact, given many features.
"""

from functools import partial

import numpy as np
import polars as pl
from scipy.optimize import brentq
from scipy.special import ndtr

from collab_core.data.seeds import derive_seed
from collab_core.outcomes.numbers import Intervals
from collab_core.simulation.spec import SiteOptions
from collab_core.tables.labelled import labelled
from collab_core.tables.options import ReadOptions
from collab_core.tables.reader import Table
from tests.benchmarks.runs import run_on
from tests.statistical.scenarios import LIMIT
from tests.study.amounts import numbers
from tests.study.hospital import undated
from tests.support import as_rows

_NEW = numbers(20_000, 10**6)
_SPREADS = np.where(_NEW["ward"] == "west", 6, 2)
_FEATURES = as_rows(_NEW.with_columns(label=pl.lit("any"))).features
_CLEAN = as_rows(undated(40_000, 10**6, noise=0))


def _run(tables, reading, seed, share="rows", **options):
    reading = ReadOptions(independent_rows=True, **reading)
    read = {n: labelled(Table(t, n, lambda _: None, reading), "label") for n, t in tables.items()}
    sites = SiteOptions(share=share).table_sites({n: r.as_site() for n, r in read.items()}, seed)
    return run_on(sites, seed, learner="linear", **options)


def _outside(offsets, halves):
    return float(
        np.mean(ndtr((offsets - halves) / _SPREADS) + ndtr((-offsets - halves) / _SPREADS))
    )


def _number_error(model):
    outcome, scores = model.outcome, model.scores(_FEATURES)
    halves = outcome.halves(scores) if isinstance(outcome, Intervals) else outcome.tolerance
    return _outside(outcome.values(scores) - 50 - 10 * _NEW["x"].to_numpy(), halves)


def tolerance(rate, seed, **options):
    most = brentq(lambda half: _outside(0, half) - rate, 0, 50)
    tables, aim = {"a": numbers(6_000, seed)}, {"tolerance": most, "epsilon": LIMIT}
    return _run(tables, {"outcome": "number"}, seed, **aim, **options), _number_error


def coverage(_, seed, sites=1, **options):
    tables = {f"s{i}": numbers(1_500, seed + i) for i in range(sites)}
    return _run(tables, {"outcome": "number"}, seed, coverage=1 - LIMIT, **options), _number_error


def censoring(rate, seed):
    """Most of the people whom the best model gets wrong are lost, so the others flatter it."""
    table, rng = undated(6_000, seed, noise=rate), np.random.default_rng(seed)
    had_it, is_lost = pl.col("label") == "1", pl.lit(pl.Series(rng.random(len(table)) < 0.7))
    is_lost &= (pl.col("x") > 0) != had_it
    time = pl.when(is_lost).then(1).when(had_it).then(5).otherwise(20)
    table = table.with_columns(time=time, label=(had_it & ~is_lost).cast(int))

    def error(model):
        wrong = np.mean(model.predict(_CLEAN.features).texts() != np.array(_CLEAN.labels.texts()))
        return rate + wrong * (1 - 2 * rate)

    return _run({"a": table}, {"follow_up": "time"}, seed, horizon=10, epsilon=LIMIT), error


AMOUNTS = {
    "tolerance": tolerance,
    "tolerance, summaries": partial(tolerance, share="summaries"),
    "coverage": coverage,
    "coverage, summaries": partial(coverage, share="summaries"),
    "coverage, personalized": partial(coverage, sites=3, mode="personalized"),
    "censored by their outcome": censoring,
}


def audit_amounts(name, rate, run):
    result, error_of = AMOUNTS[name](rate, derive_seed(run, name) % 2**31)
    errors = [(site, error_of(result.predictor.by_site[site.name])) for site in result.sites]
    return {
        "attempts": sum(spend.claim in ("together", "chain") for spend in result.spends),
        "certified": result.certified,
        "false_certificate": any(s.status == "certified" and error > LIMIT for s, error in errors),
        "false_bound": any(error > (site.error_bound or 1) for site, error in errors),
    }
