"""A codebook: one TOML file that says what each of a study's columns is."""

import hashlib
import json
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time
from enum import StrEnum
from pathlib import Path
from typing import Any, TypeVar

from collab_core.base.errors import InputError
from collab_core.base.spelling import fold, tidy
from collab_core.base.toml_file import read_toml, require_known_keys
from collab_core.data.formats import ColumnFormat, Content, DateOrder, DecimalMark

FORMAT = 1
UNUSED = "unused"  # in place of a kind: the column stays at its site
_KEYS = ("format", "drafted", "decimal", "dates", "missing", "label", "id", "columns")
_ANY_COLUMN = ("spellings", "missing")
_KEYS_BY_KIND = {
    Content.NUMBER: ("unit", "range", "decimal"),
    Content.DATE: ("range", "dates"),
    Content.TIME: ("range",),
    Content.CATEGORY: ("categories",),
    UNUSED: (),
}
_Choice = TypeVar("_Choice", bound=StrEnum)


@dataclass(frozen=True)
class Codebook:
    """What a study states of its columns. The label's classes are its format's categories."""

    formats: Mapping[str, ColumnFormat] = field(default_factory=dict)
    label: str | None = None
    id: str | None = None
    unused: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()  # markers of gaps, as --missing takes them
    decimal: DecimalMark | None = None  # for the columns that it does not list, too
    dates: DateOrder | None = None
    drafted: bool = False  # from a table, and not yet made public knowledge
    digest: str = ""  # the same for files that differ only in layout and comments

    def names(self) -> Iterator[tuple[str, str]]:
        """Each spelling of a column's name, with that name."""
        for name, stated in self.formats.items():
            yield from ((spelling, name) for spelling in (name, *stated.spellings))


NO_CODEBOOK = Codebook()


def read_codebook(path: Path | str | None) -> Codebook:
    if path is None:
        return NO_CODEBOOK
    top = _Section(str(path), read_toml(Path(path), "--codebook"))
    if (found := top.values.get("format", FORMAT)) != FORMAT:
        raise InputError(f"{path} has format {found!r}, not {FORMAT}. Upgrade collab-pac.")
    top.allow(*_KEYS)
    decimal, dates = top.choice("decimal", DecimalMark), top.choice("dates", DateOrder)
    columns = top.section("columns")
    entries = [(name, columns.section(name)) for name in columns.values]
    formats = {name: _column(entry) for name, entry in entries}
    unused = tuple(name for name, entry in entries if entry.values.get("kind") == UNUSED)
    roles: dict[str, str] = {}
    for role, own_keys in (("label", ["classes", "range"]), ("id", [])):
        if role not in top.values:
            continue
        if isinstance(top.values[role], str):
            top.values[role] = {"name": top.values[role]}
        entry = top.section(role)
        entry.allow("name", *_ANY_COLUMN, *own_keys)
        if not (name := entry.text("name")):
            raise InputError(f'{entry.where} has no name. Add name = "COLUMN".')
        if name in formats:
            raise InputError(f"{path} lists its {role} {name!r} twice. Keep it under [{role}].")
        roles[role] = name
        formats[name] = ColumnFormat(
            spellings=entry.texts("spellings"),
            categories=entry.categories("classes"),
            range=entry.range(),
        )
        if formats[name].range and formats[name].categories:
            raise InputError(f"{entry.where} has classes and a range. Keep one of them.")
        entries.append((name, entry))
    missing = [f"{name}={text}" for name, entry in entries for text in entry.texts("missing")]
    book = Codebook(
        formats,
        roles.get("label"),
        roles.get("id"),
        tuple(sorted(unused)),
        tuple(sorted([*top.texts("missing"), *missing])),
        decimal,
        dates,
        bool(top.values.get("drafted")),
    )
    _require_one_meaning(str(path), [(fold(tidy(text)), name) for text, name in book.names()])
    content = json.dumps(book, default=vars, sort_keys=True)
    return replace(book, digest=hashlib.sha256(content.encode()).hexdigest()[:16])


