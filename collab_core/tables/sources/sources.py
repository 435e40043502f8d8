"""Where a table comes from. Commands pass its location on as text, which only this module reads."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeAlias

from collab_core.base.errors import InputError
from collab_core.base.libraries import needs_extra
from collab_core.base.options import reject
from collab_core.tables.options import ReadOptions
from collab_core.tables.sources.database_url import DatabaseUrl, is_meant_as_url
from collab_core.tables.sources.file_types import parquet_parts, sas_catalog, unpacked_stem

if TYPE_CHECKING:  # a node that only names its table does not load polars
    from collab_core.tables.sources.sheet import Sheet

Location: TypeAlias = str | PathLike[str]


class Source(Protocol):
    """Something that holds one table. Its `str` names it in messages, so it must hold no secret."""

    def read(self, options: ReadOptions, wanted: Collection[str]) -> "Sheet":
        """`wanted` holds the folded names of columns that the header should have."""

    def site_name(self) -> str:
        """For a site that is given no other name."""

    def absolute(self) -> str:
        """Its location, as it is from any working folder."""

    def can_be_read_again(self) -> bool: ...

    def files(self) -> list[Path]:
        """Those that change when its table does. A database's server has none that we can see."""

    def fingerprint(self, options: ReadOptions) -> tuple[str, str]:
        """A short name and a hash of its content, by which a sweep knows it again."""


@dataclass(frozen=True)
class FileSource(Source):
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def read(self, options: ReadOptions, wanted: Collection[str]) -> "Sheet":
        from collab_core.tables.sources.files import read_sheet

        if options.query is not None:
            raise InputError(
                "--query needs a database URL in place of the file, such as sqlite:///FILE or "
                "postgresql://USER@HOST/DATABASE. Give one, or leave --query out."
            )
        reject("is for a database URL", {"password_file": options.password_file})
        try:
            return read_sheet(self.path, options, wanted)
        except MemoryError:
            raise InputError(
                f"{self.path} does not fit in memory. Export a random sample of its rows."
            ) from None

    def site_name(self) -> str:
        return unpacked_stem(self.path)

    def absolute(self) -> str:
        return str(self.path.absolute())

    def can_be_read_again(self) -> bool:
        return not (self.path.is_fifo() or self.path.is_char_device())

    def files(self) -> list[Path]:
        return sorted(self.path.rglob("*")) if self.path.is_dir() else [self.path]

    def fingerprint(self, options: ReadOptions) -> tuple[str, str]:
        digest = hashlib.sha256()
        for file in parquet_parts(self.path) if self.path.is_dir() else [self.path]:
            digest.update(file.read_bytes())
        if {".sas7bdat", ".xpt"} & {*self.path.suffixes} and (catalog := sas_catalog(self.path)):
            digest.update(catalog.read_bytes())
        return self.path.name, digest.hexdigest()


@dataclass(frozen=True)
class DatabaseSource(Source):
    url: DatabaseUrl

    def __str__(self) -> str:
        return str(self.url)

    def read(self, options: ReadOptions, wanted: Collection[str]) -> "Sheet":
        if not (options.query or "").strip():
            raise InputError(
                f"{self} is a database, and --query is missing. Say which rows to read, as in "
                "--query 'SELECT * FROM visits ORDER BY id'."
            )
        of_files = {name: getattr(options, name) for name in ("encoding", "sheet", "header_line")}
        reject("cannot go with a database URL", of_files)
        with needs_extra("databases", f"Reading {self}"):
            from collab_core.tables.sources.database import read_query

        return read_query(self.url.with_password_in(options.password_file), options.query or "")

    def site_name(self) -> str:
        return self.url.name

    def absolute(self) -> str:
        return self.url.absolute()

    def can_be_read_again(self) -> bool:
        return True

    def files(self) -> list[Path]:
        return [self.url.file, Path(f"{self.url.file}-wal")] if self.url.is_sqlite else []

    def fingerprint(self, options: ReadOptions) -> tuple[str, str]:
        cells = self.read(options, ()).frame.write_csv()
        return self.site_name(), hashlib.sha256(cells.encode()).hexdigest()


def open_source(location: Location) -> Source:
    if is_meant_as_url(text := fspath(location)):
        return DatabaseSource(DatabaseUrl(text))
    return FileSource(Path(location))
