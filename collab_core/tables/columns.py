"""A table's columns by name, as its owner has renamed and chosen them."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from unicodedata import normalize

import polars as pl

from collab_core.base.errors import InputError, listing
from collab_core.base.spelling import fold
from collab_core.tables.options import ReadOptions


class Columns:
    """Finds columns by name. If `lenient`, options may name others, which `absent` lists."""

    def __init__(
        self, frame: pl.DataFrame, source: str, options: ReadOptions, *, lenient: bool
    ) -> None:
        self.absent: set[str] = set()
        self._source, self._options, self._lenient = source, options, lenient
        self._adopt([(normalize("NFC", column.name.strip()), column) for column in frame])
        renames = {
            n: new for old, new in options.rename.items() for n in self._all([old], "--rename")
        }
        self._adopt([(renames.get(name, name), column) for name, column in self.series.items()])
        self._former = {fold(old): new for old, new in renames.items()}

    def find(self, name: str) -> str | None:
        """The column of that name, or the only one that has it in another letter case."""
        alike = self._by_fold.get(fold(name.strip()), [])
        return name if name in self.series else alike[0] if len(alike) == 1 else None

    def find_now_or_before(self, name: str) -> str | None:
        return self.find(name) or self._former.get(fold(name))

    def require(self, name: str, option: str) -> str:
        if found := self.find(name):
            return found
        raise InputError(
            f"{self._source} has no column {name!r}. "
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
        options, reasons = self._options, {}
        if options.columns:
            others = self.series.keys() - self._allowed - {label}
            reasons = {name: "not in --columns" for name in self.series if name in others}
        named = [
            ("--drop", options.drop),
            ("--id-column", [options.id_column]),
            ("--site-column", [site_column]),
        ]
        for option, names in named:
            reasons |= dict.fromkeys(self._all(filter(None, names), option), option)
        if label in reasons:
            raise InputError(f"{reasons[label]} and --label name the same column. Change one.")
        return reasons

    @cached_property
    def _allowed(self) -> set[str]:
        return self._all(self._options.columns, "--columns")

    def _all(self, names: Iterable[str], option: str) -> set[str]:
        """Each of `names` is a column, or a list of them with commas."""
        lists = ([name] if self.find(name) else name.split(",") for name in names)
        wanted = {name for names in lists for name in names}
        if self._lenient:
            self.absent |= {f"{option} {name!r}" for name in wanted if not self.find(name)}
            wanted = set(filter(self.find, wanted))
        return {self.require(name, option) for name in sorted(wanted)}

    def _adopt(self, columns: list[tuple[str, pl.Series]]) -> None:
        self.series: dict[str, pl.Series] = {}
        self._by_fold: defaultdict[str, list[str]] = defaultdict(list)
        for name, column in columns:
            if name in self.series:
                raise InputError(
                    f"{self._source}: more than one column is named {name!r}. "
                    "Give each its own name, and check any --rename."
                )
            self.series[name] = column.alias(name)
            self._by_fold[fold(name)].append(name)
