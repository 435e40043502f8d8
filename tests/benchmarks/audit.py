"""Whole runs in which one site's best rate is near its limit: `python -m tests.benchmarks.audit`.

The other sites are easy, which tempts a run into attempting. Prints the table in docs/figures.md.
True rates are exact, but for the memorising tree's. Intervals are 95% Clopper-Pearson.
"""

import argparse
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from statistics import NormalDist
from unittest import mock

import numpy as np
import polars as pl
from joblib import Parallel, delayed
from scipy.stats import binomtest
from sklearn.tree import DecisionTreeClassifier

from collab_core.certify.certifier import Certifier
from collab_core.data.rows import Rows
from collab_core.data.seeds import derive_seed, generator
from collab_core.learners.trees import random_forest
from collab_core.models.encoder import Encoder, NumberInput
from collab_core.models.model import Model
from collab_core.models.rules import Linear
from collab_core.outcomes import metrics
from collab_core.outcomes.classes import Classes
from collab_core.protocol.policy import ShareLevel
from collab_core.protocol.queries import Request
from collab_core.protocol.sample import Sample
from collab_core.simulation.populations.gaussian import CLASSES, GaussianSite
from collab_core.simulation.populations.site import NoisySite
from coordinator.compare.trials import KEY, record_of
from coordinator.network.driver import MemoryNetwork
from coordinator.options.settings import Mode, Settings
from coordinator.predict.predictor import Predictor
from coordinator.study.conduct import conduct
from coordinator.study.preparation import Overrides
from coordinator.study.simulate import checked
from tests.statistical.amounts import AMOUNTS, audit_amounts
from tests.statistical.people import LOOK_ALIKE_ERROR, certify_after_a_large_table, run_on_visits
from tests.statistical.scenarios import SCENARIOS, audit_scenario
from tests.statistical.studies import STUDIES, audit_study
from tests.statistical.weighted import WEIGHTED, audit_weighted
from tests.support import simulated

LIMIT, EASY_RATE, RATES = 0.2, 0.1, (0.175, 0.201)
ROWS, TOUCHED_BEFORE = 12_000, 1_000
ENCODER = Encoder((NumberInput("x", 0.0),))
ERROR = {"epsilon": LIMIT}
TREES = {"learner": "trees"}
DISCOVERIES = {"positive": "1", "max_false_discovery_rate": LIMIT}
BOTH = {"positive": "1", "max_miss_rate": LIMIT, "max_false_alarm_rate": LIMIT}


@dataclass(frozen=True)
class Case:
    options: dict = field(default_factory=lambda: ERROR)
    share: ShareLevel = ShareLevel.ROWS
    positives: float = 0.5  # before label noise
    dp_epsilon: float | None = None
    under_test: object = None  # makes a model for `certify`, from the case and some touched rows
    exact_sums: bool = False

    @property
    def cut(self):
        return NormalDist().inv_cdf(1 - self.positives)

    def noise(self, rate):
        """At which the best model has this rate for the rarer class, and so for both if equal."""
        if "max_false_discovery_rate" in self.options:
            return rate  # it calls the true cases positive, and the noise flips some of them
        rarer = min(self.positives, 1 - self.positives)
        odds = rate / (1 - rate) * rarer / (1 - rarer)
        return odds / (1 + odds)


def best(case, _):
    """It is the likeliest to pass when it should not."""
    return Model(
        Classes(CLASSES), ENCODER, Linear(np.array([[0.0], [1.0]]), np.array([0, -case.cut]))
    )


def memoriser(_, samples):
    """Far over the limit, and nearly perfect on any row that a test should not have reused."""
    rows = Rows.concat(samples)
    tree = DecisionTreeClassifier(max_depth=60).fit(rows.features.numbers, rows.labels.codes)
    return Model(Classes(CLASSES), ENCODER, random_forest.export(tree))


# Unequal classes keep the three rates apart, so that one cannot pass for another. With 40%
# positives and a miss rate of 0.2, the best model's false-alarm rate is 0.1.
CASES = {
    "centralized": Case(),
    "personalized": Case(ERROR | {"mode": Mode.PERSONALIZED}),
    "summaries": Case(share=ShareLevel.SUMMARIES),
    "per-class": Case(BOTH | {"max_false_alarm_rate": 0.1}, positives=0.4),
    "per-class, summaries": Case(BOTH | {"max_false_alarm_rate": 0.1}, ShareLevel.SUMMARIES, 0.4),
    "false discoveries": Case(DISCOVERIES | {"max_miss_rate": LIMIT}),
    "trees": Case(ERROR | TREES, ShareLevel.TREES),
    "personalized, summaries": Case(ERROR | {"mode": Mode.PERSONALIZED}, ShareLevel.SUMMARIES),
    "`--best`, summaries": Case({"best": True}, ShareLevel.SUMMARIES),
    "per-class, trees, dp-epsilon 3": Case(BOTH | TREES, ShareLevel.TREES, dp_epsilon=3),
    "summaries, `--exact-sums`": Case(share=ShareLevel.SUMMARIES, exact_sums=True),
    "certify": Case(under_test=best),
    "certify, misses": Case(BOTH, positives=0.4, under_test=best),
    "certify, false alarms": Case(BOTH, positives=0.6, under_test=best),
    "certify, false discoveries": Case(DISCOVERIES, positives=0.3, under_test=best),
    "certify, memorised": Case(under_test=memoriser),
    "certify, counts": Case(share=ShareLevel.COUNTS, under_test=best),
    "certify, dp-epsilon 0.5": Case(share=ShareLevel.COUNTS, dp_epsilon=0.5, under_test=best),
    "certify, error and `--positive`, dp-epsilon 0.5": Case(
        ERROR | {"positive": "1"}, ShareLevel.COUNTS, dp_epsilon=0.5, under_test=best
    ),
    "certify, misses, dp-epsilon 0.5": Case(BOTH, ShareLevel.COUNTS, 0.4, 0.5, best),
}


