"""Stata, SPSS and SAS files, with their value labels, missing codes and dates.

Such a file keeps a date as a number, which only its display format marks as one. pyreadstat
converts only some spellings of those formats, such as %td but not %tdDD/NN/CCYY, and takes a
duration modulo 24 hours. So dates are converted here.
"""

import io
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import polars as pl
import pyreadstat

from collab_core.base.errors import InputError, listing
from collab_core.base.spelling import fold
from collab_core.tables.sources.cell_text import cell_text, sheet_of
from collab_core.tables.sources.file_types import Format, sas_catalog
from collab_core.tables.sources.sheet import MAX_CELLS, Sheet, check_size

Conversion: TypeAlias = Callable[[float], date | timedelta]
_EPOCH, _SPSS_EPOCH = datetime(1960, 1, 1), datetime(1582, 10, 14)


def _days(count: float) -> date:
    return (_EPOCH + timedelta(count)).date()


def _weeks(count: float) -> date:
    years, weeks = divmod(int(count), 52)  # Stata's years all have 52
    return date(_EPOCH.year + years, 1, 1) + timedelta(weeks=weeks)


def _periods(months_each: int, count: float) -> date:
    years, months = divmod(int(count) * months_each, 12)
    return date(_EPOCH.year + years, months + 1, 1)


def _seconds(count: float) -> timedelta:
    return timedelta(seconds=round(count, 3))


_STATA: dict[str, Conversion] = {
    r"%-?t[cC][Hh]+[:.]MM[:.Ss_AaPpMm]*": lambda count: _seconds(count / 1_000),
    r"%-?t[cC].*": lambda count: _EPOCH + _seconds(count / 1_000),
    r"%-?t?d.*": _days,
    r"%-?tw.*": _weeks,
    r"%-?tm.*": partial(_periods, 1),
    r"%-?tq.*": partial(_periods, 3),
    r"%-?th.*": partial(_periods, 6),
}
_SPSS: dict[str, Conversion] = {
    r"[AEJS]?DATE|QYR|MOYR|WKYR": lambda count: (_SPSS_EPOCH + _seconds(count)).date(),
    r"DATETIME|YMDHMS": lambda count: _SPSS_EPOCH + _seconds(count),
    r"[DM]?TIME": _seconds,
}
_PARTS_OF_A_DATE = "YEAR|QTRR?|MONTH|MONNAME|DAY|JULDAY|WEEKDAY|DOWNAME"  # that show only one
_SAS: dict[str, Conversion] = {
    _PARTS_OF_A_DATE: _days,
    r"DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|MONYY|YYMON|JULIAN|(WEEK|WORD)DAT[EX]"
    r"|(B|E|IS)8601DA|NLDATE[LMSW]?|EURDF(DD|DE|MY|WDX|WKX)": _days,
    r"DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX)|(B|E|IS)8601D[NTXZ]|NLDATM[LMSW]?|EURDFDT": (
        lambda count: _EPOCH + _seconds(count)
    ),
    r"TIME|TIMEAMPM|TOD|HHMM|MMSS|(B|E|IS)8601T[MZ]|NLTIME": _seconds,
}


def format_name(display: str) -> str:
    """A SAS or SPSS format without its width: DATE, for date9."""
    return display.upper().rstrip("0123456789.")


def date_conversion(kind: Format, display: str) -> Conversion | None:
    if kind is Format.STATA:
        known = _STATA
    else:
        known, display = _SPSS if kind is Format.SPSS else _SAS, format_name(display)
    return next((known[pattern] for pattern in known if re.fullmatch(pattern, display)), None)


_Labels: TypeAlias = Mapping[Any, str]  # by code
_READERS = {
    Format.STATA: pyreadstat.read_dta,
    Format.SPSS: pyreadstat.read_sav,
    Format.SAS: pyreadstat.read_sas7bdat,
    Format.SAS_TRANSPORT: pyreadstat.read_xport,
}
_CODE_FOR_A_GAP = re.compile(r"-\d+|9+[6-9]|7{2,}|8{2,}")
_DIGITS_FOR_A_GAP = {7, 8, 9}  # where no other code has a label
_APART = 10  # codes such as 10, 20 and 30 leave room for others, and are no points of a scale
_TRANSPORT_RECORD = 80  # bytes
_FAILURES = (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError)


