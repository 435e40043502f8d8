"""Money, percentages, limits, times and database timestamps, as plain numbers and dates."""

from dataclasses import dataclass

import polars as pl

_CODES = {"USD": "$", "EUR": "\u20ac", "GBP": "\u00a3", "JPY": "\u00a5", "INR": "\u20b9"}
_CURRENCY = rf"[A-Z]{{0,2}}\p{{Sc}}|{'|'.join(_CODES)}|CHF|CAD|AUD|SEK|NOK|DKK|PLN|kr\.?"
_MINUS = r"[-\u2212]"
_DECORATED = (
    rf"^(?<limit>[<>]=?|[\u2264\u2265])?\s*(?<sign>{_MINUS})?(?:(?<before>{_CURRENCY})\s*)?"
    rf"(?<number>[-+\u2212]?[.,]?\d(?:[\d.,'\u2019\s]*\d)?)\s*(?<after>%|{_CURRENCY})?$"
)
_FULL_WIDTH, _MINUS_LAST = r"[\uff10-\uff19]", rf"^([\d.,]*\d) ?{_MINUS}$"
_DECORATION = rf"[%<>(\u2264\u2265]|{_CURRENCY}|^'[-+]|{_MINUS_LAST}|{_FULL_WIDTH}"
_IN_BRACKETS = rf"^(?<before>{_CURRENCY})?\s*\((?<rest>[^()]+)\)$"  # as accounts write a loss
_NUDGE = 1e-3  # of a limit, so that <5, 5 and >5 stay apart and in order
_TIME = (
    r"^(?<minus>-)?(?:(?<days>\d+) days?,? +\+?)?(?<hour>\d+):(?<minute>[0-5]\d(?:\.\d+)?)"
    r"(?::(?<second>[0-5]\d(?:\.\d+)?))?\s*(?:(?<half>[ap])\.?m\.?)?$"
)
_TIMESTAMPS = {
    r"^(\d\d?[A-Za-z]{3}\d{2,4}):": "${1} ",  # SAS
    r" (\d\d?)\.(\d\d)\.(\d\d)([.,]\d+)?(\s.*)?$": " ${1}:${2}:${3}${4}${5}",  # Oracle
    r"^(\d{4}-\d\d-\d\d)-(\d\d)\.(\d\d)\.": "${1} ${2}:${3}:",  # Db2
    r"^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)": "${1}-${2}-${3}T${4}:${5}:${6}",
    r"(:\d\d:\d\d)[,:](\d+)": "${1}.${2}",
    r"(\d)[\u00a0\u202f]([AaPp][Mm])": "${1} ${2}",
}


@dataclass(frozen=True)
class Bare:
    """Cells without what stood around their digits."""

    text: pl.Series
    units: pl.Series  # a currency or %, or null
    sides: pl.Series  # -1 where a cell is below its limit, 1 above and 0 at it, or null

    def nudged(self, values: pl.Series) -> pl.Series:
        size = values.abs().replace(0, 1)
        return values + _NUDGE * size * self.sides.fill_null(0)


def undecorated(text: pl.Series) -> Bare | None:
    """None if there is nothing to take off."""
    if not text.str.contains(_DECORATION).any():
        return None
    text = text.str.normalize("NFKC").zip_with(
        text.str.contains(_FULL_WIDTH).fill_null(False), text
    )
    # A spreadsheet guards a leading sign with an apostrophe, and ledgers put a minus last.
    text = text.str.replace(r"^'([-+])", "${1}").str.replace(_MINUS_LAST, "-${1}")
    parts = text.str.replace(_IN_BRACKETS, "-${before}${rest}").str.extract_groups(_DECORATED)
    limit = pl.col("limit")
    bare = parts.struct.unnest().select(
        text=pl.concat_str(pl.col("sign").fill_null(""), "number").fill_null(text),
        units=pl.coalesce("before", "after").replace(_CODES),
        sides=pl.when(limit.is_not_null()).then(
            (limit == ">").cast(pl.Float64) - (limit == "<").cast(pl.Float64)
        ),
    )
    return Bare(bare["text"], bare["units"], bare["sides"])


def parse_times(text: pl.Series) -> pl.Series:
    """In hours. Null where a cell is neither a time of day nor a duration."""

    def part(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Float64, strict=False)

    half = pl.col("half")
    on_clock = part("hour") % 12 + 12 * (half == "p").cast(pl.Float64)
    hours = pl.when(half.is_null()).then(part("hour")).otherwise(on_clock)
    hours += part("minute") * (1 / 60) + part("second").fill_null(0) * (1 / 3_600)
    sign = pl.when(pl.col("minus").is_null()).then(1).otherwise(-1)
    # Python and pandas write minus an hour as "-1 day, 23:00:00".
    signed = (sign * 24 * part("days") + hours).fill_null(sign * hours)
    return text.str.to_lowercase().str.extract_groups(_TIME).struct.unnest().select(signed)[:, 0]


def plain_timestamps(text: pl.Series) -> pl.Series:
    for pattern, plain in _TIMESTAMPS.items():
        text = text.str.replace(pattern, plain)
    return text
