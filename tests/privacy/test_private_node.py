"""A served node's privacy budget, over the life of its ledger."""

import gzip
import shutil
from itertools import count

import numpy as np
import polars as pl
import pytest

from collab_core.base.errors import PeerError
from collab_core.protocol.usage import Finish
from tests.network.test_outages import crash, crash_before_wave
from tests.privacy.served import ILL, Exports, audit, in_ledger
from tests.support import ROOT, frame, here, saved

RUN = "collab-pac run --epsilon 0.25 --seed 1"
ONLY_SINCE = "the promise covers only what left with it"


@pytest.fixture
def exports(serve, tmp_path):
    return Exports(serve, tmp_path)


@pytest.mark.slow
def test_the_budget_survives_a_kill_and_a_resumed_run_spends_nothing_twice(
    serve, tmp_path, monkeypatch
):
    node = serve("a", frame(12_000), "trees", options="--dp-epsilon 4")
    waves = count()
    crash_before_wave(monkeypatch, lambda *_: next(waves) == 10)
    crash(f"{RUN} --node {node.address} --out run", tmp_path)
    before = audit(tmp_path)["privacy"]
    node.kill()
    node.wait()

    node = serve("a", share="trees")  # the budget is not given again
    done = here(f"collab-pac run --resume run --node {node.address}", tmp_path)
    assert (done.returncode, "replay differs" in done.stderr) == (0, False)
    (site,), after = saved(tmp_path / "run")["sites"], audit(tmp_path)["privacy"]
    assert site["samples"] == site["node_samples"]
    assert (site["privacy"]["dp_epsilon"], site["privacy"]["dp_delta"]) == (4, 1e-6)
    assert 0 < before["spent"] <= after["spent"] == pytest.approx(site["privacy"]["spent"])
    assert after["share_left"] >= 0.75
    assert "dp-epsilon 4" in (tmp_path / "run/report.html").read_text()
    line = f"collab-pac certify run --epsilon 0.3 --node {node.address}"
    assert here(line, tmp_path).returncode == 0


def test_a_reply_is_repeated_until_its_run_is_finished_and_audit_counts_it_once(exports, tmp_path):
    with exports.serving(frame(200)) as node:
        rho = node.site.privacy.rho
        scale = (1 / (2 * 0.3 * rho)) ** 0.5
        assert len({node.mistakes(ILL, 100, scale, "first") for _ in range(8)}) == 1
        assert in_ledger(tmp_path, "a", "SELECT count(reply) FROM requests") == [(1,)]
        node.network.exchange([("a", Finish("first"))])
        assert in_ledger(tmp_path, "a", "SELECT count(reply) FROM requests") == [(0,)]
        with pytest.raises(PeerError, match="is finished"):
            node.mistakes(ILL, 100, scale, "first")
        with pytest.raises(PeerError, match="only with noise"):
            node.mistakes(ILL, 100, 0)
        text = here("collab-node audit --state a-state", tmp_path).stdout
        assert "the layout was fixed" in text
        assert "of dp-epsilon 8.\nAll rows have at least 69% of their budget left." in text
        node.spend(50, 0.68)
    assert "differentially private for each row or person, at dp-epsilon 8" in node.said
    whole, first = (audit(tmp_path, options=given)["privacy"] for given in ("", "--run first"))
    assert first["spent"] < 5 < 7.8 < whole["spent"] < 8
    assert first["spent_rows"] == whole["spent_rows"] == 50
    assert "50 rows are spent" in here("collab-node audit --state a-state", tmp_path).stdout


@pytest.mark.slow
def test_a_finished_run_stays_finished_and_charged_after_a_restart(exports, tmp_path):
    with exports.serving(frame(4_000)) as node:
        here(f"{RUN} --node {node.address} --out run", tmp_path)
        left = node.site.privacy.rho_left
    with exports.serving() as node:
        assert node.site.privacy.rho_left == pytest.approx(left)
        with pytest.raises(PeerError, match="is finished"):
            node.mistakes(ILL, 100, 50, saved(tmp_path / "run")["run_id"])


@pytest.mark.slow
def test_no_seed_fixes_the_noise_of_a_real_node(exports, tmp_path, tmp_path_factory, monkeypatch):
    with exports.serving(frame(4_000)):
        shutil.copytree(tmp_path / "a-state", tmp_path / "unused")
    replies = []
    for out in ("one", "other"):  # with the same ledger, and so the same secret seed
        shutil.rmtree(tmp_path / "a-state")
        shutil.copytree(tmp_path / "unused", tmp_path / "a-state")
        monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))  # as on a new machine
        with exports.serving(share="summaries") as node:
            replies.append(node.mistakes(ILL, 100, 1e9, "run"))
            here(f"{RUN} --node {node.address} --out {out}", tmp_path)
    assert replies[0] != replies[1]
    assert saved(tmp_path / "one")["model_sha256"] != saved(tmp_path / "other")["model_sha256"]


