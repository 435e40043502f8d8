"""An earlier release's node with today's coordinator, and the reverse, at each share level."""

import json

import grpc
import polars as pl
import pytest

from collab_core.protocol.queries import Request
from collab_core.protocol.sample import Sample
from collab_core.protocol.sums.derivatives import SumDerivatives
from collab_core.protocol.sums.logistic import unpack
from collab_core.protocol.sums.registry import encode_sum_request
from collab_core.protocol.v1 import node_pb2 as pb
from collab_core.protocol.v1.node_pb2_grpc import NodeStub
from tests.privacy.reconstruction import CLOSE, diagonalised
from tests.privacy.test_floors import numbers, points
from tests.releases.install import RELEASES, install, is_in_history
from tests.statistical.people import month
from tests.support import BIN, CODEBOOK, as_rows, command, connect, frame, here, saved
from tests.tables.messy import messy

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=RELEASES)
def released(request, tmp_path_factory):
    if not is_in_history(request.param):
        pytest.skip(f"this clone's history does not reach {request.param}")
    return install(request.param, tmp_path_factory.mktemp("release"))


@pytest.mark.parametrize("older", ["node", "coordinator"])
def test_they_learn_and_certify_together(released, older, serve, tmp_path):
    nodes, hub = (released, BIN) if older == "node" else (BIN, released)
    addresses = {
        share: serve(share, frame(4_000, seed), share, commands=nodes).address
        for seed, share in enumerate(["rows", "summaries", "counts"])
    }

    def run(line, out, *shares):
        sites = [word for share in shares for word in ("--node", addresses[share])]
        done = command([hub / "collab-pac", *line.split(), *sites, "--out", out], tmp_path)
        assert done.returncode == 0, done.stdout + done.stderr
        result = saved(tmp_path / out)
        for site in result["sites"]:
            assert site["samples"] == site["node_samples"]
            assert bool(site["samples"]["released"]) <= (site["share"] == "rows")
        return result

    trees = run("run --epsilon 0.15 --seed 1", "trees", "rows", "counts")
    sums = run("run --epsilon 0.15 --seed 1", "sums", "summaries", "counts")
    assert (trees["learner"], sums["learner"]) == ("trees", "linear")
    classes = "--positive ill --max-miss-rate 0.25 --max-false-alarm-rate 0.25"
    run(f"run {classes} --seed 1 --mode personalized --learner spline", "all", *addresses)
    run("certify trees --epsilon 0.2", "again", *addresses)

    line = [nodes / "collab-node", "audit", "--state", "summaries-state", "--run", sums["run_id"]]
    audit = json.loads(command([*line, "--json"], tmp_path).stdout)
    assert audit["samples"] == sums["sites"][-1]["samples"]
    assert audit["samples"]["train"] > 0


def untouched(node):
    with connect([node]) as network:
        return network.describe()[0].fresh.rows


@pytest.mark.parametrize("before", ["", "--missing 99"])
def test_its_ledger_knows_every_touched_row_with_or_without_a_codebook(
    released, before, serve, tmp_path
):
    node = serve("a", messy(600), options=before, commands=released)
    with connect([node]) as network:
        (site,) = network.describe()
        (rows,) = network.exchange([("a", Request("run", site.stream_id, range(300), Sample()))])
    touched = set(rows.features.as_numbers(["mark"])[:, 0])
    left = messy(600).filter(pl.col("label") != ".", ~pl.col("mark").is_in(touched))
    check = "collab-node check a.csv --label label --missing pain=99 --write-codebook book.toml"
    assert command(check, tmp_path).returncode == 0
    for options in (before, "--codebook book.toml", "--missing pain=99"):
        node.terminate()
        node.wait()
        node = serve("a", options=options)
        assert len(left) - 10 < untouched(node) <= len(left)  # a last partial block is not served


def test_a_ledger_that_took_look_alikes_for_touched_rows_is_not_trusted(released, serve):
    node = serve("a", month(40_000, 1), commands=released)
    with connect([node]) as network:
        (site,) = network.describe()
        network.exchange([("a", Request("run", site.stream_id, range(40_000), Sample()))])
    counts = []
    for table, commands, options in [
        (month(1_500, 2), released, ""),
        (None, BIN, ""),
        (None, BIN, "--new-people"),
        (month(1_500, 3), BIN, "--new-people"),
    ]:
        node.terminate()
        node.wait()
        counts.append(untouched(node := serve("a", table, options=options, commands=commands)))
    assert 0 < counts[0] < 1_300
    assert counts[1:] == [0, 0, 1_500]


def test_its_sums_give_rows_away_and_a_run_warns_of_that(released, serve, tmp_path):
    table = numbers(2_000, 23)
    node = serve("a", table, "summaries", commands=released)
    queries = [SumDerivatives(point, with_matrix=True) for point in points(as_rows(table), 2)]
    with grpc.insecure_channel(node.address, [("grpc.enable_http_proxy", 0)]) as channel:
        stub, hessians = NodeStub(channel), []
        stream = stub.Describe(pb.DescribeRequest()).stream_id
        for query in queries:
            request = encode_sum_request(Request("run", stream, range(40), query), query)
            for stop in (40, 60):  # with fewer rows, its floors would leave a class out
                request.range.stop = stop
                pieces = stub.Summarize(iter([pb.Piece(data=request.SerializeToString())]))
                reply = pb.Summary.FromString(b"".join(piece.data for piece in pieces))
                hessians.append(unpack(reply.derivatives.hessian, query.point.size))
    guesses = diagonalised(hessians[1] - hessians[0], hessians[3] - hessians[2])
    point = queries[0].point
    inputs = point.scored(point.model.inputs(as_rows(table).features))[0]
    assert sum((abs(inputs - guess).max(axis=1) < CLOSE).any() for guess in guesses) == 20
    assert (
        "rows can be rebuilt"
        in here(f"collab-pac run --epsilon 0.3 --node {node.address}", tmp_path).stderr
    )


def test_its_coordinator_takes_trees_for_summaries_and_is_refused_noise(released, serve, tmp_path):
    (tmp_path / "book.toml").write_text(CODEBOOK)
    exact = serve("a", frame(4_000), "trees")
    private = serve("b", frame(4_000, 1), "trees", options="--codebook book.toml --dp-epsilon 3")
    line = [released / "collab-pac", "run", "--epsilon", 0.2, "--node"]
    assert command([*line, exact.address], tmp_path).returncode == 0
    refused = command([*line, private.address], tmp_path)
    assert (refused.returncode, "certificate would be false" in refused.stderr) == (2, True)
