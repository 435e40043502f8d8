"""Every kind of sum, on the wire."""

import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from collab_core.base.errors import InputError
from collab_core.learners.logistic.design import design_from
from collab_core.models.encoder import Encoder, NumberInput
from collab_core.models.model import Model
from collab_core.models.rules import Trees
from collab_core.protocol.codec import parse
from collab_core.protocol.queries import Floors, Request
from collab_core.protocol.sums.boosting import Part
from collab_core.protocol.sums.derivatives import SumDerivatives
from collab_core.protocol.sums.held_out import SumHeldOut
from collab_core.protocol.sums.leaves import SumLeaves, SumThresholds
from collab_core.protocol.sums.moments import SumMoments
from collab_core.protocol.sums.noisy import NoisyLeafSums, NoisyMargins, NoisyQuery, NoisyScore
from collab_core.protocol.sums.registry import (
    SUMS,
    decode_sum_request,
    decode_summary,
    encode_sum_request,
    encode_summary,
)
from collab_core.protocol.sums.shapes import ProposeShapes
from collab_core.protocol.v1 import node_pb2 as pb
from collab_core.site.floors import SiteFloors
from tests.support import as_rows, frame, simulated


def of_each_kind(rows):
    design = design_from(SumMoments().compute(rows, Floors()), bends=True)
    point = design.point(np.full(design.shape, 0.1))
    classes, encoder = rows.labels.levels, Encoder((NumberInput("age"), NumberInput("dose")))
    start = Model(classes, encoder, Trees.from_nodes(np.zeros(len(classes))))
    propose = ProposeShapes(start, Part.ALL, (np.arange(30.0, 70), np.zeros(1)), (0, 0), 3)
    shapes = propose.compute(rows, SiteFloors(10, 0))
    return [
        SumMoments(True),
        SumDerivatives(point, with_matrix=True),
        SumHeldOut(point, np.eye(point.size) / 100, "ill"),
        propose,
        SumLeaves(start, Part.FITTING, shapes),
        SumThresholds(start, Part.HELD, "ill"),
        NoisyScore(start, 50.0, False, "ill"),
        NoisyLeafSums(start, 1e5, shapes, 0.5),
        NoisyMargins(start, 50.0, "ill", (0.0, 1.0)),
    ]


@pytest.fixture(scope="module")
def exchanges():
    table, found = frame(600), []
    exact, private = (
        simulated({"a": table}, share="trees", dp_epsilon=budget)["a"].player
        for budget in (None, 3)
    )
    for query in of_each_kind(as_rows(table)):
        player = private if isinstance(query, NoisyQuery) else exact
        request = Request("run", player.description.stream_id, range(600), query)
        found.append((player, request, encode_summary(query, player.answer(request))))
    assert [type(request.query) for _, request, _ in found] == SUMS
    return found


def test_sums_survive_the_wire(exchanges):
    for player, request, reply in exchanges:
        query = request.query
        received = decode_sum_request(encode_sum_request(request, query))
        assert reply.coverage.rows == 600
        assert received.query.fingerprint == query.fingerprint
        assert encode_summary(query, player.answer(received)) == reply
        assert encode_summary(query, decode_summary(query, reply, 600)) == reply


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", range(len(SUMS)))
@given(position=st.integers(0, 10**6), byte=st.integers(0, 255))
def test_a_corrupted_request_or_summary_is_rejected_or_whole(exchanges, kind, position, byte):
    def corrupted(message):
        data = bytearray(message.SerializeToString())
        data[position % len(data)] = byte
        return bytes(data)

    _, request, reply = exchanges[kind]
    query = request.query
    with contextlib.suppress(InputError):
        message = parse(pb.SumRequest, corrupted(encode_sum_request(request, query)))
        assert type(decode_sum_request(message).query) in SUMS
    with contextlib.suppress(InputError):
        summed = decode_summary(query, parse(pb.Summary, corrupted(reply)), 600)
        assert summed.rows <= 600
        assert summed.payload_bytes or not summed.rows
