"""Training on the past, and testing on a later period."""

import polars as pl
import pytest

import collab_pac
from collab_core.base.errors import InputError
from collab_core.protocol.usage import Action
from coordinator.report.page import render
from tests.study.hospital import Sites, day, rows
from tests.support import here, saved

DATED = {"label": "label", "time_column": "day", "learner": "linear", "seed": 0}


def drifting(seed=0):
    return pl.concat([rows(range(70), seed=seed), rows(range(70, 100), seed=seed, noise=0.3)])


def test_a_random_split_flatters_the_model_and_a_forward_one_does_not():
    tables = {"a": drifting(), "b": drifting(1)}
    with pytest.warns(
        UserWarning, match="'day' holds dates, and there is no --time-column"
    ) as said:
        mixed = collab_pac.simulate(tables, **DATED | {"time_column": None}, epsilon=0.2)
    assert sum("holds dates" in str(warning.message) for warning in said) == 1
    assert (mixed.certified, mixed.to_dict()["period"]) == (True, None)

    forward = collab_pac.simulate(tables, **DATED, epsilon=0.2, holdout=0.2)
    periods = {"train": [day(0), day(69)], "test": [day(70), day(99)]}
    assert (forward.certified, forward.to_dict()["period"]) == (False, periods)
    assert all(
        0.22 < site["holdout_error"] < site["error_bound"] for site in forward.to_dict()["sites"]
    )
    assert "day" not in forward.model._predictor.columns
    assert f"trained on {day(0)} to {day(69)}" in forward._repr_html_()


@pytest.mark.parametrize("share", ["rows", "summaries"])
@pytest.mark.parametrize(
    "options",
    [{"epsilon": 0.06}, {"best": True}, {"mode": "personalized"}, {"draft": True}],
    ids=str,
)
def test_no_day_both_trains_and_tests(tmp_path, share, options):
    with Sites(tmp_path, share, time_column="day") as sites:
        sites.export("a", rows(range(100)))
        sites.export("b", rows(range(20, 130), seed=1))
        result = sites.run(test_from=day(75), **options)
        assert result.bill.train > 0 < result.bill.test
        assert day(75) in render(result)
        for player in sites.players.values():
            days = player.adopted.stream.roll.days - player.adopted.stream.roll.days.min()
            cut = 75 if player.description.name == "a" else 55
            for entry in player.adopted.ledger.history:
                if entry.action.trains or entry.action is Action.CERTIFY:
                    assert ((days[entry.rows] < cut) == entry.action.trains).all()


def test_one_cut_serves_all_sites_unless_their_periods_are_apart():
    def cuts(first, second):
        result = collab_pac.simulate(
            {"a": rows(first), "b": rows(second, seed=1)}, **DATED, epsilon=0.2
        )
        return [site["period"]["test"][0] for site in result.to_dict()["sites"]]

    assert cuts(range(100), range(30, 140)) == [day(85)] * 2
    with pytest.warns(UserWarning, match="differ too much for one cut"):
        assert cuts(range(30), range(200, 500)) == [day(21), day(410)]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (pl.col("day"), {"test_from": day(100)}, "Give an earlier --test-from"),
        (pl.col("day"), {"test_from": day(0)}, "Give a later --test-from"),
        (pl.col("day"), {"test_from": "1/3/2024"}, "year, month and day"),
        (pl.col("day"), {"test_from": day(9), "time_column": None}, "needs a --time-column"),
        (pl.col("day"), {"label_on_demand": True}, "Labels on demand cannot go with"),
        (pl.col("day").min(), {}, "of one day"),
        (pl.col("day").cast(str).replace(day(3), "soon"), {}, "'soon', which is no date"),
        (pl.col("other").alias("day"), {}, "which is no date"),
    ],
)
def test_what_cannot_be_split_is_refused_with_the_cause(change, options, message):
    with pytest.raises(InputError, match=message):
        collab_pac.simulate(
            {"a": rows(range(50)).with_columns(change)}, **DATED | options, epsilon=0.2
        )


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%Y-%m-%dT13:45:00", "%d %b %Y", "%Y%m%d"])
def test_dates_as_people_write_them_give_the_same_run(tmp_path, form):
    table, line = rows(range(60)), "--label label --time-column day --epsilon 0.2 --seed 1"
    table.write_csv(tmp_path / "a.csv")
    here(f"collab-pac simulate a.csv {line} --transport memory --out plain", tmp_path)
    table.with_columns(pl.col("day").dt.strftime(form)).write_csv(tmp_path / "a.csv")
    done = here(f"collab-pac simulate a.csv {line} --transport memory --out other", tmp_path)
    assert done.returncode == 0, done.stderr
    first, second = saved(tmp_path / "plain"), saved(tmp_path / "other")
    assert all(first[key] == second[key] for key in ("period", "model_sha256", "samples"))


def test_later_days_of_a_table_need_no_declaration(tmp_path):
    collab_pac.simulate({"a": rows(range(100))}, **DATED, epsilon=0.15).save(tmp_path / "model")
    given = {"time_column": "day", "epsilon": 0.15}
    with pytest.raises(InputError, match=f"Rows after {day(99)}, by a --time-column"):
        collab_pac.certify(tmp_path / "model", table={"a": rows(range(100))}, **given)
    result = collab_pac.certify(tmp_path / "model", table={"a": rows(range(130))}, **given)
    assert result.to_dict()["period"] == {"train": [day(0), day(69)], "test": [day(100), day(129)]}
