"""Requests for sums, and summaries, to and from protobuf."""

import numpy as np

from collab_core.data.rows import Floats
from collab_core.protocol.codec import decode_range, encode_range, malformed, parse
from collab_core.protocol.model_codec import decode_model, encode_model
from collab_core.protocol.queries import Sum, SumDerivatives, SumHeldOut, Summary, SumMoments
from collab_core.protocol.sums.logistic import Derivatives, HeldOut, Point
from collab_core.protocol.sums.moments import Moment, Moments
from collab_core.protocol.sums.thresholds import shifts_for
from collab_core.protocol.v1 import model_pb2
from collab_core.protocol.v1 import node_pb2 as pb

_COUNTS = 5  # the fields of a Confusion


def encode_request(query: Sum) -> pb.SumRequest:
    rows = encode_range(query)
    if isinstance(query, SumMoments):
        return pb.SumRequest(range=rows, moments=pb.MomentsRequest(caseless=query.caseless))
    model = encode_model(query.point.model).SerializeToString()
    point = pb.Point(model=model, centre=query.point.centre, scale=query.point.scale)
    if isinstance(query, SumDerivatives):
        return pb.SumRequest(range=rows, derivatives=point)
    held_out = pb.HeldOutRequest(
        point=point, covariance=_pack(query.covariance), positive=query.positive
    )
    return pb.SumRequest(range=rows, held_out=held_out)


def decode_request(message: pb.SumRequest) -> Sum:
    rows, held_out = decode_range(message.range), message.held_out
    match message.WhichOneof("sum"):
        case "moments":
            return SumMoments(*rows, message.moments.caseless)
        case "derivatives":
            return SumDerivatives(*rows, _decode_point(message.derivatives))
        case "held_out":
            point = _decode_point(held_out.point)
            positive = held_out.positive if held_out.HasField("positive") else None
            return SumHeldOut(*rows, point, _unpack(held_out.covariance, point.size), positive)
    raise malformed("it asks for no sum that this version knows")


def encode_summary(summary: Summary) -> pb.Summary:
    if isinstance(summary, HeldOut):
        counts, fitted = summary.table.ravel().tolist(), summary.fitted_mistakes
        return pb.Summary(held_out=pb.HeldOut(counts=counts, fitted_mistakes=fitted))
    if isinstance(summary, Derivatives):
        hessian = _pack(summary.hessian)
        return pb.Summary(
            derivatives=pb.Derivatives(
                rows=summary.rows, loss=summary.loss, gradient=summary.gradient, hessian=hessian
            )
        )
    moments = pb.Moments(suppressed=sorted(summary.suppressed), summed=summary.summed)
    for label, rows in summary.classes.items():
        moments.classes.add(level=label, rows=rows)
    for name, sums in summary.numeric.items():
        moments.numeric.add(column=name, count=sums.count, total=sums.total, squares=sums.squares)
    for name, levels in summary.categories.items():
        counted = [pb.LevelCount(level=level, rows=rows) for level, rows in levels.items()]
        moments.categories.add(column=name, levels=counted)
    return pb.Summary(moments=moments)


def decode_summary(message: pb.Summary, query: Sum) -> Summary:
    match query, message.WhichOneof("sum"):
        case SumMoments(), "moments":
            return _decode_moments(message.moments)
        case SumDerivatives(point=point), "derivatives":
            sums, gradient = message.derivatives, np.array(message.derivatives.gradient)
            if len(gradient) != point.size or not np.isfinite(gradient + sums.loss).all():
                raise malformed("its gradient does not fit the model")
            return Derivatives(sums.rows, sums.loss, gradient, _unpack(sums.hessian, point.size))
        case SumHeldOut(positive=positive), "held_out":
            counts = message.held_out.counts
            if len(counts) != _COUNTS * len(shifts_for(positive)) or max(counts) > len(query.span):
                raise malformed("its counts do not fit the request")
            return HeldOut(np.array(counts).reshape(-1, _COUNTS), message.held_out.fitted_mistakes)
    raise malformed("it is not the sum that was asked for")


def _decode_moments(message: pb.Moments) -> Moments:
    numeric = {n.column: Moment(n.count, n.total, n.squares) for n in message.numeric}
    if not all(np.isfinite(m.total + m.squares) and m.squares >= 0 for m in numeric.values()):
        raise malformed("a moment is not finite")
    return Moments(
        {count.level: count.rows for count in message.classes},
        numeric,
        {c.column: {count.level: count.rows for count in c.levels} for c in message.categories},
        frozenset(message.suppressed),
        message.summed,
    )


def _decode_point(message: pb.Point) -> Point:
    model = decode_model(parse(model_pb2.Model, message.model))
    return Point(model, np.array(message.centre), np.array(message.scale))


def _pack(symmetric: Floats) -> bytes:
    return symmetric[np.triu_indices(len(symmetric))].astype("<f8").tobytes()


def _unpack(data: bytes, size: int) -> Floats:
    if len(data) != 4 * size * (size + 1) or not np.isfinite(np.frombuffer(data, "<f8")).all():
        raise malformed("its matrix does not fit the model")
    upper = np.zeros((size, size))
    upper[np.triu_indices(size)] = np.frombuffer(data, "<f8")
    return np.asarray(upper + np.triu(upper, 1).T)
