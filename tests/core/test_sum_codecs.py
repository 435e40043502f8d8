"""Every statistic on the wire, exact, noisy and masked. tests/fuzz changes the same messages."""

from dataclasses import replace

import numpy as np
import pytest

from collab_core.base.errors import InputError
from collab_core.data.letter_case import LetterCase
from collab_core.models.model import Model
from collab_core.protocol.model_codec import model_bytes, model_from
from collab_core.protocol.queries import Request
from collab_core.protocol.sums import (
    STATISTICS,
    Fold,
    Roster,
    Sum,
    decode_cells,
    decode_statistic,
    decode_sum,
    encode_cells,
)
from collab_core.protocol.usage import Action, Usage
from collab_core.protocol.v1 import node_pb2 as pb
from tests.fuzz.codecs import RELEASES, asking, statistics, sum_message
from tests.support import ignoring_case


def received(message):
    statistic = decode_statistic(model_from(message.model.data), message.statistic.data)
    roster = Roster.decode(message.roster.data) if message.HasField("roster") else None
    return Request.about(message.range, decode_sum(message, statistic, roster))


def test_every_kind_has_an_example_and_a_field():
    assert [type(statistic) for statistic in statistics().values()] == STATISTICS
    assert list(statistics()) == list(pb.Statistic.DESCRIPTOR.fields_by_name)


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("kind", statistics())
def test_a_sum_survives_the_wire(kind, release):
    player, request = asking(kind, release)
    cells, usage = player.answer(request), player.answer(Usage("run"))
    again = received(sum_message(request))
    assert again.query.fingerprint == request.query.fingerprint
    assert np.array_equal(player.answer(again), cells)
    assert player.answer(Usage("run")) == usage
    assert np.array_equal(decode_cells(encode_cells(cells), again.query.statistic), cells)


def test_sums_that_differ_in_anything_have_other_fingerprints():
    query = asking("mistakes", "masked")[1].query
    first, *others = members = query.roster.members
    changes = [
        {"action": Action.SCORE},
        {"scale": np.nextafter(query.scale, 0)},
        *({"fold": Fold(*fold)} for fold in [(3, 1, False), (3, 2, True), (4, 1, True)]),
        {"statistic": replace(query.statistic, positive="well")},
        {"statistic": replace(query.statistic, model=Model.constant("ill"))},
        {"roster": None},
        {"roster": Roster(members, 1)},
        {"roster": Roster(others, 2)},
        {"roster": Roster([first._replace(span=range(10)), *others], 2)},
        {"roster": Roster([first._replace(stream_id="other"), *others], 2)},
        {"roster": Roster([first._replace(key=others[0].key), *others], 2)},
    ]
    assert len({replace(query, **change).fingerprint for change in [{}, *changes]}) == 14


def test_a_request_that_ignores_case_carries_the_hash_of_the_saved_model():
    request = asking("mistakes", "masked")[1]
    caseless = replace(request, case=LetterCase.IGNORED)
    saved = ignoring_case(request.query.statistic.model)
    assert caseless.fingerprint.model_sha256 == saved.sha256 != request.fingerprint.model_sha256
    assert Request.about(caseless.encode_range(), request.query) == caseless
    with pytest.raises(InputError, match="its own rule for letter case"):
        model_from(model_bytes(saved))


@pytest.mark.parametrize("scale", [-1, np.nan, np.inf, 1e-9, 3.9])
def test_shared_noise_needs_a_usable_scale(scale):
    with pytest.raises(InputError, match="no usable scale"):
        replace(asking("mistakes", "masked")[1].query, scale=scale)


def test_a_training_sum_cannot_be_billed_as_a_test():
    with pytest.raises(InputError, match="cannot be billed"):
        Sum(statistics()["gradient"], Action.CERTIFY)
