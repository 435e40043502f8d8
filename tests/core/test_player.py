import numpy as np
import polars as pl
import pytest

from collab_core.base.errors import InputError, Reason, RefusalError
from collab_core.data.seeds import shuffled_order
from collab_core.models.model import Model
from collab_core.outcomes.metrics import Confusion
from collab_core.protocol.policy import ShareLevel
from collab_core.protocol.queries import Request
from collab_core.protocol.sample import Sample
from collab_core.protocol.statistics.mistakes import Mistakes
from collab_core.protocol.sums import Sum
from collab_core.protocol.usage import Action, Bill, Finish, Usage
from tests.support import frame, noisy_player, stream_for, table_player, threshold_model

ILL, WELL = Model.constant("ill"), Model.constant("well")


@pytest.fixture
def player():
    return table_player("north", frame(105).with_columns(mark=pl.int_range(105) / 2))


def sample(player, start, stop, run="a"):
    return player.answer(Request(run, stream_for(player, run), range(start, stop), Sample()))


def score(player, start, stop, model=ILL, run="a", certifying=False, scale=0):
    test = Mistakes(model, "ill", counted_labels=("ill", "well"))
    query = Sum(test, Action.CERTIFY if certifying else Action.SCORE, scale)
    cells = player.answer(Request(run, stream_for(player, run), range(start, stop), query))
    return test.confusion(cells, stop - start), test.label_counts(cells)


def ids(rows):
    return rows.features.as_numbers(["mark"])[:, 0].tolist()


def test_a_table_is_served_shuffled_and_without_replacement(player):
    everything = ids(sample(player, 0, 100))
    assert len(set(everything)) == 100
    assert everything != sorted(everything)
    assert ids(sample(player, 0, 40, run="b")) == everything[:40]


def test_the_shuffle_never_changes_since_ledgers_refer_to_it():
    raw = np.random.PCG64(7).random_raw(8)
    assert raw[0] == 11530976094092348043
    assert shuffled_order(7, 8).tolist() == sorted(range(8), key=raw.__getitem__)


def test_a_synthetic_stream_is_served_by_position():
    whole = sample(noisy_player("a", 0.1, seed=1), 0, 1000).features.numbers
    part = sample(noisy_player("a", 0.1, seed=1), 250, 780).features.numbers
    assert np.array_equal(part, whole[250:780])
    assert len(np.unique(whole)) == 1000


def test_a_test_counts_mistakes_by_class(player):
    ill = sample(player, 0, 50).labels.texts().count("ill")
    classes = {"ill": ill, "well": 50 - ill}
    assert score(player, 0, 50) == (Confusion(50, 50 - ill, ill, 0, 50 - ill), classes)
    assert score(player, 0, 50, WELL) == (Confusion(50, ill, ill, ill, 0), classes)


def test_a_row_counts_once_and_as_train_if_it_was_ever_released(player):
    score(player, 0, 50)
    score(player, 0, 50)
    sample(player, 0, 20)
    sample(player, 10, 30)
    sample(player, 60, 70, run="b")
    assert player.answer(Usage("a")).bill == Bill(train=30, test=20, released=30)


def test_a_certifying_test_needs_fresh_rows_or_an_identical_repeat(player):
    sample(player, 0, 20)
    score(player, 20, 30)
    first = score(player, 30, 50, certifying=True)
    assert score(player, 30, 50, certifying=True) == first
    for start, stop, model in [(10, 20, ILL), (20, 30, ILL), (30, 40, ILL), (30, 50, WELL)]:
        with pytest.raises(RefusalError) as refusal:
            score(player, start, stop, model, certifying=True)
        assert refusal.value.reason is Reason.NOT_FRESH


def test_a_later_run_trains_on_touched_rows_and_cannot_test_on_them(player):
    first = ids(sample(player, 0, 30, run="first"))
    assert (player.description.spare, ids(sample(player, 0, 20))) == (30, first[:20])
    with pytest.raises(RefusalError, match="spare rows cannot certify"):
        score(player, 20, 40, certifying=True)
    score(player, 30, 50, certifying=True)
    assert set(ids(sample(player, 30, 50))).isdisjoint(first)
    assert player.answer(Usage("a")).earlier_runs == 0


@pytest.mark.parametrize(("start", "stop"), [(0, 0), (20, 10), (0, 5), (5, 10), (100, 110)])
def test_a_range_off_the_grid_is_refused_and_costs_nothing(player, start, stop):
    with pytest.raises(InputError, match="multiples of 10"):
        sample(player, start, stop)
    assert player.answer(Usage("a")).bill.total == 0


def test_a_model_for_other_columns_is_refused_and_costs_nothing(player):
    with pytest.raises(InputError, match="'x'"):
        score(player, 0, 10, threshold_model(0))
    assert player.answer(Usage("a")).bill.total == 0


def test_a_request_for_another_shuffle_is_refused(player):
    with pytest.raises(RefusalError, match="another table or shuffle"):
        player.answer(Request("a", "not this stream", range(10), Sample()))


def test_a_counts_site_releases_nothing():
    player = table_player("north", frame(50), ShareLevel.COUNTS)
    with pytest.raises(RefusalError, match="releases no rows"):
        sample(player, 0, 10)
    with pytest.raises(RefusalError, match="only with noise"):
        score(player, 0, 10)
    assert score(player, 0, 10, scale=5)[0].rows == 10
    assert player.answer(Usage("a")).bill == Bill(test=10)


def test_a_finished_run_keeps_its_bill_and_is_answered_no_more(player):
    score(player, 0, 10)
    player.answer(Finish("a"))
    with pytest.raises(RefusalError, match="finished"):
        score(player, 0, 10)
    assert player.answer(Usage("a")).bill == Bill(test=10)


def test_a_sample_names_no_category_of_the_rows_that_stay():
    player = table_player(
        "north", frame(100).with_columns(ward=pl.format("w{}", pl.int_range(100) // 2))
    )
    ward = sample(player, 0, 10).features.categorical["ward"]
    assert set(ward.levels) == set(ward.texts())
