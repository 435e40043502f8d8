"""The durable ledger: restarts, changed tables, and the caps that must outlive both."""

import sqlite3
from contextlib import closing, contextmanager

import polars as pl
import pytest

from collab_core.base.errors import InputError, Reason, RefusalError
from collab_core.models.model import Model
from collab_core.protocol.policy import Policy, ShareLevel
from collab_core.protocol.queries import Request
from collab_core.protocol.sample import Sample
from collab_core.protocol.scope import table_of
from collab_core.protocol.statistics.mistakes import Mistakes
from collab_core.protocol.sums import Sum
from collab_core.protocol.usage import Action, Usage
from collab_core.site.player import Player
from collab_core.site.streams import TableStream
from collab_core.tables.labelled import labelled
from collab_core.tables.options import ReadOptions
from collab_core.tables.reader import Table
from player_node.state.audit import audit, audit_text
from player_node.state.loader import load_table
from player_node.state.store import state_to_serve
from tests.statistical.people import month
from tests.support import empty_state, frame, take_up

TABLE = frame(200).with_columns(mark=pl.int_range(200) + 0.5)
ILL = Model.constant("ill")


@pytest.fixture
def node(tmp_path):
    @contextmanager
    def serving(table=TABLE, max_released=None, new_people=False, **options):
        table.write_csv(path := tmp_path / "table.csv")
        with state_to_serve(tmp_path / "state") as state:
            loaded = load_table(path, "label", ReadOptions(**options), tmp_path / "state")
            policy = Policy(ShareLevel.ROWS, max_released=max_released)
            adopted = take_up(state, loaded, policy, new_people=new_people)
            player = Player("a", adopted.stream, policy, adopted.ledger)
            player.news = adopted.news
            yield player

    return serving


def stream_of(player, run):
    """As it was when the run began, also before a restart."""
    scope = player.answer(Usage(run)).scope
    return (
        scope.stream_id(table_of(site.stream_id))
        if (site := player.description) and scope
        else site.stream_id
    )


def marks(player, run, span):
    rows = player.answer(Request(run, stream_of(player, run), span, Sample()), "coordinator 'hub'")
    return rows.features.folded().as_numbers(["mark"])[:, 0].tolist()


def certify(player, run, span, model=ILL):
    query = Sum(Mistakes(model), Action.CERTIFY)
    return player.answer(Request(run, stream_of(player, run), span, query)).tolist()


def untouched_marks(player, run="look"):
    site = player.description
    certify(player, run, span := range(site.spare, site.capacity))
    return set(marks(player, run, span))


@pytest.mark.parametrize("columns", [["age", "spare"], ["ward"], ["age", "ward", "unrecorded"]])
def test_a_node_holds_exactly_what_the_reader_read(tmp_path, columns):
    table = frame(50).with_columns(unrecorded=pl.lit("NA")).select(*columns, "label")
    table.write_csv(path := tmp_path / "t.csv")
    loaded = load_table(path, "label", ReadOptions(), empty_state(tmp_path)).rows
    both = (loaded, labelled(Table.read(path, print), "label").labelled)
    assert len({TableStream(rows, "label", 0).stream_id for rows in both}) == 1


def test_the_readers_errors_and_warnings_reach_the_owner(tmp_path, capfd):
    (path := tmp_path / "t.csv").write_text("a,label\n1,x\n2,\n")
    with pytest.raises(InputError, match="no column 'outcome'"):
        load_table(path, "outcome", ReadOptions(), empty_state(tmp_path))
    assert len(load_table(path, "label", ReadOptions(), empty_state(tmp_path)).chosen) == 1
    assert "1 row(s) have no label" in capfd.readouterr().err


def test_the_stream_and_the_ledger_outlive_a_restart(node, tmp_path):
    with node() as player:
        first = marks(player, "a", range(20))
        counts = certify(player, "a", range(20, 50))
        marks(player, "b", range(30))
    with node() as player:
        assert (player.news, marks(player, "a", range(20))) == (None, first)
        assert certify(player, "a", range(20, 50)) == counts
        with pytest.raises(RefusalError):
            certify(player, "a", range(20, 50), model=Model.constant("well"))
    state = tmp_path / "state"
    assert audit(state, "a")["samples"] == {"total": 50, "train": 20, "test": 30, "released": 20}
    assert audit(state, None)["samples"] == {"total": 50, "train": 30, "test": 20, "released": 30}
    assert audit(state, None)["queries"] == 3
    assert "coordinator 'hub'" in audit_text(audit(state, None))
    assert "sample rows 0 to 20: rows left" in audit_text(audit(state, "a"))
    with pytest.raises(InputError, match="No run 'c'"):
        audit(state, "c")


def test_the_same_rows_in_another_order_are_the_same_stream(node):
    doubled = pl.concat([TABLE, TABLE[:50]])
    with node(doubled) as player:
        stream, first = table_of(player.description.stream_id), marks(player, "a", range(50))
    with node(doubled.reverse().select(reversed(TABLE.columns))) as player:
        assert (table_of(player.description.stream_id), player.news) == (stream, None)
        assert marks(player, "b", range(50)) == first


