"""One seeded change to a protobuf message, to parsed JSON or TOML, or to bytes."""

import math
from collections import defaultdict

import numpy as np
from google.protobuf.descriptor import FieldDescriptor as Field

from collab_core.protocol.v1 import model_pb2, node_pb2

_FLOATS = (0.0, -1.0, 5e-324, 1e-200, 1e-9, 1e9, 1e99, -1e99, 1e200, 1.7e308, math.inf, math.nan)
_TEXTS = ("", " ", "other", "NA", "age", "ward", "label", "ill", "=1+1", "\x00\x1b[2J", "x" * 5_000)
_BITS = {Field.CPPTYPE_INT32: 31, Field.CPPTYPE_UINT32: 32, Field.CPPTYPE_ENUM: 3}
_BITS |= {Field.CPPTYPE_INT64: 63, Field.CPPTYPE_UINT64: 64}
_SIGNED = (Field.CPPTYPE_INT32, Field.CPPTYPE_INT64)
# What the fields of bytes hold.
_MESSAGES = dict.fromkeys(["model", "partitions"], model_pb2.Model)
_MESSAGES |= {"shape": model_pb2.Trees, "statistic": node_pb2.Statistic, "roster": node_pb2.Roster}
_BLOB = node_pb2.Blob.DESCRIPTOR
_ARRAYS = {"numbers": "<f8", "codes": "<i4"}


def mutate(message, rng):
    """Changes one field in place, and says how. A long list is no likelier than a flag."""
    if isinstance(message, node_pb2.Cells) and rng.random() < 0.9:
        return _mutate_cells(message, rng)
    holders = defaultdict(list)
    for holder, field in _fields(message):
        holders[field.full_name].append((holder, field))
    # A blob holds a whole message, so it stands for many fields.
    blobs = [name for name, its in holders.items() if its[0][1].message_type is _BLOB]
    holder, field = rng.choice(holders[rng.choice([*sorted(holders), *blobs * 10])])
    old = getattr(holder, field.name)
    if field.message_type is _BLOB and old.data and rng.random() < 0.9:
        change = mutate(inner := _MESSAGES[field.name].FromString(old.data), rng)
        old.data = inner.SerializeToString()
    elif field.message_type and field.message_type.GetOptions().map_entry:
        keys = field.message_type.fields_by_name["key"]
        key = rng.choice(
            [*sorted(old), *(_TEXTS if keys.type == keys.TYPE_STRING else [-(10**9), 0])]
        )
        old[key] = _value(field.message_type.fields_by_name["value"], old[key], rng)
        change = f"{key!r:.20}: {old[key]!r:.30}"
    elif field.is_repeated:
        change = _mutate_list(field, old, rng)
    elif field.message_type and not holder.HasField(field.name):
        old.SetInParent()
        change = "added"
    elif field.message_type or rng.random() < 0.1:
        holder.ClearField(field.name)
        change = "cleared"
    else:
        setattr(holder, field.name, new := _value(field, old, rng))
        change = f"{old!r:.30} to {new!r:.30}"
    return f"{holder.DESCRIPTOR.name}.{field.name}, {change}"


def mutate_tree(tree, rng, values):
    """Replaces, removes or renames one entry of some nested dicts and lists, in place."""
    while True:
        key = rng.choice(list(tree) if isinstance(tree, dict) else range(len(tree)))
        if not (isinstance(tree[key], dict | list) and tree[key] and rng.random() < 0.85):
            break
        tree = tree[key]
    if (draw := rng.random()) < 0.7:
        tree[key] = rng.choice([*values, *_FLOATS, *_TEXTS, -1, 2**64, 10**400, True, [], {}])
    elif draw < 0.85 and isinstance(tree, dict):
        tree[rng.choice([key.upper(), *_TEXTS])] = tree.pop(key)
    else:
        del tree[key]


