"""A user's table, with its owner's options. Every command that reads one starts here."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from collab_core.base.errors import InputError
from collab_core.base.libraries import require_threads_of
from collab_core.base.spelling import fold
from collab_core.data.formats import UNKNOWN, ColumnFormat, DateOrder, DecimalMark
from collab_core.data.rows import MISSING_CODE, Coded, Ints
from collab_core.tables.cells.captions import caption_rows
from collab_core.tables.cells.cells import Cells, coded
from collab_core.tables.cells.markers import Markers
from collab_core.tables.codebook.codebook import Codebook, read_codebook
from collab_core.tables.columns import Columns
from collab_core.tables.options import DEFAULTS, ReadOptions
from collab_core.tables.sources.sheet import Sheet
from collab_core.tables.sources.sources import Location, open_source


class Table:
    """A user's table. `warn` hears of anything that may not be read as its owner meant."""

    def __init__(
        self,
        sheet: Sheet | pl.DataFrame,
        source: str,
        warn: Callable[[str], None],
        options: ReadOptions = DEFAULTS,
        *,
        codebook: Codebook | None = None,
        lenient: bool = False,
    ) -> None:
        require_threads_of("polars")
        self._is_frame = not isinstance(sheet, Sheet)
        self.sheet = sheet if isinstance(sheet, Sheet) else Sheet(sheet)
        self.name, self.warn, self.options = source, warn, options
        self.codebook = codebook or read_codebook(options.codebook)
        self.columns = Columns(self.sheet, source, options, self.codebook, lenient=lenient)
        self.markers = self.markers_with(())
        self._sites: dict[tuple[str, bool], Coded] = {}
        for note in self.sheet.notes:
            warn(note)
        for text in () if lenient else Markers(options.missing, self.columns.find).mistyped():
            warn(
                f"--missing {text!r} names no column of {source}, so it marks only cells that hold "
                "all of that text. Check its spelling."
            )

    @classmethod
    def read(
        cls,
        location: Location,
        warn: Callable[[str], None],
        options: ReadOptions = DEFAULTS,
        expected: Iterable[str | None] = (),
        *,
        codebook: Codebook | None = None,
        lenient: bool = False,
    ) -> "Table":
        """The `expected` columns help to find the header."""
        require_threads_of("polars")
        codebook = codebook or read_codebook(options.codebook)
        names = [
            *expected,
            *options.rename,
            options.id_column,
            options.time_column,
            *dict(codebook.names()),
        ]
        source = open_source(location)
        sheet = source.read(options, {fold(name.strip()) for name in names if name})
        return cls(sheet, str(source), warn, options, codebook=codebook, lenient=lenient)

    def __len__(self) -> int:
        return self.sheet.frame.height

    @cached_property
    def captions(self) -> int:
        """How many rows under the header describe the columns."""
        return caption_rows(self.cells())

    def markers_with(self, others: Iterable[str]) -> Markers:
        return Markers([*self.options.missing, *self.codebook.missing, *others], self.columns.find)

    def stated(self, name: str) -> ColumnFormat:
        """What the codebook says of a column. The owner's flags overrule its conventions."""
        options, book = self.options, self.codebook
        entry = book.formats.get(name, UNKNOWN)
        decimal = options.decimal or entry.decimal or book.decimal
        dates = options.dates or entry.dates or book.dates
        return replace(
            entry,
            decimal=DecimalMark(decimal) if decimal else None,
            dates=DateOrder(dates) if dates else None,
        )

    def cells(self, rows: Ints | None = None, *, classic: bool = False) -> Cells:
        columns, sheet = self.columns.series, self.sheet
        if rows is not None and len(rows) < len(self):
            columns = {name: column[rows] for name, column in columns.items()}

        def place(row: int) -> str:
            return sheet.place(row if rows is None else int(rows[row]))

        as_written = bool(sheet.separator) or (self._is_frame and not classic)
        return Cells(
            columns, self.markers, self.name, place, self.warn, sheet.separator, as_written, classic
        )

    def sites(self, column: str, *, classic: bool = False) -> Coded:
        """Each row's site. A caption has none."""
        key = self.columns.require(column, "--site-column"), classic
        if key not in self._sites:
            self._sites[key] = self._read_sites(*key)
        return self._sites[key]

    def _read_sites(self, name: str, classic: bool) -> Coded:
        captions = 0 if classic else self.captions
        cells = self.cells(np.arange(captions, len(self)), classic=classic)
        text = cells.words(cells.raw_text(name)).replace("", None)
        if text.has_nulls():
            raise InputError(
                f"{self.name}: {text.null_count():,} row(s) have no site in column {name!r}, "
                f"first {cells.place(text.is_null().arg_true()[0])}. "
                "Name their site, or remove them."
            )
        sites = coded(text).respelled()
        return Coded(sites.levels, np.append(np.full(captions, MISSING_CODE), sites.codes))