def test_a_changed_table_resets_neither_the_cap_nor_what_is_touched(node, tmp_path):
    with node(max_released=60) as player:
        released = set(marks(player, "a", range(50)))
    more = frame(100, seed=1).with_columns(mark=pl.int_range(100) + 1000.5)
    changed = pl.concat([more, TABLE[20:]]).with_columns(pl.col("ward").str.to_uppercase(), extra=1)
    with node(changed.rename(str.upper), max_released=60, new_people=True) as player:
        assert "100 of its 280 rows are new" in player.news
        assert player.description.limits.release_room == 10
        with pytest.raises(RefusalError) as refusal:
            marks(player, "b", range(100))
        assert refusal.value.reason is Reason.RELEASE_LIMIT
        assert player.description.stock.untouched == 280 - len(released & set(changed["mark"]))
    with node(changed) as player:
        assert untouched_marks(player).isdisjoint(released)
        assert player.answer(Usage("look")).earlier_runs == 0
        assert player.description.stock.testable < 10
    assert audit(tmp_path / "state", "a")["samples"]["released"] == 50


def test_rows_that_leave_the_table_and_come_back_are_still_touched(node):
    with node() as player:
        released = set(marks(player, "a", range(50)))
    with node(frame(100, seed=1).with_columns(mark=0.5), new_people=True) as player:
        assert player.description.stock.untouched == 100
    with node() as player:
        assert untouched_marks(player) == set(TABLE["mark"]) - released


def test_a_person_stays_touched_when_their_row_changes(node):
    people = TABLE.with_columns(person=pl.int_range(200))
    with node(people, id_column="person") as player:
        released = set(marks(player, "a", range(50)))
    with node(people.with_columns(pl.col("age") + 1), 50, id_column="person") as player:
        assert player.description.stock.untouched == 150
        with pytest.raises(RefusalError, match="max-released"):
            marks(player, "b", range(10))
    with node(people.with_columns(pl.col("age") + 2), id_column="person") as player:
        assert untouched_marks(player).isdisjoint(released)


