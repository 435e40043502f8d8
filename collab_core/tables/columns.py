"""A table's columns by name, as its owner has renamed and chosen them."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from unicodedata import normalize

import polars as pl

from collab_core.base.errors import InputError, listing
from collab_core.base.spelling import did_you_mean, fold, tidy
from collab_core.tables.codebook.codebook import Codebook
from collab_core.tables.options import ReadOptions
from collab_core.tables.sources.sheet import Sheet


class Columns:
    """Finds columns by name. If `lenient`, options may name others, which `absent` lists."""

    def __init__(
        self, sheet: Sheet, source: str, options: ReadOptions, codebook: Codebook, *, lenient: bool
    ) -> None:
        self.absent: set[str] = set()
        self._former: dict[str, str] = {}
        self._twins: dict[str, str] = {}
        self._faults: dict[str, str] = {}
        self._source, self._options, self._lenient = source, options, lenient
        self._codebook = codebook
        self._adopt([(normalize("NFC", column.name.strip()), column) for column in sheet.frame])
        in_file = dict(zip(self.series, sheet.frame.columns, strict=True))
        renames = {
            n: new for old, new in options.rename.items() for n in self._all([old], "--rename")
        }
        standard = {_key(spelling): name for spelling, name in codebook.names()}
        owners = {name: renames.get(name, name) for name in self.series}
        # A name that is in the codebook as it stands keeps it: a table may have both T and t.
        now = {
            name: own if own in codebook.formats else standard.get(_key(own), own)
            for name, own in owners.items()
        }
        self._adopt([(now[name], column) for name, column in self.series.items()])
        self.in_file = {now[name]: header for name, header in in_file.items()}
        self._former = {
            _key(old): now[name] for name in now for old in (name, owners[name]) if old != now[name]
        }
        self._faults = {n: sheet.faults[h] for n, h in self.in_file.items() if h in sheet.faults}
        self.unnamed = {now[name] for name in now.keys() & set(sheet.unnamed)}
        self._twins |= {
            now[name]: sheet.repeated[header]
            for name, header in in_file.items()
            if header in sheet.repeated and now[name] == name
        }

    def find(self, name: str) -> str | None:
        """The column of that name, or the only one that has it in another case, or had it."""
        alike = self._by_key.get(_key(name), [])
        if name in self.series or len(alike) == 1:
            return name if name in self.series else alike[0]
        return self._former.get(_key(name))

    def require_usable(self, name: str) -> None:
        """A column may be faulty, or its name stand twice, as long as it is not used."""
        if fault := self._faults.get(name):
            raise InputError(fault)
        if not (header := self._twins.get(name)):
            return
        copies = [repr(other) for other, its in self._twins.items() if its == header]
        if len(copies) > 1:
            raise InputError(
                f"{self._source}: more than one column is named {header!r}. Leave them out with "
                f"--drop, or tell them apart with --rename, where they are {listing(copies)}. "
                "If the file has no header, set --header-line 0."
            )

    def require(self, name: str, option: str) -> str:
        if found := self.find(name):
            self.require_usable(found)
            return found
        raise InputError(
            f"{self._source} has no column {name!r}.{did_you_mean(name, self.series)} "
            f"Set {option} to one of {listing(map(repr, self.series), 40)}."
        )

    @cached_property
    def categorical(self) -> set[str]:
        return self._all(self._options.categorical, "--categorical")

    @cached_property
    def included(self) -> set[str]:
        """Columns that the owner has named for use, so that no guard keeps them back."""
        return self._all(self._options.include, "--include") | self._allowed

    def excluded(self, label: str, site_column: str | None) -> dict[str, str]:
        """Why the owner's choices leave each such column out of the features."""
        options, book, reasons = self._options, self._codebook, {}
        if options.columns:
            others = self.series.keys() - self._allowed - {label}
            reasons = {name: "not in --columns" for name in self.series if name in others}
        by_codebook = dict.fromkeys(book.unused, "unused in the codebook")
        by_codebook |= {
            book.id or "": "the codebook's id",
            book.label or "": "the codebook's label",
        }
        reasons |= {n: why for n, why in by_codebook.items() if n in self.series and n != label}
        named = [
            ("--drop", options.drop),
            ("--id-column", [options.id_column]),
            ("--time-column", [options.time_column]),
            ("--follow-up", [options.follow_up]),
            ("--site-column", [site_column]),
        ]
        for option, names in named:
            reasons |= dict.fromkeys(self._all(filter(None, names), option), option)
        dropped = {self._twins.get(name) for name, why in reasons.items() if why == "--drop"}
        reasons |= {name: "--drop" for name, header in self._twins.items() if header in dropped}
        if label in reasons:
            raise InputError(f"{reasons[label]} and --label name the same column. Change one.")
        return reasons

    def require_codebooks(self) -> None:
        """All of its features are here, unless the owner has left them out."""
        options = self._options
        dropped = {_key(name) for names in options.drop for name in (names, *names.split(","))}
        lacking = [repr(name) for name in self._lacking if _key(name) not in dropped]
        if lacking and not options.columns:
            raise InputError(
                f"{self._source} lacks {listing(lacking)}, which the codebook lists. Give the "
                "table's own name for it with --rename, or go without it with --drop. "
                f"The table has {listing(map(repr, self.series), 40)}."
            )

    @cached_property
    def _lacking(self) -> list[str]:
        book = self._codebook
        optional = {*book.unused, book.label, book.id, *self.series}
        return [name for name in book.formats if name not in optional]

    @cached_property
    def _allowed(self) -> set[str]:
        return self._all(self._options.columns, "--columns")

    def _all(self, names: Iterable[str], option: str) -> set[str]:
        """Each of `names` is a column, or a list of them with commas."""
        lists = ([name] if self.find(name) else name.split(",") for name in names)
        wanted = {name for names in lists for name in names}
        wanted -= {
            name for name in wanted if name in self._codebook.formats and not self.find(name)
        }
        if self._lenient:
            self.absent |= {f"{option} {name!r}" for name in wanted if not self.find(name)}
            wanted = set(filter(self.find, wanted))
        return {self.find(name) or self.require(name, option) for name in sorted(wanted)}

    def _adopt(self, columns: list[tuple[str, pl.Series]]) -> None:
        self.series: dict[str, pl.Series] = {}
        self._by_key: defaultdict[str, list[str]] = defaultdict(list)
        for name, column in columns:
            if name in self.series:
                raise InputError(
                    f"{self._source}: more than one column is named {name!r}. "
                    "Give each its own name, and check any --rename."
                )
            self.series[name] = column if column.name == name else column.alias(name)
            self._by_key[_key(name)].append(name)


def _key(name: str) -> str:
    return fold(tidy(name))
