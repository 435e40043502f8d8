"""What a node makes of the files that people fill in."""

import time
from contextlib import contextmanager

import numpy as np
import polars as pl
import pytest

from collab_core.base.errors import InputError, RefusalError
from collab_core.learners.logistic.linear import fit_linear
from collab_core.models.encoder import Encoder, NumberInput
from collab_core.models.model import Model
from collab_core.models.rules import Linear
from collab_core.outcomes.classes import Classes
from collab_core.protocol.labels import AskLabels
from collab_core.protocol.policy import Policy, ShareLevel
from collab_core.protocol.queries import Request
from collab_core.protocol.sample import Sample
from collab_core.protocol.statistics.mistakes import Mistakes
from collab_core.protocol.sums import Sum
from collab_core.protocol.usage import Action, Usage
from collab_core.protocol.weighing import Weigh
from collab_core.site.player import Player
from collab_core.tables.options import ReadOptions
from player_node.state.audit import audit
from player_node.state.loader import Fixing, load_table
from player_node.state.store import state_to_serve
from tests.labels.labellers import BOOK, SAVES, ids_in, plain, unlabelled, with_ids
from tests.support import here, stream_for, take_up

TABLE = with_ids(300)
TRUTH = dict(zip(TABLE["id"], TABLE["label"], strict=True))
OTHER = {"ill": "well", "well": "ill"}


class Site:
    def __init__(self, folder, adopted, said):
        self.folder, self.said, self._worklists = folder / "labels", said, adopted.labels
        policy = Policy(ShareLevel.ROWS)
        self.player = Player("a", adopted.stream, policy, adopted.ledger, labels=adopted.labels)

    def request(self, query, rows, run="run"):
        return self.player.answer(Request(run, stream_for(self.player, run), rows, query))

    def ask(self, run="run"):
        for _ in range(2):  # a file is read once it has stopped changing
            self._worklists.look()
        return self.request(AskLabels(20), range(20), run)

    def worklist(self, number=1):
        path = self.folder / f"batch-{number:03}.csv"
        return path, [(i, TRUTH[i]) for i in ids_in(path)]

    def labels(self):
        """By id, which is found from the doses."""
        rows = self.request(Sample(), range(20))
        by_cells = {(age, dose): i for i, age, dose in TABLE["id", "age", "dose"].iter_rows()}
        ids = [by_cells[*cells] for cells in rows.features.as_numbers(["age", "dose"]).tolist()]
        return dict(zip(ids, rows.labels.texts(), strict=True))


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    unlabelled(TABLE).write_csv(folder / "a.csv")
    (folder / "book.toml").write_text(BOOK)
    options = ReadOptions.from_options({"codebook": folder / "book.toml", "id_column": "id"})
    return lambda state: load_table(str(folder / "a.csv"), "label", options, state, on_demand=True)


@pytest.fixture
def started(loaded, tmp_path):
    @contextmanager
    def start():
        with state_to_serve(tmp_path / "state") as state:
            said, table = [], loaded(tmp_path / "state")
            adopted = take_up(
                state, table, Policy(ShareLevel.ROWS), worklist=tmp_path / "labels", say=said.append
            )
            yield Site(tmp_path, adopted, said)

    return start


@pytest.fixture
def site(started):
    with started() as site:
        assert site.ask().owed == 20
        yield site


@pytest.mark.parametrize("save", SAVES)
def test_a_half_filled_file_is_progress_and_a_full_one_serves_the_run(site, save):
    path, answers = site.worklist()
    assert path.read_text().splitlines() == ["id,label", *(f"{i}," for i, _ in answers)]
    save(path, answers[:12] + [(i, "") for i, _ in answers[12:]])
    assert site.ask().owed == 8
    save(path, answers)
    assert (site.ask().owed, site.labels()) == (0, dict(answers))


