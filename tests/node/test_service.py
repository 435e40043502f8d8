"""A node over real gRPC, called through the generated stubs as another program would."""

import hashlib

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from collab_core.base.errors import InputError
from collab_core.models.model import Model
from collab_core.protocol.codec import CHUNK_BYTES
from collab_core.protocol.description import REVISION
from collab_core.protocol.model_codec import encode_model
from collab_core.protocol.policy import MAX_MODEL_BYTES
from collab_core.protocol.v1 import node_pb2 as pb
from collab_core.protocol.v1.node_pb2_grpc import NodeStub
from collab_core.transport.channels import Address
from player_node.serving.server import serving
from player_node.serving.service import NodeService
from tests.support import frame, table_player

Code = grpc.StatusCode
MODEL = encode_model(Model.constant("ill")).SerializeToString()
MISTAKES = pb.Blob(data=pb.Statistic(mistakes=pb.Mistakes(classes=["well"])).SerializeToString())
DESCRIBE = pb.DescribeRequest(revision=REVISION)


def error_test(rows, action="score", **model):
    return pb.SumRequest(range=rows, model=pb.Blob(**model), statistic=MISTAKES, action=action)


@pytest.fixture
def player():
    return table_player("north", frame(100))


@pytest.fixture
async def address(player):
    async with serving(NodeService(player), Address("127.0.0.1", 0), None) as bound:
        yield bound


@pytest.fixture
async def channel(address):
    async with grpc.aio.insecure_channel(str(address), [("grpc.enable_http_proxy", 0)]) as channel:
        yield channel
        # Whatever the test sent, the node is still serving.
        assert (await NodeStub(channel).Describe(DESCRIBE, timeout=10)).name == "north"


@pytest.fixture
def stub(channel):
    return NodeStub(channel)


@pytest.fixture
def rows(player):
    stream = player.description.stream_id
    return lambda start, stop: pb.Range(run_id="r", stream_id=stream, start=start, stop=stop)


async def refusal(call):
    with pytest.raises(grpc.aio.AioRpcError) as error:
        await call
    return error.value.code(), error.value.details()


async def test_it_is_healthy_and_describes_itself(channel, stub):
    for service in ("", "collab_pac.v1.Node"):
        request = health_pb2.HealthCheckRequest(service=service)
        health = await health_pb2_grpc.HealthStub(channel).Check(request)
        assert health.status == health_pb2.HealthCheckResponse.SERVING
    site = await stub.Describe(DESCRIBE)
    assert (site.rows, list(site.classes)) == (100, ["ill", "well"])
    assert {c.name: c.kind for c in site.columns}["ward"] == pb.KIND_CATEGORICAL


async def test_it_samples_scores_and_counts(stub, rows):
    (chunk,) = [chunk async for chunk in stub.Sample(pb.SampleRequest(range=rows(0, 20)))]
    assert len(chunk.labels.codes) == 4 * 20
    await stub.Load(iter([pb.Piece(data=MODEL)]))
    request = error_test(rows(20, 50), "certify", sha256=hashlib.sha256(MODEL).digest())
    mistakes, well = np.frombuffer((await stub.Sum(request)).data, "<i8")
    assert 0 < mistakes == well < 30
    usage = await stub.Usage(pb.RunRequest(run_id="r"))
    assert (usage.train, usage.test, usage.released) == (20, 30, 20)
    request.range.start = 10
    assert (await refusal(stub.Sum(request)))[0] is Code.FAILED_PRECONDITION


async def test_bad_requests_get_a_cause_and_a_remedy(channel, stub, rows):
    code, text = await refusal(channel.unary_unary("/collab_pac.v1.Node/Sum")(b"\xff\xff"))
    assert (code, "not a SumRequest" in text) == (Code.INVALID_ARGUMENT, True)
    code, text = await refusal(stub.Sample(pb.SampleRequest(range=rows(0, 2**64 - 1))).read())
    assert (code, "from 0 to 100" in text) == (Code.INVALID_ARGUMENT, True)
    code, text = await refusal(stub.Sample(pb.SampleRequest()).read())
    assert (code, "run id" in text) == (Code.INVALID_ARGUMENT, True)
    code, text = await refusal(stub.Sum(error_test(rows(0, 10), sha256=b"?")))
    assert (code, "again" in text) == (Code.NOT_FOUND, True)
    code, text = await refusal(stub.Sum(error_test(rows(0, 10), data=MODEL[:-3])))
    assert (code, "malformed" in text) == (Code.INVALID_ARGUMENT, True)


@pytest.mark.parametrize(("revision", "behind"), [(0, "coordinator"), (REVISION + 1, "node")])
async def test_another_revision_is_told_which_side_is_behind(stub, revision, behind):
    _, text = await refusal(stub.Describe(pb.DescribeRequest(revision=revision)))
    assert f"Upgrade collab-pac at the {behind}" in text


async def test_oversized_messages_and_models_are_refused(stub):
    code, _ = await refusal(stub.Sum(error_test(None, data=bytes(5 * 2**20))))
    assert code is Code.RESOURCE_EXHAUSTED
    chunks = [pb.Piece(data=bytes(CHUNK_BYTES))] * (MAX_MODEL_BYTES // CHUNK_BYTES + 1)
    code, text = await refusal(stub.Load(iter(chunks)))
    assert (code, "64 MiB" in text) == (Code.RESOURCE_EXHAUSTED, True)


async def test_an_unexpected_failure_sends_no_detail_off_site(player, stub, rows, monkeypatch):
    def fail(*_):
        raise ValueError("a cell's value")

    monkeypatch.setattr(player, "answer", fail)
    code, text = await refusal(stub.Sample(pb.SampleRequest(range=rows(0, 10))).read())
    assert (code, "cell" in text) == (Code.INTERNAL, False)


async def test_a_second_node_cannot_share_the_port(player, address):
    with pytest.raises(InputError, match="port is in use"):
        async with serving(NodeService(player), address, None):
            pass


async def test_the_owners_caps_on_calls_and_messages_are_typed_refusals():
    player = table_player("a", frame(100), max_concurrent=1, max_message_bytes=2**16)
    async with (
        serving(NodeService(player), Address("127.0.0.1", 0), None) as address,
        grpc.aio.insecure_channel(str(address), [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        stub = NodeStub(channel)
        code, _ = await refusal(stub.Usage(pb.RunRequest(run_id="x" * 2**17)))
        assert code is Code.RESOURCE_EXHAUSTED
        slow = stub.Load(timeout=30)
        await slow.write(pb.Piece(data=MODEL))
        with pytest.raises(grpc.aio.AioRpcError) as busy:  # noqa: PT012 - once the first has begun
            for _ in range(1_000):
                await stub.Describe(DESCRIBE)
        assert busy.value.trailing_metadata()["collab-refusal"] == "BUSY"
        await slow.done_writing()
        await slow
        assert (await stub.Describe(DESCRIBE)).limits.max_message_bytes == 2**16