@dataclass(frozen=True)
class _Section:
    """One table of the file, whose values are checked as they are taken."""

    where: str
    values: dict[str, Any]

    def allow(self, *keys: str) -> None:
        require_known_keys(self.where, self.values, keys)

    def wrong(self, key: str, wanted: str) -> InputError:
        return InputError(f"{self.where}: {key} is {self.values[key]!r:.60}. Give {wanted}.")

    def section(self, key: str) -> "_Section":
        if not isinstance(values := self.values.get(key, {}), dict):
            raise self.wrong(key, "a table, with its keys on the lines below it")
        return _Section(f"{self.where}, [{key}]".replace("], [", "."), values)

    def text(self, key: str) -> str:
        if not isinstance(text := self.values.get(key, ""), str):
            raise self.wrong(key, "text in quotes")
        return text.strip()

    def texts(self, key: str) -> tuple[str, ...]:
        """Numbers and booleans need no quotes, and one value needs no list."""
        given = self.values.get(key, [])
        values = given if isinstance(given, list) else [given]
        if any(isinstance(value, list | dict) or not tidy(str(value)) for value in values):
            raise self.wrong(key, 'a list of texts that are not empty, such as ["M", "1"]')
        texts = (json.dumps(v) if isinstance(v, bool) else tidy(str(v)) for v in values)
        return tuple(sorted(set(texts)))

    def choice(self, key: str, choices: type[_Choice]) -> _Choice | None:
        if key in self.values and self.values[key] not in list(choices):
            raise self.wrong(key, " or ".join(f'"{choice}"' for choice in choices))
        return choices(self.values[key]) if key in self.values else None

    def categories(self, key: str) -> dict[str, tuple[str, ...]]:
        """A list of them, or a table that gives each one's other spellings."""
        if not isinstance(self.values.get(key), dict):
            return dict.fromkeys(self.texts(key), ())
        table = self.section(key)
        spelled = {tidy(name): table.texts(name) for name in table.values}
        if "" in spelled:
            raise InputError(f"{table.where} has an empty name. An empty cell is a gap: remove it.")
        pairs = [(text, name) for name, texts in spelled.items() for text in (name, *texts)]
        _require_one_meaning(table.where, pairs)
        return spelled

    def range(self) -> tuple[float, float] | None:
        if (ends := self.values.get("range")) is None:
            return None
        is_dates = self.values.get("kind") == Content.DATE
        types = (date, datetime) if is_dates else (int, float)
        if isinstance(ends, list) and len(ends) == 2 and all(type(end) in types for end in ends):
            with suppress(OverflowError):  # a whole number can be too large for a float
                low, high = (_days(end) if is_dates else float(end) for end in ends)
                if low <= high and math.isfinite(high - low):
                    return low, high
        example = "[2020-01-01, 2029-12-31]" if is_dates else "[0, 120]"
        raise self.wrong("range", f"the least and the most, as in {example}")


def _column(entry: _Section) -> ColumnFormat:
    values = entry.values
    entry.allow("kind", *_ANY_COLUMN, *{key for keys in _KEYS_BY_KIND.values() for key in keys})
    if "categories" in values:
        values.setdefault("kind", Content.CATEGORY)
    elif values.keys() & {"unit", "range", "decimal", "dates"}:
        values.setdefault("kind", Content.DATE if "dates" in values else Content.NUMBER)
    kind = entry.text("kind")
    if kind and kind not in _KEYS_BY_KIND:
        raise entry.wrong("kind", f"one of {', '.join(_KEYS_BY_KIND)}")
    if unfit := sorted(values.keys() - {"kind", *_ANY_COLUMN, *_KEYS_BY_KIND.get(kind, ())}):
        raise InputError(f"{entry.where}: the kind {kind} has no {unfit[0]}. Remove one of them.")
    return ColumnFormat(
        Content(kind) if kind not in ("", UNUSED) else None,
        entry.text("unit"),
        entry.choice("decimal", DecimalMark),
        entry.choice("dates", DateOrder),
        entry.range(),
        entry.texts("spellings"),
        entry.categories("categories"),
    )


def _require_one_meaning(where: str, pairs: list[tuple[str, str]]) -> None:
    meanings: dict[str, str] = {}
    for text, name in pairs:
        if meanings.setdefault(text, name) != name:
            raise InputError(
                f"{where}: {text!r} stands for both {meanings[text]!r} and {name!r}. Keep one."
            )


def _days(day: date) -> float:
    return datetime.combine(day, time(), UTC).timestamp() // 86_400
