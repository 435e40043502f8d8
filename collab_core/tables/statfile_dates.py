"""Stata, SPSS and SAS keep a date as a number, which only its display format marks as one.

pyreadstat converts only some spellings of those formats, such as %td but not %tdDD/NN/CCYY, and
takes a duration modulo 24 hours.
"""

import re
from collections.abc import Callable
from datetime import date, datetime, timedelta
from functools import partial
from typing import TypeAlias

from collab_core.tables.file_types import Format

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
_SAS: dict[str, Conversion] = {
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
