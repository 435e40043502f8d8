"""Recovering labels and membership from a whole transcript, by bounded least squares.

Every sum is linear in "this person is in it, with this label". The reader here is far stronger
than a real one: they know every training row but those of a few people, and their features.
"""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.optimize import lsq_linear
from sklearn.metrics import roc_auc_score

from collab_core.data.rows import Coded
from collab_core.models.scored_rows import ScoredRows
from collab_core.protocol.queries import Request
from collab_core.protocol.usage import Action
from collab_core.site.release.noise import SeededNoise
from coordinator.network.driver import MemoryNetwork
from coordinator.study.conduct import conduct
from tests.support import as_rows, frame, settings_for, simulated

PEOPLE = 50  # in the table, and as many who are not
CLASSES = ("ill", "well")


def table(size, seed):
    rng = np.random.default_rng(seed)
    more = {f"lab{i}": rng.normal(size=size).round(2) for i in range(12)}
    return frame(size, seed, noise=0.25).with_columns(**{n: pl.Series(c) for n, c in more.items()})


class Recorded(MemoryNetwork):
    def __init__(self, players):
        super().__init__(players)
        self.waves = []

    def exchange(self, wave):
        replies = super().exchange(wave)
        self.waves.append([(*asked, reply) for asked, reply in zip(wave, replies, strict=True)])
        return replies


def equations(waves, streams, people):
    """Each person's line for each label, and what the first PEOPLE rows of `a` added up to."""
    alone = [
        ScoredRows(replace(people[i : i + 1], labels=Coded(CLASSES, np.array([label]))))
        for i in range(len(people))
        for label in range(2)
    ]
    lines, totals = [], []
    for wave in (wave for wave in waves if isinstance(wave[0][1], Request)):
        query = wave[0][1].query
        if query.action is not Action.SUM:
            continue
        wave = wave if query.roster else wave[:1]
        total = np.sum([reply for _, _, reply in wave], axis=0)
        for site, request, _ in wave:
            known = streams[site].read(request.span[PEOPLE * (site == "a") :])
            total = total - query.statistic.compute(ScoredRows(known))
        lines.append(np.array([query.statistic.compute(row) for row in alone]).T / query.scale)
        totals.append(total / query.scale / len(wave) ** 0.5)
        lines[-1] /= len(wave) ** 0.5
    return np.vstack(lines).reshape(-1, len(people), 2), np.concatenate(totals)


def solved(lines, totals, prior):
    """The noise is whatever the equations leave unexplained, so without any they weigh more."""
    spare = len(totals) - len(prior)
    noise = max(
        1e-4, np.linalg.norm(totals - lines @ np.linalg.lstsq(lines, totals)[0]) / spare**0.5
    )
    weight = np.diag(1 / np.sqrt(prior * (1 - prior)))
    basis, reduced = np.linalg.qr(np.vstack([lines / noise, weight]))
    return lsq_linear(
        reduced, basis.T @ np.append(totals / noise, weight @ prior), (0, 1), "bvls"
    ).x


def recovered(share, seed):
    """The share of labels that the model alone gets and that the transcript does, and an AUC."""
    sites = simulated(
        {name: table(1_500, 3 * seed + i) for i, name in enumerate("abc")}, seed, share=share
    )
    network = Recorded(site.player for site in sites.values())
    result = conduct(settings_for(None, seed, None, best=True), network, "run")
    streams = {name: site.player._stream for name, site in sites.items()}
    members = streams["a"].read(range(PEOPLE))
    people = type(members).concat([members, as_rows(table(PEOPLE, 1_000 + seed))])
    lines, totals = equations(network.waves, streams, people)

    truth, model = people.labels.codes_in(CLASSES), result.predictor.model_for("a")
    chances = result.predictor.calibration_for("a").probabilities(model.scores(members.features))
    of_members, prior = lines[:, :PEOPLE], chances[:, 1].clip(0.05, 0.95)
    labels = solved(np.diff(of_members)[..., 0], totals - of_members[..., 0].sum(axis=1), prior)
    with_labels = lines[:, np.arange(2 * PEOPLE), truth]
    membership = solved(with_labels, totals, np.full(2 * PEOPLE, 0.5))
    return (
        ((prior > 0.5) == truth[:PEOPLE]).mean(),
        ((labels > 0.5) == truth[:PEOPLE]).mean(),
        roc_auc_score(np.arange(2 * PEOPLE) < PEOPLE, membership),
    )


@pytest.mark.parametrize("share", ["summaries", pytest.param("trees", marks=pytest.mark.slow)])
def test_a_transcript_gives_little_more_than_the_model(share):
    by_model, by_transcript, membership = np.mean([recovered(share, s) for s in range(3)], axis=0)
    assert by_transcript < by_model + 0.06
    assert membership < 0.7


@pytest.mark.parametrize("share", ["summaries", "trees"])
def test_without_the_noise_it_gives_everything(share, monkeypatch):
    monkeypatch.setattr(SeededNoise, "add", lambda _, cells, scale: cells)
    by_model, by_transcript, membership = recovered(share, 0)
    assert by_model < 0.85 < 0.98 < by_transcript
    assert membership > 0.99