def test_an_id_column_that_is_named_later_covers_rows_touched_before(node):
    visits = TABLE.with_columns(person=pl.int_range(200) // 4)
    with node(visits, drop=("person",), independent_rows=True) as player:
        seen = {mark // 4 for mark in marks(player, "a", range(20))}
    with node(visits, id_column="person") as player:
        assert player.description.stock.untouched == 50 - len(seen)
        assert {mark // 4 for mark in untouched_marks(player)}.isdisjoint(seen)


def test_a_table_that_cannot_be_recognised_is_refused_until_it_can(node):
    with node() as player:
        marks(player, "a", range(50))
    with (
        pytest.raises(InputError, match="knows rows by 'age'"),
        node(TABLE.rename({"age": "years"})),
    ):
        pass
    with node(TABLE.rename({"age": "years"}), rename={"years": "age"}, drop=("dose",)) as player:
        assert player.description.stock.untouched == 150


def test_a_fresh_run_trains_on_rows_that_have_already_left_and_can_be_replayed(node):
    with node() as player:
        released = marks(player, "a", range(30))
        certify(player, "a", range(30, 60))
        assert marks(player, "b", range(20)) == released[:20]
        counts = certify(player, "b", range(60, 100))
        assert player.answer(Usage("b")).earlier_runs == 0
        assert player.description.stock.untouched == 100
    with node() as player:
        assert certify(player, "b", range(60, 100)) == counts
        assert player.description.stock.untouched == 100
        with pytest.raises(RefusalError, match="untouched rows"):
            player.answer(Request("c", table_of(stream_of(player, "c")), range(110), Sample()))


def test_two_nodes_cannot_share_a_ledger(tmp_path):
    with (
        state_to_serve(tmp_path),
        pytest.raises(InputError, match="Another node"),
        state_to_serve(tmp_path),
    ):
        pass


def test_a_newer_or_damaged_ledger_is_explained_and_left_alone(tmp_path):
    with state_to_serve(tmp_path), closing(sqlite3.connect(tmp_path / "ledger.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="format 99"):
        audit(tmp_path, None)
    (tmp_path / "ledger.sqlite").write_text("damaged" * 100)
    with pytest.raises(InputError, match="backup"), state_to_serve(tmp_path):
        pass
    assert (tmp_path / "ledger.sqlite").read_text() == "damaged" * 100


def test_new_pseudonyms_or_a_stray_word_do_not_make_rows_fresh(node):
    days = pl.format("2024-01-{}", pl.int_range(200) % 19 + 10)
    people = TABLE.with_columns(person=pl.int_range(200), seen=days)
    with node(people, id_column="person") as player:
        marks(player, "a", range(50))
    stray = pl.when(pl.int_range(200) > 0).then("seen").otherwise(pl.lit("unknown"))
    with node(
        people.with_columns(pl.col("person") + 900, seen=stray), id_column="person"
    ) as player:
        assert player.description.stock.untouched in (150, 151)


def test_new_people_with_identical_rows_are_neither_fresh_nor_free_to_release(node):
    def quarter(size, seed):
        return frame(size, seed).select("ward", "label", mark=(pl.col("age") > 50) + 0.5)

    with node(quarter(300, 1), max_released=100) as player:
        marks(player, "a", range(100))
    with node(quarter(300, 1).reverse()) as player:
        assert (player.news, player.description.stock.untouched) == (None, 200)
    for _ in ("changes", "restarts"):
        with node(quarter(400, 2), max_released=100) as player:
            assert ("cannot tell" in player.news, player.description.stock.untouched) == (True, 0)
            with pytest.raises(RefusalError, match="max-released"):
                marks(player, "b", range(10))


def test_a_wrong_export_can_be_put_right(node):
    with node() as player:
        stream = table_of(player.description.stream_id)
        marks(player, "a", range(50))
    with node(TABLE[:120]) as player:
        assert table_of(player.description.stream_id) != stream
    with node() as player:
        assert (table_of(player.description.stream_id), player.description.stock.untouched) == (
            stream,
            150,
        )


def test_a_cap_stays_until_another_is_given(tmp_path):
    def in_force(**caps):
        with state_to_serve(tmp_path) as state:
            policy = state.keep_caps(Policy(ShareLevel.ROWS, **caps))
        return policy.max_released, policy.max_queries

    assert [in_force(), in_force(max_released=0), in_force()] == [(None, None), *[(0, None)] * 2]
    assert [in_force(max_queries=5), in_force(max_released=9)] == [(0, 5), (9, 5)]


@pytest.mark.slow
def test_new_people_can_be_declared_after_the_ledger_has_said_that_it_cannot_tell(node):
    with node(month(4_000, 1)) as player:
        player.answer(Request("a", player.description.stream_id, range(4_000), Sample()))
    with node(month(1_000, 2)) as player:
        assert ("--new-people" in player.news, player.description.stock.untouched) == (True, 0)
    with node(month(1_000, 2), new_people=True) as player:
        assert player.description.stock.untouched == 1_000
        certify(player, "b", range(300))
    # Left on, the flag does not make the same people new again.
    for declared in (True, False):
        with node(month(1_000, 2).reverse(), new_people=declared) as player:
            assert player.description.stock.untouched == 700
            assert "new_people" in player.description.traits.caveats
    longer = pl.concat([month(1_000, 2), month(100, 3)])
    with pytest.raises(InputError, match="far more than chance"), node(longer, new_people=True):
        pass


def test_a_table_that_only_grows_is_followed_though_many_rows_are_alike(node):
    with node(month(4_000, 1)) as player:
        player.answer(Request("a", player.description.stream_id, range(3_000), Sample()))
    with node(pl.concat([month(4_000, 1), month(1_000, 2)])) as player:
        assert player.description.stock.untouched == 2_000


def test_markers_and_a_codebook_do_not_make_touched_rows_new(node, tmp_path):
    table = TABLE.with_columns(pl.col("spare").fill_null(-9), pl.col("dose").fill_null(0), pain=99)
    with node(table, missing=("-9", "99")) as player:
        marks(player, "a", range(50))
    (book := tmp_path / "book.toml").write_text(
        '[label]\nname = "state"\nspellings = ["label"]\nclasses = {1 = ["ill"], 0 = ["well"]}\n'
        '[columns.extra]\nspellings = ["spare"]\nmissing = [-9]\n'
        '[columns.ward]\ncategories = {side = ["east", "west"], north = []}\n'
    )
    with node(table, codebook=book, missing=("pain=99",)) as player:
        assert (player.description.outcome.names, player.description.stock.untouched) == (
            ("0", "1"),
            150,
        )


def test_people_who_are_left_after_single_rows_were_touched_are_no_fair_sample(node):
    visits = TABLE.with_columns(
        patient=pl.int_range(200).clip(0, 150) // 3 + pl.int_range(200) // 151 * pl.int_range(200)
    )
    with node(visits, independent_rows=True) as player:
        marks(player, "a", range(20))
    for _ in ("changes", "restarts"):
        with node(visits) as player:
            assert (player.description.stock.untouched, "--new-people" in player.news) == (0, True)


def test_a_corrected_convention_or_a_removed_marker_does_not_make_touched_rows_new(node):
    table = TABLE.select("label", grams=pl.format("3.{}", pl.int_range(200) + 101), pain=9)
    with node(table, missing=("9",)) as player:
        marks = player.answer(Request("a", player.description.stream_id, range(50), Sample()))
    assert marks.features.as_numbers(["grams"]).max() < 4
    with node(table, decimal="comma", include=("grams",)) as player:
        assert player.description.stock.untouched == 150


def test_new_people_left_on_does_not_renew_a_coarse_table_that_grew(node):
    coarse = frame(2_001).select("ward", "label", old=(pl.col("age") > 50) + 0.5)
    with node(coarse[:2_000], new_people=True) as player:
        player.answer(Request("a", player.description.stream_id, range(2_000), Sample()))
    for grown in (coarse, coarse.reverse()):
        with pytest.raises(InputError, match="--new-people"), node(grown, new_people=True):
            pass
