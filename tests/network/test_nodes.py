"""The coordinator against `collab-node serve` processes."""

import asyncio
import json
import os
import random
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest

from collab_core.base.errors import PeerError
from collab_core.learners.registry import LearnerName
from collab_core.models.encoder import Encoder, NumberInput
from collab_core.models.model import Model
from collab_core.models.rules import Trees
from collab_core.outcomes.classes import Classes
from collab_core.protocol.model_codec import encode_model
from collab_core.protocol.policy import MAX_MESSAGE_BYTES
from collab_core.protocol.queries import Request
from collab_core.protocol.sample import Sample
from collab_core.protocol.statistics.mistakes import Mistakes
from collab_core.protocol.sums import Sum
from collab_core.protocol.usage import Action, Usage
from collab_core.run.listener import Listener
from coordinator.network.client import NodeClient
from coordinator.network.over_grpc import GrpcNetwork
from coordinator.options.connection import Connection
from coordinator.options.settings import Settings
from coordinator.study.conduct import conduct
from tests.support import by_name, command, connect, frame, free_address, here, saved

SETTINGS = Settings(epsilon=0.15, seed=1, learner=LearnerName.LINEAR)
# A node's shuffle is secret and random, so these tables leave no doubt about the outcome.
EASY = {"size": 20_000, "noise": 0}


def once_in_round(number, action):
    pending = [action]

    def observe(progress):
        if progress.round == number and pending:
            pending.pop()()

    return observe


def test_the_bill_equals_each_nodes_own_audit(serve, tmp_path):
    shares = {"a": "rows", "b": "rows", "c": "counts"}
    nodes = [serve(n, frame(seed=ord(n), **EASY), share) for n, share in shares.items()]
    line = "collab-pac run --epsilon 0.15 --learner linear --seed 1"
    line += "".join(f" --node {node.address}" for node in nodes)
    # If loopback calls went to the proxy, nothing would answer them.
    proxies = dict.fromkeys(["grpc_proxy", "https_proxy", "http_proxy"], "http://127.0.0.1:9")
    first = command(f"{line} --out first", tmp_path, env=os.environ | proxies)
    second = here(f"{line} --out second", tmp_path)
    assert (first.returncode, second.returncode) == (0, 0)

    for folder, earlier in [("first", 0), ("second", 1)]:
        result = saved(tmp_path / folder)
        for site in result["sites"]:
            audit = (
                f"collab-node audit --state {site['name']}-state --run {result['run_id']} --json"
            )
            assert json.loads(here(audit, tmp_path).stdout)["samples"] == site["samples"]
            assert (site["earlier_runs"], result["earlier_tests"]) == (0, earlier)
        assert result["sites"][2]["samples"]["released"] == 0
    assert "Over all of them and this one, the confidence is 90%" in second.stdout
    assert "0 released" in here("collab-node audit --state c-state", tmp_path).stdout

    twice = here(f"{line} --node {nodes[0].address}", tmp_path)
    assert (twice.returncode, "More than one node is named 'a'" in twice.stderr) == (2, True)
    for node in nodes:
        node.terminate()
        assert node.wait(20) == 0


