"""Counting a model's mistakes by subgroup.

A partition of the rows is itself a model, whose classes are the names of its groups. So it is sent,
checked and matched to a site's columns as any model is. Its last group has whatever is left over.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from collab_core.base.spelling import fold
from collab_core.data.rows import MISSING_CODE, Bools, Coded, Features, Ints, Rows
from collab_core.models.encoder import CategoryInput, Encoder, NumberInput, require
from collab_core.models.model import Model
from collab_core.models.rules import LEAF, Linear, Node, Trees
from collab_core.protocol.metrics import Confusion

MAX_PARTITIONS, MAX_GROUPS = 8, 16  # and groups in each


def by_cuts(column: str, cuts: Sequence[float], names: Sequence[str]) -> Model:
    """A group below each cut, one from the last cut on, and one for gaps."""
    nodes = [Node(0, np.finfo(float).max, 2, 1), Node()]
    for cut in cuts:
        nodes += [Node(0, np.nextafter(cut, -np.inf), len(nodes) + 1, len(nodes) + 2), Node()]
    trees = Trees.from_nodes(np.zeros(len(names)), [*nodes, Node()])
    is_leaf, target = trees.feature == LEAF, trees.target.copy()
    target[is_leaf] = np.roll(np.arange(len(names)), 1)
    rule = replace(trees, target=target, value=np.where(is_leaf, 1.0, trees.value))
    return Model(tuple(names), Encoder((NumberInput(column),)), rule)


def by_levels(column: str, levels: Sequence[str], names: Sequence[str]) -> Model:
    """A group for each level, and one for gaps and all other values."""
    rule = Linear(np.eye(len(names), len(levels)), np.append(np.zeros(len(levels)), 0.5))
    return Model(tuple(names), Encoder(categories=(CategoryInput(column, tuple(levels)),)), rule)


def check_partitions(partitions: Sequence[Model]) -> None:
    names = [name for partition in partitions for name in partition.classes]
    is_few = all(len(partition.classes) <= MAX_GROUPS for partition in partitions)
    require(len(partitions) <= MAX_PARTITIONS and is_few, "it has too many subgroups")
    require(len(names) == len(set(names)), "two of its subgroups have one name")


def outcomes(model: Model, rows: Rows, positive: str | None) -> Bools:
    """What each row adds to each of a Confusion's counts."""
    predicted = model.predict(rows.features).codes
    wrong = predicted != model.class_codes(rows.labels)
    is_positive = alarm = np.zeros(len(rows), dtype=bool)
    if positive is not None:
        is_positive = is_class(rows, model, positive)
        alarm = ~is_positive & (predicted == model.class_code(positive))
    return np.column_stack([np.ones_like(wrong), wrong, is_positive, is_positive & wrong, alarm])


def is_class(rows: Rows, model: Model, label: str) -> Bools:
    """By the model's rule for letter case, also where the model does not know that class."""
    labels = rows.labels.folded() if model.caseless else rows.labels
    return np.asarray(labels.codes_in([fold(label) if model.caseless else label]) != MISSING_CODE)


def by_group(
    partitions: Sequence[Model], features: Features, added: Bools, minimum: int = 1
) -> dict[str, Confusion]:
    """`added` has the rows' `outcomes`.

    A group under the floor is left out, with as many rows of the largest as hide its size. Which
    rows count so depends on their groups and their order, and never on their mistakes.
    """
    found = {}
    for partition in partitions:
        groups = partition.predict(features)
        kept = over_the_floor(groups, minimum)
        for code, name in enumerate(partition.classes):
            found[name] = Confusion.of(added[kept[groups.codes[kept] == code]].sum(axis=0).tolist())
    return found


def over_the_floor(groups: Coded, minimum: int) -> Ints:
    """All but the rows of a group under the floor, and as many more as hide their number."""
    counts = groups.counts()
    is_out = (counts < minimum)[groups.codes]
    # The first rows of the shuffle are as good as random ones.
    spare = np.flatnonzero(groups.codes == counts.argmax())
    is_out[spare[: -is_out.sum() % minimum]] = True
    if is_out.any() and len(spare) < 2 * minimum:
        is_out[:] = True
    return np.flatnonzero(~is_out)
