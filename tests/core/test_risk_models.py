"""--best, probabilities, validation, subgroups and recalibration."""

from itertools import product

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

from collab_core.base.errors import InputError
from collab_core.learners.groups.site_effects import places_of
from collab_core.outcomes.metrics import ERROR
from collab_core.protocol.policy import ShareLevel
from collab_core.protocol.usage import Usage
from collab_core.stats.pooling import auc_interval
from collab_core.stats.validation import RiskHistogram, validation_of
from coordinator.network.driver import MemoryNetwork
from coordinator.options.settings import Mode
from coordinator.predict.predictor import Predictor
from coordinator.results.verdict import verdict
from coordinator.study.preparation import Overrides
from tests.statistical.scenarios import Population, run_on
from tests.support import as_rows, frame, learn, simulated, table_player, threshold_model

PER_CLASS = {"positive": "1", "max_miss_rate": 0.35, "max_false_alarm_rate": 0.35}


def patients(size, seed, base=-2.8):
    """A rare outcome whose true risk is known."""
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, size))
    grade = rng.choice(["mild", "bad", "grave"], size, p=[0.75, 0.235, 0.015])
    risk = expit(base + 1.2 * x + 0.5 * z + (grade == "bad") + 3 * (grade == "grave"))
    label = (rng.random(size) < risk).astype(int).astype(str)
    return pl.DataFrame({"x": x, "z": z, "grade": grade, "label": label}), risk


def risks(result, site, table):
    model = result.predictor.model_for(site)
    scores = model.scores(as_rows(table).features)
    return result.predictor.calibration_for(site).probabilities(scores)[:, model.outcome.place("1")]


def players(share=ShareLevel.ROWS, sizes=(4_000, 4_000), bases=(-2.8, -2.8), **protection):
    shapes = enumerate(zip(sizes, bases, strict=True))
    tables = {f"s{i}": patients(size, i, base)[0] for i, (size, base) in shapes}
    return [site.player for site in simulated(tables, share=share, **protection).values()]


@pytest.mark.parametrize(
    ("share", "exact_sums"),
    [(ShareLevel.ROWS, False), *product([ShareLevel.SUMMARIES, ShareLevel.TREES], [True, False])],
)
def test_best_ends_bounded_with_calibrated_risks_and_an_auc_from_the_test_rows(share, exact_sums):
    sites = players(share, exact_sums=exact_sums)
    result = learn(sites, None, learner=None, best=True)
    table, truth = patients(5_000, 9)
    assert abs(risks(result, "s0", table) - truth).mean() < (
        0.025 if result.sites[0].privacy else 0.015
    )
    for site, player in zip(result.sites, sites, strict=True):
        assert (site.status, site.bill.total) == ("bounded", 4_000)
        rows = player._stream.read(range(site.bill.train, 4_000))
        scores = np.diff(result.predictor.model_for(site.name).scores(rows.features))
        expected = roc_auc_score(rows.labels.codes_in(["0", "1"]), scores)
        if site.privacy:
            low, high = auc_interval(site.validation.joint)
            assert max(low, high - 0.25) < expected < high
            assert "privacy" in site.validation.own
        else:
            assert site.validation.joint.auc == pytest.approx(expected, abs=0.005)
            assert site.validation.own.auc == pytest.approx(expected, abs=0.05)


def test_a_threshold_for_per_class_targets_leaves_the_risks_alone():
    result = learn(players(), None, **PER_CLASS)
    table, truth = patients(5_000, 9)
    called = result.predictor.model_for("s0").predict(as_rows(table).features).codes_in(["0", "1"])
    assert called.mean() > 2 * truth.mean()
    assert risks(result, "s0", table).mean() == pytest.approx(truth.mean(), abs=0.04)


def test_each_site_gets_its_own_offset():
    sites = players(ShareLevel.SUMMARIES, bases=(-3.2, -1.5))
    result = learn(sites, None, best=True, mode="personalized")
    for site, base in [("s0", -3.2), ("s1", -1.5)]:
        table, truth = patients(5_000, 9, base)
        assert risks(result, site, table).mean() == pytest.approx(truth.mean(), abs=0.02)


def test_a_category_that_small_sites_do_not_name_is_still_counted_there():
    sizes, bases = (4_000, *[450] * 9), (0.5, *[-1] * 9)
    result = learn(players(ShareLevel.SUMMARIES, sizes, bases), None, best=True)
    table = pl.concat(patients(n, 20, base)[0] for n, base in zip(sizes, bases, strict=True))
    observed = (table["label"] == "1").mean()
    assert risks(result, "s0", table).mean() == pytest.approx(observed, abs=0.02)
    bad, grave = (
        risks(result, "s0", table.with_columns(grade=pl.lit(g))).mean() for g in ("bad", "grave")
    )
    assert bad < grave


