"""A served node with a privacy budget."""

import json
from itertools import count

import grpc
import pytest

from collab_core.protocol.v1 import node_pb2 as pb
from collab_core.protocol.v1.node_pb2_grpc import NodeStub
from player_node.state.audit import audit
from tests.network.test_outages import crash, crash_before_wave
from tests.support import CODEBOOK, frame, here, saved

RUN = "collab-pac run --epsilon 0.25 --seed 1"
BOOK = "--codebook book.toml"


@pytest.fixture(autouse=True)
def codebook(tmp_path):
    (tmp_path / "book.toml").write_text(CODEBOOK)


@pytest.mark.slow
def test_the_budget_survives_a_kill_and_a_resumed_run_spends_nothing_twice(
    serve, tmp_path, monkeypatch
):
    node = serve("a", frame(12_000), "trees", options=f"{BOOK} --dp-epsilon 4")
    waves = count()
    crash_before_wave(monkeypatch, lambda *_: next(waves) == 30)
    crash(f"{RUN} --node {node.address} --out run", tmp_path)
    before = audit(tmp_path / "a-state", None)["privacy"]
    node.kill()
    node.wait()

    node = serve("a", share="trees", options=BOOK)  # the budget is not given again
    done = here(f"collab-pac run --resume run --node {node.address}", tmp_path)
    assert (done.returncode, "replay differs" in done.stderr) == (0, False)
    (site,) = saved(tmp_path / "run")["sites"]
    assert site["privacy"] == {"dp_epsilon": 4, "dp_delta": 1e-6}
    assert site["samples"] == site["node_samples"]
    after = json.loads(here("collab-node audit --state a-state --json", tmp_path).stdout)["privacy"]
    assert 0 < before["spent"] < 3.9 < after["spent"] <= after["dp_epsilon"] == 4
    assert "Differential privacy for each row" in (tmp_path / "run/report.html").read_text()

    assert (
        here(f"collab-pac certify run --epsilon 0.3 --node {node.address}", tmp_path).returncode
        == 0
    )
    with (
        grpc.insecure_channel(node.address, [("grpc.enable_http_proxy", 0)]) as channel,
        pytest.raises(grpc.RpcError, match="certificate would be false"),
    ):
        NodeStub(channel).Describe(pb.DescribeRequest(), timeout=10)  # as 0.3 asks


def test_it_needs_a_codebook_a_share_level_that_can_hide_and_an_unused_ledger(serve, tmp_path):
    node = serve("a", frame(500), "summaries")
    here(f"{RUN} --node {node.address}", tmp_path)
    node.terminate()
    node.wait()
    for options, complaint in [
        ("--share trees --state new", "needs a --codebook"),
        (f"--share rows --state new {BOOK}", "cannot go with --share rows"),
        (f"--share trees --state a-state {BOOK}", "answered without noise"),
    ]:
        done = here(f"collab-node serve a.csv --label label --dp-epsilon 1 {options}", tmp_path)
        assert (done.returncode, complaint in done.stderr) == (2, True), done.stderr


@pytest.mark.slow
def test_a_simulation_is_the_same_over_grpc_and_says_that_it_drafted_a_codebook(tmp_path):
    frame(6_000).write_csv(tmp_path / "a.csv")
    line = "collab-pac simulate a.csv --label label --share trees --dp-epsilon 8"
    line += " --epsilon 0.3 --seed 1"
    for transport in ("grpc", "memory"):
        assert (
            "not private"
            in here(f"{line} --transport {transport} --out {transport}", tmp_path).stdout
        )
    assert saved(tmp_path / "grpc")["model_sha256"] == saved(tmp_path / "memory")["model_sha256"]
    assert "not private" not in here(f"{line} {BOOK} --transport memory", tmp_path).stdout
