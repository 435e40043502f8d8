"""SQL that reads the text of dates, timestamps and times, with NULL for any that it cannot.

The two databases share no function for it. So a text is known by its shape, in which each digit is
a 9, and only then are its parts cast. The arithmetic is `predict`'s, in the same order.
"""

from collections.abc import Iterator, Mapping
from itertools import product, zip_longest
from string import digits

from collab_core.data.formats import Content, DateOrder
from collab_core.tables.cells.dates import MONTHS
from coordinator.export.columns import NumberColumn
from coordinator.export.sql_text import Steps, as_float, numbers

_Stages = Iterator[dict[str, str]]
_PLACE_VALUES = {"y": 10_000, "m": 100, "d": 1}


def read_moments(steps: Steps, columns: Mapping[str, tuple[str, NumberColumn]]) -> None:
    """Adds each of these names: days or hours, from the step's column that holds its text."""
    stages = [
        _days(name, written, column) if column.content is Content.DATE else _hours(name, written)
        for name, (written, column) in columns.items()
    ]
    added: set[str] = set()
    for parts in zip_longest(*stages, fillvalue=dict[str, str]()):
        steps.add(together := {name: sql for part in parts for name, sql in part.items()})
        added |= together.keys()
    if added:
        steps.add({}, drop=added - columns.keys())


def _days(name: str, written: str, column: NumberColumn) -> _Stages:
    date, clock, zone = (f"{name}_{part}" for part in ("date", "clock", "zone"))
    for number, month in enumerate(MONTHS.upper().split(), 1):
        written = f"replace({written}, '-{month}-', '.{number:02}.')"
    yield {date: written}
    rest = f"ltrim({date}, '{digits}-/.')"
    yield {date: _before(date, rest), clock: rest}
    after = f"ltrim(substr({clock}, 2), '{digits}:.')"
    yield {
        date: _as_yyyymmdd(date, column.dates, column.last_short_year),
        clock: f"CASE WHEN {clock} = '' THEN '0:00' WHEN substr({clock}, 1, 1) IN ('T', ' ') "
        f"THEN {_before(f'substr({clock}, 2)', after)} END",
        zone: f"ltrim({after})",
    }
    half = f"CASE WHEN substr({zone}, 1, 2) IN ('AM', 'PM') THEN substr({zone}, 1, 2) ELSE '' END"
    yield {clock: f"{clock} || {half}", zone: f"ltrim(substr({zone}, 1 + length({half})))"}
    yield {date: _since_1970(date), zone: _minutes_ahead(zone)}
    yield from _clock_parts(name, clock, hour_digits=2)
    seconds = f"((60 * {name}_hour + {name}_minute - {zone}) * 60 + {name}_second)"
    yield {name: f"{date} + {seconds} * {_one_in(86_400)}"}


def _hours(name: str, written: str) -> _Stages:
    yield from _clock_parts(name, written, hour_digits=9)
    yield {
        name: f"{name}_hour + ({name}_minute * {_one_in(60)} + {name}_second * {_one_in(3_600)})"
    }


def _clock_parts(name: str, clock: str, hour_digits: int) -> _Stages:
    hour, minute, second, half = (f"{name}_{part}" for part in ("hour", "minute", "second", "half"))
    yield {
        half: f"CASE WHEN {clock} LIKE '%AM' THEN 0 WHEN {clock} LIKE '%PM' THEN 12 END",
        hour: f"rtrim(replace(replace({clock}, 'AM', ''), 'PM', ''))",
    }
    rest = f"ltrim({hour}, '{digits}')"
    yield {hour: _before(hour, rest), minute: rest, second: _shape(rest)}
    has_fraction = f"{second} LIKE ':99:99.9%' AND ltrim(substr({second}, 8), '9') = ''"
    is_clock = (
        f"length({hour}) BETWEEN 1 AND {hour_digits} "
        f"AND ({second} IN (':99', ':99:99') OR {has_fraction})"
    )
    parts = {hour: hour, minute: f"substr({minute}, 2, 2)", second: f"'0' || substr({minute}, 5)"}
    yield {n: f"CASE WHEN {is_clock} THEN {as_float(part)} END" for n, part in parts.items()}
    on_clock = f"COALESCE(CAST({hour} AS INTEGER) % 12 + {half}, {hour})"
    yield {hour: f"CASE WHEN {minute} < 60 AND {second} < 60 THEN {on_clock} END"}


def _as_yyyymmdd(date: str, order: DateOrder | None, last_short_year: int) -> str:
    """With dots the day leads. With others, it takes the sites' convention to tell."""
    orders = [("ymd", "-"), ("ymd", "."), ("dmy", "."), *([(order.value, "-")] if order else [])]
    cases = []
    for (fields, mark), year, month, day in product(orders, (4, 2), (2, 1), (2, 1)):
        if year == 2 and fields == "ymd":
            continue
        layout = mark.join(field * {"y": year, "m": month, "d": day}[field] for field in fields)
        shape = "".join(c if c == mark else "9" for c in layout)
        total = " + ".join(
            f"{value} * {_integer(date, layout.index(field) + 1, layout.count(field))}"
            for field, value in _PLACE_VALUES.items()
        )
        if year == 2:
            is_recent = f"{_integer(date, layout.index('y') + 1, 2)} <= {last_short_year}"
            total += f" + CASE WHEN {is_recent} THEN 20000000 ELSE 19000000 END"
        cases.append(f"WHEN '{shape}' THEN {total}")
    return f"CASE replace({_shape(date)}, '/', '-') {' '.join(cases)} END"


def _since_1970(date: str) -> str:
    year, month, day = f"({date} / 10000)", f"({date} / 100 % 100)", f"({date} % 100)"
    before, to_its_end = _days_before(year, month), _days_before(year, f"({month} + 1)")
    exists = (
        f"{year} >= 100 AND {month} BETWEEN 1 AND 12 "
        f"AND {day} BETWEEN 1 AND {to_its_end} - {before}"
    )
    return f"CASE WHEN {exists} THEN {before} + {day} END"


def _days_before(year: str, month: str) -> str:
    """By integer division. Years start in March, so that a leap day comes last."""
    years, months = f"((12 * {year} + {month} - 3) / 12)", f"(({month} + 9) % 12)"
    leap_days = f"{years} / 4 - {years} / 100 + {years} / 400"
    return f"(365 * {years} + {leap_days} + (153 * {months} + 2) / 5 - 719469)"


def _minutes_ahead(zone: str) -> str:
    sign, hours = f"CAST(substr({zone}, 1, 1) || '1' AS INTEGER)", _integer(zone, 2, 2)
    minutes = {"+99": "0", "+9999": _integer(zone, 4, 2), "+99:99": _integer(zone, 5, 2)}
    cases = [
        f"WHEN '{shape}' THEN {sign} * (60 * {hours} + {its})" for shape, its in minutes.items()
    ]
    cases += [f"WHEN '{name}' THEN 0" for name in ("", "Z", "UTC")]
    return f"CASE replace({_shape(zone)}, '-', '+') {' '.join(cases)} END"


def _shape(text: str) -> str:
    for digit in digits[:-1]:
        text = f"replace({text}, '{digit}', '9')"
    return text


def _before(whole: str, ending: str) -> str:
    return f"substr({whole}, 1, length({whole}) - length({ending}))"


def _integer(text: str, start: int, length: int) -> str:
    return f"CAST(substr({text}, {start}, {length}) AS INTEGER)"


def _one_in(count: int) -> str:
    return as_float(numbers([1 / count])[0])
