"""Whole runs in which one site changes one field of one reply."""

import json
from collections import Counter
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import polars as pl

from collab_core.base.errors import InputError, PeerError
from collab_core.protocol.sums import STATISTICS
from collab_core.simulation.spec import SiteOptions
from collab_core.tables.labelled import labelled
from collab_core.tables.reader import Table
from coordinator.report.page import render
from coordinator.results.notes import notes
from coordinator.study.conduct import conduct
from coordinator.study.preparation import Overrides
from tests.fuzz.mutations import mutate
from tests.fuzz.wire import tapped
from tests.support import frame, settings_for

LIAR = "Ash"
_SUMS = [kind.field for kind in STATISTICS]
_TRIES = 40  # changes to one reply, until one gets past the checks
_BY_CLASS = {"positive": "ill", "max_miss_rate": 0.4, "subgroup": ["age:50"]}


@dataclass(frozen=True)
class Study:
    shares: tuple[str, ...]  # three sites with noise at one level mask their sums
    options: dict = field(default_factory=dict)
    exact_sums: bool = False
    classes: int = 2
    recalibrates: bool = False


_PERSONALIZED, _TREES = {"mode": "personalized"}, {"learner": "trees"}
STUDIES = {
    "rows": Study(("rows", "rows"), _TREES),
    "counts": Study(("counts", "rows"), _BY_CLASS, exact_sums=True),
    "noisy counts": Study(("counts", "rows"), _BY_CLASS),
    "best": Study(("rows", "summaries"), {"best": True}),
    "summaries": Study(("summaries",) * 2, _BY_CLASS | _PERSONALIZED, exact_sums=True),
    "noisy summaries": Study(("summaries",) * 2, _BY_CLASS | _PERSONALIZED),
    "masked summaries": Study(("summaries",) * 3, {"best": True}),
    "three classes": Study(("summaries", "rows"), {"learner": "spline"}, classes=3),
    "paper": Study(("summaries",) * 2, {"algorithm": "paper"}, exact_sums=True),
    "trees": Study(("trees",) * 2, _TREES, exact_sums=True),
    "noisy trees": Study(("trees",) * 2, _BY_CLASS | _TREES | {"best": True}),
    "masked trees": Study(("trees",) * 3, _TREES),
    "recalibration": Study(("counts", "rows"), exact_sums=True, recalibrates=True),
    "noisy recalibration": Study(("trees", "rows"), recalibrates=True),
}
QUICK = [name for name, study in STUDIES.items() if study.options.get("learner") != "trees"]


@cache
def _tables(classes):
    """With a column that is empty at one site, one that is rare, and two spellings of a class."""
    tables = {}
    for seed, name in enumerate([LIAR, "Elm", "Oak"]):
        table, rng = frame(1_500, seed), np.random.default_rng(seed)
        label = np.where(rng.random(len(table)) < 0.1, table["label"].str.to_titlecase(), None)
        table = table.with_columns(
            label=pl.Series(label.tolist(), dtype=str).fill_null(table["label"]),
            late=pl.Series(rng.normal(size=len(table)).round(2)) if seed else None,
            rare=pl.Series(rng.choice(["no", "yes"], len(table), p=[0.99, 0.01])),
        )
        if classes == 3:
            worse = pl.when(pl.col("dose") > 0.8).then(pl.lit("worse"))
            table = table.with_columns(label=worse.otherwise("label"))
        tables[name] = labelled(Table(table, name, lambda _: None), "label").as_site()
    return tables


def players_of(study):
    tables, players = list(_tables(study.classes).items()), []
    for share in dict.fromkeys(study.shares):
        alike = dict(t for t, its in zip(tables, study.shares, strict=False) if its == share)
        sites = SiteOptions(share=share, exact_sums=study.exact_sums).table_sites(alike, 0)
        players += [site.player for site in sites.values()]
    return players


def run(study, *hooks):
    """The hooks are those of `tapped`."""
    overrides, settings = Overrides(), settings_for(0.3, 0, **study.options)
    if study.recalibrates:
        overrides = Overrides(under_test=honest("counts")[0].predictor)
        settings = overrides.settings_to_certify(
            {"epsilon": 0.3, "recalibrate": True, "unseen": True}
        )
    with tapped(players_of(study), *hooks) as network:
        return conduct(settings, network, "run", overrides=overrides)


@cache
def honest(name):
    """Its result, and how many replies of each kind the first site sends."""
    kinds = Counter()
    return run(STUDIES[name], lambda kind, _: kinds.update([kind])), kinds


class _Liar:
    """Each change that is refused must be blamed on it. It then tries another."""

    def __init__(self, kind, turn, rng, log):
        self._kind, self._turn, self._rng, self._log = kind, turn, rng, log
        self._tries, self._has_lied = 0, False

    def alter(self, kind, message):
        self._turn -= kind == self._kind
        self._has_lied = kind == self._kind and self._turn == -1
        if self._has_lied:
            self._log(f"{kind}: {mutate(message, self._rng)}")

    def attempts(self, call):
        while True:
            try:
                return call()
            except PeerError as error:
                self._tries += 1
                if not (self._has_lied and LIAR in str(error) and self._tries < _TRIES):
                    raise
                self._turn, self._has_lied = 0, False


def a_run(rng, log, name=None):
    """It ends with a result that can be saved, or with an error that names the site."""
    name = name or rng.choice([*STUDIES, *QUICK * 3])
    kinds = honest(name)[1]
    sums = [kind for kind in kinds if kind in _SUMS]
    kind = rng.choice(sorted([*(kinds.keys() - {"Load", "Usage"}), *sums]) * 4 + ["Usage"])
    liar = _Liar(kind, rng.randrange(kinds[kind]), rng, lambda change: log(f"{name}, {change}"))
    try:
        result = run(STUDIES[name], liar.alter, liar.attempts)
    except InputError:
        if kind == "Describe":  # a site may well be one that the study cannot use
            return
        raise
    except PeerError as error:
        failure = error
    else:
        failure = result.failure
        json.dumps(result.as_json(notes(result)), allow_nan=False)
        render(result)
        if result.predictor:
            result.predictor.to_json()
    if failure and LIAR not in str(failure):
        raise failure
