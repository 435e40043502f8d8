"""The same people never get a new budget: each line of the table in `state/same_people.py`."""

import polars as pl
import pytest

from collab_core.base.errors import PeerError
from collab_core.protocol.scope import table_of
from tests.privacy.served import Exports
from tests.support import frame, here

IDS = "--id-column id"


def people(size, seed):
    return frame(size, seed).with_columns(id=pl.int_range(size) + 1_000 * seed)


FIRST, OTHERS, MORE = people(200, 1), people(60, 2), people(30, 3)


def disguised(table):
    """With other ids, and a corrected cell in each row."""
    return table.with_columns(pl.col("id") + 50_000, pl.col("age") + 0.25)


class Study:
    """A site whose first table has spent all its budget."""

    def __init__(self, exports, options):
        self.exports, self.options = exports, options
        with exports.serving(FIRST, options) as node:
            node.spend(200)

    def unspent(self, *parts, declared=False):
        """How many rows of that export have a budget. Just those are untouched."""
        options = self.options + " --new-people" * declared
        with self.exports.serving(pl.concat(parts), options) as node:
            self.site = site = node.site
            if site.privacy.spent_rows:  # which no stream has
                with pytest.raises(PeerError, match=r"untouched rows|not a range"):
                    node.spend(site.stock.rows, 0.1)
        self.said = node.said
        if "cannot_tell" not in site.traits.caveats:
            assert site.stock.untouched == site.rows == site.stock.rows - site.privacy.spent_rows
        return site.stock.untouched

    def refusal(self, *parts, declared=False):
        return self.exports.refusal(pl.concat(parts), self.options + " --new-people" * declared)


@pytest.fixture(params=[IDS, "--drop id"], ids=["with ids", "without"])
def study(request, serve, tmp_path):
    return Study(Exports(serve, tmp_path), request.param)


def test_new_pseudonyms_get_no_new_budget(serve, tmp_path):
    study, renamed = Study(Exports(serve, tmp_path), IDS), FIRST.with_columns(-pl.col("id"))
    assert "get a new privacy budget" in study.refusal(renamed)
    assert "far more than chance" in study.refusal(renamed, declared=True)


@pytest.mark.slow
def test_a_corrected_row_keeps_its_budget_by_its_id(serve, tmp_path):
    study = Study(Exports(serve, tmp_path), IDS)
    assert study.unspent(FIRST.with_columns(pl.col("age") + 1), OTHERS) == 60
    assert "forfeited" not in study.site.traits.caveats


@pytest.mark.slow
def test_when_none_vanish_new_rows_are_new_people(study):
    assert study.unspent(OTHERS, FIRST.reverse()) == 60
    assert study.unspent(FIRST, OTHERS, MORE, declared=True) == 90


@pytest.mark.slow
def test_when_some_vanish_new_rows_count_as_spent(study):
    export = FIRST[40:], disguised(FIRST[:40]), OTHERS
    assert study.unspent(*export) == 0
    assert "count as touched" in study.said
    assert study.unspent(*export) == 0
    assert "forfeited" in study.site.traits.caveats
    assert study.unspent(*export, MORE) == 30 * (study.options == IDS)


@pytest.mark.slow
@pytest.mark.parametrize("at_once", [True, False])
def test_when_some_vanish_the_owner_can_declare_new_people(study, at_once):
    if not at_once:
        assert study.unspent(FIRST[40:], OTHERS) == 0
    assert study.unspent(FIRST[40:], OTHERS, declared=True) == 60
    assert study.unspent(FIRST[40:], OTHERS, MORE) == 90
    assert study.site.traits.caveats.keys() == {"new_people"}


@pytest.mark.slow
def test_some_rows_that_plainly_equal_the_vanished_cannot_be_declared_new(serve, tmp_path):
    study = Study(Exports(serve, tmp_path), IDS)
    export = FIRST[60:], FIRST[:60].with_columns(-pl.col("id"))
    assert "far more than chance" in study.refusal(*export, declared=True)
    assert study.unspent(*export) == 0
    assert "far more than chance" in study.refusal(*export, declared=True)


@pytest.mark.slow
def test_when_most_vanish_the_node_starts_only_on_a_declaration(study):
    assert "180 of the 200 rows" in study.refusal(FIRST[:20], OTHERS)
    assert study.unspent(FIRST[:20], OTHERS, declared=True) == 60


@pytest.mark.slow
def test_rows_that_leave_in_one_export_and_return_changed_later_are_spent(study):
    assert study.unspent(FIRST[80:]) == 0
    assert study.unspent(FIRST[80:], disguised(FIRST[:10])) == 0
    assert study.unspent(FIRST[80:], disguised(FIRST[:80])) == 0
    study.unspent(FIRST[80:], disguised(FIRST[:80]), OTHERS)
    assert (study.site.rows, study.site.privacy.spent_rows) == (60, 200)


@pytest.mark.slow
def test_rows_that_return_as_they_were_are_still_spent_and_cost_no_others(study):
    assert study.unspent(FIRST[80:]) == 0
    shorter = table_of(study.site.stream_id)
    assert study.unspent(FIRST) == 0
    assert table_of(study.site.stream_id) != shorter
    assert study.unspent(FIRST, OTHERS) == 60


@pytest.mark.slow
def test_late_outcomes_count_in_the_next_test_with_ids_or_without(serve, tmp_path):
    exports, first = Exports(serve, tmp_path), frame(6_000).with_columns(id=pl.int_range(6_000))
    late = pl.when(pl.col("id") % 3 == 0).then(pl.lit("ill")).otherwise("label")

    def status(node, command):
        return here(f"collab-pac {command} --node {node.address}", tmp_path).returncode

    with exports.serving(first, "--drop id", "summaries") as node:
        assert status(node, "run --epsilon 0.12 --out model") == 0
    with exports.serving(later := first.with_columns(label=late), "--drop id", "summaries") as node:
        assert status(node, "certify model --epsilon 0.12") == 3  # its error is now about 0.2
        assert status(node, "run --epsilon 0.12") != 0
    with exports.serving(first, IDS, "summaries"):
        pass
    with exports.serving(later, IDS, "summaries") as node:
        assert status(node, "certify model --epsilon 0.12") == 3
        assert status(node, "certify model --epsilon 0.4") == 0
