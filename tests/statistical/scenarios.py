"""Whole runs with the chain, --best, subgroups, --recalibrate and labels on demand.

In each, one site or group cannot get under `LIMIT`, by a hair unless `rate` says otherwise.
"""

from dataclasses import dataclass

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from collab_core.data.rows import Coded, Features, Rows
from collab_core.data.seeds import derive_seed, generator
from collab_core.learners.learner import Learner, Scores
from collab_core.learners.trees import random_forest
from collab_core.models.encoder import Encoder, NumberInput
from collab_core.models.model import Model
from collab_core.outcomes.classes import Classes
from collab_core.protocol.policy import Policy, ShareLevel
from collab_core.site.labels.book import BookedStream, HiddenLabels
from collab_core.site.player import Player
from collab_core.site.streams import TableStream
from coordinator.network.driver import MemoryNetwork
from coordinator.options.settings import Mode, Settings
from coordinator.predict.predictor import Predictor
from coordinator.study.conduct import conduct
from coordinator.study.preparation import NO_OVERRIDES, Overrides
from tests.support import threshold_model

LIMIT, JUST_ABOVE, EASY, ROWS = 0.2, 0.201, 0.05, 6_000
GROUPS, RARE_SHARE = ("most", "rare"), 0.1


@dataclass(frozen=True)
class Population:
    """x is uniform, and its slices are the classes. Noise turns a label into any other."""

    noise: float
    rare_noise: float | None = None
    classes: int = 2

    def rows(self, x, is_rare):
        features = Features(("x",), x[:, None], {"kind": Coded(GROUPS, is_rare.astype(np.int32))})
        codes = ((x + 1) / 2 * self.classes).astype(np.int32)
        return Rows(features, Coded(tuple(map(str, range(self.classes))), codes))

    def noises(self, is_rare):
        return np.where(
            is_rare, self.noise if self.rare_noise is None else self.rare_noise, self.noise
        )

    def draw(self, rng, size):
        is_rare = rng.random(size) < RARE_SHARE
        clean = self.rows(rng.uniform(-1, 1, size), is_rare)
        turns = rng.integers(1, self.classes, size) * (rng.random(size) < self.noises(is_rare))
        codes = ((clean.labels.codes + turns) % self.classes).astype(np.int32)
        return Rows(clean.features, Coded(clean.labels.levels, codes))

    def error(self, model, group=None):
        """From a fine grid of x."""
        x, errors = np.linspace(-1, 1, 20_001)[:-1] + 5e-5, []
        for is_rare in (False, True):
            wrong = model.failures(self.rows(x, np.full(len(x), is_rare))).mean()
            noise = float(self.noises(is_rare))
            errors.append(noise + wrong * (1 - noise * self.classes / (self.classes - 1)))
        if group:
            return errors["rare" in group]
        return (1 - RARE_SHARE) * errors[0] + RARE_SHARE * errors[1]


def with_labels_of(rows, stream):
    """A site with labels on demand, at which those of a fifth of its `rows` came with the table."""
    book, table = HiddenLabels(stream), stream.read(range(stream.size))
    is_wrong = threshold_model(0).failures(table)
    order = np.argsort(is_wrong if rows == "easiest" else ~is_wrong, kind="stable")
    for row in order[: len(order) // 5].tolist():
        book.with_table[row] = table.labels.levels[table.labels.codes[row]]
        book.enter(row, book.with_table[row])
    return BookedStream(stream, book), book


def run_on(populations, seed, overrides=NO_OVERRIDES, labelled=None, size=ROWS, **options):
    players = []
    for i, population in enumerate(populations):
        stream, book = TableStream(population.draw(generator(seed, i), size), "label", seed), None
        if labelled:
            stream, book = with_labels_of(labelled, stream)
        players.append(Player(f"s{i}", stream, Policy(ShareLevel.ROWS), labels=book))
    options = {"epsilon": LIMIT, "learner": "linear", "seed": seed} | options
    settings = (
        overrides.settings_to_certify(options | {"unseen": True})
        if overrides.under_test
        else Settings.from_options(options)
    )
    return conduct(settings, MemoryNetwork(players), "run", overrides=overrides)


def audited(populations, seed, **options):
    result, false_certificate, false_bound = run_on(populations, seed, **options), False, False
    for site, population in zip(result.sites, populations, strict=True):
        for metric, bound in site.finding.bounds.items():
            error = population.error(result.predictor.by_site[site.name], metric.subgroup)
            false_bound |= error > bound
            false_certificate |= site.status == "certified" and error > LIMIT
    return {
        "attempts": sum(spend.claim in ("together", "chain") for spend in result.spends),
        "certified": result.certified,
        "false_certificate": false_certificate,
        "false_bound": false_bound,
    }


def memoriser(rows):
    """Perfect on its training rows, and far worse than the best model on others."""
    labels = rows.labels.compact()
    if len(labels.levels) == 1:
        return Model.constant(labels.levels[0])
    tree = DecisionTreeClassifier(max_depth=60).fit(rows.features.numbers, labels.codes)
    return Model(
        Classes(labels.levels), Encoder((NumberInput("x", 0.0),)), random_forest.export(tree)
    )


def _one_hard(rate, sites=3, **shape):
    return [*[Population(EASY, **shape)] * (sites - 1), Population(rate, **shape)]


_CHAIN = {"mode": Mode.PERSONALIZED}


class Memorising(Learner):
    scores = Scores.LOG_ODDS

    def __call__(self, rows):
        return memoriser(rows)


_MEMORISING = {"overrides": Overrides(learner=Memorising())}
_SHIFTED = Overrides(under_test=Predictor(Mode.CENTRALIZED, {"any": threshold_model(0.3)}))
# Each gives its populations for a rate, and the options of its run.
SCENARIOS = {
    # Its error is about twice the noise.
    "chain, memorised": (lambda rate: [Population(rate / 2 + 0.012)] * 6, _CHAIN | _MEMORISING),
    "chain, trees": (lambda rate: _one_hard(rate, 5), _CHAIN | {"learner": "trees"}),
    "chain, 3 classes": (lambda rate: _one_hard(rate, 5, classes=3), _CHAIN),
    "`--best`": (_one_hard, {"best": True}),
    "subgroups": (
        lambda rate: [Population(EASY, rate)] * 2,
        {"subgroup": ["kind"], "size": 30_000},
    ),
    "`--recalibrate`": (
        lambda rate: [Population(rate)],
        {"overrides": _SHIFTED, "recalibrate": True},
    ),
    "on demand, easiest labelled": (_one_hard, {"labelled": "easiest"}),
    "on demand, hardest labelled": (_one_hard, {"labelled": "hardest"}),
}


def audit_scenario(name, rate, run, **changes):
    populations, options = SCENARIOS[name]
    return audited(populations(rate), derive_seed(run, name), **options | changes)
