"""How `predict` reads each of a model's columns, as plain data that an export can follow."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import polars as pl

from collab_core.data.formats import UNKNOWN, ColumnFormat, Content, DateOrder
from collab_core.data.rows import MISSING_CODE, NOT_AVAILABLE, Kind
from collab_core.data.truths import SPELLINGS, places_in
from collab_core.models.encoder import Encoder, HingeInput, NumberInput
from collab_core.models.model import Model
from collab_core.tables.cells.dates import last_short_year
from collab_core.tables.cells.parsing import ERROR_CELLS
from collab_core.tables.reader import Table
from collab_core.tables.unlabelled import features

BLANKS = " \t\n\r\u00a0"  # what an export takes for a space
# A number beyond these is no count of days since 1970: perhaps seconds, or a Julian day.
DAYS = (-680_000, 1_000_000)
_TRUTHS = {
    form(word) for pair in SPELLINGS for word in pair for form in (str, str.upper, str.title)
}


@dataclass(frozen=True)
class NumberColumn:
    """Numbers, dates as days since 1970, or times as hours."""

    name: str
    content: Content
    gap_texts: Sequence[str]  # in upper case
    gap_numbers: Sequence[float]
    clipped_to: tuple[float, float] | None
    dates: DateOrder | None
    last_short_year: int
    is_flag: bool  # it holds 0 and 1, which may be spelled as truth values


@dataclass(frozen=True)
class CategoryColumn:
    """Any text that is none of its spellings counts as a gap."""

    name: str
    levels: Sequence[str]
    spellings: Mapping[str, int]  # with the place of the level that each means
    gap_texts: Sequence[str]
    is_folded: bool  # letter case and a whole number's decimal zeros do not matter
    joins_spaces: bool  # a run of blanks between words is one space


Column: TypeAlias = NumberColumn | CategoryColumn


def columns_of(
    model: Model,
    formats: Mapping[str, ColumnFormat] | None,
    missing: Sequence[str],
    flags: Collection[str],
) -> dict[str, Column]:
    """By their names in `model.exact`. Without `formats`, the reading is the classic one."""
    markers = _table(dict.fromkeys(model.columns, ())).markers_with(missing)
    columns: dict[str, Column] = {}
    for name, kind in sorted(model.columns.items()):
        key, stored = model.case.key(name), (formats or {}).get(name, UNKNOWN)
        gap_texts = [*markers.texts(name, classic=formats is None), NOT_AVAILABLE]
        if kind is Kind.NUMERIC:
            is_number = stored.content not in (Content.DATE, Content.TIME)
            columns[key] = NumberColumn(
                name,
                Content.NUMBER if is_number else stored.content or Content.NUMBER,
                gap_texts if formats is None else [*gap_texts, *ERROR_CELLS],
                markers.numbers(name) if is_number else [],
                stored.range if stored.clipped else None,
                stored.dates,
                last_short_year(stored),
                is_flag=name in flags,
            )
        else:
            levels = sorted(model.exact.levels(key))
            columns[key] = CategoryColumn(
                name,
                levels,
                _spellings(model, name, levels, formats, missing),
                gap_texts,
                is_folded=model.case.is_ignored or bool(stored.categories),
                joins_spaces=formats is not None,
            )
    return columns


def _spellings(
    model: Model,
    name: str,
    levels: Sequence[str],
    formats: Mapping[str, ColumnFormat] | None,
    missing: Sequence[str],
) -> dict[str, int]:
    """The reader itself says what each text means, so that its rules are not repeated here."""
    listed = (formats or {}).get(name, UNKNOWN).categories
    texts = {*model.levels(name), *listed, *(text for own in listed.values() for text in own)}
    candidates = sorted(texts | _TRUTHS)
    table, rows = _table({name: candidates}), np.arange(len(candidates))
    read = features(table, rows, {name: Kind.CATEGORICAL}, formats, missing).as_coded(name)
    codes = places_in(levels, model.case.cells(read)).tolist()
    return {t: code for t, code in zip(candidates, codes, strict=True) if code != MISSING_CODE}


def _table(texts: Mapping[str, Sequence[str]]) -> Table:
    frame = pl.DataFrame([pl.Series(name, cells, pl.String) for name, cells in texts.items()])
    return Table(frame, "The model's own categories", warn=lambda _: None)


@dataclass(frozen=True)
class GapInput:
    """1 where the cell is a gap, or 0."""

    column: str


@dataclass(frozen=True)
class LevelInput:
    """1 where the cell is this level, or 0."""

    column: str
    level: str


Input: TypeAlias = NumberInput | GapInput | LevelInput | HingeInput


def inputs_of(encoder: Encoder) -> list[Input]:
    """In the order of `Encoder.encode`."""
    return [
        *encoder.numbers,
        *map(GapInput, encoder.missing_flags),
        *(LevelInput(c.column, level) for c in encoder.categories for level in c.levels),
        *encoder.hinges,
    ]
