"""Targets on missed cases and false alarms."""

import numpy as np
import polars as pl
import pytest

from collab_core.base.errors import InputError
from collab_core.learners.logistic import linear
from collab_core.models.model import Model
from collab_core.outcomes.metrics import FALSE_ALARM_RATE, MISS_RATE
from collab_core.outcomes.thresholds import SHIFTS, confusions
from collab_core.protocol.policy import ShareLevel
from collab_core.protocol.queries import Request
from collab_core.protocol.statistics.mistakes import Mistakes
from collab_core.protocol.sums import Sum
from collab_core.simulation.populations import population
from collab_core.simulation.populations.site import Shape
from collab_core.simulation.truth import measured_rates, true_rates
from tests.support import (
    as_rows,
    by_name,
    favouring,
    frame,
    here,
    learn,
    on_synthetic,
    saved,
    table_player,
)

BOTH = {"positive": "1", "max_miss_rate": 0.2, "max_false_alarm_rate": 0.1}
THREE = frame(400, noise=0.2).with_columns(
    label=pl.when(pl.col("dose") > 0.8).then(pl.lit("worse")).otherwise("label")
)


@pytest.mark.parametrize("share", [ShareLevel.ROWS, ShareLevel.SUMMARIES])
@pytest.mark.parametrize("mode", ["centralized", "personalized"])
def test_both_rates_are_certified_and_true_at_3_percent_prevalence(share, mode):
    result = on_synthetic("rare", 3, 4, None, share=share, mode=mode, **BOTH)
    assert result.certified
    for site in result.sites:
        assert site.true_rates[MISS_RATE] <= site.bound(MISS_RATE) <= 0.2
        assert site.true_rates[FALSE_ALARM_RATE] <= site.bound(FALSE_ALARM_RATE) <= 0.1
        assert site.bill.total >= site.finding.seen.rows > 10 * site.tally(MISS_RATE).rows
    assert sum(spend.alpha for spend in result.spends) <= 0.05


def test_the_constant_no_meets_epsilon_but_never_a_miss_rate(monkeypatch):
    monkeypatch.setattr(linear, "fit_linear", lambda *_: Model.constant("0"))
    plain = on_synthetic("rare", 2, 2, 0.1)
    assert [(site.status, site.error_bound) for site in plain.sites] == [("not_certified", 0.1)] * 2
    for seed in range(10):
        result = on_synthetic("rare", 2, 2, 0.1, seed=seed, positive="1", max_miss_rate=0.5)
        assert [(site.status, site.bound(MISS_RATE)) for site in result.sites] == [
            ("not_certified", 1)
        ] * 2


def test_the_threshold_moves_to_meet_uneven_targets():
    def rates(miss, false_alarm):
        options = {"max_miss_rate": miss, "max_false_alarm_rate": false_alarm, "positive": "ill"}
        noisy = pl.col("dose") + pl.Series(np.random.default_rng(9).normal(size=20_000)) > 0
        table = frame(20_000).with_columns(
            label=pl.when(noisy).then(pl.lit("ill")).otherwise(pl.lit("well"))
        )
        result = learn([table_player("a", table)], None, **options)
        assert result.certified
        return measured_rates(as_rows(table), result.predictor.by_site["a"], "ill")

    assert rates(0.1, 0.75)[MISS_RATE] < 0.1 < 0.3 < rates(0.75, 0.1)[MISS_RATE]


def test_a_site_with_too_few_positives_is_told_how_many_it_needs():
    def table(size, seed):
        return frame(size, seed).with_columns(label=pl.col("dose") > 1.2)

    players = [table_player("large", table(20_000, 1)), table_player("small", table(300, 2))]
    result = learn(players, None, positive="true", max_miss_rate=0.05)
    assert [site.status for site in result.sites] == ["certified", "too_few_rows"]
    has, needs = result.advice.positives_needed["small"]
    assert 20 < has < 50 < np.log(0.05) / np.log(0.95) < needs
    assert result.as_json()["sites"][1]["rows_needed"] > 5 * needs
    assert by_name(result)["small"].bound(MISS_RATE) > 0.05


def test_with_three_classes_only_the_positive_one_is_a_false_alarm():
    rows, player = as_rows(THREE), table_player("a", THREE)
    model = linear.fit_linear(rows)
    table = confusions(model.outcome, model.scores(rows.features), rows.labels.codes, "ill", SHIFTS)
    for i in (40, 60, 75):
        moved = favouring(model, "ill", SHIFTS[i])
        test = Mistakes(moved, "ill")
        reply = player.answer(Request("r", player.description.stream_id, range(400), Sum(test)))
        counts, called = test.confusion(reply, 400), moved.predict(rows.features).codes == 0
        assert counts.false_alarms == (called & (rows.labels.codes != 0)).sum()
        assert i > 60 or counts.false_alarms < counts.mistakes - counts.misses
        assert table[i].tolist() == [
            400,
            counts.mistakes,
            counts.positives,
            counts.misses,
            counts.false_alarms,
        ]


@pytest.mark.parametrize("noise", [0, 0.1])
def test_exact_true_rates_match_a_large_draw(noise):
    site, rng = population("rare", Shape(1, 3, 0, noise))[0], np.random.default_rng(0)
    model = favouring(linear.fit_linear(site.draw(rng, 300)), "1", 2)
    measured = measured_rates(site.draw(rng, 1_000_000), model, "1")
    assert true_rates(site, model, 0, "1") == pytest.approx(measured, abs=0.006)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"max_miss_rate": 0.1}, "needs --positive"),
        ({"max_miss_rate": 0.1, "positive": "sick"}, "Set --positive to one of 'ill', 'well'"),
        ({"max_miss_rate": 0.1, "positive": "ill", "algorithm": "paper"}, "overall error only"),
    ],
)
def test_a_bad_target_is_explained(options, complaint):
    with pytest.raises(InputError, match=complaint):
        learn([table_player("a", frame(100))], **options)


def test_the_commands_show_sensitivity_and_specificity(tmp_path):
    targets = "--positive 1 --max-miss-rate 0.3 --max-false-alarm-rate 0.1"
    sites = "--synthetic rare --players 2 --dimension 3 --transport memory"
    done = here(f"collab-pac simulate {sites} {targets} --seed 1 --out run", tmp_path)
    site = saved(tmp_path / "run")["sites"][0]
    assert [target["kind"] for target in site["targets"]] == ["miss_rate", "false_alarm_rate"]
    for text in (done.stdout, (tmp_path / "run/report.html").read_text()):
        for word in ("sensitivity", "specificity", f"{site['specificity']:.3f}", "0.700"):
            assert word in text
    one_trial = "--seeds 1 --jobs 1 --algorithm adaptive --out sweep"
    sweep = here(f"collab-pac compare {sites} {targets} {one_trial}", tmp_path)
    assert "per-class targets" in sweep.stdout
    row = pl.read_csv(tmp_path / "sweep/sites.csv").row(0, named=True)
    assert row["checked_miss_rate"] < row["miss_rate_bound"] == 0.3
    plan = here(f"collab-pac plan --players 3 {targets} --prevalence 0.03", tmp_path).stdout
    assert "at least 10 positive rows a site" in plan
    assert "A perfect model: at least 301 a site" in plan
