"""Lines among a file's rows that are no rows: a rule under the header, totals and footnotes."""

import re
from collections.abc import Iterator

import numpy as np
import polars as pl

from collab_core.base.errors import listing
from collab_core.data.formats import DecimalMark
from collab_core.data.rows import Floats
from collab_core.tables.cells.notation import undecorated
from collab_core.tables.cells.numbers import parse_numbers
from collab_core.tables.sources.sheet import Sheet

_RULE = re.compile(r"[-=+_ ]{2,}|-")
_WORDS = (
    r"((grand|sub|overall)[- ]?)?(totals?|totale|totaal|totaux|sum|summe|gesamt(summe|ergebnis)?"
    r"|insgesamt|somme|suma|all|overall|average|mean)"
)
_TOTAL = rf"(?i)^\s*{_WORDS}\b.{{0,30}}$|^.{{1,30}}\s(total|gesamt|ergebnis)\s*$"
_ONLY_TOTAL = re.compile(rf"(?i){_WORDS}\s*:?")
_FOOTNOTE = re.compile(r"(?i)[*\u2020(\[].*[a-z].*|(notes?|sources?)\b.*|\S+(\s+\S+){3,}")
_NAMING_COLUMNS = 5  # the word for a total stands in one of the first so many
_MOST_TOTALS = 1_000  # a word that is commoner is a category


def without_other_lines(source: str, sheet: Sheet) -> Sheet:
    """For a sheet of text whose rows have lines."""
    frame, lines = sheet.frame, sheet.lines
    if lines is None or frame.height < 2:
        return sheet
    has_rule = all(_RULE.fullmatch(cell.strip()) for cell in frame.row(0) if cell) and all(
        frame.row(0)
    )
    start, stop = int(has_rule), frame.height
    while stop - start > 1 and _is_footnote(frame.row(stop - 1)):
        stop -= 1
    totals = [start + row for row in _totals(frame[start:stop])]
    skipped = {"a rule": range(start), "a total": totals, "a footnote": range(stop, frame.height)}
    if not any(skipped.values()):
        return sheet
    for what, rows in skipped.items():
        if rows:
            places = listing(str(lines[row]) for row in rows)
            sheet.notes.append(f"{source}: line(s) {places} are read as {what}, and are skipped.")
    kept = np.setdiff1d(np.arange(start, stop), totals)
    sheet.skipped_lines = sorted(
        [*sheet.skipped_lines, *(lines[r] for its in skipped.values() for r in its)]
    )
    sheet.frame, sheet.lines = frame[kept], np.asarray(lines)[kept].tolist()
    sheet.former = {name: its[kept] for name, its in sheet.former.items()}
    return sheet


def _is_footnote(cells: tuple[str | None, ...]) -> bool:
    first, *others = ((cell or "").strip() for cell in cells)
    return len(others) > 1 and not any(others) and bool(_FOOTNOTE.fullmatch(first))


def _totals(frame: pl.DataFrame) -> Iterator[int]:
    """A "Total" may be a kind of operation. So its numbers must add up, or it must be alone."""
    named = frame[:, :_NAMING_COLUMNS].select(pl.any_horizontal(pl.all().str.contains(_TOTAL)))
    rows, last = named.to_series().fill_null(False).arg_true().to_list(), frame.height - 1
    is_last_unnamed = last not in rows and not (frame[last, 0] or "").strip()
    if len(rows) > _MOST_TOTALS or not (rows or is_last_unnamed):
        return
    numbers = np.column_stack([_numbers(column) for column in frame])
    is_data, start, found, ordinary = np.ones(frame.height, dtype=bool), 0, {}, set()
    for row in [*rows, *[last] * is_last_unnamed]:
        cells = [(cell or "").strip() for cell in frame.row(row)]
        words = [c for c, x in zip(cells, numbers[row], strict=True) if c and not np.isfinite(x)]
        # Other text may say what it is a total of, and then comes before the word.
        name = words[-1] if row in rows and re.search(_TOTAL, words[-1]) else ""
        is_bare = bool(_ONLY_TOTAL.fullmatch(name))
        parts = [numbers[start:row], numbers[:row][is_data[:row]]] if row else [numbers[1:]]
        adding_up = max(_adding_up(part, numbers[row]) for part in parts)
        is_alone = row == last and is_bare and len(words) == 1 and not all(cells)
        if (name or not words) and (adding_up > (not name) or is_alone):
            is_data[row], start, found[row] = False, row + 1, name
        else:
            ordinary.add(name)
    # Where some rows with that word are ordinary, the others add up by chance.
    yield from (row for row, name in found.items() if not (name and name in ordinary))


def _numbers(text: pl.Series) -> Floats:
    text = text.str.strip_chars()
    digits = bare.text if (bare := undecorated(text)) else text
    both = (parse_numbers(digits, mark) for mark in DecimalMark)
    return max(both, key=pl.Series.count).to_numpy()


def _adding_up(rows: Floats, total: Floats) -> int:
    """In how many columns it is their sum, and too large to be an ordinary value."""
    if len(rows) < 2:
        return 0
    cells = np.nan_to_num(rows)
    is_large = abs(total) > np.maximum(abs(cells).max(axis=0), 1)
    return int((np.isclose(cells.sum(axis=0), total, rtol=1e-3) & is_large).sum())
