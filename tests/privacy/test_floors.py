"""What 0.3 gave away, and what the same attacks get from today's replies."""

from collections import Counter
from dataclasses import replace
from itertools import combinations

import numpy as np
import polars as pl
import pytest

from collab_core.data.rows import Rows
from collab_core.learners.logistic.design import design_from
from collab_core.protocol.policy import Policy, Share
from collab_core.protocol.queries import Floors, Request
from collab_core.site.batches import Batches
from collab_core.site.player import Player
from collab_core.tables.options import ReadOptions
from coordinator.network.driver import MemoryNetwork
from coordinator.run.conduct import conduct
from player_node.state.loader import load_table
from player_node.state.store import state_to_serve
from tests.privacy.reconstruction import Heard, as_0_3_answered, by_eigenvectors, by_least_squares
from tests.support import as_rows, frame, learn, settings_for, table_player

FLOOR = 10


def numbers(size, columns, seed=0, positives=0.5):
    rng = np.random.default_rng(seed)
    cells = rng.normal(size=(size, columns))
    risk = cells[:, :3].sum(axis=1) + rng.normal(0, 0.3, size)
    label = np.where(risk > np.quantile(risk, 1 - positives), "ill", "well")
    return pl.DataFrame(cells).with_columns(label=label)


def points(rows, count):
    design = design_from(SumMoments().compute(rows, Floors()), bends=False)
    rng = np.random.default_rng(0)
    steps = rng.normal(size=(count, *design.shape)) / np.sqrt(design.shape[1])
    return [design.point(step * bool(i)) for i, step in enumerate(steps)]


@pytest.fixture
def overheard(monkeypatch):
    """Every sum that a site's batches give, with the rows behind it."""
    reply, sums = Batches.reply, []

    def listen(self, entry, request):
        summed = reply(self, entry, request)
        if chosen := [self._batches[i].rows for i in entry.note["batches"]]:
            value = self._sum(request.query, entry.note, self._batches)
            with_matrix = [self._batches[i].rows for i in entry.note.get("matrix", ())]
            sums.append((request.query, value, Rows.concat(chosen), with_matrix))
        return summed

    monkeypatch.setattr(Batches, "reply", listen)
    return sums


def derivatives(sums):
    heard = []
    for query, value, rows, with_matrix in sums:
        if isinstance(query, SumDerivatives):
            heard.append(Heard(query.point, rows, value.loss, value.gradient, None, True))
            if with_matrix:  # with its own gradient too, which is more than was sent
                own = Heard(
                    query.point, Rows.concat(with_matrix), 0, np.zeros(0), value.matrix / 4, True
                )
                exact = as_0_3_answered(query.point, own.rows)
                heard.append(replace(own, loss=exact.loss, gradient=exact.gradient))
    assert any(reply.matrix is not None for reply in heard)
    return heard


def assert_nothing_is_rebuilt(sums, steps=8):
    heard = derivatives(sums)
    assert (by_eigenvectors(heard), by_least_squares(heard, steps)) == (0, 0)


@pytest.mark.parametrize(("columns", "size"), [(23, 20), (120, 50)])
def test_eigenvectors_rebuild_every_row_from_two_hessians(columns, size):
    rows = as_rows(numbers(size, columns))
    assert by_eigenvectors([as_0_3_answered(point, rows) for point in points(rows, 2)]) == size


def test_least_squares_rebuild_a_batch_of_three_rows_an_input_from_its_hessians():
    rows = as_rows(numbers(39, 12))
    assert by_least_squares([as_0_3_answered(point, rows) for point in points(rows, 16)]) > 30


