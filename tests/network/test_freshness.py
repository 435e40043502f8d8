"""Ordinary steps that once put a model's training rows into its test."""

import shutil

import polars as pl
import pytest

from tests.support import command, frame, here, saved

TABLE = frame(3_000).with_columns(
    smoker=pl.when(pl.col("dose") > 0.5).then(pl.lit("t")).otherwise(pl.lit("f"))
)
TARGET = "--epsilon 0.2"


@pytest.fixture
def study(serve, tmp_path):
    class Study:
        node, runs = None, 0

        def serve(self, table=None, share="rows", options=""):
            self.stop()
            self.node = serve("a", table, share, options=options)

        def stop(self):
            """Gives what the node told its owner."""
            if self.node is None:
                return ""
            node, self.node = self.node, None
            node.terminate()
            return node.communicate()[1]

        def do(self, line):
            self.runs += 1
            out = "first" if self.runs == 1 else f"run-{self.runs}"
            done = here(f"collab-pac {line} --node {self.node.address} --out {out}", tmp_path)
            return done, saved(tmp_path / out) if (tmp_path / out).exists() else None

        def train(self, options=""):
            return self.do(f"run {TARGET} --learner linear --seed 1 {options}")

        def untouched(self):
            return self.do(f"certify first {TARGET}")[1]["sites"][0]["rows"]

        def restore(self):
            self.stop()
            shutil.rmtree(tmp_path / "a-state")
            shutil.copytree(tmp_path / "backup", tmp_path / "a-state")

    return Study()


def test_a_node_needs_a_state(tmp_path):
    TABLE.write_csv(tmp_path / "t.csv")
    done = here("collab-node serve t.csv --label label --share rows", tmp_path)
    assert (done.returncode, "Give --state" in done.stderr) == (2, True)


def test_a_simulated_model_has_seen_its_tables(study, tmp_path):
    study.serve(TABLE)
    here("collab-pac simulate a.csv --label label --best --transport memory --out sim", tmp_path)
    done, result = study.do(f"certify sim {TARGET}")
    assert (done.returncode, result, "--unseen" in done.stderr) == (2, None, True)
    assert "0 touched" in here("collab-node audit --state a-state", tmp_path).stdout


def test_a_new_ledger_cannot_tell_until_that_is_declared(study, tmp_path):
    study.serve(TABLE)
    study.train()
    study.stop()
    shutil.rmtree(tmp_path / "a-state")
    study.serve()
    assert "the --state that it had then" in study.do(f"certify first {TARGET}")[0].stderr
    done, result = study.do(f"certify first {TARGET} --unseen")
    assert (result["certified"], result["unseen"], result["freshness"]) == (True, True, "assumed")
    assert "as --unseen declares" in done.stdout


@pytest.mark.parametrize("how", ["backup", "a plain copy"])
def test_a_restored_ledger_takes_the_safe_side(study, tmp_path, how):
    study.serve(TABLE, options="--max-released 1000 --max-queries 500")
    study.train()
    if how == "backup":
        here("collab-node backup --state a-state --out backup", tmp_path)
    else:
        shutil.copytree(tmp_path / "a-state", tmp_path / "backup")
    study.train("--fresh")
    study.restore()
    study.serve()
    _, result = study.do(f"certify first {TARGET}")
    assert result is None or (result["certified"], result["sites"][0]["rows"]) == (False, 0)
    done, result = study.train()
    assert (done.returncode != 0, result and result["samples"]["total"]) in [
        (True, None),
        (True, 0),
    ]
    assert "collab-node vouch" in study.stop()
    assert "does not know" in here("collab-node vouch --state a-state", tmp_path).stderr
    assert "and written off" in here("collab-node audit --state a-state", tmp_path).stdout


def test_a_second_plain_copy_is_noticed_after_an_older_one(study, tmp_path):
    study.serve(TABLE)
    for copy in ("backup", "newer", None):
        study.train("--fresh")
        if copy:
            shutil.copytree(tmp_path / "a-state", tmp_path / copy)
    for _ in range(2):
        study.restore()
        study.serve()
        assert study.untouched() == 0
        shutil.rmtree(tmp_path / "backup")
        shutil.copytree(tmp_path / "newer", tmp_path / "backup")


def test_a_restored_ledger_gives_no_privacy_back_and_only_declared_people_any(study, tmp_path):
    study.serve(TABLE, "summaries")
    here("collab-node backup --state a-state --out backup", tmp_path)
    assert study.train()[1]["certified"]
    study.restore()
    longer = pl.concat([TABLE, frame(3_000, 1).with_columns(smoker=pl.lit("f"))])
    for table in (TABLE, longer):
        study.serve(table, "summaries")
        assert "restored from a backup" in study.train()[0].stderr
    study.serve(share="summaries", options="--new-people")
    assert study.train()[1]["sites"][0]["rows"] == 2_400


@pytest.mark.parametrize("starts_first", [False, True])
def test_an_owner_can_vouch_for_a_backup_and_results_say_so(study, tmp_path, starts_first):
    study.serve(TABLE)
    touched = study.train()[1]["samples"]["total"]
    here("collab-node backup --state a-state --out backup", tmp_path)
    study.restore()
    if starts_first:
        study.serve()
        study.stop()
    for status in (0, 2):
        assert here("collab-node vouch --state a-state", tmp_path).returncode == status
    study.serve()
    done, result = study.do(f"certify first {TARGET}")
    assert (result["certified"], result["sites"][0]["rows"]) == (True, 3_000 - touched)
    assert (result["freshness"], "restored from a backup" in done.stdout) == ("assumed", True)


@pytest.mark.parametrize("truths", [("false", "true"), ("0", "1"), ("No", "Yes")])
def test_truth_values_are_the_same_in_any_spelling(study, tmp_path, truths):
    study.serve(TABLE.with_columns(other=pl.col("smoker")), options="--drop other")
    touched = study.train()[1]["samples"]["total"]
    respelled = TABLE.with_columns(pl.col("smoker").replace(dict(zip("ft", truths, strict=True))))
    study.serve(respelled)
    assert study.train("--fresh")[1]["sites"][0]["rows"] == 2_400 - touched


def test_a_respelled_export_is_the_same_people(study, tmp_path):
    study.serve(TABLE)
    study.train()
    study.stop()
    TABLE.with_columns(pl.format("{} wing", "ward").alias("ward")).write_csv(tmp_path / "a.csv")
    done = command("collab-node serve a.csv --label label --share rows --state a-state", tmp_path)
    assert (done.returncode, "add --new-people" in done.stderr) == (2, True)
    study.serve(TABLE.with_columns(pl.col("ward").replace("east", "eastern")))
    assert study.untouched() == 0


def test_a_ledger_that_touched_copies_knows_the_one_that_is_served(study):
    study.serve(pl.concat([TABLE] * 3), options="--independent-rows")
    study.train()
    study.do("certify first --budget 4000")
    study.serve()
    assert 0 < study.untouched() < 3_000 * (5 / 9) ** 3 * 1.2  # those with no copy touched
