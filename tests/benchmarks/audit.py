"""Whole runs in which one site's best error is near the limit: `python tests/benchmarks/audit.py`.

The other sites are easy, which tempts a run into attempting. Prints the table in docs/cost.md.
True rates are exact, and intervals are 95% Clopper-Pearson.
"""

import argparse
from itertools import product

import numpy as np
from joblib import Parallel, delayed
from scipy.stats import binomtest

from collab_core._models.encoder import Encoder, NumberInput
from collab_core._models.model import Model
from collab_core._models.rules import Linear
from collab_core._modes import Mode
from collab_core._player import Player
from collab_core._policy import Policy, Share
from collab_core._populations.gaussian import CLASSES, GaussianSite
from collab_core._populations.site import NoisySite
from collab_core._queries import Sample
from collab_core._recipes import SimulatedSite
from collab_core._seeds import derive_seed, generator
from collab_core._streams import TableStream
from coordinator._compare.trials import KEY, record_of
from coordinator._network import MemoryNetwork
from coordinator._predictor import Predictor
from coordinator._preparation import Method
from coordinator._run import conduct
from coordinator._settings import Settings
from coordinator._simulation import checked

LIMIT, ROWS = 0.2, 12_000
EASY_NOISES, NOISES = (0.1, 0.1), (0.175, 0.201)
ERROR = {"epsilon": LIMIT}
PER_CLASS = {"positive": "1", "max_miss_rate": LIMIT, "max_false_alarm_rate": LIMIT}
CASES = {
    "centralized": (Share.ROWS, ERROR),
    "personalized": (Share.ROWS, ERROR | {"mode": Mode.PERSONALIZED}),
    "summaries": (Share.SUMMARIES, ERROR),
    "per-class": (Share.SUMMARIES, PER_CLASS),
    "certify": (Share.ROWS, ERROR),
    "certify, per-class": (Share.ROWS, PER_CLASS),
}
BEST = Model(
    CLASSES, Encoder((NumberInput("x", 0.0),)), Linear(np.array([[0.0], [1.0]]), np.zeros(2))
)


def site(name, noise, share, seed):
    population = NoisySite(GaussianSite(name, ("x",), np.zeros(1), np.ones(1), np.ones(1)), noise)
    stream = TableStream(population.draw(generator(seed, name), ROWS), "label", seed)
    return SimulatedSite(Player(name, stream, Policy(share)), population=population)


def audit(case, noise, run):
    (share, options), seed = CASES[case], derive_seed(run, case, str(noise))
    sites = {f"s{i}": site(f"s{i}", n, share, seed) for i, n in enumerate((*EASY_NOISES, noise))}
    network = MemoryNetwork(site.player for site in sites.values())
    method, settings = Method(), Settings.from_options(options, seed=seed, learner="linear")
    if case.startswith("certify"):
        # The best model is the likeliest to pass when it should not.
        method = Method(under_test=Predictor(Mode.CENTRALIZED, {"any": BEST}))
        settings = method.settings_to_certify(options)
        network.exchange(
            [(s.name, Sample("before", s.stream_id, range(500))) for s in network.describe()]
        )
    return record_of(KEY, checked(conduct(settings, network, "run", method=method), sites, seed))


def rate(records, field):
    count = sum(record[field] for record in records)
    interval = binomtest(count, len(records)).proportion_ci()
    return f"{count} ({interval.low:.1%} to {interval.high:.1%})"


def row(case, noise, records):
    counts = [sum(bool(record[field]) for record in records) for field in ("attempts", "certified")]
    rates = [rate(records, field) for field in ("false_certificate", "false_bound")]
    print("|", " | ".join(map(str, [case, noise, len(records), *counts, *rates])), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, help="for each row of the table")
    parser.add_argument("--case", action="append", choices=CASES)
    parser.add_argument("--jobs", type=int, default=-1)
    arguments = parser.parse_args()
    print(
        "| run | best rate | runs | attempted | certified | false certificate | any false bound |"
    )
    print("|---|---|---|---|---|---|---|")
    everything = []
    for case, noise in product(arguments.case or CASES, NOISES):
        runs = arguments.runs or (250 if case in list(Mode) else 60)
        work = (delayed(audit)(case, noise, run) for run in range(runs))
        row(case, noise, records := Parallel(arguments.jobs)(work))
        everything += records
    row("all", "", everything)


if __name__ == "__main__":
    main()
