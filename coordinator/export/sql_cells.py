"""SQL that reads cells: a number or NULL for a numeric column, and a level's place for others."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from string import digits

from collab_core.base.spelling import fold
from collab_core.data.formats import Content
from collab_core.data.rows import MISSING_CODE
from collab_core.data.truths import SPELLINGS
from coordinator.export.columns import BLANKS, DAYS, CategoryColumn, Column, NumberColumn
from coordinator.export.sql_moments import read_moments
from coordinator.export.sql_text import Steps, as_float, numbers, text

STRAYS = "strays"  # how many of a row's cells should be numbers, and are not
_REPLACEMENTS_A_STEP = 12  # SQLite's parser holds about 25 calls within one another
_IN_SQLITE = "CAST(0.75 AS INTEGER) = 0"  # PostgreSQL rounds
_LAST_CASED_LETTER = 0x1E943
_INVISIBLE = "\u200b"  # `predict` drops it, so it is free for marking spaces


def read_cells(steps: Steps, columns: Mapping[str, Column]) -> None:
    """Replaces each of these columns of the last step by its reading, and adds STRAYS."""
    numeric = {n: column for n, column in columns.items() if isinstance(column, NumberColumn)}
    others = {n: column for n, column in columns.items() if isinstance(column, CategoryColumn)}
    _read_numbers(steps, numeric)
    if others:
        _read_categories(steps, others)


def _trimmed(cell: str) -> str:
    return f"ltrim(rtrim(CAST({cell} AS TEXT), {text(BLANKS)}), {text(BLANKS)})"


def _read_numbers(steps: Steps, columns: Mapping[str, NumberColumn]) -> None:
    """SQLite keeps any text in any column, and would cast what is no number to 0."""
    if not columns:
        steps.add({STRAYS: "0"})
        return
    written = {name: f"{name}_text" for name in columns}
    steps.add({written[name]: _text_or_gap(name, column) for name, column in columns.items()})
    moments = {
        f"{n}_moment": (written[n], c)
        for n, c in columns.items()
        if c.content is not Content.NUMBER
    }
    read_moments(steps, moments)
    steps.add({name: _value(name, written[name], c) for name, c in columns.items()}, drop=moments)
    strays = [
        f"CASE WHEN {name} IS NULL AND {written[name]} IS NOT NULL THEN 1 ELSE 0 END"
        for name in columns
    ]
    steps.add_sums({STRAYS: strays}, drop=set(written.values()))
    if bounded := {n: _bounded(n, c) for n, c in columns.items() if c.gap_numbers or c.clipped_to}:
        steps.add(bounded)


def _text_or_gap(cell: str, column: NumberColumn) -> str:
    listed = ", ".join(map(text, dict.fromkeys(column.gap_texts)))
    trimmed = _trimmed(cell)
    return f"CASE WHEN upper({trimmed}) NOT IN ({listed}) THEN upper({trimmed}) END"


def _value(cell: str, written: str, column: NumberColumn) -> str:
    exponent = f"ltrim(ltrim({written}, '+-'), '{digits}.')"
    is_number = (
        f"rtrim({written}, '{digits}.') <> {written} AND substr({exponent}, 1, 1) IN ('', 'E') "
        f"AND ltrim(ltrim(substr({exponent}, 2), '+-'), '{digits}') = '' "
        f"AND substr(ltrim({written}, '+-.'), 1, 1) NOT IN ('', 'E') "
        f"AND {written} NOT LIKE '%.%.%' AND replace({written}, '+', '-') NOT LIKE '%--%'"
    )
    # SQLite's text of a float lacks digits. In PostgreSQL, only the text of a 4-byte 0.1 is 0.1.
    # PostgreSQL can cast any type to NAME, and that to a float. SQLite leaves a number as it is.
    exact = as_float(f"CAST({cell} AS NAME)")
    number = f"CASE WHEN {_IN_SQLITE} THEN {exact} ELSE {as_float(written)} END"
    if column.content is Content.DATE:
        number = f"CASE WHEN {as_float(written)} BETWEEN {DAYS[0]} AND {DAYS[1]} THEN {number} END"
    cases = [f"WHEN {is_number} THEN {number}"]
    for truth, words in enumerate(zip(*SPELLINGS, strict=True)) if column.is_flag else ():
        cases.append(
            f"WHEN {written} IN ({', '.join(text(w.upper()) for w in words)}) THEN {truth}"
        )
    otherwise = "" if column.content is Content.NUMBER else f" ELSE {cell}_moment"
    return f"CASE {' '.join(cases)}{otherwise} END"


def _bounded(cell: str, column: NumberColumn) -> str:
    cases = []
    if column.gap_numbers:
        cases.append(f"WHEN {cell} IN ({', '.join(numbers(column.gap_numbers))}) THEN NULL")
    if column.clipped_to:
        low, high = numbers(column.clipped_to)
        cases.append(f"WHEN {cell} < {low} THEN {low} WHEN {cell} > {high} THEN {high}")
    return f"CASE {' '.join(cases)} ELSE {cell} END"


def _read_categories(steps: Steps, columns: Mapping[str, CategoryColumn]) -> None:
    steps.add({name: _trimmed(name) for name in columns})
    changes = {name: _replacements(column) for name, column in columns.items()}
    for start in range(0, max(map(len, changes.values())), _REPLACEMENTS_A_STEP):
        parts = {name: own[start : start + _REPLACEMENTS_A_STEP] for name, own in changes.items()}
        steps.add({name: _replaced(name, part) for name, part in parts.items() if part})
    steps.add({name: _code(name, column) for name, column in columns.items()})


def _keys(column: CategoryColumn) -> dict[str, int]:
    return {fold(t) if column.is_folded else t: code for t, code in column.spellings.items()}


def _replacements(column: CategoryColumn) -> list[tuple[str, str]]:
    """Only those that could turn a cell into one of this column's spellings."""
    keys, changes = "\n".join(_keys(column)), []
    if column.joins_spaces and " " in keys:
        changes += [(blank, " ") for blank in BLANKS if blank != " "]
        changes += [(" ", f" {_INVISIBLE}"), (f"{_INVISIBLE} ", ""), (_INVISIBLE, "")]
    if column.is_folded:
        changes += [(letter, folded) for letter, folded in _foldings() if folded in keys]
    return changes


@cache
def _foldings() -> list[tuple[str, str]]:
    """Beyond ASCII, where `lower` depends on the database and its locale."""
    letters = map(chr, range(0x80, _LAST_CASED_LETTER + 1))
    return [(c, fold(c)) for c in letters if c.casefold() != c and fold(c) != c]


def _replaced(cell: str, changes: Sequence[tuple[str, str]]) -> str:
    for old, new in changes:
        cell = f"replace({cell}, {text(old)}, {text(new)})"
    return cell


def _code(cell: str, column: CategoryColumn) -> str:
    keys, unknown = _keys(column), str(MISSING_CODE)
    if not column.is_folded:
        return _lookup(cell, keys, unknown)
    wholes = {f"{key}.": code for key, code in keys.items() if re.fullmatch(r"-?\d+", key)}
    return _lookup(f"lower({cell})", keys, _lookup(f"rtrim({cell}, '0')", wholes, unknown))


def _lookup(cell: str, codes: Mapping[str, int], otherwise: str) -> str:
    cases = " ".join(f"WHEN {text(key)} THEN {code}" for key, code in codes.items())
    return f"CASE {cell} {cases} ELSE {otherwise} END" if cases else otherwise