@pytest.mark.slow
def test_restarts_and_slow_replies_change_neither_model_nor_bill(serve, monkeypatch):
    nodes = [serve(name, frame(seed=ord(name), **EASY)) for name in "ab"]
    with connect([serve(n, options=serve.twin(n, f"{n}-twin")) for n in "ab"]) as network:
        calm = conduct(SETTINGS, network, "calm")

    restarted = []

    def restart_in_mid_test(progress):
        if progress.activity == "certifying" and progress.bills["a"].test and not restarted:
            nodes[0].kill()
            nodes[0].wait()
            restarted.append(serve("a", listen=nodes[0].address))

    ask, delays = NodeClient.ask, random.Random(0)

    async def ask_slowly(self, query):
        await asyncio.sleep(delays.random() / 50)
        return await ask(self, query)

    monkeypatch.setattr(NodeClient, "ask", ask_slowly)
    with connect(nodes) as network:
        rough = conduct(SETTINGS, network, "rough", Listener(restart_in_mid_test))
    assert restarted
    assert rough.predictor.sha256 == calm.predictor.sha256
    assert [s.usage.bill for s in rough.sites] == [s.bill for s in calm.sites]


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.slow
def test_a_node_that_dies_or_freezes_is_named(serve, fault):
    nodes = [serve(name, frame(seed=ord(name), **EASY)) for name in "ab"]
    with connect(nodes, timeout=2) as network:
        observe = once_in_round(1, lambda: nodes[1].send_signal(fault))
        result = conduct(SETTINGS, network, "run", Listener(observe))
    assert result.exit_status == 4
    assert [site.status for site in result.sites] == ["not_certified", "unreachable"]
    assert f"b ({nodes[1].address})" in str(result.failure)
    assert by_name(result)["a"].error_bound is None


def test_an_address_where_nothing_answers_exits_4(tmp_path):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        done = here(f"collab-pac run --node {address} --epsilon 0.1 --timeout 1", tmp_path)
    assert done.returncode == 4
    assert f"No answer within 1 s from {address}" in done.stderr


@pytest.mark.parametrize("dials", [False, True])
@pytest.mark.slow
def test_a_sample_and_a_model_each_over_the_message_limit(serve, dials):
    size, leaves = 200_000, 400_000
    none = np.zeros(leaves, dtype=np.int32)
    rule = Trees(np.zeros(1), none[:1], none, none - 1, np.ones(leaves), none, none, none > 0)
    model = Model(Classes(("ill",)), Encoder((NumberInput("age"),)), rule)
    hub = free_address()
    caps = f"--max-message-bytes 500000 --max-released {size} --independent-rows --reserve 0"
    node = serve("a", frame(size + 10), options=caps + f" --connect {hub}" * dials)
    given = {"listen": hub, "expect": ["a"]} if dials else {"node": [node.address]}
    with GrpcNetwork(Connection.from_options(given)) as network:
        (site,) = network.describe()
        request = ("run", site.stream_id, range(size))
        (rows,) = network.exchange([("a", Request(*request, Sample()))])
        with pytest.raises(PeerError, match="has 0 left"):
            network.exchange([("a", Request("run", site.stream_id, range(size + 10), Sample()))])
        (cells,) = network.exchange([("a", Request(*request, Sum(Mistakes(model), Action.SCORE)))])
    assert min(rows.payload_bytes, encode_model(model).ByteSize()) > MAX_MESSAGE_BYTES
    assert cells.tolist() == [rows.labels.texts().count("well")]


@pytest.mark.slow
def test_a_port_in_use_is_explained_and_the_first_node_keeps_serving(serve, tmp_path):
    node = serve("a", frame(50))
    listen = node.address.replace("127.0.0.1", "localhost")
    second = f"collab-node serve a.csv --label label --share rows --state other --listen {listen}"
    done = command(second, tmp_path)
    assert (done.returncode, "port is in use" in done.stderr) == (2, True)
    with connect([node]) as network:
        assert network.describe()[0].name == "a"


def test_a_node_loads_no_learning_or_table_library():
    modules = "player_node.cli.main, player_node.cli.serve, player_node.serving.host"
    code = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "grpc" in loaded
    assert not {"sklearn", "scipy", "matplotlib", "polars"} & set(loaded)


@pytest.mark.slow
def test_a_node_that_leaves_after_its_last_test_does_not_void_the_result(serve):
    node, warnings = serve("a", frame(**EASY)), []
    with connect([node], timeout=2) as network:
        exchange = network.exchange

        def leave_before_counting(wave):
            if any(isinstance(query, Usage) for _, query in wave):
                node.kill()
                node.wait()
            return exchange(wave)

        network.exchange = leave_before_counting
        result = conduct(SETTINGS, network, "run", Listener(warn=warnings.append))
    assert result.certified
    assert result.as_json()["freshness"] == "assumed"
    assert node.address in warnings[0]
