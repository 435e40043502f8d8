"""ONNX nodes that read cells, and turn them into a rule's inputs."""

import re
from collections.abc import Mapping, Sequence
from typing import assert_never

import numpy as np

from collab_core.base.spelling import fold
from collab_core.models.encoder import HingeInput, NumberInput
from coordinator.export.columns import (
    BLANKS,
    CategoryColumn,
    Column,
    GapInput,
    Input,
    LevelInput,
    NumberColumn,
)
from coordinator.export.onnx_graph import Graph


class GraphCells:
    """Computes each input once, however many voters use it."""

    def __init__(self, graph: Graph, columns: Mapping[str, Column]) -> None:
        self._graph, self._columns = graph, columns
        self._numbers: dict[str, str] = {}
        self._inputs: dict[Input, str] = {}

    def matrix(self, inputs: Sequence[Input]) -> str:
        for one in inputs:
            if one not in self._inputs:
                self._inputs[one] = self._graph.as_column(self._input(one))
        return self._graph.op("Concat", *(self._inputs[one] for one in inputs), axis=1)

    def _input(self, one: Input) -> str:
        graph, column = self._graph, self._columns[one.column]
        if isinstance(one, LevelInput):
            assert isinstance(column, CategoryColumn)
            pattern = _pattern(column, column.levels.index(one.level))
            return graph.as_double(graph.op("RegexFullMatch", column.name, pattern=pattern))
        assert isinstance(column, NumberColumn)
        cell = self._number(column)
        match one:
            case NumberInput(fill=fill):
                if fill is None:
                    return cell
                return graph.op("Where", graph.op("IsNaN", cell), graph.constant(fill), cell)
            case GapInput():
                return graph.as_double(graph.op("IsNaN", cell))
            case HingeInput():
                knot = graph.constant(one.knot)
                is_above = graph.op("Greater", cell, knot)
                return graph.op("Where", is_above, graph.op("Sub", cell, knot), graph.constant(0))
            case _:
                assert_never(one)

    def _number(self, column: NumberColumn) -> str:
        if column.name not in self._numbers:
            changes = [
                ("Equal", marker, np.nan) for marker in (*column.gap_numbers, np.inf, -np.inf)
            ]
            if column.clipped_to:  # Clip does not promise to keep NaN
                low, high = column.clipped_to
                changes += [("Less", low, low), ("Greater", high, high)]
            graph, cell = self._graph, column.name
            for comparison, limit, instead in changes:
                applies = graph.op(comparison, cell, graph.constant(limit))
                cell = graph.op("Where", applies, graph.constant(instead), cell)
            self._numbers[column.name] = cell
        return self._numbers[column.name]


def _pattern(column: CategoryColumn, code: int) -> str:
    """In RE2's syntax. ONNX's own change of letter case would depend on the machine's locale."""
    texts = {text for text, meaning in column.spellings.items() if meaning == code}
    if not texts:
        return r"[^\s\S]"  # no cell reads as this level
    if column.is_folded:
        texts |= {form for text in texts for form in (fold(text), fold(text).replace("ss", "ß"))}
    blank = f"[{''.join(map(_escaped, BLANKS))}]"
    forms = set()
    for text in texts:
        if column.is_folded and re.fullmatch(r"-?\d+", fold(text)):
            forms.add(rf"{''.join(map(_escaped, fold(text)))}(?:\.0*)?")
        else:
            spaces = f"{blank}+" if column.joins_spaces else " "
            forms.add("".join(spaces if c == " " else _escaped(c) for c in text))
    return f"{'(?i)' if column.is_folded else ''}{blank}*(?:{'|'.join(sorted(forms))}){blank}*"


def _escaped(character: str) -> str:
    return character if character.isalnum() else rf"\x{{{ord(character):x}}}"
