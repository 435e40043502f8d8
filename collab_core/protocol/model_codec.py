"""Models and their outcomes, to and from their protobuf messages."""

from dataclasses import asdict, fields
from functools import lru_cache
from typing import Any

import numpy as np

from collab_core.base.errors import InputError, require
from collab_core.data.letter_case import LetterCase
from collab_core.models.encoder import CategoryInput, Encoder, HingeInput, NumberInput
from collab_core.models.model import Model, Opaque, Vote
from collab_core.models.rules import Linear, Rule, Trees
from collab_core.outcomes.classes import Classes
from collab_core.outcomes.events import Events
from collab_core.outcomes.numbers import Intervals, Numbers
from collab_core.outcomes.outcome import Outcome
from collab_core.protocol.codec import parse
from collab_core.protocol.v1 import model_pb2 as pb
from collab_core.protocol.v1 import node_pb2

_TREE_FIELDS: dict[str, type] = dict.fromkeys(Trees.ARRAYS, np.int32)
_TREE_FIELDS |= {"bias": np.float64, "value": np.float64, "missing_goes_left": np.bool_}


def outcome_fields(outcome: Outcome) -> dict[str, Any]:
    """The fields that state an outcome. A model and a site's description have the same ones."""
    if isinstance(outcome, Numbers):
        scale, has_width = pb.Numbers(**asdict(outcome)), isinstance(outcome, Intervals)
        return {"amount": pb.Amount(intervals=scale) if has_width else pb.Amount(numbers=scale)}
    if isinstance(outcome, Events):
        events = pb.Events(times=outcome.times, curve=outcome.curve, usual=outcome.usual)
        return {"classes": outcome.names, "amount": pb.Amount(events=events)}
    return {"classes": outcome.names}


def decode_outcome(message: pb.Model | node_pb2.Description) -> Outcome:
    kind, classes = message.amount.WhichOneof("kind"), tuple(message.classes)
    if kind is None:
        return Classes(classes)
    if kind == "events":
        events = message.amount.events
        return Events(classes, tuple(events.times), tuple(events.curve), events.usual)
    values = (getattr(getattr(message.amount, kind), its.name) for its in fields(Numbers))
    return (Intervals if kind == "intervals" else Numbers)(*values)


def encode_model(model: Model) -> pb.Model:
    rule = model.rule
    if isinstance(rule, Opaque):
        raise InputError(
            "This model is your own estimator, which is code, so it cannot be saved or sent to a "
            "node. Fit it in memory, or use a built-in learner."
        )
    encoder = pb.Encoder(**asdict(model.encoder))
    message = pb.Model(
        **outcome_fields(model.outcome), caseless=model.case.is_ignored, encoder=encoder
    )
    if isinstance(rule, Linear):
        message.linear.CopyFrom(pb.Linear(weights=rule.weights.ravel(), bias=rule.bias))
    elif isinstance(rule, Vote):
        message.vote.members.extend(map(encode_model, rule.members))
    else:
        message.trees.CopyFrom(encode_trees(rule))
    return message


def decode_model(message: pb.Model) -> Model:
    """Raises InputError unless the model is sound."""
    encoder = Encoder(
        tuple(
            NumberInput(number.column, number.fill if number.HasField("fill") else None)
            for number in message.encoder.numbers
        ),
        tuple(message.encoder.missing_flags),
        tuple(CategoryInput(c.column, tuple(c.levels)) for c in message.encoder.categories),
        tuple(HingeInput(hinge.column, hinge.knot) for hinge in message.encoder.hinges),
    )
    rule = _decode_rule(message, encoder.width)
    return Model(decode_outcome(message), encoder, rule, LetterCase(message.caseless))


def _decode_rule(message: pb.Model, width: int) -> Rule | Vote:
    if message.HasField("vote"):
        return Vote(tuple(map(decode_model, message.vote.members)))
    if message.HasField("trees"):
        return decode_trees(message.trees)
    require(message.HasField("linear"), "it has no rule that this version knows")
    weights, bias = np.array(message.linear.weights), np.array(message.linear.bias)
    require(weights.size == len(bias) * width, "its weights do not match its inputs and classes")
    return Linear(weights.reshape(len(bias), width), bias)


def encode_trees(rule: Trees) -> pb.Trees:
    return pb.Trees(**{name: getattr(rule, name).tolist() for name in _TREE_FIELDS})


def decode_trees(message: pb.Trees) -> Trees:
    """Unchecked, until it is the rule of a model."""
    return Trees(**{f: np.array(getattr(message, f), kind) for f, kind in _TREE_FIELDS.items()})


@lru_cache(maxsize=16)  # one model usually goes to many nodes
def model_bytes(model: Model) -> bytes:
    return encode_model(model).SerializeToString()


def model_from(data: bytes) -> Model:
    """Decodes a model that came in a request, which itself says how names are matched."""
    message = parse(pb.Model, data)
    require(not message.caseless, "it has its own rule for letter case")
    return decode_model(message)
