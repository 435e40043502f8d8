"""Each message, changed once: it is refused with a reason, or it can be used."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np

from collab_core.base.errors import InputError, Reason, RefusalError
from collab_core.learners.logistic.linear import fit_linear
from collab_core.models.encoder import CategoryInput, Encoder, NumberInput
from collab_core.models.model import Model
from collab_core.models.rules import Node, Trees
from collab_core.outcomes.calibration import Calibration
from collab_core.outcomes.events import Events
from collab_core.protocol.codec import CHUNK_BYTES, parse, pieces
from collab_core.protocol.description import REVISION, decode_description, encode_description
from collab_core.protocol.labels import (
    AskLabels,
    decode_progress,
    encode_progress,
)
from collab_core.protocol.model_codec import encode_model, model_bytes, model_from
from collab_core.protocol.partitions import by_cuts
from collab_core.protocol.policy import ShareLevel
from collab_core.protocol.queries import Request
from collab_core.protocol.sample import Sample, decode_rows, encode_rows
from collab_core.protocol.scope import Scope, Use
from collab_core.protocol.statistics.derivatives import Basis, Curvature, Gradient
from collab_core.protocol.statistics.histograms import Histograms, Residuals
from collab_core.protocol.statistics.margins import Margins
from collab_core.protocol.statistics.mistakes import Mistakes
from collab_core.protocol.statistics.moments import Moments
from collab_core.protocol.statistics.odd_cells import OddCells
from collab_core.protocol.statistics.profile import Profile
from collab_core.protocol.sums import (
    Fold,
    Member,
    Roster,
    Sum,
    decode_cells,
    decode_key,
    encode_cells,
    encode_sum,
)
from collab_core.protocol.usage import Action, Join, Select, Usage, decode_usage, encode_usage
from collab_core.protocol.v1 import node_pb2 as pb
from collab_core.protocol.watch import Agenda, Watch, Watched
from collab_core.protocol.weighing import Weigh
from collab_core.simulation.spec import SiteOptions
from collab_core.site.streams import TableStream
from player_node.serving.service import SERVICE, NodeService
from tests.fuzz.mutations import mutate, mutate_bytes
from tests.support import as_rows, frame, ignoring_case

SIZE = 600
ROWS = as_rows(frame(SIZE))
BY_AGE = by_cuts("age", [50], ["young", "old", "unknown"])
RELEASES = ("exact", "noisy", "masked")
_STREAM = TableStream(ROWS, "label", 0)


@cache
def statistics():
    """One of each kind, by its field."""
    linear = fit_linear(ROWS)
    wards = CategoryInput("ward", ("east", "west"))
    encoder = Encoder((NumberInput("age"), NumberInput("spare")), categories=(wards,))
    shape = Trees.from_nodes(np.zeros(2), [Node(0, 50, 1, 2), Node(), Node()])
    trees = Model(linear.outcome, encoder, replace(shape, value=np.array([50, -0.5, 0.5])))
    cuts, width = (np.arange(30.0, 70, 10), np.zeros(1)), linear.encoder.width
    basis = Basis.of(np.ones(width), np.eye(width)[:, :3] / 10)
    an_event = replace(linear, outcome=Events(linear.outcome.names, (10.0, 30.0), (0.6, 1.0), -1.5))
    examples = [
        Mistakes(linear, "ill", (BY_AGE,), linear.outcome.names),
        Margins(linear, "ill", (0.0, 1.0), Calibration(1.0, (0.0, 0.5))),
        Histograms(trees, cuts),
        Gradient(linear, basis, 2.0),
        Curvature(linear, basis, 2.0, 1.0),
        Residuals(trees, cuts, shape, np.array([[0, 2], [1, 3]]), 0.5),
        OddCells(trees, np.array([30.0, -1]), np.array([70.0, 1]), 2),
        Profile(an_event, np.array([-1.0, 0.5]), np.array([10.0]), 1),
        Moments(trees, np.array([30.0, -1, 0]), np.array([70.0, 1, 1])),
    ]
    return {statistic.field: statistic for statistic in examples}


LABELS = "Label", "Weigh"


def kinds():
    return ["Describe", "Select", "Watch", "Usage", "Join", *LABELS, "Sample", *statistics()]


def asking(kind, release="noisy"):
    """A player that has answered nothing yet, and a request for all its rows or about its run."""
    share, exact = ShareLevel.ROWS if kind == "Sample" else ShareLevel.TREES, release == "exact"
    options = SiteOptions(share=share, exact_sums=exact, label_on_demand=kind in LABELS)
    has_peers = release == "masked" or kind in ("Describe", "Join")
    players = options.players(dict.fromkeys("abc" if has_peers else "a", _STREAM), 0)
    stream_id, span = players["a"].description.stream_id, range(SIZE)
    if kind in ("Usage", "Join"):
        return players["a"], {"Usage": Usage, "Join": Join}[kind]("run")
    if kind == "Select":
        return players["a"], Select("run", Scope(Use.DRAFT, 0.1))
    if kind == "Watch":
        return players["a"], Watch("run", Watched.LABELS, spend=0.2)
    if kind == "Label":
        query = AskLabels(20, statistics()["mistakes"].model, 30, 200, 100)
    elif kind == "Weigh":
        query = Weigh(statistics()["mistakes"].model, np.ones(1), np.array([1, 0.3]), 60, 50)
    elif kind == "Sample":
        query = Sample()
    else:
        statistic = statistics()["mistakes" if kind == "Describe" else kind]
        action = Action.WATCH if kind == "odd_cells" else Action.SUM
        query = Sum(statistic, action, scale=0 if exact else 3 * statistic.sensitivity)
    if kind == "odd_cells":
        stream_id = players["a"].answer(Watch("run", Watched.INPUTS)) and Watched.INPUTS
    if release == "masked":
        members = [Member(n, p.answer(Join("run")), stream_id, span) for n, p in players.items()]
        query = replace(query, roster=Roster(members, 2), fold=Fold(3, 1, others=True))
    return players["a"], Request("run", stream_id, span, query)


def _any_release(kind, rng):
    if kind in statistics():
        return rng.choice(RELEASES)
    return "exact" if kind in LABELS else "noisy"  # with noise, no model may choose rows


def sum_message(request):
    blobs = {name: pb.Blob(data=data) for name, data in request.query.blobs().items()}
    return encode_sum(request, request.query, blobs)


@cache
def _reply(kind, release):
    """An honest reply, and a function that decodes and checks one and then encodes it again."""
    player, request = asking(kind, release)
    site, reply = player.description, player.answer(request)

    def rows(chunk):
        request.query.check_reply(found := decode_rows(chunk), site)
        return pb.RowChunk.FromString(next(encode_rows(found)))

    def progress(message):
        request.query.check_reply(found := decode_progress(message), request.span)
        return encode_progress(found)

    def cells(message):
        statistic = request.query.statistic
        found = decode_cells(message.data, statistic)
        if release != "masked":
            statistic.check_cells(found, SIZE, request.query.scale)
        if isinstance(statistic, Mistakes) and release == "exact":
            seen = statistic.confusion(found, SIZE)
            assert seen == seen.possible()
        return pb.Cells(data=encode_cells(found))

    match kind:
        case "Describe":
            return encode_description(site), lambda m: encode_description(decode_description(m))
        case "Select":
            return encode_description(reply), lambda m: encode_description(decode_description(m))
        case "Watch":
            return reply.encode(), lambda m: Agenda.decode(m, 0).encode()
        case "Usage":
            return encode_usage(reply), lambda m: encode_usage(decode_usage(m))
        case "Join":
            return pb.RunKey(**reply._asdict()), lambda m: pb.RunKey(**decode_key(m)._asdict())
        case "Label" | "Weigh":
            return encode_progress(reply), progress
        case "Sample":
            return pb.RowChunk.FromString(next(encode_rows(reply[:20]))), rows
    return pb.Cells(data=encode_cells(reply)), cells


def _changed(message, rng, log):
    data = message.SerializeToString(deterministic=True)
    if rng.random() < 0.2:
        log(f"{message.DESCRIPTOR.name}, in its bytes")
        return mutate_bytes(data, rng)
    log(mutate(changed := type(message).FromString(data), rng))
    return changed.SerializeToString()


def a_reply(rng, log, kind=None):
    """What is accepted survives the wire from then on."""
    kind = kind or rng.choice(kinds())
    honest, through = _reply(kind, _any_release(kind, rng))
    try:
        accepted = through(parse(type(honest), _changed(honest, rng, log)))
    except InputError:
        return
    assert through(accepted) == accepted


def a_request(rng, log, kind=None):
    """A node answers it or says what is wrong with it, and never just fails."""
    kind = kind or rng.choice([*kinds(), *statistics(), *statistics()])
    player, request = asking(kind, _any_release(kind, rng))
    if kind in statistics():
        method, message = "Sum", sum_message(request)
    elif kind in LABELS:
        method, message = "Label", request.query.encode(request)
    elif kind == "Sample":
        method, message = kind, pb.SampleRequest(range=request.encode_range())
    elif kind == "Select":
        method, message = kind, pb.SelectRequest(run_id="run", scope=request.scope.encode())
    elif kind == "Watch":
        method, message = kind, request.encode()
    elif kind == "Describe":
        method, message = kind, pb.DescribeRequest(revision=REVISION)
    else:
        method, message = rng.choice([kind, "Finish"]), pb.RunRequest(run_id="run")
    data = _changed(message, rng, log)

    async def in_pieces():
        for piece in pieces(data, CHUNK_BYTES):
            yield piece

    streams = SERVICE.methods_by_name[method].client_streaming
    try:
        asyncio.run(NodeService(player).answer_once(method, in_pieces() if streams else data, ""))
    except RefusalError as refusal:
        if refusal.reason is Reason.FAILED:
            raise refusal.__context__ from None


@cache
def models():
    linear, trees = statistics()["gradient"].model, BY_AGE
    return [linear, trees, ignoring_case(Model.vote([linear, trees]))]


def a_model(rng, log):
    """One that is accepted keeps its hash on the wire, and predicts one of its classes."""
    with suppress(InputError):
        model = model_from(_changed(encode_model(rng.choice(models())), rng, log))
        assert model_from(model_bytes(model)).sha256 == model.sha256
        assert set(model.predict(ROWS.features[:20]).texts()) <= set(model.outcome.names)
