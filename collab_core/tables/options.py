"""What an owner may say about how a table is read, and which of its columns are used."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, ClassVar

from collab_core.base.errors import InputError
from collab_core.base.options import Option, OptionGroup
from collab_core.data.formats import DateOrder, DecimalMark

_reading = partial(Option, panel="Reading the table")
_columns = partial(Option, metavar="COL,...", panel="Choosing its columns")


class LabelKind(StrEnum):
    CLASS = "class"
    NUMBER = "number"


@dataclass(frozen=True, kw_only=True)
class FileOptions(OptionGroup):
    """How to find the table in its file."""

    encoding: Annotated[
        str | None, _reading("The encoding, if it is not UTF-8, UTF-16 or Windows-1252.")
    ] = None
    sheet: Annotated[str | None, _reading("Which sheet of a workbook.")] = None
    header_line: Annotated[int | None, _reading("The header's line, or 0 for none.", "N")] = None
    query: Annotated[str | None, _reading("The SELECT to run at a database URL.", "SQL")] = None
    password_file: Annotated[
        Path | str | None, _reading("A private file that holds the database's password.", "FILE")
    ] = None

    def __post_init__(self) -> None:
        if (line := self.header_line or 0) < 0:
            raise InputError(f"--header-line is {line}. Give a line's number, or 0 for none.")


@dataclass(frozen=True, kw_only=True)
class CellOptions(OptionGroup):
    """What its cells and its header mean."""

    codebook: Annotated[
        Path | str | None, _reading("A file that states what each column is.", "FILE")
    ] = None
    decimal: Annotated[DecimalMark | str | None, _reading("The decimal mark.")] = None
    dates: Annotated[DateOrder | str | None, _reading("Whether the day or the month leads.")] = None
    missing: Annotated[
        Sequence[str], _reading("Also marks a gap, in all columns or one. Repeat it.", "[COL=]TEXT")
    ] = ()
    rename: Annotated[
        Mapping[str, str],
        _reading("Renames a column, for the other options too. Repeat it.", "OLD=NEW"),
    ] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class ColumnOptions(OptionGroup):
    """Which columns to learn from. They are named as after `rename`, in any letter case."""

    outcome: Annotated[
        LabelKind | str | None, _columns("What the label is.", metavar=None, default_help="class")
    ] = None
    follow_up: Annotated[
        str | None,
        _columns(
            "The time to the event that the label tells of, or else to last contact.", metavar="COL"
        ),
    ] = None
    id_column: Annotated[
        str | None,
        _columns("The column of people's ids. One random row of each is used.", metavar="COL"),
    ] = None
    time_column: Annotated[
        str | None, _columns("The date on which each row arose. It is no input.", metavar="COL")
    ] = None
    independent_rows: Annotated[
        bool, _columns("Use every row, though some look like one person's.", metavar=None)
    ] = False
    columns: Annotated[
        Sequence[str], _columns("Use only these, whatever a later export adds.")
    ] = ()
    drop: Annotated[Sequence[str], _columns("Never use these, or let them leave.")] = ()
    include: Annotated[Sequence[str], _columns("Use these, though they would be kept back.")] = ()
    categorical: Annotated[Sequence[str], _columns("Read these as categories.")] = ()


@dataclass(frozen=True, kw_only=True)
class ReadOptions(ColumnOptions, CellOptions, FileOptions):
    """All that an owner may say about a table."""

    # For two columns: Excel leaves out the separator where the second is empty for many rows.
    pads_lone_cells: ClassVar[bool] = False


DEFAULTS = ReadOptions()
