"""Each message, changed once: it is refused with a reason, or it can be used."""

import asyncio
from contextlib import suppress
from functools import cache

import numpy as np

from collab_core.base.errors import InputError, Reason, RefusalError
from collab_core.learners.logistic.design import design_from
from collab_core.learners.logistic.linear import fit_linear
from collab_core.models.calibration import Calibration
from collab_core.models.encoder import Encoder, NumberInput
from collab_core.models.model import Model
from collab_core.models.rules import Trees
from collab_core.protocol.codec import parse
from collab_core.protocol.description import decode_description, encode_description
from collab_core.protocol.labels import (
    AskLabels,
    decode_progress,
    encode_label_request,
    encode_progress,
)
from collab_core.protocol.model_codec import encode_model, model_bytes, model_from
from collab_core.protocol.queries import Floors, Request
from collab_core.protocol.sample import Sample, decode_rows, encode_rows
from collab_core.protocol.score import Score, decode_counts, encode_counts
from collab_core.protocol.subgroups import by_cuts
from collab_core.stats.validation import Validate
from collab_core.protocol.usage import Usage, decode_usage, encode_usage
from collab_core.protocol.v1 import node_pb2 as pb
from collab_core.site.floors import SiteFloors
from collab_core.site.label_book import HiddenLabels
from collab_core.site.player import Player
from player_node.serving.service import NodeService
from tests.fuzz.mutations import mutate, mutate_bytes
from tests.support import as_rows, frame, simulated

SIZE = 600
TABLE = frame(SIZE)
ROWS = as_rows(TABLE)
BY_AGE = by_cuts("age", [50], ["young", "old", "unknown"])


def of_each_kind(rows):
    """A query for each kind of sum."""
    design = design_from(SumMoments().compute(rows, Floors()), bends=True)
    weights = np.full(design.shape, 0.1)
    point = design.point(weights)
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
        NoisyScore(start, 50.0, False, "ill", (BY_AGE,)),
        NoisyLeafSums(start, 1e5, shapes, 0.5),
        NoisyMargins(start, 50.0, "ill", (0.0, 1.0)),
        Validate(design.model(weights), Calibration(1.0, (0.0,) * len(classes)), classes[0]),
    ]


@cache
def queries():
    """By the name of their kind."""
    score = Score(fit_linear(ROWS), False, "ill", (BY_AGE,))
    return {"Sample": Sample(), "Score": score} | {q.field: q for q in of_each_kind(ROWS)}


def _query(kind):
    if kind == "Label":
        return AskLabels(20, queries()["Score"].model, 30, 200, 100)
    return queries().get(kind, Sample())


@cache
def _player(share, dp_epsilon):
    return simulated({"a": TABLE}, share=share, dp_epsilon=dp_epsilon)["a"].player


def asking(query):
    """A player that has answered nothing yet, and a request for all its rows."""
    share = "rows" if isinstance(query, Sample) else "trees"
    first = _player(share, 3 if isinstance(query, NoisyQuery) else None)
    book = HiddenLabels(first._stream) if isinstance(query, AskLabels) else None
    player = Player("a", first._stream, first.policy, seeded=True, labels=book)
    return player, Request("run", player.description.stream_id, range(SIZE), query)


@cache
def _reply(kind):
    """An honest reply, and a function that decodes and checks one and then encodes it again."""
    query = _query({"Describe": "noisy_score"}.get(kind, kind))
    player, request = asking(query)
    site, reply = player.description, player.answer(request)

    def rows(chunk):
        query.check_reply(found := decode_rows(chunk), site)
        return pb.RowChunk.FromString(next(encode_rows(found)))

    def counts(message):
        query.check_reply(found := decode_counts(message, SIZE), site)
        seen = query.confusion(found)
        assert seen == seen.possible()
        return encode_counts(found)

    def summary(message):
        found = decode_summary(query, message, SIZE)
        if found.value is not None:
            query.check_reply(found.value, site)
            assert found.payload_bytes
        return encode_summary(query, found)

    match kind:
        case "Describe":
            return encode_description(site), lambda m: encode_description(decode_description(m))
        case "Usage":
            return encode_usage(player.answer(Usage("run"))), lambda m: encode_usage(
                decode_usage(m)
            )
        case "Label":
            return encode_progress(reply), lambda m: encode_progress(
                decode_progress(m, range(SIZE))
            )
        case "Sample":
            return pb.RowChunk.FromString(next(encode_rows(reply[:20]))), rows
        case "Score":
            return encode_counts(reply), counts
    return encode_summary(query, reply), summary


def kinds():
    return ["Describe", "Usage", "Label", *queries()]


def _changed(message, rng, log):
    data = message.SerializeToString(deterministic=True)
    if rng.random() < 0.2:
        log(f"{message.DESCRIPTOR.name}, in its bytes")
        return mutate_bytes(data, rng)
    log(mutate(changed := type(message).FromString(data), rng))
    return changed.SerializeToString()


def a_reply(rng, log, kind=None):
    """What is accepted survives the wire from then on."""
    honest, through = _reply(kind or rng.choice(kinds()))
    try:
        accepted = through(parse(type(honest), _changed(honest, rng, log)))
    except InputError:
        return
    assert through(accepted) == accepted


def a_request(rng, log, kind=None):
    """A node answers it or says what is wrong with it, and never just fails."""
    kind = kind or rng.choice(kinds())
    query = _query(kind)
    player, request = asking(query)
    service, rows = NodeService(player), request.encode_range()
    if kind == "Score":
        message = pb.ScoreRequest(
            range=rows,
            model_sha256=query.model.sha256,
            positive=query.positive,
            partitions=map(model_bytes, query.partitions),
        )
    elif kind == "Label":
        message = encode_label_request(request, query)
    elif kind in (plain := _plain_requests(rows)):
        message = plain[kind]
    else:
        kind, message = "Summarize", encode_sum_request(request, query)

    async def ask(data):
        if kind == "Score":
            await service.answer_once("LoadModel", model_bytes(query.model), "")
        await service.answer_once(kind, data, "")

    try:
        asyncio.run(ask(_changed(message, rng, log)))
    except RefusalError as refusal:
        if refusal.reason is Reason.FAILED:
            raise refusal.__context__ from None


def _plain_requests(rows):
    return {
        "Describe": pb.DescribeRequest(revision=2),
        "Usage": pb.UsageRequest(run_id="run"),
        "Sample": pb.SampleRequest(range=rows),
    }


@cache
def models():
    linear, trees = queries()["validation"].model, BY_AGE
    return [linear, trees, Model.vote([linear, trees]).ignoring_case]


def a_model(rng, log):
    """One that is accepted keeps its hash on the wire, and predicts one of its classes."""
    with suppress(InputError):
        model = model_from(_changed(encode_model(rng.choice(models())), rng, log))
        assert model_from(model_bytes(model)).sha256 == model.sha256
        assert set(model.predict(ROWS.features[:20]).texts()) <= set(model.classes)