@pytest.mark.parametrize("knows_batches", [True, False])
def test_neither_works_on_those_requests_however_many_are_made(overheard, knows_batches):
    table = numbers(1_000, 12)
    player = table_player("a", table, Share.SUMMARIES)
    site = player.description
    for i, point in enumerate(points(as_rows(table), 30)):
        for stop in (site.batch, 2 * site.batch):
            query = SumDerivatives(point, with_matrix=True)
            player.answer(Request(f"run-{i}", site.stream_id, range(stop), query, knows_batches))
    assert_nothing_is_rebuilt(overheard, steps=12)


@pytest.mark.slow
def test_least_squares_do_work_once_equations_are_not_counted(overheard, monkeypatch):
    monkeypatch.setattr("collab_core.site.batches._charge", lambda *_: None)
    table = numbers(1_000, 3)
    player = table_player("a", table, Share.SUMMARIES)
    site = player.description
    for point in points(as_rows(table), 80):
        query = SumDerivatives(replace(point, scale=point.scale / 3), not overheard)
        player.answer(Request("run", site.stream_id, range(site.batch), query))
    assert by_least_squares(derivatives(overheard)) > 0


@pytest.mark.parametrize(("columns", "positives"), [(23, 0.5), (120, 0.5), (12, 0.05)])
def test_neither_works_on_a_run(overheard, columns, positives):
    learn([table_player("a", numbers(3_000, columns, 0, positives), Share.SUMMARIES)], 0.2)
    assert_nothing_is_rebuilt(overheard)


@pytest.mark.slow
def test_nor_on_many_runs_with_other_learners_fresh_rows_and_a_changed_table(overheard, tmp_path):
    table = numbers(4_000, 6)
    for i, served in enumerate([table[:3_500], table[3:]]):
        served.write_csv(tmp_path / "table.csv")
        with state_to_serve(tmp_path / "state") as state:
            loaded = load_table(tmp_path / "table.csv", "label", ReadOptions(), tmp_path / "state")
            adopted = state.adopt(loaded)
            network = MemoryNetwork(
                [Player("a", adopted.stream, Policy(Share.TREES), adopted.ledger)]
            )
            for learner, fresh in [
                ("linear", False),
                ("spline", True),
                ("trees", False),
                ("linear", True),
            ]:
                settings = settings_for(0.25, i, learner, fresh=fresh)
                assert conduct(settings, network, f"{learner}-{fresh}-{i}").certified
    assert_nothing_is_rebuilt(overheard)


def counts(moments):
    """Of each class, category and gap, and of what a column's known cells leave over."""
    found = Counter({("class", label): rows for label, rows in moments.classes.items()})
    for column, levels in moments.categories.items():
        found.update({(column, level): rows for level, rows in levels.items()})
        found[column, "the rest"] = len(moments) - levels.total()
    for column, moment in moments.numeric.items():
        found[column, "numbers"] = moment.count
    return found + Counter(
        {(c, "gaps"): len(moments) - found[c, "numbers"] for c in ("age", "spare")}
    )


@pytest.mark.parametrize("seed", range(3))
def test_no_count_under_the_floor_follows_from_a_difference_of_replies(seed):
    rng = np.random.default_rng(seed)
    table = frame(3_000, seed).with_columns(
        ward=pl.Series(rng.choice(list("abcde"), 3_000, p=[0.6, 0.3, 0.06, 0.03, 0.01])),
        age=pl.when(pl.Series(rng.random(3_000) > 0.03)).then("age"),
        label=pl.Series(rng.choice(["well", "ill", "worse"], 3_000, p=[0.8, 0.17, 0.03])),
    )
    player = table_player("a", table, Share.SUMMARIES)
    stops = np.cumsum(rng.choice([10, 20, 300], 25)).clip(max=3_000).tolist()
    stream = player.description.stream_id
    replies = [player.answer(Request("run", stream, range(stop), SumMoments())) for stop in stops]
    seen = [Counter(), *(counts(reply.value) for reply in replies if reply.value)]
    steps = {n for before, after in combinations(seen, 2) for n in (after - before).values()}
    assert len(steps) > 20
    assert min(steps) >= FLOOR
