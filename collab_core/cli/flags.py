"""The options of every command that reads a table."""

from dataclasses import replace
from typing import Annotated, Any

from typer import Option

from collab_core.base.errors import InputError
from collab_core.cli.output import with_options
from collab_core.tables.options import DateOrder, DecimalMark, ReadOptions

TABLE_HELP = "A CSV, TSV, Parquet or xlsx file."


def _flag(meaning: str, metavar: str | None = None, panel: str = "Reading the table") -> Any:
    return Option(help=meaning, metavar=metavar, rich_help_panel=panel, show_default=False)


def _column(meaning: str) -> Any:
    return _flag(meaning, "COL,...", "Choosing its columns")


def file_options(
    encoding: Annotated[str | None, _flag("If not UTF-8, UTF-16 or Windows-1252.")] = None,
    sheet: Annotated[str | None, _flag("Which sheet of a workbook.")] = None,
    header_line: Annotated[int | None, _flag("The header's line, or 0 for none.", "N")] = None,
    decimal: Annotated[DecimalMark | None, _flag("The decimal mark.")] = None,
    dates: Annotated[DateOrder | None, _flag("Whether the day or the month leads.")] = None,
    missing: Annotated[list[str] | None, _flag("Also marks a gap. Repeat it.", "TEXT")] = None,
    rename: Annotated[list[str] | None, _flag("Renames a column. Repeat it.", "OLD=NEW")] = None,
) -> ReadOptions:
    if header_line is not None and header_line < 0:
        raise InputError(f"--header-line is {header_line}. Give a line's number, or 0 for none.")
    renames = {}
    for text in rename or ():
        old, _, new = (part.strip() for part in text.partition("="))
        if not (old and new):
            raise InputError(f"--rename {text!r} lacks a name. Use OLD=NEW.")
        renames[old] = new
    return ReadOptions(
        encoding, sheet, header_line, decimal, dates, (*(missing or ()),), (), renames
    )


@with_options(file=file_options)
def table_options(
    file: ReadOptions,
    id_column: Annotated[
        str | None,
        _flag("Names a person: one random row each is used.", "COL", "Choosing its columns"),
    ] = None,
    columns: Annotated[list[str] | None, _column("Use only these, and the label.")] = None,
    drop: Annotated[list[str] | None, _column("Never use these.")] = None,
    include: Annotated[list[str] | None, _column("Use these, though they look like ids.")] = None,
    categorical: Annotated[list[str] | None, _column("Read these as categories.")] = None,
) -> ReadOptions:
    return replace(
        file,
        id_column=id_column,
        columns=tuple(columns or ()),
        drop=tuple(drop or ()),
        include=tuple(include or ()),
        categorical=tuple(categorical or ()),
    )
