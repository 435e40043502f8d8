"""Two synthetic tables whose rows are not independent new people, and whole runs on them."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from collab_core.protocol.queries import Request
from collab_core.protocol.sample import Sample
from collab_core.simulation.spec import SiteOptions
from collab_core.tables.labelled import by_site
from coordinator.network.driver import MemoryNetwork
from coordinator.options.settings import Mode
from coordinator.predict.predictor import Predictor
from coordinator.study.conduct import conduct
from coordinator.study.preparation import Overrides
from player_node.state.store import state_to_serve
from tests.support import as_rows, learn, player_on, read_table, threshold_model

LOOK_ALIKE_ERROR = 0.7 * 0.05 + 0.3 * 0.5


def visits(people, each, seed):
    """No model does better than 0.3 on a new person, and any can remember an old one."""
    rng = np.random.default_rng(seed)
    age = rng.integers(20, 90, people)
    person = pl.DataFrame(
        {
            "site": rng.choice(["a", "b"], people),
            "patient_id": [f"P{i:04}" for i in range(people)],
            "age": age,
            "height": rng.normal(170, 10, people).round(1),
            "weight": rng.normal(80, 15, people).round(1),
            "label": ((age > 55) ^ (rng.random(people) < 0.3)).astype(int),
        }
    )
    rows = person[np.repeat(np.arange(people), each)]
    return rows.with_columns(pulse=rng.normal(75, 10, len(rows)).round(1))


def run_on_visits(seed, **options):
    """The result, and its model's error on new people."""
    table, _ = read_table(visits(100, 25, seed), **options)
    tables = by_site(table, "label", "site", seed)
    players = [site.player for site in SiteOptions().table_sites(tables, seed).values()]
    result = learn(players, 0.15, seed, learner="trees")
    new = as_rows(visits(5_000, 1, seed + 10**6).drop("site", "patient_id"))
    return result, result.predictor.by_site["a"].failures(new).mean()


def month(size, seed):
    """Three people in ten lack the one fine column, and are the hardest to predict."""
    rng = np.random.default_rng(seed)
    x, is_coarse = rng.uniform(-1, 1, size), rng.random(size) < 0.3
    label = (x > 0) ^ (rng.random(size) < 0.05)
    columns = {"age": rng.integers(20, 90, size), "ward": rng.integers(0, 70, size)}
    columns |= {"x": np.where(is_coarse, np.nan, x), "label": label.astype(int)}
    return pl.DataFrame(columns).fill_nan(None)


def certify_after_a_large_table(seed, **declared):
    with tempfile.TemporaryDirectory() as folder, state_to_serve(Path(folder)) as state:
        player = player_on(state, month(40_000, seed))
        player.answer(Request("before", player.description.stream_id, range(40_000), Sample()))
        player = player_on(state, month(1_500, seed + 10**6), **declared)
        overrides = Overrides(under_test=Predictor(Mode.CENTRALIZED, {"a": threshold_model(0)}))
        settings = overrides.settings_to_certify({"unseen": True})
        return conduct(settings, MemoryNetwork([player]), "run", overrides=overrides)
