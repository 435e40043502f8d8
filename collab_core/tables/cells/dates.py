"""Text as dates, which a model reads as days since 1970."""

import re
from datetime import date

import numpy as np
import polars as pl

from collab_core.data.formats import ColumnFormat, DateOrder

MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
_WEEKDAY = r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +"
_TIME = (
    r"(?:t|,? +)(?<hour>\d\d?):(?<minute>[0-5]\d)(?::(?<second>[0-5]\d(?:\.\d+)?))?"
    r" *(?<half>[ap]m)? *(?:z|utc|(?<sign>[-+])(?<zone_hours>\d\d):?(?<zone_minutes>\d\d)?)?$"
)
_DAY, _NAME = r"(?<day>\d\d?)(?:st|nd|rd|th)?", r"(?<month>[a-z]{3,9})"
_YEAR = r"(?<year>\d{4}|\d\d)"
_UNAMBIGUOUS = [
    r"(?<year>\d{4})[-/.](?<month>\d\d?)[-/.](?<day>\d\d?)",
    rf"{_DAY}[-/. ]*{_NAME}[-/., ]*{_YEAR}",
    rf"{_NAME}[-/. ]+{_DAY}[-/., ]+{_YEAR}",
    r"(?<day>\d\d?)\. ?(?<month>\d\d?)\. ?(?<year>\d{4})",  # with dots, the day always leads
    r"(?<day>\d\d)\.(?<month>\d\d)\.(?<year>\d\d)",
]
_BY_ORDER = {
    DateOrder.DMY: rf"(?<day>\d\d?)[-/](?<month>\d\d?)[-/]{_YEAR}",
    DateOrder.MDY: rf"(?<month>\d\d?)[-/](?<day>\d\d?)[-/]{_YEAR}",
}
LAST_SHORT_YEAR = 68  # as in POSIX: 69 is 1969
OF_BIRTH = re.compile(r"(?i)birth|geburt|(?<![a-z])(born|dob|bdate)")


def last_short_year(stated: ColumnFormat) -> int:
    """The last two-digit year that is in this century. No birth lies in the future."""
    if stated.range:
        first, last = (np.datetime64(int(end), "D").item().year for end in stated.range)
        return 99 if first >= 2000 else max(-1, min(LAST_SHORT_YEAR, int(last) - 2000))
    return date.today().year - 2000 if stated.of_birth else LAST_SHORT_YEAR


def parse_dates(text: pl.Series, order: DateOrder, latest: int = LAST_SHORT_YEAR) -> pl.Series:
    """Null where a cell is not a date. A time of day adds a fraction."""
    cell = pl.col("cell")
    frame = text.str.to_lowercase().str.replace(_WEEKDAY, "").to_frame("cell")
    frame = frame.select(date=cell.str.replace(_TIME, ""), time=cell.str.extract_groups(_TIME))
    days = pl.Series([None] * len(text), dtype=pl.Float64)
    for pattern in [*_UNAMBIGUOUS, _BY_ORDER[order]]:
        if days.count() < text.count():
            parts = frame["date"].str.extract_groups(f"^{pattern}$").struct.unnest()
            days = days.fill_null(parts.select(_days(latest)).to_series())
    return days + frame["time"].struct.unnest().select(_fraction()).to_series()


def has_short_years(text: pl.Series) -> bool:
    return not text.str.contains(r"\d{4}").all()


def _days(latest: int) -> pl.Expr:
    year, month = pl.col("year").cast(pl.Int32, strict=False), pl.col("month")
    century = pl.when(year <= latest).then(2000).when(year < 100).then(1900).otherwise(0)
    numbers = {name: str(i) for i, name in enumerate(MONTHS.split(), 1)}
    iso = pl.format("{}-{}-{}", year + century, month.str.slice(0, 3).replace(numbers), "day")
    return iso.str.to_date("%Y-%m-%d", strict=False).cast(pl.Int32).cast(pl.Float64)


def _fraction() -> pl.Expr:
    def part(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Float64, strict=False).fill_null(0)

    half = pl.col("half")
    hour = pl.when(half.is_null()).then(part("hour")).otherwise(part("hour") % 12)
    hour += 12 * (half == "pm").fill_null(False).cast(pl.Float64)
    zone = (60 * part("zone_hours") + part("zone_minutes")) * (
        pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    )
    return ((60 * hour + part("minute") - zone) * 60 + part("second")) * (1 / 86_400)
