"""Whole runs with labels on demand."""

import json
import time
from collections import Counter

import numpy as np
import pytest

from collab_core.base.errors import RefusalError, WaitingError
from collab_core.certify.weighted_test import WeightedTest
from collab_core.models.encoder import Encoder
from collab_core.models.model import Model
from collab_core.models.rules import Linear
from collab_core.outcomes.classes import Classes
from collab_core.protocol.queries import Request
from collab_core.protocol.scope import Scope, Use
from collab_core.protocol.usage import Select, Usage
from collab_core.protocol.weighing import Weigh
from collab_core.site.labels.book import HiddenLabels, LabelBook
from coordinator.network.driver import MemoryNetwork
from coordinator.results.notes import notes
from coordinator.study.conduct import conduct
from coordinator.study.journal import DivergedError, Journal
from tests.labels.labellers import BOOK, ON_DEMAND, Labeller, at_work, unlabelled, with_ids
from tests.support import frame, here, learn, saved, settings_for, simulated

PER_CLASS = {"positive": "ill", "max_miss_rate": 0.25, "max_false_alarm_rate": 0.25}


def weighing(site, chance=1.0):
    model = Model(Classes(("ill", "well")), Encoder(), Linear(np.zeros((2, 0)), np.zeros(2)))
    query = Weigh(model, np.ones(1), np.array([1.0, chance]), 50, 50)
    return Request("run", site.stream_id, range(50), query)


@pytest.mark.slow
def test_three_nodes_without_labels_end_certified_through_kills(serve, spawn, tmp_path):
    (tmp_path / "book.toml").write_text(BOOK)
    shares, nodes, people = {"a": "rows", "b": "summaries", "c": "counts"}, {}, {}
    for seed, (name, share) in enumerate(shares.items()):
        table = with_ids(4_000, seed)
        people[name] = Labeller(tmp_path / f"{name}-labels", table)
        nodes[name] = serve(name, unlabelled(table), share, options=ON_DEMAND.format(name))
    sites = " ".join(f"--node {node.address}" for node in nodes.values())

    waited = here(f"collab-pac run {sites} --epsilon 0.15 --seed 1 --timeout 1 --out r", tmp_path)
    assert waited.returncode == 5
    assert all(text in waited.stderr for text in ("a owes", "b owes", "--resume"))
    people["a"].fill()
    assert here("collab-pac run --resume r --timeout 3", tmp_path).returncode == 5
    counts = {site["name"]: site["labels"] for site in saved(tmp_path / "r")["sites"]}
    assert counts["a"]["total"] == len(people["a"].asked) > 0

    hub = spawn("collab-pac run --resume r --timeout 100")
    with at_work(people.values()):
        while len(list(people["a"].folder.glob("*.csv"))) < 2 and hub.poll() is None:
            time.sleep(0.01)
    for process in (hub, *nodes.values()):
        process.kill()
        process.wait()
    unreached = here("collab-pac run --resume r --timeout 1", tmp_path)
    assert (unreached.returncode, saved(tmp_path / "r")["labels"]) == (4, None)
    for name, node in nodes.items():
        serve(name, None, shares[name], node.address, ON_DEMAND.format(name))
    with at_work(people.values()):
        done = here("collab-pac run --resume r --timeout 100", tmp_path)

    result = saved(tmp_path / "r")
    assert (done.returncode, result["certified"]) == (0, True)
    assert result["labels"]["rounds"] <= 10
    for site in result["sites"]:
        asked = people[site["name"]].asked
        line = f"collab-node audit --state {site['name']}-state --json"
        in_ledger = json.loads(here(line, tmp_path).stdout)["labels"]["total"]
        assert len(set(asked)) == len(asked) == site["labels"]["total"] == in_ledger
        assert site["samples"] == site["node_samples"]
    left = "".join(path.read_text() for path in (tmp_path / "r").glob("*.*"))
    assert f"{result['labels']['total']:,} labels" in (tmp_path / "r/report.html").read_text()
    assert not any(f'"{i}"' in left for i in people["a"].asked)


def on_demand(share="rows", epsilon=0.2, **options):
    tables = {"a": frame(8_000, 1), "b": frame(8_000, 2)}
    noise = {name: options.pop(name) for name in ("dp_epsilon", "exact_sums") if name in options}
    sites = simulated(tables, share=share, label_on_demand=True, **noise)
    return learn([site.player for site in sites.values()], epsilon, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"share": "summaries"},
        {"share": "summaries", "exact_sums": True},
        {"share": "trees", "learner": "trees", "exact_sums": True},
        {"mode": "personalized", "learner": "trees"},
        {"epsilon": None, **PER_CLASS},
        {"epsilon": None, "share": "summaries", **PER_CLASS},
        {"subgroup": ["ward"]},
        {"algorithm": "uniform"},
        {"share": "trees", "learner": "trees", "dp_epsilon": 4, "epsilon": 0.25},
        {"best": True, "budget": 2_000},
    ],
    ids=lambda options: " ".join(map(str, options.values())),
)
def test_it_works_with_each_other_feature(options):
    result = on_demand(**options)
    assert result.certified
    assert 0 < result.labels.total <= result.bill.total
    assert result.labels.rounds <= 10
    if "share" in options and "exact_sums" not in options:
        assert not any(site.labels.chosen or site.labels.weighed for site in result.sites)
    assert all(site.bill == site.usage.bill for site in result.sites)


