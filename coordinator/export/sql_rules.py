"""A rule's scores as SQL: for each class, the terms to add, in the order that `predict` adds."""

from collections.abc import Mapping, Sequence
from typing import assert_never

import numpy as np

from collab_core.models.encoder import HingeInput, NumberInput
from collab_core.models.model import Model
from collab_core.models.rules import LEAF, Linear, Trees
from coordinator.export.columns import (
    CategoryColumn,
    Column,
    GapInput,
    Input,
    LevelInput,
    inputs_of,
)
from coordinator.export.sql_text import as_float, numbers

_MAX_NESTING = 7  # SQLite's parser holds about 12 CASEs within one another
_MANY_CUTS = 500


def score_terms(
    model: Model, columns: Mapping[str, Column], cells: Mapping[str, str]
) -> list[list[str]]:
    """`cells` has the name in SQL of each column's reading."""
    rule, inputs = model.rule, inputs_of(model.encoder)
    values = [_input(one, columns[one.column], cells[one.column]) for one in inputs]
    if isinstance(rule, Linear):
        terms = [_linear_terms(weights, values) for weights in rule.weights.tolist()]
    else:
        assert isinstance(rule, Trees)
        terms = _TreeWriter(rule, inputs, values).terms()
    return [[*own, as_float(bias)] for own, bias in zip(terms, numbers(rule.bias), strict=True)]


def _input(one: Input, column: Column, cell: str) -> str:
    match one:
        case NumberInput(fill=fill):
            return cell if fill is None else f"COALESCE({cell}, {numbers([fill])[0]})"
        case GapInput():
            return f"CAST({cell} IS NULL AS INTEGER)"
        case LevelInput(level=level):
            assert isinstance(column, CategoryColumn)
            return f"CAST({cell} = {column.levels.index(level)} AS INTEGER)"
        case HingeInput():
            (knot,) = numbers([one.knot])
            return f"CASE WHEN {cell} > {knot} THEN {cell} - {knot} ELSE 0 END"
        case _:
            assert_never(one)


def _linear_terms(weights: Sequence[float], values: Sequence[str]) -> list[str]:
    terms = zip(weights, numbers(weights), values, strict=True)
    return [f"{as_float(written)} * {value}" for weight, written, value in terms if weight]


class _TreeWriter:
    """Writes each tree as a CASE for each class that it scores.

    A split's simpler side is nested, and its other side goes on in the same CASE, so a deep tree
    needs little nesting.
    """

    def __init__(self, trees: Trees, inputs: Sequence[Input], values: Sequence[str]) -> None:
        self._trees, self._inputs, self._values = trees, inputs, values
        self._written = numbers(trees.value)
        self._has_many_cuts = len(np.unique(trees.value[trees.feature != LEAF])) > _MANY_CUTS
        self._left, self._right = trees.left.tolist(), trees.right.tolist()
        self._nesting = [0] * len(trees.feature)
        scored = zip(trees.target.tolist(), (trees.value != 0).tolist(), strict=True)
        self._classes = [{target} if adds else set() for target, adds in scored]  # below a node
        for node in np.flatnonzero(trees.feature != LEAF)[::-1].tolist():
            left, right = self._left[node], self._right[node]
            simpler, other = sorted([self._nesting[left], self._nesting[right]])
            self._nesting[node] = max(simpler + 1, other)
            self._classes[node] = self._classes[left] | self._classes[right]

    def terms(self) -> list[list[str]]:
        terms: list[list[str]] = [[] for _ in self._trees.bias]
        for root in self._trees.roots.tolist():
            for target in self._classes[root]:
                terms[target].append(self._score(root, target))
        return terms

    def _score(self, node: int, target: int) -> str:
        cases, last = self._cases(node, target, [])
        return f"CASE {' '.join(cases)} ELSE {as_float(last)} END" if cases else as_float(last)

    def _cases(self, node: int, target: int, above: list[str]) -> tuple[list[str], str]:
        """For rows that meet the conditions `above`: the WHENs, and the leaf of all the rest."""
        cases = []
        while self._nesting[node] and target in self._classes[node]:
            left, right = self._left[node], self._right[node]
            goes_left = self._nesting[left] <= self._nesting[right]
            simpler, other = (left, right) if goes_left else (right, left)
            conditions = [*above, self._condition(node, goes_left=goes_left)]
            if 0 < self._nesting[simpler] < _MAX_NESTING:
                score = self._score(simpler, target)
            else:
                inner, score = self._cases(simpler, target, conditions)
                cases += inner
            cases.append(f"WHEN {' AND '.join(conditions)} THEN {score}")
            node = other
        return cases, self._written[node] if target in self._classes[node] else "0"

    def _condition(self, node: int, *, goes_left: bool) -> str:
        feature = self._trees.feature[node]
        one, value = self._inputs[feature], self._values[feature]
        cut = self._written[node]
        if self._has_many_cuts and isinstance(one, NumberInput):
            # The same number. SQLite takes quadratic time to gather those that it sees as constant.
            cut = f"COALESCE({cut}, {value})"
        condition = f"{value} {'<=' if goes_left else '>'} {cut}"
        has_gaps = isinstance(one, NumberInput) and one.fill is None
        if has_gaps and self._trees.missing_goes_left[node] == goes_left:
            return f"({condition} OR {value} IS NULL)"
        return condition
