"""Every kind of sum, on the wire. tests/fuzz changes the same messages."""

from dataclasses import replace

import numpy as np
import pytest

from collab_core.protocol.description import decode_description, encode_description
from collab_core.protocol.queries import Floors
    SUMS,
    decode_sum_request,
    decode_summary,
    encode_sum_request,
    encode_summary,
)
from collab_core.protocol.v1 import node_pb2 as pb
from tests.fuzz.codecs import ROWS, SIZE, asking, of_each_kind, queries


def test_every_kind_has_an_example():
    assert [type(query) for query in of_each_kind(ROWS)] == SUMS


@pytest.mark.parametrize("kind", SUMS)
def test_a_sum_survives_the_wire(kind):
    player, request = asking(query := queries()[kind.field])
    reply = encode_summary(query, player.answer(request))
    received = decode_sum_request(encode_sum_request(request, query))
    assert reply.coverage.rows == SIZE
    assert received.query.fingerprint == query.fingerprint
    assert encode_summary(query, player.answer(received)) == reply
    summed = decode_summary(query, reply, SIZE)
    query.check_reply(summed.value, player.description)
    assert encode_summary(query, summed) == reply


@pytest.mark.parametrize("kind", ["moments", "derivatives", "held_out"])
@pytest.mark.parametrize("stop", [10, 330], ids=["no batch", "a batch and more"])
def test_what_an_older_coordinator_is_told_passes_too(kind, stop):
    player, request = asking(query := queries()[kind])
    player.answer(replace(request, span=range(300)))
    reply = player.answer(replace(request, span=range(stop), knows_batches=False))
    site = decode_description(encode_description(player.described_to(1)))
    query.check_reply(decode_summary(query, encode_summary(query, reply), stop).value, site)


def test_an_older_nodes_hessian_may_be_nothing_but_rounding():
    query = SumDerivatives(point := queries()["derivatives"].point, with_matrix=True)
    sums = pb.Derivatives(
        rows=SIZE, gradient=np.zeros(point.size), hessian=pack(-1e-13 * np.eye(point.size))
    )
    found = decode_summary(query, pb.Summary(derivatives=sums), SIZE).value
    assert not found.matrix.any()
    assert not found.curvature.any()


def test_an_older_node_that_hides_a_rare_category_has_not_hidden_its_column():
    query = queries()["moments"]
    message = query.encode_reply(query.compute(ROWS, Floors()))
    del message.numeric[ROWS.features.numeric.index("age")]
    message.suppressed.extend(["age", "ward"])
    assert query.decode_reply(message, SIZE).suppressed == {"age": SIZE, "ward": 0}