def test_a_weighted_test_keeps_its_coins_through_a_restart(started, tmp_path):
    by_dose = Model(
        Classes(("ill", "well")), Encoder((NumberInput("dose", 0.0),)), Linear.of(np.ones(1), 0.0)
    )
    query = Weigh(by_dose, np.array([0.5]), np.array([0.8, 0.2]), 100, 50)
    with started() as site:
        owed = site.request(query, range(100)).owed
        path, answers = site.worklist()
    plain(path, [(answers[1][0], OTHER[answers[1][1]])])  # a slip, which is mended in time
    with started() as site:
        assert site.request(query, range(100)).owed == owed - 1
    plain(path, [(answers[0][0], "?"), *answers[1:]])
    for _ in range(2):
        with started() as site:
            progress = site.request(query, range(100))
            assert site.player.description.stock.untouched == len(TABLE) - 100
        counts = query.counts_in(progress)
        assert (progress.owed, progress.asked, progress.rounds) == (0, owed, 1)
        assert counts.sum(axis=(1, 2)).tolist() == [50, 50]
        rows = TABLE.filter(TABLE["id"].is_in([i for i, _ in answers[1:]]))
        wrong = ((rows["dose"].fill_null(0) > 0) != (rows["label"] == "well")).sum()
        assert counts.sum(axis=(0, 1)).tolist() == [100 - owed, 1, owed - 1 - wrong, wrong]
    report = audit(tmp_path / "state", "run")
    assert (report["samples"]["test"], report["queries"]) == (100, 1)
    assert not audit(tmp_path / "state", None)["changed_labels"]
    plain(path, [(answers[1][0], OTHER[answers[1][1]])])
    with started():
        assert len(audit(tmp_path / "state", None)["changed_labels"]) == 1


def test_mistakes_are_told_by_line_and_nothing_typed_is_overwritten(site):
    path, answers = site.worklist()
    twice = (answers[5][0], OTHER[answers[5][1]])
    plain(path, [(answers[0][0], "il"), ("99999", "ill"), *answers[2:], twice])
    typed = path.read_bytes()
    assert site.ask().owed == 3
    typo, unknown, torn = (site.folder / "problems.txt").read_text().splitlines()
    assert "line 2: 'il' is no class" in typo
    assert "line 3: no worklist has asked about the id '99999'" in unknown
    assert "line 22" in torn
    assert "line 7" in torn
    assert (path.read_bytes(), typo in site.said) == (typed, True)
    plain(path, answers)
    assert site.ask().owed == 0
    assert not (site.folder / "problems.txt").exists()


def test_an_impossible_row_is_replaced_and_counted(site):
    path, answers = site.worklist()
    plain(path, [(answers[0][0], "?"), *answers[1:]])
    assert site.ask().owed == 1
    plain(*site.worklist(2))
    assert (site.ask().impossible, site.ask().ready) == (1, 20)
    assert site.labels().items() > set(answers[1:])
    assert answers[0][0] not in site.labels()


def test_labels_outlive_their_files_and_serve_later_runs_for_free(started, tmp_path):
    with started() as site:
        site.ask()
        path, answers = site.worklist()
        plain(path, answers[:15])
        site.ask()
    path.unlink()
    with started() as site:
        assert site.worklist()[1] == answers[15:]
        plain(path, answers[15:])
        assert site.ask().asked == 20
        assert (site.ask("later").asked, site.ask("later").ready) == (0, 20)
    exported = here("collab-node labels --state state", tmp_path).stdout
    assert pl.read_csv(exported.encode(), infer_schema=False)["id", "label"].rows() == answers
    assert audit(tmp_path / "state", None)["labels"] == {"total": 20, "rounds": 1}


def test_changing_a_used_label_is_recorded(site, tmp_path):
    path, answers = site.worklist()
    plain(path, answers)
    site.ask()
    site.labels()
    plain(path, [(answers[0][0], OTHER[answers[0][1]]), *answers[1:]])
    site.ask()
    assert site.player.answer(Usage("run")).changed_labels == 1
    assert [c["id"] for c in audit(tmp_path / "state", None)["changed_labels"]] == [answers[0][0]]


def test_rows_without_labels_are_refused(site):
    with pytest.raises(InputError, match="Ask for the rest first"):
        site.labels()


def test_a_row_that_a_run_has_stepped_over_is_not_put_first_once_it_gets_a_label(started):
    with started() as site:
        site.ask()
        path, answers = site.worklist()
        plain(path, [(answers[0][0], "?"), *answers[1:]])
        site.ask()
        plain(*site.worklist(2))
        assert site.ask().ready == 20
        plain(path, answers)
        assert site.ask("second").impossible == 0
        assert "set its row aside" in "".join(site.said)
        assert site.ask("second").skipped == 1
    with started() as site:
        assert site.ask("third").skipped == 1


def test_a_fresh_test_is_refused_rows_that_another_run_touched_while_it_waited(site):
    def fresh(run, query):
        stream = stream_for(site.player, run)
        return site.player.answer(Request(run, stream, range(20), query))

    fresh("waiting", AskLabels(20))
    plain(*site.worklist())
    site.ask()
    assert [fresh(run, AskLabels(20)).ready for run in ("waiting", "other")] == [20, 20]
    model = fit_linear(fresh("other", Sample()))
    with pytest.raises(RefusalError, match="touched since"):
        fresh("waiting", Sum(Mistakes(model), Action.CERTIFY))


