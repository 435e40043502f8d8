"""Where a table comes from. Commands pass its location on as text, which only this module reads."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeAlias

from collab_core.tables.options import ReadOptions

if TYPE_CHECKING:  # a node that only names its table does not load polars
    from collab_core.tables.sheet import Sheet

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

    def fingerprint(self) -> tuple[str, str]:
        """A short name and a hash of its content, by which a sweep knows it again."""


@dataclass(frozen=True)
class FileSource(Source):
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def read(self, options: ReadOptions, wanted: Collection[str]) -> "Sheet":
        from collab_core.tables.files import read_sheet

        return read_sheet(self.path, options, wanted)

    def site_name(self) -> str:
        return Path(self.path.name.removesuffix(".gz")).stem

    def absolute(self) -> str:
        return str(self.path.absolute())

    def can_be_read_again(self) -> bool:
        return not (self.path.is_fifo() or self.path.is_char_device())

    def fingerprint(self) -> tuple[str, str]:
        return self.path.name, hashlib.sha256(self.path.read_bytes()).hexdigest()


def open_source(location: Location) -> Source:
    return FileSource(Path(location))