@pytest.mark.parametrize(("size", "noise"), [(400, 0), (1_500, 3)])
def test_auc_intervals_cover_the_truth_about_95_times_in_100(size, noise):
    edges = np.linspace(-6, 2, 17)

    def found(seed):
        table, risk = patients(size, seed)
        bins, is_case = np.searchsorted(edges, logit(risk)), (table["label"] == "1").to_numpy()
        counts = np.array([np.bincount(bins[its], minlength=18) for its in (is_case, ~is_case)])
        noisy = counts + np.random.default_rng(seed).normal(0, noise, counts.shape)
        return validation_of(RiskHistogram.of(noisy, edges, size, 0, noise))

    table, risk = patients(400_000, 0)
    truth = roc_auc_score(table["label"] == "1", risk)
    intervals = np.array([auc_interval(found(seed)) for seed in range(1, 501)])
    assert 0.925 < ((intervals[:, 0] < truth) & (truth < intervals[:, 1])).mean() < 0.985


@pytest.mark.parametrize(("learner", "is_learned"), [("linear", False), ("trees", True)])
def test_a_group_that_the_model_gets_wrong_is_learned_or_not_certified(learner, is_learned):
    site = Population(0.01, rare_noise=0.99)
    assert run_on([site] * 2, 1).certified
    result = run_on([site] * 2, 1, learner=learner, subgroup=["kind"])
    error = site.error(result.predictor.model_for(None), "rare")
    assert (result.certified, error < 0.2) == (is_learned, is_learned)


def test_a_group_with_too_few_rows_to_be_seen_is_named_as_unclaimed():
    table = frame(4_000).with_columns(age=pl.when(pl.int_range(4_000) % 2_000 > 0).then("age"))
    sites = simulated({"a": table})
    result = learn([sites["a"].player], 0.2, subgroup=["age:50"])
    assert "age missing" not in result.subgroups
    assert "Unclaimed are the rows in 'age missing'" in verdict(result)


@pytest.mark.parametrize("share", ["rows", "summaries"])
def test_a_misspelt_subgroup_is_refused_before_any_row_is_touched(share):
    player = simulated({"a": frame(1_000)}, share=share)["a"].player
    with pytest.raises(InputError, match=r"rows of 'eats'.*they have 'east', 'north', 'west'"):
        learn([player], 0.2, subgroup=["ward:eats,West"])
    assert MemoryNetwork([player]).exchange([("a", Usage("run"))])[0].bill.total == 0


@pytest.mark.parametrize(("levels", "group"), [(["True", "False"], "0"), (["1", "y", "b"], "1")])
def test_a_subgroup_has_other_spellings_only_in_a_column_of_truth_values(levels, group):
    table = frame(3_000).with_columns(kind=np.resize(levels, 3_000))
    player = simulated({"a": table})["a"].player
    (site,) = learn([player], None, best=True, subgroup=[f"kind:{group}"]).sites
    share = site.tally(ERROR.within(f"kind = {group}")).rows / site.tally(ERROR).rows
    assert share == pytest.approx(1 / len(levels), abs=0.07)


def test_recalibration_rescues_a_model_at_a_site_that_joins_later():
    site = Population(0.1)
    overrides = Overrides(under_test=Predictor(Mode.CENTRALIZED, {"any": threshold_model(0.5)}))
    assert not run_on([site], 1, overrides).certified
    result = run_on([site], 1, overrides, recalibrate=True)
    assert result.certified
    assert site.error(result.predictor.model_for(None)) < 0.13


def test_trees_learn_how_sites_differ_beyond_their_offsets():
    def table(site):
        rng = np.random.default_rng(site)
        x, z = rng.normal(size=(2, 3_000))
        label = x + np.linspace(-1, 1, 12)[site] * z > 0
        return pl.DataFrame({"x": x, "z": z, "label": label.astype(int).astype(str)})

    sites = [table_player(f"s{i}", table(i)) for i in range(12)]
    result = learn(sites, 0.15, learner="trees", mode="personalized")
    assert result.certified
    assert result.bill.total < 4_000


def test_sites_that_are_alike_get_no_direction():
    rng = np.random.default_rng(0)
    found = [places_of(list(rng.normal(size=(20, 50, 8)))).shape[1] for _ in range(100)]
    assert sum(found) <= 3
    apart = rng.normal(size=(20, 50, 8)) + np.linspace(-1, 1, 20)[:, None, None]
    assert places_of(list(apart)).shape[1] == 1