def serve_without_worklist(folder, table, private=False, **declared):
    table.write_csv(folder / "a.csv")
    (folder / "book.toml").write_text(BOOK)
    options = ReadOptions.from_options({"codebook": folder / "book.toml"})
    with state_to_serve(folder / "state") as state:
        path, fixing = str(folder / "a.csv"), Fixing(10) if private else None
        loaded = load_table(path, "label", options, folder / "state", fixing=fixing)
        return take_up(state, loaded, Policy(ShareLevel.ROWS), **declared)


@pytest.mark.parametrize("private", [False, True])
@pytest.mark.parametrize(
    "table",
    [pl.concat([TABLE[:100], unlabelled(TABLE[100:])]), TABLE[:100], TABLE],
    ids=["partly labelled", "only the labelled rows", "completed"],
)
def test_a_ledger_that_has_asked_needs_its_worklists(started, tmp_path, table, private):
    with started() as site:
        site.ask()
    with pytest.raises(InputError, match="Give --worklist again"):
        serve_without_worklist(tmp_path, table, private)


def test_only_other_people_can_be_served_without_worklists(started, tmp_path):
    with started() as site:
        site.ask()
        plain(*site.worklist())
        site.ask()
        site.labels()
    with pytest.raises(InputError, match="Give --worklist again"):
        serve_without_worklist(tmp_path, TABLE, new_people=True)
    time.sleep(1)  # the ledger's times are in seconds
    others = with_ids(200, seed=50)
    assert (
        serve_without_worklist(tmp_path, others, new_people=True).stream.roll.is_served.sum() == 200
    )
    assert serve_without_worklist(tmp_path, others).stream.roll.is_served.sum() == 200


def test_a_site_with_no_labels_can_check_its_table_and_draft_a_codebook(tmp_path):
    unlabelled(TABLE).write_csv(tmp_path / "a.csv")
    line = "collab-node check a.csv --label label --id-column id --write-codebook book.toml"
    assert "--worklist" in here(line, tmp_path).stderr
    assert "300 row(s) have no label yet" in here(f"{line} --worklist labels", tmp_path).stdout
    assert "dose" in (tmp_path / "book.toml").read_text()


def test_a_file_that_the_ledger_does_not_know_gets_one_line(site):
    plain(site.folder / "batch-007.csv", [(f"x{i}", "ill") for i in range(30)])
    site.ask()
    (problem,) = (site.folder / "problems.txt").read_text().splitlines()
    assert "restored" in problem


def test_a_typo_is_no_longer_a_problem_once_another_file_has_the_label(site):
    path, answers = site.worklist()
    plain(path, [(answers[0][0], "il"), *answers[1:]])
    site.ask()
    assert (site.folder / "problems.txt").exists()
    plain(site.folder / "mended.csv", answers)
    site.ask()
    assert not (site.folder / "problems.txt").exists()


def test_two_files_that_disagree_are_told_until_they_agree(site):
    path, answers = site.worklist()
    plain(path, answers)
    site.ask()
    corrected = [(answers[0][0], OTHER[answers[0][1]]), *answers[1:]]
    plain(site.folder / "second-reader.csv", corrected)
    site.ask()
    (problem,) = (site.folder / "problems.txt").read_text().splitlines()
    assert "batch-001.csv, line 2" in problem
    assert f"second-reader.csv has since said {corrected[0][1]}" in problem
    plain(path, corrected)
    site.ask()
    assert not (site.folder / "problems.txt").exists()


@pytest.mark.parametrize("heading", ["", "diagnosis"])
def test_labels_in_the_wrong_column_are_a_problem(site, heading):
    path, answers = site.worklist()
    path.write_text(f"id,label,{heading}\n" + "".join(f"{i},,{label}\n" for i, label in answers))
    assert site.ask().owed == 20
    assert "another holds classes" in (site.folder / "problems.txt").read_text()


def test_a_new_run_points_out_the_few_rows_that_it_needs_of_an_abandoned_list(started):
    with started() as site:
        assert site.request(AskLabels(200), range(200), "abandoned").owed == 200
        assert site.ask().owed == site.ask().owed == 20
        (path,) = site.folder.glob("needed-first-*.csv")
        plain(path, [(i, TRUTH[i]) for i in ids_in(path)])
        assert (len(ids_in(path)), site.ask().ready, site.ask().asked) == (20, 20, 0)
