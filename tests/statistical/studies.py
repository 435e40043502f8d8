"""Studies of several runs on real ledgers, whose last claim cannot be true by a hair.

Each gives its last run, and the noise in the labels of the rows that this run's claim is about.
"""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from collab_core.base.errors import InputError
from collab_core.data.seeds import derive_seed
from coordinator.options.settings import Settings
from coordinator.study.conduct import conduct
from coordinator.study.preparation import Overrides
from tests.statistical.scenarios import LIMIT, Memorising
from tests.study.hospital import Sites, rows, undated
from tests.support import as_rows

_TARGET = {"epsilon": LIMIT}
_CLEAN = as_rows(undated(40_000, 10**6, noise=0))


def rerun(sites, rate, seed):
    """Its learner is flawless on any row that it or the first run has trained on."""
    sites.export("a", undated(8_000, seed, noise=rate / 2 + 0.012).select("x", "label"))
    sites.run(draft=True, epsilon=LIMIT / 2)
    settings, overrides = Settings(**_TARGET, seed=seed), Overrides(learner=Memorising())
    return conduct(settings, sites.network, "again", overrides=overrides), rate / 2 + 0.012


def reserve(sites, rate, seed):
    """The analyst uses up all other rows, and signs off the draft that looks best."""
    sites.export("a", undated(8_000, seed, noise=rate))
    drafts = [
        sites.run(best=True, draft=i > 0, learner=its) for i, its in enumerate(["linear", "spline"])
    ]
    return sites.certify(min(drafts, key=lambda run: run.sites[0].observed_error), **_TARGET), rate


def new_cohort(sites, rate, seed):
    """The old rows are many, untouched and easy."""
    sites.export("a", undated(6_000, seed, noise=0.02))
    model = sites.run(**_TARGET)
    sites.append("a", undated(3_000, seed + 1, noise=rate))
    return sites.certify(model, **_TARGET), rate


def mixed_cohorts(sites, rate, seed):
    """The old rows are hard and partly used, so the untouched ones are easier than the table."""
    sites.export("a", undated(6_000, seed, noise=rate + 0.05))
    sites.run(best=True, budget=2_000)
    sites.append("a", undated(2_000, seed + 1, noise=rate - 0.15))
    return sites.run(**_TARGET), rate


def forward(sites, rate, seed):
    """The past is easy."""
    sites.reading["time_column"] = "day"
    later = rows(range(210, 300), seed=seed, noise=rate)
    sites.export("a", pl.concat([rows(range(210), seed=seed, noise=0.02), later]))
    return sites.run(**_TARGET), rate


STUDIES = {
    "a rerun, memorised": rerun,
    "drafts, then the reserve": reserve,
    "certify, a new cohort": new_cohort,
    "a run on two cohorts": mixed_cohorts,
    "a later period": forward,
}


def audit_study(name, rate, run):
    with tempfile.TemporaryDirectory() as folder, Sites(Path(folder), seed=run) as sites:
        try:
            result, noise = STUDIES[name](sites, rate, derive_seed(run, name) % 2**31)
        except InputError:  # too few rows were left, so nothing is claimed
            return dict.fromkeys(
                ["attempts", "certified", "false_certificate", "false_bound"], False
            )
    wrong = float(np.mean(result.predictor.by_site["a"].failures(_CLEAN)))
    error = noise + wrong * (1 - 2 * noise)
    return {
        "attempts": sum(spend.claim in ("together", "chain") for spend in result.spends),
        "certified": result.certified,
        "false_certificate": result.certified and error > LIMIT,
        "false_bound": error > result.sites[0].error_bound,
    }