def test_too_little_budget_is_refused_before_any_row_is_touched(exports, tmp_path):
    with exports.serving(frame(1_000)) as node:
        small = here(f"{RUN} --node {node.address} --spend 0.001", tmp_path)
        assert (small.returncode, "Give --spend" in small.stderr) == (2, True), small.stderr
        with pytest.raises(PeerError, match="past dp-epsilon 8"):
            node.spend(1_000, 1.01)
        assert audit(tmp_path)["samples"]["total"] == 0
        node.spend(1_000)
        used_up = here(f"{RUN} --node {node.address}", tmp_path)
    assert (used_up.returncode, "is used up" in used_up.stderr) == (2, True), used_up.stderr
    assert (audit(tmp_path)["queries"], [*tmp_path.glob("runs/*")]) == (1, [])


@pytest.mark.slow
def test_a_ledger_that_answered_without_noise_goes_on_with_it_and_says_so(exports, tmp_path):
    with exports.serving(frame(4_000), "--exact-sums") as node:
        node.mistakes(ILL, 100, 0, "exact")
    assert "work out people's labels" in node.said
    with exports.serving() as node:
        with pytest.raises(PeerError):
            node.mistakes(ILL, 100, 0, "exact")
        done = here(f"{RUN} --node {node.address} --out run", tmp_path)
    assert done.returncode == 0, done.stderr
    assert not saved(tmp_path / "run")["sites"][0]["privacy"]["covers_whole_ledger"]
    told = here("collab-node audit --state a-state", tmp_path).stdout
    report = (tmp_path / "run/report.html").read_text()
    for text in (node.said, told, done.stdout + done.stderr, report):
        assert ONLY_SINCE in " ".join(text.split())
    with exports.serving(options="--exact-sums") as node:
        assert node.site.privacy is None
    assert "Its promise ends" in node.said


@pytest.mark.slow
def test_a_ledger_of_0_4_with_noise_trains_again_on_its_unspent_rows(exports, tmp_path):
    stored = ROOT / "tests/stored/release-0.4.0"
    (tmp_path / "a-state").mkdir()
    ledger = gzip.decompress((stored / "noise/ledger.sqlite.gz").read_bytes())
    (tmp_path / "a-state/ledger.sqlite").write_bytes(ledger)
    shutil.copy(stored / "codebook.toml", tmp_path)
    with exports.serving((stored / "north.csv").read_bytes(), "--codebook codebook.toml") as node:
        privacy = node.site.privacy
        done = here(f"{RUN} --node {node.address} --learner linear --out run", tmp_path)
    assert (privacy.dp_epsilon, privacy.spent_rows, privacy.partial) == (3, 490, False)
    assert done.returncode in (0, 3), done.stderr
    samples, after = saved(tmp_path / "run")["samples"], audit(tmp_path)
    assert samples["train"] > 0
    assert after["samples"]["total"] == 490 + samples["total"]
    assert after["privacy"]["spent"] <= 3


@pytest.mark.slow
def test_after_five_runs_for_the_best_trees_a_ledger_is_smaller_than_its_table(exports, tmp_path):
    rng = np.random.default_rng(0)
    extra = {f"x{i}": rng.integers(0, 2_000, 16_000) for i in range(7)}
    with exports.serving(frame(16_000).hstack(pl.DataFrame(extra))) as node:
        for _ in range(5):
            done = here(f"collab-pac run --node {node.address} --best --draft", tmp_path)
            assert done.returncode == 0, done.stderr
        size = sum(path.stat().st_size for path in (tmp_path / "a-state").iterdir())
    assert size < (tmp_path / "a.csv").stat().st_size


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--share trees", "Give --state"),
        ("--share rows --dp-epsilon 1", "cannot go with --share rows"),
        ("--share trees --dp-epsilon 1 --exact-sums", "cannot go with --exact-sums"),
        ("--share trees --dp-epsilon 0", "Give 0.01 to 100"),
        ("--share trees --state s --exact-sums --renew-layout", "is for a node with noise"),
    ],
)
def test_options_that_do_not_fit_are_explained(tmp_path, options, complaint):
    done = here(f"collab-node serve a.csv --label label {options}", tmp_path)
    assert (done.returncode, complaint in done.stderr) == (2, True), done.stderr


@pytest.mark.slow
def test_a_simulation_is_the_same_over_grpc_and_says_that_it_is_no_private_release(tmp_path):
    frame(6_000).write_csv(tmp_path / "a.csv")
    line = "collab-pac simulate a.csv --label label --share trees --epsilon 0.3 --seed 1"
    for transport in ("grpc", "memory"):
        done = here(f"{line} --transport {transport} --out {transport}", tmp_path)
        assert "no private release" in " ".join((done.stdout + done.stderr).split())
    assert saved(tmp_path / "grpc")["model_sha256"] == saved(tmp_path / "memory")["model_sha256"]


@pytest.mark.slow
def test_a_budget_cannot_be_lowered_below_what_is_spent(exports):
    with exports.serving(frame(200)) as node:
        node.spend(200, 0.25)
    assert "Give --dp-epsilon 3.65 or more" in exports.refusal(options="--dp-epsilon 2")
    with exports.serving(options="--dp-epsilon 3.65") as node:
        assert node.site.privacy.spent_rows == 200
