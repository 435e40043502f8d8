import contextlib
import filecmp
import subprocess
import sys
import tomllib

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from collab_core.base.errors import InputError, PeerError, RefusalError
from collab_core.learners.logistic.linear import fit_linear
from collab_core.learners.trees.from_rows import fit_trees
from collab_core.models.model import Model
from collab_core.protocol.codec import parse
from collab_core.protocol.description import REVISION, decode_description, encode_description
from collab_core.protocol.model_codec import decode_model, encode_model
from collab_core.protocol.policy import MAX_MESSAGE_BYTES, ShareLevel
from collab_core.protocol.sample import RowAssembler, decode_rows, encode_rows
from collab_core.protocol.v1 import model_pb2, node_pb2, node_pb2_grpc
from collab_core.transport.channels import Address
from player_node.serving.service import NodeService
from tests.fuzz.wire import tapped
from tests.support import ROOT, as_rows, frame, simulated, table_player

ROWS = as_rows(frame(150))
MODELS = {"linear": fit_linear(ROWS), "trees": fit_trees(ROWS)}
MODELS["vote"] = Model.vote([*MODELS.values(), Model.constant("ill")])


def test_the_committed_stubs_match_the_protos(tmp_path):
    subprocess.run([sys.executable, ROOT / "protos/generate.py", tmp_path], check=True)
    fresh, committed = tmp_path / "collab_core/protocol/v1", ROOT / "collab_core/protocol/v1"
    names = sorted(path.name for path in committed.glob("*_pb2*"))
    assert sorted(path.name for path in fresh.iterdir()) == names
    assert filecmp.cmpfiles(fresh, committed, names, shallow=False)[0] == names, "run `make stubs`"


def test_the_declared_minimum_versions_are_those_of_the_stubs():
    required = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    stub = (ROOT / "collab_core/protocol/v1/node_pb2.py").read_text()
    assert f"protobuf>={stub.split('Protobuf Python Version: ')[1].split()[0]}" in required
    assert f"grpcio>={node_pb2_grpc.GRPC_GENERATED_VERSION}" in required


@pytest.mark.parametrize("share", ShareLevel)
def test_a_description_survives_the_wire(share):
    tables = dict.fromkeys("abc", frame(60).with_columns(blank=None))
    site = simulated(tables, share=share)["a"].player.description
    assert bool(site.privacy) == bool(site.peering) == (share is not ShareLevel.ROWS)
    assert decode_description(encode_description(site)) == site


@pytest.mark.parametrize(("step", "behind"), [(-1, "node"), (1, "coordinator")])
def test_a_coordinator_refuses_another_revision_and_says_who_must_upgrade(step, behind):
    def alter(_, description):
        description.revision += step

    with (
        tapped([table_player("north", frame(20))], alter) as sites,
        pytest.raises(PeerError, match=f"^north.*Upgrade collab-pac at the {behind}"),
    ):
        sites.describe()


@pytest.mark.parametrize(
    ("revision", "behind"),
    [(0, "coordinator"), (REVISION - 1, "coordinator"), (REVISION + 1, "node")],
)
async def test_a_node_refuses_another_revision_and_says_who_must_upgrade(revision, behind):
    request = node_pb2.DescribeRequest(revision=revision).SerializeToString()
    with pytest.raises(RefusalError, match=f"Upgrade collab-pac at the {behind}"):
        await NodeService(table_player("north", frame(20))).answer_once("Describe", request, "")


@pytest.mark.parametrize(("size", "text"), [(1, 1), (150_000, 1), (300, 50_000)])
def test_rows_survive_the_wire_in_messages_that_fit(size, text):
    notes = [f"{i % 300}{'x' * text}" for i in range(size)]
    rows = as_rows(
        frame(size).with_columns(notes=pl.Series(notes)), include=("notes",), independent_rows=True
    )
    chunks = [node_pb2.RowChunk.FromString(data) for data in encode_rows(rows)]
    assert max(chunk.ByteSize() for chunk in chunks) < MAX_MESSAGE_BYTES
    assembler = RowAssembler(size)
    for chunk in chunks:
        with pytest.raises(InputError, match="fewer rows"):
            assembler.rows()
        assembler.add(decode_rows(chunk))
    with pytest.raises(InputError, match="more rows"):
        assembler.add(decode_rows(chunks[0]))
    back = assembler.rows()
    assert back.labels.texts() == rows.labels.texts()
    assert back.features.as_coded("notes").texts() == notes
    numbers = back.features.as_numbers(rows.features.numeric)
    assert np.array_equal(numbers, rows.features.numbers, equal_nan=True)


@pytest.mark.parametrize("kind", MODELS)
def test_a_model_survives_the_wire(kind):
    back = decode_model(encode_model(MODELS[kind]))
    assert back.sha256 == MODELS[kind].sha256
    assert np.array_equal(back.failures(ROWS), MODELS[kind].failures(ROWS))