def read_statfile(path: Path, content: bytes, kind: Format, encoding: str | None) -> Sheet:
    columns, about = _parse(path, content, kind, encoding)
    catalog = _catalog(path, encoding) if kind in (Format.SAS, Format.SAS_TRANSPORT) else {}
    notes, faults, former = [], {}, {}
    for name, cells in columns.items():
        display = about.original_variable_types[name] or ""
        stored_as = about.readstat_variable_types[name]
        labels = about.variable_value_labels.get(name) or catalog.get(format_name(display), {})
        labels = {code: label for code, label in labels.items() if label.strip()}
        if stored_as == "float":  # as a double, the 0.1 that was typed is 0.10000000149011612
            cells = [None if cell is None else float(str(np.float32(cell))) for cell in cells]
        is_a_part = re.fullmatch(_PARTS_OF_A_DATE, format_name(display))
        if is_a_part or (labels and not date_conversion(kind, display)):
            was_named = stored_as == "string" or _were_categories(cells, labels)
            as_named = _as_text([labels.get(cell, cell) for cell in cells])
            former[name] = as_named if was_named else _as_text(cells)
        if stored_as != "string" and (conversion := date_conversion(kind, display)):
            try:  # a labelled code, such as 0 for "never", is no date
                cells = [None if c is None else labels.get(c) or conversion(c) for c in cells]
            except (OverflowError, ValueError):
                faults[name] = (
                    f"{path}: column {name!r} is formatted as dates, and holds a number beyond the "
                    "years 1 to 9999. Correct the cell or the format, declare that number as "
                    "missing in the file, or leave the column out with --drop."
                )
        elif labels and (stored_as == "string" or _name_categories(labels)):
            names = _told_apart(labels)
            cells = [names.get(cell, cell) for cell in cells]
        elif labels and (codes := sorted(labels.keys() & set(cells))):
            shown = listing(f"{cell_text(code)} is {labels[code]!r}" for code in codes)
            notes.append(
                f"{path}: column {name!r} is read as numbers, though {shown}. If such a code "
                "marks a gap, declare it as missing in the file, or add --missing with the code."
            )
        columns[name] = cells
    sheet = sheet_of(str(path), list(columns), zip(*columns.values(), strict=True))
    return replace(sheet, notes=notes, faults=faults, former=former)


def _as_text(cells: Sequence[Any]) -> pl.Series:
    return pl.Series([cell_text(cell) or None for cell in cells], dtype=pl.String)


def _parse(
    path: Path, content: bytes, kind: Format, encoding: str | None
) -> tuple[dict[str, list[Any]], Any]:
    """pyreadstat gives None for every kind of missing code."""
    if kind is Format.SAS_TRANSPORT:
        _check_transport(path, content)
    # Stata's labels come last, and pyreadstat gives the bare codes if they are cut off.
    if content.startswith(b"<stata_dta>") and b"</stata_dta>" not in content:
        raise InputError(f"{path} is a Stata file that is cut short. Copy it again.")
    read = partial(
        _READERS[kind], encoding=encoding, output_format="dict", disable_datetime_conversion=True
    )
    try:
        _, about = read(io.BytesIO(content), metadataonly=True)
        check_size(str(path), about.number_rows or 0, about.number_columns)
        # A file that does not state its length is read to one row past the limit.
        limit = 0 if about.number_rows else MAX_CELLS // max(about.number_columns, 1) + 1
        columns, about = read(io.BytesIO(content), row_limit=limit)
    except _FAILURES as error:
        raise InputError(
            f"{path} cannot be read: {error}. Export the table again, or set --encoding if it is "
            "the text that is at fault."
        ) from None
    check_size(str(path), about.number_rows, about.number_columns)
    return columns, about


def _check_transport(path: Path, content: bytes) -> None:
    """It does not state its length, so pyreadstat reads whatever is there as rows."""
    if (tables := content.count(b"HEADER RECORD*******MEMB")) > 1:
        raise InputError(f"{path} is a SAS transport file of {tables} tables. Export only one.")
    if len(content) % _TRANSPORT_RECORD:
        raise InputError(f"{path} is a SAS transport file that is cut short. Copy it again.")


def _catalog(path: Path, encoding: str | None) -> dict[str, _Labels]:
    """The value labels of each SAS format."""
    if not (catalog := sas_catalog(path)):
        return {}
    try:
        _, about = pyreadstat.read_sas7bcat(catalog, encoding=encoding, output_format="dict")
    except _FAILURES as error:
        raise InputError(
            f"{catalog}, which holds the value labels of {path}, cannot be read: {error}. "
            "Export it again, or move it away to read the codes."
        ) from None
    return {format_name(name): labels for name, labels in about.value_labels.items()}


def _name_categories(labels: _Labels) -> bool:
    """By the labels alone, so that every file with them reads alike, whatever its rows.

    An age with 99 for "refused" is a measurement, and so is a scale with words at 1, 3 and 5.
    """
    codes = sorted(code for code in labels if isinstance(code, int | float))
    codes = [code for code in codes if not _CODE_FOR_A_GAP.fullmatch(cell_text(code))]
    steps = np.diff([] if set(codes) <= _DIGITS_FOR_A_GAP else codes)
    return bool((steps == 1).any() or (len(steps) > 1 and steps.min() >= _APART))


def _were_categories(cells: Sequence[Any], labels: _Labels) -> bool:
    """Up to 0.4 the rows decided, and ledgers know rows by that reading."""
    present = [cell for cell in cells if cell is not None]
    unlabelled = [cell for cell in present if cell not in labels]
    return (
        2 * len(unlabelled) < len(present)
        and 2 * len(set(unlabelled)) < len(set(present))
        and all(cell % 1 == 0 for cell in unlabelled)
    )


def _told_apart(labels: _Labels) -> _Labels:
    """Two codes with one label are two categories all the same."""
    uses = Counter(map(fold, labels.values()))
    return {
        c: f"{its} ({cell_text(c)})" if uses[fold(its)] > 1 else its for c, its in labels.items()
    }