def test_a_weighted_test_is_the_default_and_says_that_its_rate_is_an_estimate():
    result = on_demand(epsilon=0.12)
    for site in result.as_json()["sites"]:
        assert 0 < site["labels"]["in_weighted_test"] < site["targets"][0]["rows"]
        assert site["observed_error"] < site["error_bound"]
    assert "rates are estimates" in " ".join(notes(result))


def test_a_run_that_stops_while_a_weighted_test_waits_bills_the_rows_that_it_touched():
    class Impatient(MemoryNetwork):
        def exchange(self, wave):
            replies = super().exchange(wave)
            if isinstance(getattr(wave[0][1], "query", None), Weigh):
                self.waiting = {site: its for (site, _), its in zip(wave, replies, strict=True)}
                raise WaitingError("Labels are owed.")
            return replies

        def labels_so_far(self):
            return self.waiting

    player = simulated({"a": frame(8_000)}, label_on_demand=True)["a"].player
    result = conduct(settings_for(0.2, 0), Impatient([player]), "run")
    assert result.bill.test > 0
    assert result.bill == player.answer(Usage("run")).bill


def test_a_failed_weighted_tests_labels_train_the_next_model_and_are_billed_once(monkeypatch):
    add, failed = WeightedTest.add, []

    def failing_at_first(test, counts):
        add(test, counts)
        if len(failed) < 2:
            failed.append(test.labels)
            test.passed, test._has_run_out = False, True

    monkeypatch.setattr(WeightedTest, "add", failing_at_first)
    result = on_demand(epsilon=0.12)
    assert [spend.claim for spend in result.spends] == ["together", "together"]
    assert sum(charge.rows for charge in result.charges) == result.bill.total
    for site in result.sites:
        assert site.bill == site.usage.bill
        assert site.bill.test == site.finding.seen.rows
        assert site.labels.chosen > min(failed)


@pytest.mark.parametrize(
    "options", [{"share": "summaries"}, {"share": "counts", "exact_sums": True}]
)
def test_a_site_with_noise_or_only_counts_refuses_a_weighted_test(options):
    player = simulated({"a": frame(500)}, label_on_demand=True, **options)["a"].player
    with pytest.raises(RefusalError, match="lets no model choose"):
        player.answer(weighing(player.description))


def test_a_draft_is_refused_a_weighted_test():
    player = simulated({"a": frame(500)}, label_on_demand=True)["a"].player
    as_drafted = player.answer(Select("run", Scope(Use.DRAFT)))
    with pytest.raises(RefusalError, match="A draft certifies nothing"):
        player.answer(weighing(as_drafted))
    assert player.answer(Usage("run")).bill.total == 0


def test_a_replay_with_other_chances_is_not_taken_for_the_same_weighted_test(tmp_path):
    site = simulated({"a": frame(500)}, label_on_demand=True)["a"].player.description
    header = {"run_id": "run", "settings": {"algorithm": ""}, "connection": {}, "trained_in": None}
    journal = Journal.create(tmp_path, header)
    journal.recognise([site], lambda: [site])

    def send(journal, chance):
        journal.before_sending([("a", weighing(site, chance))], 1, (), Counter())

    send(journal, 0.5)
    send(Journal.open(tmp_path), 0.5)
    with pytest.raises(DivergedError):
        send(Journal.open(tmp_path), 0.25)


@pytest.mark.parametrize("budget", [None, 4_000])
def test_impossible_rows_leave_the_best_model_its_test_share(monkeypatch, budget):
    def enter(book, row, label):
        LabelBook.enter(book, row, label if row % 10 > 2 else None)

    monkeypatch.setattr(HiddenLabels, "enter", enter)
    result = on_demand(epsilon=None, best=True, learner="linear", budget=budget)
    assert result.labels.total <= (budget or 16_000)
    for site in result.sites:
        assert site.bill.total == pytest.approx(0.7 * site.labels.asked, rel=0.02)
        assert site.bill.test == pytest.approx(0.2 * site.bill.total, rel=0.05)


def test_the_budget_caps_labels_and_not_the_rows_that_were_looked_at():
    result = on_demand(epsilon=0.03, budget=1_500)
    assert result.labels.total <= 1_500 < result.bill.total


def test_simulate_and_compare_count_labels(tmp_path):
    task = "--synthetic shifted --players 3 --dimension 12 --epsilon 0.05 --label-on-demand"
    done = here(f"collab-pac simulate {task} --transport memory --seed 1 --out r", tmp_path)
    result = saved(tmp_path / "r")
    assert f"asked for {result['labels']['total']:,} labels" in done.stdout
    assert "calibrated" in done.stdout + done.stderr
    compared = here(
        f"collab-pac compare {task} --seeds 1 --jobs 1 --algorithm adaptive --out c", tmp_path
    )
    assert (compared.returncode, "labels" in compared.stdout) == (0, True)