def mutate_bytes(data, rng):
    place, length = rng.randrange(len(data) or 1), rng.choice([1, 1, 2, 8])
    start = rng.randrange(len(data) or 1)
    new = rng.choice([b"", rng.randbytes(length), data[start : start + 4 * length]])
    return data[:place] + new + (data[place + length :] if rng.random() < 0.95 else b"")


def _mutate_cells(message, rng):
    """Under masks only a shift means anything, and a small one gets past the checks of a total."""
    cells = np.frombuffer(message.data, "<i8").copy()
    one, other = rng.randrange(len(cells)), rng.randrange(len(cells))
    shift = np.array([rng.choice([-1, 1]) * 2 ** rng.choice([*range(46), 62])])
    match change := rng.choice(
        ["one", "one", "moved", "moved", "all", "zeros", "negated", "least"]
    ):
        case "one":
            cells[[one]] += shift
        case "moved":
            cells[[one]] += shift
            cells[[other]] -= shift
        case "all":
            cells += shift
        case "least":
            cells[one] = -(2**63)
        case _:
            cells *= -1 if change == "negated" else 0
    message.data = cells.tobytes()
    return f"Cells.data, {change} ({shift[0]})"


def _fields(message):
    for field in message.DESCRIPTOR.fields:
        chosen = field.containing_oneof and message.WhichOneof(field.containing_oneof.name)
        if chosen not in (None, field.name):
            continue
        yield message, field
        if field.message_type and not field.message_type.GetOptions().map_entry:
            inner = getattr(message, field.name)
            is_set = field.is_repeated or message.HasField(field.name)
            for part in (inner if field.is_repeated else [inner]) if is_set else ():
                yield from _fields(part)


def _mutate_list(field, values, rng):
    changes = ["one"] * 5 + ["all", "removed", "repeated", "reversed", "emptied"]
    change = rng.choice(changes[6:] if field.message_type else changes) if values else "added"
    place = rng.randrange(len(values) or 1)
    if change == "added" and field.message_type:
        values.add()
    elif change == "added":
        empty = {Field.TYPE_STRING: "", Field.TYPE_BYTES: b""}.get(field.type, 0)
        values.append(_value(field, empty, rng))
    elif change in ("one", "all"):
        old, new = values[place], _value(field, values[place], rng)
        for i in range(len(values)) if change == "all" else [place]:
            values[i] = new
        change += f" from {old!r:.30} to {new!r:.30}"
    elif change == "repeated":
        values.append(values[place])
    elif change == "reversed":
        values.reverse()
    else:
        del values[slice(place, place + 1) if change == "removed" else slice(None)]
    return change


def _value(field, old, rng):
    if field.type == Field.TYPE_BYTES:
        return _bytes(field.name, old, rng)
    if field.type == Field.TYPE_STRING:
        return rng.choice([*_TEXTS, old.swapcase()])
    if field.type == Field.TYPE_BOOL:
        return not old
    if field.cpp_type not in _BITS:
        return rng.choice([*_FLOATS, -old, 2 * old, old * 1e6])
    end = 2 ** _BITS[field.cpp_type]
    least = -end if field.cpp_type in _SIGNED else 0
    new = rng.choice([0, 1, old + 1, old - 1, -old, old // 2, 2 * old, 10**5, end // 2, end, least])
    return min(max(new, least), end - 1)


def _bytes(name, old, rng):
    if not old or rng.random() < 0.15:
        return mutate_bytes(old, rng)
    if name in _MESSAGES:
        mutate(inner := _MESSAGES[name].FromString(old), rng)
        return inner.SerializeToString()
    if name not in _ARRAYS:
        return mutate_bytes(old, rng)
    array = np.frombuffer(old, _ARRAYS[name]).copy()
    if rng.random() < 0.3:
        return (array * rng.choice([-1, 0, 1_000])).tobytes()
    is_whole = array.dtype.kind == "i"
    array[rng.randrange(len(array))] = rng.choice((-2, -1, 0, 99) if is_whole else _FLOATS)
    return array.tobytes()