@pytest.mark.parametrize(
    ("kind", "damage", "complaint"),
    [
        ("trees", lambda m: m.trees.left.__setitem__(0, 0), "cycle"),
        ("trees", lambda m: m.trees.right.__setitem__(0, 10**9), "unknown node"),
        ("trees", lambda m: m.trees.roots.__setitem__(0, -1), "unknown node"),
        ("trees", lambda m: m.trees.feature.__setitem__(0, 99), "unknown input"),
        ("trees", lambda m: m.trees.target.__setitem__(0, 2), "unknown class"),
        ("trees", lambda m: m.trees.value.pop(), "differ in length"),
        ("trees", lambda m: m.trees.value.__setitem__(0, np.nan), "not finite"),
        ("linear", lambda m: m.linear.weights.pop(), "do not match"),
        ("linear", lambda m: m.linear.weights.__setitem__(0, np.inf), "not finite"),
        ("linear", lambda m: m.classes.append("ill"), "distinct classes"),
        ("linear", lambda m: m.encoder.numbers[0].ClearField("fill"), "no fill"),
        ("linear", lambda m: m.encoder.missing_flags.extend(["age"] * 30_000), "20,000 inputs"),
        ("linear", lambda m: m.encoder.missing_flags.append("ward"), "both numeric and"),
        ("vote", lambda m: m.vote.ClearField("members"), "1 to 1,000 members"),
        ("vote", lambda m: m.vote.members.append(encode_model(MODELS["vote"])), "holds a vote"),
        ("vote", lambda m: m.classes.pop(), "unknown class"),
        ("vote", lambda m: m.vote.members[1].trees.left.__setitem__(0, 0), "cycle"),
        ("linear", lambda m: m.ClearField("linear"), "no rule"),
    ],
)
def test_a_malformed_model_is_rejected(kind, damage, complaint):
    message = encode_model(MODELS[kind])
    damage(message)
    with pytest.raises(InputError, match=complaint):
        decode_model(message)


def test_a_vote_follows_the_majority():
    linear, trees = (MODELS[kind].predict(ROWS.features).texts() for kind in ("linear", "trees"))
    majority = ["well" if a == b == "well" else "ill" for a, b in zip(linear, trees, strict=True)]
    assert MODELS["vote"].predict(ROWS.features).texts() == majority


def test_a_tree_too_deep_to_run_is_rejected():
    message, depth = encode_model(MODELS["trees"]), 1_000
    children = list(range(1, depth + 2))
    message.trees.CopyFrom(
        model_pb2.Trees(
            bias=[0, 0],
            roots=[0],
            target=[0] * (depth + 1),
            feature=[0] * depth + [-1],
            value=[0] * (depth + 1),
            left=children,
            right=children,
            missing_goes_left=[True] * (depth + 1),
        )
    )
    with pytest.raises(InputError, match="deep"):
        decode_model(message)


def corrupt(message, edits):
    data = bytearray(message.SerializeToString())
    for position, byte in edits:
        data[position % len(data)] = byte
    return bytes(data)


edits = st.lists(st.tuples(st.integers(0, 10**5), st.integers(0, 255)), min_size=1, max_size=4)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@given(st.sampled_from(list(MODELS)), edits)
def test_a_corrupted_model_is_rejected_or_predicts(kind, edits):
    with contextlib.suppress(InputError):
        data = corrupt(encode_model(MODELS[kind]), edits)
        model = decode_model(parse(model_pb2.Model, data))
        assert set(model.predict(ROWS.features).texts()) <= set(model.outcome.names)


@given(edits)
def test_a_corrupted_chunk_is_rejected_or_whole(edits):
    with contextlib.suppress(InputError):
        data = corrupt(node_pb2.RowChunk.FromString(next(encode_rows(ROWS[:5]))), edits)
        rows = decode_rows(parse(node_pb2.RowChunk, data))
        assert len(rows.features) == len(rows.labels.texts())


@pytest.mark.parametrize("text", ["127.0.0.1:1", "[::1]:1", "localhost:1"])
def test_loopback_needs_no_flag(text):
    assert Address.parse(text, insecure=False).is_loopback


@pytest.mark.parametrize("text", ["0.0.0.0:1", "node.example:1", "127.0.0.1.example:1"])
def test_plaintext_elsewhere_must_be_asked_for(text):
    with pytest.raises(InputError, match="--insecure"):
        Address.parse(text, insecure=False)
    assert str(Address.parse(text, insecure=True)) == text


@pytest.mark.parametrize("text", ["", "1", ":1", "a:b", "a:70000", "::1:5", "http://a:1"])
def test_a_malformed_address_is_explained(text):
    with pytest.raises(InputError, match="HOST:PORT"):
        Address.parse(text, insecure=True)