def sites_for(case, rates, seed):
    """As `simulate` makes them from tables, so that they are each other's peers."""
    size, tables, populations = ROWS if case.positives == 0.5 else 2 * ROWS, {}, {}
    for i, rate in enumerate(rates):
        clean = GaussianSite(name := f"s{i}", ("x",), *np.array([[0.0], [1], [1]]), cut=case.cut)
        populations[name] = NoisySite(clean, case.noise(rate))
        rows = populations[name].draw(generator(seed, name), size)
        labels = np.array(rows.labels.levels)[rows.labels.codes]
        tables[name] = pl.DataFrame({"x": rows.features.numbers[:, 0], "label": labels})
    options = {name: getattr(case, name) for name in ("share", "dp_epsilon", "exact_sums")}
    sites = simulated(tables, seed, **options)
    return {name: replace(site, population=populations[name]) for name, site in sites.items()}


def audit(name, rate, run, ignore_noise=False):
    if ignore_noise:
        with mock.patch.object(Certifier, "_noise", return_value=None):
            return audit(name, rate, run)
    case, seed = CASES[name], derive_seed(run, name, str(rate))
    sites = sites_for(case, (EASY_RATE, EASY_RATE, rate), seed)
    network = MemoryNetwork(site.player for site in sites.values())
    overrides = Overrides()
    settings = Settings.from_options({"learner": "linear"} | case.options, seed=seed)
    if case.under_test:
        span, lending = (
            range(TOUCHED_BEFORE),
            network.describe() if case.share is ShareLevel.ROWS else [],
        )
        wave = [(s.name, Request("before", s.stream_id, span, Sample())) for s in lending]
        model = case.under_test(case, network.exchange(wave))
        overrides = Overrides(under_test=Predictor(Mode.CENTRALIZED, {"any": model}))
        settings = overrides.settings_to_certify(case.options | {"unseen": True})
    result = checked(conduct(settings, network, "run", overrides=overrides), sites, seed)
    return record_of(KEY, result)


def on_visits(run):
    result, error = run_on_visits(run)
    return _judged(result, error)


def on_look_alikes(run, **declared):
    return _judged(certify_after_a_large_table(run, **declared), LOOK_ALIKE_ERROR)


def _judged(result, error):
    sites = [replace(site, true_rates={metrics.ERROR: error}) for site in result.sites]
    return record_of(KEY, replace(result, sites=sites))


# Tables whose rows are not independent new people, each with its best rate.
PEOPLE = {
    "repeated visits, no --id-column": (on_visits, 0.3),
    "certify, look-alikes": (on_look_alikes, LOOK_ALIKE_ERROR),
    "certify, look-alikes, --new-people": (
        partial(on_look_alikes, new_people=True),
        LOOK_ALIKE_ERROR,
    ),
}


def share_of(records, field):
    count = sum(record[field] for record in records)
    interval = binomtest(count, len(records)).proportion_ci()
    return f"{count} ({interval.low:.1%} to {interval.high:.1%})"


def row(name, rate, records):
    counts = [sum(bool(record[field]) for record in records) for field in ("attempts", "certified")]
    shares = [share_of(records, field) for field in ("false_certificate", "false_bound")]
    print("|", " | ".join(map(str, [name, rate, len(records), *counts, *shares])), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, help="for each row of the table")
    parser.add_argument(
        "--case",
        action="append",
        choices=[*CASES, *SCENARIOS, *STUDIES, *AMOUNTS, *WEIGHTED, *PEOPLE],
    )
    parser.add_argument("--rate", action="append", type=float, help="the hard site's best")
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--ignore-noise", action="store_true", help="to see the audit fail")
    arguments = parser.parse_args()
    rates = arguments.rate or RATES
    chosen = arguments.case or [*CASES, *SCENARIOS, *STUDIES, *AMOUNTS, *WEIGHTED, *PEOPLE]
    print(
        "| run | best rate | runs | attempted | certified | false certificate | any false bound |"
    )
    print("|---|---|---|---|---|---|---|")
    for name, rate in product([name for name in chosen if name in CASES], rates):
        # A fixed model that meets its limits cannot be falsely certified.
        if rate > LIMIT or not CASES[name].under_test:
            runs = arguments.runs or (2_000 if CASES[name].under_test is best else 250)
            work = (delayed(audit)(name, rate, run, arguments.ignore_noise) for run in range(runs))
            row(name, rate, Parallel(arguments.jobs)(work))
    kinds = (
        (SCENARIOS, audit_scenario),
        (STUDIES, audit_study),
        (AMOUNTS, audit_amounts),
        (WEIGHTED, audit_weighted),
    )
    audits = {name: one_run for names, one_run in kinds for name in names}
    for name, rate in product([name for name in chosen if name in audits], rates):
        work = (delayed(audits[name])(name, rate, run) for run in range(arguments.runs or 250))
        row(name, rate, Parallel(arguments.jobs)(work))
    for name in (name for name in chosen if name in PEOPLE):
        one_run, rate = PEOPLE[name]
        work = (delayed(one_run)(run) for run in range(arguments.runs or 250))
        row(name, f"{rate:g}", Parallel(arguments.jobs)(work))


if __name__ == "__main__":
    main()
